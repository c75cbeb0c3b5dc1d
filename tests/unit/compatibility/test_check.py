import pytest

from accelpick import Gpu, Machine
from accelpick.compatibility.check import (
    Incompatibility,
    IncompatibilityKind,
    check_compatibility,
)
from accelpick.compatibility.files import get_file_incompatibilities, select_best_file
from accelpick.compatibility.messages import format_incompatibility, get_incompatibility_cause
from accelpick.models.build import Build
from accelpick.models.release import DistributionFile
from accelpick.models.usage import Usage
from accelpick.wheel_index.default import get_default_wheel_index


def create_machine(*archs, driver="580.95.05", **fields):
    gpus = tuple(Gpu("amd" if a.startswith("gfx") else "nvidia", a, a) for a in archs)
    defaults = {"os": "linux", "arch": "x86_64", "python": "3.12", "libc": "glibc 2.28"}
    return Machine(**defaults | fields, gpus=gpus, nvidia_driver=driver)


def get_incompatibility_kinds(build, machine):
    return [
        incompatibility.kind
        for incompatibility in check_compatibility(
            build, machine, wheel_index=get_default_wheel_index()
        ).incompatibilities
    ]


@pytest.mark.parametrize(
    ("sass", "cuda", "arch", "expected"),
    [
        ("86", "12.8", "sm_89", []),
        ("86", "12.8", "sm_80", [IncompatibilityKind.NEWER_GPU]),
        ("100", "12.8", "sm_103", []),
        ("100", "12.8", "sm_120", [IncompatibilityKind.OLDER_GPU]),
        ("100a", "12.8", "sm_103", [IncompatibilityKind.OLDER_GPU]),
        ("100f", "12.9", "sm_103", []),
        ("80 86", "12.6", "sm_87", [IncompatibilityKind.OLDER_GPU]),
        ("80 86", "13.2", "sm_87", []),
        ("87", "12.6", "sm_89", [IncompatibilityKind.OLDER_GPU]),
        ("101", "12.9", "sm_103", [IncompatibilityKind.OLDER_GPU]),
    ],
)
def test_sass_compatibility_with_gpu_architecture(sass, cuda, arch, expected):
    assert (
        get_incompatibility_kinds(Build(backend="cuda", cuda=cuda, sass=sass), create_machine(arch))
        == expected
    )


def test_ptx_requires_a_native_driver_and_sass_does_not(wheel_index):
    build = Build(backend="cuda", cuda="12.9", sass="80", ptx="80")
    assert check_compatibility(
        build, create_machine("sm_80", driver="535.54.03"), wheel_index=wheel_index
    ).is_native
    assert get_incompatibility_kinds(build, create_machine("sm_80", driver="535.54.03")) == []
    assert get_incompatibility_kinds(build, create_machine("sm_90", driver="570.26")) == [
        IncompatibilityKind.PTX_DRIVER
    ]
    result = check_compatibility(
        build, create_machine("sm_90", driver="575.51.03"), wheel_index=wheel_index
    )
    assert (result.is_compatible, result.is_native) == (True, False)


@pytest.mark.parametrize(
    ("cuda", "fields", "is_compatible"),
    [
        ("12.8", {"driver": "525.60.13"}, True),
        ("12.8", {"driver": "525.60.12"}, False),
        ("12.8", {"driver": "525.85", "os": "windows"}, False),
        ("12.8", {"driver": "525.85", "wsl": True}, False),
        ("11.8", {"driver": "450.51.05"}, False),
        ("11.8", {"driver": "450.80.02"}, True),
        ("10.2", {"driver": "418.39"}, False),
        ("13.2", {"driver": "580.00"}, True),
        ("13.0", {"driver": "535.54.03", "cuda_driver": "13.0"}, True),
    ],
)
def test_minimum_driver_version_is_enforced(cuda, fields, is_compatible):
    build = Build(backend="cuda", cuda=cuda, sass="75")
    assert get_incompatibility_kinds(build, create_machine("sm_75", **fields)) == (
        [] if is_compatible else [IncompatibilityKind.DRIVER]
    )


def test_bundled_ptxas_must_support_the_gpu():
    build = Build(backend="cuda", cuda="11.8", sass="80", ptx="80", compiler="nvcc")
    assert get_incompatibility_kinds(build, create_machine("sm_120")) == [
        IncompatibilityKind.COMPILER
    ]


@pytest.mark.parametrize(
    ("toolkit", "is_compatible"), [(None, False), ("12.0", False), ("12.4", True), ("13.0", False)]
)
def test_system_toolkit_requires_the_same_major_and_a_minimum_version(
    wheel_index, toolkit, is_compatible
):
    build = Build(backend="cuda", cuda="12.9", sass="80", toolkit="12.1")
    assert (
        check_compatibility(
            build, create_machine("sm_80", cuda_toolkit=toolkit), wheel_index=wheel_index
        ).is_compatible
        == is_compatible
    )


def test_gfx_override_applies_only_if_compatible_with_every_gpu(wheel_index):
    build = Build(backend="rocm", gfx="1030 1100")
    assert check_compatibility(build, create_machine("gfx1032"), wheel_index=wheel_index).env == {
        "HSA_OVERRIDE_GFX_VERSION": "10.3.0"
    }
    assert get_incompatibility_kinds(build, create_machine("gfx1032", "gfx1100")) == [
        IncompatibilityKind.GFX
    ]


@pytest.mark.parametrize(
    ("cpu", "is_compatible"),
    [("x86_64_v2", False), ("westmere", False), ("sandybridge", True), ("zen2", True)],
)
def test_avx_build_requires_an_avx_cpu(wheel_index, cpu, is_compatible):
    assert (
        check_compatibility(
            Build(cpu_feature="avx"), create_machine(cpu=cpu), wheel_index=wheel_index
        ).is_compatible
        == is_compatible
    )


