"""This module selects each family's backend, and decides whether a build must use the GPU."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.accelerators.registry import ACCELERATORS, get_accelerator
from accelpick.accelerators.rocm_devices import list_device_targets
from accelpick.compatibility.check import check_compatibility
from accelpick.compatibility.messages import format_incompatibility
from accelpick.errors import InputError
from accelpick.machine.model import ALL_BACKENDS, BACKEND_BY_VENDOR, Gpu, Machine
from accelpick.models.build import Build
from accelpick.models.usage import Usage
from accelpick.wheel_index import rules
from accelpick.wheel_index.build_templates import get_platform_templates
from accelpick.wheel_index.model import Project, WheelIndex
lazy from accelpick.guards import should_preserve_gpu_build

# The key of a forced backend that applies to every family.
ALL_FAMILIES = ""
# The backend of a GPU-only or opt-in family, if the hardware does not select one.
DEFAULT_GPU_BACKEND = "cuda"


def iter_gpu_subsets(machine: Machine) -> Iterator[Machine]:
    """Yield `machine` with all its GPUs, then without its least capable ones, and so on.

    Integrated GPUs are omitted if there is a discrete one.
    """
    gpus = [gpu for gpu in machine.gpus if not gpu.integrated] or list(machine.gpus)
    if machine.members:
        yield from _iter_shared_gpu_subsets(machine, gpus)
        return
    yield replace(machine, gpus=tuple(gpus))
    gpu_backends = {gpu.backend for gpu in gpus}
    backend = next((name for name in BACKEND_BY_VENDOR.values() if name in gpu_backends), None)
    for minimum in sorted({gpu.capability for gpu in gpus if gpu.backend == backend})[1:]:
        subset = [gpu for gpu in gpus if gpu.backend != backend or gpu.capability >= minimum]
        yield replace(machine, gpus=tuple(subset))


def _iter_shared_gpu_subsets(machine: Machine, gpus: Sequence[Gpu]) -> Iterator[Machine]:
    """Yield `machine` with all of `gpus`, then with only each member's most capable ones."""
    full_members = tuple(
        replace(member, gpus=tuple(gpu for gpu in member.gpus if gpu in gpus))
        for member in dict.fromkeys(machine.members)
    )
    reduced_members = tuple(list(iter_gpu_subsets(member))[-1] for member in full_members)
    for members in dict.fromkeys([full_members, reduced_members]):
        member_gpus = {gpu for member in members for gpu in member.gpus}
        subset = tuple(gpu for gpu in gpus if gpu in member_gpus)
        yield replace(machine, gpus=subset, members=members)


def parse_forced_backends(settings: Sequence[str], wheel_index: WheelIndex) -> dict[str, str]:
    """Return the backends in the `--backend` `settings`, by family lead or `ALL_FAMILIES`.

    The key of a package that has no build rules is its name, and its backend can only be "cpu".
    """
    forced_backends = {}
    for setting in settings:
        name, _, backend = setting.rpartition("=")
        if backend not in ALL_BACKENDS:
            raise InputError(
                f"{backend!r} is not a backend", f"use one of {', '.join(ALL_BACKENDS)}"
            )
        if not name:
            forced_backends[ALL_FAMILIES] = backend
        elif backend == "cpu" and wheel_index.is_scanned_project(canonicalize_name(name)):
            forced_backends[canonicalize_name(name)] = backend
        else:
            forced_backends[_require_family_lead(name, wheel_index)] = backend
    return forced_backends


def _require_family_lead(name: str, wheel_index: WheelIndex) -> str:
    """Return the family lead of the project `name`, or raise an `InputError` if it has none."""
    projects = wheel_index.projects
    project = projects.get(canonicalize_name(name))
    if project and project.family_lead:
        return project.family_lead
    leads = sorted({other.family_lead for other in projects.values() if other.family_lead})
    raise InputError(
        f"accelpick has no builds of {name} to choose from", f"it has of {', '.join(leads)}"
    )


