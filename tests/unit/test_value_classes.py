"""`value_class` behaves as `dataclass(frozen=True)` does."""

import pickle
from dataclasses import FrozenInstanceError, field, is_dataclass, replace

import pytest

import accelpick
from accelpick.value_classes import value_class


@pytest.mark.parametrize("public", [False, True])
def test_generated_methods_follow_the_fields(public):
    @value_class(public=public)
    class Wheel:
        name: str
        tags: tuple = field(default_factory=tuple)
        size: int = field(default=0, compare=False, repr=False)

    assert Wheel("a", size=1) == Wheel("a") != Wheel("a", ("any",))
    assert hash(Wheel("a", size=1)) == hash(Wheel("a")) != hash(Wheel("b"))
    assert repr(Wheel("a")) == f"{Wheel.__qualname__}(name='a', tags=())"
    assert Wheel("a") != ("a", ())
    assert replace(Wheel("a", size=1), name="b").size == 1


def test_subclass_compares_its_own_fields():
    @value_class
    class Base:
        name: str

    @value_class(kw_only=True)
    class Derived(Base):
        size: int

    assert Base("a") == Base("a") != Derived("a", size=1)
    assert Derived("a", size=1) == Derived("a", size=1) != Derived("a", size=2)


def test_explicit_methods_and_identity_comparison_are_kept():
    @value_class(eq=False)
    class Session:
        name: str

        def __repr__(self):
            return "session"

    assert len({Session("a"), Session("a")}) == 2
    assert repr(Session("a")) == "session"


def test_every_exported_dataclass_is_frozen():
    exports = [getattr(accelpick, name) for name in accelpick.__all__]
    classes = list(filter(is_dataclass, exports))
    assert accelpick.Plan in classes
    for cls in classes:
        with pytest.raises(FrozenInstanceError):
            cls.__new__(cls).attribute = None


def test_field_of_a_public_class_cannot_be_changed():
    target = accelpick.Target(venv="env")
    for name in ("venv", "python"):
        with pytest.raises(FrozenInstanceError):
            setattr(target, name, "other")
        with pytest.raises(FrozenInstanceError):
            delattr(target, name)


def test_instance_can_be_pickled():
    target = accelpick.Target(venv="env")
    assert pickle.loads(pickle.dumps(target)) == target
