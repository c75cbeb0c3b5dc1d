"""`inspect` reports the GPU code in a wheel, and whether a machine can run it."""

import io
import os
import struct
import subprocess
import sys
import tracemalloc
import zipfile
from contextlib import suppress
from pathlib import Path

import packages
import pytest
from compiled import (
    LINUX,
    create_elf_library,
    create_fatbin,
    create_offload_bundle,
    create_torch_files,
)
from helpers import H100, NO_GPU, V100, on_linux_x86
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import accelpick
from accelpick.binaries.errors import InvalidBinaryError
from accelpick.binaries.members import list_archive_members, open_local_archive
from accelpick.binaries.scanner import scan_binaries
from accelpick.wheel_index.default import get_default_wheel_index

pytestmark = on_linux_x86
B200 = ("--gpu", "b200", "--driver", "570.133.07")
MULTI_ARCH_FATBIN = create_fatbin("75 80 90a", "90")


def write_wheel(files, name="fast", version="1", tag=LINUX):
    filename, data = packages.create_wheel(name, version, tag=tag, files=files)
    Path(filename).write_bytes(data)
    return filename


def test_targets_of_few_kernels_are_listed_as_incidental(ok, cli):
    wheel = write_wheel(
        {
            "fast/core.so": create_elf_library(
                MULTI_ARCH_FATBIN, create_fatbin("50"), MULTI_ARCH_FATBIN, create_fatbin("50 60 70")
            )
        }
    )
    inspection = ok("inspect", wheel, *V100)
    assert (inspection["sass"], inspection["ptx"]) == (["sm_75", "sm_80", "sm_90a"], ["compute_90"])
    assert inspection["incidental"] == ["sm_50", "sm_60", "sm_70"]
    assert (inspection["cuda"], inspection["glibc"], inspection["complete"]) == (
        "12.8",
        "2.28",
        True,
    )
    assert (inspection["fits"], inspection["cause"]) == (False, "gpu-too-old")
    assert cli("inspect", wheel, *V100).out.splitlines()[-1] == (
        "Does not run here: it has code for compute capability 7.5 to 9.0; the v100 is 7.0."
    )


@pytest.mark.parametrize(
    ("code", "machine", "cause", "is_native"),
    [
        (MULTI_ARCH_FATBIN, H100, None, True),
        (MULTI_ARCH_FATBIN, B200, None, False),
        (create_fatbin("75 80 90", "90", (8, 8)), B200, "driver-too-old", False),
        (create_fatbin("75 80 90"), B200, "gpu-too-new", False),
        (create_fatbin("", "80"), H100, None, False),
        (create_fatbin("", "80", (9, 9)), H100, "no-record", True),
        (create_fatbin("80") + create_fatbin("90a"), H100, None, True),
        (
            create_fatbin("90", "90", (9, 0)),
            ("--gpu", "h100", "--driver", "570"),
            "driver-too-old",
            True,
        ),
        (MULTI_ARCH_FATBIN, NO_GPU, "no-gpu", True),
        (MULTI_ARCH_FATBIN, ("--gpu", "mi300x"), "wrong-vendor-build", True),
        (create_offload_bundle("90a 9-4-generic 1100", 1), ("--gpu", "mi300x"), None, True),
        (create_offload_bundle("90a 1100"), ("--gpu", "mi300x"), "amd-gfx-unsupported", True),
        (b"", H100, None, True),
        (MULTI_ARCH_FATBIN * 3 + create_offload_bundle("942"), ("--gpu", "mi300x"), None, True),
        (MULTI_ARCH_FATBIN + create_offload_bundle("90a 942 1100") * 3, H100, None, True),
    ],
)
def test_compatibility_is_derived_from_the_gpu_code(ok, code, machine, cause, is_native):
    inspection = ok("inspect", write_wheel({"fast/core.so": create_elf_library(code)}), *machine)
    assert (inspection["fits"], inspection["cause"], inspection["native"]) == (
        not cause,
        cause,
        is_native,
    )


@pytest.mark.parametrize(
    ("name", "files"),
    [("fast", {"fast/k.cubin": create_elf_library()}), ("torch", create_torch_files("13.0", ""))],
)
def test_wheel_with_undetectable_gpu_code_is_not_compatible(ok, name, files):
    assert ok("inspect", write_wheel(files, name, "2.99"), *H100)["cause"] == "no-record"


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.integers(-330, -1), st.integers(0, 255)), min_size=1, max_size=3))
def test_corrupt_central_directory_is_parsed_or_rejected(changes):
    data = bytearray(VALID_WHEEL)
    for offset, value in changes:
        data[offset] = value
    Path("f.whl").write_bytes(data)
    with suppress(InvalidBinaryError), open_local_archive(Path("f.whl")) as archive:
        assert scan_binaries(
            list_archive_members(archive), "fast", {}, wheel_index=get_default_wheel_index()
        ).binary_infos


