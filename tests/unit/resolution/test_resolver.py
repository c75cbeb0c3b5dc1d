"""The resolver over loopback indexes."""

import itertools
import tempfile
from pathlib import Path

import packages
import pytest
from helpers import H100, V100, on_linux_x86
from hypothesis import given, settings
from hypothesis import strategies as st

from accelpick import Machine, Options, Refusal, Sources, Target, resolve
from accelpick.models.release import parse_requirement
from accelpick.resolution.errors import get_reported_constraints


@pytest.mark.parametrize("json", [True, False], ids=["json", "html"])
def test_extras_markers_and_requires_python(index, pins, json):
    index.json = json
    requires = ["win; os_name == 'nt'", "fast>=1; extra == 'speed-up'", "docs; extra == 'docs'"]
    index.add("app", "1", [*requires, "either; extra == 'docs' or python_version >= '3'"])
    index.add("app", "2", python=">=4")
    for name in ("win", "fast", "either"):
        index.add(name, "1")
    assert pins("App[speed_up]", "--platform", "linux-x86_64") == {
        "app": "1",
        "fast": "1",
        "either": "1",
    }
    assert pins("app", "--platform", "windows-amd64") == {"app": "1", "win": "1", "either": "1"}


@pytest.mark.parametrize("json", [True, False], ids=["json", "html"])
def test_yanked_files_and_prereleases_follow_pip_semantics(index, pins, cli, json):
    index.json = json
    index.add("a", "1")
    index.add("a", "2", yanked="broken")
    index.add("a", "3rc1")
    assert pins("a") == {"a": "1"}
    assert pins("a==2") == {"a": "2"}
    assert pins("a>=1rc1") == pins("a", "--pre") == pins("a>2") == {"a": "3rc1"}
    assert "a 2 is yanked" in cli("pick", "a>1,<2.5").err


def test_invalid_or_incompatible_metadata_excludes_a_release(index, pins, cli):
    index.add("a", "1")
    index.add("a", "2", ["b (>=1.*.2"])
    index.add("a", "3", python=">=4", requires_python=None)
    assert pins("a") == {"a": "1"}
    assert "a 3 needs Python >=4" in cli("pick", "a==3").err


def test_backtracking_is_reported_in_a_note(index, ok):
    index.add("a", "1", ["c==1"])
    index.add("a", "2", ["c==2"])
    index.add("b", "1", ["c==1"])
    index.add("c", "1")
    index.add("c", "2")
    plan = ok("pick", "a", "b")
    assert plan["requirements"] == ["a==1", "b==1"]
    assert plan["notes"] == ["a is 1, not 2: b 1 needs c==1, but a 2 needs c==2"]


def test_note_reports_the_conflict_with_the_final_pins(index, ok):
    for version in "12":
        index.add("c", version)
        index.add("d", version)
    index.add("a", "2", ["c==2"])
    index.add("a", "1", ["c==1", "d==1"])
    index.add("b", "2", ["c==1", "d==2"])
    index.add("b", "1", ["c==1"])
    assert "b is 1, not 2: b 2 needs d==2, but a 1 needs d==1" in ok("pick", "a", "b")["notes"]


def test_first_requirement_has_priority_for_the_newest_version(index, pins):
    for version in "12":
        index.add("a", version, [f"c=={version}"])
        index.add("b", version, [f"c!={version}"])
        index.add("c", version)
    assert pins("a", "b") == {"a": "2", "b": "1", "c": "2"}
    assert pins("b", "a") == {"a": "1", "b": "2", "c": "1"}


def test_backtracking_does_not_select_an_old_unconstrained_release(index, pins):
    index.add("base", "1")
    index.add("base", "2")
    index.add("plugin", "0.1", ["base"])
    for version in range(1, 9):
        index.add("plugin", str(version), ["base<2"])
    assert pins("base", "plugin") == {"base": "1", "plugin": "8"}


def test_conflict_message_lists_requirements_and_version_ranges(index, cli):
    for version in "123":
        index.add("app", version, ["lib>=2", "lib!=7"])
        index.add("lib", version)
    result = cli("pick", "app", "lib<2")
    assert (result.status, result.err) == (
        1,
        "error: the requirements disagree about lib\n"
        "  the request needs lib<2\n"
        "  app 1 to 3 need lib>=2\n"
        "  hint: requesting lib instead gives app 3, lib 3: accelpick pick app lib\n"
        "  hint: use separate environments for app and lib\n",
    )


