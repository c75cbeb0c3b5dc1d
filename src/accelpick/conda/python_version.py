"""The Python version of a set of conda packages."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from accelpick.machine.model import Machine
from accelpick.models.conda_record import CondaRecord


class CondaPythonVersion(NamedTuple):
    """The version of conda's `python` package."""

    minor: str  # As in `Machine.python`: 3.14, or 3.14t for a free-threaded build.
    full: str


def get_python_versions(records: Iterable[CondaRecord]) -> CondaPythonVersion | None:
    """Return the version of the Python among `records`, if there is one."""
    for record in records:
        if record.name == "python" and (match := re.match(r"(\d+\.\d+)\.\d+", record.version)):
            suffix = "t" if re.search(r"_cp\d+t$", record.build) else ""
            return CondaPythonVersion(minor=match[1] + suffix, full=match[0])
    return None


def with_conda_python(machine: Machine, records: Iterable[CondaRecord]) -> Machine:
    """Return `machine` with the Python among `records`, if there is one.

    That Python loads the libstdc++ of its prefix, so the one that was detected does not apply.
    """
    version = get_python_versions(records)
    if not version:
        return machine
    return machine.with_python(version.minor, version.full, "conda").with_libstdcxx(None)


def format_python_spec(minor_version: str) -> str:
    """Return the match spec for `minor_version`, such as 3.14 or the free-threaded 3.14t."""
    number = minor_version.rstrip("t")
    if number == minor_version:
        return f"python {number}.*"
    return f"python {number}.* *_cp{number.replace('.', '')}t"
