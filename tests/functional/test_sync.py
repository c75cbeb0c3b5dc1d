"""`sync` checks a lock against the machine and installs it."""

import re
from pathlib import Path

import pytest
from fleets import LINUX, MACHINES, create_nvidia_machine, publish_stack, write_machine_files
from helpers import (
    H100,
    NO_GPU,
    V100,
    both_formats,
    both_installers,
    get_installed_versions,
    on_linux_x86,
    run_plain_installer,
)

pytestmark = on_linux_x86


@pytest.fixture(autouse=True)
def _publish_packages(index):
    publish_stack(index)


@both_formats
@both_installers
def test_sync_installs_and_verifies_and_is_idempotent(index, ok, lock, installer):
    ok("lock", "jax", *NO_GPU, "-o", lock)
    arguments = ("sync", lock, *NO_GPU, "--venv", "env", "--installer", installer)
    assert [(c["name"], c["devices"]) for c in ok(*arguments)["checks"]] == [("jax", ["cpu"])]
    assert get_installed_versions() == {"jax": "0.7.2", "jaxlib": "0.7.2", "numpy": "2.1"}
    index.requests.clear()
    assert {package["action"] for package in ok(*arguments, "--cache-dir", "new")["packages"]} == {
        "keep"
    }
    assert index.requests == []


@both_formats
@pytest.mark.parametrize(
    ("lock_machine", "machine", "cause"),
    [
        ("h100", MACHINES["v100"], "gpu-too-old"),
        ("h100", create_nvidia_machine("sm_90", "570.133.07"), "driver-too-old"),
        ("h100", MACHINES["mi300"], "wrong-vendor-build"),
        ("h100", LINUX, "no-gpu"),
        ("h100", LINUX | {"driver_error": "it hangs"}, "driver-broken"),
        ("rtx5090", MACHINES["v100"], "gpu-too-old"),  # Only cuDNN lacks sm_70.
        (
            "h100",
            MACHINES["h100"] | {"gpus": [{"arch": "sm_90"}, {"arch": "sm_70"}]},
            "gpu-too-old",
        ),
        ("cpu", MACHINES["h100"], "cpu-build-on-gpu"),
        ("cpu", LINUX | {"cpu": "x86_64_v2"}, "cpu-isa"),
        ("cpu", LINUX | {"python": "3.9"}, "python-version"),
        ("mac", LINUX, "unsupported-platform"),
    ],
)
def test_incompatible_lock_changes_nothing(ok, cli, lock, lock_machine, machine, cause):
    ok("lock", "jax", *write_machine_files(lock_machine), "-o", lock)
    result = cli("sync", lock, *write_machine_files(here=machine), "--venv", "env", "--json")
    assert (result.status, result.json["error"]["cause"], Path("env").exists()) == (1, cause, False)


def test_locked_ptxas_must_support_the_gpu(index, ok, cli):
    index.add("nvidia-cuda-nvcc-cu12", "12.6.85")
    ok("lock", "jax", "nvidia-cuda-nvcc-cu12<12.7", *V100, "-o", "out.txt")
    result = cli("sync", "out.txt", *write_machine_files("rtx5090"), "--dry-run")
    assert (result.status, "ptxas that does not know" in result.err) == (1, True)


@pytest.mark.parametrize("libc", ["glibc 2.17", "musl 1.2"])
def test_locked_wheels_must_be_compatible_with_the_libc(index, ok, cli, libc):
    index.add("lib", "1", tag="py3-none-manylinux_2_28_x86_64")
    ok("lock", "lib", *write_machine_files("cpu"), "-o", "out.txt")
    result = cli(
        "sync", "out.txt", *write_machine_files(old=LINUX | {"libc": libc}), "--dry-run", "--json"
    )
    assert result.json["error"]["cause"] == "old-glibc"


