"""Summarize the scans of a package's files as `BinaryInfo` values."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from accelpick.binaries.alternatives import group_alternatives
from accelpick.binaries.fatbin import Container, merge_containers
from accelpick.binaries.file_scan import FileScan, is_multi_arch
from accelpick.models.binary_info import BinaryInfo, parse_compute_capability, sort_cuda_targets
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.model import WheelIndex

# If fewer than one container in this many is multi-arch, those few come from a library that was
# linked in statically, and do not show which GPUs the package supports.
_MAX_CONTAINERS_PER_MULTI_ARCH = 50


def list_target_names(binary_info: BinaryInfo) -> list[str]:
    """Return the targets of `binary_info` as the compilers spell them: "sm_80", "gfx942"."""
    return [
        *(f"sm_{target}" for target in binary_info.sass.split()),
        *(f"compute_{target}" for target in binary_info.ptx.split()),
        *(f"gfx{target}" for target in binary_info.gfx.split()),
    ]


@dataclass(frozen=True)
class PackageSummarizer:
    """Builds the `BinaryInfo` values of one package."""

    scans: Sequence[FileScan]  # Every file that was scanned.
    declared_versions: Mapping[str, str]  # The "cuda" or "rocm" version that the package states.
    cuda_major_from_name: int | None  # The CUDA major version that the project's name implies.
    cuda_table: Mapping[str, Any]
    generic_gfx_targets: Mapping[str, str]  # The targets that each generic AMD target stands for.

    @classmethod
    def create(
        cls,
        scans: Sequence[FileScan],
        project_name: str,
        declared_versions: Mapping[str, str],
        wheel_index: WheelIndex,
    ) -> PackageSummarizer:
        """Return the summarizer for `scans`, with the tables of `wheel_index`."""
        return cls(
            scans=scans,
            declared_versions=declared_versions,
            cuda_major_from_name=wheel_index.infer_cuda_major(project_name),
            cuda_table=wheel_index.cuda,
            generic_gfx_targets=wheel_index.hardware["amd"]["generic"],
        )

    def summarize_by_vendor(
        self, main_scans: Sequence[FileScan], *, specialized: bool = False
    ) -> list[BinaryInfo]:
        """Return a value for the NVIDIA code in `main_scans` and one for the AMD code, if any.

        Without any GPU code, there is one value that has no targets. With `specialized`, a GPU
        whose kernels are compiled apart from the others counts too.
        """
        nvidia_scans = [_filter_containers(scan, is_amd=False) for scan in main_scans]
        amd_scans = [_filter_containers(scan, is_amd=True) for scan in main_scans]
        groups: list[Sequence[FileScan]] = [
            scans for scans in (nvidia_scans, amd_scans) if any(scan.has_gpu_code for scan in scans)
        ]
        binary_infos = [
            self._build_binary_info(scans, self.scans) for scans in groups or [main_scans]
        ]
        if specialized:
            return [_add_specialized_targets(info, main_scans) for info in binary_infos]
        return binary_infos

    def summarize_file(self, scan: FileScan, label_pattern: str) -> BinaryInfo:
        """Return the value for one library of a package that has one for each CUDA or ROCm version.

        In the library's path, the first group of `label_pattern` matches the backend, and the other
        groups match the parts of its version.
        """
        binary_info = self._build_binary_info([scan], [scan])
        match = re.search(label_pattern, scan.name)
        if match is None:
            return replace(binary_info, label=scan.name)
        backend, *version_parts = match.groups()
        label = "".join(match.groups())
        version = ".".join(version_parts)
        if backend == "rocm":
            return replace(binary_info, label=label, rocm=version)
        return replace(binary_info, label=label, cuda=version)

    def list_incidental_targets(self, binary_infos: Sequence[BinaryInfo]) -> list[str]:
        """Return the targets that some file has code for, but that `binary_infos` do not list."""
        main_targets = {target for info in binary_infos for target in list_target_names(info)}
        union = merge_containers(
            container for scan in self.scans for container in scan.container_counts
        )
        all_targets = list_target_names(self._convert_container(union))
        return [target for target in all_targets if target not in main_targets]

    def _build_binary_info(
        self, code_scans: Sequence[FileScan], link_scans: Sequence[FileScan]
    ) -> BinaryInfo:
        """Combine the GPU code of `code_scans` with the system requirements of `link_scans`."""
        binary_info = self._convert_container(_select_package_targets(code_scans))
        linked_libraries = {name for scan in link_scans for name in scan.link_info.libraries}
        bundled_libraries = {scan.name.rpartition("/")[2] for scan in link_scans}
        vendor_libraries = filter(self.is_vendor_library, linked_libraries - bundled_libraries)
        glibc = max((scan.link_info.glibc for scan in link_scans), default=())
        cuda = None
        if binary_info.sass or binary_info.ptx:
            cuda = self._infer_cuda_version(binary_info.ptx_isa, code_scans, linked_libraries)
        return replace(
            binary_info,
            libraries=" ".join(sorted(vendor_libraries)),
            glibc=format_version_tuple(glibc),
            cuda=self.declared_versions.get("cuda", cuda),
            rocm=self.declared_versions.get("rocm"),
        )

    def is_vendor_library(self, name: str) -> bool:
        """Return True if `name` is the file name of a GPU vendor's library."""
        patterns = self.cuda_table["libraries"]["patterns"]
        return any(fnmatchcase(name, pattern) for pattern in patterns)

    def _infer_cuda_version(
        self, ptx_isa: str | None, scans: Sequence[FileScan], linked_libraries: Collection[str]
    ) -> str | None:
        """Return the CUDA version from the code, or else the major version from a name."""
        versions = [self.cuda_table["ptx_isa"].get(ptx_isa)]
        versions += [scan.toolkit_version for scan in scans]
        if any(versions):
            return str(max(filter(None, versions), key=parse_version_tuple))
        major_pattern = self.cuda_table["libraries"]["names_major"]
        majors = re.findall(major_pattern, " ".join(sorted(linked_libraries)))
        return next((str(major) for major in (*majors, self.cuda_major_from_name) if major), None)

    def _convert_container(self, container: Container) -> BinaryInfo:
        """Return the targets of `container`, sorted, with generic AMD targets expanded."""
        gfx_targets = set()
        for target in container.gfx:
            gfx_targets.update(self.generic_gfx_targets.get(target, target).split())
        return BinaryInfo(
            sass=" ".join(sort_cuda_targets(container.sass)),
            ptx=" ".join(sort_cuda_targets(container.ptx)),
            gfx=" ".join(sorted(gfx_targets, key=lambda target: (len(target), target))),
            ptx_isa=format_version_tuple(container.ptx_isa),
        )


