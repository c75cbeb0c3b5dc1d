"""Several machines get one lock for each distinct solution, or one shared solution."""

import json
import sys
from pathlib import Path

import pytest
from fleets import (
    LINUX,
    MACHINES,
    PYTHON,
    create_nvidia_machine,
    publish_jax,
    publish_stack,
    write_machine_files,
)
from helpers import get_installed_versions, get_locked_versions, on_linux_x86
from hypothesis import given, settings
from hypothesis import strategies as st

from accelpick import Options, Refusal, pick
from accelpick.compatibility.check import check_compatibility
from accelpick.config.inputs import Inputs
from accelpick.config.requirements import parse_input_requirement
from accelpick.machine.describe import build_machine_from_values
from accelpick.machine.shared import merge_machines
from accelpick.models.usage import Usage
from accelpick.resolution import multi_machine
from accelpick.resolution.resolver import resolve_input
from accelpick.resolution.resolver_input import ResolverInput
from accelpick.resolution.result_reuse import ResultReuseChecker
from accelpick.wheel_index.default import get_default_wheel_index

pytestmark = on_linux_x86


def get_versions_by_machine(result):
    return {
        m["name"]: get_locked_versions(lock["path"])
        for lock in result["locks"]
        for m in lock["machines"]
    }


def test_one_lock_is_written_for_each_distinct_solution(index, ok):
    publish_stack(index)
    other_machines = {
        "a100": create_nvidia_machine("sm_80", "590.44.01") | {"libc": "glibc 2.39"},
        "p100": create_nvidia_machine("sm_60", "535.54.03"),
    }
    result = ok(
        "lock",
        "jax",
        *write_machine_files("v100", "h100", "cpu", "mac", **other_machines),
        "-o",
        "locks",
    )
    python = f"py{PYTHON.replace('.', '')}"
    assert {
        Path(lock["path"]).name: [m["name"] for m in lock["machines"]] for lock in result["locks"]
    } == {
        f"requirements-linux-x86_64-{python}-cuda13.txt": ["a100", "h100"],
        f"requirements-linux-x86_64-{python}-cpu.txt": ["cpu"],
        f"requirements-macos-aarch64-{python}-cpu.txt": ["mac"],
        f"requirements-linux-x86_64-{python}-cuda12.txt": ["p100", "v100"],
    }
    texts = {path: path.read_bytes() for path in Path("locks").iterdir()}
    ok("lock", "jax", "--machine", "machines", "-o", "again/")
    assert {path: Path("again", path.name).read_bytes() for path in texts} == texts
    assert not any(lock["written"] for lock in ok("lock", "-o", "locks")["locks"])


def test_ordinary_packages_share_versions_across_locks_where_possible(index, ok):
    linux, mac = "py3-none-manylinux_2_17_x86_64", "py3-none-macosx_11_0_arm64"
    for version, tags in {"1": [linux, mac], "2": [mac], "3": [linux]}.items():
        for tag in tags:
            index.add("base", version, tag=tag)
            index.add("apart", f"{version}.{len(tag)}", tag=tag)
    index.add("top", "1", ["base"])
    index.add("top", "2", ["base>=3"])
    result = ok("lock", "top", "apart", *write_machine_files("cpu", "mac"), "-o", "locks")
    assert get_versions_by_machine(result) == {
        "cpu": {"apart": f"3.{len(linux)}", "base": "1", "top": "1"},
        "mac": {"apart": f"2.{len(mac)}", "base": "1", "top": "1"},
    }
    assert [note.split()[0] for note in result["notes"]] == ["apart"]
    ok("lock", "-o", "locks", "--check")


def test_version_alignment_does_not_downgrade_a_framework(index, ok):
    index.add("numpy", "1.26")
    index.add("numpy", "2.1", tag="py3-none-manylinux_2_17_x86_64")
    for version, minimum_version in (("0.6.2", "1"), ("0.7.2", "2")):
        index.add("jax", version, [f"jaxlib=={version}", f"numpy>={minimum_version}"])
        index.add("jaxlib", version)
    versions = get_versions_by_machine(
        ok("lock", "jax", *write_machine_files("cpu", "mac"), "-o", "locks")
    )
    assert (versions["cpu"]["jax"], versions["mac"]["jax"]) == ("0.7.2", "0.6.2")


