"""Upload cutoffs. Each is the last second that is allowed, in UTC, so that it compares as text."""

from __future__ import annotations

import re
lazy from datetime import UTC, date, datetime, time, timedelta

from accelpick.errors import InputError

NO_CUTOFF = "false"
_TIMESTAMP_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
_NUMBER = r"\d+(?:\.\d+)?"
_ISO_DURATION = (
    r"p(?:(?P<weeks>\d+)w)?(?:(?P<days>\d+)d)?"
    rf"(?:t(?:(?P<hours>{_NUMBER})h)?(?:(?P<minutes>{_NUMBER})m)?(?:(?P<seconds>{_NUMBER})s)?)?"
)
_FRIENDLY_DURATION = (
    r"(?:(?P<weeks>\d+) *(?:weeks?|wks?|w)[, ]*)?"
    r"(?:(?P<days>\d+) *(?:days?|d)[, ]*)?"
    rf"(?:(?P<hours>{_NUMBER}) *(?:hours?|hrs?|h)[, ]*)?"
    rf"(?:(?P<minutes>{_NUMBER}) *(?:minutes?|mins?|m)[, ]*)?"
    rf"(?:(?P<seconds>{_NUMBER}) *(?:seconds?|secs?|s))?(?: *ago)?"
)


def _parse_duration(text: str) -> timedelta | None:
    """Return the length of `text`, such as "P7D" or "1 week", or None if it is no duration."""
    for pattern in (_ISO_DURATION, _FRIENDLY_DURATION):
        match = re.fullmatch(pattern, text.lower().lstrip("+-"))
        if match and any(match.groups()):
            return timedelta(**{unit: float(size) for unit, size in match.groupdict("0").items()})
    return None


def parse_cutoff(text: str, *, is_inclusive: bool = False, is_date_included: bool = True) -> str:
    """Return the cutoff that the date, timestamp or duration `text` denotes, or `NO_CUTOFF`.

    With `is_inclusive`, a file that was uploaded at that timestamp is allowed. `is_date_included`
    says whether a date stands for the end of that local day, as in uv, or its start, as in pip.
    """
    if text == NO_CUTOFF:
        return NO_CUTOFF
    try:
        duration = _parse_duration(text.strip())
        if duration is not None:
            timestamp = datetime.now(UTC) - duration
        elif is_date_included and len(text) <= len("2000-01-01"):
            timestamp = datetime.combine(date.fromisoformat(text), time.max)
        else:
            timestamp = datetime.fromisoformat(text)
        if not is_inclusive:
            timestamp -= timedelta(microseconds=1)
        return timestamp.astimezone(UTC).isoformat(timespec="seconds").removesuffix("+00:00")
    except ValueError, OverflowError:
        hint = "write it like 2026-12-31, 2026-12-31T18:00:00Z or P7D"
        raise InputError(f"{text} is not a date or a duration", hint) from None


def format_exclusive_timestamp(cutoff: str) -> str:
    """Return the value of pip's or uv's flag that allows the same files as `cutoff`."""
    return (datetime.fromisoformat(cutoff) + timedelta(seconds=1)).strftime(_TIMESTAMP_FORMAT)
