"""Input over a limit is rejected quickly, and below it the work is linear in the input size."""

import os
from pathlib import Path

import packages
import pytest

from accelpick import limits
from accelpick.resolution import solver, stable_solution
from accelpick.resolution.candidate_enumeration import CandidateEnumerator
from accelpick.resolution.provider import Provider

LOCAL_INDEX_FLAGS = ("--no-index", "-f", ".")


def write_wheel(name, version, requires=()):
    filename, data = packages.create_wheel(name, str(version), requires)
    Path(filename).write_bytes(data)


@pytest.mark.parametrize(
    "arguments",
    [("-r", "big.txt"), ("a", "-c", "big.txt"), ("a", "--machine", "big.txt"), ("-r", "big.toml")],
)
def test_oversized_input_file_is_rejected(cli, arguments):
    Path(arguments[-1]).touch()
    os.truncate(arguments[-1], 1 << 40)
    result = cli("pick", *arguments)
    assert (result.status, "is over 32 MB" in result.err) == (2, True)


def test_includes_have_a_depth_limit_and_are_read_once(cli, pins):
    write_wheel("a", 1)
    for level in range(limits.MAX_INCLUDE_DEPTH + 1):
        Path(f"{level}.txt").write_text(f"-r {level + 1}.txt\n" * 2)
    Path(f"{limits.MAX_INCLUDE_DEPTH + 1}.txt").write_text("a")
    assert pins("-r", "1.txt", *LOCAL_INDEX_FLAGS) == {"a": "1"}
    result = cli("pick", "-r", "0.txt")
    assert result.status == 2
    assert result.err.endswith("0.txt includes files more than 32 deep\n")


def test_deeply_nested_toml_is_an_input_error(cli):
    Path("deep.toml").write_text("a = " + "[" * 5000)
    assert cli("pick", "-r", "deep.toml").status == 2


def test_resolution_round_count_is_limited(cli, monkeypatch):
    """Nine packages each need a different one of eight slots, which is unsatisfiable."""
    monkeypatch.setattr(limits, "MAX_RESOLUTION_ROUNDS", 300)
    for number in range(9):
        for slot in range(8):
            write_wheel(f"p{number}", slot, [f"slot{slot}=={number}"])
            write_wheel(f"slot{slot}", number)
    result = cli("pick", *(f"p{number}" for number in range(9)), *LOCAL_INDEX_FLAGS)
    assert (result.status, "no solution was found in 300 rounds" in result.err) == (1, True)


