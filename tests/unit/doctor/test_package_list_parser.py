"""`parse_package_list` reads the output of pip, uv and conda."""

import pytest

from accelpick.doctor.package_list_parser import parse_package_list

pytestmark = pytest.mark.wheel_index("fixed")


@pytest.mark.parametrize(
    "text",
    [
        "# frozen\ntorch==2.8.0+cu128 ; python_version > '3'\n-e git+https://example.com/x.git#egg=x\nnumpy==2.1.0",
        "Package    Version     Editable project location\n---------- ----------- ---\nnumpy      2.1.0\ntorch      2.8.0+cu128\nx 1.0 /src/x",
        "# packages in environment at /opt/x:\n# Name Version Build Channel\nnumpy 2.1.0 py312h58c1407_0 conda-forge\ntorch 2.8.0+cu128 pypi_0 pypi",
        '[{"name": "torch", "version": "2.8.0+cu128"}, {"name": "NumPy", "version": "2.1.0"}]',
        "$ pip list | grep -E 'torch|numpy'\n```\n> numpy  2.1.0\n> torch  2.8.0+cu128\n```",
        "numpy==2.1.0\ntorch @ https://example.com/torch-2.8.0%2Bcu128-cp312-cp312-linux_x86_64.whl#sha256=00",
    ],
)
def test_package_list_is_parsed_in_every_format(text, wheel_index):
    packages = parse_package_list(text, wheel_index=wheel_index)
    assert (str(packages["torch"].version), str(packages["numpy"].version)) == (
        "2.8.0+cu128",
        "2.1.0",
    )
