"""`cache prune` removes old and unusable entries, and nothing else."""

import os
import time
from pathlib import Path

import pytest
from helpers import NO_GPU, get_installed_versions

import accelpick
from accelpick.installation.wheel_backend import WheelBackend

CACHE = Path("cache/accelpick")
ENTRY = "0" * 40
DAY_SECONDS = 86_400


def set_age(path, days):
    timestamp = time.time() - days * DAY_SECONDS
    os.utime(path, (timestamp, timestamp), follow_symlinks=False)


def write_file(name, days):
    path = CACHE / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("text")
    set_age(path, days)
    return path


def test_prune_removes_only_old_obsolete_and_abandoned_entries(ok):
    removed = [
        write_file(f"pages-v4/{ENTRY}", 31),
        write_file(f"pages-v1/{ENTRY}.json", 0),
        write_file(f"files-v1/{ENTRY}/a-1-py3-none-any.whl", 31),
        write_file(f"files-v1/{ENTRY}/.1-2.part", 1),
    ]
    kept = [
        write_file(f"scans-v2/{ENTRY}", 29),
        write_file(f"pages-v99/{ENTRY}", 1),
        write_file(f"files-v1/{ENTRY}/.3-4.part", 0),
        write_file(f"files-v1/{ENTRY}/notes.txt", 99),
        write_file("pages-v1/mine.txt", 99),
        write_file("mine/b-1-py3-none-any.whl", 99),
    ]
    (CACHE / "files-v1" / ("1" * 40)).symlink_to("../mine")
    dry_run = ok("cache", "prune", "--dry-run")
    assert (dry_run["removed"], dry_run["freed"]) == (4, 16)
    assert all(path.exists() for path in removed)
    assert ok("cache", "prune") == dry_run | {"dry_run": False}
    assert [path for path in (*removed, *kept) if path.exists()] == kept
    assert ok("cache", "prune", "--older-than", "4w")["removed"] == 1


def test_recently_read_entry_is_kept(ok):
    path = write_file(f"pages-v4/{ENTRY}", 99)
    os.utime(path, (time.time(), path.stat().st_mtime))
    assert ok("cache", "prune")["removed"] == 0


def test_prune_keeps_the_downloads_of_a_running_install(index, ok, monkeypatch):
    index.add("a", "1")
    apply_plan, results = WheelBackend.apply, []

    def prune_and_apply(*arguments):
        for path in CACHE.rglob("*"):
            set_age(path, 99)
        results.append(accelpick.prune_cache())
        return apply_plan(*arguments)

    monkeypatch.setattr(WheelBackend, "apply", prune_and_apply)
    ok("install", "a", *NO_GPU, "--venv", "env", "--no-verify")
    assert (results[0].in_use_count, get_installed_versions()) == (1, {"a": "1"})
    assert ok("cache", "prune", "--older-than", "0")["in_use"] == 0
    assert not list(CACHE.rglob("*.whl"))


def test_prune_does_not_create_a_cache(ok):
    assert (ok("cache", "prune")["freed"], CACHE.exists()) == (0, False)


@pytest.mark.parametrize(
    "arguments",
    [("prune", "--older-than=-1d"), ("prune", "--older-than", "1m"), ("clean", "--dry-run")],
)
def test_invalid_flags_remove_nothing(cli, arguments):
    path = write_file(f"pages-v4/{ENTRY}", 99)
    assert (cli("cache", *arguments).status, path.exists()) == (2, True)
