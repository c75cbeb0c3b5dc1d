"""The examined packages, in the form in which the resolver takes installed ones."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, override

from packaging.version import Version

from accelpick.compatibility.files import select_best_file
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.package import DiagnosedPackage
from accelpick.environment.distributions import InstalledDistribution
from accelpick.models.binary_info import BinaryInfo
from accelpick.models.release import DistributionMetadata, strip_local_version
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex


@value_class(eq=False)
class ListedDistribution(InstalledDistribution):
    """A package of a pasted list. It has no files, so the wheel index describes it."""

    metadata_path: Path = Path(os.devnull)
    recorded_metadata: DistributionMetadata | None = None
    variant: str | None = None
    wheel_tag: str | None = None

    @cached_property
    def metadata(self) -> DistributionMetadata:
        return self.recorded_metadata or DistributionMetadata(self.name, str(self.version))

    @property
    def build_record(self) -> Mapping[str, Any]:
        return {"variant": self.variant} if self.variant else {}

    @cached_property
    def tags(self) -> list[str]:
        return [self.wheel_tag] if self.wheel_tag else []

    @override
    def read_binary_infos(self, label: str = "", *, wheel_index: WheelIndex) -> list[BinaryInfo]:
        return []


def get_resolver_distributions(context: DiagnosticContext) -> dict[str, InstalledDistribution]:
    """Return the installed packages, or the listed ones that the wheel index describes."""
    if context.interpreter:
        return context.interpreter.get_importable_distributions()
    wheel_index = context.wheel_index
    return {
        name: _create_listed_distribution(context, package, package.version)
        for name, package in context.packages.items()
        if package.version and (package.project or wheel_index.is_variant_dependency(name))
    }


def _create_listed_distribution(
    context: DiagnosticContext, package: DiagnosedPackage, version: Version
) -> ListedDistribution:
    if package.is_conda_package:
        return ListedDistribution(package.name, version, is_conda_managed=True)
    wheel_index = context.wheel_index
    records = wheel_index.get_release_records(package.name)
    release = strip_local_version(version)
    metadata = records.get_metadata(release, context.machine.platform)
    if version.local:
        # A vendor's build requires other libraries than PyPI's, whose metadata is recorded.
        requires = list(map(str, context.get_requirements(package)))
        if package.build:
            requires += package.build.expected_requirements
        metadata = metadata._replace(requires=requires)
    file = select_best_file(records.get(release, ()), context.machine)
    return ListedDistribution(
        package.name,
        version,
        recorded_metadata=metadata,
        variant=package.build.variant if package.build else None,
        wheel_tag=file.tag if file else None,
    )
