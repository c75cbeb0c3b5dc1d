"""pixi.lock, with the conda and the PyPI packages of each environment."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.checking.formats import common
from accelpick.checking.selection import (
    DeclaredCondaSpec,
    DeclaredRequirement,
    LockedPackage,
    PinChange,
    PythonPin,
    Selection,
    SelectionRequest,
)
from accelpick.compatibility.conda_builds import is_cuda_variant
from accelpick.conda.python_version import with_conda_python
from accelpick.config.options import Sources
from accelpick.config.requirements import InputRequirement, parse_input_requirement
from accelpick.errors import InputError, Refusal
from accelpick.index.filenames import parse_distribution_url
from accelpick.machine.drivers import get_native_cuda_version
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.models.conda_record import CondaRecord
from accelpick.models.release import DistributionFile
from accelpick.strings import parse_version_tuple
from accelpick.urls import convert_to_url
from accelpick.wheel_index.conda_rules import find_toolkit_package, get_conda_subdir
from accelpick.wheel_index.model import WheelIndex

type _Table = Mapping[str, Any]

_SUPPORTED_VERSIONS = range(4, 8)
_DEFAULT_NAME = "default"
_TARGET_BY_OS = {"linux": ("unix", "linux"), "macos": ("unix", "osx"), "windows": ("win",)}


class PixiLock:
    """The lock at `path`, whose parsed content is `document`."""

    requires_python: Sequence[SpecifierSet] = ()
    python_pin: PythonPin | None = None

    def __init__(self, path: Path, document: _Table, wheel_index: WheelIndex) -> None:
        version = int(document["version"])
        if version not in _SUPPORTED_VERSIONS:
            is_old = version < _SUPPORTED_VERSIONS[0]
            hint = "`pixi lock` upgrades it" if is_old else "a newer accelpick may read it"
            raise InputError(f"{path} has version {version} of pixi's format", hint)
        self.path = path
        self._wheel_index = wheel_index
        self._environments: _Table = document["environments"]
        # From version 7, a platform has a name, which need not be its subdir.
        self._subdirs = {
            p["name"]: p.get("subdir", p["name"]) for p in document.get("platforms", ())
        }
        self._tables = {_get_location(table): table for table in document.get("packages") or ()}
        self._pyproject: _Table = {}
        self._manifest: _Table = common.read_sibling_table(path, "pixi.toml")
        if not self._manifest:
            self._pyproject = common.read_sibling_table(path, "pyproject.toml")
            self._manifest = self._pyproject.get("tool", {}).get("pixi", {})

    def list_selections(self, machine: Machine, request: SelectionRequest) -> list[Selection]:
        subdir = get_conda_subdir(machine.platform, wheel_index=self._wheel_index)
        names = common.select_names(
            request.environments or ["*"], self._environments, "environment", self.path
        )
        selections, other_names = [], []
        for name in names:
            platforms = self._environments[name].get("packages") or {}
            matches = [item for item in platforms if self._subdirs.get(item, item) == subdir]
            # Platforms that differ only in their virtual packages may have the same packages.
            matches = list({repr(platforms[item]): item for item in reversed(matches)}.values())
            if not matches:
                other_names.append(name)
            for platform in matches:
                label = f"environment {name}" if len(self._environments) > 1 else ""
                if len(matches) > 1:
                    label = f"{label} on {platform}".strip()
                selection = self._create_selection(name, platforms[platform], machine, subdir)
                selections.append(replace(selection, label=label))
        message = f"there are no packages for {subdir} in the environment {', '.join(other_names)}"
        if not selections or (other_names and request.environments):
            raise Refusal(message, cause="unavailable")
        return [replace(item, notes=[message] if other_names else []) for item in selections]

    def _create_selection(
        self, name: str, references: Sequence[_Table], machine: Machine, subdir: str
    ) -> Selection:
        records, packages = [], {}
        for reference in references:
            if "pypi" not in reference:
                location = _get_location(reference)
                if record := _create_record(location, self._tables[location]):
                    records.append(record)
                elif not re.search(r"(^|@ )\./?$", location):  # That is the project itself.
                    label = self._tables[location].get("name") or location.partition("[")[0]
                    packages[label] = LockedPackage(label, None, url=location, dependencies=())
        markers = MarkerEvaluator(with_conda_python(machine, records))
        environment = self._environments[name]
        features = self._list_features(name)
        tables = list(self._iter_manifest_tables(features, machine, subdir))
        declared = [item for pair in tables for item in _iter_pypi_requirements(*pair)]
        declared += self._iter_pyproject_requirements(features)
        packages |= self._create_packages(references, declared, markers)
        index_urls = environment.get("indexes") or [None]
        return Selection(
            packages,
            declared=[
                item for item in declared if markers.evaluate_marker(item.requirement.marker)
            ],
            section=(*_get_feature_flags(features[-1]), *self._get_platform_flags(name, subdir)),
            sources=Sources(index_url=index_urls[0], extra_index_urls=index_urls[1:]),
            uses_installer_settings=False,
            conda_records=records,
            conda_declared=[item for pair in tables for item in _iter_conda_specs(*pair)],
            channels=[channel["url"] for channel in environment.get("channels") or ()],
        )

    def _get_platform_flags(self, name: str, subdir: str) -> tuple[str, ...]:
        """Return the flags that keep a pin from the other platforms of the environment `name`."""
        return ("--platform", subdir) if len(self._environments[name]["packages"]) > 1 else ()

    def _create_packages(
        self,
        references: Sequence[_Table],
        declared: Sequence[DeclaredRequirement],
        markers: MarkerEvaluator,
    ) -> dict[str, LockedPackage]:
        """Return the PyPI packages among `references`, except the project's own."""
        tables: dict[str, _Table] = {
            canonicalize_name(table["name"]): table
            for table in (self._tables[item["pypi"]] for item in references if "pypi" in item)
        }
        dependencies: dict[str, set[str]] = {name: set() for name in tables}
        pending = [(name, "") for name in tables]
        pending += [(item.name, extra) for item in declared for extra in item.requirement.extras]
        for name, extra in pending:  # It grows by each extra that is not in it yet.
            lines = tables.get(name, {}).get("requires_dist", ())
            for requirement in markers.get_applicable_requirements(lines, extra):
                dependency = canonicalize_name(requirement.name)
                dependencies[name].add(dependency)
                extras = map(canonicalize_name, requirement.extras)
                pending += [(dependency, e) for e in extras if (dependency, e) not in pending]
        return {
            name: self._create_package(name, table, dependencies[name] - {name})
            for name, table in tables.items()
            if _get_location(table) not in (".", "./")
        }

    def _create_package(self, name: str, table: _Table, dependencies: set[str]) -> LockedPackage:
        location = _get_location(table)
        url = convert_to_url(location.removeprefix("direct+"), self.path.parent)
        files: tuple[DistributionFile, ...] = ()
        if parse_distribution_url(url):
            file = common.create_file(url, f"sha256:{table.get('sha256', '')}")
            files = (file._replace(requires_python=table.get("requires_python")),)
        return LockedPackage(
            name,
            Version(table["version"]) if table.get("version") else None,
            files,
            url=None if files and url == location else url,
            dependencies=dependencies,
        )

    def _list_features(self, name: str) -> list[str]:
        """Return the features of the environment `name`. The default one is first."""
        definition = self._manifest.get("environments", {}).get(name, [])
        if isinstance(definition, list):
            return [_DEFAULT_NAME, *definition]
        default = [] if definition.get("no-default-feature") else [_DEFAULT_NAME]
        return [*default, *definition.get("features", ())] or [_DEFAULT_NAME]

    def _iter_manifest_tables(
        self, features: Sequence[str], machine: Machine, subdir: str
    ) -> Iterator[tuple[_Table, tuple[str, ...]]]:
        """Yield each table that may have dependencies, with the flags that write to it."""
        for feature in features:
            table = self._manifest
            if feature != _DEFAULT_NAME:
                table = self._manifest.get("feature", {}).get(feature, {})
            flags = _get_feature_flags(feature)
            yield table, flags
            for target in (*_TARGET_BY_OS[machine.os], subdir):
                yield table.get("target", {}).get(target, {}), (*flags, "--platform", subdir)

    def _iter_pyproject_requirements(
        self, features: Sequence[str]
    ) -> Iterator[DeclaredRequirement]:
        project = self._pyproject.get("project", {})
        texts_by_feature = {
            _DEFAULT_NAME: project.get("dependencies", ()),
            **project.get("optional-dependencies", {}),
            **self._pyproject.get("dependency-groups", {}),
        }
        for feature in features:
            for text in texts_by_feature.get(feature, ()):
                if isinstance(text, str):
                    requirement = parse_input_requirement(text, base=self.path.parent)
                    yield DeclaredRequirement(requirement, _get_feature_flags(feature))

    def format_python_commands(self, version: str) -> list[str]:
        return []

    def _list_cuda_arguments(
        self, selection: Selection, changes: Sequence[PinChange], machine: Machine
    ) -> list[str]:
        """Return the arguments that require the driver for the CUDA builds in `changes`, if any."""
        records = selection.conda_records
        pins = {item.name: item for item in changes if item.is_conda}
        has_driver = any("__cuda" in record.dependency_names for record in records)
        if not has_driver and any(is_cuda_variant(item.build) for item in changes):
            # A locked toolkit that stays did not need the driver until now.
            pins = {r.name: PinChange(r.name, r.version) for r in records} | pins
        change = pins.get(find_toolkit_package(pins, wheel_index=self._wheel_index) or "")
        if not (change and change.version):
            return []
        driver_version = get_native_cuda_version(machine, wheel_index=self._wheel_index)
        version = ".".join(map(str, min(parse_version_tuple(change.version), driver_version)))
        feature_flags = selection.section[:2] if "--feature" in selection.section else ()
        # pixi takes the highest requirement of an environment's features.
        if change.old_version and "cuda" in self._manifest.get("system-requirements", ()):
            feature_flags = ()
        return ["system-requirements", "add", *feature_flags, "cuda", version]

    def format_commands(
        self, selection: Selection, changes: Sequence[PinChange], machine: Machine
    ) -> list[str]:
        manifest_flags = common.list_directory_flags("--manifest-path", self.path)
        commands = []
        if arguments := self._list_cuda_arguments(selection, changes, machine):
            commands.append(common.format_command("pixi", "workspace", *manifest_flags, *arguments))
        arguments_by_command: dict[tuple[str, ...], list[str]] = {}
        for command, text in _iter_edits(selection, changes):
            arguments_by_command.setdefault(command, []).append(text)
        # The manifest may have no solution until the last edit is made.
        is_single = len(arguments_by_command) == 1
        mode = ["--no-install"] if is_single else ["--no-install", "--frozen"]
        for verb, *flags in sorted(arguments_by_command, key=lambda command: command[0] == "add"):
            texts = arguments_by_command[verb, *flags]
            commands.append(
                common.format_command("pixi", verb, *manifest_flags, *mode, *flags, *texts)
            )
        if not is_single:
            commands.append(common.format_command("pixi", "lock", *manifest_flags))
        return commands