def test_cpu_lock_is_accepted_on_a_gpu_machine_if_cpu_was_requested(ok):
    ok("lock", "jax", *NO_GPU, "-o", "default.txt")
    ok("lock", "jax", *NO_GPU, "--backend", "cpu", "-o", "chosen.txt")
    for arguments in (["chosen.txt"], ["default.txt", "--backend", "cpu"]):
        assert ok("sync", *arguments, *H100, "--venv", "env")["checks"][0]["devices"] == ["cpu"]


@pytest.mark.parametrize("lock_format", ["requirements", "pylock"])
def test_each_machine_selects_its_lock_from_a_directory(ok, cli, lock_format):
    names = ("v100", "h100", "rtx5090", "cpu", "mac")
    locks = ok("lock", "jax", *write_machine_files(*names), "-o", "locks", "--format", lock_format)[
        "locks"
    ]
    lock_by_machine = {
        machine["name"]: lock["path"] for lock in locks for machine in lock["machines"]
    }
    assert len(set(lock_by_machine.values())) == 5
    assert {
        name: ok("sync", "locks", *write_machine_files(name), "--dry-run")["lock"] for name in names
    } == lock_by_machine
    assert (
        ok("sync", "locks", "--gpu", "a100", "--driver", "590.44.01", "--dry-run")["lock"]
        == lock_by_machine["h100"]
    )
    result = cli("sync", "locks", *write_machine_files("k80"), "--dry-run")
    assert (result.status, len(re.findall(r"^  locks/", result.err, re.MULTILINE))) == (1, 5)


def test_gpu_change_replaces_libraries_and_a_login_node_preserves_them(ok, cli, driver):
    ok("lock", "jax", *write_machine_files("v100", "h100", "cpu"), "-o", "locks")
    for gpu, major in (("70 V100", "12"), ("90 H100", "13")):
        driver("0", gpu)
        assert ok("sync", "locks", "--venv", "env")["checks"][0]["devices"] == ["cuda:0 (cuda)"]
        assert {
            re.search(r"cu\D*(\d+)", n)[1]
            for n in get_installed_versions()
            if re.search("1[23]", n)
        } == {major}
        assert next(Path("env").rglob("cudnn.txt")).read_text() == f"cu{major}"
    before = get_installed_versions()
    result = cli("sync", "locks", *NO_GPU, "--venv", "env")
    assert (
        result.status,
        "would replace jax's cuda13" in result.err,
        get_installed_versions(),
    ) == (
        1,
        True,
        before,
    )
    ok("sync", "locks", *NO_GPU, "--backend", "cpu", "--venv", "env")
    assert "jax-cuda13-plugin" not in get_installed_versions()


@pytest.mark.parametrize("substitute", ["onnxruntime-gpu", "onnxruntime-rocm"])
def test_login_node_preserves_a_gpu_substitute(index, ok, cli, substitute):
    for name in ("onnxruntime", substitute):
        index.add(name, "1.22.0")
    ok("lock", "onnxruntime", *write_machine_files("cpu"), "-o", "locks")
    ok("install", "numpy", "--venv", "env")
    run_plain_installer("pip", substitute)
    arguments = ("sync", "locks", *NO_GPU, "--venv", "env", "--no-verify")
    result = cli(*arguments)
    assert (result.status, f"would replace {substitute}" in result.err) == (1, True)
    assert get_installed_versions().keys() == {"numpy", substitute}
    ok(*arguments, "--backend", "cpu")
    assert get_installed_versions().keys() == {"numpy", "onnxruntime"}


def test_cpu_lock_is_refused_if_another_backend_is_requested(ok, cli):
    ok("lock", "jax", *NO_GPU, "-o", "lock.txt")
    result = cli("sync", "lock.txt", *NO_GPU, "--backend", "cuda", "--venv", "env")
    assert (result.status, "only on the CPU, and the cuda backend was asked for" in result.err) == (
        1,
        True,
    )


