"""`lock` reuses a stored solution only if a new resolution would give the same output."""

import base64
import os
import random
import shutil
import sys
import time
from pathlib import Path

import pytest
from compiled import LINUX, create_elf_library, create_fatbin
from fleets import publish_stack, write_machine_files
from helpers import H100, V100, on_linux_x86

import accelpick
from accelpick.lockfile import solution_cache
from accelpick.wheel_index.default import set_default_wheel_index
from accelpick.wheel_index.model import WheelIndex

pytestmark = [on_linux_x86, pytest.mark.without_hints]
CACHE = Path("cache/accelpick")
RESULTS = CACHE / "results-v1"
SECRET = "s3cr3tValue9"


@pytest.fixture
def solver_calls(monkeypatch):
    """Return a list that gains an item for each solution that is not reused."""
    calls, solve = [], solution_cache.solve_wheel_locks
    monkeypatch.setattr(
        solution_cache,
        "solve_wheel_locks",
        lambda *arguments: calls.append(1) or solve(*arguments),
    )
    return calls


@pytest.fixture
def lock(cli):
    """Return a function that locks, and returns everything that a user can observe."""

    def run_lock(*arguments, output="out/pylock.toml", previous_text=None):
        shutil.rmtree("out", ignore_errors=True)
        Path("out").mkdir()
        if previous_text:
            Path(output).write_text(previous_text)
        result = cli("lock", *arguments, "-o", output, "--json")
        texts = [path.read_text() for path in sorted(Path("out").iterdir())]
        return result.status, result.out, result.err, texts

    return run_lock


@pytest.fixture
def is_reused(lock, solver_calls):
    """Return a function that repeats a lock, and tells whether its third run is reused."""

    def repeat_lock(*arguments, **options):
        expected = lock(*arguments, **options)
        assert expected[0] == 0, expected
        assert lock(*arguments, **options) == expected
        solver_calls.clear()
        assert lock(*arguments, **options) == expected
        return not solver_calls

    return repeat_lock


def add_gpu_wheel(index, version, capability):
    library = create_elf_library(create_fatbin(capability, capability, (9, 0)))
    index.add("gpu-kernels", version, tag=LINUX, files={"gpu_kernels/kernels.so": library})


def advance_clock(monkeypatch, seconds):
    get_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_time() + seconds)


def test_reuse_and_a_new_resolution_agree_after_each_kind_of_change(
    index, lock, solver_calls, monkeypatch
):
    index.add("a", "1", ["b", "gpu-kernels"], upload_time="2020-01-01T00:00:00Z")
    for version in "123":
        index.add("b", version, upload_time=f"202{version}-01-01T00:00:00Z")
    add_gpu_wheel(index, "1", "70")
    add_gpu_wheel(index, "2", "90")
    for entry in index.entries["/simple/gpu-kernels/"]:
        entry["upload-time"] = "2020-01-01T00:00:00Z"
    Path("requirements.in").write_text("a==1\n")
    arguments, options = ["-r", "requirements.in", *H100], {}

    def publish_release():
        index.add("b", "4", upload_time="2020-06-01T00:00:00Z")

    def delete_entries(kind):
        for directory in CACHE.glob(f"{kind}-v*"):
            shutil.rmtree(directory)

    def damage_result():
        for path in RESULTS.iterdir():
            path.write_bytes(path.read_bytes().replace(b"gpu-kernels", b"cpu-kernels"))

    changes = [
        publish_release,
        lambda: index.entries["/simple/a/"][0].update(yanked="broken"),
        lambda: index.entries["/simple/b/"][2].update({"requires-python": "<3"}),
        lambda: Path("requirements.in").write_text("a==1\nb!=3\n"),
        lambda: arguments.extend(["--exclude-newer", "2022-06-01"]),
        lambda: arguments.__setitem__(slice(2, 6), V100),
        lambda: monkeypatch.setenv("PIP_ONLY_BINARY", ":all:"),
        lambda: options.update(previous_text=texts[0]),
        lambda: delete_entries("scans"),
        lambda: delete_entries("metadata"),
        damage_result,
    ]
    random.Random(0).shuffle(changes)
    for change in changes:
        lock(*arguments, **options)
        status, _, _, texts = lock(*arguments, **options)
        assert status == 0
        solver_calls.clear()
        lock(*arguments, **options)
        assert not solver_calls

        change()
        advance_clock(monkeypatch, 3600)
        actual = lock(*arguments, **options)
        assert solver_calls
        shutil.rmtree(RESULTS)
        assert actual == lock(*arguments, **options)


def test_expired_pages_are_revalidated_and_the_solution_is_reused(
    index, lock, is_reused, solver_calls, monkeypatch
):
    index.add("a", "1", ["b"])
    index.add("b", "1")
    assert is_reused("a", *H100)
    index.requests.clear()
    advance_clock(monkeypatch, 3600)
    assert lock("a", *H100)[0] == 0
    assert (sorted(index.paths), solver_calls) == (["/simple/a/", "/simple/b/"], [])

    advance_clock(monkeypatch, 3600)
    index.statuses["/simple/b/"] = 401
    assert lock("a", *H100)[0] != 0


