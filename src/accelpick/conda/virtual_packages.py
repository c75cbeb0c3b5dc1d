"""A machine as conda's virtual packages, and as the variables that override them."""

from __future__ import annotations

import re

from accelpick.machine.model import Machine
from accelpick.machine.names import supports_cpu_level
from accelpick.wheel_index.conda_rules import get_conda_subdir
from accelpick.wheel_index.model import WheelIndex

_OVERRIDE_VARIABLE_BY_PACKAGE = {
    "__glibc": "CONDA_OVERRIDE_GLIBC",
    "__osx": "CONDA_OVERRIDE_OSX",
    "__archspec": "CONDA_OVERRIDE_ARCHSPEC",
}


def _list_cpu_levels(arch: str, wheel_index: WheelIndex) -> list[str]:
    """Return the CPU levels of `arch`, from the highest."""
    hardware = wheel_index.hardware
    if arch == "x86_64":
        return [level for level in hardware["x86_levels"] if level.startswith("x86_64")]
    if arch == "ppc64le":
        levels = hardware["power_levels"]
        return sorted(levels, key=lambda level: int(level.removeprefix("power")), reverse=True)
    return []


def _get_archspec_level(machine: Machine, wheel_index: WheelIndex) -> str:
    """Return a CPU level, not a model, so that the solution also suits similar machines."""
    for level in _list_cpu_levels(machine.arch, wheel_index):
        if machine.cpu and supports_cpu_level(machine.cpu, level, wheel_index=wheel_index):
            return f"{level}le" if level.startswith("power") else level
    return machine.arch


def get_virtual_packages(
    machine: Machine, cuda_version: str | None, wheel_index: WheelIndex
) -> dict[str, str]:
    """Return the version of each virtual package of `machine`, or the CPU level for __archspec."""
    assumed_versions = wheel_index.conda["assumed"]
    packages = {"__archspec": _get_archspec_level(machine, wheel_index)}
    if cuda_version:
        packages["__cuda"] = cuda_version
    if machine.glibc:
        packages["__glibc"] = ".".join(map(str, machine.glibc))
    if machine.os == "linux":
        kernel_version = re.match(r"\d+(\.\d+){1,3}", machine.kernel or "")
        packages["__linux"] = kernel_version[0] if kernel_version else assumed_versions["linux"]
    if machine.os == "macos" and machine.os_version:
        packages["__osx"] = machine.os_version
    if machine.os == "windows":
        packages["__win"] = assumed_versions["windows"]
    else:
        packages["__unix"] = "0"
    return packages


def get_override_variables(
    machine: Machine, host: Machine, cuda_version: str | None, wheel_index: WheelIndex
) -> dict[str, str]:
    """Return the environment variables that make a conda program on `host` solve for `machine`."""
    machine_packages = get_virtual_packages(machine, cuda_version, wheel_index)
    host_packages = get_virtual_packages(host, None, wheel_index)
    variables = {}
    if machine.platform != host.platform:
        variables["CONDA_SUBDIR"] = get_conda_subdir(machine.platform, wheel_index=wheel_index)
    # mamba may report the version of an installed toolkit as that of the driver.
    host_has_cuda = host.get_backend_gpus("cuda") or host.cuda_toolkit
    if cuda_version or machine.get_backend_gpus("cuda") or host_has_cuda:
        variables["CONDA_OVERRIDE_CUDA"] = cuda_version or ""
    for name, variable in _OVERRIDE_VARIABLE_BY_PACKAGE.items():
        if name in machine_packages and machine_packages[name] != host_packages.get(name):
            variables[variable] = machine_packages[name]
    return variables
