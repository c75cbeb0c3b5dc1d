"""The settings of pip or uv for building a package from source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, NamedTuple

from accelpick.value_classes import value_class

if TYPE_CHECKING:  # A dataclass field would resolve a lazy import.
    from accelpick.config.requirements import InputRequirement

ALL_PROJECTS = ":all:"

# As PEP 517 passes them to a backend. A key that was given several times has a list.
type ConfigSettings = Mapping[str, str | list[str]]


class ExtraBuildRequirement(NamedTuple):
    """One entry of uv's `extra-build-dependencies`."""

    requirement: str
    match_runtime: bool = False  # If True, its version must be the one in the target environment.


@value_class(public=True)
class BuildSettings:
    """Settings for source builds. Mappings are by normalized project name."""

    # They constrain build environments. `collect_inputs` reads the files into `constraints`.
    constraint_files: Sequence[str] = ()
    constraints: Sequence[InputRequirement] = ()
    require_hashes: bool = False  # Each build requirement needs a hash in `constraints`.
    config_settings: Mapping[str, ConfigSettings] = field(default_factory=dict)  # Or ALL_PROJECTS.
    # pip passes its global settings only to the requirements on its command line.
    requested_config_settings: Sequence[tuple[str, str]] = ()
    # uv's `no-build`. Unlike pip's `only-binary`, it also covers a path or a URL, unless editable.
    forbidden_projects: Sequence[str] = ()  # Project names, or ALL_PROJECTS.
    no_isolation: Sequence[str] = ()  # Project names, or ALL_PROJECTS.
    check_requirements: bool = False  # Without isolation, the build requirements must be installed.
    extra_requirements: Mapping[str, Sequence[ExtraBuildRequirement]] = field(default_factory=dict)
    variables: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def get_config_settings(self, name: str | None) -> ConfigSettings:
        """Return the settings for the backend of the project `name`, which may not be known yet."""
        return merge_config_settings(
            self.config_settings.get(name or "", {}), self.config_settings.get(ALL_PROJECTS, {})
        )

    def is_isolated(self, name: str | None) -> bool:
        """Return False if the project `name` is to be built with the target's packages."""
        return name not in self.no_isolation and ALL_PROJECTS not in self.no_isolation


def merge_config_settings(*tables: ConfigSettings) -> ConfigSettings:
    """Return the union of `tables`. The values of a repeated key become one list, in order."""
    merged: dict[str, str | list[str]] = {}
    for table in tables:
        for key, value in table.items():
            if key in merged:
                merged[key] = [*_convert_to_list(merged[key]), *_convert_to_list(value)]
            else:
                merged[key] = value
    return merged


def _convert_to_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value
