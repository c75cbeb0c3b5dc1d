"""`ValueCodec` restores values exactly, and constructs only the classes that it is given."""

from pathlib import Path

import pytest

from accelpick.machine.model import Gpu
from accelpick.models.release import DistributionFile
from accelpick.models.usage import Usage
from accelpick.serialization import UnsupportedValueError, ValueCodec

SHARED = object()
CODEC = ValueCodec([Gpu, DistributionFile, Usage], {"shared": SHARED})


def test_value_is_restored_with_its_types():
    file = DistributionFile("a.whl", "any", other_hashes=(("md5", "0"),))
    value = [{("a", 1): Usage.CPU_ONLY, "\udcff": None}, frozenset("a"), {1.5}, file, SHARED]
    assert repr(CODEC.decode_value(CODEC.encode_value(value))) == repr(value)


def test_field_that_is_not_compared_is_encoded():
    text = CODEC.encode_value(Gpu("amd", "MI300X", ordinal=3))
    assert CODEC.decode_value(text).ordinal == 3


def test_unlisted_class_is_not_encoded():
    with pytest.raises(UnsupportedValueError):
        CODEC.encode_value(Path("a"))
    with pytest.raises(UnsupportedValueError):
        ValueCodec(None, {}).encode_value([len])


@pytest.mark.parametrize(
    "text",
    [
        '{"Path": "a"}',
        '{"Gpu": ["amd"]}',
        '{"Usage": "x"}',
        '{"&": "x"}',
        '{"set": [[]]}',
        "{}",
        "[",
    ],
)
def test_invalid_text_raises_value_error(text):
    with pytest.raises(ValueError):  # noqa: PT011
        CODEC.decode_value(text)
