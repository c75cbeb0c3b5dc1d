"""The probe subprocess, and detection of the CPU, C library, operating system and scheduler."""

import json
import os
import subprocess
import sys

import pytest
from helpers import on_linux_x86
from trees import BRIDGE, create_device_files, create_pci_files, without_a_driver

pytestmark = on_linux_x86


@pytest.mark.parametrize(
    ("mode", "error"), [("crash", "crashed"), ("hang", "did not respond in 3 s")]
)
def test_driver_crash_or_hang_is_reported_as_a_driver_error(driver, probed, mode, error):
    driver(mode)
    machine = probed(BRIDGE, timeout=3)
    assert error in machine.driver_error
    assert machine.get_backend_gpus("cuda")
    assert machine.libc
    assert os.listdir() == ["root"]  # No core file.


@pytest.mark.parametrize("mode", ["crash", "hang", "3"])
def test_libcuda_result_is_used_when_nvml_fails(driver, probed, mode):
    driver("0", "87 Orin", nvml=mode, cuda="12060")
    machine = probed(BRIDGE, timeout=3)
    assert (machine.gpus[0].arch, machine.cuda_driver, machine.driver_error) == (
        "sm_87",
        "12.6",
        None,
    )


def test_probe_tolerates_a_driver_that_prints_forks_and_blocks_unloading(driver, probed):
    driver("messy")
    machine = probed(BRIDGE)
    assert (machine.nvidia_driver, machine.driver_error) == ("580.95.05", None)


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [
        ("exec sleep 60", "did not respond in 2 seconds"),
        ("echo no _ctypes; exit 1", "later: no _ctypes"),
    ],
)
def test_broken_interpreter_is_an_input_error(tree, cli, script, expected_message):
    python = tree({"bin/python": f"#!/bin/sh\n{script}\n"}, timeout=2) / "bin/python"
    result = cli("detect", "--python", python)
    assert result.status == 2
    assert expected_message in result.err


def test_probe_runs_in_the_target_interpreter(tree, ok, stub_directory):
    script = f'#!/bin/sh\nLD_PRELOAD={stub_directory}/system.so STUB_LIBC="glibc 2.17" exec {sys.executable} "$@"\n'
    python = tree({"bin/python": script}) / "bin/python"
    assert ok("detect")["libc"] != "glibc 2.17"
    assert ok("detect", "--python", python)["libc"] == "glibc 2.17"


@pytest.mark.usefixtures("stub_directory")  # It skips the test without a C compiler.
def test_libstdcxx_is_the_copy_that_the_target_interpreter_loads(tree, ok, tmp_path):
    (tmp_path / "versions").write_text("GLIBCXX_3.4 {}; GLIBCXX_3.4.19 {}; GLIBCXX_3.4.9 {};")
    library = tmp_path / "libstdc++.so.6"
    command = ["cc", "-shared", "-xc", os.devnull, "-Wl,--version-script=versions", "-o", library]
    subprocess.run(command, check=True)
    script = f'#!/bin/sh\nLD_LIBRARY_PATH={tmp_path} exec {sys.executable} "$@"\n'
    machine = ok("detect", "--python", tree({"bin/python": script}) / "bin/python")
    assert machine["libstdcxx"] == "3.4.19"
    (tmp_path / "node.json").write_text(json.dumps(machine))
    assert ok("detect", "--machine", "node.json")["libstdcxx"] == "3.4.19"
    assert "libstdcxx" not in ok("detect", "--machine", "node.json", "--platform", "windows-x86_64")


@pytest.mark.parametrize(
    ("flags", "cpu"),
    [
        ("sse2", "x86_64"),
        ("sse4_2", "x86_64_v2"),
        ("sse4_2 avx", "sandybridge"),
        ("avx avx2", "x86_64_v3"),
    ],
)
def test_x86_level_is_derived_from_cpu_flags(probed, flags, cpu):
    assert probed({"proc/cpuinfo": f"processor : 0\nflags : fpu {flags}\n"}).cpu == cpu


@pytest.mark.parametrize(
    ("hwcap2", "mode", "physical_cpu", "cpu"),
    [
        ("8e000000", "power8", "power8", "power8"),
        ("8e000000", "power8", "power9", "power8"),
        ("8ee00000", "power9", "power10", "power9"),
        ("8ee60000", "power10", "power11", "power10"),
        ("8ee60000", "power11", "power11", "power11"),
    ],
)
def test_power_cpu_is_detected_by_compatibility_mode(
    system, probed, hwcap2, mode, physical_cpu, cpu
):
    system(machine="ppc64le", hwcap2=hwcap2, mode=mode, silicon=physical_cpu)
    machine = probed({"proc/cpuinfo": "cpu : POWER11\n"})
    assert (machine.arch, machine.cpu) == ("ppc64le", cpu)
    assert (physical_cpu in machine.origins["cpu"]) == (mode != physical_cpu)


