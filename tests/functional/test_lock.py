"""`lock` writes and updates locks that plain pip and uv can install."""

import os
import re
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import packages
import pytest
from fleets import LINUX, publish_jax, publish_stack, write_machine_files
from helpers import (
    DATA_DIRECTORY,
    H100,
    HOST_TAG,
    NO_GPU,
    PYTHON,
    V100,
    both_formats,
    both_installers,
    get_installed_versions,
    get_locked_versions,
    on_linux_x86,
    run_git,
    run_plain_installer,
    run_python_code,
    uv_and_slow_pip,
)

import accelpick
from accelpick.lockfile.formats.registry import LOCK_FORMATS
from accelpick.lockfile.recorded_request import RecordedRequest
from accelpick.lockfile.store import parse_lock, read_locks, render_lock

pytestmark = on_linux_x86


def corrupt_hash(lock, digest):
    text = Path(lock).read_text()
    assert digest in text
    Path(lock).write_text(text.replace(digest, "0" * 64))


@both_formats
@both_installers
def test_pip_and_uv_install_the_lock_and_reject_a_changed_hash(index, ok, lock, installer):
    index.add("app", "1", ["lib[x]", "other; sys_platform == 'darwin'"])
    index.add("lib", "1", ["dep; extra == 'x'"])
    digest = index.add("dep", "1")["hashes"]["sha256"]
    ok("lock", "app", "-o", lock)
    index.add("dep", "2")
    assert run_plain_installer(installer, "-r", lock).returncode == 0
    assert get_installed_versions() == {"app": "1", "lib": "1", "dep": "1"}
    corrupt_hash(lock, digest)
    result = run_plain_installer(installer, "-r", lock, venv="other")
    assert (
        result.returncode != 0,
        "hash" in result.stderr.lower(),
        get_installed_versions("other"),
    ) == (
        True,
        True,
        {},
    )


@both_formats
@both_installers
def test_vendor_wheel_is_locked_by_url_without_an_extra_index(index, vendor, ok, lock, installer):
    index.add("torch", "2.14.1", ["idna"], HOST_TAG)
    index.add("idna", "3.10")
    vendor.add("cu126", "torch", "2.14.1+cu126", ["idna"], HOST_TAG)
    ok("lock", "torch==2.14.1", *V100, "-o", lock)
    text = Path(lock).read_text()
    assert f"{vendor.root}/whl/cu126/torch-2.14.1%2Bcu126-" in text
    assert not re.search("^--(extra-index-url|find-links)", text, re.MULTILINE)
    assert run_plain_installer(installer, "-r", lock).returncode == 0
    assert get_installed_versions() == {"torch": "2.14.1+cu126", "idna": "3.10"}


@both_installers
def test_pypi_build_replaces_a_local_version_of_the_same_release(index, ok, installer):
    index.add("torch", "2.14.1", tag=HOST_TAG)
    name, data = packages.create_wheel("torch", "2.14.1+cpu")
    Path(name).write_bytes(data)
    run_plain_installer(installer, f"./{name}")
    ok("lock", "torch==2.14.1", *H100, "--pypi-only", "-o", "requirements.txt")
    assert run_plain_installer(installer, "-r", "requirements.txt").returncode == 0
    assert get_installed_versions() == {"torch": "2.14.1"}


def test_extra_index_packages_are_locked_by_url_and_the_index_url_is_kept(
    index, other_index, ok, monkeypatch
):
    index.add("lib", "1")
    other_index.add("private", "1", ["lib"])
    Path("in.txt").write_text(f"-i {index.url}\n--extra-index-url {other_index.url}\nprivate\n")
    monkeypatch.delenv("PIP_INDEX_URL")
    ok("lock", "-r", "in.txt", "-o", "out.txt")
    lines = [
        line.strip(" \\")
        for line in Path("out.txt").read_text().splitlines()
        if line[:1] not in "# "
    ]
    private_line = f"private @ {other_index.root}/files/private-1-py3-none-any.whl"
    assert lines == [f"--index-url {index.url}", "lib==1", private_line]
    ok("sync", "out.txt", "--venv", "env")
    assert get_installed_versions() == {"lib": "1", "private": "1"}


