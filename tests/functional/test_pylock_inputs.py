"""A pylock.toml from another tool has the meaning that PEP 751, pip and uv give it."""

import hashlib
from pathlib import Path

import packages
import pytest
import tomli_w
from helpers import NO_GPU, get_installed_versions

INSTALL_FLAGS = (*NO_GPU, "--venv", "env", "--installer", "uv", "--no-verify")


@pytest.fixture
def locked(index, other_index):
    """Return a function that serves a wheel outside the index, and returns its lock entry."""

    def create_entry(name, requires=(), version="1", algorithm="sha256", **fields):
        path = other_index.add(name, version, requires)["url"]
        digest = hashlib.new(algorithm, other_index.files[path.replace("%2B", "+")]).hexdigest()
        wheel = {"url": other_index.root + path, "hashes": {algorithm: digest}}
        return {"name": name, "version": version, "wheels": [wheel], **fields}

    return create_entry


def write_pylock(*entries, path="pylock.toml", **fields):
    document = {"lock-version": "1.0", "created-by": "other", "packages": list(entries)}
    document |= {key.replace("_", "-"): value for key, value in fields.items()}
    Path(path).write_text(tomli_w.dumps(document))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-r pylock.toml", "base main release"),
        ("-r pylock.toml --group Dev", "base dev"),
        ("-r pylock.toml --all-groups --all-extras", "base dev fast main"),
        ("-r pylock.toml --extra fast", "base fast main release"),
        ("-r pylock.toml[fast] --group pylock.toml:dev", "base dev fast main"),
        ("--group pylock.toml:dev", "base dev"),
        ("-r pylock.toml --group lint", "base linter main release"),
    ],
)
def test_groups_and_extras_select_packages(index, locked, pins, arguments, expected):
    index.add("linter", "1")
    Path("pyproject.toml").write_text("[dependency-groups]\nlint = ['linter']")
    write_pylock(
        locked("base"),
        locked("main", marker="'default' in dependency_groups"),
        locked("dev", marker="os_name != 'other' and 'dev' in dependency_groups"),
        locked("release", marker="'dev' not in dependency_groups"),
        locked("fast", marker="'fast' in extras or os_name == 'other'"),
        extras=["fast"],
        dependency_groups=["dev"],
        default_groups=["default"],
    )
    assert sorted(pins(*arguments.split())) == expected.split()


@pytest.mark.parametrize(
    ("fields", "entry_fields", "arguments", "expected"),
    [
        ({"environments": ["os_name == 'other'"]}, {}, (), "is not for Python"),
        ({"requires_python": "<3"}, {}, (), "pylock.toml needs Python <3"),
        ({}, {"requires-python": "<3"}, (), "lib in pylock.toml needs Python <3"),
        ({}, {}, ("--extra", "fast"), "no extra named fast"),
        ({}, {}, ("--group", "dev"), "no dependency group named dev"),
        ({}, {}, ("--exact",), "--exact needs a lock of accelpick's"),
        ({}, {"marker": "extras == 'x'"}, (), "cannot evaluate"),
    ],
)
def test_lock_that_does_not_apply_is_refused(
    locked, cli, fields, entry_fields, arguments, expected
):
    write_pylock(locked("lib", **entry_fields), **fields)
    result = cli("sync", "pylock.toml", *INSTALL_FLAGS, *arguments)
    assert (result.status != 0, expected in result.err) == (True, True)


def test_ambiguous_and_incomplete_locks_are_refused(index, locked, cli, pins):
    index.add("lib", "1")
    write_pylock(locked("app"), locked("app", version="2"))
    assert "another also applies" in cli("install", "-r", "pylock.toml", *INSTALL_FLAGS).err
    write_pylock(locked("top", ["lib"]))
    assert "lacks lib, which top requires" in cli("sync", "pylock.toml", *INSTALL_FLAGS).err
    assert pins("-r", "pylock.toml", "lib") == {"top": "1", "lib": "1"}


