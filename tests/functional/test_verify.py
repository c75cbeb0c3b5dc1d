"""The outcome of a kernel check is reported. test_real_packages.py runs the real kernels."""

import sys

import pytest
from helpers import H100, NO_GPU, on_linux_x86

from accelpick.installation.kernels import KernelOutcome, KernelTask, run_kernel_check

NUMPY = "def ones(shape, dtype): return shape[0]\n"


@pytest.mark.parametrize(
    ("body", "status", "outcome"),
    [
        ("return Product(a ** 3)", 0, "ran a kernel on cpu"),
        ("return Product(0)", 1, "failed: ArithmeticError: the kernel computed 0.0, not 262144"),
        ("os.kill(os.getpid(), signal.SIGILL)", 1, "failed: killed by SIGILL"),
        (
            "raise RuntimeError('no kernel image\\nadvice')",
            1,
            "failed: RuntimeError: no kernel image",
        ),
    ],
)
def test_verification_runs_a_kernel_and_reports_its_outcome(index, cli, body, status, outcome):
    module = (
        f"import os, signal\nclass Product(int):\n  sum = int.__int__\ndef gemm(a, b): {body}\n"
    )
    index.add("blis", "1.3.3", ["numpy"], files={"blis/__init__.py": "", "blis/py.py": module})
    index.add("numpy", "2", files={"numpy.py": NUMPY})
    for command in (("install", "blis"), ("verify",)):
        result = cli(*command, "--venv", "env")
        assert (result.status, result.out.splitlines()[-1]) == (status, f"blis 1.3.3: {outcome}")
    assert ("error" in cli("verify", "--venv", "env", "--json").json) == bool(status)


@on_linux_x86
def test_cpu_build_on_a_gpu_machine_fails(index, ok, cli):
    index.add("jax", "0.4.38")
    index.add("jaxlib", "0.4.38")
    ok("install", "jax", *NO_GPU, "--venv", "env", "--no-verify")
    result = cli("verify", *H100, "--venv", "env", "--json")
    assert (result.status, result.json["error"]["cause"]) == (1, "cpu-build-on-gpu")


@on_linux_x86
@pytest.mark.parametrize("platform", ["linux-ppc64le", "linux-aarch64"])
def test_check_for_another_platform_is_not_run(index, ok, platform):
    index.add("blis", "1.3.3")
    ok("install", "blis", "--venv", "env", "--no-verify")
    (check,) = ok("verify", "--platform", platform, "--venv", "env")["checks"]
    assert (check["status"], platform in check["message"]) == ("not run", True)


@pytest.mark.parametrize(
    ("check", "outcome", "message"),
    [
        ("import time; time.sleep(60)", KernelOutcome.TIMEOUT, "no response in 2 seconds"),
        ("pass", KernelOutcome.FAILED, "it found no cuda device"),
        ("import sys; sys.exit('not run: text')", KernelOutcome.FAILED, "not run: text"),
        ("import os; os._exit(5)", KernelOutcome.FAILED, "exit status 5"),
        (
            "import signal; signal.raise_signal(signal.SIGILL)",
            KernelOutcome.ILLEGAL_INSTRUCTION,
            "killed by SIGILL",
        ),
    ],
)
def test_check_that_completes_no_kernel_is_a_failure(check, outcome, message):
    result = run_kernel_check(sys.executable, KernelTask(check, "cuda"), {}, timeout=2)
    assert (result.outcome, result.message, result.devices) == (outcome, message, ())
    assert result.is_failure


def test_signal_without_a_name_is_reported_by_number():
    task = KernelTask("import os; os.kill(os.getpid(), 40)", "cpu")
    result = run_kernel_check(sys.executable, task, {})
    assert (result.outcome, result.message) == (KernelOutcome.FAILED, "killed by signal 40")


def test_skipped_check_is_not_a_failure():
    result = run_kernel_check(sys.executable, KernelTask("not_run('no cuDNN')", "cuda"), {})
    assert (result.outcome, result.message) == (KernelOutcome.NOT_RUN, "no cuDNN")
    assert not result.is_failure


def test_working_directory_does_not_shadow_a_module(tmp_path):
    (tmp_path / "json.py").write_text("1 / 0")
    result = run_kernel_check(sys.executable, KernelTask("ran_on('cpu')", "cpu"), {})
    assert (result.outcome, result.devices, result.message) == (KernelOutcome.OK, ["cpu"], "")
