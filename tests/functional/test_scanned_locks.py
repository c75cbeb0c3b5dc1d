"""Locks carry the requirements of wheels that only a scan describes."""

import pytest
from compiled import LINUX, create_elf_library, create_fatbin
from helpers import H100, V100, on_linux_x86

pytestmark = on_linux_x86
SYNC = ("sync", "out.txt", "--venv", "env", "--dry-run")


@pytest.fixture(autouse=True)
def _lock_packages(index, ok):
    index.add("nvidia-nccl-cu13", "2.29.7")
    library = create_elf_library(create_fatbin("90", "90", (9, 0)))
    for name in ("one-gpu", "two-gpu"):
        files = {f"{name}/kernels.so": library}
        index.add(name, "1", ["nvidia-nccl-cu13"], tag=LINUX, files=files)
    ok("lock", "one-gpu", "two-gpu", *H100, "-o", "out.txt")


def get_compatibilities(plan):
    return {package["name"]: package["compatibility"] for package in plan["packages"]}


def test_backend_flag_waives_the_gpu_requirements_of_each_named_package(ok, cli):
    assert set(get_compatibilities(ok(*SYNC, *H100)).values()) == {"gpu"}
    flags = ["--backend", "one-gpu=cpu"]
    assert get_compatibilities(ok(*SYNC, *H100, *flags)) == {
        "one-gpu": "cpu",
        "two-gpu": "gpu",
        "nvidia-nccl-cu13": "gpu",
    }
    assert cli(*SYNC, *V100, *flags, "--json").json["error"]["cause"] == "gpu-too-old"
    flags += ["--backend", "two-gpu=cpu"]
    assert set(get_compatibilities(ok(*SYNC, *V100, *flags)).values()) == {"cpu"}
    arguments = ("bootstrap", "--lock", "out.txt", *V100, "-o", "Dockerfile")
    assert (cli(*arguments).status, cli(*arguments, *flags).status) == (1, 0)