@both_formats
def test_changed_hash_is_rejected(index, ok, cli, lock):
    digest = index.add("lib", "1")["hashes"]["sha256"]
    ok("lock", "lib", "numpy", "-o", lock)
    Path(lock).write_text(Path(lock).read_text().replace(digest, "0" * 64))
    result = cli("sync", lock, "--venv", "env")
    assert (result.status, "wrong hash" in result.err, Path("env").exists()) == (3, True, False)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\njax==0.7.2", "\njax==0.8.0", "recorded for jax 0.7.2"),
        ("\nnumpy==", "\nextra==1\nnumpy==", "extra has no hash"),
        ("\nnumpy==", "\nnumpy>=", "not a plain pin"),
        ("\nnumpy==", "\n--extra-index-url https://example.org\nnumpy==", "did not write"),
        ('# use = "any"', '# use = "any"\n# warp = 9', "warp is not a need"),
        ('# python = "3', '# python = "$(x)3', "damaged"),
        ("# [needs]", "# [wants]", "lacks"),
        ("accelpick", "another tool", "not a lock of accelpick's"),
    ],
)
def test_edited_lock_is_refused_with_the_reason(ok, cli, old, new, message):
    ok("lock", "jax", *NO_GPU, "-o", "out.txt")
    Path("out.txt").write_text(Path("out.txt").read_text().replace(old, new))
    result = cli("sync", "out.txt", *NO_GPU, "--venv", "env")
    assert (result.status, message in result.err) == (2, True)


@both_formats
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_lock_with_windows_encoding_and_newlines_is_accepted(ok, lock, encoding):
    ok("lock", "jax", *NO_GPU, "-o", lock)
    expected = ok("sync", lock, *NO_GPU, "--dry-run")
    Path(lock).write_text(Path(lock).read_text(), encoding=encoding, newline="\r\n")
    assert ok("sync", lock, *NO_GPU, "--dry-run") == expected


def test_other_packages_are_preserved_unless_exact_is_set(index, ok, cli):
    index.add("lib", "1")
    index.add("lib", "2")
    index.add("tool", "1", ["lib<2"])
    ok("install", "tool", "--venv", "env")
    ok("lock", "numpy", "-o", "harmless.txt")
    ok("lock", "lib", "-o", "newer.txt")
    ok("sync", "harmless.txt", "--venv", "env")
    result = cli("sync", "newer.txt", "--venv", "env")
    assert (result.status, "installed: tool" in result.err) == (1, True)
    assert get_installed_versions() == {"lib": "1", "numpy": "2.1", "tool": "1"}
    ok("sync", "newer.txt", "--venv", "env", "--exact")
    assert get_installed_versions() == {"lib": "2"}
    assert Path("env/bin/pip").exists()


def test_same_version_from_another_source_is_replaced_once(index, other_index, ok):
    index.add("lib", "1")
    url = other_index.root + other_index.add("lib", "1", files={"lib.py": "patched = 1"})["url"]
    ok("lock", url, "-o", "patched.txt")
    ok("lock", "lib", "-o", "stock.txt")
    run_plain_installer("pip", "lib")
    lock_paths = ["stock.txt", "patched.txt", "patched.txt", "stock.txt"]
    actions = [ok("sync", lock, "--venv", "env")["packages"][0]["action"] for lock in lock_paths]
    assert actions == ["keep", "replace", "keep", "replace"]


def test_directory_of_unrelated_locks_is_ambiguous(ok, cli):
    ok("lock", "numpy", "-o", "locks/a.txt")
    ok("lock", "jaxlib", "-o", "locks/b.txt")
    result = cli("sync", "locks", "--venv", "env")
    assert (result.status, "name one of them" in result.err) == (2, True)


def test_unused_gpu_is_reported_in_a_note(ok):
    windows = ("--platform", "windows-x86_64")
    ok("lock", "jax", *windows, "-o", "out.txt")
    assert "will run on the CPU" in ok("sync", "out.txt", *windows, *H100, "--dry-run")["notes"][0]