def test_lock_has_hashes_for_exactly_the_wheels_of_its_platform(index, ok):
    platforms = [
        "manylinux_2_17_x86_64",
        "manylinux_2_39_x86_64",
        "musllinux_1_2_x86_64",
        "win_amd64",
    ]
    files = [index.add("lib", "1", tag=f"{PYTHON}-{platform}") for platform in platforms]
    index.add_sdist("lib", "1")
    (lock,) = ok("lock", "lib", *write_machine_files("cpu"), "-o", "out.txt")["locks"]
    hashes = re.findall("sha256:(\\w+)", Path("out.txt").read_text())
    assert hashes == sorted(file["hashes"]["sha256"] for file in files[:2])
    assert "glibc 2.17 or later" in lock["needs"]


def test_hash_missing_from_the_index_is_computed(index, ok):
    entry = index.add("lib", "1")
    digest = entry["hashes"].pop("sha256")
    ok("lock", "lib", "-o", "out.txt")
    assert digest in Path("out.txt").read_text()
    ok("sync", "out.txt", "--venv", "env")
    assert get_installed_versions() == {"lib": "1"}


@both_formats
@pytest.mark.slow
def test_lock_is_reproducible_across_directories_and_hash_seeds(index, tmp_path, lock):
    publish_stack(index)
    flags = write_machine_files("v100")
    for seed, installer in (("1", "pip"), ("2", "uv")):
        (directory := tmp_path / f"checkout {seed}").mkdir()
        (directory / "in.txt").write_text("jax\n./app\n")
        packages.write_project(directory / "app", "app", "1")
        arguments = [
            "lock",
            "-r",
            "in.txt",
            flags[0],
            tmp_path / flags[1],
            "--installer",
            installer,
        ]
        env = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run(["accelpick", *arguments, "-o", lock], cwd=directory, env=env, check=True)
    first, second = ((tmp_path / f"checkout {n}" / lock).read_bytes() for n in "12")
    assert first == second
    assert str(tmp_path).encode() not in first


@both_formats
def test_relocking_keeps_pins_unless_upgraded(index, ok, cli, lock):
    for name in "ab":
        index.add(name, "1")
    ok("lock", "a", "b", "-o", lock)
    before = Path(lock).read_bytes()
    for name, version in ("a2", "a3", "b2", "c2"):
        index.add(name, version)
    index.add("a", "1", tag=HOST_TAG)
    index.entries["/simple/b/"][0]["yanked"] = True
    assert ok("lock", "a", "b", "-o", lock, "--refresh")["locks"][0]["written"] is False
    assert cli("lock", "-o", lock, "--check").status == 0
    assert Path(lock).read_bytes() == before
    assert ok("lock", "a", "b", "c", "-o", lock)["locks"][0]["changes"][0] == "+ c 2"
    assert get_locked_versions(lock) == {"a": "1", "b": "1", "c": "2"}
    ok("lock", "-o", lock, "-P", "a<3")
    assert get_locked_versions(lock) == {"a": "2", "b": "1", "c": "2"}
    assert cli("lock", "-o", lock, "--check").status == 0
    ok("lock", "-o", lock, "--upgrade")
    assert get_locked_versions(lock) == {"a": "3", "b": "2", "c": "2"}
    assert cli("lock", "-o", lock, "-P", "typo").status == 2


def test_compatible_build_is_kept_and_its_family_is_upgraded_together(index, ok):
    publish_stack(index)
    ok("lock", "jax", "--gpu", "h100", "--driver", "535.54.03", "-o", "out.txt")
    publish_jax(index, "0.8.0")
    ok("lock", "jax", *H100, "-o", "out.txt", "--refresh")
    assert get_locked_versions("out.txt")["jax-cuda12-plugin"] == "0.7.2"
    ok("lock", "jax", *V100, "-o", "out.txt")
    assert (
        get_locked_versions("out.txt")["jax"],
        get_locked_versions("out.txt")["nvidia-cudnn-cu12"],
    ) == (
        "0.7.2",
        "9.10.2.21",
    )
    ok("lock", "jax", *H100, "-o", "out.txt", "--retarget")
    assert get_locked_versions("out.txt")["jax-cuda13-plugin"] == "0.7.2"
    ok("lock", "-o", "out.txt", "-P", "jax", "--refresh")
    assert {
        get_locked_versions("out.txt")[name] for name in ("jax", "jaxlib", "jax-cuda13-pjrt")
    } == {"0.8.0"}


