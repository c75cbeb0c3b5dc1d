"""The build settings that apply to one project."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field

from accelpick.config.build_settings import (
    BuildSettings,
    ConfigSettings,
    ExtraBuildRequirement,
    merge_config_settings,
)
from accelpick.config.requirements import ConfigSettingPairs, parse_input_requirement
from accelpick.errors import InputError
from accelpick.value_classes import value_class


@value_class
class ProjectBuildSettings:
    """How the user's settings change the build of one project."""

    config_settings: ConfigSettings = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    extra_requirements: Sequence[ExtraBuildRequirement] = ()
    is_isolated: bool = True

    @property
    def cache_key(self) -> str:
        """Text that differs between settings that may give different builds. Defaults have none."""
        return "" if self == ProjectBuildSettings() else repr(self)

    def list_extra_requirements(self, runtime_versions: Mapping[str, str] | None) -> list[str]:
        """Return the extra build requirements, pinned to `runtime_versions` where they must match.

        `runtime_versions` is None until the target's packages have been resolved.
        """
        lines = []
        for text, match_runtime in self.extra_requirements:
            lines.append(text)
            if match_runtime and runtime_versions is not None:
                name = parse_input_requirement(text).name or ""
                if name not in runtime_versions:
                    raise InputError(
                        f"extra-build-dependencies has match-runtime for {name}, "
                        "which is not among the packages to install"
                    )
                lines.append(f"{name}=={runtime_versions[name]}")
        return lines


def select_project_settings(
    settings: BuildSettings, name: str, requested: ConfigSettingPairs = ()
) -> ProjectBuildSettings:
    """Return the `settings` of the project `name`, with the `requested` ones of its requirement."""
    tables = [{key: value} for key, value in requested]
    return ProjectBuildSettings(
        config_settings=merge_config_settings(*tables, settings.get_config_settings(name)),
        variables=dict(settings.variables.get(name, {})),
        extra_requirements=tuple(settings.extra_requirements.get(name, ())),
        is_isolated=settings.is_isolated(name),
    )
