"""The settings that replace, remove or declare the dependencies of packages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

lazy from packaging.requirements import InvalidRequirement
lazy from packaging.utils import canonicalize_name
lazy from packaging.version import Version

from accelpick.value_classes import value_class
lazy from accelpick.config.requirements import format_marker
lazy from accelpick.models.release import parse_requirement

if TYPE_CHECKING:  # A dataclass field would resolve a lazy import.
    from accelpick.config.requirements import InputRequirement
    from accelpick.models.release import DistributionMetadata

_OPERAND = r"""(\w+|"[^"]*"|'[^']*')"""
_COMPARISON = rf"{_OPERAND} (?:not in|in|[<>=!~]+) {_OPERAND}"
_TRUE_COMPARISON = 'python_version >= "0"'


class ScopedModifier(NamedTuple):
    """Overrides or exclusions for the dependencies of `name`, in one `version` or in all."""

    name: str
    version: str | None
    requirements: tuple[InputRequirement, ...]


def _select_by_version[T: (ScopedModifier, DistributionMetadata)](
    entries: Iterable[T], name: str, version: str
) -> list[T]:
    """Return the `entries` for `version` of `name`, or else those for all of its versions."""
    named = [entry for entry in entries if entry.name == name]
    exact = [
        entry for entry in named if entry.version and Version(entry.version) == Version(version)
    ]
    return exact or [entry for entry in named if not entry.version]


def _list_scoped_requirements(
    modifiers: Iterable[ScopedModifier], name: str, version: str
) -> list[InputRequirement]:
    selected = _select_by_version(modifiers, name, version)
    return [requirement for modifier in selected for requirement in modifier.requirements]


def _get_extra_condition(marker_text: str) -> str | None:
    """Return the normalized `marker_text` with only its conditions on `extra`, if it has any."""
    if not any("extra" in operands for operands in re.findall(_COMPARISON, marker_text)):
        return None
    return re.sub(
        _COMPARISON,
        lambda match: match[0] if "extra" in match.groups() else _TRUE_COMPARISON,
        marker_text,
    )


def _format_override(override: InputRequirement, extra_condition: str | None = None) -> str:
    """Return `override` as a line of metadata. A constraint supplies its URL, if it has one."""
    conditions = [extra_condition, format_marker(override.marker) if override.marker else None]
    marker_text = " and ".join(f"({condition})" for condition in conditions if condition)
    text = replace(override, url=None, marker=None).to_string()
    return f"{text} ; {marker_text}" if marker_text else text


@value_class(public=True)
class DependencyModifiers:
    """uv's overrides, exclusions and dependency metadata, and either installer's `no-deps`."""

    overrides: Sequence[InputRequirement] = ()
    scoped_overrides: Sequence[ScopedModifier] = ()
    excluded_names: Sequence[str] = ()
    scoped_exclusions: Sequence[ScopedModifier] = ()
    # `collect_inputs` reads these files into `overrides` and `excluded_names`.
    override_files: Sequence[str] = ()
    exclusion_files: Sequence[str] = ()
    metadata: Sequence[DistributionMetadata] = ()  # An empty version stands for all versions.
    no_deps: bool = False

    def find_declared_metadata(self, name: str, version: str) -> DistributionMetadata | None:
        """Return the metadata that replaces that of `version` of the project `name`, if any."""
        for metadata in _select_by_version(self.metadata, name, version):
            return metadata._replace(version=version)
        return None

    def is_excluded(self, dependency_name: str, name: str, version: str) -> bool:
        """Return True if `version` of `name` is to be installed without `dependency_name`."""
        if self.no_deps or dependency_name in self.excluded_names:
            return True
        exclusions = _list_scoped_requirements(self.scoped_exclusions, name, version)
        return any(exclusion.name == dependency_name for exclusion in exclusions)

    def list_modified_names(self, name: str, version: str) -> list[str]:
        """Return the dependencies of `version` of `name` that may be changed, or ["*"] for all."""
        if self.no_deps or self.find_declared_metadata(name, version):
            return ["*"]
        requirements = [
            *self.overrides,
            *_list_scoped_requirements(self.scoped_overrides, name, version),
            *_list_scoped_requirements(self.scoped_exclusions, name, version),
        ]
        return sorted({*self.excluded_names, *(item.name for item in requirements if item.name)})

    def modify_requests(self, requests: Iterable[InputRequirement]) -> Iterator[InputRequirement]:
        """Yield the user's `requests` with the overrides and exclusions that have no scope."""
        for request in requests:
            if request.name in self.excluded_names:
                continue
            overrides = [override for override in self.overrides if override.name == request.name]
            for override in overrides:
                yield replace(
                    override,
                    hashes=override.hashes or request.hashes,
                    config_settings=request.config_settings,
                )
            if not overrides:
                yield request

    def iter_source_constraints(self) -> Iterator[InputRequirement]:
        """Yield the overrides with a URL or with hashes, which metadata cannot express."""
        return (replace(item, extras=()) for item in self.overrides if item.url or item.hashes)

    def modify_metadata(
        self, metadata: DistributionMetadata, name: str, version: str
    ) -> DistributionMetadata:
        """Return `metadata` with the dependencies that these settings give `version` of `name`."""
        if self.is_empty:
            return metadata
        if declared := self.find_declared_metadata(name, version):
            metadata = metadata._replace(
                requires=declared.requires,
                extras=declared.extras,
                requires_python=declared.requires_python,
            )
        scoped_overrides = _list_scoped_requirements(self.scoped_overrides, name, version)
        lines: list[str] = []
        declared_names = set()
        for line in metadata.requires:
            try:
                requirement = parse_requirement(line)
            except InvalidRequirement:
                lines.append(line)  # The resolver reports it.
                continue
            dependency_name = canonicalize_name(requirement.name)
            declared_names.add(dependency_name)
            if not self.is_excluded(dependency_name, name, version):
                condition = _get_extra_condition(str(requirement.marker or ""))
                overrides = self._list_overrides(dependency_name, scoped_overrides)
                lines += [_format_override(item, condition) for item in overrides] or [line]
        lines += [
            _format_override(override)
            for override in scoped_overrides
            if override.name not in declared_names
            and not self.is_excluded(override.name or "", name, version)
        ]
        return metadata._replace(requires=lines)

    def _list_overrides(
        self, name: str, scoped_overrides: Sequence[InputRequirement]
    ) -> list[InputRequirement]:
        scoped = [override for override in scoped_overrides if override.name == name]
        return scoped or [override for override in self.overrides if override.name == name]

    @property
    def is_empty(self) -> bool:
        return self == _NO_MODIFIERS


_NO_MODIFIERS = DependencyModifiers()