def test_lock_keeps_its_machine_on_a_host_without_the_gpu(index, ok):
    publish_stack(index)
    ok("lock", "jax", *V100, "-o", "out.txt")
    ok("lock", "jax", "-o", "out.txt", "--check")
    ok("lock", "jax", "numpy", "-o", "out.txt")
    assert "jax-cuda12-plugin" in get_locked_versions("out.txt")
    ok("lock", "-o", "out.txt", "--retarget", *NO_GPU)
    assert list(get_locked_versions("out.txt")) == ["jax", "jaxlib", "numpy"]
    assert ok("lock", "-o", "out.txt")["locks"][0]["written"] is False


def test_pin_is_dropped_if_it_needs_a_source_build_on_a_new_python(index, ok):
    index.add("lib", "1", tag="cp310-cp310-manylinux_2_17_x86_64")
    index.add_sdist("lib", "1")
    ok("lock", "lib", "--python-version", "3.10", "-o", "out.txt")
    index.add("lib", "2")
    ok("lock", "lib", "--python-version", "3.13", "-o", "out.txt", "--refresh")
    assert get_locked_versions("out.txt") == {"lib": "2"}


@both_formats
@pytest.mark.parametrize("change", ["input", "constraint", "machine", "hash", "missing"])
def test_check_fails_on_a_stale_lock_and_writes_nothing(index, ok, cli, lock, change):
    publish_stack(index)
    digest = index.add("lib", "2")["hashes"]["sha256"]
    index.add("lib", "1")
    Path("in.txt").write_text("-c limits.txt\njax\nlib\n")
    Path("limits.txt").write_text("")
    arguments = ["lock", "-r", "in.txt", *V100, "-o", lock]
    ok(*arguments)
    Path(lock).write_bytes(Path(lock).read_bytes().replace(b"\n", b"\r\n"))
    ok(*arguments, "--check")
    {
        "input": lambda: Path("in.txt").write_text("jax\n"),
        "constraint": lambda: Path("limits.txt").write_text("lib<2"),
        "machine": lambda: arguments.extend(["--driver", "535.54.03"]),
        "hash": lambda: corrupt_hash(lock, digest),
        "missing": Path(lock).unlink,
    }[change]()
    before = {path: path.read_bytes() for path in Path().glob("*.t*")}
    result = cli(*arguments, "--check", "--json")
    assert (result.status, result.json["error"]["cause"]) == (1, "stale-lock")
    assert {path: path.read_bytes() for path in Path().glob("*.t*")} == before


def test_lock_write_is_atomic_and_preserves_mode_and_symlink(index, ok, cli, monkeypatch):
    index.add("a", "1")
    index.add("b", "1")
    Path("real").mkdir()
    Path("out.txt").symlink_to("real/out.txt")
    ok("lock", "a", "-o", "out.txt")
    Path("out.txt").chmod(0o640)
    before = Path("out.txt").read_bytes()
    assert cli("lock", "a>1", "-o", "out.txt").status == 1

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        assert "No space left" in cli("lock", "b", "-o", "out.txt").err
    assert (Path("out.txt").read_bytes(), os.listdir("real")) == (before, ["out.txt"])
    ok("lock", "b", "-o", "out.txt")
    assert (Path("out.txt").is_symlink(), stat.S_IMODE(Path("out.txt").stat().st_mode)) == (
        True,
        0o640,
    )


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        (["-r", "out.txt"], "a\n", "would be overwritten"),
        (["a"], "flask==3.0\n", "is not a lock"),
        (["a"], "six==1 --hash=sha256:00\nflask>=2\n", "is not a lock"),
        (["a"], "# Locked by accelpick.\na==1\n", "truncated"),
        (["a"], "# Locked by accelpick.\n<<<<<<< HEAD\n", "merge conflict"),
        (["a"], "# /// accelpick\n# format = 3\n# ///\n", "upgrade accelpick"),
    ],
)
def test_output_file_that_is_not_a_valid_lock_is_not_overwritten(
    index, cli, arguments, text, message
):
    index.add("a", "1")
    Path("out.txt").write_text(text)
    result = cli("lock", *arguments, "-o", "out.txt")
    assert (result.status, message in result.err, Path("out.txt").read_text()) == (2, True, text)