def test_changing_machines_preserves_pins_and_unrelated_files(index, ok, cli):
    publish_stack(index)
    ok("lock", "numpy", "-o", "locks/requirements-dev.txt")
    Path("locks/notes.txt").write_text("mine")
    ok("lock", "jax", *write_machine_files("v100", "h100"), "-o", "locks")
    publish_jax(index, "0.8.0")
    index.add("numpy", "2.2")
    flags = [
        *write_machine_files("h100", "cpu", a100=create_nvidia_machine("sm_80")),
        "-o",
        "locks",
        "--refresh",
    ]
    assert cli("lock", "jax", *flags, "--check").status == 1
    result = ok("lock", "jax", *flags)
    versions = get_versions_by_machine(result)
    assert (
        versions["a100"] == versions["h100"],
        versions["h100"]["jax"],
        versions["cpu"]["numpy"],
    ) == (
        True,
        "0.7.2",
        "2.1",
    )
    assert ["cuda12" in path for path in result["removed"]] == [True]
    assert len(list(Path("locks").iterdir())) == 4


def test_unsatisfiable_machine_is_named_and_nothing_is_written(index, cli):
    publish_stack(index)
    result = cli("lock", "jax", *write_machine_files("h100", "k80"), "--pypi-only", "-o", "locks")
    assert (result.status, result.err.startswith("error: for k80, "), Path("locks").exists()) == (
        1,
        True,
        False,
    )
    result = cli("lock", "jax", *write_machine_files("h100", "v100"), "-o", "one.txt")
    assert (result.status, "--shared" in result.err, Path("one.txt").exists()) == (2, True, False)


def test_resolver_runs_once_for_each_distinct_solution(index, ok, monkeypatch):
    publish_stack(index)
    resolver_calls = []
    monkeypatch.setattr(
        multi_machine,
        "resolve_input",
        lambda *args, **kwargs: resolver_calls.append(1) or resolve_input(*args, **kwargs),
    )
    nodes = {
        f"n{n}": create_nvidia_machine(
            f"sm_{(70, 80, 86, 90)[n % 4]}", f"{(535, 550, 570, 580, 590)[n % 5]}.{100 + n}"
        )
        | {"libc": f"glibc 2.{28 + n % 7}", "kernel": f"6.{n}", "python": f"{PYTHON}.{n % 9}"}
        for n in range(200)
    }
    assert (
        len(ok("lock", "jax", *write_machine_files(**nodes), "-o", "locks")["locks"])
        == len(resolver_calls)
        == 3
    )


def test_unchecked_tool_causes_no_extra_resolution(index, ok, monkeypatch):
    index.add("torch", "2.7.1", ["triton"])
    index.add("triton", "3.3.1")
    resolver_calls = []
    monkeypatch.setattr(
        multi_machine,
        "resolve_input",
        lambda *args, **kwargs: resolver_calls.append(1) or resolve_input(*args, **kwargs),
    )
    nodes = {f"n{n}": create_nvidia_machine("sm_61", f"570.{100 + n}") for n in range(5)}
    ok("lock", "torch", "--pypi-only", *write_machine_files(**nodes), "-o", "locks")
    assert len(resolver_calls) == 1


machine_strategy = st.builds(
    lambda archs, driver, libc, cpu, patch: build_machine_from_values(
        LINUX
        | {
            "gpus": [{"arch": a} for a in archs],
            "nvidia_driver": driver,
            "libc": libc,
            "cpu": cpu,
            "python": f"3.11.{patch}",
        },
        wheel_index=get_default_wheel_index(),
    ),
    st.lists(
        st.sampled_from(
            ["sm_52", "sm_61", "sm_70", "sm_80", "sm_90", "sm_103", "sm_120", "gfx1031", "gfx942"]
        ),
        max_size=2,
    ),
    st.sampled_from(
        ["470.256.02", "535.54.03", "560.28.03", "570.133.07", "580.95.05", "610.43.02"]
    ),
    st.sampled_from(["glibc 2.17", "glibc 2.28", "glibc 2.35"]),
    st.sampled_from(["x86_64_v2", "x86_64_v3", "x86_64_v3"]),
    st.sampled_from([0, 9]),
)


def resolve_offline(names, machine, pypi_only):
    inputs = Inputs(
        [parse_input_requirement(name) for name in names], (), Options(pypi_only=pypi_only)
    )
    try:
        return resolve_input(ResolverInput(inputs, machine, wheel_index=get_default_wheel_index()))
    except Refusal:
        return None


def summarize_result(result):
    return result and {
        name: (str(c), c.backend, dict(c.compatibility.env))
        for name, c in result.solution.candidates.items()
    }


request_strategy = st.sampled_from(
    [["torch"], ["jax"], ["torch<2.11", "torchvision"], ["torch", "jax"]]
)


