"""Building the decision trees of a lock, by checking every machine that a probe can distinguish.

The host trees report the incompatibilities of `_HOST_KINDS`, and the GPU tree reports all others.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from accelpick.accelerators.base import is_toolkit_compatible
from accelpick.compatibility.check import IncompatibilityKind, check_compatibility
from accelpick.lockfile.compatibility import check_lock_compatibility
from accelpick.lockfile.model import Lock
from accelpick.machine.drivers import get_first_toolkit_version
from accelpick.machine.model import UNIDENTIFIED_NVIDIA_GPU, Gpu, Machine
from accelpick.machine.names import list_known_gpus, list_power_cpus, make_gpu_from_arch
from accelpick.models.build import Build
from accelpick.scripts.runtime.decision_tree import (
    VALUE_PLACEHOLDER,
    Branch,
    Evaluation,
    Node,
    VersionRange,
    split_name_and_version,
)
from accelpick.scripts.runtime.lock_selection import (
    GPU_FIELD_NAME,
    NO_GPU_KEY,
    UNUSABLE_GPU_KEY,
    WSL_FIELD_NAME,
    format_gpu_key,
)
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index import rules
from accelpick.wheel_index.model import WheelIndex

# It exceeds any glibc minor, macOS major or Python patch version that a lock can name.
VERSION_COMPONENT_LIMIT = 60
_HOST_KINDS = frozenset(
    {
        IncompatibilityKind.CPU,
        IncompatibilityKind.GLIBC,
        IncompatibilityKind.LIBSTDCXX,
        IncompatibilityKind.MACOS,
        IncompatibilityKind.PLATFORM,
        IncompatibilityKind.PYTHON,
    }
)
_TOOLKIT_KINDS = frozenset({IncompatibilityKind.NVCC, IncompatibilityKind.TOOLKIT})


def build_host_trees(lock: Lock) -> list[Node]:
    """Return a tree for each field of a machine, other than its GPUs, that can exclude `lock`."""
    machine = replace(lock.machines[0], origins={})
    values_by_field = _enumerate_host_values(machine, lock.wheel_index)
    if versions := {build.libstdcxx for build in _list_locked_builds(lock) if build.libstdcxx}:
        values_by_field["libstdcxx"] = ["", *sorted({"3.4", *versions}, key=parse_version_tuple)]
    trees = [
        _build_node(field_name, values, partial(_build_host_leaf, lock, machine, field_name))
        for field_name, values in values_by_field.items()
    ]
    return [tree for tree in trees if isinstance(tree, Branch)]


def _list_locked_builds(lock: Lock) -> list[Build]:
    return [group.build for group in lock.machine_requirements.build_groups]


def _enumerate_host_values(machine: Machine, wheel_index: WheelIndex) -> dict[str, list[str]]:
    """Return the values, in ascending order, that each field can have on a similar machine."""
    patches = range(VERSION_COMPONENT_LIMIT)
    values = {"python_full": [f"{machine.python_minor}.{patch}" for patch in patches]}
    if machine.os == "linux":
        glibc_versions = [f"glibc 2.{minor}" for minor in range(5, VERSION_COMPONENT_LIMIT)]
        values["libc"] = [*glibc_versions, "musl 1.1", "musl 1.2"]
    if machine.os == "macos":
        values["os_version"] = [f"10.{minor}" for minor in range(9, 17)]
        for major in range(11, VERSION_COMPONENT_LIMIT):
            minor_count = 8 if major < 30 else 1
            values["os_version"] += [f"{major}.{minor}" for minor in range(minor_count)]
    if machine.arch == "x86_64":
        values["cpu"] = ["", "x86_64", *wheel_index.hardware["x86_levels"]]
    if machine.arch == "ppc64le":
        values["cpu"] = list(list_power_cpus(wheel_index=wheel_index))
    return values


def _build_host_leaf(lock: Lock, machine: Machine, field_name: str, value: str) -> Evaluation:
    """Return the leaf for `machine` with `value`. Only the GPU tree has ranks and variables."""
    result = check_lock_compatibility(lock, _replace_field(machine, field_name, value))
    for item in result.incompatibilities:
        if item.incompatibility.kind in _HOST_KINDS:
            return Evaluation(reason=item.message)
    return Evaluation()


def _replace_field(machine: Machine, field_name: str, value: str) -> Machine:
    """Return `machine` with `field_name` set to `value`, or unknown if `value` is empty."""
    changes: dict[str, Any] = {field_name: value or None}
    return replace(machine, **changes)


def build_gpu_tree(lock: Lock) -> Node:
    """Return the tree that checks `lock` against one GPU of a machine, and that GPU's software."""
    # A locked run-time compiler can be newer than every toolkit in the wheel index.
    jit_versions = [
        build.ptxas
        for build in _list_locked_builds(lock)
        if build.requires_driver_jit and build.ptxas
    ]
    cuda_versions = sorted(
        {*lock.wheel_index.cuda["native"], *jit_versions}, key=parse_version_tuple
    )
    machine = replace(
        lock.machines[0],
        nvidia_driver=None,
        cuda_driver=cuda_versions[-1],
        driver_error=None,
        jetpack=None,
        origins={},
    )
    gpus_by_key = _enumerate_gpus(lock)
    uses_rocm = "rocm" in lock.machine_requirements.gpu_backends

    def build_subtree(key: str) -> Node:
        gpu_machine = replace(machine, gpus=gpus_by_key[key])
        if key == UNUSABLE_GPU_KEY:
            return _build_gpu_leaf(
                lock, replace(gpu_machine, driver_error="its driver does not work")
            )
        if uses_rocm and gpu_machine.get_backend_gpus("rocm"):
            return _build_optional_node(
                WSL_FIELD_NAME,
                ["", WSL_FIELD_NAME],
                lambda value: build_software_tree(replace(gpu_machine, wsl=bool(value))),
            )
        return build_software_tree(gpu_machine)

    def build_software_tree(gpu_machine: Machine) -> Node:
        if any(gpu.integrated for gpu in gpu_machine.gpus):
            return _build_integrated_gpu_tree(lock, gpu_machine, cuda_versions)
        return _build_gpu_software_tree(lock, gpu_machine, cuda_versions)

    return _build_node(GPU_FIELD_NAME, gpus_by_key, build_subtree)


