"""The commands other than a plain `lock`, on the default index itself."""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

from timing import (
    MACHINE,
    compare_commands,
    format_seconds,
    measure_command,
    measure_interleaved,
    print_comparison,
    print_comparison_heading,
    print_heading,
    print_row,
)

CONDA_STACKS = {
    "cupy": "cupy",
    "torch transformers pandas jupyterlab": "pytorch=*=cuda* transformers pandas jupyterlab",
}
LIBRARIES = "argparse, dataclasses, json, logging, packaging.requirements, platformdirs, resolvelib"
SCIENCE_STACK = "geopandas h5py jupyterlab matplotlib numba pyarrow scikit-image scikit-learn"
H100 = ["--gpu", "h100", "--driver", "580.95.05", "--pypi-only"]
# The start-up of `pick` was tuned on the first, and the others are controls.
PICK_REQUESTS = (
    "torch --machine machine.json",
    "torch jax --machine machine.json",
    "cupy onnxruntime --gpu a100 --driver 570.86 --python-version 3.12 --pypi-only",
)
# The same holds here. Each has accelpick's arguments, and the requirements that uv is given.
INSTALL_REQUESTS = {
    "torch, for an H100": (["torch", *H100], ["torch"]),
    "jax, for the CPU": (["jax", "--gpu", "none", "--pypi-only"], ["jax"]),
    "pandas flask": (["pandas", "flask", "--pypi-only"], ["pandas", "flask"]),
}


def measure_startup(rounds: int) -> None:
    """Compare the commands that need no network with the start of the interpreter."""
    print_comparison_heading()
    python = [str(Path("tool/bin/python").absolute()), "-c"]
    commands = {
        f"`{arguments}`": ["accelpick", *arguments.split()]
        for arguments in ("--version", "--help", "detect", *(f"pick {r}" for r in PICK_REQUESTS))
    }
    commands["importing only the libraries that `pick` needs"] = [*python, f"import {LIBRARIES}"]
    for title, command in commands.items():
        compare_commands(title, command, "`python -c pass`", [*python, "pass"], rounds * 4)


def measure_pastes(rounds: int) -> None:
    """Compare `pick` for pasted tool output with `pick` for a machine file."""
    print_comparison_heading()
    cpu_info = Path("/proc/cpuinfo").read_text().partition("\n\n")[0] + "\n\n"
    pick = ["accelpick", "pick", "torch", "--python-version", "3.12", "--machine"]
    for cpu_count in (1, 1024):
        Path("paste.txt").write_text(cpu_info * cpu_count + "GPU 0: NVIDIA H100 80GB HBM3\n")
        title = f"`pick torch` for a paste of a GPU and {cpu_count} of `/proc/cpuinfo`'s entries"
        compare_commands(
            title, [*pick, "paste.txt"], "a machine file", [*pick, "machine.json"], rounds * 4
        )


def measure_unchanged_installs(rounds: int) -> None:
    """Compare with uv on an environment that satisfies the request, without the kernel checks."""
    print_comparison_heading()
    for index, (title, (arguments, requirements)) in enumerate(INSTALL_REQUESTS.items()):
        venv = f"unchanged-{index}"
        install = ["accelpick", "install", "-q", *arguments, "--no-verify", "--venv", venv]
        subprocess.run(install, check=True)
        uv_install = ["uv", "pip", "install", "-p", venv, *requirements]
        title = f"`install` of {title}, with nothing to change"
        compare_commands(title, install, "`uv pip install`", uv_install, rounds * 4)


