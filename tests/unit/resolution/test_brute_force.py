"""The resolver against exhaustive search, with extras, CUDA majors and substitutes."""

import itertools
import tempfile
from pathlib import Path

import packages
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from accelpick import Machine, Options, Refusal, Sources, Target, resolve
from accelpick.machine.model import Gpu
from accelpick.models.release import parse_requirement

pytestmark = pytest.mark.wheel_index("fixed")

MACHINE = Machine(
    "linux",
    "x86_64",
    "3.12",
    libc="glibc 2.35",
    gpus=(Gpu("nvidia", "H100", "sm_90"),),
    nvidia_driver="580.95.05",
)
NAMES, VERSIONS = "abcd", "12"
CUPY_VERSION = "14.3.0"
CUPY_PROJECTS = ("cupy-cuda12x", "cupy-cuda13x")
CUDA_MAJORS = {"cupy-cuda12x": 12, "cupy-cuda13x": 13, "lib-cu12": 12, "lib-cu13": 13}
# The rules add these to every CuPy.
LIBRARIES = ("cublas", "cuda-nvrtc", "cuda-runtime", "cufft", "curand", "cusolver", "cusparse")
FIXED_RELEASES = [
    ("lib-cu12", "1"),
    ("lib-cu13", "1"),
    *((f"nvidia-{library}-cu12", "12.9.99") for library in LIBRARIES),
    *((f"nvidia-{library}", "13.0.99") for library in LIBRARIES),
]

_ordinary_requirement = st.builds(
    "{}{}{}".format,
    st.sampled_from(NAMES),
    st.sampled_from(["", "", "[x]"]),
    st.sampled_from(["", "==1", "==2"]),
)
_requirement = _ordinary_requirement | st.sampled_from(["cupy", "lib-cu12", "lib-cu13"])
_metadata_line = _requirement | _requirement.map("{}; extra == 'x'".format)
_graph = st.fixed_dictionaries(
    {
        release: st.lists(_metadata_line, max_size=3)
        for release in itertools.product(NAMES, VERSIONS)
    }
    | {(name, CUPY_VERSION): st.lists(_ordinary_requirement, max_size=1) for name in CUPY_PROJECTS}
)
_EMPTY_GRAPH = {release: [] for release in itertools.product(NAMES, VERSIONS)} | {
    (name, CUPY_VERSION): [] for name in CUPY_PROJECTS
}


def find_required_names(versions, cupy_project, graph, roots):
    """Return the projects that `roots` reach, or None if `versions` violates a requirement."""
    pending, visited = list(map(parse_requirement, roots)), set()
    while pending:
        requirement = pending.pop()
        name = cupy_project if requirement.name == "cupy" else requirement.name
        if name not in versions or versions[name] not in requirement.specifier:
            return None
        for extra in ("", *requirement.extras):
            if (name, extra) not in visited:
                visited.add((name, extra))
                dependencies = map(parse_requirement, graph.get((name, versions[name]), ()))
                pending += [
                    dependency
                    for dependency in dependencies
                    if not dependency.marker or dependency.marker.evaluate({"extra": extra})
                ]
    names = {name for name, _ in visited}
    cuda_majors = {CUDA_MAJORS[name] for name in names & CUDA_MAJORS.keys()}
    return names if len(cuda_majors) <= 1 else None


def has_solution(graph, roots):
    fixed_versions = dict(FIXED_RELEASES) | dict.fromkeys(CUPY_PROJECTS, CUPY_VERSION)
    return any(
        find_required_names(
            fixed_versions | dict(zip(NAMES, versions, strict=True)), cupy_project, graph, roots
        )
        for versions in itertools.product(VERSIONS, repeat=len(NAMES))
        for cupy_project in CUPY_PROJECTS
    )


def resolve_versions(graph, roots):
    """Return the version of each package in the plan, or None for a refusal."""
    with tempfile.TemporaryDirectory() as directory:
        for release in [*graph, *FIXED_RELEASES]:
            filename, content = packages.create_wheel(*release, graph.get(release, ()))
            Path(directory, filename).write_bytes(content)
        options = Options(sources=Sources(no_index=True, find_links=[directory]))
        try:
            plan = resolve(roots, MACHINE, options, Target(venv="new"))
        except Refusal:
            return None
    return {package.name: package.version for package in plan.packages}


@settings(max_examples=100)
@given(_graph, st.lists(_requirement, min_size=1, max_size=3))
@example(_EMPTY_GRAPH, ["lib-cu12", "lib-cu13"])
@example(_EMPTY_GRAPH | {("a", "2"): ["lib-cu12; extra == 'x'"]}, ["cupy", "a[x]==2"])
@example(_EMPTY_GRAPH | {("cupy-cuda13x", CUPY_VERSION): ["a==1"]}, ["cupy", "a==2"])
def test_a_solution_is_found_exactly_when_exhaustive_search_finds_one(graph, roots):
    versions = resolve_versions(graph, roots)
    assert (versions is not None) == has_solution(graph, roots)
    if versions is not None:
        cupy_project = next((name for name in CUPY_PROJECTS if name in versions), None)
        planned_names = {name for name in versions if not name.startswith("nvidia-")}
        assert find_required_names(versions, cupy_project, graph, roots) == planned_names
