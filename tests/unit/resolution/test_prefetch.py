"""Worker threads prefetch pages and metadata, and do not use the resolver's state."""

import inspect
import threading
from pathlib import Path

import pytest
from compiled import LINUX as LINUX_TAG
from compiled import create_elf_library, create_fatbin
from helpers import H100

from accelpick.resolution.backend_selection import BackendSelector
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.dependencies import DependencyProvider
from accelpick.resolution.factory import CandidateFactory

LINUX = ("--platform", "linux-x86_64", "--python-version", "3.12")
TIMEOUT_SECONDS = 20


def block_until_requested(index, delayed_path, expected_path):
    """Delay `delayed_path`, and return an event set if `expected_path` is requested meanwhile."""
    requested, is_concurrent = threading.Event(), threading.Event()

    def wait_for_request(handler, *response):
        if requested.wait(TIMEOUT_SECONDS):
            is_concurrent.set()
        handler.send_full_response(*response)

    def record_request(handler, *response):
        requested.set()
        handler.send_full_response(*response)

    index.faults[delayed_path] = iter([wait_for_request])
    index.faults[expected_path] = iter([record_request])
    return is_concurrent


def test_finder_is_used_only_by_the_main_thread(index, pins, monkeypatch):
    threads = set()

    def record_thread(method):
        def call_method(*arguments, **keywords):
            threads.add(threading.current_thread())
            return method(*arguments, **keywords)

        return call_method

    for owner in (CandidateFinder, CandidateFactory, DependencyProvider, BackendSelector):
        for name, method in inspect.getmembers(owner, inspect.isfunction):
            monkeypatch.setattr(owner, name, record_thread(method))
    for version in range(1, 9):
        index.add("app", str(version), ["trainer", f"base>={version}"])
    index.add("base", "1")
    index.add("trainer", "1", ["torch"])
    index.add("torch", "2.10.0", ["nvidia-cudnn-cu12"])
    index.add("nvidia-cudnn-cu12", "9.10.2.21")
    is_concurrent = block_until_requested(index, "/simple/base/", "/simple/torch/")
    assert pins("base", "app", *H100, *LINUX, "--pypi-only")["app"] == "1"
    assert is_concurrent.is_set()
    assert threads == {threading.main_thread()}


def test_prefetching_follows_dependencies_and_extras_while_the_search_waits(index, pins):
    index.add("slow", "1")
    index.add("a", "1", ["b[x]<2"])
    index.add("b", "1", ["c; extra == 'x'", "unused; extra == 'y'"])
    index.add("b", "2", ["unused"])
    index.add("c", "1")
    is_concurrent = block_until_requested(index, "/simple/slow/", "/simple/c/")
    assert pins("slow", "a") == {"slow": "1", "a": "1", "b": "1", "c": "1"}
    assert is_concurrent.is_set()
    assert "/simple/unused/" not in index.paths


@pytest.mark.parametrize("kind", ["sdist", "url"])
def test_prefetching_downloads_no_sdist_and_follows_no_url(index, cli, kind):
    if kind == "sdist":
        index.add_sdist("b", "1")
    else:
        index.add("b", "1", [f"c @ {index.root}/files/c-1.tar.gz"])
    index.add("a", "1", ["b", "x"])
    index.add("x", "1", ["y"])
    index.add("y", "1", ["z"])
    is_concurrent = block_until_requested(index, "/simple/missing/", "/simple/z/")
    assert cli("pick", "missing", "a").status == 2
    assert is_concurrent.is_set()
    assert not [path for path in index.paths if path.endswith((".tar.gz", "/c/"))]


def test_prefetching_requests_a_bound_project_only_from_its_index(
    index, other_index, pins, tmp_path
):
    (tmp_path / "pyproject.toml").write_text(
        f"""
        [project]
        name = "app"
        version = "1"
        dependencies = ["slow", "a", "private"]
        [tool.uv.sources]
        private = {{ index = "company" }}
        [[tool.uv.index]]
        name = "company"
        url = "{other_index.url}"
        explicit = true
        """
    )
    index.add("slow", "1")
    index.add("a", "1", ["private>=1", "b"])
    index.add("b", "1")
    index.add("private", "9")
    other_index.add("private", "1")
    is_concurrent = block_until_requested(index, "/simple/slow/", "/simple/b/")
    assert pins("-r", "pyproject.toml")["private"] == "1"
    assert is_concurrent.is_set()
    assert not [path for path in index.paths if "private" in path]


def test_releases_that_the_request_excludes_are_not_prefetched(index, pins):
    for version in range(1, 21):
        index.add("app", str(version), [f"base>={version}"], sidecar=True)
    index.add("base", "11")
    assert pins("base", "app>=11", *H100, *LINUX, "--pypi-only")["app"] == "11"
    assert not [path for path in index.paths if "/app-10-" in path]


@pytest.mark.without_hints
def test_result_does_not_depend_on_whether_older_releases_are_prefetched(index, cli):
    """Only a run that sends a request prefetches, and the oldest release does not run."""
    for version, capability in [(1, "70"), (2, "90"), (3, "90"), (4, "90")]:
        files = {"kernels/_C.so": create_elf_library(create_fatbin(capability))}
        requires = ["base>=2"] if capability == "90" else []
        index.add("kernels", str(version), requires, LINUX_TAG, files, sidecar=True)
    index.add("base", "1")
    index.add("base", "2")
    index.add("app", "1", ["kernels"])

    def run_lock(*arguments):
        result = cli("lock", *arguments, *H100, *LINUX, "--pypi-only", "-o", "lock.txt", "--json")
        Path("lock.txt").unlink(missing_ok=True)
        return result.status, result.out

    for version in range(1, 5):
        run_lock(f"kernels=={version}")  # This caches its scan.
    prefetched_result = run_lock("app", "base==1")
    index.requests.clear()
    assert run_lock("app", "base==1") == prefetched_result
    assert not index.requests


@pytest.mark.without_hints
def test_predicted_framework_is_not_recorded_as_in_use(index, cli, monkeypatch):
    """After a refusal, each family in use is moved from an integrated GPU to the CPU."""
    leads = []
    monkeypatch.setattr(BackendSelector, "is_gpu_optional", lambda _, lead: leads.append(lead))
    index.add("slow", "1", ["b<2"])
    index.add("a", "1", ["b"])
    index.add("b", "1", ["missing"])
    index.add("b", "2", ["torch"])
    is_concurrent = block_until_requested(index, "/simple/slow/", "/simple/torch/")
    assert cli("lock", "slow", "a", *H100, *LINUX, "--pypi-only", "-o", "lock.txt").status != 0
    assert is_concurrent.is_set()
    assert not leads
