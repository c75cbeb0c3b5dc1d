"""The URLs that the settings of conda and mamba give to channels, and which of those they forbid.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from accelpick.errors import InputError
from accelpick.redaction import record_referenced_variables, strip_channel_credentials

DEFAULT_CHANNEL_ALIAS = "https://conda.anaconda.org"


@dataclass(frozen=True)
class ChannelSettings:
    """The settings that locate or forbid a channel. A field has the name of its parameter."""

    allowlist_channels: Sequence[str] = ()
    bld_path: str = ""
    channel_alias: str = ""
    croot: str = ""
    custom_channels: Mapping[str, str] = field(default_factory=dict)
    custom_multichannels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    default_channels: Sequence[str] = ()
    denylist_channels: Sequence[str] = ()
    migrated_channel_aliases: Sequence[str] = ()
    migrated_custom_channels: Mapping[str, str] = field(default_factory=dict)
    mirrored_channels: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def expand_channel(self, channel: str) -> list[str]:
        """Return the URLs of `channel`. A bare name in the result is at conda's default host."""
        channel = strip_conda_subdir(_expand_variables(channel).rstrip("/"))
        members = self.mirrored_channels.get(channel, ())[:1] or self._list_members(channel)
        return [self._resolve_channel_url(member) for member in members]

    def list_all_urls(self, channel: str) -> list[str]:
        """Return every URL that `channel` denotes, with all its mirrors and the URL they mirror."""
        channel = strip_conda_subdir(_expand_variables(channel).rstrip("/"))
        members = [*self._list_members(channel), *self.mirrored_channels.get(channel, ())]
        urls = map(self._resolve_channel_url, members)
        return [url if _is_url(url) else f"{DEFAULT_CHANNEL_ALIAS}/{url}" for url in urls]

    def find_forbidding_list(self, url: str, original_urls: Iterable[str] = ()) -> str | None:
        """Return the setting that forbids the channel at `url`, a mirror of `original_urls`."""

        def list_urls(channels: Iterable[str]) -> list[str]:
            return [item for channel in channels for item in self.list_all_urls(channel)]

        denied_keys = set(map(format_channel_key, list_urls(self.denylist_channels)))
        if denied_keys.intersection(map(format_channel_key, list_urls([url, *original_urls]))):
            return "denylist_channels"
        # A channel that is allowed over HTTPS is not allowed over HTTP.
        allowed = {_split_scheme(item) for item in list_urls(self.allowlist_channels)}
        if self.allowlist_channels and allowed.isdisjoint(map(_split_scheme, list_urls([url]))):
            return "allowlist_channels"
        return None

    def _convert_to_url(self, location: str) -> str:
        return location if _is_url(location) else Path(location).expanduser().resolve().as_uri()

    def _list_members(self, channel: str) -> Sequence[str]:
        if channel == "local":
            return self._list_local_build_directories()
        if channel in self.custom_multichannels:
            return self.custom_multichannels[channel]
        if channel == "defaults":
            return self.default_channels
        return [channel]

    def _list_local_build_directories(self) -> list[str]:
        """Return the output directories of conda-build that contain a channel."""
        root = Path(os.environ.get("CONDA_EXE", "/bin/conda")).parent.parent
        directories = [self.croot, self.bld_path, str(root / "conda-bld"), "~/conda-bld"]
        paths = [os.path.abspath(os.path.expanduser(item)) for item in directories if item]
        return [path for path in paths if Path(path, "noarch", "repodata.json").is_file()]

    def _resolve_channel_url(self, channel: str) -> str:
        channel = strip_conda_subdir(_expand_variables(channel).rstrip("/"))
        if _is_url(channel) or re.match(r"[.~/\\]|[A-Za-z]:[/\\]", channel):
            url = self._convert_to_url(channel)
            migrated_name = self._find_migrated_name(url)
            return self._resolve_channel_name(migrated_name) if migrated_name else url
        if not re.fullmatch(r"\w[\w./+-]*", channel):
            raise InputError(f"{channel!r} is not a channel", "give a name, a URL or a path")
        return self._resolve_channel_name(channel)

    def _find_migrated_name(self, url: str) -> str | None:
        """Return the name of the channel at `url`, if that is one of its former locations."""
        locations = [
            *self.migrated_custom_channels.items(),
            *(("", alias) for alias in self.migrated_channel_aliases),
        ]
        for name, location in locations:
            base = format_channel_key(_expand_variables(location)) + "/"
            if f"{format_channel_key(url)}/".startswith(f"{base}{name}/" if name else base):
                return format_channel_key(url)[len(base) :]
        return None

    def _resolve_channel_name(self, name: str) -> str:
        """Return the URL of `name`. The longest leading part that has its own location applies."""
        base_urls = {**self._get_member_base_urls(), **self.custom_channels}
        leading_parts = [name, *(name[:i] for i in reversed(range(len(name))) if name[i] == "/")]
        base_url = next(filter(None, map(base_urls.get, leading_parts)), self.channel_alias)
        if not base_url:
            return name
        return f"{self._convert_to_url(_expand_variables(base_url)).rstrip('/')}/{name}"

    def _get_member_base_urls(self) -> dict[str, str]:
        """Return the server of each member of a multichannel by its path, such as pkgs/main."""
        multichannels = {"defaults": self.default_channels, **self.custom_multichannels}
        base_urls = {}
        for members in multichannels.values():
            for url in map(_expand_variables, members):
                if url.startswith(("http://", "https://")):
                    name = urlsplit(strip_channel_credentials(url)).path.strip("/")
                    base_urls[name] = re.sub(f"{re.escape(name)}$", "", url.rstrip("/"))
        return base_urls


def _is_url(channel: str) -> bool:
    return "://" in channel or channel.startswith("file:")


def _split_scheme(url: str) -> tuple[str, str]:
    return url.partition("://")[0], format_channel_key(url)


def _expand_variables(text: str) -> str:
    record_referenced_variables(re.findall(r"\$\{?([A-Z0-9_]+)", text))
    return os.path.expandvars(text)


def strip_conda_subdir(channel: str) -> str:
    """Return `channel` without a final subdir, such as /linux-64."""
    return re.sub(r"/(noarch|(linux|osx|win)-\w+)$", "", channel)


def format_channel_key(url: str) -> str:
    """Return the channel `url` without its scheme and credentials, for comparing it to others."""
    host, _, path = strip_channel_credentials(f"{url}/").rpartition("://")[2].partition("/")
    return f"{re.sub(r':(80|443)$', '', host.lower())}/{unquote(path)}".rstrip("/")
