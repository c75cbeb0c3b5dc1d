"""The command of each hint gets past the refusal that it was shown for."""

import random
import shlex
from collections import Counter
from pathlib import Path

import pytest
from helpers import HOST_TAG, on_linux_x86

from accelpick.remedies.trials import TrialRunner

REQUESTS = [
    "torch", "torch==2.14.1", "torch==2.16.0 torchvision", "torch==2.14.1+cu130", "torch==99",
    "torch==2.8.0 torchvision==0.29.1", "torch jax", "jax", "jax[cuda13]", "jax==0.4.30", "cupy",
    "cupy-cuda13x", "onnxruntime-gpu", "tensorflow", "-r frozen.txt", "torch -c limits.txt",
]  # fmt: skip
# A refusal for one of these evaluates few builds.
QUICK_REQUESTS = [
    "cupy", "cupy-cuda13x", "cupy-cuda12x==99", "onnxruntime-gpu", "tensorflow",
    "jax[cuda13]==0.9.2",
]  # fmt: skip
MACHINES = [
    "--gpu v100", "--gpu h100 --driver 470.82", "--gpu h100", "--gpu k80", "--gpu none",
    "--gpu b200 --driver 550.54", "--gpu gfx942", "--gpu gfx803", "--gpu sm_140 --driver 620",
    "--gpu gfx1151 --platform windows-x86_64", "--jetpack 6.0", "--jetpack 6.2",
    "--gpu none --platform macos-arm64", "--gpu h100 --gpu gfx1100", "--machine fleet",
]  # fmt: skip
FLAGS = [
    "", "", "", "--pypi-only", "--backend rocm", "--backend cuda", "--backend torch=xpu",
    "--exclude-newer 2024-06-01", "--python-version 3.15", "--python-version 3.8",
]  # fmt: skip
VARIABLES = [{}, {}, {}, {"ACCELPICK_PYPI_ONLY": "1"}, {"ACCELPICK_BACKEND": "rocm,jax=cpu"}]

ONLINE_COMMANDS = [
    "install --dry-run --venv env", "lock -o lock.txt", "lock --shared -o lock.txt",
    "bootstrap --shared -o setup.sh", "bootstrap -o Dockerfile",
]  # fmt: skip
ONLINE_REQUESTS = ["torch==2.14.1", "torch==2.14.1+cu126", "app==2 lib==1", "app==3", "old torch"]
ONLINE_MACHINES = [
    "--gpu v100", "--gpu k80", "--gpu h100 --driver 470.82", "--gpu none", "--machine fleet",
]  # fmt: skip


@pytest.fixture(autouse=True)
def _write_inputs():
    Path("frozen.txt").write_text("torch==2.14.1+cu130\n")
    Path("limits.txt").write_text("torch>=2.16\n")
    Path("fleet").mkdir()
    for name, gpu, driver in (("old", "sm_70", "535.104.05"), ("new", "sm_100", "580.95.05")):
        gpus = f'[{{"vendor": "nvidia", "name": "{name}", "arch": "{gpu}"}}]'
        Path(f"fleet/{name}.json").write_text(
            f'{{"os": "linux", "arch": "x86_64", "gpus": {gpus}, "nvidia_driver": "{driver}"}}'
        )


def iter_offline_cases(seed, count, requests):
    generator = random.Random(seed)
    for _ in range(count):
        request, machine, flags = map(generator.choice, (requests, MACHINES, FLAGS))
        line = f"pick --offline --python-version 3.12 {request} {machine} {flags}"
        yield line, generator.choice(VARIABLES)


def iter_online_cases(seed, count):
    generator = random.Random(seed)
    for _ in range(count):
        choices = (ONLINE_COMMANDS, ONLINE_REQUESTS, ONLINE_MACHINES, ["", "--pypi-only"])
        yield " ".join(map(generator.choice, choices)), {}


@pytest.fixture
def follow_hints(cli, monkeypatch, tmp_path):
    """Return a function that runs cases and the commands of their hints.

    It returns the counts of the causes and of the kinds of change, and the commands that failed.
    """

    def run_in_clean_directory(arguments):
        existing = set(tmp_path.iterdir())
        result = cli(*arguments)
        for path in set(tmp_path.iterdir()) - existing - {tmp_path / "cache"}:
            path.move(tmp_path / "cache" / f"output-{len(list(tmp_path.glob('cache/*')))}")
        return result

    def run_cases(cases):
        (tmp_path / "cache").mkdir(exist_ok=True)
        causes, kinds, failures = Counter(), Counter(), []
        for line, variables in cases:
            with monkeypatch.context() as patch:
                for name, value in variables.items():
                    patch.setenv(name, value)
                error = run_in_clean_directory([*line.split(), "--json"]).json.get("error")
                if not error:
                    continue
                causes[error["cause"]] += 1
                for remedy in error.get("remedies", ()):
                    if any(change["manual"] for change in remedy["changes"]):
                        continue
                    assert remedy["command"] in error["hint"]
                    kinds.update(change["kind"] for change in remedy["changes"])
                    result = run_in_clean_directory(shlex.split(remedy["command"])[1:])
                    # The wheel index records old builds that the loopback vendor does not have.
                    is_unlisted = "is denied or missing" in result.out and any(
                        change["kind"] == "no-pypi-only" for change in remedy["changes"]
                    )
                    if result.status != 0 and not is_unlisted:
                        failures.append((line, variables, remedy["command"], result.out))
        return causes, kinds, failures

    return run_cases


@pytest.mark.wheel_index("bundled")
@pytest.mark.parametrize(
    ("requests", "case_count", "cause_count", "kind_count"),
    [(QUICK_REQUESTS, 7, 3, 2), pytest.param(REQUESTS, 400, 9, 9, marks=pytest.mark.slow)],
    ids=["quick", "large"],
)
def test_hints_of_an_offline_pick_work(follow_hints, requests, case_count, cause_count, kind_count):
    causes, kinds, failures = follow_hints(iter_offline_cases(1, case_count, requests))
    assert failures == []
    assert causes.total() >= case_count // 2, causes
    assert len(causes) >= cause_count, causes
    assert kinds.total() >= case_count // 3, kinds
    assert len(kinds) >= kind_count, kinds


@pytest.mark.wheel_index("bundled")
@pytest.mark.slow
def test_unverified_hints_violate_the_property(follow_hints, monkeypatch):
    monkeypatch.setattr(TrialRunner, "run_trial", lambda *_: [])
    _, _, failures = follow_hints(iter_offline_cases(1, 6, QUICK_REQUESTS))
    assert failures


@on_linux_x86
@pytest.mark.slow
def test_hints_of_install_lock_and_bootstrap_work(follow_hints, index, vendor):
    case_count = 100
    index.add("torch", "2.14.1", ["nvidia-cudnn-cu13"], HOST_TAG)
    index.add("nvidia-cudnn-cu13", "9.24.0.43")
    index.add("old", "1", ["torch==2.14.1"])
    for version in "12":
        index.add("lib", version)
        index.add("app", version, [f"lib=={version}"])
    for variant in ("cpu", "cu126"):
        vendor.add(variant, "torch", f"2.14.1+{variant}", tag=HOST_TAG)
    causes, kinds, failures = follow_hints(iter_online_cases(1, case_count))
    assert failures == []
    assert causes.total() >= case_count // 2, causes
    assert kinds.total() >= case_count // 2, kinds
