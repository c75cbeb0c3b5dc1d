"""The commands, variables and build constraints with which plain pip or uv installs a lock."""

from __future__ import annotations

import re
from collections.abc import Sequence

from packaging.version import Version

from accelpick.lockfile.model import Lock
from accelpick.output.shell import format_command_line, quote_argument

BUILD_CONSTRAINTS_FILENAME = "accelpick-build-pins.txt"


def get_build_constraints(lock: Lock) -> list[str]:
    """Return the constraints on the build dependencies of `lock`.

    An installer takes one set of constraints for all builds, so a dependency that is locked at
    several versions is constrained to their range.
    """
    versions_by_name: dict[str, set[Version]] = {}
    for build_dependencies in lock.build_requires.values():
        for name, version in build_dependencies.items():
            versions_by_name.setdefault(name, set()).add(Version(version))
    constraints = []
    for name, versions in sorted(versions_by_name.items()):
        if len(versions) == 1:
            constraints.append(f"{name}=={min(versions)}")
        else:
            constraints.append(f"{name}>={min(versions).public},<={max(versions).public}")
    return constraints


def get_hashed_build_constraints(lock: Lock) -> list[str]:
    """Return the constraints with their hashes, or [] if they cannot all have one.

    pip needs one version and a hash of every build dependency, or else of none.
    """
    hashes_by_pin: dict[tuple[str, str], set[str]] = {}
    for built_name, versions in lock.build_requires.items():
        for name, version in versions.items():
            if not (file := lock.build_files.get(built_name, {}).get(name)):
                return []
            hashes_by_pin.setdefault((name, version), set()).update(file.hashes)
    if len(hashes_by_pin) != len({name for name, _ in hashes_by_pin}):
        return []
    return [
        " ".join([f"{name}=={version}", *(f"--hash=sha256:{digest}" for digest in sorted(hashes))])
        for (name, version), hashes in sorted(hashes_by_pin.items())
    ]


def get_build_variables(lock: Lock, installer: str, constraints_file: str) -> dict[str, str]:
    """Return the variables with which `installer` builds the source packages of `lock`.

    `constraints_file` is the location of a file that contains the build constraints.
    """
    variables = dict(lock.build_env)
    if variables:
        # An installer's wheel cache ignores the variables with which a wheel was built.
        variables["UV_NO_CACHE" if installer == "uv" else "PIP_NO_CACHE_DIR"] = "1"
    if constraints := get_build_constraints(lock):
        variables[f"{installer.upper()}_BUILD_CONSTRAINT"] = constraints_file
        # Before 25.3, pip only has PIP_CONSTRAINT, which also constrains the installed packages.
        if installer == "pip" and _matches_locked_versions(constraints, lock):
            variables["PIP_CONSTRAINT"] = constraints_file
    return variables


def _matches_locked_versions(constraints: Sequence[str], lock: Lock) -> bool:
    """Return True if each of `constraints` that names an entry of `lock` pins the same version."""
    pins = {entry.name: f"{entry.name}=={entry.version}" for entry in lock.entries}
    for constraint in constraints:
        name = re.split("[=>]", constraint)[0]
        if name in pins and pins[name] != constraint:
            return False
    return True


def format_pip_commands(
    lock: Lock,
    file: str,
    installer: str,
    *,
    command_prefix: Sequence[str] = (),
    extra_flags: Sequence[str] = (),
) -> list[str]:
    """Return the shell commands with which `installer`, pip or uv, installs `lock` from `file`."""
    windows = lock.machine_requirements.is_windows
    commands = []
    hashed_constraints = get_hashed_build_constraints(lock)
    if constraints := hashed_constraints or get_build_constraints(lock):
        commands.append(_format_write_constraints_command(constraints, windows=windows))
    arguments = list(command_prefix)
    if installer == "uv":
        arguments.append("uv")
    arguments += ["pip", "install", "--no-deps"]
    if lock.is_hashed:
        arguments.append("--require-hashes")
    arguments += [*extra_flags, "-r", file]
    variables = get_build_variables(lock, installer, BUILD_CONSTRAINTS_FILENAME)
    if hashed_constraints and not lock.is_hashed:
        variables.pop("PIP_CONSTRAINT", None)  # pip would demand a hash of a directory.
    commands.append(format_command_line(arguments, variables, windows=windows))
    return commands


def _format_write_constraints_command(constraints: Sequence[str], *, windows: bool) -> str:
    arguments = [quote_argument(line, windows=windows, always=True) for line in constraints]
    if windows:
        return f"Set-Content {BUILD_CONSTRAINTS_FILENAME} {', '.join(arguments)}"
    return f"printf '%s\\n' {' '.join(arguments)} > {BUILD_CONSTRAINTS_FILENAME}"
