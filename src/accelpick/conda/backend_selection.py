"""Selecting the backend of each family of conda packages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from packaging.utils import canonicalize_name

from accelpick.compatibility.conda_builds import derive_conda_build, get_builds_by_family
from accelpick.conda.rattler_records import from_rattler_record
from accelpick.conda.repodata import Repodata
from accelpick.conda.requirements import CondaRequirement
from accelpick.guards import should_preserve_gpu_build
from accelpick.machine import drivers
from accelpick.machine.model import Machine
from accelpick.models.conda_record import CondaRecord
from accelpick.resolution.backend_selection import BackendSelector
from accelpick.wheel_index.conda_rules import (
    find_toolkit_package,
    get_conda_family_lead,
    get_conda_role,
    get_solver_rule,
)
from accelpick.wheel_index.model import WheelIndex


def _collect_family_leads(names: Iterable[str], wheel_index: WheelIndex) -> set[str]:
    return {
        lead for name in names if (lead := get_conda_family_lead(name, wheel_index=wheel_index))
    }


class CondaBackendSelector:
    """Applies the backend selection that wheels use, `families`, to conda's package names."""

    def __init__(
        self,
        machine: Machine,
        backend_options: Sequence[str],
        installed: Mapping[str, CondaRecord],
        wheel_index: WheelIndex,
    ) -> None:
        self._wheel_index = wheel_index
        self.families = BackendSelector(machine, backend_options, wheel_index=wheel_index)
        self._machine = machine
        self._installed = installed
        self._installed_builds = get_builds_by_family(
            installed.values(), machine.platform, wheel_index=wheel_index
        )

    def select_backends(
        self,
        requirements: Sequence[CondaRequirement],
        constraints: Sequence[CondaRequirement],
        repodata: Repodata,
    ) -> list[CondaRequirement]:
        """Let each installed or explicitly requested build decide the backend of its family.

        Return the additional requirements that `requirements` have in order to use the GPU.
        """
        wheel_index = self._wheel_index
        requested_names = [requirement.name for requirement in requirements]
        self.families.add_requested_projects(_collect_family_leads(requested_names, wheel_index))
        for lead, build in self._installed_builds.items():
            if not wheel_index.projects[lead].extended_framework:
                self.families.preserve_installed_backend(lead, build.backend or "cpu")
        for requirement in (*requirements, *constraints):
            backend = self._find_required_backend(requirement, repodata)
            family_lead = get_conda_family_lead(requirement.name, wheel_index=wheel_index)
            if backend and family_lead:
                self._force_backend(family_lead, backend)
        gpu_requirements: list[CondaRequirement] = []
        for requirement in requirements:
            names = get_solver_rule(requirement.name, wheel_index=wheel_index).get("for_gpu")
            if names and self.should_use_cuda(requirement.name):
                gpu_requirements += map(CondaRequirement, names)
                self.families.add_requested_projects(_collect_family_leads(names, wheel_index))
        return gpu_requirements

    def _find_required_backend(
        self, requirement: CondaRequirement, repodata: Repodata
    ) -> str | None:
        """Return the only backend that `requirement` allows, by its build string or its name."""
        wheel_index = self._wheel_index
        role = get_conda_role(requirement.name, wheel_index=wheel_index)
        if not (requirement.match_spec.build and role in ("framework", "part")):
            return requirement.backend
        records = map(from_rattler_record, repodata.list_matching_records(requirement))
        builds = (
            derive_conda_build(r, self._machine.platform, wheel_index=wheel_index) for r in records
        )
        backends = {build.backend for build in builds}
        return backends.pop() if len(backends) == 1 else None

    def _force_backend(self, lead: str, backend: str) -> None:
        self.families.force_backend(lead, backend)
        # The GPU build of an extension needs the same build of its framework.
        framework = self._wheel_index.projects[lead].extended_framework
        if framework and backend != "cpu":
            self.families.force_backend(framework, backend)

    def get_backend(self, name: str) -> str:
        """Return the backend for the conda package `name`, which must belong to a family."""
        lead = get_conda_family_lead(name, wheel_index=self._wheel_index) or ""
        return "cpu" if self._is_cpu_dependency(lead) else self.families.get_backend(lead)

    def should_use_cuda(self, name: str) -> bool:
        """Return True if the conda package `name`, in a family or not, is to run on CUDA."""
        if get_conda_family_lead(name, wheel_index=self._wheel_index):
            return self.get_backend(name) == "cuda"
        return self.families.uses_cuda and not self.is_forced_to_cpu(name)

    def is_forced_to_cpu(self, name: str) -> bool:
        """Return True if `--backend` puts the package `name`, which has no family, on the CPU."""
        project_name = canonicalize_name(name)
        if not self._wheel_index.is_scanned_project(project_name):
            return False
        return self.families.is_forced_to_cpu(project_name)

    def _is_cpu_dependency(self, lead: str) -> bool:
        """Return True if `lead` has substitutes and is only a dependency, without a GPU build.

        Such a family stays on the CPU, as it does with pip.
        """
        wheel_index = self._wheel_index
        if not wheel_index.get_substitutes(lead) or wheel_index.projects[lead].is_gpu_only:
            return False
        if lead in self.families.requested_projects or self.families.is_forced(lead):
            return False
        installed_build = self._installed_builds.get(lead)
        return not installed_build or installed_build.backend == "cpu"

    @property
    def toolkit_for_undetected_gpus(self) -> CondaRecord | None:
        """The installed CUDA toolkit if no GPU is visible, as on a cluster's login node."""
        if not should_preserve_gpu_build(
            has_visible_gpu=bool(self._machine.gpus),
            is_forced=self.families.global_forced_backend == "cpu",
        ):
            return None
        name = find_toolkit_package(self._installed, wheel_index=self._wheel_index)
        return self._installed[name] if name else None

    def get_virtual_cuda_version(self) -> str | None:
        """Return the version of the `__cuda` virtual package, or None if CUDA is not used."""
        if toolkit := self.toolkit_for_undetected_gpus:
            return toolkit.version
        if not self.families.uses_cuda:
            return None
        version = drivers.get_native_cuda_version(self._machine, wheel_index=self._wheel_index)
        return ".".join(map(str, version)) or None
