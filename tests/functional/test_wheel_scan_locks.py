"""Locks, scripts and the scan cache agree with what the binaries of a wheel require."""

import json
from pathlib import Path

import pytest
from compiled import LINUX, create_fatbin, create_linked_library
from helpers import H100, NO_GPU, V100, on_linux_x86

from accelpick import limits
from accelpick.lockfile.store import parse_lock
from accelpick.scripts.runtime.pip_install import list_conflicting_names
from accelpick.scripts.script_data import build_script_data

pytestmark = on_linux_x86

VOLTA = create_fatbin("70 80 90", "90", isa=(8, 4))
AMPERE = create_fatbin("80 86 90", "90", isa=(8, 4))
CUBLAS = ["libcublas.so.12"]
TARGET = ("--venv", "env", "--installer", "uv", "--no-verify")


def add_wheel(index, name, version, code=b"", requires=(), *, is_described=False, **library):
    """Add a wheel with one library. With `is_described`, it is presumed to be ordinary."""
    files = {f"{name}/_C.so": create_linked_library(code, **library)}
    entry = index.add(name, version, requires, LINUX, files, sidecar=True)
    if is_described:
        index.files[entry["url"] + ".metadata"] += b"It multiplies matrices. " * 20
    return entry


def get_kernels(plan):
    """Return the version and the compatibility of the package `kernels` in `plan`."""
    (package,) = [item for item in plan["packages"] if item["name"] == "kernels"]
    return package["version"], package["compatibility"]


@pytest.fixture
def sync(ok):
    """Return a function that returns the dry run of a lock."""
    return lambda lock, *machine: ok("sync", lock, *machine, *TARGET, "--dry-run")


@pytest.fixture
def lock_fleet(ok):
    """Return a function that locks `app` for the named machines, into the directory `locks`."""

    def create_locks(**machines):
        Path("fleet").mkdir()
        for name, machine in machines.items():
            Path(f"fleet/{name}.json").write_text(json.dumps(ok("detect", *machine)))
        ok("lock", "app", "--machine", "fleet", "-o", "locks")

    return create_locks


@pytest.mark.parametrize(
    ("locked", "filename", "expected"),
    [
        ("nvidia-cublas", "_C.so", ["nvidia-cudnn-cu11"]),
        ("nvidia-cublas", "main.py", ["nvidia-cublas-cu11", "nvidia-cudnn-cu11"]),
        ("nvidia-cublas-cu12", "_C.so", ["nvidia-cublas-cu11", "nvidia-cudnn-cu11"]),
    ],
)
def test_script_keeps_side_by_side_library_that_a_package_may_load(
    index, ok, wheel_index, locked, filename, expected
):
    index.add("nvidia-cublas", "13.1.0.3")
    index.add("nvidia-cublas-cu12", "12.8.4.1")
    ok("lock", locked, *H100, "-o", "lock.txt")
    for name in ("speech", "nvidia_cublas_cu11", "nvidia_cudnn_cu11"):
        dist_info = Path(f"env/lib/python3.12/site-packages/{name}-1.dist-info")
        dist_info.mkdir(parents=True)
        (dist_info / "RECORD").write_text(f"{name}/{filename},,\n")
    locks = {
        "lock": parse_lock(Path("lock.txt").read_text(), Path("lock.txt"), wheel_index=wheel_index)
    }
    (script_lock,) = build_script_data(locks, Path(), {}).locks
    assert list_conflicting_names(script_lock, Path("env")) == expected


def test_lock_without_gpu_libraries_is_reported_as_cpu(index, ok, sync, lock_fleet):
    index.add("nvidia-cublas-cu12", "12.8.4.1")
    index.add("app", "1.0", ["kernels"])
    add_wheel(index, "kernels", "1.0", VOLTA, strings=CUBLAS)
    ok("lock", "kernels", *NO_GPU, "-o", "lock.txt")
    plan = sync("lock.txt", *H100)
    assert get_kernels(plan) == ("1.0", "cpu")
    assert "kernels 1.0 will run on the CPU only" in plan["notes"][0]
    lock_fleet(hopper=H100, login=NO_GPU)
    assert get_kernels(sync("locks", *V100)) == ("1.0", "gpu")


def test_dependency_locked_without_gpu_uses_only_a_compatible_gpu(index, ok, cli, sync):
    index.add("app", "1.0", ["kernels"])
    add_wheel(index, "kernels", "1.0", AMPERE)
    ok("lock", "app", *NO_GPU, "-o", "lock.txt")
    assert get_kernels(sync("lock.txt", *V100)) == ("1.0", "cpu")
    assert get_kernels(sync("lock.txt", *H100)) == ("1.0", "gpu")
    ok("lock", "app", "kernels", *NO_GPU, "-o", "lock.txt")
    assert cli("sync", "lock.txt", *V100, *TARGET).status == 1


