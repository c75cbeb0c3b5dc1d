"""The pins that a new lock keeps from the locks that it replaces."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from packaging.version import Version

from accelpick.config.options import Options
from accelpick.config.requirements import parse_input_requirement
from accelpick.errors import InputError, Refusal
from accelpick.lockfile.model import BuildFile, Lock
from accelpick.lockfile.url_sanitizer import sanitize_url
from accelpick.machine.model import Machine
from accelpick.models.release import strip_local_version
from accelpick.resolution.preferences import Pin, expand_to_families
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.config.inputs import Inputs
lazy from accelpick.index.client import Repository
lazy from accelpick.lockfile.compatibility import select_lock


def _create_build_pin(version: str, file: BuildFile | None) -> Pin:
    return Pin(Version(version), from_source=True, hashes=frozenset(file.hashes if file else ()))


class LockPreferences:
    """The versions, builds and commits to prefer when a request is locked again."""

    def __init__(
        self,
        locks: Mapping[str, Lock],
        options: Options,
        reselect_builds: bool,
        foreign_pins: Mapping[str, Pin],
        *,
        wheel_index: WheelIndex,
    ) -> None:
        """Collect the pins of `locks`, except for the packages that `options` upgrades.

        With `reselect_builds`, releases are kept but their builds are not. `foreign_pins` come
        from another tool's lock.
        """
        self._locks = {} if options.upgrade else locks
        self.reselect_builds = reselect_builds
        self.upgrades = [parse_input_requirement(text) for text in options.upgrade_packages]
        if any(upgrade.url for upgrade in self.upgrades):
            raise InputError("--upgrade-package takes a name, and perhaps a version")
        self._upgraded_names = expand_to_families(
            [upgrade.name or "" for upgrade in self.upgrades], wheel_index=wheel_index
        )

        pins_by_lock_name = {name: self._collect_pins(lock) for name, lock in self._locks.items()}
        # The pins of packages that do not depend on the hardware apply to every machine.
        self._common_pins = {
            name: pin
            for pins in pins_by_lock_name.values()
            for name, pin in pins.items()
            if not wheel_index.get_project_role(name)
        }
        if not options.upgrade:
            self._common_pins |= {
                name: pin for name, pin in foreign_pins.items() if name not in self._upgraded_names
            }
        self._pins_by_lock_name = {
            name: self._common_pins | pins for name, pins in pins_by_lock_name.items()
        }
        self._lock_name_by_machine_name = {
            machine.name: name for name, lock in self._locks.items() for machine in lock.machines
        }

    def _collect_pins(self, lock: Lock) -> dict[str, Pin]:
        pins = {}
        for entry in lock.entries:
            if not (entry.name and entry.version) or entry.name in self._upgraded_names:
                continue
            version = Version(entry.version)
            group = lock.machine_requirements.find_build_group(entry.name)
            if group and self.reselect_builds:
                pins[entry.name] = Pin(strip_local_version(version), from_source=entry.from_source)
            else:
                variant = group.build.variant if group else None
                pins[entry.name] = Pin(version, variant, entry.from_source, entry.hashes)
        return pins

    def get_pins(self, machine: Machine) -> Mapping[str, Pin]:
        """Return the pins to prefer for `machine`, by package name."""
        lock_name = self._find_lock_name(machine)
        return self._common_pins if lock_name is None else self._pins_by_lock_name[lock_name]

    def get_lock_for(self, machine: Machine) -> Lock | None:
        """Return the existing lock whose pins apply to `machine`, if there is one."""
        lock_name = self._find_lock_name(machine)
        return None if lock_name is None else self._locks[lock_name]

    def _find_lock_name(self, machine: Machine) -> str | None:
        """Return the lock that lists `machine`, or else the one that it would have installed."""
        machine_name = machine.each[0].name
        if machine_name in self._lock_name_by_machine_name:
            return self._lock_name_by_machine_name[machine_name]
        if not self._locks:
            return None
        first_name, first_lock = next(iter(self._locks.items()))
        if len(self._locks) == 1 and not first_lock.request.directory_lock_count:
            return first_name
        try:
            lock_name, _ = select_lock(self._locks, machine)
        except Refusal:
            return None
        return lock_name

    @property
    def build_pins(self) -> dict[str, dict[str, Pin]]:
        """Return the pins of the build dependencies of each package that is built from source."""
        return {
            package_name: {
                name: _create_build_pin(version, lock.build_files.get(package_name, {}).get(name))
                for name, version in build_dependencies.items()
                if name not in self._upgraded_names
            }
            for lock in self._locks.values()
            for package_name, build_dependencies in lock.build_requires.items()
        }

    def apply_to_inputs(self, inputs: Inputs, repository: Repository) -> Inputs:
        """Return `inputs` constrained by the upgrades, and pin `repository` to the old commits."""
        commits = self._collect_pinned_commits()
        repository.pin_git_commits(lambda url: commits.get(sanitize_url(url)))
        return replace(inputs, constraints=[*inputs.constraints, *self.upgrades])

    def _collect_pinned_commits(self) -> dict[str, str]:
        """Return the locked commit of each git URL, except for those of upgraded packages."""
        commits = {}
        for lock in self._locks.values():
            upgraded_urls = [
                entry.url or "" for entry in lock.entries if entry.name in self._upgraded_names
            ]
            for url, commit in lock.commits.items():
                if not any(commit in upgraded_url for upgraded_url in upgraded_urls):
                    commits[url] = commit
        return commits