def _enumerate_gpus(lock: Lock) -> Mapping[str, tuple[Gpu, ...]]:
    """Return the GPUs that represent each case of the GPU tree of `lock`."""
    builds = _list_locked_builds(lock)
    gpus = list(list_known_gpus(wheel_index=lock.wheel_index))
    gpus += [gpu for machine in lock.machines for gpu in machine.gpus]
    for build in builds:
        gpus += [
            make_gpu_from_arch("GPU", f"gfx{target}", wheel_index=lock.wheel_index)
            for target in build.gfx.split()
        ]
    gpu_counts = (1, 2) if any(build.multi_gpu_only for build in builds) else (1,)
    gpus_by_key: dict[str, tuple[Gpu, ...]] = {
        NO_GPU_KEY: (),
        UNUSABLE_GPU_KEY: (UNIDENTIFIED_NVIDIA_GPU,),
    }
    for gpu in gpus:
        if gpu.kind in ("nvidia", "amd"):  # Its architecture is unknown.
            continue
        for gpu_count in gpu_counts:
            key = format_gpu_key(
                gpu.kind, is_integrated=gpu.integrated, is_one_of_several=gpu_count > 1
            )
            gpus_by_key.setdefault(key, (gpu,) * gpu_count)
    return gpus_by_key


def _build_integrated_gpu_tree(lock: Lock, machine: Machine, cuda_versions: list[str]) -> Node:
    """Return the tree for the integrated GPU of `machine`, which can depend on the host.

    A framework has to use such a GPU only if one of its recorded builds runs on the machine,
    including that build's requirements on the CPU, the libc and the system ROCm.
    """
    builds = _list_builds_for_gpus(lock, machine)
    rocm_versions = [build.toolkit for build in builds if build.toolkit and build.backend == "rocm"]
    glibc_versions = sorted(
        {build.glibc for build in builds if build.glibc}, key=parse_version_tuple
    )

    def build_libc_tree(host: Machine) -> Node:
        def build_subtree(libc: str) -> Node:
            libc_host = _replace_field(host, "libc", libc)
            return _build_gpu_software_tree(lock, libc_host, cuda_versions, rocm_versions)

        if not glibc_versions:
            return build_subtree(host.libc or "")
        glibc_values = [f"glibc {version}" for version in ("2.0", *glibc_versions)]
        return _build_optional_node("libc", ["", *glibc_values, "musl 1.1"], build_subtree)

    if not any(build.cpu or build.cpu_feature for build in builds):
        return build_libc_tree(machine)
    return _build_optional_node(
        "cpu",
        _enumerate_host_values(machine, lock.wheel_index).get("cpu", [machine.cpu or ""]),
        lambda cpu: build_libc_tree(_replace_field(machine, "cpu", cpu)),
    )


