"""Everything about a request other than its requirements and its machine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, fields, is_dataclass, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any

from accelpick.config.build_settings import ALL_PROJECTS, BuildSettings
from accelpick.config.dependency_modifiers import DependencyModifiers
from accelpick.config.policy import InstallPolicy, RefusedSetting
from accelpick.errors import InputError, Refusal
from accelpick.network.settings import NetworkSettings
from accelpick.redaction import strip_credentials
from accelpick.urls import convert_to_url, is_url
from accelpick.value_classes import value_class
lazy from accelpick.config.cutoffs import NO_CUTOFF, parse_cutoff


def _merge_values(value: Any, base: Any) -> Any:
    """Return the setting `value` combined with `base`, which has the same type."""
    if value is None or isinstance(value, (bool, str)):  # Most settings, and the cheapest test.
        return value or base
    if is_dataclass(value) and not isinstance(value, type):
        names = [setting.name for setting in fields(value)]
        return replace(
            value, **{key: _merge_values(getattr(value, key), getattr(base, key)) for key in names}
        )
    if isinstance(value, (list, tuple)):
        return tuple(dict.fromkeys([*value, *base]))
    if isinstance(value, Mapping):
        return {**base, **value}
    return value or base


class PrereleaseMode(StrEnum):
    """uv's modes for selecting pre-releases."""

    ALLOW = "allow"
    DISALLOW = "disallow"
    IF_NECESSARY = "if-necessary"  # They are tried after all other releases.
    EXPLICIT = "explicit"  # The same, but only where a requirement of the user names one.


def get_index_key(url: str) -> str:
    """Return `url` in the form by which the settings of its index are looked up."""
    return strip_credentials(url).rstrip("/")


