"""The values of an installer's settings, each with the file or the variable that it came from."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from accelpick.config.known_settings import Classification, Treatment
from accelpick.config.policy import RefusedSetting
from accelpick.errors import InputError
from accelpick.strings import is_true

_FALSE_TEXTS = ("0", "false", "no", "off", "n", "f")
_MAXIMUM_TIMEOUT_SECONDS = 2**31 - 1  # A socket accepts no more on every platform.


class Setting(NamedTuple):
    """One value of the setting `key`."""

    key: str
    value: Any  # The text of a variable or of pip's file, or a TOML value.
    origin: str  # For messages, such as "uv's offline in /etc/uv/uv.toml".
    classification: Classification
    file: Path | None = None

    @property
    def is_from_variable(self) -> bool:
        return self.file is None

    @property
    def directory(self) -> Path:
        """The base of a relative path in `value`, as uv defines it."""
        return self.file.parent if self.file else Path()

    @contextmanager
    def report_invalid_value(self) -> Iterator[None]:
        """Convert an error in interpreting `value` to an InputError that names the setting."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.origin} is invalid: {error}", error.hint) from None
        except AttributeError, KeyError, TypeError, ValueError:
            raise InputError(f"{self.origin} does not have the documented form") from None


def parse_boolean(value: object) -> bool:
    """Return `value`, which is a TOML boolean or the text of one."""
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and (is_true(value) or _is_false(value)):
        return is_true(value)
    raise InputError("it must be true or false")


def parse_string(value: object) -> str:
    if not isinstance(value, str):
        raise InputError("it must be a string")
    return value


def parse_timeout(text: str) -> float:
    seconds = float(text)
    if not 0 <= seconds <= _MAXIMUM_TIMEOUT_SECONDS:
        raise InputError(f"it must be from 0 to {_MAXIMUM_TIMEOUT_SECONDS} seconds")
    return seconds


def parse_list(value: object) -> list[Any]:
    """Return the items of `value`, which is a TOML array or a text with whitespace between them."""
    if isinstance(value, str):
        return value.split()
    if not isinstance(value, list):
        raise InputError("it must be a list")
    return value


def parse_choice(value: object, choices: Iterable[str]) -> str:
    if not (isinstance(value, str) and value in choices):
        raise InputError(f"it must be one of {', '.join(choices)}")
    return value


def _is_false(value: object) -> bool:
    return not value or str(value).strip().lower() in _FALSE_TEXTS


def _is_refused(setting: Setting) -> bool:
    if refused_values := setting.classification.refused_values:
        return not set(re.findall(r"[\w-]+", str(setting.value))).isdisjoint(refused_values)
    return not _is_false(setting.value)


class SettingValues:
    """The `settings` of one installer, from the highest priority to the lowest."""

    def __init__(self, settings: Iterable[Setting]) -> None:
        self._settings_by_key: dict[str, list[Setting]] = {}
        for setting in settings:
            self._settings_by_key.setdefault(setting.key, []).append(setting)

    def list_settings(self, key: str) -> list[Setting]:
        return self._settings_by_key.get(key, [])

    def get_value[T](self, key: str, parse: Callable[[Any], T]) -> T | None:
        """Return the result of `parse` for the value of `key` that has the highest priority."""
        for setting in self.list_settings(key):
            with setting.report_invalid_value():
                return parse(setting.value)
        return None

    def get_string(self, key: str) -> str | None:
        return self.get_value(key, parse_string)

    def is_enabled(self, key: str) -> bool:
        return bool(self.get_value(key, parse_boolean))

    def list_items[T](self, key: str, parse: Callable[[Any], T]) -> list[T]:
        """Return the result of `parse` for each item of every value of the list `key`."""
        items: list[T] = []
        for setting in self.list_settings(key):
            with setting.report_invalid_value():
                items += map(parse, parse_list(setting.value))
        return items

    def list_strings(self, key: str) -> list[str]:
        return self.list_items(key, parse_string)

    def list_tables[T](self, key: str, parse: Callable[[Mapping[str, Any]], T]) -> list[T]:
        """Return the result of `parse` for every value of the table `key`."""
        tables = []
        for setting in self.list_settings(key):
            with setting.report_invalid_value():
                tables.append(parse(setting.value))
        return tables

    def _list_effective_settings(self, *treatments: Treatment) -> list[Setting]:
        settings = (values[0] for values in self._settings_by_key.values())
        return [setting for setting in settings if setting.classification.treatment in treatments]

    def get_origins(self) -> dict[str, str]:
        """Return the origin of each setting that is applied, by key."""
        settings = self._list_effective_settings(Treatment.APPLIED, Treatment.RESTRICTION)
        return {setting.key: setting.origin for setting in settings if not _is_false(setting.value)}

    def list_restrictions(self) -> list[str]:
        """Return the origin of each setting that can leave a request without a solution."""
        settings = self._list_effective_settings(Treatment.RESTRICTION)
        return [setting.origin for setting in settings if not _is_false(setting.value)]

    def list_refusals(self, treatment: Treatment) -> list[RefusedSetting]:
        """Return the settings with `treatment`, except those whose value has no effect."""
        return [
            RefusedSetting(setting.key, setting.origin, setting.classification.reason)
            for setting in self._list_effective_settings(treatment)
            if _is_refused(setting)
        ]
