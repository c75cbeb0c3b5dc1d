"""The kernel checks of the pip section, after an installation with conda."""

from pathlib import Path

import packages
import pytest
from channels import PYTHON, publish_forge
from helpers import NO_GPU, on_linux_x86

pytestmark = on_linux_x86
BLIS_MODULE = "class Product(int):\n  sum = int.__int__\ndef gemm(a, b): return Product(a ** 3)\n"
BLIS_FILES = {"blis/__init__.py": "", "blis/py.py": BLIS_MODULE}


def get_check_statuses(outcome):
    return {check["name"]: check["status"] for check in outcome["checks"]}


@pytest.fixture
def install_pip_section(channel, program, index, ok):
    publish_forge(channel)
    index.add("numpy", "2", files={"numpy.py": "def ones(shape, dtype): return shape[0]\n"})

    def install(requirement):
        Path("environment.yml").write_text(
            f"channels: [conda-forge]\ndependencies: [python={PYTHON}, pip, pip: [{requirement}]]\n"
        )
        return ok("install", "-r", "environment.yml", "-p", "env", *NO_GPU)

    return install


def test_indirect_framework_in_the_pip_section_is_verified(index, install_pip_section):
    index.add("app", "1.0", ["blis"])
    index.add("blis", "1.3.3", ["numpy"], files=BLIS_FILES)
    assert get_check_statuses(install_pip_section("app")) == {"blis": "ok"}


def test_third_party_build_in_the_pip_section_is_verified(install_pip_section):
    filename, content = packages.create_wheel("blis", "1.3.3+custom", ["numpy"], files=BLIS_FILES)
    Path(filename).write_bytes(content)
    assert get_check_statuses(install_pip_section(f"./{filename}")) == {"blis": "ok"}


def test_tool_without_a_family_is_installed_on_a_cpu_machine(index, install_pip_section):
    index.add("triton", "3.5.0")
    assert get_check_statuses(install_pip_section("triton")) == {}
