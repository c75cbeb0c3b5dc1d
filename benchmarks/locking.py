"""Time `lock` against uv and pip, over a replay of the default index."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from timing import (
    Result,
    format_seconds,
    measure_command,
    measure_interleaved,
    print_heading,
    print_row,
)
lazy from generated_index import generate_index
lazy from replay import start_replay_server

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
RECORDING_DIRECTORY = BENCHMARK_DIRECTORY / ".recording"
LATENCY_MILLISECONDS = 30
PIP_TIMEOUT_SECONDS = 120
MAX_COLD_ROUNDS = 3
SCALING_PACKAGE_COUNTS = (1000, 3000)

# Each maps the name of a file in sets/ to the title of its row.
FRAMEWORK_SETS = {"jax": "`jax`", "torch": "`torch torchvision transformers`", "vllm": "`vllm`"}
BACKTRACKING_SETS = {"backtracking": "`boto3 urllib3<1.25.4`"}
LARGE_SETS = {"large": "[290 requests](../benchmarks/sets/large.txt)"}
# Do not profile or tune with these two: they show whether a gain generalizes.
VALIDATION_SETS = {
    "notebook": "[a notebook stack](../benchmarks/sets/notebook.txt)",
    "finetuning": "[a fine-tuning stack](../benchmarks/sets/finetuning.txt)",
}
REFUSED_SETS = {
    "refused-pins": "`torch==2.10.0 torchvision==0.29.2`",
    "refused-range": "`transformers>=5 huggingface-hub<0.20`",
    "refused-backtracking": "`boto3>=1.30 urllib3<1.25.4`",
}
# The requirements that give a user of uv or pip the same result, if they differ.
PEER_REQUIREMENTS = {"jax\n": "jax[cuda13]\n"}

_PEER_FLAGS = ["--python-version", "3.12", "--only-binary", ":all:"]
# This prefix succeeds only if its command exits with 1, which both tools do for a refusal.
_EXPECT_REFUSAL = ["sh", "-c", '"$@"; test $? -eq 1', "sh"]


def write_requirements(text: str) -> None:
    """Write the requirements `text` to the input files of accelpick and of its peers."""
    Path("accelpick.in").write_text(f"--only-binary :all:\n{text}")
    Path("peer.in").write_text(PEER_REQUIREMENTS.get(text, text))


def read_set(name: str) -> str:
    return (BENCHMARK_DIRECTORY / "sets" / f"{name}.txt").read_text()


def build_lock_command(
    index_url: str, cache_directory: str, output: str, input_file: str = "accelpick.in"
) -> list[str]:
    command = ["accelpick", "lock", "-r", input_file, "--machine", "machine.json"]
    return [*command, "--pypi-only", "-i", index_url, "--cache-dir", cache_directory, "-o", output]


def build_uv_command(index_url: str, cache_directory: str) -> list[str]:
    command = ["uv", "pip", "compile", "peer.in", "--generate-hashes", "--no-config"]
    command += ["--python", sys.executable, "--python-platform", "x86_64-manylinux_2_35"]
    return [*command, *_PEER_FLAGS, "-i", index_url, "--cache-dir", cache_directory]


def build_pip_command(index_url: str) -> list[str]:
    command = [sys.executable, "-m", "pip", "install", "--dry-run", "--ignore-installed"]
    command += ["-r", "peer.in", "--target", "COLD", "--trusted-host", "127.0.0.1"]
    command += [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(35, 4, -1)]
    command += ["--platform=manylinux2014_x86_64", "--disable-pip-version-check"]
    return [*command, *_PEER_FLAGS, "-i", index_url, "--cache-dir", "pip-cache"]


def build_compared_commands(index_url: str, cache_root: str) -> list[list[str]]:
    """Return the commands of accelpick and uv, with their caches under `cache_root`."""
    return [
        build_lock_command(index_url, f"{cache_root}/accelpick", "COLD/lock.txt"),
        build_uv_command(index_url, f"{cache_root}/uv"),
    ]


@contextmanager
def serve_index(directory: Path, latency_milliseconds: int) -> Iterator[str]:
    """Yield the URL of an index that replays the recording in `directory`."""
    with start_replay_server(directory) as server_url:
        yield f"{server_url}/{latency_milliseconds}/simple"


def remove_stored_results(command: list[str], cache_directory: str) -> list[str]:
    """Return a command that runs `command` without the solutions in `cache_directory`."""
    return ["sh", "-c", 'rm -rf "$0"/results-v*; exec "$@"', cache_directory, *command]


def format_result(result: Result) -> str:
    return f"{format_seconds(result.seconds)}, {result.megabytes:.0f} MB"


def format_comparison(result: Result, uv_result: Result) -> list[str]:
    ratio = result.seconds / uv_result.seconds
    return [format_result(result), format_seconds(uv_result.seconds), f"**{ratio:.2f}**"]


def count_locked_packages(index_url: str, cache_directory: str, output: str) -> int:
    subprocess.run([*build_lock_command(index_url, cache_directory, output), "-q"], check=True)
    return sum(line[:1].isalnum() for line in Path(output).read_text().splitlines())


def compare_with_pip(index_url: str, result: Result) -> list[str]:
    """Return the cells for the second run of pip, whose cache is then warm."""
    command = build_pip_command(index_url)
    pip_result = measure_command(command, PIP_TIMEOUT_SECONDS)
    if pip_result:
        pip_result = measure_command(command, PIP_TIMEOUT_SECONDS)
    if not pip_result:
        return [f"none in {PIP_TIMEOUT_SECONDS} s", ""]
    return [format_seconds(pip_result.seconds), f"**1/{pip_result.seconds / result.seconds:.0f}**"]


def measure_locks(sets: Mapping[str, str], rounds: int, *, with_pip: bool = False) -> None:
    """Print a row for each of `sets`, with a cold cache, and a warm one with and without reuse."""
    pip_headings = ["pip, warm", "ratio"] if with_pip else []
    headings = ["cold", "uv", "ratio", "warm", "uv", "ratio", "without reuse", "ratio"]
    print_heading("`lock`", "packages", *headings, *pip_headings)
    with serve_index(RECORDING_DIRECTORY, LATENCY_MILLISECONDS) as index_url:
        for name, title in sets.items():
            write_requirements(read_set(name))
            cold_commands = build_compared_commands(index_url, "COLD")
            # A cold run of the large set scans hundreds of megabytes.
            cold_rounds = 1 if name in LARGE_SETS else min(rounds, MAX_COLD_ROUNDS)
            cold = measure_interleaved(cold_commands, cold_rounds)
            cache_root = f"cache-{name}"
            command, uv_command = build_compared_commands(index_url, cache_root)
            # Each run of this stores the solution that the next run of `command` reuses.
            solving_command = remove_stored_results(command, f"{cache_root}/accelpick")
            solved, *warm = measure_interleaved([solving_command, command, uv_command], 2 * rounds)
            count = count_locked_packages(index_url, f"{cache_root}/accelpick", f"{name}.txt")
            pip_cells = compare_with_pip(index_url, warm[0]) if with_pip else []
            solved_cell, _, solved_ratio = format_comparison(solved, warm[1])
            cells = [*format_comparison(*cold), *format_comparison(*warm)]
            print_row(title, count, *cells, solved_cell, solved_ratio, *pip_cells)


def measure_refusals(rounds: int) -> None:
    """Print a row for each of `REFUSED_SETS`. accelpick's time includes verifying its hints."""
    print_heading("refused `lock`", "cold", "uv", "ratio")
    with serve_index(RECORDING_DIRECTORY, LATENCY_MILLISECONDS) as index_url:
        commands = build_compared_commands(index_url, "COLD")
        commands = [[*_EXPECT_REFUSAL, *command] for command in commands]
        for name, title in REFUSED_SETS.items():
            write_requirements(read_set(name))
            print_row(title, *format_comparison(*measure_interleaved(commands, rounds)))


