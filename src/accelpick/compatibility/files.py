"""Selecting the file of a release that installs on a machine, by its tags and Requires-Python."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence, Set

from accelpick.accelerators.incompatibility import Incompatibility, IncompatibilityKind
from accelpick.machine.model import Machine
from accelpick.machine.tags import get_minimum_system_version, get_tag_platform, get_tag_ranker
from accelpick.models.release import DistributionFile, allows_python_version
from accelpick.strings import matches_glob

_SDIST_TAG_RANK = (1 << 30, 0)  # It sorts after the rank of every wheel.
_BUILD_NUMBER_PATTERN = r"[^-]+-[^-]+-(\d+)[^-]*(?:-[^-]+){3}\.whl"


def select_best_file(
    files: Sequence[DistributionFile], machine: Machine
) -> DistributionFile | None:
    """Return the file that pip would install: the most specific wheel, or else the sdist."""
    tag_ranker = get_tag_ranker(machine)
    python_version = machine.python_version
    best_file = None
    best_rank = None
    for file in files:
        tag_rank = tag_ranker.get_rank(file.tag) if file.tag else _SDIST_TAG_RANK
        if tag_rank is None or not allows_python_version(file.requires_python, python_version):
            continue
        rank = (file.yanked, tag_rank, -_parse_build_number(file))
        if best_rank is None or rank < best_rank:
            best_file = file
            best_rank = rank
    return best_file


def _parse_build_number(file: DistributionFile) -> int:
    """Return the number in the build tag of a wheel's name, or -1 if there is none."""
    if file.filename.count("-") < 5:
        return -1
    match = re.fullmatch(_BUILD_NUMBER_PATTERN, file.filename)
    return int(match[1]) if match else -1


def get_file_incompatibilities(
    files: Sequence[DistributionFile], machine: Machine
) -> tuple[Incompatibility, ...]:
    """Return the incompatibilities of the one of `files` that is closest to being installable."""
    if not files:
        return (Incompatibility(IncompatibilityKind.WHEEL),)
    # Creating incompatibilities is slow, and a release has dozens of files for other platforms.
    platform_files = [file for file in files if not _is_for_other_platform(file.tag, machine)]
    closest = min(
        (
            tuple(_iter_file_incompatibilities(file, machine, files))
            for file in platform_files or files
        ),
        key=len,
    )
    if platform_files:
        return closest
    platforms = {get_tag_platform(file.tag) or "*" for file in files} - {"*"}
    return (create_platform_incompatibility(platforms, machine), *closest[1:])


def create_platform_incompatibility(platforms: Set[str], machine: Machine) -> Incompatibility:
    """Return why `machine` cannot use wheels for `platforms`, such as linux-x86_64.

    If none is for its operating system, the required value names those that they are for.
    """
    systems = {platform.partition("-")[0] for platform in platforms}
    if machine.os not in systems:
        return Incompatibility(IncompatibilityKind.PLATFORM, " and ".join(sorted(systems)))
    is_cpu_mismatch = machine.os == "linux" and machine.platform not in platforms
    return Incompatibility(IncompatibilityKind.PLATFORM, is_cpu_mismatch=is_cpu_mismatch)


def _is_for_other_platform(tag: str, machine: Machine) -> bool:
    """Return True if no newer glibc or macOS would make `machine` support the platform of `tag`."""
    if not tag:
        return False
    if get_minimum_system_version(tag):
        if matches_glob(machine.platform, get_tag_platform(tag) or ""):
            return False
    return get_tag_ranker(machine).get_platform_rank(tag) is None


def get_tag_incompatibilities(
    tags: Iterable[str], machine: Machine, requires_python: str | None = None
) -> tuple[Incompatibility, ...]:
    """Return why a wheel with `tags` does not install. A wheel without tags is accepted."""
    files = [DistributionFile("", tag, requires_python=requires_python) for tag in tags]
    if not files or select_best_file(files, machine):
        return ()
    return get_file_incompatibilities(files, machine)


def _iter_file_incompatibilities(
    file: DistributionFile, machine: Machine, release_files: Sequence[DistributionFile]
) -> Iterator[Incompatibility]:
    tag_ranker = get_tag_ranker(machine)
    if file.tag and tag_ranker.get_platform_rank(file.tag) is None:
        yield _explain_platform_mismatch(file.tag, machine)
    if not allows_python_version(file.requires_python, machine.python_version):
        yield Incompatibility(
            IncompatibilityKind.PYTHON, file.requires_python or "", files=release_files
        )
    elif file.tag and tag_ranker.get_python_rank(file.tag) is None:
        yield Incompatibility(IncompatibilityKind.PYTHON, files=release_files)


def _explain_platform_mismatch(tag: str, machine: Machine) -> Incompatibility:
    """Return whether `tag` is for another platform, or only for a newer glibc or macOS."""
    minimum_version = get_minimum_system_version(tag)
    if minimum_version and not _is_for_other_platform(tag, machine):
        kind = IncompatibilityKind.GLIBC if "linux" in tag else IncompatibilityKind.MACOS
        return Incompatibility(kind, minimum_version)
    return Incompatibility(IncompatibilityKind.PLATFORM)