def test_reuse_is_reported_as_an_activity(index, is_reused, cli):
    index.add("a", "1")
    assert is_reused("a", *H100)
    shutil.rmtree("out")
    Path("out").mkdir()
    result = cli("lock", "a", *H100, "-o", "out/pylock.toml", "-v")
    assert "Checking the cached solution" in result.err
    assert "Resolving" not in result.err


@pytest.mark.wheel_index("fixed")
def test_locks_of_a_fleet_are_reused(index, is_reused):
    publish_stack(index)
    machines = write_machine_files("h100", "v100", "cpu")
    assert is_reused("jax", "--pypi-only", *machines, output="out/")


def test_another_installation_does_not_reuse_a_solution(
    index, lock, is_reused, solver_calls, wheel_index, tmp_path
):
    index.add("a", "1")
    directory = shutil.copytree(wheel_index.bundled_directory, tmp_path / "data")
    set_default_wheel_index(WheelIndex(directory))
    assert is_reused("a", *H100)
    with (directory / "cuda.toml").open("a") as file:
        file.write("\n")
    set_default_wheel_index(WheelIndex(directory))
    lock("a", *H100)
    assert solver_calls


@pytest.mark.parametrize(
    "flags",
    [
        ["--refresh"],
        ["-f", "wheels"],
        ["--wheel-index", "wheels"],
        ["--mirror", "example.org=wheels"],
    ],
)
def test_solution_is_not_stored_if_it_can_depend_on_local_files(index, is_reused, flags):
    index.add("a", "1")
    Path("wheels").mkdir()
    assert not is_reused("a", *H100, *flags)
    assert not RESULTS.exists()


def test_solution_with_a_dependency_by_url_is_not_stored(index, other_index, is_reused):
    entry = other_index.add("b", "1")
    path = Path(entry["filename"]).absolute()
    path.write_bytes(other_index.files[entry["url"]])
    index.add("a", "1")
    assert not is_reused("a", f"b @ {path.as_uri()}", *H100)


def test_credentials_are_not_stored(index, is_reused, monkeypatch):
    index.add("a", "1")
    index.password = "Basic " + base64.b64encode(f"user:{SECRET}".encode()).decode()
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", f"//user:{SECRET}@"))
    assert not is_reused("a", *H100)
    assert not RESULTS.exists()


def test_secret_in_a_link_is_neither_stored_nor_replayed(index, lock, is_reused, monkeypatch):
    entry = index.add("a", "1")
    path = entry["url"].replace("/files/", f"/files/{SECRET}/")
    index.files[path], entry["url"] = index.files[entry["url"]], path
    assert is_reused("a", *H100, output="out/lock.txt")
    monkeypatch.setenv("INDEX_TOKEN", SECRET)
    assert SECRET not in str(lock("a", *H100, output="out/lock.txt"))
    shutil.rmtree(RESULTS)
    assert not is_reused("a", *H100, output="out/lock.txt")
    assert not RESULTS.exists()


def test_solver_reads_no_input_that_is_not_validated(index, lock, monkeypatch):
    """A file or a variable that the resolver starts to read must be added to the key or the log."""
    index.add("a", "1", ["gpu-kernels"])
    add_gpu_wheel(index, "1", "90")
    lock("a", *H100)  # This loads the modules and the wheel index.
    solve, readers = solution_cache.solve_wheel_locks, set()
    system_calls = {open, os.open, os.stat, os.lstat, os.scandir, os.listdir, os.getcwd, time.time}

    def record_reader(frame, event, function):
        is_system_call = event == "c_call" and any(function is call for call in system_calls)
        if is_system_call or frame.f_code is type(os.environ).__getitem__.__code__:
            while not frame.f_globals["__name__"].startswith("accelpick."):
                frame = frame.f_back
            readers.add(frame.f_globals["__name__"].removeprefix("accelpick."))

    def solve_and_record(*arguments):
        sys.setprofile(record_reader)
        try:
            return solve(*arguments)
        finally:
            sys.setprofile(None)

    monkeypatch.setattr(solution_cache, "solve_wheel_locks", solve_and_record)
    lock("a", *H100)
    assert RESULTS.exists()
    assert "index.cache" in readers
    assert readers <= {"index.cache", "index.cache_control", "network.credentials", "redaction"}


def test_prune_and_clean_remove_stored_solutions(index, is_reused, ok):
    index.add("a", "1")
    assert is_reused("a", *H100)
    ok("cache", "prune", "--older-than", "0d")
    assert list(RESULTS.iterdir()) == []
    assert is_reused("a", *H100)
    accelpick.clean_cache()
    assert not RESULTS.exists()
