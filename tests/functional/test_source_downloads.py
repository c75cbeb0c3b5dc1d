"""`--pypi-only` refuses a source distribution whose build downloads from a vendor's host."""

import pytest
from compiled import LINUX
from helpers import H100, on_linux_x86

pytestmark = [on_linux_x86, pytest.mark.wheel_index("bundled")]
VERSION = "10.12.0.36"
DRY_RUN = (*H100, "--pypi-only", "--dry-run", "--venv", "env")


@pytest.fixture(autouse=True)
def tensorrt(index):
    index.add("tensorrt-cu12", VERSION)
    index.add("tensorrt-cu12-bindings", VERSION, tag=LINUX)
    index.add_sdist("tensorrt-cu12-libs", VERSION)


def test_sdist_is_refused_before_it_is_fetched(index, cli):
    result = cli("install", "tensorrt-cu12", *DRY_RUN)
    assert result.status == 1
    assert "downloads from pypi.nvidia.com while it is built, which --pypi-only" in result.err
    assert not any(path.endswith(".tar.gz") for path in index.sent)


def test_wheel_on_the_index_is_accepted(index, ok):
    index.add("tensorrt-cu12-libs", VERSION, tag=LINUX)
    packages = ok("install", "tensorrt-cu12", *DRY_RUN)["packages"]
    assert "tensorrt-cu12-libs" in [package["name"] for package in packages]