@pytest.mark.parametrize("name", ["lock.toml", "lock.json", "-"])
def test_filename_unsupported_by_installers_is_rejected(cli, name):
    result = cli("lock", "a", f"--output={name}")
    assert (result.status, "pylock.toml" in result.err) == (2, True)


@both_formats
def test_pins_are_taken_from_the_lock_of_another_tool(index, ok, lock):
    index.add("a", "1")
    compile_command = ["uv", "pip", "compile", "-", "-q", "-i", index.url, "-o", lock]
    subprocess.run(compile_command, input="a", text=True, check=True)
    index.add("a", "2")
    ok("lock", "a", "-o", lock)
    assert get_locked_versions(lock) == {"a": "1"}


@both_formats
def test_lock_contains_no_credentials(index, ok, cli, monkeypatch, lock):
    index.password = "Basic dXNlcjpodW50ZXIy"  # user:hunter2
    index.add("a", "1")
    wheel = index.add("b", "1")["url"]
    index.files[f"{wheel}?token=letmein&v=1"] = index.files[f"{wheel}?v=1"] = index.files[wheel]
    root = index.root.replace("//", "//user:hunter2@")
    Path("in.txt").write_text(f"-i {root}/simple\na\nb @ {root}{wheel}?token=letmein&v=1\n")
    notes = ok("lock", "-r", "in.txt", "--mirror", f"example.org={root}", "-o", lock)["notes"]
    ok("bootstrap", "-r", "in.txt", "-o", "setup.sh")
    assert not re.search("hunter2|letmein", Path(lock).read_text() + Path("setup.sh").read_text())
    assert any("credentials are left out" in note for note in notes)
    assert cli("sync", lock, "--venv", "env", "--cache-dir", "new").status == 3
    monkeypatch.setenv("PIP_INDEX_URL", f"{root}/simple")
    ok("sync", lock, "--venv", "env", "--cache-dir", "new")


@pytest.mark.parametrize("variable", ["REPO_TOKEN", "APIKEY", "DEPLOY"])
def test_secret_from_the_environment_is_written_as_a_variable(
    index, ok, cli, monkeypatch, variable
):
    name, data = packages.create_wheel("a", "1")
    index.files[f"/s3cr3t-value/{name}"] = data
    monkeypatch.setenv(variable, "s3cr3t-value")
    Path("in.txt").write_text(f"a @ {index.root}/${{{variable}}}/{name}\n")
    ok("lock", "-r", "in.txt", "-o", "out.txt")
    ok("bootstrap", "--lock", "out.txt", "-o", "setup.sh")
    assert "s3cr3t" not in Path("out.txt").read_text() + Path("setup.sh").read_text()
    assert (run_plain_installer("pip", "-r", "out.txt").returncode, get_installed_versions()) == (
        0,
        {"a": "1"},
    )
    ok("lock", "-o", "out.txt", "--check")
    result = cli("lock", "-r", "in.txt", "-o", "pylock.toml")
    assert (result.status, "s3cr3t" in result.err) == (2, False)
    ok("bootstrap", "-r", "in.txt", "-o", "Dockerfile")
    assert (
        f"RUN --mount=type=secret,id={variable},env={variable} pip"
        in Path("Dockerfile").read_text()
    )


