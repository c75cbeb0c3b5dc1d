"""Run probe.py in a subprocess, so that a faulty driver cannot hang or crash the caller.

The TypedDicts here define the JSON that the two processes exchange.

Bootstrap scripts embed this file, so it is limited to Python 3.8 and its standard library, and
takes the wheel-index table that it needs as a parameter.
"""

from __future__ import annotations

import json
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, Mapping, TypedDict

from accelpick.errors import InputError

PROBE_TIMEOUT_SECONDS = 10.0
# Distinguishes the probe's output from anything that a driver prints.
_OUTPUT_LINE_PREFIX = "accelpick-probe "
_MAX_LINE_BYTES = 1 << 22

# The contents of wheel_index/hardware.toml.
HardwareData = Mapping[str, Any]


class ProbeRequest(TypedDict):
    """The argument of the probe: the data from hardware.toml that tells it what to look for."""

    line_prefix: str
    only_python: bool
    x86_flags: Mapping[str, Mapping[str, Any]]
    pci_vendor_ids: list[str]
    acpi_vendor_ids: Mapping[str, str]  # The PCI vendor ID for each ACPI one.
    known_pci_pattern: str
    rocm_directory: str
    rocm_version_files: list[str]
    wsl_library_directory: str
    nvidia_library_directories: list[str]
    intel_runtime_library: str


class InterpreterFacts(TypedDict):
    """The properties of the interpreter that runs the probe."""

    executable: str
    implementation: str
    version: str
    free_threaded: bool
    build_platform: str
    bits: int
    prefix: str
    is_venv: bool
    include: str
    scripts: str
    data: str
    site_packages: list[str]
    isolated_search_path: list[str]  # `sys.path` without PYTHONPATH and the user site.
    has_user_site: bool
    externally_managed: bool
    pip_wheels: list[str]  # The wheels that ensurepip would install.


class PciDeviceFacts(TypedDict, total=False):
    """A device on the PCI bus."""

    id: str  # "vendor:device:class", in hexadecimal.
    driver: str  # Linux only. Empty if no kernel driver is bound to the device.
    render_nodes: list[str]  # Linux only. File names in /dev/dri.
    name: str  # Windows only.


class HipDeviceFacts(TypedDict):
    """A GPU as the HIP runtime of AMD's Windows driver reports it."""

    name: str
    arch: str


class NvidiaDeviceFacts(TypedDict):
    """A GPU as libcuda or NVML reports it, with the two parts of its compute capability."""

    name: str
    major: int
    minor: int


class NvmlDeviceFacts(NvidiaDeviceFacts):
    """A GPU as NVML reports it."""

    is_mig_enabled: bool


class CudaFacts(TypedDict, total=False):
    """The results of the calls to libcuda. There are no keys if the library cannot be loaded."""

    status: int  # The first CUresult that is an error, or 0.
    version: int  # 12040 for CUDA 12.4.
    devices: list[NvidiaDeviceFacts]
    path: str
    fallback_directory: str  # Empty if the dynamic loader found the library by itself.


class NvmlFacts(TypedDict, total=False):
    """The result of initializing NVML."""

    status: int
    driver: str


class ProbeFacts(TypedDict, total=False):
    """The merged output of the probe. A key is absent if its stage did not run or finish."""

    # Every system.
    system: str
    machine: str
    kernel: str
    variables: dict[str, str]
    python: InterpreterFacts
    cpu_flags: list[str] | None  # None if the flags cannot be read.
    pci: list[PciDeviceFacts] | None  # None if the bus is not visible.
    # Linux.
    libc: str
    hwcap2: int
    at_platform: str
    at_base_platform: str
    devices: dict[str, str]  # "open", "forbidden" or "cgroup-denied", by path.
    kfd: list[str]  # The properties of each KFD topology node. Empty for an unreadable node.
    rocm: str
    nvidia_module: str
    wsl_libcuda: bool
    tegra: str
    container: bool
    slurm: bool
    # macOS.
    sysctl: dict[str, str]
    # The later stages, most of which call a driver.
    cuda: CudaFacts
    wsl_adapters: list[PciDeviceFacts] | None  # None if libdxcore cannot list them.
    toolkit: str
    libstdcxx: str  # "3.4.30" for GLIBCXX_3.4.30. Empty if the library cannot be loaded.
    intel_runtime: bool
    nvml: NvmlFacts
    nvml_devices: list[NvmlDeviceFacts]
    hip_devices: list[HipDeviceFacts]
    done: bool
    # Added by `run_probe`.
    last_stray_line: str  # The last line of output that did not come from the probe itself.
    failure: str  # How the probe ended, if it did so before libcuda returned.


