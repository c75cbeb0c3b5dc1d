"""A check of any package against the torch and CUDA versions that its local version names."""

from __future__ import annotations

import re
from collections.abc import Iterator

from accelpick.accelerators.cuda.versions import extract_toolkit_version
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import EXTENSION_MISMATCH_CAUSE, Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.strings import parse_version_tuple


def check_local_versions(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each package whose local version, such as +pt24cu121, is another torch's.

    The finding is only suspected in an environment, where the imported symbols are decisive.
    """
    patterns_by_framework = context.wheel_index.signatures["variants"]["framework_version"]
    for framework in context.get_packages(patterns_by_framework):
        for package in context.packages.values():
            if not (package.version and package.version.local) or package is framework:
                continue
            patterns = patterns_by_framework[framework.name]
            if reason := _describe_mismatch(package.version.local, framework, patterns):
                yield Finding(
                    EXTENSION_MISMATCH_CAUSE,
                    f"{package} was compiled {reason}, and {framework} is installed",
                    packages=[package.name, framework.name],
                    sure=not context.interpreter,
                    damaged=[package.name],
                )


def _describe_mismatch(
    local_version: str, framework: DiagnosedPackage, patterns: list[str]
) -> str | None:
    """Return how the build that `local_version` names differs from `framework`, or None."""
    match = next(filter(None, (re.search(pattern, local_version) for pattern in patterns)), None)
    if not (match and framework.version):
        return None
    built_release = (int(match["major"]), int(match["minor"]))
    installed_release = framework.version.release[:2]
    is_later_allowed = bool(match.groupdict().get("or_later"))
    if installed_release < built_release or (
        installed_release > built_release and not is_later_allowed
    ):
        return f"against {framework.name} {match['major']}.{match['minor']}"
    toolkit = extract_toolkit_version(local_version, wheel_index=framework.wheel_index)
    if not (toolkit and framework.backend):
        return None
    if parse_version_tuple(toolkit)[0] != framework.cuda_major:
        return f"for CUDA {toolkit}"
    return None
