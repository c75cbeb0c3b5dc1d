"""Converting frozen values to JSON and back. Every field is included, so none can be forgotten.

Unlike unpickling, decoding imports nothing, and constructs only the classes that its caller lists.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import PurePath
from typing import Any

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.version import Version

_SCALAR_TYPES = frozenset([str, int, float, bool, type(None)])
_COLLECTION_TYPES = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}
_REFERENCE_TAG = "&"


class UnsupportedValueError(ValueError):
    """A value has a type that cannot be encoded."""


class ValueCodec:
    """Encodes scalars, collections, and the dataclasses, named tuples and enums in `classes`.

    An object in `references` is encoded as its name, and is decoded as the object of that name.
    If `classes` is None, more types are accepted, but the text can only be compared or hashed.
    """

    def __init__(self, classes: Collection[type] | None, references: Mapping[str, object]) -> None:
        self._classes = classes
        self._references = references
        self._reference_names = {id(value): name for name, value in references.items()}

    def encode_value(self, value: object) -> str:
        """Return `value` as JSON with one scalar on each line, or raise UnsupportedValueError."""
        return json.dumps(self._convert_value(value), indent=0, ensure_ascii=False)

    def decode_value(self, text: str) -> Any:
        """Return the value that `encode_value` has turned into `text`, or raise ValueError."""
        constructors: dict[str, Callable[[Any], object]] = {
            _REFERENCE_TAG: self._references.__getitem__,
            **_COLLECTION_TYPES,
            **{cls.__name__: _create_constructor(cls) for cls in self._classes or ()},
        }

        def construct_value(pairs: list[tuple[str, Any]]) -> object:
            ((tag, content),) = pairs
            return constructors[tag](content)

        try:
            return json.loads(text, object_pairs_hook=construct_value)
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"invalid encoded value: {error!r}") from None

    def _convert_value(self, value: Any) -> object:
        """Return `value` as a scalar, a list, or a dictionary from its tag to its content."""
        cls, convert = type(value), self._convert_value
        if cls in _SCALAR_TYPES:
            return value
        if id(value) in self._reference_names:
            return {_REFERENCE_TAG: self._reference_names[id(value)]}
        if cls is list:
            return list(map(convert, value))
        if cls is dict:
            return {"dict": [list(map(convert, item)) for item in value.items()]}
        if cls is tuple:
            return {"tuple": list(map(convert, value))}
        if cls in (set, frozenset):
            return {cls.__name__: sorted(map(convert, value), key=repr)}
        if self._classes is None or cls in self._classes:
            return {cls.__name__: self._convert_instance(value)}
        raise UnsupportedValueError(f"{cls.__name__} is not among the classes of the codec")

    def _convert_instance(self, value: Any) -> object:
        cls = type(value)
        if isinstance(value, Enum):
            return value.name
        if isinstance(value, tuple):
            return list(map(self._convert_value, value))
        if is_dataclass(cls):
            return [self._convert_value(getattr(value, field.name)) for field in fields(cls)]
        if isinstance(value, (PurePath, Version, SpecifierSet, Marker)):
            return repr(value)
        raise UnsupportedValueError(f"cannot encode an instance of {cls.__name__}")


def _create_constructor(cls: type[Any]) -> Callable[[Any], object]:
    """Return the inverse of `ValueCodec._convert_instance` for `cls`."""
    if issubclass(cls, Enum):
        return cls.__members__.__getitem__
    if issubclass(cls, tuple):
        return lambda values: cls(*values)
    names = [field.name for field in fields(cls)]
    return lambda values: cls(**dict(zip(names, values, strict=True)))
