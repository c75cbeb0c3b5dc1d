"""These tests install packages from the real default index. `-m 'not pypi'` deselects them."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from fleets import write_machine_files
from helpers import NO_GPU, require_interpreter, run_pip_freeze, run_plain_installer

pytestmark = pytest.mark.pypi
CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("installer", "requirement"),
    [("pip", "jax"), ("uv", "jax==0.4.25")],
)
@pytest.mark.slow
def test_jax_runs_a_kernel(ok, installer, requirement):
    if "==" in requirement:
        require_interpreter("3.12", "3.11", "3.10")
    arguments = ("install", requirement, "--venv", "env", "--gpu", "none", "--installer", installer)
    (check,) = ok(*arguments)["checks"]
    assert (check["name"], check["status"], check["devices"]) == ("jax", "ok", ["cpu"])
    assert any(
        line.startswith("numpy==1." if "==" in requirement else "numpy==2.")
        for line in run_pip_freeze()
    )
    assert {package["action"] for package in ok(*arguments, "--no-verify")["packages"]} == {"keep"}


@pytest.mark.slow
def test_blis_runs_a_kernel(ok):
    assert [c["status"] for c in ok("install", "blis", "--venv", "env")["checks"]] == ["ok"]


def test_built_wheel_works_without_the_checkout(ok):
    ignored = shutil.ignore_patterns(".*", "__pycache__")
    ok(
        "install",
        shutil.copytree(CHECKOUT, Path("copy").absolute(), ignore=ignored),
        "--venv",
        "env",
    )
    shutil.rmtree("copy")
    arguments = ["pick", "jax", "--gpu", "v100", "--driver", "580", "--platform", "linux-x86_64"]
    result = subprocess.run(
        ["env/bin/accelpick", *arguments], capture_output=True, text=True, check=True
    )
    assert "nvidia-cudnn-cu12<9.11" in result.stdout


@pytest.mark.parametrize(
    ("lock", "installer"),
    [("requirements.txt", "pip"), ("pylock.toml", "uv")],
)
@pytest.mark.slow
def test_real_jax_lock_is_installed_and_its_hashes_are_enforced(ok, lock, installer):
    ok("lock", "jax", *NO_GPU, "-o", lock)
    assert run_plain_installer(installer, "-r", lock).returncode == 0
    sync_result = ok("sync", lock, *NO_GPU, "--venv", "env")
    assert {package["action"] for package in sync_result["packages"]} == {"keep"}
    assert sync_result["checks"][0]["devices"] == ["cpu"]
    Path(lock).write_text(re.sub(r"\b[0-9a-f]{64}\b", "0" * 64, Path(lock).read_text(), count=1))
    for program in ("pip", "uv"):
        result = run_plain_installer(program, "-r", lock, venv="tampered")
        assert (result.returncode != 0, "hash" in result.stderr.lower()) == (True, True)


@pytest.mark.parametrize(
    "lock_format", [pytest.param("requirements", marks=pytest.mark.slow), "pylock"]
)
@pytest.mark.slow
def test_real_multi_machine_locks_are_accepted_by_uv(ok, lock_format):
    flags = [
        *write_machine_files("v100", "h100", "rtx5090", "cpu", "mac"),
        "--pypi-only",
        "--format",
        lock_format,
    ]
    # PyPI's torch for a V100 has no wheel for Python 3.15, and uv checks a pylock against its venv.
    python = require_interpreter("3.14", "3.13", "3.12", "3.11")
    subprocess.run([python.executable, "-m", "venv", "--without-pip", "env"], check=True)
    flags += ["--python-version", python.machine.python]
    lock_result = ok("lock", "torch", "jax", "transformers", *flags, "-o", "locks")
    assert [note for note in lock_result["notes"] if "differs" in note] == []
    for lock in lock_result["locks"]:
        is_macos = lock["machines"][0]["os"] == "macos"
        platform = "aarch64-apple-darwin" if is_macos else "x86_64-manylinux_2_31"
        arguments = [
            "--dry-run",
            "--require-hashes",
            "--python-platform",
            platform,
            "-r",
            lock["path"],
        ]
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MACOSX_DEPLOYMENT_TARGET", "15.1")
            result = run_plain_installer("uv", *arguments)
        assert f"Would install {len(lock['packages'])} packages" in result.stderr