def test_unrelated_variable_is_not_redacted(index, ok, monkeypatch):
    index.add("sentencepiece", "1")
    for name in ("TOKENIZER", "CACHE_KEY"):
        monkeypatch.setenv(name, "sentencepiece")
    ok("lock", "sentencepiece", "-o", "pylock.toml")
    assert get_locked_versions("pylock.toml") == {"sentencepiece": "1"}


def test_flags_override_the_recorded_request(index, ok, cli):
    for name in "ab":
        index.add(name, "1")
    Path("limits.txt").write_text("a<2")
    project = '[project]\nname = "p"\nrequires-python = ">=3.12.5"\ndependencies = ["a"]\n'
    Path("pyproject.toml").write_text(project + '[dependency-groups]\ndev = ["b"]')
    ok(
        "lock",
        "-r",
        "pyproject.toml",
        "-c",
        "limits.txt",
        "--python-version",
        "3.12",
        "--pre",
        "-o",
        "out.txt",
    )
    ok("lock", "-o", "out.txt", "-c", "limits.txt", "--check")
    ok("lock", "-o", "out.txt", "--group", "dev")
    assert (
        list(get_locked_versions("out.txt")),
        ">=3.12.5,<3.13" in Path("out.txt").read_text(),
    ) == (
        ["a", "b"],
        True,
    )
    Path("out.txt").write_text(Path("out.txt").read_text().replace("pre = true", "backends = 5"))
    assert "damaged" in cli("lock", "-o", "out.txt").err


@both_formats
@uv_and_slow_pip
def test_printed_commands_set_the_build_variable_and_pin_build_requirements(
    index, ok, monkeypatch, lock, installer
):
    module = "import pathlib\n"
    index.add_sdist(
        "blis", "1.3.3", build_requires=["tool"], tag=f"{PYTHON}-linux_x86_64", module=module
    )
    index.add("tool", "1")
    (lock_result,) = ok("lock", "blis", "-o", lock, "--installer", installer)["locks"]
    assert lock_result["env"] == {"BLIS_ARCH": "generic"}
    for command in lock_result["commands"]:
        assert f"#   {command.replace(lock, 'THIS_FILE')}\n" in Path(lock).read_text()
    index.add("tool", "2", files={"tool.py": "raise ImportError"})
    subprocess.run(["uv", "venv", "-qp", sys.executable, "env"], check=True)
    for name, value in (("VIRTUAL_ENV", Path("env").absolute()), ("UV_INDEX_URL", index.url)):
        monkeypatch.setenv(name, str(value))
    script = "\n".join(lock_result["commands"]).replace(
        " pip install", " pip --python env install" if installer == "pip" else " pip install"
    )
    subprocess.run(["sh", "-ec", script], check=True)
    assert run_python_code("import blis; print(blis.BLIS_ARCH)") == "generic"
    ok("sync", lock, "--venv", "synced", "--refresh", "--no-verify")
    assert run_python_code("import blis; print(blis.BLIS_ARCH)", "synced") == "generic"
    assert ok("sync", lock, "--venv", "synced", "--dry-run")["packages"][0]["action"] == "keep"
    ok("lock", "-o", lock, "--check")


@pytest.mark.parametrize(
    ("cpu", "requirement", "version", "variant"),
    [
        ("power8", "blis", "1.3.4", "generic"),
        ("power8", "blis<1.3.4", "1.3.0", "generic"),
        ("power9", "blis<1.3.4", "1.1.0", "power9"),
    ],
)
def test_release_that_needs_no_build_variable_is_preferred(
    index, ok, cpu, requirement, version, variant
):
    for release in ("1.1.0", "1.3.0", "1.3.4"):
        index.add_sdist(
            "blis",
            release,
            extra_files={"PKG-INFO": f"Metadata-Version: 2.2\nName: blis\nVersion: {release}\n"},
        )
    (lock,) = ok("lock", requirement, "--platform", "linux-ppc64le", "--cpu", cpu, "-o", "out.txt")[
        "locks"
    ]
    assert (lock["picks"][0]["version"], lock["env"]) == (version, {"BLIS_ARCH": variant})
    assert ("power9" in lock["needs"]) == (variant == "power9")