def test_files_come_from_the_lock_and_any_hash_algorithm_is_checked(
    index, other_index, locked, cli, ok
):
    index.add("lib", "1", files={"public.py": ""})
    filename, content = packages.create_wheel("local", "2")
    Path("locks").mkdir()
    Path("locks", filename).write_bytes(content)
    wheel = {"path": filename, "hashes": {"sha384": hashlib.sha384(content).hexdigest()}}
    entries = [locked("lib", algorithm="sha512"), {"name": "local", "wheels": [wheel]}]
    write_pylock(*entries, path="locks/pylock.toml")
    ok("sync", "locks/pylock.toml", *INSTALL_FLAGS)
    assert (get_installed_versions(), index.paths) == ({"lib": "1", "local": "2"}, [])
    other_index.add("lib", "1", files={"modified.py": ""})
    result = cli("sync", "locks/pylock.toml", *NO_GPU, "--venv", "other")
    assert "has the wrong hash" in result.err


def test_modified_archive_is_rejected_before_its_backend_runs(index, cli):
    entry = index.add_sdist("app", "1", extra_files={"backend.py": "raise SystemExit('ran')"})
    archive = {"url": index.root + entry["url"], "hashes": {"sha512": "0" * 128}}
    write_pylock({"name": "app", "archive": archive})
    assert "has the wrong hash" in cli("sync", "pylock.toml", *INSTALL_FLAGS).err
    write_pylock({"name": "app", "archive": archive | {"hashes": {"crc32": "0"}}})
    assert "only unknown hashes: crc32" in cli("sync", "pylock.toml", *INSTALL_FLAGS).err


def test_locked_vendor_build_is_checked_and_can_be_retargeted(index, vendor, locked, cli, pins):
    index.add("torch", "2.8.0")
    vendor.add("cu126", "torch", "2.8.0+cu126")  # Without it, --retarget would not work.
    write_pylock(locked("torch", version="2.8.0+cu128"), locked("lib"))
    assert pins("-r", "pylock.toml", "--gpu", "h100")["torch"] == "2.8.0+cu128"
    result = cli("pick", "-r", "pylock.toml", "--gpu", "gtx1080")
    assert (result.status, "--retarget" in result.err) == (1, True)
    assert pins("-r", "pylock.toml", "--retarget", "--pypi-only") == {"torch": "2.8.0", "lib": "1"}


@pytest.mark.parametrize("is_third_party", [False, True])
def test_offline_sync_takes_verified_files_from_the_wheelhouse(
    other_index, locked, ok, cli, is_third_party
):
    write_pylock(locked("lib"))
    if not is_third_party:
        ok("lock", "lib", *NO_GPU, "-i", other_index.url, "-o", "pylock.toml")
    Path("wheels").mkdir()
    filename, content = packages.create_wheel("lib", "1")
    flags = ("--no-index", "-f", "wheels", "--offline", "--cache-dir", "empty", *INSTALL_FLAGS)
    Path("wheels", filename).write_bytes(content + b"\0")
    assert "has the wrong hash" in cli("sync", "pylock.toml", *flags).err
    Path("wheels", filename).write_bytes(content)
    ok("sync", "pylock.toml", *flags)
    assert get_installed_versions() == {"lib": "1"}


def test_remote_lock_has_paths_on_its_server_only(other_index, locked, pins, cli):
    entry = locked("lib", marker="'fast' in extras")
    wheel = entry["wheels"][0]
    filename = wheel.pop("url").rpartition("/")[2]
    url = f"{other_index.root}/files/pylock.toml"

    def publish_lock(path):
        wheel["path"] = path
        write_pylock(entry, extras=["fast"])
        other_index.files["/files/pylock.toml"] = Path("pylock.toml").read_bytes()

    publish_lock(filename)
    assert pins("-r", f"{url}[fast]") == {"lib": "1"}
    publish_lock(f"file:///wheels/{filename}")
    assert "not on the lock's server" in cli("pick", "-r", url, *NO_GPU, "--refresh").err


def test_pin_that_contradicts_a_requirement_needs_its_override(locked, cli, ok):
    write_pylock(locked("app", ["lib>=2"]), locked("lib"))
    assert "pylock.toml allows only lib==1" in cli("sync", "pylock.toml", *INSTALL_FLAGS).err
    Path("uv.toml").write_text("override-dependencies = ['lib==1']")
    ok("sync", "pylock.toml", *INSTALL_FLAGS, "--dry-run")
