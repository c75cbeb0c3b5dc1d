"""The requirements that installed distributions have of each other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.environment.distributions import InstalledDistribution


class InstalledRequirements:
    """Evaluates requirements against the installed `packages`, with the markers of `machine`."""

    def __init__(
        self,
        packages: Mapping[str, InstalledDistribution],
        machine: Machine,
        wheel_index: WheelIndex,
    ) -> None:
        self._wheel_index = wheel_index
        self._packages = packages
        self._markers = MarkerEvaluator(machine)
        self._requirements: dict[tuple[InstalledDistribution, str], list[Requirement]] = {}
        self._has_cuda_packages = any(wheel_index.infer_cuda_major(name) for name in packages)

    def get_requirements(
        self, package: InstalledDistribution, extra: str = ""
    ) -> list[Requirement]:
        """Return the requirements of `package`, or those that `extra` adds to them."""
        if (package, extra) not in self._requirements:
            try:
                lines = package.metadata.requires
                requirements = self._markers.get_applicable_requirements(lines, extra)
            except InvalidRequirement:
                requirements = []
            self._requirements[package, extra] = requirements
        return list(self._requirements[package, extra])

    def expand_extras(self, requirement: Requirement) -> Iterator[Requirement]:
        """Yield `requirement`, and the requirements that its extras add, recursively."""
        pending = [requirement]
        seen_extras: set[tuple[str, str]] = set()
        while pending:
            current = pending.pop()
            yield current
            package = self._packages.get(canonicalize_name(current.name))
            if not package:
                continue
            for extra in map(canonicalize_name, current.extras):
                if (package.name, extra) not in seen_extras:
                    seen_extras.add((package.name, extra))
                    pending += self.get_requirements(package, extra)

    def is_satisfied(self, requirement: Requirement) -> bool:
        """Return True if the installed packages satisfy `requirement` and its extras."""
        for expanded in self.expand_extras(requirement):
            package = self._packages.get(canonicalize_name(expanded.name))
            if not package or not expanded.specifier.contains(package.version, prereleases=True):
                return False
        return True

    def is_extra_installed(self, package: InstalledDistribution, extra: str) -> bool:
        """Return True if `extra` adds requirements to `package`, and all are satisfied."""
        requirements = self.get_requirements(package, extra) if extra else []
        return bool(requirements) and all(map(self.is_satisfied, requirements))

    def infer_cuda_extras(self, name: str) -> list[str]:
        """Return the extras through which the package `name` got its CUDA libraries.

        No installer records the requested extras, but these are never satisfied by chance.
        """
        package = self._packages[name]
        if not self._has_cuda_packages:
            return []
        # The extras of NVIDIA's packages only group libraries that other packages require.
        if self._wheel_index.get_project_role(name) in ("runtime", "part"):
            return []
        return [
            extra
            for extra in package.metadata.extras
            if self._adds_cuda_package(package, extra) and self.is_extra_installed(package, extra)
        ]

    def _adds_cuda_package(self, package: InstalledDistribution, extra: str) -> bool:
        return any(
            self._wheel_index.infer_cuda_major(canonicalize_name(requirement.name)) is not None
            for requirement in self.get_requirements(package, extra)
        )