def measure_warm_installs(rounds: int) -> None:
    """Compare with uv, with a warm cache, into a new venv, and without the kernel checks."""
    print_comparison_heading()
    peer = "`uv venv` and `uv pip install`"
    script = 'uv venv -p tool/bin/python COLD/env && uv pip install -p COLD/env "$@"'
    uv_install = ["sh", "-c", script, "sh"]
    target = ["--no-verify", "--venv", "COLD/env"]
    for title, (arguments, requirements) in INSTALL_REQUESTS.items():
        install = ["accelpick", "install", *arguments, *target]
        compare_commands(
            f"`install` of {title}, warm", install, peer, [*uv_install, *requirements], rounds
        )
    subprocess.run(["accelpick", "lock", "torch", *H100, "-qo", "pylock.toml"], check=True)
    sync = ["accelpick", "sync", "pylock.toml", *H100[:4], *target]
    uv_sync = [*uv_install, "-r", "pylock.toml"]
    compare_commands("`sync` of that torch's lock, warm", sync, peer, uv_sync, rounds)


def measure_cuda_environment(rounds: int) -> None:
    """Time `doctor` and a rollback point, on CUDA torch and torchvision."""
    print_heading("work", "accelpick", "its memory")
    target = [*H100, "--no-verify", "--venv", "cuda"]
    subprocess.run(["accelpick", "install", "-q", "torch", "torchvision", *target], check=True)
    (result,) = measure_interleaved([["accelpick", "doctor", *target]], rounds)
    title = "`doctor --no-verify`, on torch and torchvision"
    print_row(title, format_seconds(result.seconds), f"{result.megabytes:.0f} MB")
    print_heading("rollback point", "saved", "written", "time", "`cp -al`", "ratio")
    script = Path(__file__).with_name("rollback.py")
    subprocess.run(["tool/bin/python", script, "cuda", "caches/accelpick", str(rounds)], check=True)


def measure_doctor(rounds: int) -> None:
    """Time `doctor` on hundreds of extension modules, with an empty cache each time."""
    print_heading("work", "accelpick", "its memory")
    # The stack does not install on Python 3.15 yet.
    subprocess.run(["uv", "venv", "-q", "-p", "3.14", "science"], check=True)
    subprocess.run(["uv", "pip", "install", "-qp", "science", *SCIENCE_STACK.split()], check=True)
    count = len(list(Path("science").glob("lib/*/site-packages/*.dist-info")))
    doctor = ["accelpick", "doctor", "--venv", "science", "--no-verify", "--cache-dir", "COLD"]
    (result,) = measure_interleaved([doctor], rounds)
    title = f"`doctor --no-verify`, on {count} scientific packages"
    print_row(title, format_seconds(result.seconds), f"{result.megabytes:.0f} MB")


def measure_fleet_lock(rounds: int) -> None:
    """Compare a lock for 200 different machines with one for a machine of each result."""
    print_comparison_heading()
    choose = random.Random(0).choice
    Path("many").mkdir()
    for number in range(200):
        arch = choose(["sm_61", "sm_70", "sm_80", "sm_86", "sm_90", "sm_120", None])
        machine = MACHINE | {
            "libc": f"glibc 2.{choose([28, 31, 35, 39])}",
            "python": f"3.12.{choose(range(10))}",
            "gpus": [{"arch": arch}] * choose([1, 2, 8]) if arch else [],
            "nvidia_driver": f"{choose([570, 575, 580, 590])}.{100 + number}",
        }
        Path(f"many/{number}.json").write_text(json.dumps(machine))
    lock = ["accelpick", "lock", "torch", "jax", "transformers", "--pypi-only"]
    lock += ["--cache-dir", "cache/a"]
    output = subprocess.check_output([*lock, "--machine", "many", "-o", "locks", "--json"])
    machine_names = [found["machines"][0]["name"] for found in json.loads(output)["locks"]]
    machine_flags = [word for name in machine_names for word in ("--machine", f"many/{name}.json")]
    command, peer_command = (
        [*lock, *flags, "-o", "COLD"] for flags in (["--machine", "many"], machine_flags)
    )
    title = "lock `torch jax transformers` for 200 machines, warm"
    compare_commands(
        title, command, f"itself, for {len(machine_names)} of them", peer_command, rounds
    )


