"""Compute the wheel tags and the marker values of a machine, which need not be this host.

A `tag` here is the tag part of a wheel's filename, such as `cp312-cp312-win_amd64`. Each of its
three components may list several values, separated by dots.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from packaging import tags

from accelpick.machine.model import Machine
from accelpick.strings import parse_version_tuple

LEGACY_MANYLINUX_GLIBC_MINORS = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}
_PLATFORM_MACHINE_NAMES = {
    ("macos", "aarch64"): "arm64",
    ("windows", "x86_64"): "AMD64",
    ("windows", "aarch64"): "ARM64",
    ("windows", "i686"): "x86",
}
_PLATFORM_SYSTEM_NAMES = {"linux": "Linux", "macos": "Darwin", "windows": "Windows"}
_SYS_PLATFORM_NAMES = {"linux": "linux", "macos": "darwin", "windows": "win32"}


def get_platform_machine(machine: Machine) -> str:
    """Return the value of `platform.machine()` on `machine`."""
    return _PLATFORM_MACHINE_NAMES.get((machine.os, machine.arch), machine.arch)


def _iter_platform_tags(machine: Machine) -> Iterator[str]:
    """Yield the platform tags that `machine` supports, from the most specific to the least."""
    arch = get_platform_machine(machine).lower()
    if machine.os == "windows":
        yield "win32" if arch == "x86" else f"win_{arch}"
    elif machine.os == "macos":
        major, minor = (*parse_version_tuple(machine.os_version or "11"), 0)[:2]
        yield from tags.mac_platforms((major, minor), arch)
    else:
        yield from _iter_linux_platform_tags(machine, arch)


def _iter_linux_platform_tags(machine: Machine, arch: str) -> Iterator[str]:
    libc_minor = parse_version_tuple(machine.libc.split()[1])[1] if machine.libc else 0
    is_glibc = machine.libc_family == "glibc"
    legacy_name_by_minor = {minor: name for name, minor in LEGACY_MANYLINUX_GLIBC_MINORS.items()}
    for minor in range(libc_minor, -1, -1):
        if is_glibc:
            yield f"manylinux_2_{minor}_{arch}"
            if minor in legacy_name_by_minor:
                yield f"{legacy_name_by_minor[minor]}_{arch}"
        else:
            yield f"musllinux_1_{minor}_{arch}"
    yield f"linux_{arch}"


def _split_platform_tags(tag: str) -> list[str]:
    return tag.rpartition("-")[2].split(".")


class TagRanker:
    """Ranks wheel tags for one machine. A lower rank is preferred, and None means unsupported.

    The interpreter and the platform are independent, so each is ranked separately and their product
    is never built. A higher platform rank means an older release of the operating system.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        version = parse_version_tuple(machine.python_minor)
        interpreter = f"cp{version[0]}{version[1]}"
        self.abi = f"{interpreter}t" if machine.python.endswith("t") else interpreter

        python_tags = [
            *tags.cpython_tags(version, [self.abi], ["placeholder"]),
            *tags.compatible_tags(version, interpreter, ["placeholder"]),
        ]
        # The key is the interpreter, the ABI, and whether the platform is "any".
        self._python_ranks: dict[tuple[str, str, bool], int] = {}
        for rank, tag in enumerate(python_tags):
            self._python_ranks.setdefault((tag.interpreter, tag.abi, tag.platform == "any"), rank)

        platform_tags = list(_iter_platform_tags(machine))
        self._platform_ranks = {name: rank for rank, name in enumerate([*platform_tags, "any"])}
        # The platform tag that every release of the operating system supports.
        self.generic_platform_tag = list(self._platform_ranks)[-2]
        self._rank_cache: dict[str, tuple[int, int] | None] = {}
        self._platform_rank_cache: dict[str, int | None] = {}

    def get_rank(self, tag: str) -> tuple[int, int] | None:
        """Return the Python rank and the platform rank of `tag`, or None if it is unsupported."""
        if tag not in self._rank_cache:
            self._rank_cache[tag] = self._compute_rank(tag)
        return self._rank_cache[tag]

    def _compute_rank(self, tag: str) -> tuple[int, int] | None:
        platform_rank = self.get_platform_rank(tag)
        if platform_rank is None:
            return None
        python_rank = self.get_python_rank(tag)
        if python_rank is None:
            return None
        return python_rank, platform_rank

    def get_python_rank(self, tag: str) -> int | None:
        """Return the best rank among the interpreters and ABIs of `tag`."""
        interpreters, abis, platform = tag.split("-")
        keys = [
            (interpreter, abi, platform == "any")
            for interpreter in interpreters.split(".")
            for abi in abis.split(".")
        ]
        ranks = self._python_ranks
        return min((ranks[key] for key in keys if key in ranks), default=None)

    def get_platform_rank(self, tag: str) -> int | None:
        """Return the best rank among the platforms of `tag`."""
        if tag not in self._platform_rank_cache:
            ranks = self._platform_ranks
            tag_ranks = [ranks[name] for name in _split_platform_tags(tag) if name in ranks]
            self._platform_rank_cache[tag] = min(tag_ranks, default=None)
        return self._platform_rank_cache[tag]

    def find_oldest_platform(self, releases: Iterable[Iterable[str]]) -> str:
        """Return the oldest platform tag on which each of `releases` still has a wheel.

        A release is given as the tags of its wheels.
        """
        ranks = [max(map(self._get_oldest_platform_rank, wheel_tags)) for wheel_tags in releases]
        return list(self._platform_ranks)[min(ranks, default=-1)]

    def get_sort_key(self, platform: str, tag: str) -> tuple[bool, int]:
        """Return a key that sorts by whether `tag` supports `platform`, then by Python rank."""
        requires_newer_system = self._get_oldest_platform_rank(tag) < self._platform_ranks[platform]
        return requires_newer_system, self.get_python_rank(tag) or 0

    def _get_oldest_platform_rank(self, tag: str) -> int:
        return max(self._platform_ranks.get(name, 0) for name in _split_platform_tags(tag))

    def is_same_platform_family(self, tag: str) -> bool:
        """Return True if `tag` is supported here, or would be on a newer release of this OS."""
        if self.get_rank(tag) is not None:
            return True
        return self._machine.os != "windows" and self._newest_os_ranker.get_rank(tag) is not None

    @cached_property
    def _newest_os_ranker(self) -> TagRanker:
        """The ranker for this machine with a C library or a macOS newer than any real one."""
        machine = self._machine
        libc = None
        if machine.libc:
            libc = "glibc 2.99" if machine.glibc else "musl 1.9"
        os_version = "99" if machine.os_version else None
        return _make_tag_ranker(machine.os, machine.arch, machine.python, libc, os_version)


