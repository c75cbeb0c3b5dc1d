"""The flags of pip and uv for settings that the installer's own configuration lacks."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from accelpick.config.build_settings import ALL_PROJECTS
from accelpick.config.options import Sources
from accelpick.config.selections import NO_PROJECTS
from accelpick.redaction import redact_setting
lazy from accelpick.config.cutoffs import format_exclusive_timestamp


def iter_selection_flags(sources: Sources, *fields: str) -> Iterator[str]:
    """Yield the flags for the `fields` of `sources`, in an order in which none cancels another."""
    pairs = [(field, name) for field in fields for name in getattr(sources, field)]
    pairs.sort(key=lambda pair: (pair[1] != NO_PROJECTS, pair[1] != ALL_PROJECTS))
    for field, name in pairs:
        yield from (f"--{field.replace('_', '-')}", name)


def _iter_uv_prerelease_flags(sources: Sources) -> Iterator[str]:
    for names, mode in ((sources.all_releases, "allow"), (sources.only_final, "disallow")):
        for name in names:
            if name == ALL_PROJECTS and not sources.pre:
                yield from ("--prerelease", mode)
            elif name not in (ALL_PROJECTS, NO_PROJECTS):
                yield from ("--prerelease-package", f"{name}={mode}")


def iter_setting_flags(
    sources: Sources, installer_name: str, *, redact_url: Callable[[str], str]
) -> Iterator[str]:
    """Yield the flags for those settings in `sources` that accelpick has no flag for."""
    is_uv = installer_name == "uv"
    if is_uv:
        yield from _iter_uv_prerelease_flags(sources)
    elif not sources.pre:  # pip rejects them together.
        yield from iter_selection_flags(sources, "all_releases", "only_final")
    if sources.pip_cutoff:
        yield "--exclude-newer" if is_uv else "--uploaded-prior-to"
        yield format_exclusive_timestamp(sources.pip_cutoff)
    for file in sources.build.constraint_files:
        yield from ("--build-constraint", redact_url(file))
    for key, value in sources.build.requested_config_settings:
        yield f"--config-settings={key}={redact_setting(value)}"
    if ALL_PROJECTS in sources.build.no_isolation:
        yield "--no-build-isolation"
    if sources.modifiers.no_deps:
        yield "--no-deps"
