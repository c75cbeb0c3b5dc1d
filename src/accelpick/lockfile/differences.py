"""The differences between two locks, which `lock` reports and `lock --check` tests."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from accelpick.lockfile.model import Lock, LockEntry
from accelpick.lockfile.recorded_request import RecordedRequest
from accelpick.redaction import redact_secrets
from accelpick.value_classes import value_class


@value_class
class LockDifference:
    """One change from an old lock to a new one."""

    description: str
    makes_lock_stale: bool = True  # `lock --check` fails because of it.


# The pins are the same, and only the wheel index's knowledge of their builds has changed.
_BUILD_REQUIREMENTS_DIFFERENCE = LockDifference(
    "the record of what its builds need differs from the wheel index", makes_lock_stale=False
)
_BUILD_HASHES_DIFFERENCE = LockDifference(
    "its build requirements gain hashes", makes_lock_stale=False
)


def compare_locks(old: Lock, new: Lock) -> list[LockDifference]:
    """Return the differences from `old` to `new`, both of which must have been parsed from text.

    Machines are compared by their descriptions, so details that only a probe adds do not count.
    """
    old_entries = _index_entries(old)
    new_entries = _index_entries(new)
    descriptions = [
        *_iter_entry_differences(old_entries, new_entries),
        *_iter_conda_differences(old, new),
    ]
    if changed_keys := old.request.list_changed_keys(new.request):
        descriptions.append(f"the inputs changed: {', '.join(changed_keys)}")
    if _describe_machines(old) != _describe_machines(new):
        descriptions.append("the machines changed")
    differences = [LockDifference(description) for description in descriptions]
    differences += map(LockDifference, _iter_build_hash_differences(old, new))
    if old_entries == new_entries and set(old.conda_records) == set(new.conda_records):
        if metadata_difference := _find_metadata_difference(old, new):
            differences.append(metadata_difference)
    return differences


def _index_entries(lock: Lock) -> dict[str, LockEntry]:
    """Return the entries of `lock` by their names, or by their URLs if they have none."""
    return {entry.name or redact_secrets(entry.url or ""): entry for entry in lock.entries}


def _iter_entry_differences(
    old_entries: Mapping[str, LockEntry], new_entries: Mapping[str, LockEntry]
) -> Iterator[str]:
    for name in sorted(old_entries.keys() | new_entries.keys()):
        if name not in new_entries:
            yield f"- {name} {old_entries[name].version or ''}".strip()
        elif name not in old_entries:
            yield f"+ {name} {new_entries[name].version or ''}".strip()
        elif old_entries[name].version != new_entries[name].version:
            yield f"~ {name} {old_entries[name].version} -> {new_entries[name].version}"
        elif old_entries[name].hashes != new_entries[name].hashes:
            yield f"~ {name}: its hashes changed"
        elif old_entries[name] != new_entries[name]:
            yield f"~ {name}: its source changed"


def _iter_conda_differences(old: Lock, new: Lock) -> Iterator[str]:
    old_records = {record.name: record for record in old.conda_records}
    new_records = {record.name: record for record in new.conda_records}
    old_builds = {name: f"{record.version} {record.build}" for name, record in old_records.items()}
    new_builds = {name: f"{record.version} {record.build}" for name, record in new_records.items()}
    for name in sorted(old_records.keys() | new_records.keys()):
        if name not in new_records:
            yield f"- {name} {old_builds[name]}"
        elif name not in old_records:
            yield f"+ {name} {new_builds[name]}"
        elif old_builds[name] != new_builds[name]:
            yield f"~ {name} {old_builds[name]} -> {new_builds[name]}"
        elif old_records[name] != new_records[name]:
            yield f"~ {name}: its source changed"


def _iter_build_hash_differences(old: Lock, new: Lock) -> Iterator[str]:
    """Yield the build requirements that have the same version and other files."""
    for built_name, old_files in old.build_files.items():
        for name, file in new.build_files.get(built_name, {}).items():
            if name in old_files and old_files[name].hashes != file.hashes:
                if old.build_requires[built_name][name] == new.build_requires[built_name][name]:
                    yield f"~ {name}, which builds {built_name}: its hashes changed"


def _has_build_pins(lock: Lock, build_requires: Mapping[str, Mapping[str, str]]) -> bool:
    """Return True if `lock` has every version in `build_requires`, and perhaps more."""
    return all(
        versions.items() <= lock.build_requires.get(name, {}).items()
        for name, versions in build_requires.items()
    )


def _describe_machines(lock: Lock) -> list[tuple[str, str]]:
    return sorted((machine.name, str(machine)) for machine in lock.machines)


def _find_metadata_difference(old: Lock, new: Lock) -> LockDifference | None:
    """Return a difference in anything other than the packages, the machines and the request."""
    old_metadata, new_metadata = (
        replace(lock, entries=(), conda_records=(), machines=(), request=RecordedRequest())
        for lock in (old, new)
    )
    if old_metadata == new_metadata:
        return None
    updated_requirements = replace(
        old.machine_requirements, build_groups=new.machine_requirements.build_groups
    )
    updated_metadata = replace(
        old_metadata,
        machine_requirements=updated_requirements,
        shared_libraries=new.shared_libraries,
        extended_frameworks=new.extended_frameworks,
        modified_dependencies=new.modified_dependencies,
    )
    if updated_metadata == new_metadata:
        return _BUILD_REQUIREMENTS_DIFFERENCE
    if not old.build_files and _has_build_pins(new, old.build_requires):
        hashed_metadata = replace(
            updated_metadata, build_requires=new.build_requires, build_files=new.build_files
        )
        if hashed_metadata == new_metadata:
            return _BUILD_HASHES_DIFFERENCE
    return LockDifference("what it needs, or how it is built, changed")