def _iter_edits(
    selection: Selection, changes: Sequence[PinChange]
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the subcommand and flags of each edit that `changes` need, and its argument."""
    for change in changes:
        if change.is_conda:
            sections = [s.section for s in selection.conda_declared if s.name == change.name]
            for section in sections or [selection.section]:
                yield ("add", *section), f"{change.name}=={change.version} {change.build}".strip()
    urls = {change.name: change.url for change in changes}
    # A section of the manifest limits a pin to a platform.
    pypi_changes = [
        replace(item, platform_marker=None, remaining_marker=None)
        for item in changes
        if not item.is_conda
    ]
    for edit in common.list_requirement_edits(selection, pypi_changes):
        if edit.is_removal:
            yield ("remove", "--pypi", *edit.section), edit.name
        elif url := urls[edit.name]:
            yield ("add", "--pypi", *edit.section), replace(edit, specifier=f" @ {url} ").text
        else:
            yield ("add", "--pypi", *edit.section), edit.text


def _get_location(table: _Table) -> str:
    """Return the URL or the path of the package in `table`, in any version of the format."""
    keys = ("conda", "pypi", "conda_source", "url", "path")
    return str(table[next((key for key in keys if key in table), "conda")])


def _get_feature_flags(feature: str) -> tuple[str, ...]:
    return () if feature == _DEFAULT_NAME else ("--feature", feature)


def _create_record(location: str, table: _Table) -> CondaRecord | None:
    """Return the conda package at `location`, or None if it is built from source."""
    record = CondaRecord.from_explicit_line(
        location if "://" in location else f"file:///{location}"
    )
    if not record:
        return None
    return replace(
        record,
        digest=table.get("sha256", ""),
        depends=table.get("depends") or (),
        constrains=table.get("constrains") or (),
    )


def _iter_conda_specs(table: _Table, section: tuple[str, ...]) -> Iterator[DeclaredCondaSpec]:
    for name, value in table.get("dependencies", {}).items():
        fields = {"version": value} if isinstance(value, str) else value
        if fields.keys().isdisjoint({"path", "git", "url"}):
            version, build = fields.get("version", ""), fields.get("build", "")
            yield DeclaredCondaSpec(name.lower(), version, build, section)


def _iter_pypi_requirements(
    table: _Table, section: tuple[str, ...]
) -> Iterator[DeclaredRequirement]:
    for name, value in table.get("pypi-dependencies", {}).items():
        fields = {"version": value} if isinstance(value, str) else value
        version = fields.get("version", "*")
        requirement = InputRequirement(
            canonicalize_name(name),
            SpecifierSet("" if version == "*" else version),
            tuple(fields.get("extras", ())),
            url=fields.get("url") or fields.get("git") or fields.get("path"),
        )
        yield DeclaredRequirement(requirement, section)