@value_class(public=True)
class Sources(NetworkSettings):
    """The indexes, constraints and other settings for packages from PyPI, mostly in pip's terms."""

    index_url: str | None = None
    extra_index_urls: Sequence[str] = ()
    find_links: Sequence[str] = ()
    no_index: bool = False
    no_default_index: bool = False  # Without `index_url`, only the extra indexes are used.
    first_index: bool = False  # As in uv, a project comes from the first index that has it.
    first_match: bool = False  # An index's releases are tried before those of the next index.
    prefers_earlier_index: bool = False  # A release comes from the first index that has it.
    # Those of `extra_index_urls` that only pip's settings name, and `first_index` ignores.
    pip_index_urls: Sequence[str] = ()
    has_uv_default_index: bool = False  # Then none of `pip_index_urls` may outrank that index.
    offline: bool = False
    constraint_files: Sequence[str] = ()
    constraints: Sequence[str] = ()
    require_hashes: bool = False
    no_require_hashes: bool = False  # With pip, one --hash does not imply `require_hashes`.
    # uv's upload cutoffs. Each is a result of `parse_cutoff`.
    cutoff: str | None = None
    package_cutoffs: Mapping[str, str] = field(default_factory=dict)
    # By `get_index_key`, and then by project name or ALL_PROJECTS.
    index_cutoffs: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    pip_cutoff: str | None = None  # It applies in addition to the others.
    # Each has project names, or ALL_PROJECTS.
    only_binary: Sequence[str] = ()
    no_binary: Sequence[str] = ()
    only_final: Sequence[str] = ()
    all_releases: Sequence[str] = ()
    no_sources: Sequence[str] = ()  # Their [tool.uv.sources] entries do not apply.
    prefer_binary: bool = False
    pre: bool = False
    prerelease_modes: Mapping[str, PrereleaseMode] = field(default_factory=dict)
    resolution: str | None = None  # uv's "highest", "lowest" or "lowest-direct".
    torch_backend: str | None = None
    no_editable: bool = False
    uses_git_lfs: bool = False
    extras: Sequence[str] = ()  # They are added to `Options.extras` if there is a project.
    modifiers: DependencyModifiers = field(default_factory=DependencyModifiers)
    build: BuildSettings = field(default_factory=BuildSettings)
    install: InstallPolicy = field(default_factory=InstallPolicy)
    # By key, the file or the variable that each applied setting of an installer came from.
    origins: Mapping[str, str] = field(default_factory=dict)
    restrictions: Sequence[str] = ()  # The origins of the settings that exclude candidates.
    refused_settings: Sequence[RefusedSetting] = ()

    def merge_over(self, base: Sources) -> Sources:
        """Return these settings combined with `base`.

        Lists are concatenated, with these first. Any other value that is set takes precedence.
        """
        merged: Sources = _merge_values(self, base)
        return merged

    def to_build_sources(self) -> Sources:
        """Return the settings under which the requirements of a source build are resolved.

        As in uv, a build environment ignores the settings that shape the target's resolution.
        """
        return replace(
            self,
            require_hashes=self.build.require_hashes,
            prerelease_modes={},
            resolution=None,
            modifiers=DependencyModifiers(metadata=self.modifiers.metadata),
            install=InstallPolicy(),
            origins={
                **self.origins,
                "require-hashes": self.describe_setting("require-build-hashes"),
            },
        )

    def get_allowed_formats(self, name: str) -> tuple[bool, bool]:
        """Return whether wheels, and whether sdists, of the project `name` may be used.

        A setting for `name` takes precedence over one for ALL_PROJECTS.
        """
        for key in (name, ALL_PROJECTS):
            if key in self.only_binary or key in self.no_binary:
                return key not in self.no_binary, key not in self.only_binary
        return True, True

    def require_direct_build_allowed(self, name: str | None, location: str) -> None:
        """Refuse to build the source at `location`, whose project `name` may not be known yet."""
        forbidden = self.build.forbidden_projects
        is_forbidden = name in forbidden or ALL_PROJECTS in forbidden
        if is_forbidden and not self.get_allowed_formats(name or ALL_PROJECTS)[1]:
            origin = self.describe_settings("no-build", "no-build-package", "only-binary")
            message = f"{location} has to be built, which {origin} forbids"
            raise Refusal(message, "give a wheel instead, or remove the setting")

    def get_prerelease_mode(self, name: str) -> PrereleaseMode | None:
        """Return the mode for the project `name`, or None for pip's default behaviour."""
        for key in (name, ALL_PROJECTS):
            if key in self.all_releases or (key == ALL_PROJECTS and self.pre):
                return PrereleaseMode.ALLOW
            if key in self.only_final:
                return PrereleaseMode.DISALLOW
            if key in self.prerelease_modes:
                return self.prerelease_modes[key]
        return None

    def allows_project_source(self, name: str) -> bool:
        """Return False if the [tool.uv.sources] entry of `name` is to be ignored."""
        return name not in self.no_sources and ALL_PROJECTS not in self.no_sources

    def describe_setting(self, key: str) -> str:
        """Return the origin of the installer's setting `key`, or else its flag."""
        return self.origins.get(key, f"--{key}")

    def describe_settings(self, *keys: str) -> str:
        """Return the origins of those of `keys` that are set, of which one is the cause."""
        return " or ".join(self.origins[key] for key in keys if key in self.origins) or "an option"


def create_missing_hash_error(requirement: str, sources: Sources) -> InputError:
    """Return the error for a `requirement` that `sources.require_hashes` does not allow."""
    origin = sources.describe_setting("require-hashes")
    return InputError(
        f"{requirement} is needed and has no hash, despite {origin}",
        "pin every package with == and --hash, as `accelpick lock` does for `accelpick sync`",
    )


