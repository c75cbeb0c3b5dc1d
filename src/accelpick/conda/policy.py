"""Refusing what the settings of conda and mamba forbid, and the settings that cannot be applied."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

lazy from rattler.exceptions import InvalidMatchSpecError

from accelpick.conda.channel_settings import format_channel_key
from accelpick.conda.condarc import Condarc, split_spec_channel
from accelpick.conda.context import require_conda_extra
from accelpick.conda.parameters import PARAMETERS, Treatment
from accelpick.conda.settings_files import is_mamba_program
from accelpick.config.requirements_file import read_text
from accelpick.errors import InputError
from accelpick.models.conda_record import CondaRecord, redact_channel_url
lazy from accelpick.conda.rattler_records import matches_conda_spec


@dataclass(frozen=True)
class Pin:
    """A match `spec` that limits a package, and the `setting` that has it, with its file."""

    spec: str
    setting: str


def require_supported_settings(condarc: Condarc, program: str | None, *, is_solving: bool) -> None:
    """Raise an `InputError` for the first setting that neither accelpick nor `program` applies."""
    treatments = {Treatment.REFUSED}
    if is_solving:
        treatments.add(Treatment.REFUSED_WHEN_SOLVING)
    if is_mamba_program(program):
        treatments.add(Treatment.REQUIRES_CONDA)
    for name, setting in condarc.settings.items():
        parameter = PARAMETERS[name]
        if parameter.treatment not in treatments:
            continue
        value = setting.value
        if isinstance(value, list):
            value = ",".join(value)
        if isinstance(value, str):
            value = value.lower()
        if value in ("", {}, *parameter.accepted_values):
            continue
        if parameter.treatment is Treatment.REQUIRES_CONDA:
            hint = "name conda in CONDA_EXE, and unset MAMBA_EXE"
            raise InputError(f"mamba cannot enforce conda's setting {setting}", hint)
        hint = "remove the setting, or run the conda program yourself"
        raise InputError(f"accelpick cannot apply conda's setting {setting}", hint)


def require_channel_allowed(condarc: Condarc, url: str, original_urls: Iterable[str] = ()) -> None:
    """Raise an `InputError` if the allow or deny list forbids the channel at `url`."""
    if name := condarc.find_forbidding_list(url, original_urls):
        channel = redact_channel_url(url).rstrip("/")
        message = f"the channel {channel} is forbidden by conda's setting {condarc.settings[name]}"
        raise InputError(message, "use another channel")


def require_no_channel_settings(condarc: Condarc, url: str) -> None:
    """Raise an `InputError` if `channel_settings` configures the channel at `url`."""
    key = format_channel_key(url)
    for entry in condarc.channel_settings:
        pattern = entry.get("channel")
        if not pattern or entry.keys() == {"channel"}:
            continue
        patterns = [pattern] if "*" in pattern else condarc.list_all_urls(pattern)
        if any(
            fnmatchcase(path, format_channel_key(item))
            for item in patterns
            for path in (key, f"{key}/")
        ):
            raise InputError(
                f"accelpick cannot apply conda's setting {condarc.settings['channel_settings']}",
                f"put the credentials of {redact_channel_url(url)} in its URL instead",
            )


def require_subdir_allowed(condarc: Condarc, subdir: str) -> None:
    """Raise an `InputError` if the setting `subdir` is not the `subdir` of the machine."""
    if condarc.subdir not in ("", subdir):
        message = f"conda's setting {condarc.settings['subdir']} is not this machine's {subdir}"
        raise InputError(message, "remove the setting, or describe the machine with --platform")


def iter_pins(condarc: Condarc, prefix: Path | None) -> Iterator[Pin]:
    """Yield the pins in the conda-meta/pinned file of `prefix`, and then those of `condarc`."""
    if condarc.ignore_pinned:
        return
    path = prefix / "conda-meta" / "pinned" if prefix else None
    if path and path.is_file():
        for line in read_text(path).splitlines():
            if spec := line.partition("#")[0].strip():
                yield Pin(spec, f"the file {path}")
    for spec in condarc.pinned_packages:
        yield Pin(spec.strip(), f"conda's setting {condarc.settings['pinned_packages']}")


def get_record_channel(record: CondaRecord) -> str:
    return record.url.rsplit("/", 2)[0]


def _match_record(spec: str, record: CondaRecord, condarc: Condarc, setting: str) -> bool | None:
    """Return whether `record` satisfies the `spec` of `setting`, or None if it has another name."""
    channel, remainder = split_spec_channel(spec)
    name_pattern = re.split(r"[^\w.*-]", remainder, maxsplit=1)[0]
    if not fnmatchcase(record.name, name_pattern.lower()):
        return None
    if channel:
        keys = map(format_channel_key, condarc.list_all_urls(channel))
        if format_channel_key(get_record_channel(record)) not in keys:
            return False
    require_conda_extra()
    try:
        return matches_conda_spec(record.name + remainder.removeprefix(name_pattern), record)
    except InvalidMatchSpecError:
        raise InputError(redact_channel_url(f"{spec!r} of {setting} is no match spec")) from None


def require_packages_allowed(condarc: Condarc, records: Sequence[CondaRecord]) -> None:
    """Raise an `InputError` if `disallowed_packages` has one of the `records` to install."""
    for spec in condarc.disallowed_packages:
        setting = f"conda's setting {condarc.settings['disallowed_packages']}"
        for record in records:
            if _match_record(spec, record, condarc, setting):
                raise InputError(f"{record.name} {record.version} is forbidden by {setting}")


def require_pins_satisfied(
    condarc: Condarc, prefix: Path | None, records: Sequence[CondaRecord]
) -> None:
    """Raise an `InputError` if one of the `records` to install conflicts with a pin."""
    for pin in iter_pins(condarc, prefix):
        for record in records:
            if _match_record(pin.spec, record, condarc, pin.setting) is False:
                message = f"{record.name} {record.version} conflicts with the pin {pin.spec}"
                raise InputError(redact_channel_url(f"{message} of {pin.setting}"))


def require_changes_allowed(
    condarc: Condarc, changes_by_parameter: Mapping[str, Sequence[str]]
) -> None:
    """Raise an `InputError` for a parameter that is set to forbid one of its listed changes."""
    defaults = Condarc()
    for name, changes in changes_by_parameter.items():
        if changes and getattr(condarc, name) != getattr(defaults, name):
            setting = condarc.settings[name]
            raise InputError(f"the plan would {changes[0]}, against conda's setting {setting}")
