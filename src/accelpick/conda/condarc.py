"""The settings of conda and mamba as typed values."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import override

from accelpick.conda.channel_settings import ChannelSettings, strip_conda_subdir
from accelpick.conda.settings_merge import Setting, read_settings
from accelpick.errors import InputError
from accelpick.urls import convert_to_url
from accelpick.wheel_index.model import WheelIndex

_CHANNEL_PRIORITY_BY_VALUE = {
    "strict": "strict",
    **dict.fromkeys(("flexible", "true", "yes", "on"), "flexible"),
    **dict.fromkeys(("disabled", "false", "no", "off"), "disabled"),
}
_CHANNEL_KEY_PATTERN = re.compile(r"""(?<=[\[,\s])channel\s*=\s*['"]?([^'",\]\s]+)['"]?[,\s]*""")


@dataclass(frozen=True)
class Condarc(ChannelSettings):
    """The merged settings. A field has the name of its parameter, and `settings` has its source."""

    settings: Mapping[str, Setting] = field(default_factory=dict)

    channel_priority: str = "flexible"  # Or "strict", or "disabled".
    channel_settings: Sequence[Mapping[str, str]] = ()
    channels: Sequence[str] = ()
    override_channels_enabled: bool = True
    use_local: bool = False

    cacert_path: str = ""
    offline: bool = False
    proxy_servers: Mapping[str, str] = field(default_factory=dict)
    ssl_verify: str = "true"  # A YAML boolean, or the path of a CA bundle or directory.

    add_pip_as_python_dependency: bool = True
    # conda's defaults for these two would make a second run change the environment.
    aggressive_update_packages: Sequence[str] = ()
    auto_update_conda: bool = False
    allow_downgrade: bool = True
    allow_uninstall: bool = True
    create_default_packages: Sequence[str] = ()
    disallowed_packages: Sequence[str] = ()
    ignore_pinned: bool = False
    override_virtual_packages: Mapping[str, str] = field(default_factory=dict)
    pinned_packages: Sequence[str] = ()
    prefix_data_interoperability: bool = False
    subdir: str = ""
    use_only_tar_bz2: bool = False

    @override
    def _convert_to_url(self, location: str) -> str:
        return convert_to_url(location)  # This also validates a URL.


def split_spec_channel(text: str) -> tuple[str, str]:
    """Return the channel of the match spec `text`, or "" for any channel, and the rest of it.

    The channel precedes `::`, or is a key in brackets, which rattler would ignore in a match.
    """
    channel, _, spec = text.strip().rpartition("::")
    if match := _CHANNEL_KEY_PATTERN.search(spec):
        channel = match[1]
        spec = re.sub(r"\[\s*]|,\s*(?=])", "", spec[: match.start()] + spec[match.end() :])
    return "" if channel == "*" else strip_conda_subdir(channel), spec


def read_condarc(program: str | None, prefix: Path | None, wheel_index: WheelIndex) -> Condarc:
    """Return the settings that `program` would use for the environment at `prefix`."""
    settings = read_settings(program, prefix)
    names = settings.keys() & {item.name for item in fields(Condarc)}
    values = {name: settings[name].value for name in names}
    if priority := values.get("channel_priority"):
        if priority.lower() not in _CHANNEL_PRIORITY_BY_VALUE:
            raise InputError(f"{settings['channel_priority']} is not strict, flexible or disabled")
    values["channel_priority"] = _CHANNEL_PRIORITY_BY_VALUE[(priority or "flexible").lower()]
    if not values.get("default_channels"):
        values["default_channels"] = wheel_index.conda["channels"]["defaults"]
    return Condarc(settings=settings, **values)
