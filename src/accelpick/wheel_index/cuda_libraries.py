"""Which wheel holds each of NVIDIA's shared libraries, and which of them can coexist."""

from __future__ import annotations

import re
from collections.abc import Iterable

from accelpick.strings import matches_glob
from accelpick.value_classes import value_class
from accelpick.wheel_index.caching import cache_per_instance
from accelpick.wheel_index.model import WheelIndex

# For example, libcublas.so.12, cublas64_12.dll or nvrtc64_120_0.dll.
_LIBRARY_FILENAME = re.compile(r"lib(\w+)\.so\.(\d+)[.\d]*|(\w+?)(?:64)?_(\d+)(?:_\d)?\.dll")


@value_class
class CudaLibrary:
    """A shared library of NVIDIA's, and the CUDA majors that have a file of its name."""

    library: str
    version: str
    cuda_majors: frozenset[int]
    # Whether a package that has the name in a string is taken to need the file.
    is_needed_if_named: bool


@cache_per_instance
def identify_cuda_library(wheel_index: WheelIndex, filename: str) -> CudaLibrary | None:
    """Return the library with `filename`, or None if no wheel is known to hold it."""
    match = _LIBRARY_FILENAME.fullmatch(filename)
    if not match:
        return None
    stem, version = filter(None, match.groups())
    for provider in wheel_index.cuda["libraries"]["providers"]:
        if re.fullmatch(provider["files"], stem):
            majors = frozenset(
                int(major)
                for major, versions in provider["versions"].items()
                if version in versions.split()
            )
            if majors:
                return CudaLibrary(provider["library"], version, majors, provider["dlopen"])
    return None


def infer_major_from_libraries(filenames: Iterable[str], wheel_index: WheelIndex) -> int | None:
    """Return the only CUDA major that has all the known libraries among `filenames`, if any."""
    libraries = filter(None, (identify_cuda_library(wheel_index, name) for name in filenames))
    major_sets = [library.cuda_majors for library in libraries]
    majors = frozenset.intersection(*major_sets) if major_sets else frozenset()
    return min(majors) if len(majors) == 1 else None


def get_library_project(library: str, cuda_major: int, wheel_index: WheelIndex) -> str | None:
    """Return the project that holds `library`, such as "cublas", for `cuda_major`."""
    names = wheel_index.cuda["libraries"]["wheels"].get(str(cuda_major))
    return names.get(library, names["*"]).format(library) if names else None


def get_library_requirement(
    library: CudaLibrary, cuda_major: int | None, wheel_index: WheelIndex
) -> str | None:
    """Return the requirement that provides `library` to a package that uses `cuda_major`."""
    if len(library.cuda_majors) == 1:
        (cuda_major,) = library.cuda_majors
    if cuda_major is None or cuda_major not in library.cuda_majors:
        return None
    project = get_library_project(library.library, cuda_major, wheel_index)
    if project and library.library in wheel_index.cuda["libraries"]["own_major"]:
        return f"{project}=={library.version}.*"
    return project


@cache_per_instance
def is_side_by_side_library(wheel_index: WheelIndex, name: str) -> bool:
    """Return True if the project `name` shares no file with the newer or older CUDA layout."""
    patterns = wheel_index.cuda["side_by_side"]["projects"]
    return any(matches_glob(name, pattern) for pattern in patterns)


def has_shared_layout(cuda_major: int, wheel_index: WheelIndex) -> bool:
    """Return True if the libraries of `cuda_major` collide with those of other old majors."""
    return cuda_major < wheel_index.cuda["side_by_side"]["first_major"]
