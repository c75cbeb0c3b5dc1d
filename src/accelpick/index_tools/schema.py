"""Validation of each file of a wheel index: its types, then its required keys and references.

The checks of the second stage run on a file merged with its overlay. Their arguments have no
TypedDict type, because a required key may still be missing.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from packaging.utils import is_normalized_name

from accelpick.errors import InputError
from accelpick.index_tools.validators import derive_validator, infer_validator
from accelpick.input_files import read_toml
from accelpick.wheel_index.model import WheelIndex
from accelpick.wheel_index.tables.formats import RequirementTemplate, VersionText
lazy from accelpick.wheel_index.signatures import match_example
lazy from accelpick.wheel_index.tables.build_failures import BuildFailuresTable
lazy from accelpick.wheel_index.tables.conda import CondaTable
lazy from accelpick.wheel_index.tables.family import Family
lazy from accelpick.wheel_index.tables.generated import ExportsDocument, RecordsDocument
lazy from accelpick.wheel_index.tables.libraries import LibrariesTable
lazy from accelpick.wheel_index.tables.platform_indexes import (
    PlatformIndexesTable,
    PlatformIndexTable,
)
lazy from accelpick.wheel_index.tables.signatures import Signature, SignaturesTable

type Table = Mapping[str, Any]


def iter_layer_errors(directory: Path, wheel_index: WheelIndex) -> Iterator[str]:
    """Yield the errors in `directory`, the bundled or the overlay directory of `wheel_index`."""
    paths = [*directory.glob("*.toml"), *directory.glob("*/*.toml"), *directory.glob("*/*.json")]
    for path in sorted(paths):
        name = path.relative_to(directory).with_suffix("").as_posix()
        try:
            messages = _get_file_errors(path, name, wheel_index)
        except InputError as error:
            yield error.message
        except ValueError as error:
            yield f"cannot read {path}: {error}"
        else:
            yield from (f"{path}: {message}" for message in messages)


def _get_file_errors(path: Path, name: str, wheel_index: WheelIndex) -> list[str]:
    """Return the errors in `path`. `name` is its relative path, without the suffix."""
    if name.startswith("generated/") and path.suffix == ".json":
        document = json.loads(path.read_bytes())
        return _get_type_errors(document, RecordsDocument) or list(_iter_records_errors(document))
    if name.startswith("exports/") and path.suffix == ".json":
        return _get_type_errors(json.loads(path.read_bytes()), ExportsDocument)
    if name.startswith("families/") and path.suffix == ".toml":
        file_type: type = Family
        iter_errors = _iter_family_errors
    elif name == "signatures":
        file_type = SignaturesTable
        iter_errors = _iter_signatures_errors
    elif name == "build_failures":
        file_type = BuildFailuresTable
        iter_errors = _iter_build_failures_errors
    elif name == "conda":
        file_type = CondaTable
        iter_errors = _iter_conda_errors
    elif name == "libraries":
        file_type = LibrariesTable
        iter_errors = _iter_libraries_errors
    elif name == "platform_indexes":
        file_type = PlatformIndexesTable
        iter_errors = _iter_platform_index_errors
    else:
        # In the other files, an overlay may add any key that resembles a bundled one.
        bundled_path = wheel_index.bundled_directory / f"{name}.toml"
        if not bundled_path.is_file():
            return ["a wheel index has no such file"]
        return list(infer_validator(read_toml(bundled_path))(read_toml(path), ""))
    if type_errors := _get_type_errors(read_toml(path), file_type):
        return type_errors
    return list(iter_errors(wheel_index.load_table(name), wheel_index))


def _get_type_errors(value: Any, annotation: Any, location: str = "") -> list[str]:
    return list(derive_validator(annotation)(value, location))


def _iter_platform_index_errors(table: Table, wheel_index: WheelIndex) -> Iterator[str]:
    """Yield the errors in the merged `table` of platform indexes."""
    for name, index in table.get("indexes", {}).items():
        for key in sorted(PlatformIndexTable.__required_keys__ - index.keys()):
            yield f"indexes.{name} has no {key}"
        served_names = {*index.get("projects", ()), *index.get("dependencies", ())}
        for project_name in sorted(index.get("releases", {}).keys() - served_names):
            yield f"indexes.{name} has releases of {project_name}, which it does not serve"
        for project_name in index.get("dependencies", ()):
            if wheel_index.get_project(project_name):
                yield f"indexes.{name} has {project_name}, which has builds, as a dependency"


def _iter_family_errors(table: Table, wheel_index: WheelIndex) -> Iterator[str]:
    """Yield the errors in the merged family file `table`."""
    if not table.get("projects"):
        yield "it has no projects"
    for name in table.get("projects", {}):
        yield from _iter_project_errors(table, name)
    framework = table.get("extends")
    if framework and not wheel_index.find_files(f"families/{framework}.toml"):
        yield f"it extends {framework}, which has no family of that name"
    for name, index in table.get("indexes", {}).items():
        for key in ("url", "projects"):
            if key not in index:
                yield f"indexes.{name} has no {key}"
    for kind in ("builds", "amend"):
        for group_index, group in enumerate(table.get(kind, ())):
            if "rows" not in group:
                yield f"{kind}[{group_index}] has no rows"
            for row_index, row in enumerate(group.get("rows", ())):
                for message in _iter_row_errors(table, kind, group | row, wheel_index):
                    yield f"{kind}[{group_index}].rows[{row_index}] {message}"


def _iter_project_errors(family: Table, name: str) -> Iterator[str]:
    projects = family["projects"]
    project = projects[name]
    if not is_normalized_name(name):
        yield f"projects.{name} must be named in lower case, with hyphens"
    if "role" not in project:
        yield f"projects.{name} has no role"
    if project.get("role") in ("framework", "part", "name") and family.get("lead") not in projects:
        yield f"projects.{name} needs the family's lead to name one of its projects"
    if project.get("follows") and "built_with" not in family:
        yield f"projects.{name} follows the lead, which needs a built_with table"
    references = [*project.get("flavours", ()), *project.get("read_from", ())]
    references += [project[key] for key in ("like", "inherits") if key in project]
    for reference in references:
        if reference not in projects:
            yield f"projects.{name} names {reference}, which is not of this family"


def _iter_row_errors(
    family: Table, kind: str, row: Table, wheel_index: WheelIndex
) -> Iterator[str]:
    index_names = [
        *family.get("indexes", {}),
        *wheel_index.load_table("platform_indexes").get("indexes", {}),
    ]
    if not row.get("projects") or set(row["projects"]) - family.get("projects", {}).keys():
        yield "must name projects of this family"
    if row.get("index") and row["index"] not in index_names:
        yield f"names the index {row['index']}, which is not defined"
    values = family.get("variants", {}).get(row.get("variant"), {}) | row
    if kind == "builds" and not ("backend" in values and values.keys() & {"variant", "label"}):
        yield "needs a variant and a backend"


def _iter_conda_errors(table: Table, wheel_index: WheelIndex) -> Iterator[str]:
    """Yield the errors in `table`, the merged conda.toml."""
    if not table["toolkits"]:
        yield "toolkits must name a package"
    packages = table["packages"]
    # If they cannot be loaded, the check of the invalid family file reports the error.
    can_load_projects = _can_load_projects(wheel_index)
    for name, rule in packages.items():
        base_rule = {}
        if "like" in rule:
            if rule["like"] not in packages or "like" in packages[rule["like"]]:
                yield f"packages.{name} is like {rule['like']}, which has no rules of its own"
                continue
            base_rule = packages[rule["like"]]
        merged_rule = base_rule | rule
        if "role" not in merged_rule:
            yield f"packages.{name} has no role"
        elif merged_rule["role"] != "runtime" and can_load_projects:
            project = wheel_index.projects.get(merged_rule.get("project", ""))
            if not (project and project.family_lead):
                yield f"packages.{name} must name a project of a family"


def _iter_build_failures_errors(table: Table, wheel_index: WheelIndex) -> Iterator[str]:
    for failure in table["failure"]:
        for pattern in failure["patterns"]:
            try:
                re.compile(pattern)
            except re.PatternError as error:
                yield f"{failure['id']}: {pattern!r} is not a regular expression: {error}"
    for provider in table["provider"]:
        for manager in provider["packages"].keys() - wheel_index.libraries["managers"].keys():
            yield f"{provider['names']}: {manager} is not a manager in libraries.toml"


def _iter_libraries_errors(table: Table, wheel_index: WheelIndex) -> Iterator[str]:
    for name, manager in table["managers"].items():
        if not {"command", "systems"} <= manager.keys():
            yield f"managers.{name} needs command and systems"
    for row in table["library"]:
        if not row.get("files"):
            yield "a library has no files"
        elif not (row.get("packages") or row.get("advice")):
            yield f"the library {row['files'][0]} needs packages or advice"
        for name in row.get("packages", {}).keys() - table["managers"].keys():
            yield f"a library names the unknown package manager {name}"


def _can_load_projects(wheel_index: WheelIndex) -> bool:
    """Return True if the top layer's families have the types and keys that `projects` requires."""
    directory = wheel_index.overlay_directory or wheel_index.bundled_directory
    for path in sorted(directory.glob("families/*.toml")):
        family = wheel_index.load_table(f"families/{path.stem}")
        if _get_type_errors(family, Family) or "projects" not in family:
            return False
        if any("role" not in project for project in family["projects"].values()):
            return False
    return True