@pytest.mark.slow
@settings(max_examples=6)
@given(request_strategy, st.lists(machine_strategy, min_size=8, max_size=8), st.booleans())
@pytest.mark.without_hints
def test_result_is_reused_only_if_resolution_gives_the_same_result(names, nodes, pypi_only):
    results = [resolve_offline(names, node, pypi_only) for node in nodes]
    for result in filter(None, results):
        reuse_checker = ResultReuseChecker(result)
        assert reuse_checker.can_reuse_for(result.machine)
        assert all(
            summarize_result(node_result) == summarize_result(result)
            for node, node_result in zip(nodes, results, strict=True)
            if reuse_checker.can_reuse_for(node)
        )


@settings(max_examples=8)
@given(
    request_strategy,
    st.lists(machine_strategy.filter(lambda m: len(m.gpus) < 2), min_size=2, max_size=3),
)
@pytest.mark.without_hints
def test_shared_solution_is_compatible_with_every_machine(names, nodes):
    wheel_index = get_default_wheel_index()
    result = resolve_offline(names, merge_machines(nodes, wheel_index=wheel_index), False)
    for candidate in result.primary_candidates if result else ():
        for node in nodes:
            usage = Usage.GPU_REQUIRED if node.gpus else Usage.CPU_ONLY
            assert check_compatibility(
                candidate.build, node, usage, wheel_index=wheel_index
            ).is_compatible
        assert candidate.backend != "cpu" or not any(node.gpus for node in nodes)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["h100", "v100"], "2.14.1+cu126"),
        (["h100", "v100", "rtx5090", "cpu"], "2.10.0"),
        (["h100", "cpu"], "2.16.0"),
    ],
)
def test_pick_returns_one_solution_for_several_machines(ok, names, expected, wheel_index):
    result = ok("pick", "torch", *write_machine_files(*names), "--python-version", "3.12")
    assert (result["picks"][0]["version"], sorted(result["machines"])) == (expected, sorted(names))
    values = [
        build_machine_from_values(MACHINES[name] | {"python": "3.12"}, wheel_index=wheel_index)
        for name in names
    ]
    assert pick(["torch"], values).picks[0].version == expected


@pytest.mark.parametrize(
    ("names", "headline"),
    [
        (
            ["cpu", "h100", "k80", "rtx5090", "v100"],
            "no one environment runs on h100 and k80 together",
        ),
        (["cpu", "h100", "mi300"], "no one environment runs on h100 and mi300 together"),
        (
            ["h100", "v100", "mac"],
            "one environment cannot serve these machines\nh100 and v100: Python",
        ),
    ],
)
@pytest.mark.without_hints
def test_conflicting_machines_are_named(cli, names, headline):
    result = cli(
        "pick",
        "torch>=2",
        *write_machine_files(*names),
        "--python-version",
        "3.11",
        *["--pypi-only"] * ("k80" in names),
        "--json",
    )
    assert (result.status, result.json["error"]["message"][: len(headline)]) == (1, headline)


def test_shared_lock_and_shared_install_run_on_each_machine(index, ok, driver):
    publish_stack(index)
    flags = write_machine_files("v100", "h100", "cpu")
    ok("lock", "jax", *flags, "--shared", "-o", "out.txt")
    assert get_locked_versions("out.txt")["nvidia-cudnn-cu12"] == "9.10.2.21"
    assert ok("lock", "-o", "out.txt")["locks"][0]["written"] is False
    driver("100", "none")
    assert ok("sync", "out.txt", "--venv", "env")["checks"][0]["devices"] == ["cpu"]
    driver("0", "90 H100")
    assert ok("sync", "out.txt", "--venv", "env")["checks"][0]["devices"] == ["cuda:0 (cuda)"]
    assert ok("install", "jax", *flags, "--venv", "new")["checks"][0]["devices"] == [
        "cuda:0 (cuda)"
    ]
    assert (
        get_installed_versions("new") == get_installed_versions() == get_locked_versions("out.txt")
    )


def test_machines_are_read_from_settings(index, ok, driver):
    publish_stack(index)
    driver("0")
    Path("h.json").write_text(json.dumps(MACHINES["h100"]))
    Path("pyproject.toml").write_text(
        '[tool.accelpick.machines]\nnew = "h.json"\n'
        'old = { platform = "linux-x86_64", gpu = "v100", driver = "535.54.03" }\n'
        'login = { platform = "linux-x86_64" }\nlaptop = { os = "macos", arch = "arm64" }\n'
    )
    versions = get_versions_by_machine(ok("lock", "jax", "-o", "locks"))
    plugins = {
        name: [n[4:10] for n in pins if n.endswith("plugin")] for name, pins in versions.items()
    }
    assert plugins == {"new": ["cuda13"], "old": ["cuda12"], "login": [], "laptop": []}
    assert ok("detect", "--machine", "old")["nvidia_driver"] == "535.54.03"
    assert len(ok("detect")["gpus"]) == 2