def test_fleet_shares_a_dependency_that_one_gpu_excludes(index, sync, lock_fleet):
    index.add("nvidia-nccl-cu13", "2.29.7")
    index.add("app", "1.0", ["kernels"])
    code = create_fatbin("80 90", "90", isa=(9, 0))
    add_wheel(index, "kernels", "1.0", code, ["nvidia-nccl-cu13"])
    lock_fleet(hopper=H100, volta=V100)
    assert get_kernels(sync("locks", *V100)) == ("1.0", "cpu")
    assert get_kernels(sync("locks", *H100)) == ("1.0", "gpu")


@pytest.mark.parametrize(
    ("code", "library", "message", "pin"),
    [
        (AMPERE, {}, "the v100 is 7.0", "kernels==1.0"),
        (VOLTA, {"needs": CUBLAS}, "which the lock lacks", "nvidia-cublas-cu12=="),
    ],
    ids=["gpu", "library"],
)
def test_refusal_after_a_scan_is_fixed_by_locking_again(
    index, ok, cli, code, library, message, pin
):
    index.add("nvidia-cublas-cu12", "12.8.4.1")
    index.add("app", "1.0", ["kernels; extra == 'test'"])
    add_wheel(index, "kernels", "1.0", VOLTA, is_described=True)
    add_wheel(index, "kernels", "2.0", code, is_described=True, **library)
    ok("lock", "app", "kernels", *V100, "-o", "lock.txt")
    result = cli("sync", "lock.txt", *V100, *TARGET)
    assert result.status == 1
    assert message in result.err
    assert "`accelpick lock -o lock.txt`" in result.err
    ok("lock", "-o", "lock.txt")
    assert pin in Path("lock.txt").read_text()


@pytest.mark.parametrize("size_limit", [0, 50_000], ids=["no-scan", "only-extension-scanned"])
def test_sync_compares_the_symbols_that_the_lock_could_not(index, ok, cli, monkeypatch, size_limit):
    for version, symbol in (("2.10.0", "_ZN2at3oldEv"), ("2.11.0", "_ZN2at3newEv")):
        files = {"torch/lib/libtorch_cpu.so": create_linked_library(exports=[symbol])}
        files["torch/padding.bin"] = bytes(50_000)
        index.add("torch", version, (), LINUX, files, sidecar=True)
    library = {"needs": ["libtorch_cpu.so"], "imports": ["_ZN2at3oldEv"]}
    add_wheel(index, "text", "1.0", requires=["torch"], **library)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_SCANNED_WHEEL_SIZE", size_limit)
        ok("lock", "text", *H100, "--pypi-only", "-o", "lock.txt")
    assert ("extensions" in Path("lock.txt").read_text()) == bool(size_limit)
    assert "torch 2.11.0 does not export" in cli("sync", "lock.txt", *H100, *TARGET).err
    ok("lock", "-o", "lock.txt")
    assert "2.10.0" in Path("lock.txt").read_text()


def test_missing_gpu_library_of_an_unchecked_wheel_gives_a_note(index, ok):
    add_wheel(index, "kernels", "1.0", VOLTA, is_described=True, strings=CUBLAS)
    ok("lock", "kernels", *H100, "-o", "lock.txt")
    plan = ok("sync", "lock.txt", *H100, *TARGET)
    assert get_kernels(plan) == ("1.0", "cpu")
    assert "needs nvidia-cublas-cu12" in plan["notes"][0]


def test_retarget_drops_the_pin_of_an_incompatible_release(index, ok, sync):
    add_wheel(index, "kernels", "1.0", VOLTA)
    add_wheel(index, "kernels", "2.0", AMPERE)
    index.add("app", "1.0", ["kernels"])
    index.add("app", "2.0", ["kernels"])
    Path("freeze.txt").write_text("app==1.0\nkernels==2.0\n")
    ok("lock", "--retarget", "-r", "freeze.txt", *V100, "-o", "lock.txt")
    assert [item["version"] for item in sync("lock.txt", *V100)["packages"]] == ["1.0", "1.0"]
    ok("lock", "--check", "-o", "lock.txt")


def test_refresh_scans_a_wheel_without_a_hash_again(index, ok, cli):
    index.json = False
    arguments = ("install", "kernels", *V100, *TARGET, "--dry-run", "--refresh")
    add_wheel(index, "kernels", "1.0", VOLTA)["hashes"] = {}
    ok(*arguments)
    index.entries.clear()
    add_wheel(index, "kernels", "1.0", AMPERE)["hashes"] = {}
    assert cli(*arguments).status == 1


def test_install_discards_the_scan_of_other_content(index, ok, cli):
    stale_content = index.files[add_wheel(index, "kernels", "1.0", VOLTA)["url"]]
    index.entries.clear()
    url = add_wheel(index, "kernels", "1.0", AMPERE)["url"]
    content, index.files[url] = index.files[url], stale_content
    assert get_kernels(ok("install", "kernels", *V100, *TARGET, "--dry-run")) == ("1.0", "gpu")
    index.files[url] = content
    assert cli("install", "kernels", *V100, *TARGET).status == 1
