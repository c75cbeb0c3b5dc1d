"""The metadata table, in which every format stores all of a lock except its packages."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

lazy import tomli_w

from accelpick.config.requirements import parse_config_settings
from accelpick.errors import InputError
from accelpick.lockfile.model import (
    BuildFile,
    BuildRequirementGroup,
    Lock,
    LockEntry,
    MachineRequirements,
)
from accelpick.lockfile.recorded_request import RecordedRequest
from accelpick.lockfile.shared_libraries import infer_shared_libraries
from accelpick.machine.describe import build_machine_from_values
from accelpick.machine.model import ALL_BACKENDS, ASSUMED_ORIGIN, Machine
from accelpick.models.build import COMPATIBILITY_FIELDS
from accelpick.models.usage import Usage
from accelpick.wheel_index.model import WheelIndex

FORMAT_VERSION = 2
# The keys of a build group that a reader of format 1 rejects.
_FORMAT_2_BUILD_KEYS = frozenset(
    {"jit", "libstdcxx", "jetpack", "ptx_from", "native_driver", "kfd"}
)
_DOTTED_VERSION_PATTERN = r"\d+(\.\d+)*"
_DEFAULT_VALUE_PATTERN = r"[\w.+!*-]+"
# Stored strings are validated because they reach commands and scripts, or are parsed as numbers.
_VALUE_PATTERNS = {
    **dict.fromkeys(("cuda", "toolkit", "glibc", "macos", "ptxas"), _DOTTED_VERSION_PATTERN),
    **dict.fromkeys(("libstdcxx", "jetpack"), _DOTTED_VERSION_PATTERN),
    "library": r"\w[\w.+-]*",
    **dict.fromkeys(("sass", "ptx"), r"\d+[af]?( \d+[af]?)*"),
    "gfx": r"\w+( \w+)*",
    "backend": "|".join(ALL_BACKENDS),
    "cpu": r"power\d+|x86_64_v\d",
    "use": "|".join(Usage),
    "platform": r"(linux|macos|windows)-\w+",
    "python": r"3\.\d+t?",
    "requires-python": r"[\d.,<>=!*]+",
    "file": r"\w[\w.+!-]*",
    "sha256": r"[0-9a-f]{64}",
    "url": r"https?://[\w%/:=&?@+,~!.\[\]${}-]+",
    "setting": r"[^\x00-\x1f\x7f-\x9f\u2028\u2029]*",
    "variable": r"[A-Za-z_]\w*",
    "value": r"[\w.+:,;/= -]*",
}


def dump_ascii_toml(table: Mapping[str, Any]) -> str:
    """Return `table` as ASCII TOML, so that no reader splits a line at a Unicode line break."""
    return re.sub(r"[^\x00-\x7f]", _escape_character, tomli_w.dumps(table, indent=2))


def _escape_character(match: re.Match[str]) -> str:
    code_point = ord(match[0])
    # A surrogate represents a byte of a file name that is not UTF-8.
    if 0xD800 <= code_point < 0xE000:
        line_start = match.string.rfind("\n", 0, match.start()) + 1
        line = match.string[line_start:].partition("\n")[0].strip()
        raise InputError(f"a lock cannot record a name that is not UTF-8: {line}", "rename it")
    return f"\\u{code_point:04x}" if code_point <= 0xFFFF else f"\\U{code_point:08x}"


def serialize_metadata(lock: Lock) -> dict[str, Any]:
    """Return the metadata table of `lock`."""
    table = {
        "format": _select_format_version(lock),
        "index-url": lock.index_url,
        "inputs": lock.request.to_table(),
        "needs": _serialize_machine_requirements(lock.machine_requirements),
        "build-env": lock.build_env,
        "build-requires": lock.build_requires,
        "build-files": {
            name: {dependency: _serialize_build_file(file) for dependency, file in files.items()}
            for name, files in lock.build_files.items()
        },
        "config-settings": {
            name: [f"{key}={value}" for key, value in pairs]
            for name, pairs in lock.config_settings.items()
        },
        "modified-dependencies": {
            name: list(names) for name, names in lock.modified_dependencies.items()
        },
        "run-env": lock.run_env,
        "libraries": {name: list(names) for name, names in lock.shared_libraries.items()},
        "extensions": lock.extended_frameworks,
        "commits": lock.commits,
        "channels": list(lock.channels),
        "variables": lock.activation_variables,
        "machines": _serialize_machines(lock.machines),
    }
    return _drop_empty_values(table)


def _select_format_version(lock: Lock) -> int:
    """Return the oldest format that can store `lock`, so that older releases can still read it."""
    groups = lock.machine_requirements.build_groups
    keys = {key for group in groups for key, _ in group.requirements}
    if lock.extended_frameworks or any(machine.libstdcxx for machine in lock.machines):
        return FORMAT_VERSION
    if any(lock.build_files.values()) or lock.config_settings or lock.modified_dependencies:
        return FORMAT_VERSION
    if lock.shared_libraries or lock.scanned_groups or keys & _FORMAT_2_BUILD_KEYS:
        return FORMAT_VERSION
    return 1


def _drop_empty_values(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value}


def _serialize_machine_requirements(requirements: MachineRequirements) -> dict[str, Any]:
    table = {
        "platform": requirements.platform,
        "python": requirements.python,
        "requires-python": requirements.requires_python,
        "oldest-platform": requirements.oldest_platform,
        "left-out": list(requirements.excluded_gpu_kinds),
        "builds": [_serialize_build_group(group) for group in requirements.build_groups],
    }
    return _drop_empty_values(table)


def _serialize_build_group(group: BuildRequirementGroup) -> dict[str, Any]:
    table = _drop_empty_values({"family": group.family_lead, "use": str(group.usage)})
    for key, value in group.requirements:
        table[key.replace("_", "-")] = value
    table["packages"] = group.packages
    return table


def _serialize_build_file(file: BuildFile) -> dict[str, Any]:
    return _drop_empty_values({"file": file.filename, "url": file.url, "sha256": list(file.hashes)})


def _serialize_machines(machines: Sequence[Machine]) -> list[dict[str, Any]]:
    """Return one table for each set of `machines` that are equal except for their names."""
    names_by_machine: dict[Machine, list[str]] = {}
    for machine in machines:
        names = names_by_machine.setdefault(machine, [])
        if machine.name:
            names.append(machine.name)
    tables = []
    for machine, names in names_by_machine.items():
        table = {"names": names, **machine.to_json()}
        table.pop("schema", None)
        table.pop("notes", None)
        table["origins"] = dict.fromkeys(sorted(machine.assumed), ASSUMED_ORIGIN)
        tables.append(_drop_empty_values(table))
    return tables


def require_supported_version(table: object) -> dict[str, Any]:
    """Return `table`, or raise InputError unless it is a metadata table of a known format."""
    if not isinstance(table, dict) or not isinstance(table.get("format"), int):
        raise InputError("it does not state its format")
    version = table["format"]
    if not 1 <= version <= FORMAT_VERSION:
        raise InputError(
            f"it is of format {version}, and this accelpick reads formats 1 to {FORMAT_VERSION}",
            "upgrade accelpick",
        )
    return table


def deserialize_lock(
    table: Mapping[str, Any], entries: Sequence[LockEntry], wheel_index: WheelIndex
) -> Lock:
    """Return the lock that has the metadata `table` and `entries`, or raise InputError."""
    try:
        requirements = _deserialize_machine_requirements(table["needs"], wheel_index)
        machines = _deserialize_machines(table["machines"], wheel_index)
        _validate_value("folder", table["inputs"].get("folder", 0), int)
        if table["format"] == 1:
            shared_libraries = infer_shared_libraries(entries, requirements, wheel_index)
        else:
            shared_libraries = _validate_name_lists(
                table.get("libraries", {}), "library", "libraries"
            )
        return Lock(
            [_restore_recorded_version(entry, requirements) for entry in entries],
            requirements,
            machines,
            request=RecordedRequest.from_table(table["inputs"]),
            index_url=str(table["index-url"]) if table.get("index-url") else None,
            build_env=_validate_variables(table.get("build-env", {})),
            build_requires={
                _validate_value("name", name): _validate_versions(versions)
                for name, versions in table.get("build-requires", {}).items()
            },
            build_files=_deserialize_build_files(table),
            config_settings={
                _validate_value("name", name): parse_config_settings(
                    _validate_value("setting", text)
                    for text in _validate_value("config-settings", texts, list)
                )
                for name, texts in table.get("config-settings", {}).items()
            },
            modified_dependencies=_validate_name_lists(
                table.get("modified-dependencies", {}), "dependency", "modified-dependencies"
            ),
            run_env=_validate_variables(table.get("run-env", {})),
            shared_libraries=shared_libraries,
            extended_frameworks={
                _validate_value("name", name): _validate_value("framework", framework)
                for name, framework in table.get("extensions", {}).items()
            },
            commits={
                url: _validate_value("commit", commit)
                for url, commit in table.get("commits", {}).items()
            },
            channels=[str(channel) for channel in table.get("channels", ())],
            activation_variables={
                str(name): str(value) for name, value in table.get("variables", {}).items()
            },
            wheel_index=wheel_index,
        )
    except KeyError as error:
        raise InputError(f"its record lacks {error.args[0]}") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"its record is damaged: {error}") from None


def _deserialize_build_files(table: Mapping[str, Any]) -> dict[str, dict[str, BuildFile]]:
    """Return the `build-files` of the metadata `table`, each of which must also have a version."""
    build_files: dict[str, dict[str, BuildFile]] = {}
    for name, files in table.get("build-files", {}).items():
        build_files[_validate_value("name", name)] = {}
        for dependency, values in files.items():
            digests = _validate_value("hashes", values["sha256"], list)
            if not digests or dependency not in table["build-requires"][name]:
                raise ValueError(f"the build dependency {dependency} lacks a hash or a version")
            build_files[name][dependency] = BuildFile(
                _validate_value("file", values["file"]),
                tuple(_validate_value("sha256", digest) for digest in digests),
                _validate_value("url", values["url"]) if "url" in values else None,
            )
    return build_files


def _deserialize_machine_requirements(
    table: Mapping[str, Any], wheel_index: WheelIndex
) -> MachineRequirements:
    return MachineRequirements(
        platform=_validate_value("platform", table["platform"]),
        python=_validate_value("python", table["python"]),
        requires_python=_validate_value("requires-python", table["requires-python"]),
        oldest_platform=_validate_value("oldest-platform", table["oldest-platform"]),
        build_groups=[
            _deserialize_build_group(group, wheel_index) for group in table.get("builds", ())
        ],
        excluded_gpu_kinds=[
            _validate_value("left-out", kind) for kind in table.get("left-out", ())
        ],
    )


def _deserialize_build_group(
    table: Mapping[str, Any], wheel_index: WheelIndex
) -> BuildRequirementGroup:
    values = {key.replace("-", "_"): value for key, value in table.items()}
    packages = _validate_versions(values.pop("packages"))
    family_lead = values.pop("family", None)
    usage = Usage(_validate_value("use", values.pop("use")))
    if unknown_keys := sorted(values.keys() - COMPATIBILITY_FIELDS.keys()):
        raise ValueError(f"{unknown_keys[0]} is not a need that this accelpick knows")
    if not packages:
        raise ValueError("a build names no package")
    requirements = tuple(
        (key, _validate_value(key, values[key], expected_type))
        for key, expected_type in COMPATIBILITY_FIELDS.items()
        if key in values
    )
    if family_lead:
        _validate_value("family", family_lead)
    return BuildRequirementGroup(
        packages, requirements, usage, family_lead, wheel_index=wheel_index
    )


def _deserialize_machines(
    tables: Sequence[Mapping[str, Any]], wheel_index: WheelIndex
) -> list[Machine]:
    machines = []
    for table in tables:
        for name in table.get("names", [""]):
            values = {key: value for key, value in table.items() if key != "names"}
            machines.append(build_machine_from_values(values, str(name), wheel_index=wheel_index))
    if not machines:
        raise KeyError("machines")
    return machines


def _restore_recorded_version(entry: LockEntry, requirements: MachineRequirements) -> LockEntry:
    """Return `entry` without a local version that only the file name of its wheel has."""
    public_version = (entry.version or "").partition("+")[0]
    if entry.url and any(
        group.packages.get(entry.name or "") == public_version
        for group in requirements.build_groups
    ):
        return replace(entry, version=public_version)
    return entry


def _validate_value(key: str, value: Any, expected_type: type = str) -> Any:
    """Return `value`, or raise ValueError if its type or its syntax is wrong for `key`."""
    is_valid = isinstance(value, expected_type)
    if is_valid and expected_type is str:
        pattern = _VALUE_PATTERNS.get(key, _DEFAULT_VALUE_PATTERN)
        is_valid = re.fullmatch(pattern, value, re.ASCII) is not None
    if not is_valid:
        raise ValueError(f"{key} cannot be {value!r}")
    return value


def _validate_versions(table: Mapping[str, Any]) -> dict[str, str]:
    return {
        _validate_value("name", name): _validate_value("version", version)
        for name, version in table.items()
    }


def _validate_name_lists(
    table: Mapping[str, Any], item_kind: str, list_kind: str
) -> Mapping[str, Sequence[str]]:
    return {
        _validate_value("name", name): tuple(
            _validate_value(item_kind, item) for item in _validate_value(list_kind, items, list)
        )
        for name, items in table.items()
    }


def _validate_variables(table: Mapping[str, Any]) -> dict[str, str]:
    return {
        _validate_value("variable", name): _validate_value("value", value)
        for name, value in table.items()
    }
