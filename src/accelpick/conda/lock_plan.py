"""Comparing the conda packages of a lock with an environment, without solving."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from accelpick.compatibility.conda_builds import get_builds_by_family
from accelpick.conda.condarc import read_condarc
from accelpick.conda.context import CondaContext, has_conda_extra
from accelpick.config.options import Options
from accelpick.environment.conda_prefix import find_conda_program
from accelpick.guards import ReplacedGpuBuild
from accelpick.lockfile.model import Lock
from accelpick.models.conda_record import CondaRecord
from accelpick.redaction import expand_variables, strip_channel_credentials
from accelpick.urls import convert_to_url, is_url


def iter_replaced_gpu_builds(lock: Lock, context: CondaContext) -> Iterator[ReplacedGpuBuild]:
    """Yield the installed CUDA builds of the families that `lock` would change."""
    wheel_index = context.wheel_index
    platform = lock.machine_requirements.platform
    new_records = context.get_missing_records(lock.conda_records)
    new_builds = get_builds_by_family(new_records, platform, wheel_index=wheel_index)
    old_records = context.installed_records.values()
    old_builds = get_builds_by_family(old_records, platform, wheel_index=wheel_index)
    for lead, build in old_builds.items():
        if build.backend == "cuda" and lead in new_builds:
            yield ReplacedGpuBuild(lead, f"{lead}'s {build.variant} build")


def iter_downloadable_records(
    lock: Lock, options: Options, context: CondaContext
) -> Iterator[CondaRecord]:
    """Yield the conda records of `lock`, with mirrors or credentials added to their URLs."""
    configured_urls = _list_configured_channel_urls(lock, context)
    for record in lock.conda_records:
        channel_url, *path = expand_variables(record.url).rsplit("/", 2)
        download_url = _get_channel_download_url(channel_url, options, configured_urls)
        yield replace(record, url="/".join([download_url.rstrip("/"), *path]))


def _list_configured_channel_urls(lock: Lock, context: CondaContext) -> list[str]:
    """Return the channel URLs from conda's settings. Unlike a lock, they may have credentials."""
    if not has_conda_extra():
        return []
    condarc = read_condarc(find_conda_program(), context.conda_prefix.path, context.wheel_index)
    return [
        url
        for channel in (*condarc.channels, *lock.channels)
        for url in condarc.expand_channel(channel)
        if is_url(url)
    ]


def _get_channel_download_url(
    channel_url: str, options: Options, configured_urls: Sequence[str]
) -> str:
    """Return the mirror of `channel_url`, or else its configured URL that has credentials."""
    mirror_url = options.apply_mirrors(channel_url)
    if mirror_url != channel_url:
        return mirror_url
    for channel_name, mirror in options.mirrors.items():
        if channel_url.endswith(f"/{channel_name}"):
            return convert_to_url(mirror)
    for url in configured_urls:
        if url != channel_url and strip_channel_credentials(url) == channel_url:
            return url
    return channel_url
