"""The settings of pip or uv that apply to a request."""

from __future__ import annotations

import os
import shutil
from dataclasses import field, fields, replace
from pathlib import Path

from accelpick.config.build_settings import ALL_PROJECTS
from accelpick.config.options import Options, PrereleaseMode, Sources
from accelpick.config.pip_config import load_pip_config
from accelpick.errors import InputError
from accelpick.network.settings import NetworkSettings
from accelpick.value_classes import value_class
lazy from accelpick.config.uv_config import load_uv_config
lazy from accelpick.config.uv_files import ConfigFile

_INDEX_KEYS = ("constraint", "no-binary", "only-binary")

# These change how uv writes files, so uv does that when one of them is set.
UV_INSTALLATION_VARIABLES = ("UV_LINK_MODE", "UV_COMPILE_BYTECODE", "UV_NO_CACHE")


@value_class
class InstallerConfig:
    """The installer for packages from PyPI, and its settings."""

    installer: str  # "pip" or "uv".
    sources: Sources
    # Settings of pip's that also apply with uv, which does not read them itself.
    inherited_sources: Sources = field(default_factory=Sources)

    @property
    def merged_sources(self) -> Sources:
        return self.inherited_sources.merge_over(self.sources)


def select_installer(requested_installer: str | None) -> str:
    """Return "pip" or "uv"."""
    if requested_installer in (None, "conda"):  # conda's pip dependencies also need pip or uv.
        return "uv" if shutil.which("uv") else "pip"
    if requested_installer not in ("pip", "uv"):
        raise InputError(f"{requested_installer!r} is not an installer", "use pip, uv or conda")
    return requested_installer


def uses_builtin_installer(options: Options) -> bool:
    """Return True if accelpick links the wheels itself, in place of `options.installer`."""
    if options.requested_installer in ("pip", "uv"):
        return False
    return options.installer != "uv" or not any(map(os.environ.get, UV_INSTALLATION_VARIABLES))


def _get_inherited_indexes(
    pip_sources: Sources, uv_sources: Sources, prefix: Path | None, *, is_uv_requested: bool
) -> Sources:
    """Return the indexes in pip's settings that apply when uv is the installer.

    uv inherits pip's extra indexes and find-links, which may have private packages. Unless uv has
    a default index, it also inherits pip's. If it has one and `is_uv_requested`, it inherits none.
    """
    has_default_index = bool(uv_sources.index_url or uv_sources.no_default_index)
    if uv_sources.no_index or (has_default_index and is_uv_requested):
        return Sources()
    sources = Sources(
        extra_index_urls=pip_sources.extra_index_urls,
        find_links=pip_sources.find_links,
        first_index=uv_sources.first_index,
        has_uv_default_index=has_default_index,
    )
    if has_default_index:
        return sources
    if not (pip_sources.index_url or pip_sources.no_index):
        pip_sources = load_pip_config(prefix, read_default_files=False)
    # The constraints and formats that were chosen for an index stay with it.
    return replace(
        sources,
        index_url=pip_sources.index_url,
        no_index=pip_sources.no_index,
        constraint_files=pip_sources.constraint_files,
        only_binary=pip_sources.only_binary,
        no_binary=pip_sources.no_binary,
        prefer_binary=pip_sources.prefer_binary,
        pre=pip_sources.pre,
        origins={key: text for key, text in pip_sources.origins.items() if key in _INDEX_KEYS},
    )


def _get_inherited_sources(
    pip_sources: Sources, uv_sources: Sources, prefix: Path | None, *, is_uv_requested: bool
) -> Sources:
    """Return the part of pip's settings that applies when uv is the installer.

    uv is the default wherever it is on PATH, even for a user who has configured only pip. So
    unless `is_uv_requested`, every setting of pip's other than its indexes applies as it is.
    """
    sources = _get_inherited_indexes(
        pip_sources, uv_sources, prefix, is_uv_requested=is_uv_requested
    )
    if not is_uv_requested:
        sources = sources.merge_over(
            replace(pip_sources, index_url=None, extra_index_urls=(), find_links=(), no_index=False)
        )
    if uv_sources.prerelease_modes:  # pip's settings must not allow what uv's forbid.
        return replace(sources, pre=False, all_releases=())
    return sources


def _get_network_settings(sources: Sources) -> Sources:
    return Sources(**{item.name: getattr(sources, item.name) for item in fields(NetworkSettings)})


def load_installer_config(
    requested_installer: str | None, prefix: Path | None, uv_project: ConfigFile | None = None
) -> InstallerConfig:
    """Select the installer, and read its settings for the environment at `prefix`.

    `uv_project` is the [tool.uv] table of a script, or of a project other than the current one.
    """
    installer = select_installer(requested_installer)
    pip_sources = load_pip_config(prefix)
    if installer == "pip":
        return InstallerConfig(installer, pip_sources)
    uv_sources = load_uv_config(uv_project)
    is_uv_requested = requested_installer == "uv"
    inherited_sources = _get_inherited_sources(
        pip_sources, uv_sources, prefix, is_uv_requested=is_uv_requested
    )
    if is_uv_requested or uv_sources.first_match:
        default_modes = {ALL_PROJECTS: PrereleaseMode.IF_NECESSARY}  # pip's default differs.
        uv_sources = uv_sources.merge_over(Sources(prerelease_modes=default_modes))
    sources = _get_network_settings(pip_sources).merge_over(uv_sources)
    return InstallerConfig(installer, sources, inherited_sources)
