"""A failed source build is reported with its cause, a remedy and its log."""

import json
import stat
from pathlib import Path

import pytest

from accelpick.installation.build_log import find_failure, list_informative_lines, write_build_log

GCC_FAILED = "error: command '/usr/bin/gcc' failed with exit code 1"


@pytest.mark.parametrize(
    ("output", "expected_id", "expected_name"),
    [
        ("error: command 'gcc' failed: No such file or directory", "c-compiler", ""),
        ("error: [Errno 2] No such file or directory: 'x86_64-linux-gnu-gcc'", "c-compiler", ""),
        ("gcc: fatal error: cannot execute 'cc1plus': execvp: No such file", "cxx-compiler", ""),
        ("error: command 'swig' failed: No such file or directory", "program", "swig"),
        ("Error: pg_config executable not found.", "program", "pg_config"),
        (
            f"a.c:1:10: fatal error: ffi.h: No such file or directory\n{GCC_FAILED}",
            "header",
            "ffi.h",
        ),
        ("a.c:1:10: fatal error: 'omp.h' file not found", "header", "omp.h"),
        ("a.c:1:10: fatal error: Python.h: No such file or directory", "python-headers", ""),
        ("a.c:9:12: fatal error: longintrepr.h: No such file or directory", "newer-python", ""),
        ("a.c:9:1: error: 'PyThreadState' has no member named 'curexc_type'", "newer-python", ""),
        ("ModuleNotFoundError: No module named 'distutils.msvccompiler'", "newer-python", ""),
        ("ModuleNotFoundError: No module named 'torch'", "module", "torch"),
        ("Package 'cairo', required by 'virtual:world', not found", "pkg-config-library", "cairo"),
        ("/bin/sh: 1: pkg-config: not found", "program", "pkg-config"),
        ("/usr/bin/ld: cannot find -laio: No such file or directory", "linker-library", "aio"),
        ("error: can't find Rust compiler", "rust", ""),
        ("RuntimeError: CMake must be installed to build the extensions", "cmake", ""),
        ("CMake Error at x.cmake:2:\n  Could NOT find ZLIB (missing: A)", "cmake-package", "ZLIB"),
        ("OSError: CUDA_HOME environment variable is not set.", "cuda-toolkit", ""),
        ("error: Microsoft Visual C++ 14.0 or greater is required. Get it", "msvc", ""),
        ("\x1b[01ma.c:3:1:\x1b[m \x1b[31merror: \x1b[mexpected ';'", "compile-error", ""),
        (
            "a.c:9:1: error: 'PyFrameObject' has no member named 'f_back'\na.c:11:1: error: lvalue",
            "newer-python",
            "",
        ),
        # A compiler that is killed leaves errors after it.
        (
            "c++: fatal error: Killed signal terminated program cc1plus\na.s:4:1: error: bad input",
            "out-of-memory",
            "",
        ),
        # The test for an optional feature fails before the real error.
        (
            "t.c:1:10: fatal error: omp.h: No such file or directory\na.c:3:1: error: expected ';'",
            "compile-error",
            "",
        ),
    ],
)
def test_cause_is_recognized(wheel_index, output, expected_id, expected_name):
    match = find_failure(list_informative_lines(output), wheel_index.build_failures["failure"])
    assert (match.failure["id"], match.name) == (expected_id, expected_name)


@pytest.mark.parametrize(
    "output",
    [
        GCC_FAILED,
        "-- Could NOT find OpenMP (missing: OpenMP_C_FOUND)",
        "FileNotFoundError: [Errno 2] No such file or directory: 'README.md'",
        'Traceback (most recent call last):\n  File "setup.py", line 3\n    print("Rust not found")',
    ],
)
def test_other_output_has_no_cause(wheel_index, output):
    assert not find_failure(list_informative_lines(output), wheel_index.build_failures["failure"])


def add_failing_sdist(index, code):
    backend = f"def build_wheel(*arguments, **options):\n    {code}\n"
    index.add_sdist("source", "1", extra_files={"backend.py": backend})


def test_error_has_the_cause_a_remedy_and_a_log_that_cache_clean_removes(index, cli, monkeypatch):
    monkeypatch.setattr("platform.freedesktop_os_release", lambda: {"ID": "debian"})
    index.add("source", "1", tag="cp39-cp39-manylinux_2_17_x86_64.manylinux_2_17_aarch64")
    diagnostic = "a.c:1:10: fatal error: ffi.h: No such file or directory"
    output = f"GET https://user:hunter2hunter2@example.org/x\n{diagnostic}"
    add_failing_sdist(index, f"print({json.dumps(output)}, flush=True); raise OSError('no build')")
    result = cli("install", "source", "--venv", "env", "--cache-dir", "cache", "--gpu", "none")
    log_path = Path("cache/build-logs-v1/source-1.log").absolute()
    assert result.status == 3
    assert result.err.partition(" failed\n")[2].splitlines() == [
        "  The compiler did not find the header ffi.h.",
        f"  | {diagnostic}",
        "  | OSError: no build",
        f"  Full log: {log_path}",
        "  hint: install it: apt-get install libffi-dev",
        "  hint: this release has prebuilt wheels for Python 3.9",
    ]
    assert "Traceback" in log_path.read_text()
    assert "hunter2" not in log_path.read_text()
    assert stat.S_IMODE(log_path.stat().st_mode) == 0o600
    cli("cache", "clean", "--cache-dir", "cache")
    assert not log_path.exists()


def test_killed_backend_is_reported_as_out_of_memory(index, cli):
    add_failing_sdist(index, "import os; os.kill(os.getpid(), 9)")
    error = cli("install", "source", "--venv", "env", "--gpu", "none", "--json").json["error"]
    assert (error["cause"], "out of memory" in error["message"]) == ("installer", True)
    assert "MAX_JOBS" in error["hint"]


def test_log_goes_to_a_temporary_file_if_the_cache_is_unusable(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    Path("cache").touch()
    path = write_build_log("text", "../a b", Path("cache/logs"))
    assert (path.parent, path.read_text()) == (tmp_path, "text\n")
