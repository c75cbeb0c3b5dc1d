"""Real interpreters and real code on emulated machines. Run with `pytest --emulated`.

These need a Debian or Ubuntu host with qemu-user and gcc-powerpc64le-linux-gnu, and for Windows,
wine, gcc-mingw-w64-x86-64 and micromamba. They download Pythons and BLIS, and need no root.
"""

import json
import os
import shlex
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests
from helpers import DATA_DIRECTORY

pytestmark = pytest.mark.pypi
GEMM_SOURCE = """
#include <stdio.h>
#include "blis.h"
int main(void) {
    static double a[64 * 64], c[64 * 64], one = 1, zero = 0;
    for (int i = 0; i < 64 * 64; i++) a[i] = 1;
    bli_dgemm(BLIS_NO_TRANSPOSE, BLIS_NO_TRANSPOSE, 64, 64, 64, &one, a, 64, 1, a, 64, 1, &zero, c, 64, 1);
    return printf("%g", c[0]) < 0;
}
"""


def run_accelpick(python, *arguments, **options):
    """Return the JSON of a command that runs its probe in the interpreter `python`."""
    command = [sys.executable, "-m", "accelpick", *arguments, "--python", python, "--json"]
    return json.loads(run_command(*command, **options))


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module", autouse=True)
def _require_emulated_option(request):
    if not request.config.getoption("--emulated"):
        pytest.skip("needs --emulated")


def write_wrapper_script(path, *command):
    """Write an executable script at `path` that runs `command` with its arguments."""
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)
    return path


@pytest.fixture(scope="module")
def run_on_power(tmp_path_factory):
    """Return a function that runs accelpick on Debian's ppc64el Python, on an emulated CPU."""
    root = tmp_path_factory.mktemp("ppc64el")
    (root / "status").touch()
    (root / "lists/partial").mkdir(parents=True)
    (root / "archives/partial").mkdir(parents=True)
    settings = {"APT::Architecture": "ppc64el", "APT::Architectures::": "ppc64el"}
    settings |= {"Dir::State": root, "Dir::Cache": root, "Dir::State::status": root / "status"}
    apt = ["apt-get", "-qy", *(f"-o{key}={value}" for key, value in settings.items())]
    subprocess.run([*apt, "update"], capture_output=True)  # Not every source has that architecture.
    run_command(*apt, "install", "--download-only", "--no-install-recommends", "python3")
    for package in root.glob("archives/*.deb"):
        run_command("dpkg", "-x", package, root)
    loader = next(root.glob("**/powerpc64le-linux-gnu/ld64.so.2"))
    (root / "lib64").mkdir(exist_ok=True)
    (root / "lib64/ld64.so.2").unlink(missing_ok=True)
    (root / "lib64/ld64.so.2").symlink_to(loader)

    def run_on_cpu(cpu, *arguments):
        script = root / "usr/bin" / f"python-{cpu}"
        write_wrapper_script(
            script, "qemu-ppc64le", "-L", root, "-cpu", cpu, "-0", script, root / "usr/bin/python3"
        )
        return run_accelpick(script, *arguments)

    return run_on_cpu


@pytest.mark.parametrize("cpu", ["power8", "power9", "power10"])
def test_power_is_detected(run_on_power, cpu):
    machine = run_on_power(cpu, "detect")
    assert (machine["arch"], machine["cpu"], machine["origins"]["cpu"]) == (
        "ppc64le",
        cpu,
        "AT_HWCAP2",
    )


def compile_gemm_program(source, target):
    """Build BLIS from `source` for `target`, and return a linked matrix multiplication program."""
    lines = (source / f"blis/_src/make/linux-{target}.jsonl").read_text().splitlines()
    steps = [step for step in map(json.loads, lines) if "source" in step]
    compiler, build_directory = "powerpc64le-linux-gnu-gcc", Path(target).absolute()
    build_directory.mkdir()

    def compile_object(number):
        step = steps[number]
        flags = [*step["flags"], *step["macros"], *step["include"]]
        run_command(
            compiler,
            "-c",
            step["source"],
            "-o",
            build_directory / f"{number}.o",
            *flags,
            cwd=source / "blis/_src",
        )

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(compile_object, range(len(steps))))
    (build_directory / "main.c").write_text(GEMM_SOURCE)
    headers = source / f"blis/_src/include/linux-{target}"
    objects = [path.name for path in build_directory.glob("*.o")]
    run_command(
        compiler,
        "-static",
        f"-I{headers}",
        "main.c",
        *objects,
        "-lm",
        "-lpthread",
        "-o",
        "gemm",
        cwd=build_directory,
    )
    return build_directory / "gemm"


