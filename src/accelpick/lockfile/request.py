"""Conversion between the arguments of a command and the `RecordedRequest` of a lock."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from accelpick.config.inputs import Inputs
from accelpick.config.options import Options, Sources
from accelpick.config.requirements import InputRequirement, parse_input_requirement
from accelpick.config.requirements_file import is_remote_file
from accelpick.errors import InputError
from accelpick.lockfile.recorded_request import RecordedRequest
from accelpick.lockfile.url_sanitizer import format_location, format_relative_path, sanitize_url
from accelpick.redaction import expand_variables
from accelpick.urls import convert_to_url, get_local_path, is_relative_location
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.models.conda_record import redact_channel_url
lazy from accelpick.resolution.retarget import is_hardware_specific

# A conda request writes these keys after those of its pip part.
_CONDA_KEY_ORDER = ("conda", "conda-requested", "channels", "override-channels", "retarget")


@value_class
class RestoredRequest:
    """The arguments with which a recorded request is resolved again."""

    requirements: Sequence[str]
    options: Options


def record_request(
    requirements: Sequence[str],
    options: Options,
    inputs: Inputs,
    directory: Path,
    *,
    wheel_index: WheelIndex,
) -> RecordedRequest:
    """Return the request to record in a lock in `directory`.

    `options` are as the user gave them. `inputs` has what files and configuration add to them.
    """
    sources = options.sources
    has_requirement_files = bool(options.requirement_files or options.groups)
    expanded_requirements = inputs.requirements if has_requirement_files else ()
    editables = [parse_input_requirement(text, editable=True) for text in options.editables]
    # Without a hardware-specific requirement, `retarget` only applies to the previous lock.
    retarget = options.retarget and any(
        is_hardware_specific(requirement, wheel_index=wheel_index)
        for requirement in (*inputs.requirements, *inputs.constraints)
    )
    return RecordedRequest(
        requirements=_record_requirements(map(parse_input_requirement, requirements), directory),
        editables=_record_requirements(editables, directory),
        requirement_files=_deduplicate_strings(
            _record_path(path, directory) for path in options.requirement_files
        ),
        constraint_files=_deduplicate_strings(
            _record_path(path, directory) for path in sources.constraint_files
        ),
        constraints=_record_requirements(
            map(parse_input_requirement, sources.constraints), directory
        ),
        groups=_deduplicate_strings(
            _record_group(group, options, directory) for group in options.groups
        ),
        extras=_deduplicate_strings(options.extras),
        backends=_deduplicate_strings(options.backends),
        pypi_only=options.pypi_only,
        nightly=options.nightly,
        allowed_indexes=_deduplicate_strings(options.allowed_indexes),
        exclude_newer=options.exclude_newer,
        retarget=retarget,
        no_index=sources.no_index,
        no_sources=_deduplicate_strings(sources.no_sources),
        pre=sources.pre,
        only_binary=_deduplicate_strings(sources.only_binary),
        no_binary=_deduplicate_strings(sources.no_binary),
        prefer_binary=sources.prefer_binary,
        index_url=_record_location(sources.index_url, directory) if sources.index_url else None,
        extra_index_urls=_deduplicate_strings(
            _record_location(url, directory) for url in sources.extra_index_urls
        ),
        find_links=_deduplicate_strings(
            _record_location(url, directory) for url in sources.find_links
        ),
        mirrors={
            sanitize_url(source): _record_location(mirror, directory)
            for source, mirror in sorted(options.mirrors.items())
        },
        wheel_index_path=_record_overlay_path(wheel_index, directory),
        expanded_requirements=_record_requirements(expanded_requirements, directory),
    )


def record_conda_request(
    pip_request: RecordedRequest,
    specs: Sequence[str],
    options: Options,
    expanded_specs: Sequence[str],
    directory: Path,
) -> RecordedRequest:
    """Return `pip_request` with the conda arguments added, for a lock in `directory`.

    `specs` were given as arguments, and `expanded_specs` include those that were read from files.
    """
    has_files = bool(options.requirement_files)
    return replace(
        pip_request,
        conda_specs=tuple(map(redact_channel_url, specs)),
        expanded_conda_specs=tuple(expanded_specs) if has_files else (),
        channels=tuple(_record_channel(channel, directory) for channel in options.channels),
        override_channels=options.override_channels,
        retarget=pip_request.retarget or (options.retarget and has_files),
        key_order=(*pip_request.to_table(), *_CONDA_KEY_ORDER),
    )


def _deduplicate_strings(strings: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(strings))


def _record_requirements(
    requirements: Iterable[InputRequirement], directory: Path
) -> tuple[str, ...]:
    texts = []
    for requirement in requirements:
        start = directory if requirement.is_relative_path else None
        texts.append(requirement.to_string(partial(format_location, start=start)))
    return _deduplicate_strings(texts)


def _record_location(location: str, directory: Path) -> str:
    start = directory if is_relative_location(location) else None
    return format_location(convert_to_url(location), start)


def _record_path(location: str, directory: Path) -> str:
    if is_remote_file(location):
        return _record_location(location, directory)
    path = get_local_path(location) or Path(location).expanduser()
    return format_relative_path(path, directory)


def _record_group(group: str, options: Options, directory: Path) -> str:
    """Return `group` as FILE:NAME, or as NAME if it belongs to a requirement file in `options`."""
    path, _, name = group.rpartition(":")
    if not path and any(file.endswith(".toml") for file in options.requirement_files):
        return name
    return f"{_record_path(path or 'pyproject.toml', directory)}:{name}"


def _record_channel(channel: str, directory: Path) -> str:
    if channel.startswith("."):
        return format_location(convert_to_url(channel), directory)
    return sanitize_url(channel) if "://" in channel else channel


def _record_overlay_path(wheel_index: WheelIndex, directory: Path) -> str | None:
    """Return the path of the wheel-index overlay, if it contains rules.

    An overlay that only has newer release records does not change the resolution, because those
    releases are read from the index anyway.
    """
    overlay_directory = wheel_index.overlay_directory
    if overlay_directory and any(overlay_directory.rglob("*.toml")):
        return format_relative_path(overlay_directory, directory)
    return None


def restore_request(request: RecordedRequest, options: Options, directory: Path) -> RestoredRequest:
    """Return the `request` of a lock in `directory`, overridden by whatever `options` sets."""
    if request.invalid_values:
        key, value = next(iter(request.invalid_values.items()))
        reason = f"{key.replace('-', '_')} cannot be {value!r}"
        raise InputError(f"the lock's record of its inputs is damaged: {reason}")
    sources = _restore_sources(request, directory)
    mirrors = {
        source: _restore_location(mirror, directory) for source, mirror in request.mirrors.items()
    }
    groups = [
        _restore_path(group, directory) if ":" in group else group for group in request.groups
    ]
    channels = [_restore_channel(channel, directory) for channel in request.channels]
    requirements = [spec.strip() for spec in request.conda_specs]
    requirements += _restore_requirements(request.requirements, directory)
    restored_options = replace(
        options,
        channels=options.channels or channels,
        override_channels=options.override_channels or request.override_channels,
        requirement_files=[_restore_path(path, directory) for path in request.requirement_files],
        editables=_restore_requirements(request.editables, directory, editable=True),
        groups=options.groups or groups,
        sources=options.sources.merge_over(sources),
        mirrors=mirrors | dict(options.mirrors),
        extras=options.extras or request.extras,
        backends=options.backends or request.backends,
        pypi_only=options.pypi_only or request.pypi_only,
        nightly=options.nightly or request.nightly,
        allowed_indexes=options.allowed_indexes or request.allowed_indexes,
        exclude_newer=options.exclude_newer or request.exclude_newer,
        retarget=options.retarget or request.retarget,
    )
    return RestoredRequest(requirements, restored_options)


def _restore_sources(request: RecordedRequest, directory: Path) -> Sources:
    return Sources(
        index_url=_restore_location(request.index_url, directory) if request.index_url else None,
        extra_index_urls=[_restore_location(url, directory) for url in request.extra_index_urls],
        find_links=[_restore_location(url, directory) for url in request.find_links],
        no_index=request.no_index,
        constraint_files=[_restore_path(path, directory) for path in request.constraint_files],
        constraints=_restore_requirements(request.constraints, directory),
        only_binary=request.only_binary,
        no_binary=request.no_binary,
        prefer_binary=request.prefer_binary,
        no_sources=request.no_sources,
        pre=request.pre,
    )


def _restore_requirements(
    texts: Iterable[str], directory: Path, *, editable: bool = False
) -> list[str]:
    """Return `texts` with variables expanded, and paths rebased from `directory` to the cwd."""
    restored_texts = []
    for text in map(expand_variables, texts):
        requirement = parse_input_requirement(text, editable=editable, base=directory)
        if requirement.is_relative_path:
            restored_texts.append(requirement.to_string(partial(format_location, start=Path())))
        else:
            restored_texts.append(requirement.to_string(str))
    return restored_texts


def _restore_path(path: str, directory: Path) -> str:
    return expand_variables(path) if is_remote_file(path) else os.path.normpath(directory / path)


def _restore_location(location: str, directory: Path) -> str:
    if is_relative_location(location):
        if path := get_local_path(convert_to_url(location, directory)):
            return os.path.relpath(path)
    return expand_variables(location)


def _restore_channel(channel: str, directory: Path) -> str:
    if channel.startswith("."):
        return os.path.join(os.curdir, _restore_location(channel, directory))
    return expand_variables(channel)
