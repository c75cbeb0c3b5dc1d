"""Validators for parsed TOML and JSON, derived from the types in `wheel_index.tables`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date
from functools import cache
from types import NoneType
from typing import (
    Any,
    Literal,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from accelpick.machine.model import ALL_BACKENDS
from accelpick.models.symbols import decode_symbols
from accelpick.wheel_index.tables import formats

# Takes a value and its location, such as "builds[0].cuda", and yields a message for each error.
type Validator = Callable[[Any, str], Iterator[str]]

_DOTTED_VERSION_PATTERN = r"\d+(\.\d+)*"
_TYPE_DESCRIPTIONS = {bool: "true or false", int: "a whole number", str: "text"}


def _make_type_validator(expected_type: type) -> Validator:
    def validate_type(value: Any, location: str) -> Iterator[str]:
        if type(value) is not expected_type:
            yield f"{location} must be {_TYPE_DESCRIPTIONS.get(expected_type, 'a number')}"

    return validate_type


def _make_pattern_validator(pattern: str) -> Validator:
    def validate_pattern(value: Any, location: str) -> Iterator[str]:
        if not (isinstance(value, str) and re.fullmatch(pattern, value)):
            yield f"{location} cannot be {value!r}"

    return validate_pattern


def _make_function_validator(check: Callable[[Any], object]) -> Validator:
    """Return a validator that reports the exception which `check` raises for a value."""

    def validate_with_function(value: Any, location: str) -> Iterator[str]:
        try:
            check(value)
        except (ValueError, SyntaxError, re.error) as error:
            yield f"{location} is not valid: {str(error).splitlines()[0]}"

    return validate_with_function


def _make_parser_validator(parse: Callable[[str], object]) -> Validator:
    """Return a validator for the strings that `parse` accepts."""

    def check_string(value: Any) -> None:
        if not isinstance(value, str):
            raise ValueError("it must be text")
        parse(value)

    return _make_function_validator(check_string)


def _make_union_validator(validators: Iterable[Validator]) -> Validator:
    """Return a validator for the values that any of `validators` accepts."""
    alternatives = list(validators)

    def validate_union(value: Any, location: str) -> Iterator[str]:
        if all(any(validate(value, location)) for validate in alternatives):
            yield f"{location} is not valid: it is of the wrong type"

    return validate_union


def _make_optional_validator(validate: Validator) -> Validator:
    def validate_optional(value: Any, location: str) -> Iterator[str]:
        if value is not None:
            yield from validate(value, location)

    return validate_optional


def _make_list_validator(validate_item: Validator) -> Validator:
    def validate_list(value: Any, location: str) -> Iterator[str]:
        if not isinstance(value, list):
            yield f"{location} must be a list"
            return
        for index, item in enumerate(value):
            yield from validate_item(item, f"{location}[{index}]")

    return validate_list


def _make_table_validator(
    validators: Mapping[str, Validator], fallback: Validator | None = None
) -> Validator:
    """Return a validator for a table. A key not in `validators` uses `fallback`, or is an error."""

    def validate_table(value: Any, location: str) -> Iterator[str]:
        if not isinstance(value, dict):
            yield f"{location or 'it'} must be a table"
            return
        for key, item in value.items():
            item_location = f"{location}.{key}".lstrip(".")
            if validate_item := validators.get(key, fallback):
                yield from validate_item(item, item_location)
            else:
                yield f"{item_location} is not a key; there are {', '.join(sorted(validators))}"

    return validate_table


def _check_file_pattern_pairs(value: Any) -> None:
    if not (isinstance(value, list) and len(value) % 2 == 0 and {*map(type, value)} == {str}):
        raise ValueError("it must be a file's name and a regular expression, or several")
    for pattern in value[1::2]:
        re.compile(pattern)


def _check_single_group_regex(value: Any) -> None:
    if not (isinstance(value, str) and re.compile(value).groups == 1):
        raise ValueError("it must be a regular expression with one group")


def _parse_requirement_template(template: str) -> Requirement:
    """Parse `template` with a number in place of each placeholder."""
    return Requirement(re.sub(r"\{[\w:]+\}", "1", template))


_VALIDATOR_BY_FORMAT: Mapping[object, Validator] = {
    formats.BackendName: _make_pattern_validator("|".join(ALL_BACKENDS)),
    formats.CauseEntry: _make_pattern_validator(r"([\w -]+: )?[a-z-]+"),
    formats.CauseName: _make_pattern_validator(r"[a-z-]+"),
    formats.CondaName: _make_pattern_validator(r"\w[\w.-]*"),
    formats.CudaTargets: _make_pattern_validator(r"(\d\d+[af]?( \d\d+[af]?)*)?"),
    formats.DottedVersion: _make_pattern_validator(_DOTTED_VERSION_PATTERN),
    formats.DottedVersionTemplate: _make_pattern_validator(
        _DOTTED_VERSION_PATTERN + r"|[\w.]*\{[\w:]+\}[\w.]*"
    ),
    formats.EncodedSymbols: _make_parser_validator(decode_symbols),
    formats.EnvironmentValue: _make_pattern_validator(r"[\w.+:,;/= {}-]*"),
    formats.FilePatternPairs: _make_function_validator(_check_file_pattern_pairs),
    formats.GfxTargets: _make_pattern_validator(r"([\da-f]{3,4}( [\da-f]{3,4})*)?"),
    formats.HeaderPath: _make_pattern_validator(r"[\w/.]+"),
    formats.IsoDate: _make_parser_validator(date.fromisoformat),
    formats.LowerCaseKeyword: _make_pattern_validator(r"[^A-Z]{3,}"),
    formats.PythonSource: _make_parser_validator(lambda source: compile(source, "check", "exec")),
    formats.PythonTags: _make_pattern_validator(r"[\w.]+-[\w.]+( [\w.]+-[\w.]+)*"),
    formats.Regex: _make_parser_validator(re.compile),
    formats.RequirementTemplate: _make_parser_validator(_parse_requirement_template),
    formats.SingleGroupRegex: _make_function_validator(_check_single_group_regex),
    formats.SpecifierText: _make_parser_validator(SpecifierSet),
    formats.VariantTemplate: _make_pattern_validator(r"[\w.{}:-]+"),
    formats.VersionText: _make_parser_validator(Version),
}


@cache
def derive_validator(annotation: Any) -> Validator:
    """Return a validator for values of the type `annotation`.

    It does not require any key of a TypedDict, because a file of an overlay may omit all of them.
    """
    if annotation in _VALIDATOR_BY_FORMAT:
        return _VALIDATOR_BY_FORMAT[annotation]
    if isinstance(annotation, TypeAliasType):
        return derive_validator(annotation.__value__)
    if is_typeddict(annotation):
        hints = get_type_hints(annotation)
        return _make_table_validator({key: derive_validator(hint) for key, hint in hints.items()})
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is dict:
        return _make_table_validator({}, derive_validator(arguments[1]))
    if origin is list:
        return _make_list_validator(derive_validator(arguments[0]))
    if origin is Literal:
        return _make_pattern_validator("|".join(map(re.escape, arguments)))
    if origin is Union and arguments[1:] == (NoneType,):
        return _make_optional_validator(derive_validator(arguments[0]))
    if origin is Union:
        return _make_union_validator(map(derive_validator, arguments))
    return _make_type_validator(annotation)


def infer_validator(example: Any) -> Validator:
    """Return a validator for values that have the structure of `example`.

    A table may have additional keys, whose values must resemble one of its existing values.
    """
    if isinstance(example, dict):
        validators = {key: infer_validator(item) for key, item in example.items()}
        return _make_table_validator(validators, _make_union_validator(validators.values()))
    if isinstance(example, list):
        return _make_list_validator(_make_union_validator(map(infer_validator, example)))
    if isinstance(example, str) and re.fullmatch(r"\d+(\.\d+)+", example):
        return _VALIDATOR_BY_FORMAT[formats.DottedVersion]
    return _make_type_validator(type(example))