@cache
def get_tag_ranker(machine: Machine) -> TagRanker:
    """Return the ranker for `machine`, which is shared by all machines that have the same tags."""
    return _make_tag_ranker(
        machine.os, machine.arch, machine.python, machine.libc, machine.os_version
    )


@cache
def _make_tag_ranker(
    os: str, arch: str, python: str, libc: str | None, os_version: str | None
) -> TagRanker:
    return TagRanker(Machine(os, arch, python, libc, os_version))


def get_marker_environment(machine: Machine) -> dict[str, str]:
    """Return the values of the environment markers on `machine`."""
    return {
        "implementation_name": "cpython",
        "implementation_version": machine.python_version,
        "os_name": "nt" if machine.os == "windows" else "posix",
        "platform_machine": get_platform_machine(machine),
        "platform_python_implementation": "CPython",
        "platform_release": machine.kernel or "",
        "platform_system": _PLATFORM_SYSTEM_NAMES[machine.os],
        "platform_version": "",
        "python_full_version": machine.python_version,
        "python_version": machine.python_minor,
        "sys_platform": _SYS_PLATFORM_NAMES[machine.os],
    }


def format_platform_marker(machine: Machine) -> str:
    """Return a marker that is true on the operating system and the CPU family of `machine`."""
    values = get_marker_environment(machine)
    return " and ".join(f"{key} == '{values[key]}'" for key in ("sys_platform", "platform_machine"))


@cache
def get_minimum_system_version(tag: str) -> str | None:
    """Return the oldest version of glibc or macOS that `tag` supports, if it names one."""
    platform_tags = tag.rpartition("-")[2]
    versions = [
        (int(major), int(minor))
        for major, minor in re.findall(r"(?:manylinux|macosx)_(\d+)_(\d+)", platform_tags)
    ]
    for legacy_name, glibc_minor in LEGACY_MANYLINUX_GLIBC_MINORS.items():
        if f"{legacy_name}_" in platform_tags:
            versions.append((2, glibc_minor))
    return ".".join(map(str, min(versions))) if versions else None


@cache
def get_tag_platform(tag: str) -> str | None:
    """Return the OS-ARCH that `tag` is for, with `*` for any, or None for an unknown system."""
    name = _split_platform_tags(tag)[0]
    if name == "any":
        return "*"
    if name.startswith("win"):
        return "windows-" + {"win_amd64": "x86_64", "win_arm64": "aarch64"}.get(name, "i686")
    if name.startswith("macosx"):
        arch = name.split("_", 3)[-1]
        return "macos-" + {"arm64": "aarch64", "universal2": "*"}.get(arch, "x86_64")
    if name.startswith(("manylinux_", "musllinux_")):  # As in manylinux_2_28_x86_64.
        return "linux-" + name.split("_", 3)[-1]
    if "linux" in name:  # As in linux_x86_64 and manylinux2014_x86_64.
        return "linux-" + name.split("_", 1)[-1]
    return None


def is_scannable_tag(tag: str) -> bool:
    """Return True if a wheel with `tag` can have ELF or PE files, which the scanner reads."""
    platform_tag = tag.rpartition("-")[2]
    return "linux" in platform_tag or platform_tag.startswith("win")
