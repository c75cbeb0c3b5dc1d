"""Scanning the binaries of a package, and checking them against a machine."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from packaging.requirements import InvalidRequirement
from packaging.utils import canonicalize_name

from accelpick.binaries.members import open_member
from accelpick.binaries.scanner import scan_binaries
from accelpick.binaries.summary import list_target_names
from accelpick.compatibility import messages
from accelpick.compatibility.check import CompatibilityResult, check_compatibility
from accelpick.compatibility.files import get_tag_incompatibilities
from accelpick.index.metadata import parse_metadata
from accelpick.index_tools.inspection_subject import InspectionSubject
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.machine.tags import get_minimum_system_version
from accelpick.models.binary_info import BinaryInfo
from accelpick.models.build import Build
from accelpick.models.release import strip_local_version
from accelpick.models.usage import Usage
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index import rules
from accelpick.wheel_index.build_templates import merge_binary_info
from accelpick.wheel_index.model import WheelIndex
from accelpick.wheel_index.scanned_builds import infer_minimum_cuda_version
lazy from accelpick.accelerators.incompatibility import Incompatibility

_MAX_METADATA_SIZE = 1024 * 1024


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`."""

    name: str | None
    version: str | None
    source: str
    sass: Sequence[str]
    ptx: Sequence[str]
    gfx: Sequence[str]
    incidental: Sequence[str]
    ptx_isa: str | None
    cuda: str | None
    rocm: str | None
    libraries: Sequence[str]
    library_wheels: Sequence[str]  # Its dependencies that are NVIDIA's runtime libraries.
    glibc: str | None
    complete: bool  # If False, `incidental`, `libraries` and `glibc` cover only the scanned files.
    fits: bool
    native: bool
    cause: str | None
    message: str
    notes: Sequence[str]
    machine: Machine

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "name": self.name,
            "version": self.version,
            "source": self.source,
            "sass": self.sass,
            "ptx": self.ptx,
            "gfx": self.gfx,
            "incidental": self.incidental,
            "ptx_isa": self.ptx_isa,
            "cuda": self.cuda,
            "rocm": self.rocm,
            "libraries": self.libraries,
            "library_wheels": self.library_wheels,
            "glibc": self.glibc,
            "complete": self.complete,
            "fits": self.fits,
            "native": self.native,
            "cause": self.cause,
            "message": self.message,
            "notes": self.notes,
            "machine": self.machine.to_json(),
        }


def inspect_subject(
    subject: InspectionSubject, machine: Machine, wheel_index: WheelIndex, *, full: bool
) -> Inspection:
    """Scan `subject`, completely with `full`. Raise `InvalidBinaryError` if a file is corrupt."""
    project = wheel_index.projects.get(subject.name)
    scan_rule = project.scan_rule if project else None
    scan = scan_binaries(
        subject.members, subject.name, scan_rule or {}, full=full, wheel_index=wheel_index
    )
    info, compatibility = _select_binary_info(subject, scan.binary_infos, machine, wheel_index)
    incompatibilities = (
        *compatibility.incompatibilities,
        *get_tag_incompatibilities(subject.tags, machine, subject.requires_python),
    )
    incompatibility = None
    if incompatibilities:
        incompatibility = CompatibilityResult(incompatibilities).primary_incompatibility
    message = _format_summary(info, compatibility, incompatibility, machine)
    notes = [f"set {key}={value} whenever it runs" for key, value in compatibility.env.items()]
    if info.label:
        labels = ", ".join(other.label for other in scan.binary_infos)
        notes.append(f"it has a library for each of {labels}; this is about {info.label}")
    else:  # Report the targets of all vendors together.
        info = replace(scan.binary_infos[0], gfx=scan.binary_infos[-1].gfx)
    if project and project.binary_parts:
        notes.append(f"its GPU code is in {', '.join(project.binary_parts)}")
    return Inspection(
        name=subject.name or None,
        version=str(subject.version) if subject.version else None,
        source=subject.source,
        sass=_add_target_prefix("sm_", info.sass),
        ptx=_add_target_prefix("compute_", info.ptx),
        gfx=_add_target_prefix("gfx", info.gfx),
        incidental=scan.incidental_targets,
        ptx_isa=info.ptx_isa,
        cuda=info.cuda,
        rocm=info.rocm,
        libraries=info.libraries.split(),
        library_wheels=_list_runtime_requirements(subject, machine, wheel_index),
        glibc=_get_minimum_glibc(subject, info),
        complete=scan.is_complete,
        fits=not incompatibility,
        native=compatibility.is_native,
        cause=messages.get_incompatibility_cause(incompatibility) if incompatibility else None,
        message=message,
        notes=notes,
        machine=machine,
    )


def _add_target_prefix(prefix: str, targets: str) -> list[str]:
    return [prefix + target for target in targets.split()]