@both_formats
@uv_and_slow_pip
def test_local_directories_and_wheels_are_relocatable_with_the_project(
    index, ok, monkeypatch, tmp_path, lock, installer
):
    digest = index.add("lib", "1")["hashes"]["sha256"]
    packages.write_project(Path("old/my app"), "app", "1", ["lib", "vendored"])
    name, data = packages.create_wheel("vendored", "1")
    Path("old/wheels").mkdir()
    Path("old/wheels", name).write_bytes(data)
    monkeypatch.chdir("old")
    (lock_result,) = ok(
        "lock", "-e", "my app", "-f", "wheels", "-o", f"locks/{lock}", "--installer", installer
    )["locks"]
    monkeypatch.chdir(tmp_path)
    Path("old").rename("new directory")
    monkeypatch.chdir("new directory")
    flags = lock_result["commands"][0].partition("install ")[2].split()
    assert run_plain_installer(installer, *flags).returncode == 0
    assert get_installed_versions() == {"app": "1", "lib": "1", "vendored": "1"}
    ok("lock", "-o", f"locks/{lock}", "--check")
    monkeypatch.chdir(tmp_path)
    ok("sync", f"new directory/locks/{lock}", "--venv", "synced")
    assert get_installed_versions("synced") == get_installed_versions("new directory/env")
    monkeypatch.chdir("new directory")
    corrupt_hash(f"locks/{lock}", digest)
    assert run_plain_installer(installer, *flags, "--no-cache-dir", venv="other").returncode != 0


@both_formats
@pytest.mark.slow
def test_git_branch_is_pinned_to_its_commit(index, ok, lock):
    packages.write_project(Path("repo/sub"), "app", "1")
    run_git("init", "-q", "-b", "main")
    run_git("add", ".")
    run_git("commit", "-qm", "one")
    url, first_commit = (
        f"app @ git+{Path('repo').absolute().as_uri()}@main#subdirectory=sub",
        run_git("rev-parse", "HEAD"),
    )
    ok("lock", url, "-o", lock)
    packages.write_project(Path("repo/sub"), "app", "2")
    run_git("commit", "-qam", "two")
    ok("lock", url, "-o", lock, "--check")
    ok("sync", lock, "--venv", "env")
    assert (
        run_plain_installer("uv", "-r", lock, venv="other").returncode,
        first_commit in Path(lock).read_text(),
    ) == (
        0,
        True,
    )
    assert get_installed_versions() == get_installed_versions("other") == {"app": "1"}
    ok("lock", "-o", lock, "-P", "app")
    ok("sync", lock, "--venv", "env")
    assert get_installed_versions() == {"app": "2"}


def test_lock_records_its_range_of_python_patch_releases(index, ok, cli, wheel_index):
    index.add("app", "1", ["backport; python_full_version < '3.11.3'"])
    index.add("backport", "1")
    for patch, expected in (("3.11.7", ">=3.11.3,<3.12"), ("3.11.1", "==3.11.*")):
        ok("lock", "app", "--python-version", patch, "-o", f"{patch}.txt")
        (lock,) = read_locks(Path(f"{patch}.txt"), wheel_index=wheel_index).values()
        assert lock.machine_requirements.requires_python == expected
    result = cli(
        "sync",
        "3.11.7.txt",
        *write_machine_files(old=LINUX | {"python": "3.11.2"}),
        "--dry-run",
        "--json",
    )
    assert result.json["error"]["cause"] == "python-version"


def test_lock_sync_and_bootstrap_work_through_the_api(index):
    index.add("a", "1")
    (file,) = accelpick.lock(["a"], "pylock.toml").locks
    sync_result = accelpick.sync(file.path, target=accelpick.Target(venv="env"))
    script = accelpick.bootstrap([], "setup.sh", lock=file.path)
    assert (sync_result.ok, get_installed_versions(), len(script.locks)) == (True, {"a": "1"}, 1)