def measure_scaling(rounds: int) -> None:
    """Print how the time and the memory of `lock` grow with the number of generated packages."""
    small_count, large_count = SCALING_PACKAGE_COUNTS
    directory = Path("generated-index").absolute()
    names = generate_index(directory, large_count)
    for count in SCALING_PACKAGE_COUNTS:
        # Each package precedes its dependencies, so that their requirements accumulate.
        Path(f"{count}.in").write_text("\n".join(reversed(names[:count])))
    print_heading("`lock`", f"{small_count:,} packages", f"{large_count:,}", "time", "memory")
    with serve_index(directory, 0) as index_url:
        for title, cache_directory in (
            ("cold", "COLD/cache"),
            ("warm, without reuse", "cache-generated"),
        ):
            commands = [
                build_lock_command(index_url, cache_directory, "COLD/lock.txt", f"{count}.in")
                for count in SCALING_PACKAGE_COUNTS
            ]
            commands = [remove_stored_results(command, cache_directory) for command in commands]
            small, large = measure_interleaved(commands, min(rounds, MAX_COLD_ROUNDS))
            ratios = (large.seconds / small.seconds, large.megabytes / small.megabytes)
            ratio_cells = (f"**{ratio:.1f}**" for ratio in ratios)
            print_row(title, format_result(small), format_result(large), *ratio_cells)
