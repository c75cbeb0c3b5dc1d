import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelpick import Description, Options, pick
from accelpick.output.shell import quote_argument


@settings(max_examples=30)
@given(st.lists(st.text(alphabet="a1 '\"$`\\\n;&|<>()[]*?~!#%=@é", max_size=8), max_size=8))
def test_posix_quoting_round_trips_through_the_shell(arguments):
    program = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    line = " ".join(quote_argument(argument, windows=False) for argument in [*program, *arguments])
    assert json.loads(subprocess.run(["sh", "-c", line], capture_output=True).stdout) == arguments


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("numpy<2", '"numpy<2"'),
        (r"C:\envs\a", r"C:\envs\a"),
        ("$(x) it's", "'$(x) it''s'"),
        ("a\u2019; b", "'a\u2019\u2019; b'"),
    ],
)
def test_powershell_quoting(argument, expected):
    assert quote_argument(argument, windows=True) == expected


def get_install_commands(requirement, installer, **fields):
    machine = Description(**{"python_version": "3.12", "platform": "linux-x86_64"} | fields)
    return pick([requirement], machine, Options(installer=installer)).commands


def test_vendor_wheel_command_uses_find_links():
    assert get_install_commands("jax", "pip", gpus=["t4"], driver="470") == [
        'pip install "jax[cuda11_pip]==0.4.25" "jaxlib==0.4.25+cuda11.cudnn86" "numpy<2" '
        '"nvidia-cudnn-cu11<9" '
        "--find-links https://storage.googleapis.com/jax-releases/jax_cuda_releases.html"
    ]


def test_build_variable_disables_the_cache_and_forces_reinstallation():
    power8 = {"platform": "linux-ppc64le", "cpu": "power8"}
    assert get_install_commands("blis==1.3.3", "uv", **power8) == [
        'BLIS_ARCH=generic uv pip install "blis==1.3.3" --no-cache --reinstall-package blis'
    ]
    assert get_install_commands("blis==1.3.3", "pip", **power8) == [
        'BLIS_ARCH=generic PIP_NO_CACHE_DIR=1 pip install --force-reinstall --no-deps "blis==1.3.3"',
        'BLIS_ARCH=generic PIP_NO_CACHE_DIR=1 pip install "blis==1.3.3"',
    ]


def test_build_variable_uses_powershell_syntax_on_windows():
    (command,) = get_install_commands("blis==0.7.11", "uv", platform="windows-arm64")
    assert command.startswith("$env:BLIS_ARCH = 'generic'; uv pip install ")