def _iter_signatures_errors(table: Table, wheel_index: WheelIndex) -> Iterator[str]:
    """Yield the errors in `table`, the merged signatures.toml."""
    for lead, patterns in table["reports"]["imported"].items():
        if missing_keys := {"version", "cuda"} - patterns.keys():
            yield f"reports.imported.{lead} has no {min(missing_keys)}"
    for index, signature in enumerate(table["signature"]):
        for message in _iter_signature_errors(signature, cast("SignaturesTable", table)):
            yield f"signature[{index}] {message}"


def _iter_signature_errors(signature: Signature, table: SignaturesTable) -> Iterator[str]:
    required_keys = {"example", "says", "causes"}
    if "forms" in signature:
        required_keys.add("subject")
    if "forms" not in signature or "pattern" in signature:
        required_keys |= {"words", "pattern"}
    if missing_keys := required_keys - signature.keys():
        yield f"has no {min(missing_keys)}"
        return
    if unknown_forms := set(signature.get("forms", ())) - table["forms"].keys():
        yield f"names the unknown form {min(unknown_forms)}"
        return
    entries = [*signature["causes"], *signature.get("suspects", ())]
    causes = {entry.rpartition(": ")[2] for entry in entries}
    for cause in sorted(causes - {*table["cause"], "harmless", "unrelated", "unclear"}):
        yield f"names the unknown cause {cause}"
    match = match_example(signature, table)
    if not match:
        yield "does not find its own example"
    elif {*re.findall(r"{([^}]*)", signature["says"])} - match.groupdict().keys():
        yield "says something of a group that its pattern lacks"


def _iter_records_errors(document: Table) -> Iterator[str]:
    """Yield the errors in `document`, one file in `generated/`."""
    if "releases" not in document:
        yield "it has no releases"
    for version, record in document.get("releases", {}).items():
        yield from _get_type_errors(version, VersionText, f"the release {version}")
        if record is None:
            continue
        if "uploaded" not in record:
            yield f"releases.{version} has no date of upload"
        for requirements in record.get("requires", {}).values():
            location = f"releases.{version}.requires"
            yield from _get_type_errors(requirements, list[RequirementTemplate], location)