def measure_inspect(requirement: str, library_pattern: str, _: int) -> None:
    """Compare with downloading the wheel, unpacking its library, and running cuobjdump once."""
    print_comparison_heading()
    cuobjdump = next(Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/cuobjdump"))
    script = (
        '"$0" -m pip download -q --no-deps --python-version 3.12 -d COLD "$1"'
        ' && unzip -qj COLD/*.whl "$2" -d COLD/lib'
        ' && "$3" -lelf -lptx COLD/lib/*'
    )
    peer_command = ["sh", "-c", script, sys.executable, requirement, library_pattern]
    peer_result = measure_command([*peer_command, str(cuobjdump)])
    for flags in ([], ["--full"]):
        command = ["accelpick", "inspect", requirement, "--no-installed", "--cache-dir", "COLD"]
        result = measure_command([*command, *flags, "--python-version", "3.12"])
        title = f"`inspect {' '.join([requirement, *flags])}`"
        print_comparison(title, result, "pip, unzip and cuobjdump", peer_result)


def measure_conda(rounds: int) -> None:
    """Compare with micromamba, which is given the pins that a user would have to know."""
    print_comparison_heading()
    os.environ["CONDA_OVERRIDE_CUDA"] = "13.0"
    create = ["micromamba", "create", "-qy", "-p", "COLD/env", "-c", "conda-forge"]
    flags = ["--installer", "conda", "-p", "COLD/env", "--driver", "580.95.05", "--gpu"]
    for request, pins in CONDA_STACKS.items():
        lock = ["accelpick", "lock", *request.split(), *flags, "h100", "-o", "COLD/out.txt"]
        peer_command = [*create, "--dry-run", *pins.split()]
        compare_commands(f"lock `{request}` for conda", lock, "micromamba", peer_command, rounds)
    install = ["accelpick", "install", "jax", "--no-verify", *flags, "none"]
    peer_command = [*create, "jax", "jaxlib=*=cpu*"]
    compare_commands("install `jax` with conda, warm", install, "micromamba", peer_command, rounds)


def measure_log_scans(rounds: int) -> None:
    """Compare `doctor --log` with a search for one message with grep."""
    print_comparison_heading()
    generator, words = random.Random(0), " ".join(topics.values()).split()

    def format_step(count: int) -> str:
        request, loss = generator.getrandbits(128), generator.random()
        return f"INFO step {count} on cuda:0, request {request:x}, loss {loss:.4f}"

    def format_prose(count: int) -> str:
        return " ".join(generator.choices(words, k=12))

    rounds = min(rounds, 2)  # A round takes ten seconds or more.
    Path("freeze.txt").write_text("torch==2.8.0")
    doctor = ["accelpick", "doctor", "--machine", "machine.json", "--installed", "freeze.txt"]
    for count, format_line, kind in (
        (100, format_step, "steps"),
        (3_000_000, format_step, "steps"),
        (1_000_000, format_prose, "lines that all differ"),
    ):
        with open("job.log", "w") as log:
            log.writelines(f"{format_line(number)}\n" for number in range(count))
            log.write("CUDA out of memory\n")
        size = round(Path("job.log").stat().st_size / 1e6)
        title = f"`doctor --log` of {count:,} {kind}"
        if size:
            title += f", {size} MB"
        grep = ["grep", "-i", "out of memory", "job.log"]
        compare_commands(
            title, [*doctor, "--log", "job.log"], "`grep -i`, for one message", grep, rounds
        )


SECTIONS = {
    "startup": measure_startup,
    "pastes": measure_pastes,
    "unchanged-installs": measure_unchanged_installs,
    "warm-installs": measure_warm_installs,
    "cuda-environment": measure_cuda_environment,
    "doctor": measure_doctor,
    "fleets": measure_fleet_lock,
    "inspect": partial(measure_inspect, "torch==2.10.0", "*/libtorch_cuda.so"),
    "inspect-extension": partial(measure_inspect, "xformers==0.0.35", "*/_C.so"),
    "conda": measure_conda,
    "logs": measure_log_scans,
}
