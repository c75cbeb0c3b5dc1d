"""The libraries in a wheel that is tagged py3-none-any are checked once it is downloaded."""

import struct

import pytest
from compiled import LINUX, create_fatbin, create_linked_library, create_windows_library
from helpers import H100, V100, get_installed_versions, on_linux_x86, run_plain_installer

pytestmark = on_linux_x86

VOLTA = create_fatbin("70 80 90", "90", isa=(8, 4))
AMPERE = create_fatbin("80 86 90", "90", isa=(8, 4))
OPTIONS = (*V100, "--venv", "env", "--pypi-only", "--installer", "uv", "--no-verify")
SYNC_OPTIONS = tuple(option for option in OPTIONS if option != "--pypi-only")


@pytest.fixture
def publish(index):
    """Return a function that adds a release of `kernels` with one library."""

    def add_release(version, code):
        files = {"kernels/libops.so": create_linked_library(code)}
        index.add("kernels", version, files=files, sidecar=True)

    return add_release


def list_fetched_wheels(index):
    return [path for path in index.sent if path.endswith(".whl")]


def test_install_selects_the_release_that_runs(index, publish, ok):
    for version, code in enumerate([VOLTA, AMPERE, AMPERE], 1):
        publish(str(version), code)
    ok("install", "kernels", *OPTIONS, "--dry-run")
    assert list_fetched_wheels(index) == []
    ok("install", "kernels", *OPTIONS)
    assert get_installed_versions() == {"kernels": "1"}


def test_pure_release_is_no_substitute_for_gpu_code(index, publish, cli):
    index.add("kernels", "1", sidecar=True)
    publish("2", AMPERE)
    result = cli("install", "kernels", *OPTIONS)
    assert (result.status, "compute capability 8.0 to 9.0" in result.err) == (1, True)


def test_libraries_of_other_platforms_are_ignored(index, ok):
    library = bytearray(create_linked_library(AMPERE))
    struct.pack_into("<H", library, 18, 183)  # EM_AARCH64.
    files = {"kernels/ops.so": bytes(library), "kernels/ops.dll": create_windows_library(AMPERE)}
    index.add("kernels", "1", files=files, sidecar=True)
    ok("install", "kernels", *OPTIONS)
    assert get_installed_versions() == {"kernels": "1"}


def test_sync_refuses_a_wheel_that_cannot_run(publish, ok, cli):
    publish("1", AMPERE)
    ok("lock", "kernels", *V100, "-o", "lock.txt")
    result = cli("sync", "lock.txt", *SYNC_OPTIONS)
    assert (result.status, "compute capability 8.0 to 9.0" in result.err) == (1, True)


def test_sync_does_not_download_an_installed_pure_wheel(index, ok):
    index.add("app", "1", sidecar=True)
    ok("lock", "app", *V100, "-o", "lock.txt")
    ok("sync", "lock.txt", *SYNC_OPTIONS)
    index.sent.clear()
    ok("sync", "lock.txt", *SYNC_OPTIONS, "--cache-dir", "empty-cache")
    assert list_fetched_wheels(index) == []


def test_installed_package_keeps_the_torch_that_it_links(index, ok):
    for version, symbol in (("2.10.0", "_ZN2at3oldEv"), ("2.11.0", "_ZN2at3newEv")):
        files = {"torch/lib/libtorch_cpu.so": create_linked_library(exports=[symbol])}
        index.add("torch", version, (), LINUX, files, sidecar=True)
    library = create_linked_library(needs=["libtorch_cpu.so"], imports=["_ZN2at3oldEv"])
    index.add("text", "1", files={"text/libops.so": library}, sidecar=True)
    assert run_plain_installer("uv", "text", "torch==2.10.0").returncode == 0
    result = ok("install", "--upgrade", "torch", "--dry-run", *H100, "--venv", "env", "--pypi-only")
    assert {package["action"] for package in result["packages"]} == {"keep"}
