"""Immutable dataclasses that are cheap to define.

`dataclass` compiles every method of a class at import time, which is a fifth of a quick command.
Here it compiles only `__init__`, and the other methods are closures over the names of the fields.
"""

from collections.abc import Callable, Sequence
from dataclasses import FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from reprlib import recursive_repr
from typing import Any, dataclass_transform, overload


@recursive_repr()
def _format_instance(self: Any) -> str:
    values = (f"{item.name}={getattr(self, item.name)!r}" for item in fields(self) if item.repr)
    return f"{type(self).__qualname__}({', '.join(values)})"


def _create_comparison_methods(cls: Any) -> dict[str, Callable[..., object]]:
    get_compared = attrgetter("__class__", *(item.name for item in fields(cls) if item.compare))
    hashed_names = [
        item.name for item in fields(cls) if (item.compare if item.hash is None else item.hash)
    ]
    get_hashed = attrgetter(*hashed_names or ["__class__"])

    def compare_instances(self: object, other: object) -> object:
        if type(other) is not type(self):
            return NotImplemented
        return get_compared(self) == get_compared(other)

    return {"__eq__": compare_instances, "__hash__": lambda self: hash(get_hashed(self))}


def _create_frozen_methods(field_names: Sequence[str]) -> dict[str, Callable[..., object]]:
    """Return the methods with which each field can be assigned only once, by `__init__`."""
    names = frozenset(field_names)

    def set_attribute(self: object, name: str, value: object) -> None:
        attributes = self.__dict__
        if name in attributes or name not in names:
            raise FrozenInstanceError(f"cannot assign to field {name!r}")
        attributes[name] = value

    def delete_attribute(self: object, name: str) -> None:
        raise FrozenInstanceError(f"cannot delete field {name!r}")

    return {"__setattr__": set_attribute, "__delattr__": delete_attribute}


@overload
def value_class[T](cls: type[T], /) -> type[T]: ...
@overload
def value_class[T](
    *, eq: bool = True, kw_only: bool = False, public: bool = False
) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value_class(
    cls: type | None = None, /, *, eq: bool = True, kw_only: bool = False, public: bool = False
) -> Any:
    """Like `dataclass(frozen=True)`, but compile no method other than `__init__`.

    The type checker rejects an assignment to a field. With `public`, for the classes that the
    library accepts or returns, it also raises FrozenInstanceError, which slows down `__init__`.
    """

    def decorate(cls: Any) -> Any:
        dataclass(repr=False, eq=False, kw_only=kw_only)(cls)
        methods: dict[str, Callable[..., object]] = {"__repr__": _format_instance}
        if eq:
            methods |= _create_comparison_methods(cls)
        if public:
            methods |= _create_frozen_methods([item.name for item in fields(cls)])
        for name, method in methods.items():
            if vars(cls).get(name) is None:  # Defining `__eq__` sets `__hash__` to None.
                setattr(cls, name, method)
        return cls

    return decorate(cls) if cls else decorate
