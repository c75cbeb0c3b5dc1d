"""Checking that this host can compile the CUDA code of a plan, before a long build starts."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from accelpick.environment.target import Interpreter
from accelpick.errors import Refusal
from accelpick.machine.probe import find_nvcc
from accelpick.planning.plan import Package, Plan
from accelpick.wheel_index.model import WheelIndex

# nvcc's own headers reject a host compiler that it does not support.
_PROBE_SOURCE = """\
#if __cplusplus < 201703L && _MSVC_LANG < 201703L
#error the host compiler has no C++17
#endif
#include <cuda_runtime.h>
#include <variant>
"""


def require_toolchain(plan: Plan, interpreter: Interpreter) -> None:
    """Raise a `Refusal` if a source build of `plan` lacks its compiler or a header."""
    for package in plan.changes:
        if package.nvcc_targets and package.needs_build:
            _require_nvcc(package, plan, interpreter)
        if package.name in plan.extensions and interpreter.wheel_index.is_extension(package.name):
            if not Path(interpreter.python_info["include"], "Python.h").is_file():
                reason = f"{interpreter.executable} comes without Python.h"
                hint = "install that Python's development package"
                raise _create_toolchain_error(package, reason, hint)


def get_toolchain_variables(plan: Plan) -> Mapping[str, str]:
    """Return the build variables of `plan`, and those that select the nvcc that was checked."""
    nvcc = find_nvcc() if any(package.nvcc_targets for package in plan.changes) else None
    if not nvcc:
        return plan.build_env
    env = {"CUDACXX": nvcc, **plan.build_env}
    # torch assumes that the toolkit is the parent of nvcc's directory, which is wrong if nvcc is a
    # symbolic link or a wrapper.
    command = [nvcc, "--dryrun", "-E", "x.cu"]
    process = subprocess.run(command, capture_output=True, errors="replace")
    match = re.search(r"^#\$ TOP=(.+)", process.stderr, re.MULTILINE)
    if match and not os.environ.get("CUDA_HOME"):
        if Path(match[1], "include/cuda_runtime.h").is_file():
            env["CUDA_HOME"] = os.path.normpath(match[1])
    return env


def _create_toolchain_error(
    package: Package, reason: str, hint: str, cause: str = "host-compiler"
) -> Refusal:
    headline = f"{package.name} {package.version} has to be compiled, and cannot be"
    return Refusal(f"{headline}\n{reason}.", hint, cause)


def _require_nvcc(package: Package, plan: Plan, interpreter: Interpreter) -> None:
    """Check that nvcc has the planned CUDA major version, and can preprocess a test file."""
    nvcc = find_nvcc()
    actual, expected = interpreter.machine.cuda_toolkit, plan.machine.cuda_toolkit
    if not (nvcc and actual and expected) or actual.split(".")[0] != expected.split(".")[0]:
        reason = (
            f"The plan is for the nvcc of CUDA {expected}, and this host has {actual or 'none'}"
        )
        hint = "point CUDA_HOME at that toolkit"
        raise _create_toolchain_error(package, reason, hint, "nvcc-torch-mismatch")
    # torch passes the compiler in CC to nvcc, and CMake the one in CUDAHOSTCXX.
    variables = ("CC", "CUDAHOSTCXX") if package.name in plan.extensions else ("CUDAHOSTCXX",)
    host_compiler = next(filter(None, map(os.environ.get, variables)), None)
    if os.name == "nt" and not (host_compiler or shutil.which("cl")):
        return  # The build locates Visual Studio, which nvcc alone cannot do.
    headers = _get_framework_headers(package.name, interpreter.wheel_index)
    process = _run_probe(nvcc, host_compiler, package.nvcc_targets.split()[-1], headers)
    if process.returncode:
        raise _explain_probe_failure(package, process.stderr, headers, actual)


def _get_framework_headers(name: str, wheel_index: WheelIndex) -> Sequence[str]:
    """Return the toolkit headers that the framework of the extension `name` includes."""
    projects = wheel_index.projects
    project = projects.get(name)
    framework = projects.get(project.extended_framework or "") if project else None
    return framework.family.get("headers", ()) if framework else ()


def _run_probe(
    nvcc: str, host_compiler: str | None, target: str, headers: Sequence[str]
) -> subprocess.CompletedProcess[str]:
    """Preprocess a file that includes `headers`, for the compute capability `target`."""
    command = [nvcc, "-std=c++17", "-E", "probe.cu"]
    if host_compiler:
        command += ["-ccbin", host_compiler]
    command.append(f"-arch=compute_{target}")
    source = _PROBE_SOURCE + "".join(f"#include <{header}>\n" for header in headers)
    with tempfile.TemporaryDirectory(prefix="accelpick-") as directory:
        Path(directory, "probe.cu").write_text(source)
        return subprocess.run(
            command, cwd=directory, capture_output=True, text=True, errors="replace"
        )


def _explain_probe_failure(
    package: Package, stderr: str, headers: Sequence[str], cuda_version: str
) -> Refusal:
    lines = stderr.strip().splitlines() or ["no message"]
    error_line = next((line for line in lines if re.search("error|fatal", line)), lines[0])
    for header in headers:
        if header in error_line:
            reason = f"The CUDA toolkit lacks {header}"
            hint = "install the whole toolkit, or add a directory that has that header to CPATH"
            return _create_toolchain_error(package, reason, hint, "ptxas-missing-or-old")
    diagnostic = re.split(r"#error\s*(?:--)?\s*", error_line)[-1].partition("! The nvcc flag")[0]
    reason = f"The nvcc of CUDA {cuda_version} says: {diagnostic.strip(' .')}"
    hint = "name a compiler that this nvcc supports in CC and CXX, and in CUDAHOSTCXX for CMake"
    return _create_toolchain_error(package, reason, hint)