def _list_builds_for_gpus(lock: Lock, machine: Machine) -> list[Build]:
    """Return the recorded builds that support the GPUs of `machine`, given a suitable host."""
    ignored_kinds = _HOST_KINDS | {IncompatibilityKind.ROCM}
    builds = []
    for build in _iter_recorded_builds(lock):
        if build.is_unscanned or not machine.get_backend_gpus(build.backend or ""):
            continue
        result = check_compatibility(build, machine, wheel_index=lock.wheel_index)
        if all(item.kind in ignored_kinds for item in result.incompatibilities):
            builds.append(build)
    return builds


def _iter_recorded_builds(lock: Lock) -> Iterator[Build]:
    """Yield the builds of all recorded releases of the frameworks that `lock` has or extends."""
    wheel_index = lock.wheel_index
    requirements = lock.machine_requirements
    names: set[str] = set()
    for group in requirements.framework_groups:
        if lead := wheel_index.projects.get(group.family_lead or ""):
            framework = lead.extended_framework or lead.name
            names.update(wheel_index.projects[framework].substitutes or [framework])
    for name in names:
        project = wheel_index.projects[name]
        for version in rules.iter_known_versions(project):
            yield from rules.get_release_builds(project, version, requirements.platform)


def _build_optional_node(
    field_name: str, values: Sequence[str], build_subtree: Callable[[str], Node]
) -> Node:
    """Return a branch on `field_name`, or the subtree itself if all `values` have the same one."""
    subtrees = {value: build_subtree(value) for value in values}
    first, *others = subtrees.values()
    if all(other == first for other in others):
        return first
    return _build_node(field_name, values, subtrees.__getitem__)


def _build_gpu_software_tree(
    lock: Lock, machine: Machine, cuda_versions: list[str], extra_rocm_versions: Sequence[str] = ()
) -> Node:
    """Return the tree over the system ROCm or the CUDA driver of `machine`, if either matters."""
    rocm_versions = [*_list_required_toolkit_versions(lock, "rocm"), *extra_rocm_versions]
    if rocm_versions and machine.get_backend_gpus("rocm"):
        boundaries = {*rocm_versions, *map(_get_next_major_version, rocm_versions)}
        return _build_node(
            "rocm",
            ["", "0.0", *sorted(boundaries, key=parse_version_tuple)],
            lambda version: _build_gpu_leaf(lock, replace(machine, rocm=version or None)),
        )
    if machine.get_backend_gpus("cuda") and "cuda" in lock.machine_requirements.gpu_backends:
        return _build_node(
            "cuda_driver",
            cuda_versions,
            lambda version: _build_cuda_toolkit_tree(
                lock, replace(machine, cuda_driver=version), cuda_versions
            ),
        )
    return _build_gpu_leaf(lock, machine)


