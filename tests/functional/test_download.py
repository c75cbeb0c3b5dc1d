"""`download` fills a wheelhouse, from which `sync` and `install` work without a network."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import packages
import pytest
from compiled import LINUX, create_fatbin, create_linked_library
from fleets import publish_stack, write_machine_files
from helpers import (
    H100,
    HOST_TAG,
    NO_GPU,
    PYTHON,
    V100,
    both_formats,
    get_installed_versions,
    on_linux_x86,
    run_git,
)

pytestmark = on_linux_x86
both_formats_one_slow = pytest.mark.parametrize(
    "lock", ["requirements.txt", pytest.param("pylock.toml", marks=pytest.mark.slow)]
)
OFFLINE = ("--offline", "--no-index", "-f", "house", "--cache-dir", "empty")


def get_filenames(result):
    return [Path(file["path"]).name for file in result["files"]]


@pytest.fixture
def sync_offline(index, ok):
    """Return a function that stops the index, and runs the command of a `download` result."""

    def run_printed_command(result, *flags):
        index.close()
        (command,) = result["commands"]
        return ok(*shlex.split(command)[1:], "--cache-dir", "empty", *flags)

    return run_printed_command


@pytest.mark.parametrize(
    ("lock_format", "flags"),
    [
        ("pylock", ()),
        pytest.param("requirements", ("--installer", "uv"), marks=pytest.mark.slow),
        pytest.param("pylock", ("--installer", "pip"), marks=pytest.mark.slow),
    ],
)
def test_printed_command_runs_a_kernel_offline(index, ok, sync_offline, lock_format, flags):
    publish_stack(index)
    result = ok("download", "jax", *NO_GPU, "-d", "the house", "--format", lock_format)
    (check,) = sync_offline(result, *NO_GPU, *flags)["checks"]
    assert (check["name"], check["status"]) == ("jax", "ok")


def test_second_download_fetches_only_a_damaged_file(index, ok):
    index.add("a", "1", ["b"], sidecar=True)
    index.add("b", "1", sidecar=True)
    ok("download", "a", *NO_GPU, "-d", "house")
    index.add("a", "2")
    Path("house/b-1-py3-none-any.whl").write_bytes(b"truncated")
    index.requests.clear()
    result = ok("download", "-d", "house", "--cache-dir", "other")
    assert [file["written"] for file in result["files"]] == [False, True]
    assert [path for path in set(index.paths) if path.endswith(".whl")] == [
        "/files/b-1-py3-none-any.whl"
    ]
    subprocess.run(["sha256sum", "--check", "--quiet", "accelpick.sha256"], cwd="house", check=True)
    upgraded = ok("download", "-d", "house", "-U", "--refresh")
    assert get_filenames(upgraded) == ["a-2-py3-none-any.whl"]


@both_formats
def test_file_with_the_wrong_hash_is_not_stored(index, ok, cli, lock):
    entry = index.add("a", "1", sidecar=True)
    ok("lock", "a", *NO_GPU, "-o", lock)
    index.files[entry["url"]] += b"\0"
    result = cli("download", "--lock", lock, "-d", "house")
    assert (result.status, "wrong hash" in result.err) == (3, True)
    assert not list(Path().glob("house/*"))


@pytest.mark.slow
@both_formats
def test_sdist_is_built_offline_with_its_build_requirements(
    index, other_index, ok, sync_offline, lock
):
    index.add_sdist("built", "1", build_requires=["tool"])
    index.add_sdist("tool", "1", build_requires=["base"])
    other_index.add("base", "1")
    ok("lock", "built", *NO_GPU, "-f", f"{other_index.url}/base/", "-o", lock)
    result = ok("download", "--lock", lock, "-d", "house")
    assert get_filenames(result) == ["base-1-py3-none-any.whl", "built-1.tar.gz", "tool-1.tar.gz"]
    other_index.close()
    sync_offline(result, *NO_GPU, "--no-verify")
    assert get_installed_versions(".venv") == {"built": "1"}


@pytest.mark.slow
def test_commit_and_local_archive_are_installed_from_the_wheelhouse(ok, sync_offline):
    packages.write_project(Path("repo"), "tracked", "1")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "first"]):
        run_git(*arguments)
    filename, data = packages.create_sdist(
        "local", "1", packages.create_project_files("local", "1")
    )
    Path(filename).write_bytes(data)
    url = f"git+{Path('repo').absolute().as_uri()}"
    result = ok("download", url, f"./{filename}", *NO_GPU, "-d", "house")
    shutil.rmtree("repo")
    Path(filename).unlink()
    sync_offline(result, *NO_GPU, "--no-verify")
    assert get_installed_versions(".venv") == {"tracked": "1", "local": "1"}


@pytest.mark.slow
def test_fleet_wheelhouse_serves_each_machine(index, ok, cli):
    publish_stack(index)
    ok("lock", "jax", *write_machine_files("v100", "h100", "cpu"), "-o", "locks")
    single = ok("download", "--lock", "locks", *write_machine_files("cpu"), "-d", "single")
    assert (len(single["locks"]), len(single["files"])) == (1, 3)
    ok("download", "--lock", "locks", "-d", "house")
    index.close()
    for name in ("v100", "h100", "cpu"):
        flags = (*write_machine_files(name), *OFFLINE, "--venv", "env", "--dry-run")
        for command in (("sync", "locks"), ("install", "jax")):
            plan = ok(*command, *flags)
            assert all("/house/" in package["url"] for package in plan["packages"])
            assert (plan["picks"][0]["backend"] == "cpu") == (name == "cpu")


@pytest.mark.slow
@both_formats
def test_vendor_wheel_is_downloaded_from_its_mirror(
    index, vendor, ok, sync_offline, lock, monkeypatch
):
    index.add("torch", "2.6.0", tag=HOST_TAG)
    vendor.add("cpu", "torch", "2.6.0+cpu", tag=HOST_TAG)
    ok("lock", "torch==2.6.0", *NO_GPU, "-o", lock)
    result = ok("download", "--lock", lock, "-d", "house")
    vendor.close()
    monkeypatch.delenv("ACCELPICK_MIRROR")
    plan = ok("install", "torch", *NO_GPU, *OFFLINE, "--venv", "new", "--dry-run")
    assert plan["picks"][0]["version"] == "2.6.0+cpu"
    sync_offline(result, *NO_GPU, "--no-verify")
    assert get_installed_versions(".venv") == {"torch": "2.6.0+cpu"}


@pytest.mark.slow
def test_vendor_wheel_without_a_local_version_is_found_only_by_its_hash(
    index, vendor, ok, sync_offline, monkeypatch
):
    index.add("torch", "2.6.0", tag=HOST_TAG)
    vendor.add("cu118", "torch", "2.6.0+cu118", tag=HOST_TAG)
    index.add("xformers", "0.0.29.post3", ["torch==2.6.0"], tag=HOST_TAG)
    files = {"xformers/_C.so": create_linked_library(create_fatbin("80 90"))}
    vendor.add("cu118", "xformers", "0.0.29.post3", ["torch==2.6.0"], tag=HOST_TAG, files=files)
    result = ok("download", "xformers==0.0.29.post3", "torch==2.6.0+cu118", *H100, "-d", "house")
    vendor.close()
    monkeypatch.delenv("ACCELPICK_MIRROR")
    assert [path.name.partition("-")[0] for path in Path("house").glob("*.whl")] == ["torch"]
    sync_offline(result, *H100, "--no-verify")
    assert get_installed_versions(".venv")["xformers"] == "0.0.29.post3"


@both_formats_one_slow
def test_other_builds_of_a_release_are_kept_and_not_installed(index, ok, sync_offline, lock):
    entry = index.add("a", "1")
    Path("house").mkdir()
    other_wheels = dict(
        packages.create_wheel("a", "1", tag=tag, files={"other.py": ""})
        for tag in (packages.ANY, HOST_TAG)
    )
    for filename, data in other_wheels.items():
        Path("house", filename).write_bytes(data)
    ok("lock", "a", *NO_GPU, "-o", lock)
    result = ok("download", "--lock", lock, "-d", "house")
    assert result["files"][0]["sha256"] == entry["hashes"]["sha256"]
    assert {path.name: path.read_bytes() for path in Path("house").glob("*.whl")} == other_wheels
    sync_offline(result, *NO_GPU, "--no-verify")
    assert [path.name for path in Path(".venv").glob("lib/*/site-packages/*.py")] == ["a.py"]


def test_wheel_for_the_oldest_allowed_glibc_is_included(index, ok):
    tags = [f"{PYTHON}-manylinux_2_17_x86_64", HOST_TAG]
    for tag in (*tags, f"{PYTHON}-win_amd64"):
        index.add("a", "1", tag=tag)
    result = ok("download", "a", *NO_GPU, "-d", "house")
    assert get_filenames(result) == [f"a-1-{tag}.whl" for tag in tags]


def test_credentials_are_used_and_not_stored(index, ok):
    index.add("a", "1", sidecar=True)
    index.password = "Basic bWU6czNjcmV0"
    Path("in.txt").write_text(f"-i {index.url.replace('//', '//me:s3cret@')}\na\n")
    result = ok("download", "-r", "in.txt", *NO_GPU, "-d", "house")
    contents = [path.read_bytes() for path in Path("house").rglob("*") if path.is_file()]
    assert get_filenames(result) == ["a-1-py3-none-any.whl"]
    assert not any(b"s3cret" in data for data in (*contents, json.dumps(result).encode()))


def add_undescribed_kernels(index, version, targets):
    """Add a wheel with GPU code, which `lock` takes for an ordinary one and does not scan."""
    files = {"kernels/_C.so": create_linked_library(create_fatbin(targets, "90"))}
    entry = index.add("kernels", version, tag=LINUX, files=files, sidecar=True)
    index.files[entry["url"] + ".metadata"] += b"It multiplies matrices. " * 20


@pytest.mark.slow
def test_offline_sync_scans_a_wheel_that_the_lock_does_not_describe(index, ok, cli):
    add_undescribed_kernels(index, "1", "80 90")
    ok("download", "kernels", *H100, "-d", "house")
    index.close()
    result = cli("sync", "house/locks", *V100, *OFFLINE, "--venv", "env", "--json")
    assert result.json["error"]["cause"] == "gpu-too-old"


def test_downloaded_wheel_that_cannot_run_is_refused_or_replaced(index, ok, cli):
    add_undescribed_kernels(index, "1", "70 90")
    add_undescribed_kernels(index, "2", "80 90")
    ok("lock", "kernels", *V100, "-o", "out.txt")
    result = cli("download", "--lock", "out.txt", "-d", "refused", "--json")
    assert result.json["error"]["cause"] == "gpu-too-old"
    result = ok("download", "kernels", *V100, "-d", "house", "--cache-dir", "other")
    assert get_filenames(result) == [f"kernels-1-{LINUX}.whl"]


def test_project_is_the_default_request_unless_it_is_for_conda(index, ok, cli):
    index.add("a", "1")
    Path("environment.yml").write_text("dependencies: [numpy]\n")
    assert (cli("download", "-d", "house").status, Path("house").exists()) == (2, False)
    Path("requirements.txt").write_text("a\n")
    assert get_filenames(ok("download", *NO_GPU, "-d", "house")) == ["a-1-py3-none-any.whl"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("a", "--installer", "conda"), "conda packages"),
        (("a", "--lock", "out.txt"), "cannot be combined"),
        (("--lock", "out.txt", "-U"), "as it is"),
        (("--lock", "missing.txt"), "missing.txt"),
    ],
)
def test_invalid_request_creates_nothing(cli, arguments, expected):
    result = cli("download", *arguments, "-d", "house")
    assert (result.status, expected in result.err, Path("house").exists()) == (2, True, False)


@pytest.mark.slow
@pytest.mark.pypi
@both_formats
@pytest.mark.parametrize("installer", [None, "pip", "uv"])
def test_real_jax_runs_a_kernel_in_a_namespace_without_a_network(ok, monkeypatch, lock, installer):
    unshare = ["unshare", "--net", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs network namespaces")
    ok("lock", "jax", *NO_GPU, "--pypi-only", "-o", lock)
    (command,) = ok("download", "--lock", lock, "-d", "house")["commands"]
    for variable in ("XDG_CACHE_HOME", "UV_CACHE_DIR", "PIP_CACHE_DIR"):
        monkeypatch.setenv(variable, str(Path("empty", variable).absolute()))
    flags = [*NO_GPU, "--json"]
    if installer:
        flags += ["--installer", installer]
    install = ["install", "jax", "--venv", "other", "--no-index", "-f", "house"]
    for arguments in (shlex.split(command)[1:], install):
        process = subprocess.run(
            [*unshare, sys.executable, "-m", "accelpick", *arguments, *flags],
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stdout + process.stderr
        (check,) = json.loads(process.stdout)["checks"]
        assert (check["name"], check["status"], check["devices"]) == ("jax", "ok", ["cpu"])


@pytest.mark.slow
def test_build_requirements_are_included(index, ok):
    index.add_sdist("built", "1", build_requires=["base"])
    index.add("base", "1")
    result = ok("download", "built", *NO_GPU, "-d", "house")
    assert get_filenames(result) == ["base-1-py3-none-any.whl", "built-1.tar.gz"]


def test_locks_that_download_did_not_write_are_not_replaced(index, ok, cli):
    index.add("a", "1")
    ok("lock", "a", *NO_GPU, "-o", "locks/")
    ok("download", "--lock", "locks", "-d", ".")
    assert "would replace the locks" in cli("download", "b", *NO_GPU, "-d", ".").err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_checksums_survive_another_editor(index, ok, encoding):
    index.add("a", "1")
    Path("house").mkdir()
    Path("house/old.whl").touch()
    lines = [f"{'A' * 64} *old.whl ", f"{'0' * 64}  {Path('house/old.whl').absolute()}"]
    Path("house/accelpick.sha256").write_text("\r\n".join(lines), encoding)
    ok("download", "a", *NO_GPU, "-d", "house")
    assert Path("house/accelpick.sha256").read_text().splitlines()[1:] == [f"{'a' * 64}  old.whl"]