@value_class(public=True)
class Options:
    """The library's form of the command-line flags."""

    requirement_files: Sequence[str] = ()
    editables: Sequence[str] = ()
    sources: Sources = Sources()
    backends: Sequence[str] = ()  # Each is "cpu", or "torch=cpu" for one package.
    pypi_only: bool = False
    mirrors: Mapping[str, str] = field(default_factory=dict)
    exclude_newer: str | None = None
    upgrade: bool = False
    installer: str | None = None
    offline: bool = False
    refresh: bool = False
    cache_dir: str | None = None
    extras: Sequence[str] = ()  # Of a pyproject.toml in `requirement_files`; "*" is all of them.
    groups: Sequence[str] = ()  # Dependency groups, each as NAME or FILE:NAME.
    retarget: bool = False
    upgrade_packages: Sequence[str] = ()  # Packages whose pins in an existing lock are dropped.
    channels: Sequence[str] = ()  # conda channels, which precede those in its settings.
    override_channels: bool = False
    reinstall: Sequence[str] = ()  # Packages whose installed files are not to be trusted.
    is_default_installer: bool = False  # Set if accelpick has filled in `installer` itself.
    nightly: bool = field(default=False, kw_only=True)  # Allow a nightly where no release runs.
    allowed_indexes: Sequence[str] = ()  # The third parties' indexes that may be used, by name.
    # Set by accelpick, to check a request against the records of these without contacting them.
    assumed_indexes: Sequence[str] = ()
    assumes_vendor_indexes: bool = False  # The same, for every vendor's index.
    unpinned_names: Sequence[str] = ()  # Set by accelpick, to check a request without their pins.
    # Set by `pick --write`: the file whose [tool.uv] applies. No earlier write's entries do.
    rewritten_file: Path | None = field(default=None, kw_only=True)

    @property
    def requested_installer(self) -> str | None:
        """The installer that the user named, which decides whose settings apply."""
        return None if self.is_default_installer else self.installer

    def apply_mirrors(self, url: str, aliases: Mapping[str, str] | None = None) -> str:
        """Return `url` on the mirror with the longest matching prefix, or `url` if none matches.

        `aliases` maps the other URL prefixes of a vendor to its main one.
        """
        equivalent_urls = [url]
        for alias, main_prefix in (aliases or {}).items():
            if url.startswith(alias):
                equivalent_urls.append(main_prefix + url.removeprefix(alias))
        for equivalent_url in equivalent_urls:
            for source in sorted(self.mirrors, key=len, reverse=True):
                prefix = (source if is_url(source) else f"https://{source}").rstrip("/")
                if f"{equivalent_url}/".startswith(f"{prefix}/"):
                    mirror_url = convert_to_url(self.mirrors[source]).rstrip("/")
                    return mirror_url + equivalent_url.removeprefix(prefix)
        return url

    @property
    def is_offline(self) -> bool:
        """True if a flag or uv's setting forbids requests for packages from PyPI."""
        return self.offline or self.sources.offline

    @property
    def offline_hint(self) -> str:
        origin = "--offline" if self.offline else self.sources.describe_setting("offline")
        return f"run it without {origin}"

    @cached_property
    def _parsed_exclude_newer(self) -> str | None:
        if not self.exclude_newer:
            return None
        try:
            return parse_cutoff(self.exclude_newer, is_inclusive=True)
        except InputError as error:
            raise InputError(f"--exclude-newer {error}", error.hint) from None

    @property
    def cutoff(self) -> str | None:
        """`exclude_newer` in UTC, without any installer's settings."""
        cutoff = self._parsed_exclude_newer
        return cutoff if cutoff and cutoff != NO_CUTOFF else None

    def get_cutoff(self, name: str, index_url: str | None = None) -> str | None:
        """Return the last upload time that is allowed for the project `name` on `index_url`."""
        sources = self.sources
        index_cutoffs = sources.index_cutoffs.get(get_index_key(index_url), {}) if index_url else {}
        uv_cutoff = (
            sources.package_cutoffs.get(name)
            or index_cutoffs.get(name)
            or index_cutoffs.get(ALL_PROJECTS)
            or self._parsed_exclude_newer
            or sources.cutoff
        )
        cutoffs = filter(None, (uv_cutoff, sources.pip_cutoff))
        return min((cutoff for cutoff in cutoffs if cutoff != NO_CUTOFF), default=None)
