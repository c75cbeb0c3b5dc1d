"""`doctor --fix` repairs installed packages that the wheel index does not have."""

import shlex
import sys
from functools import partial
from pathlib import Path

import pytest
from channels import get_conda_packages, publish_forge
from compiled import create_fatbin, create_linked_library
from helpers import (
    H100,
    HOST_TAG,
    NO_GPU,
    V100,
    get_installed_versions,
    on_linux_x86,
    run_plain_installer,
)

pytestmark = on_linux_x86
FLAGS = ("--venv", "env", "--no-verify", "--installer", "uv")
SITE = Path("env/lib/python{}.{}/site-packages".format(*sys.version_info))
create_extension = partial(create_linked_library, exports=["PyInit__core"])
NUMPY_1_EXTENSION = create_extension(strings=["numpy.core.multiarray", "_ARRAY_API"])
ABI3_TAG = f"cp38-abi3-{HOST_TAG.rpartition('-')[2]}"
EXTENSION_PATH = "app/_core.abi3.so"


@pytest.fixture
def get_fixes(cli):
    def run_doctor(*arguments):
        findings = cli("doctor", *FLAGS, *arguments, "--json").json["findings"]
        return [(finding["cause"], finding["fix"]) for finding in findings]

    return run_doctor


def publish_app(index, version, requires, extension):
    files = {"app/__init__.py": "", EXTENSION_PATH: extension}
    index.add("app", version, requires, ABI3_TAG, files)


def publish_torch_extension(index, version, symbol):
    extension = create_extension(needs=["libc10.so"], imports=[symbol])
    publish_app(index, version, ["torch"], extension)


@pytest.fixture
def mismatched_extension(index):
    library = create_linked_library(exports=["_ZN3c103newEv"])
    files = {"torch/__init__.py": "", "torch/lib/libc10.so": library}
    index.add("torch", "2.8.0", tag=HOST_TAG, files=files)
    publish_torch_extension(index, "2.0", "_ZN3c103oldEv")
    run_plain_installer("uv", "app")


@pytest.mark.parametrize(
    ("has_upgrade", "expected_versions"),
    [(True, {"app": "2.0", "numpy": "2.2.6"}), (False, {"app": "1.0", "numpy": "1.26.4"})],
)
def test_numpy_is_downgraded_only_if_the_extension_has_no_upgrade(
    index, cli, has_upgrade, expected_versions
):
    for version in ("1.26.4", "2.2.6"):
        index.add("numpy", version)
    publish_app(index, "1.0", ["numpy"], NUMPY_1_EXTENSION)
    run_plain_installer("uv", "app")
    if has_upgrade:
        publish_app(index, "2.0", ["numpy"], create_extension())
    result = cli("doctor", *FLAGS, *NO_GPU, "--fix", "-y")
    assert (result.status, get_installed_versions()) == (0, expected_versions), result.out


def test_printed_command_installs_the_wheel_for_the_installed_torch(
    index, mismatched_extension, cli, get_fixes
):
    publish_torch_extension(index, "1.0", "_ZN3c103newEv")
    index.add_sdist("app", "2.0")
    ((_, (command,)),) = get_fixes(*NO_GPU)
    assert cli(*shlex.split(command)[1:], "--no-verify").status == 0
    assert get_installed_versions() == {"app": "1.0", "torch": "2.8.0"}


def test_extension_without_a_matching_wheel_is_compiled_from_its_sdist(
    index, mismatched_extension, get_fixes
):
    index.add_sdist("app", "2.0")
    ((_, (command,)),) = get_fixes(*NO_GPU)
    assert command.endswith('--no-build-isolation --no-cache --no-binary app "app==2.0"')


def test_fix_writes_a_loader_hook_if_no_package_changes(index, cli, get_fixes):
    library = create_linked_library()
    index.add("nvidia-cublas-cu12", "12.9", files={"nvidia/cublas/lib/libcublas.so.12": library})
    extension = create_extension(create_fatbin("90"), needs=["libcublas.so.12"])
    publish_app(index, "1.0", [], extension)
    run_plain_installer("uv", "app", "nvidia-cublas-cu12")
    Path("log.txt").write_text(
        f'File "{SITE.absolute()}/app/__init__.py", line 1\n'
        "ImportError: libcublas.so.12: cannot open shared object file"
    )
    flags = (*H100, "--log", "log.txt")
    assert [cause for cause, _ in get_fixes(*flags)] == ["missing-library"]
    result = cli("doctor", *FLAGS, *flags, "--fix", "-y")
    assert (result.status, (SITE / "_accelpick_loader_for_app.pth").exists()) == (0, True), (
        result.out
    )


def test_conda_build_is_replaced_with_conda(channel, program, cli, ok):
    publish_forge(channel)
    flags = ("-p", "env", "--no-verify")
    ok("install", "torch==2.10.0", *H100, *flags)
    result = cli("doctor", *V100, *flags, "--fix", "-y")
    assert 'fix: accelpick install "torch==2.10.0"' in result.out
    assert (result.status, "cuda129" in str(get_conda_packages()["pytorch"])) == (0, True)
