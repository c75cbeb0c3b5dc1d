"""The packages of an operating system that have given shared libraries."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple
lazy import platform

from accelpick.machine.model import Machine
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.wheel_index.tables.libraries import PackageManager, SystemLibrary


class SystemRequirement(NamedTuple):
    """One of `filenames`, which are versions of `library`, is needed.

    A package such as torchcodec has an extension for each version, and loads the one that works.
    """

    filenames: Sequence[str]
    library: SystemLibrary

    def get_package(self, manager: str) -> str | None:
        """Return the name of the package of `manager` that has the library, if it is recorded."""
        filename = self.filenames[-1]
        packages = self.library.get("packages_by_file", {}).get(filename, {})
        name = packages.get(manager) or self.library.get("packages", {}).get(manager)
        return name.replace("{stem}", filename.partition(".so")[0]) if name else None

    def get_conda_package(self) -> str | None:
        """Return the name of conda's package that has the library, if it is recorded."""
        return self.get_package("conda") or next(iter(self.library.get("conda", ())), None)


def list_system_requirements(
    filenames: Iterable[str], wheel_index: WheelIndex
) -> list[SystemRequirement]:
    """Return a requirement for each glob in libraries.toml that some of `filenames` match."""
    filenames = sorted(filenames)
    requirements = []
    for library in wheel_index.libraries["library"] if filenames else ():
        for pattern in library["files"]:
            # The names of DLLs are case-insensitive.
            matches = [name for name in filenames if fnmatchcase(name.lower(), pattern.lower())]
            if matches:
                requirements.append(SystemRequirement(matches, library))
    return requirements


def list_package_managers(machine: Machine, wheel_index: WheelIndex, *, is_host: bool) -> list[str]:
    """Return the package managers that `machine` can have. With `is_host`, only this host's."""
    managers = wheel_index.libraries["managers"]
    names = [name for name, manager in managers.items() if _is_possible_manager(manager, machine)]
    if not is_host:
        return names
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return names
    systems = {release["ID"], *release.get("ID_LIKE", "").split()}
    return [name for name in names if systems & set(managers[name]["systems"])] or names


def _is_possible_manager(manager: PackageManager, machine: Machine) -> bool:
    if manager.get("os", "linux") != machine.os:
        return False
    return machine.os != "linux" or (machine.libc or "glibc").startswith(
        manager.get("libc", "glibc")
    )


def list_install_arguments(
    requirements: Sequence[SystemRequirement],
    manager: str,
    machine: Machine,
    wheel_index: WheelIndex,
) -> list[str]:
    """Return the command with which `manager` installs `requirements`, or [] if it has none."""
    settings = wheel_index.libraries["managers"][manager]
    names = []
    for requirement in requirements:
        if name := requirement.get_package(manager):
            names.append(name.replace("{arch}", settings.get("archs", {}).get(machine.arch, "")))
        elif "capability" in settings and "packages" in requirement.library:
            names.append(settings["capability"].replace("{file}", requirement.filenames[-1]))
    return [*settings["command"].split(), *dict.fromkeys(names)] if names else []
