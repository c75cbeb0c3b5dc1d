"""--pypi-only keeps a lock's files from being fetched from a vendor."""

from pathlib import Path

import pytest
from helpers import HOST_TAG, V100, both_formats, on_linux_x86

from accelpick.resolution.locked_vendor_files import is_vendor_file_url

pytestmark = on_linux_x86
FLAGS = (*V100, "--venv", "env", "--dry-run", "--cache-dir", "empty")


@pytest.fixture(autouse=True)
def _publish_packages(index, vendor):
    index.add("torch", "2.14.1", tag=HOST_TAG, upload_time="2026-09-30T00:00:00Z")
    vendor.add("cu126", "torch", "2.14.1+cu126", tag=HOST_TAG)


def assert_vendor_is_refused(cli, vendor, *arguments):
    vendor.requests.clear()
    error = cli(*arguments, "--pypi-only", "--json").json["error"]
    assert (error["cause"], vendor.requests) == ("unavailable", [])
    assert "the lock needs a vendor index" in error["message"]


@both_formats
def test_vendor_file_is_refused_unless_a_directory_has_it(ok, cli, vendor, lock):
    ok("lock", "torch==2.14.1", *V100, "-o", lock)
    assert_vendor_is_refused(cli, vendor, "sync", lock, *FLAGS)
    assert_vendor_is_refused(cli, vendor, "download", "--lock", lock, "-d", "wheels")
    ok("download", "--lock", lock, "-d", "wheels")
    vendor.requests.clear()
    plan = ok("sync", lock, *FLAGS, "--pypi-only", "-f", "wheels")
    assert ([item["version"] for item in plan["packages"]], vendor.requests) == (
        ["2.14.1+cu126"],
        [],
    )


def test_vendor_file_of_another_tools_lock_is_refused(cli, vendor):
    url = f"https://download.pytorch.org/whl/cu126/torch-2.14.1%2Bcu126-{HOST_TAG}.whl"
    Path("pylock.toml").write_text(
        'lock-version = "1.0"\ncreated-by = "uv"\n[[packages]]\nname = "torch"\n'
        f'wheels = [{{ url = "{url}", hashes = {{ sha256 = "{"0" * 64}" }} }}]\n'
    )
    assert_vendor_is_refused(cli, vendor, "sync", "pylock.toml", *FLAGS)


@pytest.mark.parametrize(
    ("url", "is_vendor"),
    [
        ("https://download-r2.pytorch.org/whl/cu126/a.whl", True),
        ("https://pypi.jetson-ai-lab.io/jp6/cu126/+f/62a/a.whl", True),
        ("https://wheels.vllm.ai/0.36.0/cpu/a.whl", True),
        ("https://github.com/Dao-AILab/flash-attention/releases/download/v2/a.whl", True),
        ("https://github.com/someone/project/releases/download/v2/a.whl", False),
        ("https://storage.googleapis.com/my-bucket/a.whl", False),
        ("https://files.pythonhosted.org/packages/ab/a.whl", False),
    ],
)
@pytest.mark.wheel_index("bundled")
def test_vendor_url_is_recognized(wheel_index, url, is_vendor):
    assert is_vendor_file_url(url, wheel_index) == is_vendor