def test_conflict_does_not_backtrack_through_unrelated_packages(index, cli):
    for version in range(1, 31):
        index.add("noise", str(version))
    index.add("a", "1", ["x"])
    index.add("x", "1", ["c==1"])
    index.add("b", "1", ["y"])
    index.add("y", "1", ["c==2"])
    index.add("c", "1")
    index.add("c", "2")
    assert "disagree about c" in cli("pick", "noise", "a", "b").err
    assert len([path for path in index.paths if path.startswith("/files/noise")]) == 1


def test_backtracking_revisits_a_pin_invalidated_by_a_later_extra(index, pins):
    index.add("app", "0.1")
    index.add("app", "1", ["lib", "tool==1"])
    index.add("tool", "1", ["helper"])
    index.add("helper", "1", ["lib[x]"])
    index.add("lib", "1")
    index.add("lib", "2", ["broken; extra == 'x'"])
    index.add("broken", "1", ["ghost"])
    assert pins("app") == {"app": "1", "tool": "1", "helper": "1", "lib": "1"}


def test_missing_dependency_error_shows_the_dependency_chain(index, cli):
    index.add("a", "1", ["b"])
    index.add("b", "1", ["ghost"])
    result = cli("pick", "a")
    assert result.status == 1
    assert "no package named ghost" in result.err
    assert "a -> b 1" in result.err


def test_constraints_restrict_versions_without_adding_packages(index, pins, tmp_path):
    index.add("a", "1")
    index.add("a", "2")
    (tmp_path / "c.txt").write_text("a<2\nunused==1\n")
    assert pins("a", "-c", "c.txt") == {"a": "1"}


def test_exclude_newer_filters_by_upload_time(index, pins):
    index.add("a", "1", upload_time="2025-01-01T10:00:00.5Z")
    index.add("a", "2", upload_time="2025-01-03T10:00:00Z")
    index.add("a", "3")
    assert pins("a", "--exclude-newer", "2025-01-02T00:00:00Z") == {"a": "1"}


def test_find_links_accepts_a_page_and_a_directory(index, pins, tmp_path):
    filename, data = packages.create_wheel("a", "1", ["b"])
    index.list("/links.html", f"/x/{filename}", data, href=f"x/{filename}")
    filename, data = packages.create_wheel("b", "2")
    (tmp_path / filename).write_bytes(data)
    assert pins("a", "--no-index", "-f", f"{index.root}/links.html", "-f", ".") == {
        "a": "1",
        "b": "2",
    }


@on_linux_x86
class TestMachineConstraintsOnDependencies:
    @pytest.fixture(autouse=True)
    def _torch(self, index):
        for version, major in (("2.10.0", "12"), ("2.14.1", "13")):
            index.add("torch", version, [f"nvidia-cudnn-cu{major}"])
        index.add("nvidia-cudnn-cu12", "9.10.2.21")
        index.add("nvidia-cudnn-cu12", "9.12.0.46")
        index.add("nvidia-cudnn-cu13", "9.12.0.46")
        index.add("trainer", "0.1")
        index.add("trainer", "1", ["torch>=2"])

    def test_transitive_dependency_gets_a_compatible_build(self, ok):
        plan = ok("pick", "trainer", *V100, "--pypi-only")
        assert plan["requirements"] == ["trainer==1", "torch==2.10.0", "nvidia-cudnn-cu12<9.11"]

    def test_incompatible_dependency_is_refused_without_downgrading_its_parent(self, cli):
        result = cli(
            "pick", "trainer", "--gpu", "gtx1080", "--driver", "580", "--pypi-only", "--json"
        )
        assert result.json["error"]["cause"] == "gpu-too-old"
        assert "needed by trainer" in result.json["error"]["message"]

    def test_solution_has_a_single_cuda_major(self, index, pins):
        index.add("booster", "1", ["nvidia-nccl-cu12"])
        index.add("nvidia-nccl-cu12", "2.27.7")
        versions = pins("torch", "booster", *H100, "--pypi-only")
        assert versions["torch"] == "2.10.0"
        assert "nvidia-cudnn-cu13" not in versions

    def test_dependency_restricted_by_the_cuda_major_is_pinned_in_requirements(self, index, ok):
        index.add("app", "1", ["booster"])
        for version, major in (("1", "12"), ("2", "13")):
            index.add("booster", version, [f"nvidia-nccl-cu{major}"])
            index.add(f"nvidia-nccl-cu{major}", "2.27.7")
        assert "booster==1" in ok("pick", "torch", "app", *V100, "--pypi-only")["requirements"]

    def test_unrecorded_release_is_not_assumed_compatible(self, index, pins, cli):
        index.add("torch", "2.99.0")
        assert pins("torch", *H100, "--pypi-only")["torch"] == "2.14.1"
        assert cli("install", "torch==2.99.0", *H100, "--dry-run", "--pypi-only").status == 1

    def test_cluster_wheelhouse_is_used_with_a_note(self, ok, tmp_path):
        filename, data = packages.create_wheel("torch", "2.10.0+cluster")
        (tmp_path / filename).write_bytes(data)
        plan = ok("install", "torch", *H100, "--no-index", "-f", ".", "--dry-run")
        assert plan["picks"][0]["version"] == "2.10.0+cluster"
        assert any("is not in the wheel index" in note for note in plan["notes"])


