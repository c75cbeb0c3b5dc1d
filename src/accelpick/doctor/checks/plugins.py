"""A check of the GPU plugins, such as jax's, that only an extra of their framework requires."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.doctor.package_list_parser import parse_requirement_name


def check_plugin_releases(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each CUDA plugin whose release no extra of its framework accepts."""
    for framework in context.frameworks:
        parts = [
            package
            for package in context.packages.values()
            if package.role == "part" and package.family_lead == framework.name
        ]
        # A plugin is built with a part such as jaxlib, which may be older than the framework.
        core_releases = {part.version for part in parts if not part.cuda_major}
        for plugin in parts:
            version = plugin.version
            if not version or version.is_prerelease or version in core_releases:
                continue
            if not plugin.cuda_major or None in core_releases:
                continue
            requirements = _list_extra_requirements(context, framework, plugin)
            if requirements and not any(item.specifier.contains(version) for item in requirements):
                requirement = f"{plugin.name}{requirements[0].specifier}"
                message = f"{framework} needs {requirement}, and {version} is installed"
                yield Finding("conflict", message, packages=[framework.name])


def _list_extra_requirements(
    context: DiagnosticContext, framework: DiagnosedPackage, plugin: DiagnosedPackage
) -> list[Requirement]:
    """Return the requirements on `plugin` in the extras of `framework`."""
    requirements = []
    for line in context.get_declared_requirements(framework):
        is_optional = re.search(r";.*\bextra\b", line)
        if is_optional and canonicalize_name(parse_requirement_name(line)) == plugin.name:
            with suppress(InvalidRequirement):
                requirements.append(Requirement(line))
    return requirements
