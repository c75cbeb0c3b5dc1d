"""The channel of a match spec in conda's settings limits the packages that it matches."""

from pathlib import Path

import pytest

from accelpick.conda.condarc import read_condarc
from accelpick.conda.policy import require_pins_satisfied
from accelpick.conda.requirements import parse_conda_spec
from accelpick.errors import InputError
from accelpick.models.conda_record import CondaRecord


@pytest.mark.parametrize(
    ("pin", "is_satisfied"),
    [
        ("*::numpy", True),
        ("numpy[channel=ours]", True),
        ("numpy[channel=other]", False),
        ("numpy[version='1', channel='other']", False),
    ],
)
def test_pin_checks_its_channel(pin, is_satisfied, tmp_path, monkeypatch, wheel_index):
    path = Path(tmp_path, "condarc")
    path.write_text(f'channel_alias: https://example.test\npinned_packages: ["{pin}"]\n')
    monkeypatch.setenv("CONDARC", str(path))
    condarc = read_condarc(None, None, wheel_index)
    record = CondaRecord("numpy", "1", "0", "https://example.test/ours/noarch/numpy-1-0.conda")
    if is_satisfied:
        require_pins_satisfied(condarc, None, [record])
    else:
        with pytest.raises(InputError, match="conflicts with the pin"):
            require_pins_satisfied(condarc, None, [record])


@pytest.mark.parametrize(
    ("text", "channel", "specifier"),
    [
        ("*::numpy=1", None, "=1"),
        ("numpy[channel=ours/linux-64]", "ours", ""),
        ("numpy[channel='ours', version='1']", "ours", "[version='1']"),
        ("numpy[version=1, channel=ours]", "ours", "[version=1]"),
    ],
)
def test_requirement_has_the_channel_of_its_spec(text, channel, specifier, wheel_index):
    requirement = parse_conda_spec(text, wheel_index)
    assert (requirement.channel, requirement.specifier) == (channel, specifier)
