"""The builds that conda resolution selects, and its errors when no build is compatible."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from channels import PYTHON, get_cuda_dependencies, publish_forge
from fleets import LINUX, create_nvidia_machine, write_machine_files
from helpers import H100, NO_GPU, V100
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import accelpick
from accelpick.compatibility.check import check_compatibility
from accelpick.compatibility.conda_builds import derive_conda_build, get_cuda_version
from accelpick.machine.describe import build_machine_from_values
from accelpick.models.conda_record import CondaRecord
from accelpick.wheel_index.default import get_default_wheel_index

CONDA = ("--installer", "conda", "--platform", "linux-x86_64")


@pytest.fixture(autouse=True)
def _forge(channel):
    publish_forge(channel)


@pytest.fixture
def resolve_builds(ok):
    def resolve_versions(*arguments):
        plan = ok("install", *arguments, *CONDA, "--dry-run", "-p", "new")
        return {
            p["name"]: f"{p['version']} {p['build'].partition('_')[0]}" for p in plan["packages"]
        }

    return resolve_versions


@pytest.fixture
def get_pick_error(cli):
    def run_failing_pick(*arguments, status=1):
        result = cli("pick", *arguments, *CONDA, "--json")
        assert result.status == status, result.out
        return result.json["error"]

    return run_failing_pick


@pytest.mark.parametrize(
    ("gpu", "driver", "pytorch", "toolkit", "cudnn"),
    [
        ("v100", "580.95.05", "2.10.0 cuda129", "12.9", "9.10.2.21"),
        ("a100", "580.95.05", "2.10.0 cuda130", "13.0", "9.20.0.48"),
        ("a100", "595.45.04", "2.10.0 cuda130", "13.2", "9.20.0.48"),
        ("a100", "535.54.03", "2.10.0 cuda129", "12.9", "9.12.0.46"),
        ("sm_120", "570.133.07", "2.10.0 cuda129", "12.9", "9.12.0.46"),
        ("sm_37", "470.256.02", "2.5.1 cuda118", "11.8", None),
    ],
)
def test_torch_gets_a_cuda_build_although_a_newer_cpu_build_exists(
    resolve_builds, gpu, driver, pytorch, toolkit, cudnn
):
    builds = {
        name: text.split()
        for name, text in resolve_builds("torch", "--gpu", gpu, "--driver", driver).items()
    }
    assert (" ".join(builds["pytorch"]), builds["cuda-version"][0]) == (pytorch, toolkit)
    assert builds.get("libcudnn", [None])[0] == cudnn


@pytest.mark.parametrize(
    ("machine", "toolkit"),
    [
        (V100, "12.9"),
        (H100, "13.0"),
        (("--gpu", "a100", "--driver", "535.54.03"), "12.2"),
        (("--gpu", "h100", "--gpu", "v100", "--driver", "580"), "12.9"),
    ],
)
def test_cupy_toolkit_matches_the_gpu_and_driver(resolve_builds, machine, toolkit):
    assert resolve_builds("cupy", *machine)["cuda-version"] == f"{toolkit} 0"


def test_newest_cpu_build_is_selected_without_a_gpu(resolve_builds, ok):
    assert resolve_builds("torch", *NO_GPU)["pytorch"] == "2.13.0 cpu"
    assert resolve_builds("torch", *H100, "--backend", "cpu")["pytorch"] == "2.13.0 cpu"
    assert resolve_builds("pytorch=2.10.0=cpu*", *H100)["pytorch"] == "2.10.0 cpu"
    assert (
        ok("pick", "torch", *H100, "--backend", "cpu", *CONDA)["env"]["CONDA_OVERRIDE_CUDA"] == ""
    )


def test_machine_constraints_apply_to_transitive_dependencies(channel, resolve_builds):
    channel.add_module("lightning", "1.0", depends=["pytorch"])
    channel.add_module("lightning", "2.0", depends=["pytorch >=2.13"])
    builds = resolve_builds("lightning", *V100)
    assert (builds["lightning"], builds["pytorch"]) == ("1.0 py", "2.10.0 cuda129")


def test_explain_lists_reasons_and_rejected_builds(cli):
    result = cli("pick", "torch", *write_machine_files("v100"), "--installer", "conda", "--explain")
    assert result.out.splitlines()[2:-2] == [
        "pytorch        2.10.0      cuda129   pytorch 2.13.0 has only a CPU build",
        "cuda-version   12.9                  CUDA 13.0 has no code for sm_70",
        "libcudnn       9.10.2.21             9.11 and later dropped sm_70",
        "",
        "Rejected:",
        "  cpu-build-on-gpu   pytorch 2.13.0 (cpu) runs only on the CPU, and this machine has Tesla V100 (sm_70)",
        "  gpu-too-old        pytorch 2.10.0 (cuda130) has code for compute capability 7.5 to 12.0; the Tesla V100 is 7.0",
        "  gpu-too-old        cuda-version 13.0 is for a CUDA that has dropped compute capability 7.0",
        "  gpu-too-old        libcudnn 9.12.0.46 has code for compute capability from 7.5; the Tesla V100 is 7.0",
    ]


@pytest.mark.parametrize(
    ("requirement", "name", "expected"),
    [
        ("torch==2.5.1+cu118", "pytorch", "2.5.1 cuda118"),
        ("torch==2.10.0+cpu", "pytorch", "2.10.0 cpu"),
        ("torch<2.10", "pytorch", "2.5.1 cuda126"),
        ("torch=2.5", "pytorch", "2.5.1 cuda126"),
        ("conda-forge::pytorch 2.5.*", "pytorch", "2.5.1 cuda126"),
        ("cupy-cuda12x", "cuda-version", "12.9 0"),
        ("jax[cpu]", "jaxlib", "0.9.2 cpu"),
        ("jax[cuda12]==0.7.2", "jaxlib", "0.7.2 cuda129"),
        ("blis", "cython-blis", "1.3.0 py"),
        ("Typing-Extensions", "typing_extensions", "4.0 py"),
    ],
)
def test_pypi_and_conda_requirement_syntax_are_accepted(
    channel, resolve_builds, requirement, name, expected
):
    channel.add_module("cython-blis", "1.3.0")
    channel.add("blis", "2.0")
    channel.add_module("typing_extensions", "4.0")
    assert resolve_builds(requirement, *H100)[name] == expected


@pytest.mark.parametrize(
    ("arguments", "cause", "expected_message"),
    [
        (
            ["torch==2.13.0", *H100],
            "cpu-build-on-gpu",
            "pytorch 2.10.0 (cuda129) is the newest|pytorch 2.10.0 (cuda130) is the newest",
        ),
        (["pytorch=2.10.0=cuda130*", *V100], "gpu-too-old", "7.5 to 12.0"),
        (["cupy", "cuda-version=13", *V100], "gpu-too-old", "is 7.0"),
        (
            ["jax", "--gpu", "a100", "--driver", "470.256.02"],
            "driver-too-old",
            "upgrading to NVIDIA driver",
        ),
        (["cupy", *NO_GPU], "no-gpu", "--gpu and --driver"),
        (["torch", "--gpu", "gfx942"], "cpu-build-on-gpu", "no rocm build"),
        (
            ["jax", "--python-version", "3.8", *NO_GPU],
            "python-version",
            f"--python-version {PYTHON}",
        ),
        (["jax==0.7.2", "jaxlib==0.9.2", *NO_GPU], "conflict", "requesting jax instead"),
        (["numpy>9", *NO_GPU], "conflict", "1.26.4 to 2.3.0"),
    ],
)
def test_refusal_has_a_cause_and_a_hint(get_pick_error, arguments, cause, expected_message):
    error = get_pick_error(*arguments)
    assert error["cause"] == cause
    assert any(
        alternative in f"{error['message']} {error['hint']}"
        for alternative in expected_message.split("|")
    )


@pytest.mark.parametrize(
    ("requirement", "expected_message"),
    [
        ("nunpy", "did you mean numpy?"),
        ("jax[k8s]", "no extras"),
        ("a;touch b", "not a conda requirement"),
        ("env.yml", "use -r env.yml"),
    ],
)
def test_invalid_requirement_is_an_input_error(get_pick_error, requirement, expected_message):
    error = get_pick_error(requirement, status=2)
    assert expected_message in f"{error['message']} {error['hint']}"


def test_virtual_packages_are_passed_to_the_solver(channel, resolve_builds, get_pick_error):
    channel.add("tool", "1", depends=["__glibc >=2.17"])
    channel.add("tool", "2", depends=["__glibc >=2.34"])
    channel.add("fast", "1", "v3", ["__archspec 1 x86_64_v3"])
    channel.add("fast", "1", "v4", ["__archspec 1 x86_64_v4"], build_number=1)
    builds = resolve_builds("tool", "fast", *write_machine_files(zen=LINUX | {"cpu": "zen3"}))
    assert (builds["tool"], builds["fast"]) == ("1 0", "1 v3")
    assert get_pick_error("tool=2", *write_machine_files("cpu"))["cause"] == "old-glibc"


def test_blis_is_refused_on_a_power8(channel, cli):
    channel.add("cython-blis", "1.0.1", subdir="linux-ppc64le")
    arguments = (
        "pick",
        "blis",
        "--installer",
        "conda",
        "--platform",
        "linux-ppc64le",
        "--json",
        "--cpu",
    )
    assert cli(*arguments, "power8").json["error"]["cause"] == "cpu-isa"
    assert cli(*arguments, "power9").json["env"]["CONDA_SUBDIR"] == "linux-ppc64le"


def test_solver_selects_python_unless_it_is_specified(channel, ok):
    channel.add("python", "3.99.0", "0_cpython")
    channel.add("python", "3.99.1", "0_cp399t")
    channel.add_module("cupy", "14.1.0", "py_h13_0", ["python 3.99.*", "cuda-version 13.*"])

    def get_python_and_notes(*arguments):
        plan = ok("pick", *arguments, "--installer", "conda")
        return plan["machine"]["python"], plan["notes"]

    assert get_python_and_notes("numpy")[0] == PYTHON
    assert get_python_and_notes("cupy", *H100)[0] == "3.99"
    assert (
        get_python_and_notes("cupy", *write_machine_files("h100"))[0]
        == get_python_and_notes("cupy", *H100, "--python-version", PYTHON)[0]
        == PYTHON
    )
    assert get_python_and_notes("cupy>14.0.1", *write_machine_files("h100")) == (
        "3.99",
        [f"Python is 3.99, not {PYTHON}: no build for {PYTHON} runs here"],
    )


def test_unrecorded_release_is_not_assumed_to_support_a_deprecated_gpu(channel, resolve_builds, ok):
    channel.add_module("pytorch", "9.0.0", "cuda129_mkl_py_h_0", get_cuda_dependencies("12.9"))
    assert resolve_builds("torch", *V100)["pytorch"] == "2.10.0 cuda129"
    plan = ok("pick", "torch", *H100, *CONDA)
    assert (plan["picks"][0]["version"], plan["picks"][0]["evidence"]) == ("9.0.0", "inferred")
    assert any("newer than the wheel index" in note for note in plan["notes"])


def test_spacy_uses_the_gpu_only_when_requested(channel, resolve_builds):
    channel.add_module("spacy", "3.8.0")
    assert "cupy" not in resolve_builds("spacy", *V100)
    assert resolve_builds("spacy", *V100, "--backend", "spacy=cuda")["cuda-version"] == "12.9 0"


def test_configured_channels_and_mirrors_are_applied(channel, ok, monkeypatch):
    channel.add_module("numpy", "1.0", to="lab")
    channel.add_python(to="mirror/forge")
    channel.add_module("numpy", "7.0", to="mirror/forge")

    def get_numpy_version_and_channels(*arguments):
        plan = ok("pick", "numpy", *arguments, *CONDA)
        return plan["picks"][0]["version"], plan["channels"]

    assert get_numpy_version_and_channels() == ("2.3.0", ["conda-forge"])
    assert get_numpy_version_and_channels("--channel", "lab") == ("1.0", ["lab", "conda-forge"])
    assert get_numpy_version_and_channels(
        "--mirror", f"conda-forge={channel.root}/mirror/forge"
    ) == (
        "7.0",
        [f"{channel.root}/mirror/forge"],
    )
    with Path("home/.condarc").open("a") as file:
        file.write(
            f"mirrored_channels:\n  conda-forge: [{channel.root}/mirror/forge]\nchannels:\n  - conda-forge\n"
        )
    assert get_numpy_version_and_channels() == ("7.0", ["conda-forge"])
    monkeypatch.setenv("CONDA_CHANNELS", "lab")
    assert get_numpy_version_and_channels() == ("1.0", ["lab", "conda-forge"])
    monkeypatch.setenv("CONDA_CHANNEL_PRIORITY", "disabled")
    assert get_numpy_version_and_channels()[0] == "7.0"


def test_unreadable_channel_is_a_network_error_with_redacted_credentials(channel, get_pick_error):
    url = channel.root.replace("//", "//me:hunter2@") + "/t/hunter3/none"
    error = get_pick_error("numpy", "--channel", url, status=3)
    assert (error["cause"], "hunter" in json.dumps(error)) == ("network", False)


def test_offline_uses_cached_repodata(channel, ok, get_pick_error):
    assert "--offline" in get_pick_error("numpy", "--offline", status=3)["hint"]
    first = ok("pick", "numpy", *CONDA)
    channel.requests.clear()
    assert (ok("pick", "numpy", *CONDA, "--offline"), channel.requests) == (first, [])


def test_exclude_newer_filters_by_build_timestamp(channel, resolve_builds):
    channel.add_module("numpy", "3.0", timestamp=1_800_000_000_000)
    assert (
        resolve_builds("numpy")["numpy"],
        resolve_builds("numpy", "--exclude-newer", "2026-01-01")["numpy"],
    ) == ("3.0 py", "2.3.0 py")


def test_missing_conda_extra_error_names_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    for command in (
        ["install", "-p", "env"],
        ["pick"],
        ["lock", "-o", "c.txt"],
        ["bootstrap", "-o", "s.sh"],
    ):
        result = cli(*command, "jax", "--installer", "conda")
        assert (result.status, "accelpick[conda]" in result.err) == (2, True)
    assert [path.name for path in Path().iterdir()] == ["home"]


def test_library_works_inside_an_event_loop():
    async def run_notebook_cell():
        return accelpick.pick(["numpy"], options=accelpick.Options(installer="conda"))

    assert asyncio.run(run_notebook_cell()).picks[0].version == "2.3.0"


@pytest.mark.parametrize(
    ("build", "depends", "expected"),
    [
        ("cuda129_mkl_py313_h623d66f_303", [], "12.9"),
        ("cuda_130py310hf55b5f2_0", [], "13.0"),
        ("cuda92py36h7ecc001_1", [], "9.2"),
        ("py3.11_cuda12.1_cudnn9.1.0_0", [], "12.1"),
        ("cuda12_py311_250604", [], "12"),
        ("py312hadc37f1_200_cuda", ["cuda-version >=12.6,<13"], "12.6"),
        ("py39h3d061b5_0", ["cudatoolkit 11.1|11.1.*"], "11.1"),
        ("cpu_mkl_py313_h7b4a8e5_100", [], None),
    ],
)
def test_toolkit_of_a_build_is_read_from_its_record(wheel_index, build, depends, expected):
    assert (
        get_cuda_version(CondaRecord("a", "1", build, depends=depends), wheel_index=wheel_index)
        == expected
    )


HARDWARE_CAUSES = ("gpu-too-old", "gpu-too-new", "driver-too-old", "cuda-major-mismatch")


@pytest.mark.without_hints
@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    arch=st.sampled_from([37, 52, 61, 70, 75, 80, 89, 90, 100, 120, 121]),
    driver=st.sampled_from(["470.256.02", "535.54.03", "570.133.07", "580.95.05", "610.43.02"]),
    names=st.lists(st.sampled_from(["torch", "jax", "cupy"]), min_size=1, unique=True),
)
def test_every_planned_build_is_compatible_and_uses_the_gpu(channel, arch, driver, names):
    machine = build_machine_from_values(
        create_nvidia_machine(f"sm_{arch}", driver), wheel_index=get_default_wheel_index()
    )
    try:
        plan = accelpick.resolve(names, machine, accelpick.Options(installer="conda"))
    except accelpick.Refusal as refusal:
        assert refusal.cause in HARDWARE_CAUSES  # noqa: PT017
        return
    for package in plan.packages:
        record = channel.listings["/conda-forge", "linux-64"][package.file.filename]
        build = derive_conda_build(
            CondaRecord(package.name, package.version, package.build, depends=record["depends"]),
            machine.platform,
            wheel_index=get_default_wheel_index(),
        )
        assert (
            check_compatibility(
                build, machine, wheel_index=get_default_wheel_index()
            ).is_compatible,
            build.backend == "cpu",
        ) == (
            True,
            False,
        )


@pytest.mark.parametrize("gpu", ["sm_100", "sm_120", "sm_90"])
def test_cudnn_is_capped_only_for_a_gpu_that_later_releases_dropped(ok, gpu):
    requirements = ok("pick", "jax", "--gpu", gpu, "--driver", "580", *CONDA)["requirements"]
    assert [text for text in requirements if "<" in text] == []


def test_retarget_drops_libraries_and_builds_but_no_application(channel, ok):
    channel.add_module("openmm", "8.0", "py_h_0", get_cuda_dependencies("12.9"))
    channel.add("libcublas", "13.0", depends=get_cuda_dependencies("13.0"))
    channel.add("libcurl", "8.0")
    channel.add("pytorch-gpu", "2.5.1", depends=["pytorch 2.5.1 cuda*"])
    specs = ["openmm=8.0=py_h_0", "libcublas=13.0", "libcurl=8.0", "pytorch-gpu=2.5.1"]
    plan = ok("pick", *specs, *V100, *CONDA, "--retarget")
    assert [(p["name"], p["version"]) for p in plan["picks"][:3]] == [
        ("openmm", "8.0"),
        ("libcurl", "8.0"),
        ("pytorch", "2.5.1"),
    ]
    assert "--retarget left out libcublas; the builds bring what they need" in plan["notes"]
    assert ok("pick", "cuda-version=13", *V100, *CONDA, "--retarget")["picks"] == []


def test_dotted_name_resolves_from_arguments_and_files(channel, resolve_builds):
    for name in ("ruamel.yaml", "ruamel_yaml", "ruamel.yaml.clib"):
        channel.add_module(name, "1.0")
    Path("in.txt").write_text("ruamel.yaml\nruamel.yaml.clib\n")
    for arguments in (["-r", "in.txt"], ["ruamel.yaml", "ruamel.yaml.clib"]):
        assert [name for name in resolve_builds(*arguments) if "yaml" in name] == [
            "ruamel.yaml",
            "ruamel.yaml.clib",
        ]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("channels: [conda-forge, local]", 0),
        ("channels: [conda-forge/linux-64]", 0),
        ("proxy_servers:\n  http:\n  https: null", 0),
        ("proxy_servers:\n  https: 127.0.0.1:9", 0),
        ("proxy_servers:\n  http: http://me:hunter2#x@127.0.0.1:9", 2),
        ("channels: conda-forge", 2),
    ],
)
def test_condarc_variants_are_accepted_or_rejected_without_leaking_passwords(cli, text, status):
    with Path("home/.condarc").open("a") as file:
        file.write(text)
    result = cli("pick", "numpy", *CONDA)
    assert (result.status, "hunter2" in result.err) == (status, False), result.err


def test_mirror_applies_to_a_channel_qualified_spec(channel, ok):
    channel.add_python(to="near")
    channel.add_module("numpy", "7.0", to="near")
    plan = ok("pick", "conda-forge::numpy", "--mirror", f"conda-forge={channel.root}/near", *CONDA)
    assert plan["requirements"][0] == f"{channel.root}/near::numpy==7.0"


def test_refusal_names_the_unsatisfiable_requirement(channel, get_pick_error):
    channel.add_module("torchaudio", "2.10.0", "cpu_py_h_0", ["pytorch"])
    channel.add_module("tensorflow", "2.14.0", "cuda118py_h_0", get_cuda_dependencies("11.8"))
    channel.add_module("tensorflow", "2.14.0", "cpu_py_h_0")
    assert get_pick_error("torch", "torchaudio", *V100)["message"].startswith(
        "no build of torchaudio runs"
    )
    error = get_pick_error("tensorflow", "--gpu", "sm_120", "--driver", "580")
    assert ("no build of tensorflow" in error["message"], "--backend cpu" in error["hint"]) == (
        True,
        True,
    )


def test_missing_upper_bound_is_added_to_the_solve_and_the_command(channel, resolve_builds, ok):
    channel.add("libfaiss", "1.10.0", "cpu_mkl_h_0", ["mkl"])
    channel.add_module("faiss", "1.10.0", "cpu_mkl_py_h_0", ["libfaiss"])
    for version in ("2025.3.0", "2026.1.0"):
        channel.add("mkl", version)
    assert resolve_builds("faiss", *NO_GPU)["mkl"] == "2025.3.0 0"
    assert "mkl<2026" in ok("pick", "faiss", *NO_GPU, *CONDA)["requirements"]


def test_old_build_pins_cudatoolkit(channel, ok):
    channel.add_module("pytorch", "1.11.0", "cuda112py_h_1", ["cudatoolkit >=11.2,<12"])
    for version in ("11.2.2", "11.8.0"):
        channel.add("cudatoolkit", version)
    assert "cudatoolkit==11.8.0" in ok("pick", "torch<2", "--gpu", "sm_89", *CONDA)["requirements"]
