"""The requirements that the scanner reads from a package's libraries."""

import io
import zipfile

import pytest
from compiled import create_fatbin, create_linked_library, create_windows_library
from packages import create_wheel

from accelpick.binaries.errors import InvalidBinaryError
from accelpick.binaries.members import list_archive_members
from accelpick.binaries.wheel_scanner import scan_package
from accelpick.models.symbols import decode_symbols, hash_symbols
from accelpick.models.wheel_scan import WheelScan


@pytest.fixture
def scan(wheel_index):
    def scan_files(files, **options):
        _, content = create_wheel("kernels", "1.0", files=files)
        members = list_archive_members(zipfile.ZipFile(io.BytesIO(content)))
        result = scan_package(members, "kernels", wheel_index, **options)
        assert WheelScan.from_json(result.to_json()) == result
        return result

    return scan_files


def list_symbol_sets(result):
    return [set(map(decode_symbols, alternatives)) for alternatives in result.framework_symbols]


def test_elf_library_gives_every_requirement(scan):
    library = create_linked_library(
        create_fatbin("75 80 90", "90", isa=(9, 0)),
        needs=["libc.so.6", "libcufft.so.12", "libgomp.so.1", "libown.so", "libc10.so"],
        imports=["_ZN3c105ErrorE", "_ZN2at3ownEv", "malloc", "nvrtcGetPTX"],
        strings=["libcublas.so.13", "libz.so.1", "numpy.core.multiarray", "_ARRAY_API"],
        versions=["GLIBC_2.34", "GLIBC_2.4", "GLIBCXX_3.4.30", "GLIBCXX_3.4.9"],
        x86_level=3,
    )
    own_library = create_linked_library(exports=["_ZN2at3ownEv"])
    result = scan({"k/_C.so": library, "k/libown.so": own_library})
    assert list_symbol_sets(result) == [{hash_symbols([b"_ZN3c105ErrorE"])}]
    assert result.to_json() | {"symbols": None} == {
        "code": [{"sass": "75 80 90", "ptx": "90", "ptx_isa": "9.0", "cuda": "13.0"}],
        "links": "libc10.so libcufft.so.12 libgomp.so.1",
        "dlopens": "libcublas.so.13",
        "framework": "torch",
        "glibc": "2.34",
        "libstdcxx": "3.4.30",
        "cpu": "x86_64_v3",
        "numpy_1": True,
        "emits_ptx": True,
        "symbols": None,
    }


def test_windows_library_gives_its_imports_and_named_libraries(scan):
    library = create_windows_library(
        create_fatbin("70 80 90", "90"),
        imports=[
            ("c10.dll", "?f@c10@@YAXXZ"),
            ("cudart64_12.dll", "cudaFree"),
            ("KERNEL32.dll", "f"),
        ],
        strings=["cublas64_12.dll"],
    )
    result = scan({"k/_C.pyd": library})
    assert result.linked_libraries == ("c10.dll", "cudart64_12.dll")
    assert result.dlopened_libraries == ("cublas64_12.dll",)
    assert list_symbol_sets(result) == [{hash_symbols([b"?f@c10@@YAXXZ"])}]
    assert result.gpu_code[0].sass == "70 80 90"


def test_numpy_2_extension_and_cubin_compiler_require_nothing(scan):
    library = create_linked_library(
        imports=["nvrtcGetPTX", "nvrtcGetCUBIN"],
        strings=["numpy._core._multiarray_umath", "numpy.core._multiarray_umath", "_ARRAY_API"],
    )
    assert scan({"k/_C.so": library}) == WheelScan()


def test_libraries_for_each_gpu_add_to_the_main_targets(scan):
    result = scan(
        {
            "k/flash.so": create_linked_library(create_fatbin("80 86 90a") * 20),
            "k/sm90/ops.so": create_linked_library(create_fatbin("80 89 90")),
            "k/sm100/ops.so": create_linked_library(create_fatbin("90 100a 120a")),
        }
    )
    assert result.gpu_code[0].sass == "80 86 89 90 90a 100a 120a"


def test_only_one_of_several_alternatives_has_to_load(scan):
    def create_alternative(major, isa, symbol):
        needs = [f"libcudart.so.{major}", "libc10.so", "libnccl.so.2"]
        return create_linked_library(create_fatbin("80", "80", isa), needs, [symbol])

    result = scan(
        {
            "k/ops_cuda12.so": create_alternative(12, (8, 4), "_ZN2at3oldEv"),
            "k/ops_cuda13.so": create_alternative(13, (9, 0), "_ZN2at3newEv"),
        }
    )
    assert (result.linked_libraries, result.gpu_code[0].cuda) == (("libc10.so",), "12.4")
    expected = {hash_symbols([b"_ZN2at3oldEv"]), hash_symbols([b"_ZN2at3newEv"])}
    assert list_symbol_sets(result) == [expected]


def test_bundled_cudnn_needs_its_wheel_unless_it_is_complete(scan):
    files = {"k.libs/libcudnn-74a4c495.so.9.1.0": create_linked_library()}
    assert scan(files).dlopened_libraries == ("libcudnn.so.9",)
    files["k.libs/libcudnn_ops.so.9"] = create_linked_library()
    assert scan(files).dlopened_libraries == ()


def test_progress_is_reported_within_one_library(scan):
    fractions = []
    scan({"k/_C.so": create_linked_library(create_fatbin("80") * 4)}, on_progress=fractions.append)
    assert len(set(fractions)) == 5
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


def test_truncated_library_is_an_error(scan):
    with pytest.raises(InvalidBinaryError, match=r"k/_C\.so is"):
        scan({"k/_C.so": create_linked_library(needs=["libc10.so"])[:-100]})


@pytest.mark.parametrize(("count", "expected"), [(10, "80 90 100 120"), (1, "80 100 120")])
def test_generation_that_is_compiled_apart_counts_if_it_has_many_kernels(scan, count, expected):
    code = create_fatbin("80 100 120") * 8 + create_fatbin("90") * count
    assert scan({"k/_C.so": create_linked_library(code)}).gpu_code[0].sass == expected


def test_numbered_modules_are_not_alternatives_and_cpu_specific_ones_are_optional(scan):
    result = scan(
        {
            "k/conv2d.so": create_linked_library(needs=["libcublas.so.12"]),
            "k/conv3d.so": create_linked_library(needs=["libcufft.so.11"]),
            "k/_avx512.so": create_linked_library(x86_level=4),
        }
    )
    assert (result.linked_libraries, result.cpu) == (("libcublas.so.12", "libcufft.so.11"), None)
