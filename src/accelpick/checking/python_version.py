"""Which Python a file is checked for, where no flag names one."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet

from accelpick.checking.selection import PinnedFile, PythonPin
from accelpick.config.project_discovery import find_project
from accelpick.config.requirements_file import read_text
from accelpick.machine.model import ASSUMED_ORIGIN, Machine
from accelpick.strings import parse_version_tuple

OLDEST_MINOR_VERSION = 8
_MAX_PATCH_VERSION = 30
_MAX_OTHER_PYTHON_COUNT = 4  # Each costs several resolutions.
_VERSION_PATTERN = r"(3\.\d+)(\.\d+)?(t\b|\+freethreaded)?"


def list_known_pythons() -> list[str]:
    """Return the minor versions of Python up to accelpick's own, from the newest."""
    return [f"3.{minor}" for minor in range(sys.version_info.minor, OLDEST_MINOR_VERSION - 1, -1)]


def list_nearest_pythons(version: str) -> list[str]:
    """Return the few minor versions that are nearest to `version`, of two the newer first."""
    minor = parse_version_tuple(version)[1]
    others = [other for other in list_known_pythons() if other != version]
    others.sort(key=lambda other: abs(parse_version_tuple(other)[1] - minor))
    return others[:_MAX_OTHER_PYTHON_COUNT]


def find_allowed_version(minor_version: str, ranges: Sequence[SpecifierSet]) -> str | None:
    """Return the first release of `minor_version` that is in one of `ranges`, if any is."""
    releases = (f"{minor_version}.{patch}" for patch in range(_MAX_PATCH_VERSION))
    return next((r for r in releases if not ranges or any(r in item for item in ranges)), None)


def with_allowed_patch(machine: Machine, ranges: Sequence[SpecifierSet]) -> Machine | None:
    """Return `machine` with a release of its Python that `ranges` allow, or None if none is."""
    if not ranges or any(item.contains(machine.python_version, True) for item in ranges):
        return machine
    version = None if machine.python_full else find_allowed_version(machine.python_minor, ranges)
    if not version:
        return None
    return machine.with_python(machine.python, version, machine.origins.get("python", ""))


def _parse_pin(text: str, prefix: str, path: Path) -> PythonPin | None:
    """Return the version that follows the pattern `prefix` at the start of a line of `text`."""
    match = re.search(f"^{prefix}{_VERSION_PATTERN}", text, re.MULTILINE)
    if not match:
        return None
    version = match[1] + ("t" if match[3] else "")
    return PythonPin(version, str(path), match[1] + match[2] if match[2] else None)


def _iter_project_pins(file: PinnedFile) -> Iterator[PythonPin | None]:
    """Yield the versions that the file and its project state, in the order of precedence."""
    yield file.python_pin
    directories = [file.path.parent]
    if project := find_project(file.path.parent):
        directories += [project.directory, project.root_directory]
    for filename, prefix in (
        (".python-version", r"[ \t]*(?:c?python[-@]?)?"),
        (".venv/pyvenv.cfg", r"version(?:_info)? *= *"),
    ):
        for path in (directory / filename for directory in directories):
            if path.is_file():
                yield _parse_pin(read_text(path), prefix, path)


def _is_stated_python(machine: Machine, host: Machine) -> bool:
    """Return True if the Python of `machine` is from its description or the active environment."""
    if not machine.has_default_python(host):
        return True
    prefix = os.environ.get("VIRTUAL_ENV")
    return prefix is not None and Path(prefix).resolve() != Path(sys.prefix).resolve()


def select_python(
    file: PinnedFile,
    machine: Machine,
    host: Machine,
    count_missing_wheels: Callable[[Machine], float],
) -> Machine:
    """Return `machine` with the Python that `file` would be installed for.

    That is the project's, or else the machine's. If neither is stated and allowed, it is the
    newest for which `count_missing_wheels` is lowest, and its origin is `ASSUMED_ORIGIN`.
    """
    ranges = file.requires_python
    pins = filter(None, _iter_project_pins(file))
    stated = [machine.with_python(pin.version, pin.full_version, pin.origin) for pin in pins]
    if _is_stated_python(machine, host):
        stated.append(machine)
    for candidate in stated:
        if allowed := with_allowed_patch(candidate, ranges):
            return allowed
    best, best_count = machine, None
    for version in list_known_pythons():
        if allowed := with_allowed_patch(
            machine.with_python(version, None, ASSUMED_ORIGIN), ranges
        ):
            count = count_missing_wheels(allowed)
            if best_count is None or count < best_count:
                best, best_count = allowed, count
            if not count:
                break
    return best
