"""Writing the family files and the release records of a wheel index overlay."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name

from accelpick.config.options import Options
from accelpick.errors import InputError
from accelpick.index.client import Repository
from accelpick.index_tools import generate
from accelpick.index_tools.generate_scans import MAX_CONCURRENT_READS, generate_exports_text
from accelpick.output_files import write_files_atomically
from accelpick.threads import map_parallel
from accelpick.wheel_index.model import Project
from accelpick.wheel_index.tables.generated import ReleaseRecord

log = logging.getLogger("accelpick")
# The family file of a project that has no rules. Its builds are whatever its wheels have code for.
_FAMILY_TEMPLATE = """\
# Its builds are read from its wheels by `accelpick index build`.

lead = "{name}"

[projects.{name}]
role = "framework"

[[builds]]
projects = ["{name}"]
read = true
on = "{platforms}"
rows = [
    {{ variant = "cuda{{cuda:major}}", backend = "cuda" }},
    {{ variant = "rocm", backend = "rocm" }},
    {{ variant = "cpu", backend = "cpu" }},
    # A wheel with a label is not recorded, but read when it is met.
    {{ label = ".+", backend = "cuda" }},
    {{ label = ".+", backend = "rocm" }},
    {{ label = ".+", backend = "cpu" }},
]
"""


def parse_project_names(names: Iterable[str]) -> list[str]:
    """Return `names` in canonical form. Raise an `InputError` if one is not a project name."""
    try:
        return [str(canonicalize_name(name, validate=True)) for name in names]
    except InvalidName as error:
        raise InputError(str(error), "give a project's name, without a version") from None


def update_overlay(
    directory: Path, names: Sequence[str], repository: Repository, options: Options
) -> list[str]:
    """Record the projects `names` and their substitutes, or else all, in the overlay `directory`.

    Return the projects whose releases changed.
    """
    wheel_index = repository.wheel_index
    for name in names:
        if name not in wheel_index.projects:
            _create_family_file(directory, name, repository)
            wheel_index = wheel_index.with_overlay(wheel_index.overlay_directory)  # Reloads it.
    members = [member for name in names for member in (name, *wheel_index.get_substitutes(name))]
    projects = [
        wheel_index.projects[name]
        for name in dict.fromkeys(members or wheel_index.projects)
        if not wheel_index.is_placeholder_project(name)
    ]
    return [
        project.name
        for project in projects
        if _update_release_records(directory, project, repository, options.cutoff)
    ]


def _require_project_on_index(name: str, repository: Repository) -> None:
    if not repository.indexes.get_listing(name):
        raise InputError(f"the index lists no release of {name}", "check which index is in use")


def _create_family_file(directory: Path, name: str, repository: Repository) -> None:
    _require_project_on_index(name, repository)
    path = directory / "families" / f"{name}.toml"
    if repository.wheel_index.find_files(f"families/{name}.toml"):
        raise InputError(f"the family {name} has no project of that name", f"add it to {path}")
    platforms = " ".join(repository.wheel_index.hardware["read_platforms"])
    write_files_atomically({path: _FAMILY_TEMPLATE.format(name=name, platforms=platforms)})
    log.info("Wrote %s", path)


def _update_release_records(
    directory: Path, project: Project, repository: Repository, cutoff: str | None
) -> bool:
    """Write the records of the releases uploaded by `cutoff`. Return True if any has changed."""
    name = project.name
    previous_records = project.release_records.stored_records
    files_by_version = generate.list_releases_to_record(project, repository, cutoff)
    if not project.vendor_only_releases:
        _require_project_on_index(name, repository)

    def generate_record(version: str) -> ReleaseRecord:
        previous_record = previous_records.get(version) or {}
        files = files_by_version[version]
        return generate.generate_release_record(project, files, previous_record, repository)

    versions = list(files_by_version)
    new_records = map_parallel(generate_record, versions, MAX_CONCURRENT_READS)
    records = dict(zip(versions, new_records, strict=True))
    now = datetime.now(UTC).isoformat()
    date = min(cutoff or now, now).partition("T")[0]
    text = generate.serialize_release_records(date, records)
    texts = {directory / "generated" / f"{name}.json": text}
    if name in project.wheel_index.symbol_patterns:
        exports_path = directory / "exports" / f"{name}.json"
        texts[exports_path] = generate_exports_text(project, files_by_version, repository)
    write_files_atomically(texts)
    return any(
        _strip_fingerprint(previous_records.get(version) or {}) != _strip_fingerprint(record)
        for version, record in records.items()
    )


def _strip_fingerprint(record: ReleaseRecord) -> dict[str, object]:
    """Return `record` without `of`, which only identifies the files that it was generated from."""
    return {key: value for key, value in record.items() if key != "of"}