def create_wheel_files(*tags):
    return [DistributionFile(f"a-1-{tag}.whl", tag) for tag in tags]


@pytest.mark.parametrize(
    ("fields", "expected_tag"),
    [
        ({}, "cp312-cp312-manylinux_2_28_x86_64"),
        ({"libc": "glibc 2.17"}, "cp312-cp312-manylinux2014_x86_64"),
        ({"libc": "musl 1.2"}, "cp312-cp312-musllinux_1_1_x86_64"),
        ({"python": "3.13"}, "cp39-abi3-manylinux1_x86_64"),
        ({"python": "3.13t"}, "py3-none-any"),
        (
            {"os": "macos", "arch": "aarch64", "os_version": "15"},
            "cp39-abi3-macosx_10_9_universal2",
        ),
    ],
)
def test_most_specific_compatible_tag_is_selected(fields, expected_tag):
    files = create_wheel_files(
        "py3-none-any",
        "cp39-abi3-manylinux1_x86_64",
        "cp39-abi3-macosx_10_9_universal2",
        "cp312-cp312-manylinux2014_x86_64",
        "cp312-cp312-manylinux_2_28_x86_64",
        "cp312-cp312-manylinux_2_34_x86_64",
        "cp312-cp312-musllinux_1_1_x86_64",
    )
    assert select_best_file(files, create_machine(**fields)).tag == expected_tag


def test_incompatibility_is_reported_for_the_closest_wheel():
    files = create_wheel_files("cp312-cp312-win_amd64", "cp312-cp312-manylinux_2_34_x86_64")
    assert [
        (u.kind, u.required_value) for u in get_file_incompatibilities(files, create_machine())
    ] == [(IncompatibilityKind.GLIBC, "2.34")]


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (create_machine(), []),
        (create_machine("gfx1100"), []),
        (create_machine("sm_70", driver_error="the kernel module is not loaded"), []),
        (create_machine("sm_80"), []),
        (create_machine("sm_70"), [IncompatibilityKind.NEWER_GPU]),
    ],
)
def test_optional_gpu_is_checked_only_where_it_is_usable(wheel_index, target, expected):
    build = Build(backend="cuda", cuda="12.8", sass="80")
    result = check_compatibility(build, target, Usage.GPU_OPTIONAL, wheel_index=wheel_index)
    assert [incompatibility.kind for incompatibility in result.incompatibilities] == expected


@pytest.mark.parametrize("usage", Usage)
def test_host_requirements_apply_to_every_usage(wheel_index, usage):
    build = Build(backend="cuda", cuda="12.8", sass="80", glibc="2.34")
    result = check_compatibility(build, create_machine("sm_80"), usage, wheel_index=wheel_index)
    assert result.primary_incompatibility.kind is IncompatibilityKind.GLIBC


def test_cpu_only_usage_ignores_the_gpu(wheel_index):
    build = Build(backend="cuda", cuda="12.8", sass="80")
    assert check_compatibility(
        build, create_machine("sm_70"), Usage.CPU_ONLY, wheel_index=wheel_index
    ).is_compatible


def test_driver_versions_come_from_the_given_wheel_index(tmp_path, wheel_index):
    (tmp_path / "cuda.toml").write_text('[floor]\n"12" = ["600", "600"]\n')
    build = Build(backend="cuda", cuda="12.8", sass="80")
    overlaid_index = wheel_index.with_overlay(tmp_path)
    result = check_compatibility(build, create_machine("sm_80"), wheel_index=overlaid_index)
    assert result.primary_incompatibility.required_value == "600"
    assert check_compatibility(
        build, create_machine("sm_80"), wheel_index=wheel_index
    ).is_compatible


@pytest.mark.parametrize("kind", IncompatibilityKind)
def test_every_incompatibility_kind_has_a_message(kind):
    target = create_machine("sm_80")
    required_value = "90" if kind.name in ("NEWER_GPU", "OLDER_GPU") else "cuda"
    assert format_incompatibility(Incompatibility(kind, required_value, target.gpus[0]), target)


@pytest.mark.parametrize(
    ("actual", "is_compatible"), [("3.4.9", False), ("3.4.29", True), (None, True)]
)
def test_libstdcxx_is_checked_only_if_its_version_is_known(actual, is_compatible):
    kinds = get_incompatibility_kinds(Build(libstdcxx="3.4.29"), create_machine(libstdcxx=actual))
    assert kinds == ([] if is_compatible else [IncompatibilityKind.LIBSTDCXX])


@pytest.mark.parametrize("cuda", ["12.0", None])
def test_runtime_compiler_must_not_be_newer_than_the_driver(wheel_index, cuda):
    machine = create_machine("sm_90", driver="550.54.15")

    def check_build(**fields):
        build = Build(backend="cuda", cuda=cuda, compiler="nvidia-cuda-nvrtc-cu12", **fields)
        return check_compatibility(build, machine, wheel_index=wheel_index)

    assert check_build(ptxas="12.4", requires_driver_jit=True).is_compatible
    assert check_build(requires_driver_jit=True).is_compatible
    assert check_build(ptxas="12.9").is_compatible
    [incompatibility] = check_build(ptxas="12.9", requires_driver_jit=True).incompatibilities
    assert get_incompatibility_cause(incompatibility) == "driver-too-old"
    message = format_incompatibility(incompatibility, machine)
    assert "nvidia-cuda-nvrtc-cu12 12.9, whose PTX needs driver 575" in message