def determine_usage(
    selector: BackendSelector,
    family_lead: str | None,
    backend: str | None,
    *,
    is_unused: bool = False,
    installed_family: str | None = None,
    locked_usage: Usage | None = None,
    for_lock: bool = False,
    is_cpu_requested: bool = False,
) -> Usage:
    """Return whether a build must use the GPU on the machine of `selector`.

    The result is `GPU_REQUIRED` or `CPU_ONLY`. With `for_lock` it must hold for other machines
    too, so it is `GPU_OPTIONAL` wherever only the hardware of this one decided.

    :param family_lead: The family of a framework, or None for a library, a part or a tool.
    :param backend: The backend that the build is to run on.
    :param is_unused: Whether its GPU code may never be loaded, as in an unrequested tool.
    :param installed_family: The family whose installed build it is, or is installed alongside.
    :param locked_usage: The usage that a lock records for it.
    :param is_cpu_requested: With `for_lock`, whether the request excludes the GPU otherwise than
        by forcing the backend of `family_lead`.
    """
    machine = selector.machine
    if is_unused or locked_usage is Usage.CPU_ONLY:
        return Usage.CPU_ONLY
    if family_lead is None:
        # A library is loaded only on a machine that uses a GPU of its vendor.
        if locked_usage and backend != "cuda":
            uses_gpu = bool(machine.get_backend_gpus(backend or ""))
        else:
            uses_gpu = selector.uses_cuda
        if for_lock:
            is_declined = not uses_gpu and (is_cpu_requested or machine.get_backend_gpus("cuda"))
            return Usage.CPU_ONLY if is_declined else Usage.GPU_OPTIONAL
    elif for_lock:
        if is_cpu_requested or selector.is_cpu_chosen(family_lead, backend):
            return Usage.CPU_ONLY
        uses_gpu = backend != "cpu"
        if not (uses_gpu and all(member.gpus for member in machine.each)):
            return Usage.GPU_OPTIONAL
    elif backend == "cpu":
        # Only the user can waive the GPU that a lock requires.
        uses_gpu = locked_usage is Usage.GPU_REQUIRED and not selector.is_forced(family_lead)
    else:
        uses_gpu = installed_family not in selector.families_without_visible_gpu
    return Usage.GPU_REQUIRED if uses_gpu else Usage.CPU_ONLY