@pytest.mark.parametrize("name", ["requirements.txt", "pylock.toml"])
def test_format_1_lock_is_parsed_completely(name, wheel_index):
    (lock,) = read_locks(DATA_DIRECTORY / "format-1" / name, wheel_index=wheel_index).values()
    assert {e.name: e.version for e in lock.entries}["nvidia-cudnn-cu12"] == "9.10.2.21"
    assert all(entry.hashes for entry in lock.entries)
    assert (lock.build_env, lock.build_requires) == (
        {"BLIS_ARCH": "generic"},
        {"blis": {"tool": "1"}},
    )
    assert [machine.name for machine in lock.machines] == ["h100", "v100"]
    assert lock.request == RecordedRequest(requirements=("jax", "blis"), is_shared=True)
    assert lock.machine_requirements.find_build_group("jax").build.sass == "50 60 70 80 90 100 120"


def test_lock_with_a_directory_pins_wheel_urls_within_its_platform_requirements(index, ok):
    packages.write_project(Path("app"), "app", "1", ["lib", "base"])
    index.add("base", "1", tag="py3-none-manylinux_2_24_x86_64")
    for tag in (f"{PYTHON}-manylinux_2_17_x86_64", f"{PYTHON}-manylinux_2_39_x86_64", packages.ANY):
        index.add("lib", "1", tag=tag)["hashes"].clear()
    ok("lock", "./app", *write_machine_files("cpu"), "-o", "out.txt")
    assert re.findall(r"lib-1-(\S+).whl#", Path("out.txt").read_text()) == [
        f"{PYTHON}-manylinux_2_17_x86_64"
    ]
    ok("lock", "lib", *write_machine_files("cpu"), "-o", "all.txt")
    assert Path("all.txt").read_text().count("--hash") == 3


def test_cpu_build_pinned_by_a_dependency_is_accepted_on_a_gpu_machine(index, vendor, ok):
    index.add("torch", "2.14.1", tag=HOST_TAG)
    vendor.add("cpu", "torch", "2.14.1+cpu", tag=HOST_TAG)
    index.add("app", "1", ["torch==2.14.1+cpu"])
    ok("lock", "app", *H100, "-o", "out.txt")
    assert ok("sync", "out.txt", *H100, "--dry-run")["picks"][0]["backend"] == "cpu"


def test_shared_lock_is_refused_if_one_machine_needs_another_dependency(index, cli):
    index.add("app", "1", ["shim; python_full_version >= '3.11.4'"])
    flags = write_machine_files(old=LINUX | {"python": "3.11.2"}, new=LINUX | {"python": "3.11.9"})
    result = cli("lock", "app", *flags, "--shared", "-o", "out.txt")
    assert (result.status, "would not run on new" in result.err) == (1, True)


@both_formats
def test_unknown_request_key_is_accepted_by_sync_and_makes_the_lock_stale(index, ok, cli, lock):
    index.add("a", "1")
    ok("lock", "a", "--pre", "-o", lock)
    Path(lock).write_text(Path(lock).read_text().replace("pre = true", "unknown = true"))
    ok("sync", lock, "--venv", "env", "--dry-run")
    result = cli("lock", "-o", lock, "--check")
    assert result.status == 1
    assert "the inputs changed: unknown" in result.err


@pytest.mark.parametrize("lock_format", LOCK_FORMATS, ids=lambda lock_format: lock_format.name)
def test_each_format_round_trips(lock_format, wheel_index):
    source_name = "environment.yml" if lock_format.has_conda_packages else "pylock.toml"
    (expected,) = read_locks(
        DATA_DIRECTORY / "format-1" / source_name, wheel_index=wheel_index
    ).values()
    path = Path(lock_format.filename_template.format("name"))
    text = render_lock(expected, path)
    assert lock_format.is_valid_filename(path)
    assert lock_format.has_metadata(text)
    lock = parse_lock(text, path, wheel_index=wheel_index)
    assert lock.versions == expected.versions
    assert replace(lock, entries=expected.entries) == expected


def test_importing_the_format_registry_loads_only_the_formats():
    code = "import sys, accelpick.lockfile.formats.registry; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    modules = {
        name for name in process.stdout.split() if name.startswith(("accelpick.", "packaging"))
    }
    assert {name for name in modules if ".formats" not in name} == {"accelpick.lockfile"}
