"""These properties hold for any machine and request, over the whole bundled wheel index."""

import ast
import hashlib
import re
import tempfile
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from loopback import Index
from packaging.version import Version

from accelpick import Options, Refusal, bootstrap, lock, pick
from accelpick.accelerators.registry import configure_source_build
from accelpick.compatibility.check import check_compatibility
from accelpick.compatibility.files import select_best_file
from accelpick.errors import NetworkError
from accelpick.lockfile import store
from accelpick.machine.describe import build_machine_from_values
from accelpick.machine.drivers import get_native_cuda_version
from accelpick.models.release import parse_requirement, strip_local_version
from accelpick.models.usage import Usage
from accelpick.scripts.runtime import lock_selection
from accelpick.scripts.runtime.model import ScriptData
from accelpick.wheel_index import rules
from accelpick.wheel_index.default import get_default_wheel_index

pytestmark = [pytest.mark.wheel_index("bundled"), pytest.mark.without_hints]
WHEELS = [
    *("torch", "torch<2.8", "torchvision", "torchaudio", "xformers", "bitsandbytes", "triton"),
    *("jax", "jax<0.7", "tensorflow", "tensorflow<2.19", "cupy", "onnxruntime", "faiss"),
    *("vllm", "cudf", "cuml", "paddlepaddle"),
]
COMPILED = ["spacy", "flash-attn", "llama-cpp-python", "natten", "torch-scatter"]
DRIVERS = [
    "470.256.02",
    "525.60.13",
    "535.183.01",
    "550.54.14",
    "570.133.07",
    "580.95.05",
    "610.43.02",
]
NVIDIA = [f"sm_{n}" for n in (37, 52, 61, 70, 75, 80, 86, 89, 90, 100, 103, 120)]
HOSTS = [
    {"os": "linux", "arch": "x86_64", "libc": "glibc 2.35", "cpu": "x86_64_v3"},
    {"os": "linux", "arch": "x86_64", "libc": "glibc 2.39", "cpu": "x86_64_v4"},
    {"os": "linux", "arch": "x86_64", "libc": "glibc 2.28", "cpu": "x86_64_v2"},
    {"os": "linux", "arch": "x86_64", "libc": "glibc 2.17", "cpu": "x86_64_v3"},
    {"os": "linux", "arch": "aarch64", "libc": "glibc 2.35"},
    {"os": "windows", "arch": "x86_64"},
]
MAC = {"os": "macos", "arch": "aarch64", "os_version": "14.5"}


def create_request_strategy(requirements, min_size=1):
    def get_name(text):
        return parse_requirement(text).name

    return st.lists(
        st.sampled_from(requirements), min_size=min_size, max_size=3, unique_by=get_name
    )


def _create_machine_strategy(hosts, archs):
    def create_values(host, python, archs, driver, toolkit):
        nvidia = any(arch in NVIDIA for arch in archs)
        cuda = {"nvidia_driver": driver, "cuda_toolkit": toolkit} if nvidia else {}
        return host | {"python": python, "gpus": [{"arch": arch} for arch in archs]} | cuda

    return st.builds(
        create_values,
        st.sampled_from(hosts),
        st.sampled_from(["3.12", "3.10", "3.11", "3.13", "3.14"]),
        archs,
        st.sampled_from(DRIVERS[::-1]),
        st.sampled_from([None, "12.8", "11.8", "13.0"]),
    )


nvidia_machines = _create_machine_strategy(
    HOSTS, st.lists(st.sampled_from(NVIDIA[::-1]), min_size=1, max_size=1)
)
other_machines = _create_machine_strategy(
    HOSTS, st.sampled_from([[], ["gfx942"], ["gfx1100"], ["gfx1031"]])
)
machines = st.one_of(
    nvidia_machines, nvidia_machines, other_machines | _create_machine_strategy([MAC], st.just([]))
)


def try_pick(requirements, values, pypi_only=False):
    try:
        return pick(
            requirements,
            build_machine_from_values(values, wheel_index=get_default_wheel_index()),
            Options(pypi_only=pypi_only, installer="pip"),
        )
    except Refusal:
        return None


@settings(max_examples=16)
@given(create_request_strategy(WHEELS + COMPILED), machines, st.booleans())
def test_every_pick_is_compatible_with_the_machine(requirements, values, pypi_only):
    wheel_index = get_default_wheel_index()
    plan = try_pick(requirements, values, pypi_only)
    machine = build_machine_from_values(values, wheel_index=wheel_index)
    if not plan:
        return
    for text, selected in zip(requirements, plan.picks, strict=False):
        assert selected.version in parse_requirement(text).specifier
    cuda_majors = set()
    for selected in plan.picks:
        release = strip_local_version(Version(selected.version))
        if not (selected.index or selected.url):
            assert select_best_file(
                wheel_index.get_release_records(selected.name)[release], machine
            ), selected
        if not selected.variant:
            continue
        assert not (pypi_only and selected.index)
        project = wheel_index.get_project(selected.name)
        if not project:  # The vendor's wheel of a scanned project has torch's variant.
            assert selected.variant in {pick.variant for pick in plan.picks if pick.name == "torch"}
            continue
        builds = rules.get_release_builds(project, release, machine.platform)
        variant_builds = [
            configure_source_build(b, machine.gpus, wheel_index=wheel_index)
            for b in builds
            if b.variant == selected.variant
        ]
        usage = Usage.CPU_ONLY if selected.backend in (None, "cpu") else Usage.GPU_REQUIRED
        compatible_builds = [
            build
            for build in variant_builds
            if check_compatibility(build, machine, usage, wheel_index=wheel_index).is_compatible
        ]
        assert compatible_builds, selected
        cuda_majors |= {compatible_builds[0].cuda_major} if selected.backend == "cuda" else set()
    assert len(cuda_majors - {None}) <= 1


