import io
import re
import shutil
import subprocess
import sysconfig
from contextlib import suppress
from pathlib import Path

import pytest
from compiled import create_elf_library, create_fatbin, create_offload_bundle
from hypothesis import given, settings
from hypothesis import strategies as st

import accelpick
from accelpick.binaries.errors import InvalidBinaryError
from accelpick.binaries.fatbin import CHUNK_SIZE, iter_containers
from accelpick.binaries.members import list_directory_members
from accelpick.binaries.scanner import scan_binaries
from accelpick.wheel_index.default import get_default_wheel_index

CUOBJDUMP = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin/cuobjdump")
targets = st.sets(st.builds("{}{}".format, st.integers(30, 130), st.sampled_from(["", "a", "f"])))
VALID_LIBRARY = create_elf_library(
    create_fatbin("75 80 90a", "90"),
    b"text",
    create_offload_bundle("942"),
    create_offload_bundle("90a", 1),
    create_fatbin("80"),
)


def scan_containers(data):
    return list(iter_containers(io.BytesIO(data), len(data)))


@given(st.lists(st.tuples(targets.filter(bool), targets, st.binary(max_size=40)), max_size=4))
def test_fatbin_targets_round_trip(parts):
    data = b"".join(create_fatbin(" ".join(sass), " ".join(ptx)) + gap for sass, ptx, gap in parts)
    assert [(c.sass, c.ptx) for c in scan_containers(data)] == [part[:2] for part in parts]


@pytest.mark.parametrize("offset", range(CHUNK_SIZE - 26, CHUNK_SIZE + 2, 3))
def test_header_that_spans_two_chunks_is_found_once(offset):
    assert [c.sass for c in scan_containers(b"x" * offset + create_fatbin("80"))] == [{"80"}]
    assert [c.gfx for c in scan_containers(b"x" * offset + create_offload_bundle("942"))] == [
        {"942"}
    ]


@pytest.mark.parametrize("compression_method", [None, 0, 1])
def test_amd_bundle_is_read_with_and_without_compression(compression_method):
    (container,) = scan_containers(
        b"x" + create_offload_bundle("90a:xnack- 1100 11-generic", compression_method)
    )
    assert container.gfx == {"90a", "1100", "11-generic"}


def test_magic_bytes_in_other_data_or_in_a_payload_are_ignored():
    assert (
        scan_containers(
            create_fatbin("80")[:8] + b"\xff" * 200 + b"CCOB\0\0__CLANG_OFFLOAD_BUNDLE__\0"
        )
        == []
    )
    assert [c.sass for c in scan_containers(create_fatbin("80", payload=create_fatbin("50")))] == [
        {"80"}
    ]


def test_truncated_container_is_rejected():
    data = create_fatbin("75 80", "90")
    for length in range(16 + 48, len(data)):
        with pytest.raises(InvalidBinaryError, match="truncated"):
            scan_containers(data[:length])


def test_container_size_mismatch_is_rejected():
    data = bytearray(create_fatbin("75 80") + b"\0" * 100)
    data[8] += 8
    with pytest.raises(InvalidBinaryError, match="damaged"):
        scan_containers(bytes(data))


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.integers(0, len(VALID_LIBRARY) - 1), st.binary(min_size=1, max_size=8)),
        max_size=6,
    ),
    st.integers(1, len(VALID_LIBRARY)),
)
def test_corrupt_binary_is_scanned_or_raises_invalid_binary_error(
    tmp_path_factory, changes, length
):
    data, directory = bytearray(VALID_LIBRARY), tmp_path_factory.getbasetemp()
    for offset, replacement in changes:
        data[offset : offset + len(replacement)] = replacement
    (directory / "fuzzed.so").write_bytes(data[:length] if length % 2 else data)
    with suppress(InvalidBinaryError):
        binary_infos = scan_binaries(
            list_directory_members(directory, ["fuzzed.so"]),
            "",
            {},
            wheel_index=get_default_wheel_index(),
        ).binary_infos
        assert re.fullmatch(r"[\daf ]*", "".join(info.sass + info.ptx for info in binary_infos))


@pytest.mark.skipif(
    not (shutil.which("nvcc") and CUOBJDUMP.exists()), reason="needs nvcc and cuobjdump"
)
@pytest.mark.parametrize(
    "flags",
    [
        "-gencode arch=compute_80,code=sm_80",
        "-gencode arch=compute_86,code=compute_86",
        "-gencode arch=compute_75,code=[sm_75,sm_89,compute_75] -gencode arch=compute_90a,code=sm_90a -Xfatbin -compress-all",
        "-gencode arch=compute_100f,code=[sm_100f,compute_100f] -gencode arch=compute_120a,code=sm_120a -cudart shared",
        "-rdc=true -gencode arch=compute_87,code=sm_87 -gencode arch=compute_90,code=[sm_90,compute_90]",
    ],
)
@pytest.mark.slow
def test_scan_of_nvcc_output_matches_cuobjdump(flags):
    Path("k.cu").write_text("__global__ void k(float *x) { *x = 1; }\nvoid f() { k<<<1, 1>>>(0); }")
    command = ["nvcc", "-shared", "-Xcompiler", "-fPIC", "k.cu", "-o", "k.so", *flags.split()]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("this nvcc lacks one of the targets")
    dump = subprocess.run([CUOBJDUMP, "-all", "k.so"], capture_output=True, text=True).stdout
    pairs = re.findall(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", dump)
    inspection = accelpick.inspect("k.so")
    scanned_targets = {("elf", t[3:]) for t in inspection.sass} | {
        ("ptx", t[8:]) for t in inspection.ptx
    }
    assert pairs
    assert (scanned_targets, inspection.incidental) == (set(pairs), [])
    release = subprocess.run(["nvcc", "--version"], capture_output=True, text=True).stdout
    assert f"release {inspection.cuda}," in release
    assert any("cudart" in name for name in inspection.libraries) == ("shared" in flags)