def test_wheel_for_another_python_is_incompatible(ok):
    wheel = write_wheel(
        {"fast/core.so": create_elf_library(MULTI_ARCH_FATBIN)},
        tag="cp38-cp38-manylinux_2_28_x86_64",
    )
    assert ok("inspect", wheel, *H100)["cause"] == "python-version"


def test_binary_scan_overrides_the_tag_and_the_wheel_index(ok, stub_directory):
    files = create_torch_files("12.6", "50 60 70") | {
        "torch/lib/libtorch_global_deps.so": (stub_directory / "system.so").read_bytes()
    }
    wheel = write_wheel(files, "torch", "2.16.0", "py3-none-manylinux_2_5_x86_64")
    Path("old.json").write_text('{"os": "linux", "arch": "x86_64", "libc": "glibc 2.5"}')
    assert ok("inspect", wheel, *V100)["fits"]
    if ok("inspect", wheel)["glibc"] != "2.5":  # The host's compiler links a later glibc.
        assert ok("inspect", wheel, "--machine", "old.json", *V100)["cause"] == "old-glibc"


def test_inspect_accepts_a_requirement_url_or_installed_package(index, ok, cli):
    index.add(
        "fast",
        "1",
        ["nvidia-cublas-cu12>=12"],
        files={"fast/a.so": create_elf_library(create_fatbin("70"))},
    )
    url = (
        index.root
        + index.add("fast", "2", files={"fast/a.so": create_elf_library(MULTI_ARCH_FATBIN)})["url"]
    )
    index.add("nvidia-cublas-cu12", "12.8")
    assert (
        ok("inspect", "fast")["sass"] == ok("inspect", url)["sass"] == ["sm_75", "sm_80", "sm_90a"]
    )
    assert ok("inspect", "fast<2")["library_wheels"] == ["nvidia-cublas-cu12>=12"]
    ok("install", "fast==1", "--venv", "env", *NO_GPU)
    index.requests.clear()
    assert ok("inspect", "fast", "--venv", "env")["sass"] == ["sm_70"]
    assert not index.requests
    assert ok("inspect", "fast", "--venv", "env", "--no-installed")["version"] == "2"
    assert ok("inspect", "fast>1", "--venv", "env")["version"] == "2"
    assert "not installed" in cli("inspect", "fast>1", "--venv", "env", "--installed").err


def test_local_version_is_looked_up_in_the_vendor_index(index, vendor, ok):
    vendor.add("cu126", "torch", "2.14.1+cu126", files=create_torch_files("12.6", "50 60 70 90"))
    assert ok("inspect", "torch==2.14.1+cu126", *V100)["fits"]


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_partial_scan_downloads_only_part_of_a_wheel(index, ok, supports_ranges):
    index.ranges = supports_ranges
    core = create_elf_library(MULTI_ARCH_FATBIN * 6, os.urandom(40 << 20), create_fatbin("50"))
    files = {
        "nvidia/cudnn/lib/libcudnn_ops.so.9": core,
        "nvidia/cudnn/lib/other.so": create_elf_library(),
    }
    path = index.add("nvidia-cudnn-cu12", "9.99", files=files)["url"]
    partial_scan = ok("inspect", "nvidia-cudnn-cu12")
    assert (index.sent[path] < 20 << 20) == supports_ranges
    full_scan = ok("inspect", "nvidia-cudnn-cu12", "--full")
    assert partial_scan["sass"] == full_scan["sass"] == ["sm_75", "sm_80", "sm_90a"]
    assert [(f["incidental"], f["complete"]) for f in (partial_scan, full_scan)] == [
        ([], False),
        (["sm_50"], True),
    ]