@pytest.mark.slow
@settings(max_examples=10)
@given(
    create_request_strategy(WHEELS + COMPILED),
    nvidia_machines,
    st.lists(st.sampled_from(DRIVERS[::-1]), min_size=2, max_size=2, unique=True).map(sorted),
    st.booleans(),
)
def test_newer_driver_keeps_a_request_satisfiable(requirements, values, drivers, pypi_only):
    older, newer = (values | {"nvidia_driver": driver} for driver in drivers)
    assert not try_pick(requirements, older, pypi_only) or try_pick(requirements, newer, pypi_only)


@settings(max_examples=8)
@given(create_request_strategy(WHEELS + COMPILED, min_size=2), machines, st.booleans())
@pytest.mark.slow
def test_requirement_order_does_not_affect_satisfiability(requirements, values, pypi_only):
    orders = [requirements[n:] + requirements[:n] for n in range(len(requirements))]
    assert len({bool(try_pick(order, values, pypi_only)) for order in orders}) == 1


def get_release_records(name):
    return get_default_wheel_index().get_release_records(name)


class _MetadataFiles(dict):
    def __contains__(self, path):
        return path.endswith(".whl.metadata")

    def __missing__(self, path):
        name, version, *_, tag = path.rpartition("/")[2].split("-")
        system = "windows" if "win" in tag else "macos" if "macos" in tag else "linux"
        platform = f"{system}-{'aarch64' if re.search('aarch64|arm64', tag) else 'x86_64'}"
        metadata = get_release_records(name.replace("_", "-")).get_metadata(
            Version(version), platform
        )
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        lines += [f"Provides-Extra: {extra}" for extra in metadata.extras]
        return "\n".join([*lines, *(f"Requires-Dist: {r}" for r in metadata.requires), ""]).encode()


class RecordedIndex(Index):
    """This index lists the releases in the wheel index, and serves metadata but no wheels."""

    def __init__(self):
        super().__init__()
        self.files = _MetadataFiles()

    def create_page_response(self, path, request_headers):
        releases = get_release_records(path.split("/")[2]) if path.startswith("/simple/") else {}
        if releases and path not in self.entries:
            self.entries[path] = [
                {
                    "filename": file.filename,
                    "url": f"/files/{file.filename}",
                    "hashes": {"sha256": hashlib.sha256(file.filename.encode()).hexdigest()},
                    "size": 1,
                    "core-metadata": True,
                    "requires-python": file.requires_python,
                    "yanked": file.yanked,
                }
                for files in releases.values()
                for file in files
                if file.tag
            ]
        return super().create_page_response(path, request_headers)


@pytest.fixture(autouse=True)
def _recorded_index(monkeypatch):
    server = RecordedIndex()
    monkeypatch.setenv("PIP_INDEX_URL", server.url)
    yield
    server.close()


def has_wheel(selected, machine):
    files = get_release_records(selected.name)[strip_local_version(Version(selected.version))]
    return select_best_file([file for file in files if file.tag], machine)


def read_script_data(path):
    literal = re.search(r"(?ms)^DATA = (.*?)^MODULES = ", path.read_text())[1]
    return ScriptData.from_data(ast.literal_eval(literal))


@pytest.mark.slow
# AMD is excluded: a release whose ROCm plugin is unrecorded needs a wheel scan, and none is served.
@settings(max_examples=5)
@given(
    create_request_strategy(WHEELS), nvidia_machines | _create_machine_strategy(HOSTS, st.just([]))
)
def test_pick_lock_and_bootstrap_agree(requirements, values):
    wheel_index = get_default_wheel_index()
    plan = try_pick(requirements, values, pypi_only=True)
    machine = build_machine_from_values(values, wheel_index=wheel_index)
    assume(not plan or all(has_wheel(selected, machine) for selected in plan.picks))
    options = Options(pypi_only=True, installer="pip")
    directory = Path(tempfile.mkdtemp(dir="."))
    lock_file, script = directory / "requirements.txt", directory / "setup.sh"
    if not plan:
        for write, path in ((lock, lock_file), (bootstrap, script)):
            with pytest.raises((Refusal, NetworkError)) as raised:
                write(requirements, path, machine, options)
            # A refusal may read a wheel that the request rules out, and no wheel is served.
            assume(".whl answered 404" not in raised.value.message)
            assert raised.type is not NetworkError
        return
    lock(requirements, lock_file, machine, options)
    (locked,) = store.read_locks(lock_file, wheel_index=wheel_index).values()
    assert {p.name: p.version for p in plan.picks}.items() <= locked.versions.items()
    variants = {
        (n, row.build.variant)
        for row in locked.machine_requirements.build_groups
        for n in row.packages
    }
    assert {(p.name, p.variant) for p in plan.picks if p.backend and p.variant} <= variants
    bootstrap(requirements, script, machine, options)
    machine_values = machine.to_json() | {"gpus": [asdict(gpu) for gpu in machine.gpus]}
    machine_values["cuda_driver"] = ".".join(
        map(str, get_native_cuda_version(machine, wheel_index=wheel_index))
    )
    script_locks = read_script_data(script).locks
    match = lock_selection.find_best_lock(script_locks, machine_values)
    assert match, [lock_selection.check_lock(item, machine_values) for item in script_locks]
    assert (
        dict(re.findall(r"(?m)^([\w.-]+)===?(\S+)", match.lock.pip_steps[-1].requirements))
        == locked.versions
    )
