"""The settings of pip or uv that concern an environment, and the settings that are refused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accelpick.config.build_settings import ALL_PROJECTS
from accelpick.errors import InputError
from accelpick.value_classes import value_class


class RefusedSetting(NamedTuple):
    """A setting that would change the result, and that accelpick cannot apply."""

    key: str
    origin: str
    alternative: str


def require_no_refused_settings(settings: Sequence[RefusedSetting]) -> None:
    """Raise an InputError that names each of `settings`, if there are any."""
    if settings:
        origins = " or ".join(setting.origin for setting in settings)
        alternatives = dict.fromkeys(setting.alternative for setting in settings)
        hint = "\n".join(f"remove the setting, and {text}" for text in alternatives)
        raise InputError(f"accelpick cannot apply {origins}", hint)


@value_class(public=True)
class InstallPolicy:
    """The settings that bind `install`, `sync` and `doctor --fix`, but not `pick` or `lock`."""

    refused_settings: Sequence[RefusedSetting] = ()
    require_hashes: bool = False
    require_virtualenv: bool = False
    required_uv_version: str | None = None
    # They select the environment, unless a flag does.
    python: str | None = None
    system: bool = False
    python_version: str | None = None  # The version that the installer would resolve for.
    break_system_packages: bool = False
    upgrade: bool = False
    upgrade_dependencies: bool = False  # Whether an upgrade also covers unrequested packages.
    upgrade_installed: bool = False  # Set by accelpick, for `install -U` without names.
    upgrade_packages: Sequence[str] = ()
    reinstall: Sequence[str] = ()  # Project names, or ALL_PROJECTS.

    def should_reinstall(self, name: str) -> bool:
        return name in self.reinstall or ALL_PROJECTS in self.reinstall