def test_picked_blis_target_runs_where_the_default_raises_sigill(run_on_power, ok):
    request = "blis==0.7.10"
    targets = {
        cpu: run_on_power(cpu, "pick", request)["env"]["BLIS_ARCH"] for cpu in ("power8", "power9")
    }
    Path("source.txt").write_text(f"--no-binary blis\n{request}\n")
    plan = ok("install", "-r", "source.txt", "--dry-run", "--venv", "env")
    url = next(package["url"] for package in plan["packages"] if package["name"] == "blis")
    Path("blis.tar.gz").write_bytes(requests.get(url, timeout=300).content)
    with tarfile.open("blis.tar.gz") as archive:
        archive.extractall(filter="data")
    programs = {
        cpu: compile_gemm_program(Path("blis-0.7.10").absolute(), target)
        for cpu, target in targets.items()
    }
    for cpu, program in programs.items():
        assert run_command("qemu-ppc64le", "-cpu", cpu, program) == "64"
    crash = subprocess.run(
        ["qemu-ppc64le", "-cpu", "power8", programs["power9"]], capture_output=True
    )
    assert (targets["power9"], crash.returncode) == ("power9", -4)  # SIGILL.


@pytest.mark.parametrize(
    ("model", "cpu"),
    [
        ("core2duo", "x86_64"),
        ("Westmere", "x86_64_v2"),
        ("SandyBridge", "sandybridge"),
        ("Haswell", "x86_64_v3"),
    ],
)
def test_emulated_x86_cpu_is_detected_instead_of_the_host_cpu(ok, tmp_path, model, cpu):
    python = write_wrapper_script(
        tmp_path / "python", "qemu-x86_64", "-cpu", model, os.path.realpath(sys.executable)
    )
    assert ok("detect", "--python", python)["cpu"] == cpu


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    """Return functions that add a PCI device and detect the machine, with Python under Wine."""
    root = tmp_path_factory.mktemp("windows")
    run_command(
        "micromamba",
        "create",
        "-qy",
        "-p",
        root / "python",
        "--platform",
        "win-64",
        "-c",
        "conda-forge",
        "python=3.11",
    )
    stub = DATA_DIRECTORY / "driver_stub.c"
    (root / "driver").mkdir()
    for name in ("nvcuda.dll", "nvml.dll"):
        run_command("x86_64-w64-mingw32-gcc", "-shared", stub, "-o", root / "driver" / name)
    env = {"WINEPREFIX": str(root / "prefix"), "WINEDEBUG": "-all"}
    run_command("wine", "wineboot", "--init", env=os.environ | env)

    python = write_wrapper_script(root / "python-wine", "wine", root / "python/python.exe")

    def run_wine(*arguments):
        return run_command("wine", *arguments, env=os.environ | env, input="")

    def detect_machine(**stub):
        system = root / "prefix/drive_c/windows/system32"
        for library in (root / "driver").iterdir():
            (system / library.name).unlink(missing_ok=True)
            if stub:
                (system / library.name).symlink_to(library)
        return run_accelpick(python, "detect", env=os.environ | env | stub)

    def add_pci_device(pci_id, name):
        key = rf"HKLM\System\CurrentControlSet\Enum\PCI\{pci_id}\1"
        ids = rf"PCI\{pci_id}\0PCI\{pci_id}&CC_030000"
        run_wine("reg", "add", key, "/f", "/v", "HardwareID", "/t", "REG_MULTI_SZ", "/d", ids)
        run_wine("reg", "add", key, "/f", "/v", "DeviceDesc", "/d", name)
        run_wine(
            "reg",
            "add",
            key,
            "/f",
            "/v",
            "ClassGUID",
            "/d",
            "{4d36e968-e325-11ce-bfc1-08002be10318}",
        )

    return add_pci_device, detect_machine


def test_windows_gpus_and_driver_errors_are_detected(windows):
    add_pci_device, detect = windows
    machine = detect()
    assert (machine["os"], machine["arch"], machine["python"], machine["gpus"]) == (
        "windows",
        "x86_64",
        "3.11",
        [],
    )
    add_pci_device("VEN_10DE&DEV_2684", "Microsoft Basic Display Adapter")
    assert detect()["driver_error"] == "no NVIDIA driver is installed"
    for mode, error in (
        ("803", "different versions"),
        ("crash", "crashed"),
        ("hang", "did not answer"),
    ):
        assert error in detect(STUB=mode)["driver_error"]
    add_pci_device("VEN_8086&DEV_E20B", "Intel(R) Arc(TM) B580 Graphics")
    add_pci_device("VEN_8086&DEV_A780", "Intel(R) UHD Graphics 770")
    machine = detect(STUB="0", STUB_DRIVER="581.29")
    assert [gpu.get("arch", gpu["name"]) for gpu in machine["gpus"]] == [
        "sm_70",
        "sm_120",
        "Intel(R) Arc(TM) B580 Graphics",
    ]
    assert (machine["nvidia_driver"], machine["cuda_driver"]) == ("581.29", "13.0")