class BrokenInterpreterError(InputError):
    """An interpreter starts, but times out or exits before it runs the probe."""


def run_probe(
    python: str,
    hardware: HardwareData,
    root: str = "",
    timeout: float = PROBE_TIMEOUT_SECONDS,
    only_python: bool = False,
    while_waiting: Callable[[], object] | None = None,
) -> ProbeFacts:
    """Run the probe under the interpreter `python`, and return the facts that it prints.

    `root` is prepended to system paths such as /sys and /dev. With `only_python`, the hardware is
    not probed. `while_waiting` is called once the probe has started, and before `timeout` begins.
    Raise InputError if `python` is not a working CPython.
    """
    script = str(Path(__file__).with_name("probe.py"))
    request = _build_probe_request(hardware, only_python)
    try:
        process = subprocess.Popen(
            [python, "-I", script, root, json.dumps(request)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        raise InputError(f"cannot run {python}: {error.strerror}") from None
    facts, exit_status = _wait_for_facts(process, timeout, while_waiting)

    timeout_message = f"did not respond in {timeout:g} seconds"
    if "python" not in facts:
        if exit_status is None:
            problem = timeout_message
        else:
            problem = "is not a working Python 3.8 or later"
            if "last_stray_line" in facts:
                problem += f": {facts['last_stray_line']}"
        raise BrokenInterpreterError(f"{python} {problem}", "name one with --python")
    if facts["python"]["implementation"] != "cpython":
        raise InputError(f"{python} is not CPython, which the accelerator wheels need")
    if "cuda" not in facts:
        crash_message = f"crashed (exit status {exit_status})"
        facts["failure"] = timeout_message if exit_status is None else crash_message
    return facts


def _build_probe_request(hardware: HardwareData, only_python: bool) -> ProbeRequest:
    patterns = [row["match"] for row in hardware["pci"]["devices"]]
    return {
        "line_prefix": _OUTPUT_LINE_PREFIX,
        "only_python": only_python,
        "x86_flags": hardware["x86_flags"],
        "pci_vendor_ids": sorted({pattern[:4] for pattern in patterns}),
        "acpi_vendor_ids": hardware["pci"]["acpi_vendors"],
        "known_pci_pattern": "|".join([*patterns, hardware["pci"]["amd_before_rocm"]]),
        "rocm_directory": hardware["amd"]["rocm_directory"],
        "rocm_version_files": hardware["amd"]["rocm_version_files"],
        "wsl_library_directory": hardware["nvidia"]["wsl_folder"],
        "nvidia_library_directories": hardware["nvidia"]["folders"],
        "intel_runtime_library": hardware["intel"]["runtime"],
    }


def _wait_for_facts(
    process: subprocess.Popen[bytes], timeout: float, while_waiting: Callable[[], object] | None
) -> tuple[ProbeFacts, int | None]:
    """Return the facts printed within `timeout` seconds and the exit status, and kill `process`.

    The exit status is None if `process` was still running.
    """
    # A process that is blocked in the kernel survives SIGKILL, so only a daemon thread waits on it.
    facts: ProbeFacts = {}
    reader = threading.Thread(target=_collect_facts, args=(process, facts), daemon=True)
    try:
        try:
            reader.start()
        except RuntimeError:  # The limit on threads has been reached.
            return _read_facts_without_thread(process, timeout)
        if while_waiting:
            while_waiting()
        reader.join(timeout)
        return facts.copy(), process.poll()
    finally:
        process.kill()


def _collect_facts(process: subprocess.Popen[bytes], facts: ProbeFacts) -> None:
    """Merge each line that `process` prints into `facts`, and then wait for it to exit."""
    assert process.stdout
    with process.stdout:
        while line := process.stdout.readline(_MAX_LINE_BYTES):
            _merge_line(line, facts)
            if "done" in facts:
                break
    process.wait()


def _read_facts_without_thread(
    process: subprocess.Popen[bytes], timeout: float
) -> tuple[ProbeFacts, int | None]:
    """Return what `_wait_for_facts` does, but only after `process` has closed its output."""
    try:
        output, _ = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired as error:
        output = error.output or b""
    facts: ProbeFacts = {}
    for line in output.splitlines():
        _merge_line(line, facts)
    return facts, process.poll()


def _merge_line(line: bytes, facts: ProbeFacts) -> None:
    prefix = _OUTPUT_LINE_PREFIX.encode()
    if line.startswith(prefix):
        with suppress(ValueError):  # The line is truncated, or a driver wrote into it.
            facts.update(json.loads(line[len(prefix) :]))
    elif line.strip():
        facts["last_stray_line"] = line[:200].decode(errors="replace").strip()
