"""Explaining a failed source build by its cause and a remedy."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from accelpick.compatibility.files import select_best_file
from accelpick.errors import InstallerError
from accelpick.index import build_systems
from accelpick.installation import build_log
from accelpick.installation.build_environment import BuildRequest
from accelpick.installation.build_log import FailureMatch
from accelpick.installation.installers import ProcessError
from accelpick.installation.system_packages import list_package_managers
from accelpick.machine.model import Machine
from accelpick.machine.tags import get_tag_ranker
from accelpick.models.release import DistributionFile
from accelpick.wheel_index.model import WheelIndex

# The kernel's out-of-memory killer sends SIGKILL, which a shell reports as 137.
_KILLED_STATUSES = (-9, 137)


def _iter_install_commands(name: str, host: Machine, wheel_index: WheelIndex) -> Iterator[str]:
    """Yield the command with which each package manager of `host` installs the file `name`."""
    for provider in wheel_index.build_failures["provider"]:
        if any(fnmatchcase(name.lower(), pattern) for pattern in provider["names"]):
            for manager in list_package_managers(host, wheel_index, is_host=True):
                if package := provider["packages"].get(manager):
                    yield f"{wheel_index.libraries['managers'][manager]['command']} {package}"
            return


def _get_module_hint(module: str, request: BuildRequest, wheel_index: WheelIndex) -> str:
    if frameworks := build_systems.get_module_frameworks([module], wheel_index):
        return f"add {frameworks[0]} to the requirements, so that the build can use it"
    project = request.project_name or request.source_tree.name
    return (
        f"add the package that has {module} to the build-system.requires of {project}, "
        "or to uv's extra-build-dependencies"
    )


def _iter_remedies(
    match: FailureMatch, request: BuildRequest, host: Machine, wheel_index: WheelIndex
) -> Iterator[str]:
    failure = match.failure
    commands = list(_iter_install_commands(failure.get("needs", match.name), host, wheel_index))
    if failure["id"] == "module":
        yield _get_module_hint(match.name, request, wheel_index)
    elif commands:
        yield from (f"install it: {command}" for command in commands)
    elif "advice" in failure:
        yield failure["advice"].replace("{name}", match.name)
    elif "needs" in failure:
        yield f"install {failure['needs']}, or add its directory to PATH"


def _list_wheel_pythons(files: Sequence[DistributionFile], host: Machine) -> list[str]:
    """Return the versions of Python that `files` have a wheel for, if `host` itself has none."""
    wheels = [file for file in files if file.tag and not file.yanked]
    if select_best_file(wheels, host):
        return []
    ranker = get_tag_ranker(host)
    minors = {
        int(match[1])
        for wheel in wheels
        if ranker.get_platform_rank(wheel.tag) is not None
        and (match := re.match(r"cp3(\d+)-cp3\d+-", wheel.tag))
    }
    return [f"3.{minor}" for minor in sorted(minors)]


def create_build_error(
    error: ProcessError,
    request: BuildRequest,
    host: Machine,
    *,
    release_files: Sequence[DistributionFile],
    log_directory: Path,
    wheel_index: WheelIndex,
) -> InstallerError:
    """Return the error to report for `error`, which the build backend of `request` has caused.

    `release_files` are the published files of that release, as far as they are known.
    """
    lines = build_log.list_informative_lines(error.output)
    if error.exit_status in _KILLED_STATUSES:
        lines.append("Killed")
    match = build_log.find_failure(lines, wheel_index.build_failures["failure"])
    message = [f"{request.activity} failed"]
    hints: list[str] = []
    if match:
        cause = match.failure["message"].replace("{python}", host.python)
        message.append(cause.replace("{name}", match.name))
        hints += _iter_remedies(match, request, host, wheel_index)
    elif not lines:
        message.append(f"Its build backend printed nothing, and exited with {error.exit_status}.")
    message += [f"| {line}" for line in build_log.select_excerpt(lines, match)]
    if pythons := _list_wheel_pythons(release_files, host):
        hints.append(f"this release has prebuilt wheels for Python {', '.join(pythons)}")
    if not hints:
        hints.append("try another release, or report the log to the project")
    log_name = f"{request.project_name}-{request.version}".strip("-") or request.source_tree.name
    if log_path := build_log.write_build_log(error.output, log_name, log_directory):
        message.append(f"Full log: {log_path}")
    else:
        hints.append("-v shows all of its output")
    return InstallerError("\n".join(message), "\n".join(hints))