def test_substitute_satisfies_a_dependency_on_the_base_name(index, ok, cli):
    index.add("speech", "1", ["onnxruntime>=1"])
    for name in ("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino"):
        index.add(name, "1")
    assert ok("pick", "speech")["requirements"] == ["speech==1", "onnxruntime==1"]
    plan = ok("pick", "speech", "onnxruntime-gpu")
    assert plan["requirements"] == ["speech==1", "onnxruntime-gpu==1"]
    assert plan["commands"][0].endswith("--no-deps")
    result = cli("pick", "onnxruntime-gpu", "onnxruntime-openvino", "--json")
    assert result.json["error"]["cause"] == "duplicate-packages"


NAMES, VERSIONS = "abcde", "123"
_requirement = st.builds(
    "{}{}{}".format,
    st.sampled_from(NAMES),
    st.sampled_from(["==", "!=", ">=", "<="]),
    st.sampled_from(VERSIONS),
)
_dependencies = st.lists(_requirement, max_size=2)
_graph = st.fixed_dictionaries({(n, v): _dependencies for n in NAMES for v in VERSIONS})


def is_solution(pinned_versions, graph, roots):
    requirements = [*roots, *(line for pin in pinned_versions.items() for line in graph[pin])]
    return all(
        r.name in pinned_versions and pinned_versions[r.name] in r.specifier
        for r in map(parse_requirement, requirements)
    )


@settings(max_examples=80)
@given(_graph, st.lists(st.sampled_from(NAMES) | _requirement, min_size=1, max_size=3))
def test_resolver_finds_a_solution_exactly_when_brute_force_does(graph, roots):
    with tempfile.TemporaryDirectory() as directory:
        for (name, version), requires in graph.items():
            filename, data = packages.create_wheel(name, version, requires)
            Path(directory, filename).write_bytes(data)
        options = Options(sources=Sources(no_index=True, find_links=[directory]))
        try:
            plan = resolve(roots, Machine("linux", "s390x", "3.12"), options, Target(venv="new"))
        except Refusal:
            for versions in itertools.product([*VERSIONS, None], repeat=len(NAMES)):
                pinned_versions = {n: v for n, v in zip(NAMES, versions, strict=True) if v}
                assert not is_solution(pinned_versions, graph, roots)
        else:
            assert is_solution({p.name: p.version for p in plan.packages}, graph, roots)


@pytest.mark.parametrize("python", [None, ">=4"], ids=["no-release", "no-build"])
def test_refusal_exposes_its_reported_constraints(index, tmp_path, python):
    index.add("a", "2")
    if python:
        index.add("a", "1", python=python)
    (tmp_path / "requirements.txt").write_text("a\n-c constraints.txt\n")
    (tmp_path / "constraints.txt").write_text("a<2\n")
    with pytest.raises(Refusal) as error:
        resolve([], None, Options(requirement_files=["requirements.txt"]), Target(venv="new"))
    assert get_reported_constraints(error.value) == ["a<2"]