def _build_cuda_toolkit_tree(lock: Lock, machine: Machine, cuda_versions: list[str]) -> Node:
    required_versions = _list_required_toolkit_versions(lock, "cuda")
    if not required_versions:
        return _build_gpu_leaf(lock, machine)
    for gpu in machine.gpus:
        required_versions.append(
            get_first_toolkit_version(gpu, wheel_index=lock.wheel_index) or "0"
        )
    # The backend for an integrated GPU also depends on the toolkits of builds outside the lock.
    has_integrated_gpu = any(gpu.integrated for gpu in machine.gpus)
    leaves: dict[Hashable, Evaluation] = {}

    def build_leaf(version: str) -> Evaluation:
        """Return one leaf for all toolkits that satisfy the same `required_versions`."""
        toolkit_machine = replace(machine, cuda_toolkit=version or None)
        if has_integrated_gpu or not version:
            return _build_gpu_leaf(lock, toolkit_machine)
        key = tuple(is_toolkit_compatible(version, required) for required in required_versions)
        if key not in leaves:
            leaves[key] = _build_gpu_leaf(lock, toolkit_machine, toolkit_placeholder=True)
        return leaves[key]

    return _build_node(
        "cuda_toolkit", ["", *cuda_versions, _get_next_major_version(cuda_versions[-1])], build_leaf
    )


def _list_required_toolkit_versions(lock: Lock, backend: str) -> list[str]:
    """Return the versions of the system toolkit that the builds for `backend` require."""
    builds = _list_locked_builds(lock)
    return [build.toolkit for build in builds if build.toolkit and build.backend == backend]


def _get_next_major_version(version: str) -> str:
    return f"{parse_version_tuple(version)[0] + 1}.0"


def _build_gpu_leaf(
    lock: Lock, machine: Machine, *, toolkit_placeholder: bool = False
) -> Evaluation:
    """Return the leaf for `machine`. With `toolkit_placeholder`, it names no toolkit's version."""
    result = check_lock_compatibility(lock, machine)
    for item in result.incompatibilities:
        if item.incompatibility.kind in _HOST_KINDS:
            continue
        leaf = Evaluation(reason=item.message)
        if toolkit_placeholder and item.incompatibility.kind in _TOOLKIT_KINDS:
            return _insert_value_placeholder(leaf, machine.cuda_toolkit or "")
        return leaf
    return Evaluation(rank=result.rank, env=result.env)


def _build_node(
    field_name: str, values: Iterable[str], build_subtree: Callable[[str], Node]
) -> Node:
    """Return a branch on `field_name`, in which adjacent `values` with equal subtrees are merged.

    If all the subtrees are equal and are not an incompatibility, return that subtree instead.
    """
    cases: dict[str, list[VersionRange]] = {}
    for value in values:
        name, version = split_name_and_version(value)
        subtree = _insert_value_placeholder(build_subtree(value), value)
        ranges = cases.setdefault(name, [])
        if not ranges or ranges[-1].node != subtree:
            ranges.append(VersionRange(version, subtree))
    first, *others = (item.node for ranges in cases.values() for item in ranges)
    is_incompatibility = isinstance(first, Evaluation) and not first.is_compatible
    if not is_incompatibility and all(other == first for other in others):
        return first
    return Branch(field_name, cases)


def _insert_value_placeholder[N: Node](node: N, value: str) -> N | Evaluation:
    """Replace `value` at the end of a leaf's reason, so that the leaves of a range are equal."""
    if isinstance(node, Evaluation) and node.reason and value and node.reason.endswith(value):
        return replace(node, reason=node.reason.removesuffix(value) + VALUE_PLACEHOLDER)
    return node