def _select_binary_info(
    subject: InspectionSubject,
    infos: Sequence[BinaryInfo],
    machine: Machine,
    wheel_index: WheelIndex,
) -> tuple[BinaryInfo, CompatibilityResult]:
    """Of the code for several vendors or CUDA versions, return the newest that suits `machine`."""

    def get_rank(item: tuple[BinaryInfo, CompatibilityResult]) -> tuple[int, bool, bool]:
        info, result = item
        is_for_other_backend = _is_for_other_backend(info, machine)
        return len(result.incompatibilities), is_for_other_backend, not result.is_native

    results = [
        (info, _check_binary_info(subject, info, machine, wheel_index)) for info in reversed(infos)
    ]
    return min(results, key=get_rank)


def _is_for_other_backend(info: BinaryInfo, machine: Machine) -> bool:
    if machine.gpus:
        return not machine.get_backend_gpus(info.backend)
    return info.backend == "rocm"


def _format_summary(
    info: BinaryInfo,
    compatibility: CompatibilityResult,
    incompatibility: Incompatibility | None,
    machine: Machine,
) -> str:
    if incompatibility:
        return f"it {messages.format_incompatibility(incompatibility, machine)}"
    if gpus := machine.get_backend_gpus(info.backend):
        return f"it {messages.format_gpu_support(gpus, compatibility)}"
    return "it has no GPU code" if info.backend == "cpu" else "it runs on the CPU"


def _get_minimum_glibc(subject: InspectionSubject, info: BinaryInfo) -> str | None:
    """Return the oldest glibc that both the binaries and one of the wheel's tags allow."""
    tag_versions = (get_minimum_system_version(tag) for tag in subject.tags if "linux" in tag)
    tag_minimum = min(filter(None, tag_versions), key=parse_version_tuple, default=None)
    return max(filter(None, [info.glibc, tag_minimum]), key=parse_version_tuple, default=None)


def _list_runtime_requirements(
    subject: InspectionSubject, machine: Machine, wheel_index: WheelIndex
) -> list[str]:
    """Return the requirements of `subject` on runtime libraries, without their markers."""
    pattern = re.compile(r"[^/]+\.dist-info/METADATA")
    member = next((member for member in subject.members if pattern.fullmatch(member.name)), None)
    if not member:
        return []
    with open_member(member) as file:
        lines = parse_metadata(file.read(_MAX_METADATA_SIZE)).requires
    markers = MarkerEvaluator(machine)
    requirements = []
    for line in lines:
        with suppress(InvalidRequirement):
            for requirement in markers.get_applicable_requirements([line]):
                if wheel_index.get_project_role(canonicalize_name(requirement.name)) == "runtime":
                    requirements.append(str(requirement).partition(";")[0].strip())
    return requirements


def _list_rule_builds(
    subject: InspectionSubject, info: BinaryInfo, machine: Machine, wheel_index: WheelIndex
) -> Sequence[Build]:
    """Return the builds that the rules of the wheel index give for `subject`."""
    project = wheel_index.get_project(subject.name)
    if not (project and subject.version):
        return []
    release = strip_local_version(subject.version)
    builds = rules.get_release_builds(project, release, machine.platform, (info,))
    return rules.filter_builds_by_local_version(builds, subject.version)


def _check_binary_info(
    subject: InspectionSubject, info: BinaryInfo, machine: Machine, wheel_index: WheelIndex
) -> CompatibilityResult:
    """Check `info` against `machine`. The rules add what binaries do not show, such as AVX."""
    rule_builds = _list_rule_builds(subject, info, machine, wheel_index)
    rule_build = next((build for build in rule_builds if build.backend == info.backend), Build())
    build = Build(
        backend=info.backend,
        cpu_feature=rule_build.cpu_feature,
        min_capability=rule_build.min_capability,
        max_capability=rule_build.max_capability,
        multi_gpu_only=rule_build.multi_gpu_only,
        toolkit=rule_build.toolkit,
        supports_jetson=rule_build.supports_jetson,
    )
    if info.backend == "cuda" and not info.cuda:  # The binaries do not name their toolkit.
        build = replace(build, cuda=infer_minimum_cuda_version(info, wheel_index))
    build = merge_binary_info(build, info, wheel_index)
    has_kernel_files = any(member.name.endswith((".cubin", ".ptx")) for member in subject.members)
    is_for_gpu = has_kernel_files or info.backend != "cpu"
    if is_for_gpu and not list_target_names(info) and rule_build.backend is None:
        # Its GPU code is in a form that the scanner cannot read.
        backend = "cuda" if has_kernel_files else info.backend
        build = replace(build, backend=backend, has_unknown_targets=True)
    if machine.os != "linux":
        build = replace(build, glibc=None)
    includes_cpu_build = any(
        other.is_shared_wheel and other.backend == "cpu" for other in rule_builds
    )
    usage = Usage.CPU_ONLY if includes_cpu_build and not machine.gpus else Usage.GPU_REQUIRED
    return check_compatibility(build, machine, usage, wheel_index=wheel_index)