def format_version_tuple(version: tuple[int, ...]) -> str | None:
    """Return `version` with dots between its parts, or None if it has no parts."""
    return ".".join(map(str, version)) or None


def _filter_containers(scan: FileScan, *, is_amd: bool) -> FileScan:
    """Return `scan` with only its AMD containers, or only its NVIDIA ones."""
    counts = {
        container: count
        for container, count in scan.container_counts.items()
        if bool(container.gfx) == is_amd
    }
    return replace(scan, container_counts=Counter(counts))


def _select_package_targets(scans: Sequence[FileScan]) -> Container:
    """Return the targets that the package with the files `scans` supports.

    If it has a library for each GPU generation, it also supports what any of those does.
    """
    targets: list[Container] = []
    other_scans: list[FileScan] = []
    for group in group_alternatives(scan for scan in scans if scan.has_gpu_code):
        group_targets = {_select_main_targets([scan]) for scan in group}
        if len(group_targets) > 1:
            targets += group_targets
        else:
            other_scans += group
    return merge_containers([*targets, _select_main_targets(other_scans)])


def _add_specialized_targets(binary_info: BinaryInfo, scans: Sequence[FileScan]) -> BinaryInfo:
    """Return `binary_info` with each GPU that has about as many kernels as its main targets do.

    A library may compile the kernels of one generation apart from those of the others.
    """
    counts: Counter[str] = Counter()
    for scan in scans:
        for container, count in scan.container_counts.items():
            counts.update(dict.fromkeys(container.sass, count))
    main_targets = binary_info.sass.split()
    if not main_targets:
        return binary_info
    minimum_count = min(counts[target] for target in main_targets)
    # Kernels for older GPUs are what remains after their support has ended.
    oldest_capability = parse_compute_capability(main_targets[0])
    targets = [
        target
        for target, count in counts.items()
        if count >= minimum_count and parse_compute_capability(target) >= oldest_capability
    ]
    return replace(binary_info, sass=" ".join(sort_cuda_targets(targets)))


def _select_main_targets(scans: Sequence[FileScan]) -> Container:
    """Return the most common multi-arch set of targets in `scans`.

    The union of all targets would include GPUs that only a few kernels support. If multi-arch
    containers are rare, the result is the union of the other containers.
    """
    counts = sum((scan.container_counts for scan in scans), Counter[Container]())
    multi_arch_containers = list(filter(is_multi_arch, counts))
    multi_arch_count = sum(counts[container] for container in multi_arch_containers)
    if multi_arch_count and multi_arch_count * _MAX_CONTAINERS_PER_MULTI_ARCH >= counts.total():
        return max(
            multi_arch_containers, key=lambda container: (counts[container], container.target_count)
        )
    return merge_containers(container for container in counts if not is_multi_arch(container))