def test_search_that_reaches_a_limit_is_not_repeated_for_other_pythons(index, cli, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RESOLUTION_ROUNDS", 1)
    index.add("app", "1", ["library"])
    index.add("app", "2", python=">=3.13")
    index.add("library", "1")
    result = cli("pick", "app", "--python-version", "3.12")
    assert result.err.startswith("error: no solution was found in 1 rounds")


def test_dependency_that_limits_every_requested_package_is_pinned_early(pins, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RESOLUTION_ROUNDS", 1000)
    names = ["a", "b", "c", "d", "e"]
    for version in range(1, 6):
        write_wheel("hub", version)
        for name in names:
            write_wheel(name, version, [f"hub>={version}"])
    write_wheel("models", 1, ["tokenizers"])
    write_wheel("tokenizers", 1, ["hub<2"])
    assert set(pins("models", *names, *LOCAL_INDEX_FLAGS).values()) == {"1"}


def test_search_restart_count_is_limited(cli, pins, monkeypatch):
    write_wheel("base", 1)
    write_wheel("base", 2)
    for version in range(1, 9):
        write_wheel("plugin", version, ["base<2"])
    assert pins("base", "plugin", *LOCAL_INDEX_FLAGS) == {"base": "1", "plugin": "8"}
    monkeypatch.setattr(solver, "MAX_SEARCH_RESTARTS", 0)
    result = cli("pick", "base", "plugin", *LOCAL_INDEX_FLAGS)
    assert (result.status, "no solution was found in 0 restarts" in result.err) == (1, True)


def test_search_count_for_a_stable_solution_is_limited(cli, pins, monkeypatch):
    """The first search finds a generic name, and the second replaces it."""
    write_wheel("speech", 1, ["onnxruntime"])
    write_wheel("onnxruntime", 1)
    write_wheel("onnxruntime-openvino", 1)
    request = ("speech", "onnxruntime-openvino", *LOCAL_INDEX_FLAGS)
    monkeypatch.setattr(stable_solution, "MAX_SEARCH_COUNT", 2)
    assert pins(*request) == {"speech": "1", "onnxruntime-openvino": "1"}
    monkeypatch.setattr(stable_solution, "MAX_SEARCH_COUNT", 1)
    result = cli("pick", *request)
    assert (result.status, "no stable solution was found in 1 searches" in result.err) == (1, True)


@pytest.fixture
def resolver_calls(monkeypatch):
    """Return a list with one item for each of the resolver's per-package and per-release calls."""
    calls = []

    def wrap_with_counter(method):
        return lambda *arguments, **options: calls.append(None) or method(*arguments, **options)

    for owner, name in (
        (Provider, "get_preference"),
        (Provider, "is_satisfied_by"),
        (CandidateEnumerator, "_is_eligible"),
    ):
        monkeypatch.setattr(owner, name, wrap_with_counter(getattr(owner, name)))
    return calls


def create_many_packages(size):
    for number in range(size):
        write_wheel(f"p{number}", 1, ["common>=1", f"p{number // 2}"])
    write_wheel("common", 1)
    return [f"p{number}" for number in range(size)], {"common": "1"}


def create_many_releases(size):
    for number in range(1, size):
        write_wheel("app", number, [f"core>={number},<{number + 5}"])
        write_wheel("core", number, [f"base>={min(number, 2)}"])
    write_wheel("base", 1)
    return ["app", "base<2"], {"app": "1", "core": "1"}


@pytest.mark.parametrize("create_input", [create_many_packages, create_many_releases])
def test_resolver_work_is_linear_in_the_input_size(pins, resolver_calls, create_input):
    counts = []
    for size in (30, 300):
        request, expected = create_input(size)
        assert pins(*request, *LOCAL_INDEX_FLAGS).items() >= expected.items()
        counts.append(len(resolver_calls) - sum(counts))
    assert counts[1] < 13 * counts[0]


def test_skipped_release_is_explained_by_its_root_conflict(ok):
    for number in range(1, 9):
        write_wheel("app", number, [f"core=={number}"])
        write_wheel("core", number, [f"base>={min(number, 2)}"])
    write_wheel("base", 1)
    write_wheel("base", 2)
    reason = ok("pick", "app", "base<2", *LOCAL_INDEX_FLAGS)["picks"][0]["why"]
    assert reason == "core 8 needs base>=2, but the request needs base<2"


def test_conflict_is_reported_by_its_root_and_allows_no_prerelease(cli):
    for number in range(1, 9):
        write_wheel("app", number, [f"core=={number}"])
        write_wheel("core", number, ["base>=2"])
    write_wheel("app", "9rc1")
    for number in (1, 2):
        write_wheel("base", number)
    result = cli("pick", "app", "base<2", *LOCAL_INDEX_FLAGS)
    assert result.status == 1
    assert "disagree about base" in result.err
    assert "core 1 to 8 need base>=2" in result.err


@pytest.mark.parametrize("release_kind", ["url", "yanked", "prerelease"])
@pytest.mark.parametrize("requirement", ["a", "a>=2"])
def test_cached_incompatibility_is_dropped_when_a_dependency_allows_more_candidates(
    index, pins, release_kind, requirement
):
    for number in range(3, 7):
        index.add("a", str(number), ["missing"])
    index.add("a", "2", ["b>1"])
    index.add("a", "1", ["b"])
    index.add("b", "1")
    newer_entry = index.add(
        "b", "2rc1" if release_kind == "prerelease" else "2", yanked=release_kind == "yanked"
    )
    if release_kind == "url":
        index.entries["/simple/b/"].remove(newer_entry)
    lines = {
        "url": f"b @ {index.root}{newer_entry['url']}",
        "yanked": "b==2",
        "prerelease": "b>=2rc1",
    }
    index.add("c", "1", [lines[release_kind]])
    assert pins("c", "b", requirement)["a"] == "2"
