"""This module describes the wheels of a scanned project that a vendor builds for each variant.

For example, PyTorch's index has torchcodec 0.17.0+cu126 for the cu126 build of torch.
"""

from __future__ import annotations

import re
from dataclasses import replace

from accelpick.machine.tags import get_tag_platform
from accelpick.models.release import strip_local_version
from accelpick.models.wheel_scan import WheelScan
from accelpick.resolution.model import Candidate
from accelpick.wheel_index.build_templates import matches_any_glob
from accelpick.wheel_index.cuda_libraries import identify_cuda_library
from accelpick.wheel_index.model import WheelIndex


def get_variant_framework(name: str, wheel_index: WheelIndex) -> str | None:
    """Return the framework for whose variants a vendor builds the scanned project `name`."""
    project = wheel_index.projects.get(name)
    framework = project.family.get("variants_of") if project else None
    return framework if framework and wheel_index.has_local_version_builds(name) else None


def is_scanned_variant(candidate: Candidate, wheel_index: WheelIndex) -> bool:
    """Return True if `candidate` is a vendor's wheel of a scanned project."""
    return bool(candidate.build.index and get_variant_framework(candidate.name, wheel_index))


def has_optional_variants(name: str, wheel_index: WheelIndex) -> bool:
    """Return True if `name` works without its vendor's variant, which must restrict nothing."""
    if not get_variant_framework(name, wheel_index):
        return False
    return wheel_index.projects[name].gpu_requirement == "optional"


def estimate_vendor_scan(candidate: Candidate, platform: str, wheel_index: WheelIndex) -> WheelScan:
    """Return the requirements of the unconfirmed `candidate`, whose wheel cannot be read yet.

    They are those of PyPI's wheel of its release, without what depends on the GPU's toolkit.
    """
    release = strip_local_version(candidate.version)
    records = wheel_index.get_release_records(candidate.name)
    tags = [file.tag for file in records.get(release, ()) if file.tag]
    scans = (
        records.get_wheel_scan(release, tag) for tag in tags if get_tag_platform(tag) == platform
    )
    scan = next(filter(None, scans), WheelScan())
    libraries = tuple(
        filename
        for filename in scan.linked_libraries
        if not _is_gpu_library(filename, scan, wheel_index)
    )
    return replace(scan, gpu_code=(), linked_libraries=libraries, dlopened_libraries=())


def _is_gpu_library(filename: str, scan: WheelScan, wheel_index: WheelIndex) -> bool:
    """Return True if only a GPU build of the package that has `scan` links `filename`."""
    if identify_cuda_library(wheel_index, filename):
        return True
    for library in wheel_index.libraries["library"]:
        if "driver" in library and matches_any_glob(" ".join(library["files"]), filename):
            return True
    framework = wheel_index.projects.get(scan.framework or "")
    patterns = framework.family.get("linked_variants", {}) if framework else {}
    return any(re.search(pattern, filename) for pattern in patterns)
