"""`doctor` weighs a message by the line and the traceback that contain it."""

from pathlib import Path

import pytest
from fleets import MACHINES, write_machine_files

pytestmark = pytest.mark.wheel_index("fixed")
SITE = "/venv/lib/python3.11/site-packages"
NO_CUDA = "Torch not compiled with CUDA enabled"
NO_LIBRARY = "libzq.so.1: cannot open shared object file"
UNDEFINED_SYMBOL = f"ImportError: {SITE}/quux/a.so: undefined symbol: zq_init"


def format_traceback(*paths, error, source="run()"):
    frames = [f'  File "{path}", line 7, in run\n    run()' for path in paths[:-1]]
    frames.append(f'  File "{paths[-1]}", line 7, in run\n    {source}')
    return "\n".join(["Traceback (most recent call last):", *frames, error])


@pytest.fixture
def diagnose_log(cli):
    def diagnose(log, *arguments, python="3.11", packages="torch==2.8.0 quux==1.0 other==2.0"):
        Path("freeze.txt").write_text(packages.replace(" ", "\n"))
        Path("log.txt").write_text(log)
        machine_flags = write_machine_files(it=MACHINES["h100"] | {"python": python})
        files = ["--installed", "freeze.txt", "--log", "log.txt"]
        return cli("doctor", *machine_flags, *files, "--offline", "--json", *arguments).json

    return diagnose


@pytest.mark.parametrize(
    "log",
    [
        "tests/test_a.py::test_x SKIPPED (No CUDA GPUs are available)",
        f"SKIPPED [1] tests/test_a.py:4: {NO_CUDA}",
        "DEBUG: Unable to load libnvidia-ml.so",
        "INFO: hipcc not found, building for CUDA",
        "INFO:quux:Could not load AVX2:\nImportError(\"No module named 'quux.avx'\")\nINFO:quux:ok",
        "DEBUG:quux:Failed to load v6\n"
        + format_traceback(f"{SITE}/quux/a.py", error=f"OSError: {NO_LIBRARY}\nDEBUG:quux:Loaded"),
        "node:1:1 [0] NCCL WARN Failed to open libibverbs.so[.1]",
        "ld: /usr/local/cuda/lib64/libcufile.so: undefined reference to `dlvsym'",
        "Warning: Flash Attention library not found, using SDPA",
        "Test Error: \n Accuracy: 64.6%\nMeanSquaredError: 0.02\n{'log_level': 'ERROR', 'a': 1}",
    ],
)
def test_log_of_a_working_job_gives_no_finding(diagnose_log, log):
    diagnosis = diagnose_log(log)
    assert (diagnosis["findings"], diagnosis["unexplained"]) == ([], [])


@pytest.mark.parametrize(
    ("log", "line_number"),
    [
        (f'    310     raise AssertionError("{NO_CUDA}")\n--> 314 run()\nKeyError: 1', 3),
        (f'│   310 │   │   "{NO_CUDA}" │\nKeyError: 1', 2),
        (f'        assert ok, "{NO_CUDA}"\nFAILED tests/test_a.py::test_x', 2),
        (format_traceback("/a.py", error="AttributeError: module 'quux' has no attribute 'x'"), 4),
        ("Cell In[3], line 4\nAttributeError: module 'quux' has no attribute 'x'", 2),
        (format_traceback(f"{SITE}/quux/a.py", error="ValueError: it must be rate >= 0.0"), 4),
        (format_traceback(f"{SITE}/quux/a.py", error="OSError: checkpoint version mismatch"), 4),
        (
            format_traceback(
                "/a.py",
                f"{SITE}/quux/a.py",
                source="return function(**kwargs)",
                error="TypeError: load() got an unexpected keyword argument 'x'",
            ),
            6,
        ),
        ("RuntimeError: Could not run 'quantized::add' with arguments from the 'CUDA' backend", 1),
        ("RuntimeError: Unable to initialize backend 'tpu'", 1),
        ("WARNING: it was a RuntimeError: x\nRuntimeError: the shapes differ", 2),
        (f"{SITE}/quux/warnings.py: RuntimeError: the shapes differ", 1),
        ('(w) WARNING  File "/a.py", line 7\n(w) WARNING KeyError: 1', 2),
        ("CUDA out of memory, trying a smaller batch\nKeyError: 1", 2),
        ("Unable to register cuDNN factory\ntrain.sh: line 4: 12 Killed  python train.py", 2),
        ('{"level":"error","message":"the job stopped"}', 1),
        ("E0501 12:00:00.1 123 api.py:869] failed (exitcode: -9) local_rank: 0", 1),
        ("MemoryError", 1),
    ],
)
def test_error_that_shows_no_install_fault_is_unexplained(diagnose_log, log, line_number):
    diagnosis = diagnose_log(log)
    assert diagnosis["findings"] == []
    assert [error["line"] for error in diagnosis["unexplained"]] == [line_number]


@pytest.mark.parametrize(
    ("log", "expected_packages"),
    [
        (f"{SITE}/other/a.py:3: FutureWarning: x\n  warn()\n{NO_LIBRARY}", []),
        (
            format_traceback(f"{SITE}/other/a.py", error=f"KeyError: 1\nok\nOSError: {NO_LIBRARY}"),
            [],
        ),
        (f"RuntimeError: CUDA out of memory\n{UNDEFINED_SYMBOL}", ["quux"]),
        (f"DEBUG:a:Failed to find x\n{UNDEFINED_SYMBOL}", ["quux"]),
        (f"DEBUG:a:Failed\n{UNDEFINED_SYMBOL}\nDEBUG:a:Again\n{UNDEFINED_SYMBOL}", ["quux"]),
        (f"[task] INFO - {UNDEFINED_SYMBOL}", ["quux"]),
    ],
)
def test_earlier_output_neither_hides_a_fault_nor_is_blamed(diagnose_log, log, expected_packages):
    assert [finding["packages"] for finding in diagnose_log(log)["findings"]] == [expected_packages]


def test_evidence_omits_private_text(diagnose_log):
    log = "Could not load dynamic library '/home/ada/libnvinfer.so.7'\nfatal ada: stopped"
    assert "ada" not in str(diagnose_log(log, "--report"))


def test_log_of_python_3_7_is_diagnosed_without_an_install_command(diagnose_log, cli):
    diagnosis = diagnose_log(f"{SITE}/quux/a.so: {NO_LIBRARY}", python="3.7")
    assert diagnosis["findings"][0]["cause"] == "missing-library"
    assert "accelpick install" not in str(diagnosis["findings"])
    result = cli("detect", *write_machine_files(it=MACHINES["h100"] | {"python": "3.7"}))
    assert (result.status, "Python 3.7 is older than 3.8" in result.err) == (2, True)


def test_signature_of_an_overlay_precedes_the_general_forms(diagnose_log):
    Path("rules").mkdir()
    Path("rules/signatures.toml").write_text(
        '[[signature]]\nexample = "libzq.so.1"\nwords = ["libzq"]\npattern = "libzq"\n'
        'causes = ["nvidia: conflict"]\nsays = "the site module is not loaded"\n'
    )
    (finding,) = diagnose_log(f"ImportError: {NO_LIBRARY}", "--wheel-index", "rules")["findings"]
    assert finding["message"] == "the site module is not loaded"


def test_companion_of_a_verified_framework_is_not_blamed(diagnose_log):
    log = format_traceback(f"{SITE}/torch/a.py", error="RuntimeError: no kernel image is available")
    (finding,) = diagnose_log(log, packages="torch==2.8.0 torchvision")["findings"]
    assert finding["packages"] == []
