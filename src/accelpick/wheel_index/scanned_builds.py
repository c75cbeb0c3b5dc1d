"""The build of a wheel that has no build rules, from its scan and its project's amendments."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace

from packaging.version import Version

from accelpick.models.binary_info import BinaryInfo, parse_compute_capability
from accelpick.models.build import Build
from accelpick.models.wheel_scan import WheelScan
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.build_templates import (
    create_build,
    get_release_templates,
    merge_binary_info,
)
from accelpick.wheel_index.cuda_libraries import (
    get_library_project,
    get_library_requirement,
    identify_cuda_library,
    infer_major_from_libraries,
)
from accelpick.wheel_index.model import Project, WheelIndex

_RUNTIME_COMPILER = "cuda-nvrtc"


def create_scanned_build(
    name: str,
    version: Version,
    platform: str,
    scan: WheelScan | None,
    gpu_backends: Collection[str],
    *,
    with_rules: bool = True,
    vendor_build: Build | None = None,
    wheel_index: WheelIndex,
) -> Build | None:
    """Return the build that `scan` and the rules describe, or None if neither says anything.

    Of the code for several vendors, that for one of `gpu_backends` is taken. The libraries that it
    loads only for the GPU are included only if its backend is among those. The rules describe
    the published wheels, so `with_rules` is False for another build of the release. For a wheel
    from a vendor index, `vendor_build` is the row that describes it.
    """
    build = vendor_build
    if with_rules and not vendor_build:
        build = _create_rule_build(name, version, platform, wheel_index)
    if scan is None and build is None:
        return None
    scan = scan or WheelScan()
    build = _add_gpu_requirements(build or Build(), name, scan, gpu_backends, wheel_index)
    build = replace(
        build,
        glibc=scan.glibc or build.glibc,
        libstdcxx=scan.libstdcxx or build.libstdcxx,
        cpu=scan.cpu or build.cpu,
    )
    uses_gpu = build.backend in gpu_backends
    build = _add_compiler(build, scan, wheel_index, uses_gpu=uses_gpu)
    return _add_libraries(build, scan, platform, wheel_index, uses_gpu=uses_gpu)


def get_linked_variants(scan: WheelScan, build: Build, framework: Project) -> str | None:
    """Return the pattern of the builds of `framework` that have the libraries that `scan` links."""
    for library_pattern, variants in framework.family.get("linked_variants", {}).items():
        if any(re.search(library_pattern, item) for item in scan.linked_libraries):
            return variants.format(major=build.cuda_major or "")
    return None


def infer_minimum_cuda_version(binary_info: BinaryInfo, wheel_index: WheelIndex) -> str:
    """Return the oldest CUDA toolkit that can have compiled the code of `binary_info`."""
    known_versions = sorted(wheel_index.cuda["native"], key=parse_version_tuple)
    newest_isa = max(map(parse_version_tuple, wheel_index.cuda["ptx_isa"]))
    if parse_version_tuple(binary_info.ptx_isa or "0") > newest_isa:
        return known_versions[-1]
    first_toolkits = wheel_index.cuda["first_toolkit"]
    versions = (
        first_toolkits.get(str(capability), known_versions[0])
        for capability in _list_capabilities(f"{binary_info.sass} {binary_info.ptx}")
    )
    return max(versions, key=parse_version_tuple, default=known_versions[0])


def _list_capabilities(targets: str) -> list[int]:
    return list(map(parse_compute_capability, targets.split()))


def _create_rule_build(
    name: str, version: Version, platform: str, wheel_index: WheelIndex
) -> Build | None:
    project = wheel_index.projects.get(name)
    if not project:
        return None
    amendments = get_release_templates(project, "amend", version, platform)
    if not amendments:
        return None
    return create_build(project, {"evidence": "source"}, amendments, {"version": version.public})


def _add_gpu_requirements(
    build: Build, name: str, scan: WheelScan, gpu_backends: Collection[str], wheel_index: WheelIndex
) -> Build:
    """Return `build` with the backend, the CUDA version and the targets that `scan` shows."""
    linked_major = infer_major_from_libraries(scan.linked_libraries, wheel_index)
    cuda_major = linked_major or wheel_index.infer_cuda_major(name)
    if cuda_major and not build.cuda:
        build = replace(build, backend="cuda", cuda=str(cuda_major))
    if not scan.gpu_code:
        return build
    binary_info = min(scan.gpu_code, key=lambda info: info.backend not in gpu_backends)
    if binary_info.backend != "cuda":
        return merge_binary_info(
            replace(build, backend=binary_info.backend, cuda=None), binary_info, wheel_index
        )
    # Only a wheel that was built for Jetsons has code for the capabilities that they alone have.
    jetson_capabilities = wheel_index.cuda["tegra"]["capabilities"]
    has_jetson_code = not set(jetson_capabilities).isdisjoint(_list_capabilities(binary_info.sass))
    build = replace(
        build,
        backend="cuda",
        cuda=build.cuda or infer_minimum_cuda_version(binary_info, wheel_index),
        supports_jetson=build.supports_jetson or has_jetson_code,
    )
    return merge_binary_info(build, binary_info, wheel_index)


def _add_compiler(
    build: Build, scan: WheelScan, wheel_index: WheelIndex, *, uses_gpu: bool
) -> Build:
    """Return `build` with the project that compiles its kernels at run time, if it has one."""
    library = build.compiler
    if scan.emits_ptx and not library:
        linked = (identify_cuda_library(wheel_index, name) for name in scan.linked_libraries)
        if any(item and item.library == _RUNTIME_COMPILER for item in linked):
            library = _RUNTIME_COMPILER
            build = replace(build, requires_driver_jit=True)
    if not (library and uses_gpu):
        return replace(build, compiler=None)
    if build.cuda_major and not wheel_index.get_project(library):
        library = get_library_project(library, build.cuda_major, wheel_index)
    return replace(build, compiler=library)


def _add_libraries(
    build: Build, scan: WheelScan, platform: str, wheel_index: WheelIndex, *, uses_gpu: bool
) -> Build:
    """Return `build` with its shared libraries, and the requirements that provide NVIDIA's."""
    filenames = list(scan.linked_libraries)
    if uses_gpu:
        filenames += build.shared_libraries
        if scan.gpu_code:
            filenames += _filter_needed_libraries(build, scan, wheel_index)
    if platform.startswith("windows"):
        # A sampled scan takes any string that names a library for a link.
        filenames = [filename for filename in filenames if ".so" not in filename]
    requirements = list(build.cuda_library_requirements) if uses_gpu else []
    # On Windows, a framework's wheel contains these libraries, and loads them for its extensions.
    is_served_by_framework = scan.framework and platform.startswith("windows")
    if platform in wheel_index.hardware["read_platforms"] and not is_served_by_framework:
        for filename in filenames:
            if library := identify_cuda_library(wheel_index, filename):
                if requirement := get_library_requirement(library, build.cuda_major, wheel_index):
                    requirements.append(requirement)
    return replace(
        build,
        shared_libraries=tuple(sorted(set(filenames))),
        cuda_library_requirements=tuple(dict.fromkeys(requirements)),
    )


def _filter_needed_libraries(build: Build, scan: WheelScan, wheel_index: WheelIndex) -> list[str]:
    """Return those libraries that `scan` names which its GPU code is taken to need.

    A package may try the files of several CUDA majors. Only that of its own is needed.
    """
    filenames = {}
    for filename in scan.dlopened_libraries:
        library = identify_cuda_library(wheel_index, filename)
        if library and library.is_needed_if_named and build.cuda_major in library.cuda_majors:
            # Of two versions of one library, the newer one comes later.
            filenames[filename.partition(library.version)[0]] = filename
    return list(filenames.values())
