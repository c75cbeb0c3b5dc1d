"""Refusing, without the wheel index, a lock that would break an installed package outside it.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from accelpick import guards
from accelpick.environment.conda_prefix import get_metadata_directory_names, read_conda_meta_by_name
from accelpick.errors import Refusal
from accelpick.prefixes import find_site_directories
from accelpick.scripts.runtime.installed_packages import find_dist_info_directories
from accelpick.scripts.runtime.model import GuardRules, ScriptLock
from accelpick.scripts.runtime.target_pip import query_environment
from accelpick.transactions.packages import PackageRecord, list_pip_records

BROKEN_PACKAGES_HINT = "add that to the lock, uninstall it, or name another --venv"
_BINARY_PATTERN = re.compile(r"\.(so[.\d]*|dll|pyd)$")
# The names of the libraries that a binary links are at its start, or at its end after patchelf.
_SEARCHED_BYTE_COUNT = 8_000_000

if TYPE_CHECKING:
    _Row = Sequence[str]  # A package, the name that it requires, and the requirement.


class PackageGuard:
    """Compares the environment at `prefix` with its state when `check_plan` was called."""

    def __init__(self, lock: ScriptLock, rules: GuardRules, prefix: Path, pip_wheel: str) -> None:
        self._lock = lock
        self._rules = rules
        self._prefix = prefix
        self._pip_wheel = pip_wheel
        self._old_records = list_pip_records(find_site_directories(prefix))
        self._old_rows: Sequence[_Row] = ()

    @cached_property
    def _importable_records(self) -> list[PackageRecord]:
        """The old records, with those of the inherited packages if a framework may change."""
        frameworks = {*self._rules.library_patterns, *self._rules.linked_frameworks.values()}
        if frameworks.isdisjoint(self._lock.versions):
            return self._old_records
        search_path = query_environment(self._prefix, "print_search_path")
        records: dict[str, PackageRecord] = {}
        for record in list_pip_records(map(Path, search_path)):
            records.setdefault(record.name, record)
        return list(records.values())

    def check_plan(self, removed_names: Collection[str]) -> None:
        """Raise a `Refusal` if the lock, with `removed_names` removed, breaks a package."""
        changes = {**dict.fromkeys(removed_names), **self._lock.versions}
        self._old_rows, new_rows = self._list_unsatisfied_requirements([{}, changes])
        broken_names = {
            *self._iter_broken_names(new_rows, changes),
            *self._iter_names_sharing_files(removed_names),
        }
        self._require_none_broken(broken_names - changes.keys())

    def check_result(self) -> None:
        """Raise a `Refusal` if what the lock gave no version for has broken a package."""
        records = list_pip_records(find_site_directories(self._prefix))
        old_paths = {record.path for record in self._old_records}
        changes = {
            record.name: record.version for record in records if record.path not in old_paths
        }
        (new_rows,) = self._list_unsatisfied_requirements([{}])
        broken_names = set(self._iter_broken_names(new_rows, changes))
        removed_names = {r.name for r in self._old_records} - {r.name for r in records}
        # conda's records, not their Python metadata, state what its packages require.
        conda_names = _list_conda_managed_names(self._prefix)
        self._require_none_broken(broken_names - changes.keys() - removed_names - conda_names)

    def _require_none_broken(self, names: set[str]) -> None:
        guards.require_no_broken_packages(names - self._lock.versions.keys(), BROKEN_PACKAGES_HINT)

    def _list_unsatisfied_requirements(
        self, changes: Sequence[Mapping[str, str | None]]
    ) -> list[list[_Row]]:
        request = {
            "changes": changes,
            "component_names": self._rules.component_names,
            "cuda_name_patterns": self._rules.cuda_name_patterns,
        }
        function = "print_unsatisfied_requirements"
        return list(query_environment(self._prefix, function, request, self._pip_wheel))

    def _iter_broken_names(
        self, new_rows: Sequence[_Row], changes: Mapping[str, str | None]
    ) -> Iterator[str]:
        for row in new_rows:
            name, required_name, _ = row
            is_substituted = required_name in self._rules.generic_names and not changes.get(
                required_name
            )
            if row not in self._old_rows and not is_substituted:
                yield name
        for framework in self._importable_records:
            if changes.get(framework.name, framework.version) != framework.version:
                yield from self._iter_linking_names(framework.name, changes)

    def _iter_linking_names(self, framework: str, changed_names: Collection[str]) -> Iterator[str]:
        """Yield the unchanged packages whose binaries are built against `framework`."""
        pattern = self._rules.library_patterns.get(framework)
        for record in self._importable_records:
            if record.name in changed_names or record.name in self._lock.versions:
                continue
            is_known_extension = self._rules.linked_frameworks.get(record.name) == framework
            if is_known_extension or (pattern and _links_library(record, pattern)):
                yield record.name

    def _iter_names_sharing_files(self, removed_names: Collection[str]) -> Iterator[str]:
        """Yield the packages that lose a file with content when `removed_names` are uninstalled."""
        removed_files = {
            file for r in self._old_records if r.name in removed_names for file in r.files
        }
        for record in self._old_records:
            if record.name not in removed_names:
                shared_files = filter(os.path.isfile, removed_files.intersection(record.files))
                if any(os.path.getsize(file) for file in shared_files if not file.endswith(".pyc")):
                    yield record.name


def _links_library(record: PackageRecord, pattern: str) -> bool:
    """Return True if a binary of `record` names a library that matches `pattern`."""
    for path in filter(_BINARY_PATTERN.search, record.files):
        with suppress(OSError), open(path, "rb") as file:
            content = file.read(_SEARCHED_BYTE_COUNT)
            file.seek(max(file.tell(), os.path.getsize(path) - _SEARCHED_BYTE_COUNT))
            if re.search(pattern.encode(), content + file.read()):
                return True
    return False


def _list_conda_managed_names(prefix: Path) -> set[str]:
    directory_names = get_metadata_directory_names(read_conda_meta_by_name(prefix))
    directories = find_dist_info_directories(prefix)
    return {name for name, path in directories.items() if path.name in directory_names}


def require_no_conda_package_replaced(lock: ScriptLock, rules: GuardRules, prefix: Path) -> None:
    """Raise a `Refusal` if pip would install another version of a package that conda installed."""
    directories = find_dist_info_directories(prefix)
    for name in sorted(_list_conda_managed_names(prefix).intersection(lock.pip_package_names)):
        version = directories[name].stem.rpartition("-")[2]
        if name not in rules.replaceable_names and version != lock.versions.get(name):
            message = f"conda installed {name} {version} here, and pip would replace it"
            raise Refusal(message, "name another --venv", "duplicate-packages")
