"""The channels of a request, from flags, environment.yml files and conda's settings."""

from __future__ import annotations

from collections.abc import Sequence

from accelpick.conda.condarc import Condarc
from accelpick.errors import InputError
from accelpick.models.conda_record import redact_channel_url
from accelpick.wheel_index.model import WheelIndex


def _require_final_channels(channels: Sequence[str], condarc: Condarc) -> None:
    """Raise an `InputError` if one of `channels` would be added to a list that is final."""
    setting = condarc.settings.get("channels")
    if not (setting and setting.is_final):
        return
    configured_urls = {url for item in condarc.channels for url in condarc.expand_channel(item)}
    for channel in channels:
        if not configured_urls.issuperset(condarc.expand_channel(channel)):
            raise InputError(
                f"no channel can be added to conda's setting {setting}, which is marked #!final",
                f"leave out the channel {redact_channel_url(channel)}",
            )


def _merge_configured_channels(
    named_channels: Sequence[str], condarc: Condarc, wheel_index: WheelIndex
) -> list[str]:
    """Return `named_channels` with those of the settings, or else with the default channel."""
    setting = condarc.settings.get("channels")
    if setting and (setting.is_final or condarc.channels):
        return [*named_channels, *condarc.channels]
    default = wheel_index.conda["channels"]["default"]
    # No one has named the default channel, so it is no reason to refuse the others.
    if named_channels and condarc.find_forbidding_list(default):
        return list(named_channels)
    return [*named_channels, default]


def select_channels(
    named_channels: Sequence[str], condarc: Condarc, wheel_index: WheelIndex, *, override: bool
) -> list[str]:
    """Return the channels in order. `named_channels` are those of flags and environment files.

    `override` is True for --override-channels.
    """
    if override and not condarc.override_channels_enabled:
        setting = condarc.settings["override_channels_enabled"]
        raise InputError(f"--override-channels is forbidden by conda's setting {setting}")
    channels = [channel for channel in named_channels if channel != "nodefaults"]
    if not override:
        _require_final_channels(channels, condarc)
    if "nodefaults" in named_channels and not condarc.override_channels_enabled:
        channels = _merge_configured_channels(channels, condarc, wheel_index)
        channels = [item for item in channels if item != "defaults" or item in named_channels]
    elif not (override or "nodefaults" in named_channels):
        channels = _merge_configured_channels(channels, condarc, wheel_index)
    channels = [channel for channel in channels if channel != "nodefaults"]
    if condarc.use_local:
        channels.insert(0, "local")
    if not channels:
        raise InputError("no channel is left to look in", "name one with --channel")
    return channels
