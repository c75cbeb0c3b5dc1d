"""`install` with empty caches against `uv pip install`, from a loopback index of real wheels."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import format_seconds, measure_command, print_heading, print_row

H100_FLAGS = ["--gpu", "h100", "--driver", "580.95.05", "--pypi-only"]
# Only the first request was used for tuning.
REQUESTS = ["torch", "jax[cuda13]", "pandas scikit-learn matplotlib jupyterlab pyarrow"]
RATES = {"unlimited": "inf", "10 MB/s": "10"}


def measure_install(command: list[str]) -> tuple[float, float, float]:
    """Return the seconds, the peak memory in MB, and the MB of disk that `command` leaves in use.

    Each DIRECTORY in `command` is replaced by one that has the environment and the cache.
    """
    with tempfile.TemporaryDirectory(dir=".") as directory:
        os.sync()
        result = measure_command([word.replace("DIRECTORY", directory) for word in command])
        disk_usage = subprocess.check_output(["du", "--summarize", "--block-size=1MB", directory])
    return result.seconds, result.megabytes, float(disk_usage.split()[0])


def compare_installs(request: str, rate_name: str, index_url: str, rounds: int) -> None:
    # With no uv on PATH, nothing of accelpick's result is uv's.
    own_command = ["env", "PATH=/usr/bin:/bin", shutil.which("accelpick"), "install"]
    own_command += [*request.split(), "-i", index_url, *H100_FLAGS, "--no-verify"]
    own_command += ["--python", sys.executable, "--venv", "DIRECTORY/env"]
    own_command += ["--cache-dir", "DIRECTORY/cache"]
    script = 'uv venv -p "$0" DIRECTORY/env && exec uv pip install -p DIRECTORY/env "$@"'
    uv_command = ["env", "UV_CACHE_DIR=DIRECTORY/cache", "sh", "-c", script, sys.executable]
    uv_command += [*request.split(), "-i", index_url]
    runs = [(*measure_install(own_command), *measure_install(uv_command)) for _ in range(rounds)]
    seconds, memory, disk, uv_seconds, _, uv_disk = map(statistics.median, zip(*runs, strict=True))
    print_row(
        f"`{request}`",
        rate_name,
        f"{format_seconds(seconds)}, {memory:.0f} MB",
        format_seconds(uv_seconds),
        f"**{seconds / uv_seconds:.2f}**",
        f"{disk:.0f} MB",
        f"**{disk / uv_disk:.2f}**",
    )


def measure_cold_installs(rounds: int) -> None:
    print_heading("`install`", "each connection", "accelpick", "uv", "ratio", "disk", "ratio")
    for request in REQUESTS:
        with tempfile.TemporaryDirectory(dir=".") as wheelhouse:
            download_command = ["accelpick", "download", *request.split(), *H100_FLAGS, "-q"]
            download_command += ["--python", sys.executable, "-d", wheelhouse]
            download_command += ["--cache-dir", f"{wheelhouse}/cache"]
            subprocess.run(download_command, check=True, stdout=subprocess.DEVNULL)
            for rate_name, rate in RATES.items():
                script = Path(__file__).with_name("wheel_server.py")
                server_command = [sys.executable, script, wheelhouse, rate]
                with subprocess.Popen(server_command, stdout=subprocess.PIPE, text=True) as server:
                    try:
                        index_url = server.stdout.readline().strip()
                        compare_installs(request, rate_name, index_url, rounds)
                    finally:
                        server.kill()
