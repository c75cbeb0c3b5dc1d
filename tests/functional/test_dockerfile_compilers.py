"""A Dockerfile installs the compiler that a locked package runs when it is used."""

import subprocess
from pathlib import Path

import pytest
from helpers import H100, parse_dockerfile

MACHINE = (*H100, "--platform", "linux-x86_64", "--python-version", "3.12")


def get_apt_instructions(index, ok, *dependencies):
    index.add("app", "1", dependencies)
    for name in dependencies:
        index.add(name, "3.4.0")
    ok("bootstrap", "app", *MACHINE, "-o", "Dockerfile")
    return [line for line in parse_dockerfile("Dockerfile")[0] if "apt-get" in line]


def test_image_has_no_compiler_by_default(index, ok):
    assert get_apt_instructions(index, ok) == []


@pytest.mark.parametrize(
    ("dependencies", "programs", "expected"),
    [
        (["triton"], [], ["gcc", "libc6-dev"]),
        (["triton"], ["gcc"], []),
        (["triton", "pytensor"], ["gcc"], ["g++", "gcc", "libc6-dev"]),
    ],
)
def test_compiler_is_installed_unless_the_base_image_has_it(
    index, ok, dependencies, programs, expected
):
    (instruction,) = get_apt_instructions(index, ok, *dependencies)
    Path("bin").mkdir()
    for name in ("apt-get", "rm", *programs):
        Path("bin", name).write_text(f'#!/bin/sh\necho "$@" > {name}.log\n')
        Path("bin", name).chmod(0o755)
    command = ["/bin/sh", "-ec", instruction.removeprefix("RUN ")]
    subprocess.run(command, env={"PATH": str(Path("bin").absolute())}, check=True)
    log = Path("apt-get.log")
    assert (log.read_text().split()[3:] if log.exists() else []) == expected