class BackendSelector:
    """This class selects a backend for each family, from `settings` or else from `machine`.

    Only its methods change its attributes. They are called before candidates are selected.
    """

    def __init__(
        self, machine: Machine, settings: Sequence[str], *, wheel_index: WheelIndex
    ) -> None:
        self.wheel_index = wheel_index
        self.machine = machine
        self._forced_backends = parse_forced_backends(settings, wheel_index)
        self._selected_backends: dict[str, str] = {}
        # The family leads and backends of the installed builds.
        self._backends_in_use: set[tuple[str, str]] = set()
        # The families whose installed GPU build is preserved although no GPU is visible.
        self.families_without_visible_gpu: set[str] = set()
        # The families whose build a requirement of the user selects.
        self.families_with_explicit_build: set[str] = set()
        # By family lead, the variant that an installer's setting selects.
        self.configured_variants: dict[str, str] = {}
        self.requested_projects: set[str] = set()
        # The dependencies that stay on the CPU, because no solution lets them use the GPU.
        self.cpu_only_dependencies: set[str] = set()
        # By family lead, why its backend is not the one that the hardware suggests.
        self.notes: dict[str, str] = {}

    def create_copy(self) -> BackendSelector:
        """Return a selector with the same state, whose later selections do not affect this one."""
        selector = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, (dict, list, set)):
                setattr(selector, name, value.copy())
        return selector

    def add_requested_projects(self, names: Iterable[str]) -> None:
        """Record that the user requested `names`, which include their family leads."""
        self.requested_projects.update(names)

    def force_backend(self, lead: str, backend: str) -> None:
        """Use `backend` for the family `lead`, because a requirement selects such a build."""
        self._forced_backends[lead] = backend
        self.families_with_explicit_build.add(lead)
        self._selected_backends.pop(lead, None)
        self.families_without_visible_gpu.discard(lead)
        self.notes.pop(lead, None)

    def configure_variant(self, lead: str, variant: str, backend: str | None) -> None:
        """Use `variant` for the family `lead`, and `backend` if that is known."""
        self.configured_variants[lead] = variant
        if backend:
            self._forced_backends[lead] = backend

    def preserve_installed_backend(self, lead: str, backend: str) -> None:
        """Use `backend`, for which the family `lead` is installed, if no GPU is visible."""
        self._backends_in_use.add((lead, backend))
        if backend != "cpu" and should_preserve_gpu_build(
            has_visible_gpu=bool(self.machine.gpus), is_forced=self.is_forced(lead)
        ):
            self._selected_backends[lead] = backend
            self.families_without_visible_gpu.add(lead)
            self.notes[lead] = (
                f"{lead} keeps its {backend} build although no GPU is visible here; "
                "--backend cpu would replace it"
            )

    def is_gpu_optional(self, lead: str) -> bool:
        """Return True if the family `lead` may use the CPU when its GPU builds miss a request.

        That holds for an integrated GPU that only builds with the SDK as wheels serve. Those exist
        for few releases, and only on a vendor index.
        """
        if not any(gpu.integrated for gpu in self.machine.gpus) or self.is_forced(lead):
            return False
        backend = self.get_backend(lead)
        gpus = self.machine.get_backend_gpus(backend)
        if (lead, backend) in self._backends_in_use:
            return False
        if not (gpus and all(gpu.integrated for gpu in gpus)):
            return False
        builds = self._iter_compatible_builds([self.wheel_index.projects[lead]], backend)
        return {build.uses_sdk_wheels for build in builds} == {True}

    def list_optional_gpu_families(self) -> list[str]:
        """Return the leads of the families in use for which `is_gpu_optional` holds."""
        return list(filter(self.is_gpu_optional, list(self._selected_backends)))

    def select_cpu_fallback(self, lead: str, reason: str) -> None:
        """Use the CPU for the family `lead`, whose GPU is optional, with `reason` as a note."""
        self._selected_backends[lead] = "cpu"
        self.notes[lead] = f"{lead} will run on the CPU: {reason}"

    def is_forced(self, lead: str) -> bool:
        """Return True if the user, not the hardware, decided the backend of the family `lead`."""
        if lead in self._forced_backends or ALL_FAMILIES in self._forced_backends:
            return True
        project = self.wheel_index.projects.get(lead)
        return project is not None and project.extended_framework in self._forced_backends

    def is_forced_to_cpu(self, name: str) -> bool:
        """Return True if the user put `name`, a family lead or a scanned package, on the CPU."""
        if self.wheel_index.is_scanned_project(name):
            return self._forced_backends.get(name, self.global_forced_backend) == "cpu"
        return self.is_forced(name) and self.get_backend(name) == "cpu"

    def list_usable_backends(self, name: str) -> list[str]:
        """Return the GPU backends that `name`, which has no build rules, has to run on."""
        if self.is_forced_to_cpu(name) or name in self.cpu_only_dependencies:
            return []
        return [
            accelerator.backend
            for accelerator in ACCELERATORS
            if self.global_forced_backend in (None, accelerator.backend)
            and accelerator.is_usable(self.machine)
        ]

    def require_forced_packages_exist(self, used_names: Collection[str]) -> None:
        """Raise an `InputError` if `--backend NAME=cpu` has an unknown name not in `used_names`."""
        for name in self._forced_backends:
            if name and name not in self.wheel_index.projects and name not in used_names:
                _require_family_lead(name, self.wheel_index)

    def is_cpu_chosen(self, lead: str, backend: str | None) -> bool:
        """Return True if a choice, not the hardware, puts a build of `lead` on the CPU.

        Either the user forces that, or a requirement selects the `backend` "cpu" for this build.
        """
        return self.is_forced_to_cpu(lead) or (backend == "cpu" and self.get_backend(lead) != "cpu")

    @property
    def global_forced_backend(self) -> str | None:
        return self._forced_backends.get(ALL_FAMILIES)

    @property
    def uses_cuda(self) -> bool:
        """This is True if NVIDIA's libraries will run on the GPU, and so must support it."""
        if self.global_forced_backend and "cuda" not in self._forced_backends.values():
            return False
        return get_accelerator("cuda").is_usable(self.machine)

    def is_requested(self, project: Project) -> bool:
        """Return True if the user requested `project` or its family, and not only a dependant."""
        return (
            project.name in self.requested_projects
            or project.family_lead in self.requested_projects
        )

    def list_substitutes(self, generic_name: str) -> Sequence[str]:
        """Return the substitutes of `generic_name` for the selected backend.

        If there are none, return those for the platform, or else all, so that they are reported.
        """
        projects = self.wheel_index.projects
        platform = self.machine.platform
        names = self.wheel_index.get_substitutes(generic_name)
        backend = self.get_backend(projects[generic_name].family_lead or generic_name)
        backends = {name: rules.get_supported_backends(projects[name], platform) for name in names}
        for_platform = [name for name in names if backends[name]]
        for_backend = [name for name in names if backend in backends[name]]
        return for_backend or for_platform or names

    def get_backend(self, lead: str) -> str:
        """Return the backend that the family `lead` is to use."""
        project = self.wheel_index.projects[lead]
        if project.extended_framework:
            return self._select_extension_backend(project, project.extended_framework)
        if lead not in self._selected_backends:
            self._selected_backends[lead] = self._select_backend(project)
        return self._selected_backends[lead]

    def _select_extension_backend(self, extension: Project, framework: str) -> str:
        backend = self._forced_backends.get(extension.name) or self.get_backend(framework)
        supported_backends = rules.get_supported_backends(extension, self.machine.platform)
        if extension.is_gpu_only and backend not in supported_backends:
            return DEFAULT_GPU_BACKEND
        if backend in supported_backends or not supported_backends:
            return backend
        reason = f"it has no build for {framework}'s {backend} backend"
        self.notes[extension.name] = f"{extension.name} will run on the CPU: {reason}"
        return "cpu"

    def _select_backend(self, lead: Project) -> str:
        machine = self.machine
        members = [self.wheel_index.projects[name] for name in lead.substitutes] or [lead]
        if all(rules.get_supported_backends(member) <= {"cpu"} for member in members):
            return "cpu"
        if forced_backend := self._forced_backends.get(lead.name) or self.global_forced_backend:
            return forced_backend
        if machine.gpus and (dependant := self._find_cpu_dependant(lead.name)):
            self.notes[lead.name] = (
                f"{lead.name} will run on the CPU: {dependant}'s build needs that"
            )
            return "cpu"
        if self.wheel_index.is_gpu_opt_in(lead.name):
            if machine.get_backend_gpus(DEFAULT_GPU_BACKEND):
                hint = f"--backend {lead.name}={DEFAULT_GPU_BACKEND} adds what it needs for the GPU"
                self.notes[lead.name] = f"{lead.name} will run on the CPU: {hint}"
            return "cpu"
        has_cpu_build = any(
            "cpu" in rules.get_supported_backends(member, machine.platform) for member in members
        )
        for backend in filter(machine.get_backend_gpus, BACKEND_BY_VENDOR.values()):
            reason = self._explain_unsupported_backend(members, backend)
            if not reason:
                self.notes.pop(lead.name, None)
                return backend
            if has_cpu_build or not lead.is_gpu_only:
                self.notes.setdefault(lead.name, f"{lead.name} will run on the CPU: {reason}")
        # Without an NVIDIA GPU, a GPU-only family that is only a dependency may never be used.
        is_needed = self.is_requested(lead) or machine.get_backend_gpus(DEFAULT_GPU_BACKEND)
        if lead.is_gpu_only and is_needed and not has_cpu_build:
            return DEFAULT_GPU_BACKEND
        return "cpu"

    def _find_cpu_dependant(self, lead: str) -> str | None:
        """Return a requested project whose CPU wheel requires the CPU build of `lead`."""
        for name in sorted(self.requested_projects):
            project = self.wheel_index.projects.get(name)
            if not project or project.family.get("cpu_build_needs") != lead:
                continue
            builds = self._iter_builds([project], "cpu", newest_only=True)
            if any(build.index for build in builds) and self.get_backend(name) == "cpu":
                return name
        return None

    def _explain_unsupported_backend(self, members: Sequence[Project], backend: str) -> str | None:
        """Return why none of `members` can use the GPUs of `backend`, or None if one can."""
        machine = self.machine
        gpus = machine.get_backend_gpus(backend)
        if not self._has_current_build(members, backend):
            return f"it has no build for {gpus[0].name} on {machine.os} {machine.arch}"
        lead = members[0].family_lead or ""
        if self._has_only_display_gpus(backend) and (lead, backend) not in self._backends_in_use:
            hint = f"--backend {lead}={backend} uses it"
            return f"the integrated {gpus[0]} is meant only for a display; {hint}"
        if all(gpu.integrated for gpu in gpus) and not any(
            self._iter_compatible_builds(members, backend)
        ):
            return f"no build in the wheel index serves the integrated {gpus[0]}"
        is_substitute_requested = any(
            member.name != lead and member.name in self.requested_projects for member in members
        )
        is_optional = backend in members[0].family.get("optional_backends", ())
        if is_optional and not is_substitute_requested:
            return self._explain_incompatible_builds(members, backend)
        return None

    def _explain_incompatible_builds(self, members: Sequence[Project], backend: str) -> str | None:
        """Return why the newest build for `backend` does not run, or None if any build does."""
        results = [
            check_compatibility(build, self.machine, wheel_index=self.wheel_index)
            for build in self._iter_builds(members, backend, newest_only=False)
        ]
        if any(result.is_compatible for result in results):
            return None
        clause = format_incompatibility(results[-1].primary_incompatibility, self.machine)
        return f"its {backend} build {clause}"

    def _has_current_build(self, members: Sequence[Project], backend: str) -> bool:
        """Return True if `members` have not dropped `backend` on the machine's platform.

        If only the GPU's vendor has builds for the platform, one has to list the GPU's target.
        """
        if any(self._iter_builds(members, backend, newest_only=True)):
            return True
        # A GPU's vendor publishes its builds some time after a release.
        if not any(
            template.get("sdk") and template.get("backend") == backend
            for member in members
            for template in get_platform_templates(member, "builds", self.machine.platform)
        ):
            return False
        builds = list(self._iter_builds(members, backend, newest_only=False))
        if not all(build.device_targets for build in builds):
            return True
        return any(
            gpu.kind.removeprefix("gfx") in list_device_targets(build, include_untested=True)
            for build in builds
            for gpu in self.machine.get_backend_gpus(backend)
        )

    def _iter_compatible_builds(self, members: Sequence[Project], backend: str) -> Iterator[Build]:
        """Yield the builds for `backend` that are known to run on the machine."""
        for build in self._iter_builds(members, backend, newest_only=False):
            if build.is_unscanned:
                continue
            if check_compatibility(build, self.machine, wheel_index=self.wheel_index).is_compatible:
                yield build

    def _has_only_display_gpus(self, backend: str) -> bool:
        """Return True if the machine has GPUs of `backend`, and all are too small to compute."""
        gpus = self.machine.get_backend_gpus(backend)
        display_targets = self.wheel_index.hardware["amd"]["display_only"]
        return bool(gpus) and all(gpu.arch in display_targets for gpu in gpus)

    def _iter_builds(
        self, members: Sequence[Project], backend: str, *, newest_only: bool
    ) -> Iterator[Build]:
        """Yield the builds for `backend` of the recorded releases of `members`."""
        for member in members:
            releases = rules.list_known_versions(member) or [Version(member.minimum_version)]
            if newest_only:
                releases = releases[-1:]
            for release in releases:
                builds = rules.get_release_builds(member, release, self.machine.platform)
                yield from (build for build in builds if build.backend == backend)
