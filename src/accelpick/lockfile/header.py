"""The comment at the top of a lock, which states what it requires and how to install it."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from accelpick.lockfile.formats.base import LockFormat
from accelpick.lockfile.hardware_description import describe_hardware_requirements
from accelpick.lockfile.model import Lock
from accelpick.lockfile.pip_commands import get_hashed_build_constraints
from accelpick.output.shell import format_comment_lines
from accelpick.output.text import format_machines
from accelpick.planning.shared_libraries import get_hooked_libraries
lazy from accelpick.wheel_index.nightly_builds import is_nightly_version

LOCK_MARKER = "# Locked by accelpick."
# A lock does not contain its own name, so that a copy of it is identical.
_FILE_PLACEHOLDER = "THIS_FILE"
_DIRECTORY_PLACEHOLDER = "THIS_FOLDER"


def render_header(lock: Lock, lock_format: LockFormat) -> list[str]:
    """Return the comment lines with which `lock` begins in `lock_format`."""
    output = _DIRECTORY_PLACEHOLDER if lock.request.directory_lock_count else _FILE_PLACEHOLDER
    return [
        f"{LOCK_MARKER} To update it: accelpick lock -o {output}",
        *format_comment_lines(_iter_header_lines(lock, lock_format)),
    ]


def _iter_header_lines(lock: Lock, lock_format: LockFormat) -> Iterator[str]:
    yield ""
    yield "Made for:"
    for line in format_machines(lock.machines):
        yield f"  {line}"
    yield "Needs:"
    yield f"  {describe_hardware_requirements(lock)}"
    yield f"To check the machine, install and verify: accelpick sync {_FILE_PLACEHOLDER}"
    if extensions := lock.source_extensions:
        yield f"pip and uv alone would compile {', '.join(extensions)} against another torch."
    elif lock.config_settings:
        yield f"pip and uv alone would build {', '.join(lock.config_settings)} without settings."
    else:
        for installer in lock_format.list_installers(lock):
            yield f"With {installer} alone:"
            for command in lock_format.format_install_commands(lock, _FILE_PLACEHOLDER, installer):
                yield f"  {command}"
        yield from _iter_build_hash_lines(lock)
    if names := ", ".join(get_hooked_libraries(lock.shared_libraries, lock.wheel_index)):
        yield f"Only sync writes the loader hook that finds libraries in other wheels for {names}."
    if names := ", ".join(_iter_nightly_names(lock)):
        yield f"The nightly builds of {names} expire. When their index drops them, lock again."
    for name, value in lock.run_env.items():
        yield f"Set {name}={value} whenever these packages run."


def _iter_nightly_names(lock: Lock) -> Iterator[str]:
    for entry in lock.entries:
        project = lock.wheel_index.get_project(entry.name or "")
        if project and entry.version and is_nightly_version(project, Version(entry.version)):
            yield project.name


def _iter_build_hash_lines(lock: Lock) -> Iterator[str]:
    """Yield what a plain installer does with the hashes of the build requirements of `lock`."""
    if get_hashed_build_constraints(lock):
        yield "To check the hashes of build requirements, pip must be 26.1 or later."
    elif any(lock.build_files.values()):
        yield "Only sync and bootstrap scripts check the hashes of these build requirements."