@pytest.mark.parametrize(
    "value",
    [
        "3",
        "{ a = 3 }",
        '{ a = { gpu = "v100" } }',
        '{ a = { os = "linux" } }',
        '{ a = { platform = "linux" } }',
    ],
)
def test_invalid_machine_in_settings_is_an_input_error(cli, value):
    Path("pyproject.toml").write_text(f"[tool.accelpick]\nmachines = {value}")
    assert cli("lock", "jax", "-o", "locks").status == 2


def test_lock_keeps_its_machines_unless_hardware_is_specified(index, ok):
    publish_stack(index)
    Path("pyproject.toml").write_text(
        '[tool.accelpick]\nvenv = "env"\n[tool.accelpick.machines]\ncpu = { platform = "linux-x86_64" }\n'
    )
    before = get_versions_by_machine(
        ok("lock", "jax", *write_machine_files("v100", "h100"), "-o", "locks")
    )
    ok("lock", "-o", "locks", "--check")
    assert (
        get_versions_by_machine(ok("lock", "jax", "-o", "locks", "--python", sys.executable))
        == before
    )
    updated_result = ok("lock", "-o", "locks", "--python-version", "3.14")
    assert (
        get_versions_by_machine(updated_result),
        all("py314" in lock["path"] for lock in updated_result["locks"]),
    ) == (
        before,
        True,
    )


def test_lock_from_settings_tracks_changes_to_their_machines(index, ok, cli):
    publish_stack(index)
    write_machine_files("v100", "h100")
    Path("pyproject.toml").write_text('[tool.accelpick]\nmachines = ["machines/h100.json"]')
    ok("lock", "jax", "-o", "locks")
    Path("pyproject.toml").write_text('[tool.accelpick]\nmachines = ["machines/v100.json"]')
    assert cli("lock", "-o", "locks", "--check").status == 1
    assert list(get_versions_by_machine(ok("lock", "-o", "locks"))) == ["v100"]


def test_lock_directory_reports_a_missing_lock_and_keeps_a_renamed_copy(index, ok, cli):
    publish_stack(index)
    lock_path = Path(
        ok("lock", "jax", *write_machine_files("v100", "h100"), "-o", "locks")["locks"][0]["path"]
    )
    assert "lock -o THIS_FOLDER" in lock_path.read_text()
    result = cli("lock", "-o", lock_path)
    assert (result.status, "-o locks" in result.err) == (2, True)
    copy = lock_path.rename(lock_path.with_stem(lock_path.stem + "-frozen"))
    assert [cli("lock", "-o", "locks", *flags).status for flags in (["--check"], [])] == [1, 1]
    ok("lock", "jax", *write_machine_files("v100", "h100"), "-o", "locks")
    assert sorted(get_versions_by_machine(ok("lock", "-o", "locks", "--check"))) == ["h100", "v100"]
    assert copy.exists()


def test_lock_directory_with_both_formats_is_ambiguous(index, ok, cli):
    publish_stack(index)
    initial_versions = get_versions_by_machine(
        ok("lock", "jax", *write_machine_files("v100", "h100"), "-o", "locks")
    )
    index.add("numpy", "2.2")
    assert (
        get_versions_by_machine(ok("lock", "-o", "locks", "--format", "pylock", "--refresh"))
        == initial_versions
    )
    ok("sync", "locks", *write_machine_files("v100"), "--dry-run")
    assert "--format" in cli("lock", "-o", "locks", "--check").err
    ok("lock", "-o", "locks", "--format", "pylock", "-P", "numpy")
    assert (
        "for the same machine, and differ"
        in cli("sync", "locks", *write_machine_files("v100"), "--dry-run").err
    )


def test_jetpack_flag_is_merged_with_settings(index, ok):
    index.add("a", "1")
    Path("pyproject.toml").write_text('[tool.accelpick]\ngpu = ["orin"]\n')
    (lock,) = ok("lock", "a", "--jetpack", "7.2", "-o", "requirements.txt")["locks"]
    (machine,) = lock["machines"]
    assert (machine["gpus"][0]["arch"], machine["jetpack"]) == ("sm_87", "7.2")
