"""Enforcing conda's allow list and deny list, which no program applies to an explicit file.

A script has no YAML parser, so it asks conda for the settings. mamba does not know these two.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from accelpick.conda.channel_settings import ChannelSettings
from accelpick.environment.conda_prefix import find_conda_program
from accelpick.errors import InputError, InstallerError
from accelpick.redaction import redact_secrets, strip_channel_credentials


def require_channels_allowed(lines: Iterable[str], prefix: Path) -> None:
    """Raise InputError if the settings for `prefix` forbid the channel of one of `lines`."""
    channels = {os.path.expandvars(line).rsplit("/", 2)[0] for line in lines}
    settings = _query_settings(prefix) if channels else ChannelSettings()
    for channel in sorted(channels):
        if name := settings.find_forbidding_list(channel):
            url = redact_secrets(strip_channel_credentials(channel))
            hint = "write the script again with another channel"
            raise InputError(f"the channel {url} is forbidden by conda's setting {name}", hint)


def _query_settings(prefix: Path) -> ChannelSettings:
    """Return the settings of conda, even if mamba installs. Without conda, they are empty."""
    programs = filter(None, map(shutil.which, (os.environ.get("CONDA_EXE", ""), "conda")))
    # `conda` may be a symbolic link to micromamba.
    program = next((path for path in programs if "mamba" not in Path(path).resolve().name), None)
    if not program:
        return ChannelSettings()
    # An older conda would reject the name of a parameter that it lacks.
    command = [program, "config", "--json", "--show"]
    env = {**os.environ, "CONDA_PREFIX": str(prefix)}
    try:
        values = json.loads(subprocess.run(command, capture_output=True, env=env).stdout)
        return _parse_settings(values)
    except (OSError, KeyError, TypeError, ValueError):
        if program != find_conda_program():
            return ChannelSettings()  # It may be the shim of a conda that is not installed.
        hint = f"`{program} config --show` prints the reason"
        raise InstallerError("cannot read conda's settings", hint) from None


def _parse_settings(values: Mapping[str, Any]) -> ChannelSettings:
    def format_location(channel: Mapping[str, str]) -> str:
        return f"{channel['scheme']}://{channel['location']}"

    multichannels = {
        name: [f"{format_location(member)}/{member['name']}" for member in members]
        for name, members in values["custom_multichannels"].items()
    }
    return ChannelSettings(
        allowlist_channels=values.get("allowlist_channels", values.get("whitelist_channels", ())),
        denylist_channels=values.get("denylist_channels", ()),
        channel_alias=format_location(values["channel_alias"]),
        custom_channels={
            name: format_location(channel) for name, channel in values["custom_channels"].items()
        },
        custom_multichannels=multichannels,
        migrated_channel_aliases=list(map(format_location, values["migrated_channel_aliases"])),
        migrated_custom_channels=values["migrated_custom_channels"],
    )