@pytest.mark.slow
def test_large_binary_is_not_loaded_into_memory():
    with zipfile.ZipFile(wheel := f"fast-1-{LINUX}.whl", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("fast/core.so", create_elf_library(bytes(100 << 20), MULTI_ARCH_FATBIN))
    accelpick.inspect(wheel)  # The first call also imports modules and loads the wheel index.
    tracemalloc.start()
    inspection = accelpick.inspect(wheel)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert inspection.sass
    assert peak < 20 << 20


def _create_wheel_with_declared_size(size, **changes):
    """Return a wheel whose central directory declares `size` for its library."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("fast/core.so", create_elf_library(MULTI_ARCH_FATBIN))
        archive.writestr("fast/__init__.py", "")
        for key, value in {"file_size": size, **changes}.items():
            setattr(archive.filelist[0], key, value)
    return buffer.getvalue()


def _create_wheel_with_library(data):
    return packages.create_wheel("fast", "1", files={"fast/core.so": data})[1]


VALID_WHEEL, LIBRARY_SIZE = (
    _create_wheel_with_library(create_elf_library(MULTI_ARCH_FATBIN)),
    len(create_elf_library(MULTI_ARCH_FATBIN)),
)
INVALID_WHEELS = {
    "empty": (b"", "truncated"),
    "html": (b"<html>Not found</html>", "is not a wheel"),
    "cut": (VALID_WHEEL[:-40], "truncated"),
    "flipped": (
        VALID_WHEEL.replace(MULTI_ARCH_FATBIN[-30:], MULTI_ARCH_FATBIN[-30:-1] + b"x"),
        "CRC",
    ),
    "bomb": (_create_wheel_with_declared_size(3 << 30), "too large"),
    "huge": (_create_wheel_with_declared_size(1 << 40), "too large"),
    "short": (_create_wheel_with_declared_size(LIBRARY_SIZE + 1000), "shorter|CRC"),
    "encrypted": (_create_wheel_with_declared_size(LIBRARY_SIZE, flag_bits=1), "encrypted"),
    "lzma": (_create_wheel_with_declared_size(LIBRARY_SIZE, compress_type=14), "packed in a way"),
    "cut code": (
        _create_wheel_with_library(create_elf_library(MULTI_ARCH_FATBIN[:-8])),
        "core.so is truncated",
    ),
    "cut elf": (
        _create_wheel_with_library(Path(sys.executable).resolve().read_bytes()[:3000]),
        "truncated",
    ),
    "cut dll": (
        _create_wheel_with_library(b"MZ" + bytes(58) + struct.pack("<I", 1 << 20)),
        "damaged",
    ),
    "noise": (_create_wheel_with_library(b"noise" * 100), "not a compiled file"),
}


@pytest.mark.parametrize("kind", INVALID_WHEELS)
@pytest.mark.parametrize("is_remote", [False, True])
def test_corrupt_or_oversized_file_is_rejected(cli, index, kind, is_remote):
    data, expected_messages = INVALID_WHEELS[kind]
    name = f"fast-1-{LINUX}.whl"
    Path(name).write_bytes(data)
    index.files[f"/{name}"] = data
    result = cli("inspect", f"{index.root}/{name}" if is_remote else name, "--json")
    message = result.json["error"]["message"]
    assert (result.status, name in message) == (2, True)
    assert is_remote or any(fragment in message for fragment in expected_messages.split("|"))


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        ("missing-1-py3-none-any.whl", "does not exist"),
        ("notes.txt", "not a compiled file"),
        ("cupy", "name a flavour"),
        ("nosuch", "no package named"),
        ("source", "has no wheel"),
    ],
)
def test_argument_without_a_wheel_is_an_input_error(cli, index, requirement, message):
    Path("notes.txt").write_text("text")
    index.add_sdist("source", "1")
    result = cli("inspect", requirement)
    assert (result.status, message in result.err) == (2, True)


@pytest.mark.pypi
@pytest.mark.parametrize(
    ("request_text", "sass", "library"),
    [
        ("cupy-cuda13x==14.3.0 --platform windows-x86_64", "75 80 86 89 90 100f 120f", None),
        ("jax-cuda12-plugin==0.6.2 --platform linux-aarch64", "50 60 70 80 90 100 120", None),
        ("xformers==0.0.35", "75 80 90a", "libcudart.so.12"),
        ("onnxruntime-gpu==1.32.0 --platform windows-x86_64", "75 80 86 89 120a", "cudnn64_9.dll"),
    ],
)
def test_real_wheels_have_the_expected_targets(ok, request_text, sass, library):
    inspection = ok("inspect", *request_text.split(), "--python-version", "3.12")
    assert inspection["sass"] == [f"sm_{target}" for target in sass.split()]
    assert not library or library in inspection["libraries"]


def test_pick_does_not_import_the_binary_scanner():
    code = "import sys, accelpick; accelpick.pick(['torch']); print(*sys.modules)"
    loaded_modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout
    assert "accelpick.resolution.factory" in loaded_modules
    assert "accelpick.binaries" not in loaded_modules