def test_old_glibc_is_refused(system, cli):
    system(libc="glibc 2.17")
    error = cli("pick", "torch==2.7.0", "--gpu", "none", "--json").json["error"]
    assert (error["cause"], "this machine has glibc 2.17" in error["message"]) == (
        "old-glibc",
        True,
    )


def test_musl_version_is_detected(system, tree, ok, cli):
    system(libc="musl")
    loader = "#!/bin/sh\nprintf 'musl libc (x86_64)\\nVersion 1.2.5\\n' >&2; exit 1\n"
    tree({"lib/ld-musl-x86_64.so.1": loader})
    assert ok("detect")["libc"] == "musl 1.2"
    assert "this machine has musl 1.2" in cli("pick", "jax", "--gpu", "none").err


def create_sysctl_files(**values):
    lines = "".join(f"{key.replace('__', '.')}: {value}\n" for key, value in values.items())
    return {"usr/sbin/sysctl": f"#!/bin/sh\ncat <<END\nkern.osproductversion: 15.1\n{lines}END\n"}


M2 = {"machdep__cpu__brand_string": "Apple M2", "hw__optional__arm64": 1}


def test_apple_silicon_gets_the_mps_backend(system, tree, ok):
    system(system="Darwin", machine="arm64")
    tree(create_sysctl_files(**M2))
    plan = ok("pick", "torch")
    assert plan["machine"]["gpus"] == [{"vendor": "apple", "name": "Apple M2"}]
    assert (plan["machine"]["os_version"], plan["picks"][0]["backend"]) == ("15.1", "mps")


@pytest.mark.parametrize(
    "values",
    [M2, {"sysctl__proc_translated": 1, "hw__optional__sse4_2": 1, "hw__optional__avx1_0": 0}],
)
def test_rosetta_is_detected_and_arm64_is_suggested(system, tree, cli, values):
    system(system="Darwin", machine="x86_64")
    tree(create_sysctl_files(**values))
    assert "under Rosetta" in cli("detect").err
    error = cli("pick", "jax", "--json").json["error"]
    assert (error["cause"], "arm64" in error["hint"]) == ("cpu-isa", True)


def test_intel_mac_has_no_gpu(system, probed):
    system(system="Darwin", machine="x86_64")
    machine = probed(create_sysctl_files(hw__optional__avx1_0=1, hw__optional__avx2_0=1))
    assert (machine.cpu, machine.gpus, machine.remarks) == ("x86_64_v3", (), [])


def test_cuda_toolkit_is_detected_from_cuda_home(probed, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "root"))
    version = json.dumps({"cuda": {"name": "CUDA SDK", "version": "12.4.1"}}, indent=3)
    assert probed({"bin/nvcc": "", "version.json": version}).cuda_toolkit == "12.4"


@without_a_driver
@pytest.mark.parametrize(
    ("job_id", "expected_message"), [(None, "Slurm login node"), ("7", "job was given no GPU")]
)
def test_slurm_host_without_a_gpu_gets_a_note(tree, cli, ok, monkeypatch, job_id, expected_message):
    root = tree(BRIDGE, {"bin/sbatch": ""})
    assert "Slurm" not in cli("detect").err
    monkeypatch.setenv("PATH", f"{root / 'bin'}:{os.environ['PATH']}")
    if job_id:
        monkeypatch.setenv("SLURM_JOB_ID", job_id)
    assert expected_message in cli("detect").err
    assert any("srun --gres=gpu:1 accelpick detect --json" in n for n in ok("pick", "jax")["notes"])
    assert not any("Slurm" in note for note in ok("pick", "jax", "--gpu", "a100")["notes"])


def test_slurm_node_with_a_gpu_gets_no_note(driver, probed, monkeypatch):
    driver("0")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert probed(BRIDGE).remarks == []


@pytest.mark.parametrize("mode", ["0", "803", "crash"])
def test_detect_output_round_trips_as_a_machine_file(driver, tree, ok, tmp_path, mode, monkeypatch):
    driver(mode)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    tree(
        create_pci_files("1002:744c:030000"),
        create_pci_files("1ae0:0063:ff0000", slot=2),
        create_device_files("nvidiactl"),
    )
    first = ok("detect")
    assert [gpu["vendor"] for gpu in first["gpus"]][-3:] == ["nvidia", "amd", "google"]
    (tmp_path / "m.json").write_text(json.dumps(first))
    second = ok("detect", "--machine", "m.json")
    assert {**first, "origins": None} == {**second, "origins": None}


def test_different_platform_discards_detected_gpus(driver, ok):
    driver("0")
    machine = ok("detect", "--platform", "linux-ppc64le")
    assert (machine["gpus"], machine["cpu"], machine["origins"]["cpu"]) == ([], "power8", "assumed")
    assert not machine.keys() & {"nvidia_driver", "cuda_driver", "cuda_toolkit"}
    assert "cuda_driver" not in ok("detect", "--driver", "535.54.03")
