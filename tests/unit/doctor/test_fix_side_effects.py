"""A fix breaks no other package, and its hint says what it costs."""

import pytest
from fleets import LINUX, MACHINES

from accelpick import Options
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.fixes import FixSelector
from accelpick.doctor.model import Finding
from accelpick.doctor.package_list_parser import parse_package_list
from accelpick.doctor.runner import run_diagnostics
from accelpick.machine.describe import build_machine_from_values

pytestmark = pytest.mark.wheel_index("bundled")
H100 = MACHINES["h100"] | {"libc": "glibc 2.39"}
RADEON = LINUX | {"gpus": [{"arch": "gfx1100"}]}


@pytest.fixture
def create_context(wheel_index):
    return lambda machine, packages: DiagnosticContext(
        build_machine_from_values(machine | {"python": "3.12"}, wheel_index=wheel_index),
        Options(offline=True),
        None,
        parse_package_list(packages.replace(" ", "\n"), wheel_index=wheel_index),
        wheel_index=wheel_index,
    )


@pytest.fixture
def attach_fix(create_context):
    """Return a function that returns the finding about the first of `packages`, with its fix."""

    def run_selector(machine, packages, cause, *libraries):
        names = [packages.split()[0].partition("=")[0]]
        finding = Finding(cause, "", packages=names, libraries=libraries, inferred=True)
        return FixSelector(create_context(machine, packages), []).attach_fixes([finding])[0]

    return run_selector


@pytest.fixture
def diagnose(create_context):
    return lambda *values: (
        run_diagnostics(create_context(*values), None, [], kernels=False).findings
    )


@pytest.mark.parametrize("torch", ["torch==2.6.0", "torch==2.6.0+cu126"])
def test_library_that_conflicts_with_an_unlisted_dependency_is_not_added(attach_fix, torch):
    packages = f"ctranslate2==4.3.1 {torch}"
    finding = attach_fix(H100, packages, "missing-library", "libcudnn_ops_infer.so.8")
    assert finding.fix == ["accelpick install ctranslate2 --upgrade"]


def test_extension_for_another_cuda_major_is_reinstalled_for_the_framework(attach_fix):
    packages = "flash-attn==2.8.3 torch==2.9.1+cu130"
    finding = attach_fix(H100, packages, "cuda-major-mismatch", "libcudart.so.12")
    assert finding.repair.requirements == ["flash-attn==2.8.3", "torch==2.9.1+cu130"]
    assert finding.repair.reinstall == ["flash-attn"]


def test_extension_is_replaced_before_the_build_of_its_framework(diagnose):
    (finding,) = diagnose(H100, "torch==2.9.0+cu130 torchvision==0.24.0")
    assert finding.advice == "that gives torchvision 0.24.0+cu130"


def test_cpu_build_is_no_fix_for_an_extension_and_is_disclosed_otherwise(attach_fix):
    assert attach_fix(RADEON, "xformers torch==2.3.1+rocm6.0", "wrong-vendor-build").fix == []
    finding = attach_fix(RADEON, "onnxruntime-gpu", "wrong-vendor-build")
    assert "leaves the GPU unused by onnxruntime" in finding.advice


def test_source_build_is_disclosed(attach_fix):
    machine = H100 | {"cuda_toolkit": "12.8"}
    finding = attach_fix(machine, "llama-cpp-python==0.3.22", "cpu-isa")
    assert finding.advice.endswith("and compiles llama-cpp-python from source")


def test_other_release_of_the_framework_is_named_in_the_command(diagnose):
    machine = H100 | {"libc": "glibc 2.31"}
    (finding,) = diagnose(machine, "torch==2.8.0+cu128 pyg-lib==0.5.0+pt28cu128")
    assert finding.repair.requirements == ["pyg-lib", "torch==2.6.0"]


def test_upgrade_instead_of_a_reinstallation_is_explained(attach_fix):
    finding = attach_fix(MACHINES["mac"], "mlx==0.26.5", "files-missing")
    assert "could not be searched for a smaller change" in finding.advice


@pytest.mark.parametrize(
    ("plugin", "expected_fixes"),
    [
        ("0.7.0", [['accelpick install "jax==0.6.2"']]),
        ("0.6.2", []),
        ("0.6.2.dev20250601", []),
    ],
)
def test_plugin_of_another_release_is_found_without_a_log(diagnose, plugin, expected_fixes):
    packages = f"jax==0.6.2 jaxlib==0.6.2 jax-cuda12-plugin=={plugin} jax-cuda12-pjrt=={plugin}"
    assert [finding.fix for finding in diagnose(H100, packages)] == expected_fixes


def test_libraries_share_the_finding_of_their_framework(diagnose):
    machine = H100 | {"nvidia_driver": "570.133.07"}
    libraries = "nvidia-cublas==13.0.0.19 nvidia-cudnn-cu13==9.13.0.50"
    findings = diagnose(machine, f"torch==2.9.0+cu130 {libraries}")
    assert [(item.cause, item.packages) for item in findings] == [("driver-too-old", ["torch"])]
