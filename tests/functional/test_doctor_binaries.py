"""`doctor` diagnoses any package from its binaries, whether installed or listed."""

import os
import sys
import sysconfig
from pathlib import Path
from venv import EnvBuilder

import pytest
from compiled import LINUX, compile_library, create_fatbin, create_linked_library
from helpers import H100, NO_GPU, V100, on_linux_x86

pytestmark = on_linux_x86
SITE = Path("env/lib/python{}.{}/site-packages".format(*sys.version_info))
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
NUMPY_1_STRINGS = ["_ARRAY_API", "numpy.core.multiarray"]
TORCH_SYMBOL = "aoti_torch_dtype_int8"


def create_module(name, **options):
    """Return the content of an extension module `name` that only has the headers of one."""
    return create_linked_library(exports=[f"PyInit_{name}"], **options)


def add_package(name, files, version="1.0", requires=()):
    """Write `files` and a dist-info directory into the environment, which is created first."""
    if not SITE.exists():
        EnvBuilder(symlinks=True).create("env")
    dist_info = f"{name.replace('-', '_')}-{version}.dist-info"
    headers = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    files = files | {
        f"{dist_info}/METADATA": "\n".join(headers),
        f"{dist_info}/WHEEL": f"Tag: {LINUX}",
        f"{dist_info}/RECORD": "".join(f"{path},,\n" for path in files),
    }
    for path, content in files.items():
        (SITE / path).parent.mkdir(parents=True, exist_ok=True)
        (SITE / path).write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.fixture
def diagnose(cli, monkeypatch):
    """Return a function that returns the cause and the package of each finding, and the JSON."""
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)

    def run_doctor(*arguments):
        diagnosis = cli("doctor", *arguments, "--json").json
        return {(item["cause"], item["packages"][0]) for item in diagnosis["findings"]}, diagnosis

    return run_doctor


@pytest.fixture
def diagnose_statically(diagnose):
    return lambda *flags: diagnose("--venv", "env", "--no-verify", "--offline", *(flags or NO_GPU))


def test_missing_library_is_a_finding_unless_only_a_plugin_needs_it(diagnose_statically):
    def create_needy_module(name, library="libabsent.so.1"):
        return create_module(name, needs=[library])

    add_package("broken", {f"broken/_core{SUFFIX}": create_needy_module("_core")})
    add_package(
        "pools",
        {"pools/tbb.abi3.so": create_needy_module("tbb"), "pools/omp.so": create_module("omp")},
    )
    needy_library = create_linked_library(needs=["libabsent.so.1"])
    add_package("gui", {"gui/_gui.so": create_module("_gui"), "gui/plugins/x.so": needy_library})
    add_package("video", {"video/lib4.so": create_linked_library(), "video/lib5.so": needy_library})
    add_package("gpu", {"gpu/_gpu.so": create_needy_module("_gpu", "libnvcuvid.so.1")})
    add_package("stale", {"stale/_a.cpython-36m-x86_64-linux-gnu.so": create_needy_module("_a")})
    mpi_modules = {"mpich": create_needy_module("MPI"), "openmpi": create_module("MPI")}
    add_package("mpi", {f"mpi/MPI.{abi}{SUFFIX}": item for abi, item in mpi_modules.items()})
    add_package("unused", {"unused/__init__.py": "", "unused/libtrees.so": needy_library})
    add_package(
        "used", {"used/__init__.py": "CDLL('libtrees.so')", "used/libtrees.so": needy_library}
    )
    findings, diagnosis = diagnose_statically()
    assert findings == {("missing-library", "broken"), ("missing-library", "used")}
    assert diagnosis["findings"][0]["evidence"] == [f"_core{SUFFIX} needs libabsent.so.1"]
    assert "libabsent" not in str(diagnosis["notes"])


def test_editable_package_is_examined(diagnose_statically):
    direct_url = (
        f'{{"url": "{Path("project").absolute().as_uri()}", "dir_info": {{"editable": true}}}}'
    )
    add_package("ops", {"ops-1.0.dist-info/direct_url.json": direct_url})
    Path("project/src/ops").mkdir(parents=True)
    Path("project/src/ops/_C.so").write_bytes(create_module("_C", needs=["libabsent.so.1"]))
    assert diagnose_statically()[0] == {("missing-library", "ops")}


def test_import_confirms_or_refutes_a_doubt(diagnose):
    compile_library("lib/libhelper.so", "", "-Wl,-soname,libhelper.so")
    needy_library = compile_library("libneedy.so", "", "lib/libhelper.so")
    load_code = "import ctypes; ctypes.CDLL(__path__[0] + '/libneedy.so')"
    preload_code = f"import ctypes; ctypes.CDLL({os.path.abspath('lib/libhelper.so')!r})"
    for name, code in (("eager", load_code), ("lazy", "")):
        files = {"__init__.py": code, "libneedy.so": needy_library, "_a.so": create_module("_a")}
        add_package(name, {f"{name}/{path}": content for path, content in files.items()})
    optional_module = compile_library("speech.so", "int PyInit_speech;", "lib/libhelper.so")
    add_package("addons", {"qt/speech.abi3.so": optional_module, "qt/x.so": create_module("x")})
    code = f"{preload_code}\n{load_code}"
    add_package("careful", {"careful/__init__.py": code, "careful/libneedy.so": needy_library})
    arguments = ("--venv", "env", "--offline", *NO_GPU)
    assert diagnose(*arguments, "--no-verify")[0] == {("missing-library", "careful")}
    findings, diagnosis = diagnose(*arguments)
    assert findings == {("missing-library", "eager")}
    assert "the import of eager: OSError: libhelper.so" in diagnosis["findings"][0]["evidence"][-1]


def test_symbol_version_is_checked_against_the_copy_that_would_be_loaded(
    diagnose_statically, monkeypatch
):
    for directory, version in (("old", "GLIBCXX_3.4.20"), ("new", "GLIBCXX_3.4.21")):
        Path("versions").write_text(f"{version} {{ x; }};")
        flags = ("-Wl,-soname,libstdc++.so.6", "-Wl,--version-script,versions")
        compile_library(f"{directory}/libstdc++.so.6", "int x;", *flags)
    source = "extern int x; int PyInit_fft(void) { return x; }"
    module = compile_library("fft.so", source, "new/libstdc++.so.6", f"-Wl,-rpath,{Path.cwd()}/new")
    add_package("science", {"science/fft.so": module, "science/io.so": create_module("io")})
    assert diagnose_statically()[0] == set()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path("old").absolute()))
    findings, diagnosis = diagnose_statically()
    assert findings == {("old-libstdcxx", "science")}
    assert diagnosis["findings"][0]["fix"] == ["unset LD_LIBRARY_PATH"]


def test_numpy_abi_torch_symbols_and_cpu_baseline_are_checked(diagnose_statically):
    add_package("numpy", {}, "2.1.0")
    for name, strings in (("old", NUMPY_1_STRINGS), ("new", [*NUMPY_1_STRINGS, "numpy._core"])):
        add_package(name, {f"{name}/_a.so": create_module("_a", strings=strings)})
    torch_library = create_linked_library(exports=[TORCH_SYMBOL])
    add_package("torch", {"torch/lib/libtorch_cpu.so": torch_library}, "2.8.0+cpu")
    for name, library, symbol in (
        ("matching", "libtorch_cpu.so", TORCH_SYMBOL),
        ("shim", "libtorch_cpu.so", "aoti_torch_dtype_float4"),
        ("cuda", "libtorch_cuda.so", TORCH_SYMBOL),
    ):
        content = create_linked_library(needs=[library], imports=[symbol])
        add_package(name, {f"{name}/libops.so": content})
    add_package("fast", {"fast/_a.so": create_module("_a", x86_level=4)})
    add_package("dispatch", {"dispatch/a_avx512.so": create_module("a_avx512", x86_level=4)})
    assert diagnose_statically(*NO_GPU, "--cpu", "x86_64_v3")[0] == {
        ("numpy-abi", "old"),
        ("torch-extension-mismatch", "shim"),
        ("torch-extension-mismatch", "cuda"),
        ("cpu-isa", "fast"),
    }


def test_gpu_code_of_an_unknown_package_is_checked(diagnose_statically):
    add_package("kernels", {"kernels/_C.so": create_module("_C", code=create_fatbin("80 86 90"))})
    assert diagnose_statically(*V100)[0] == {("gpu-too-old", "kernels")}
    assert diagnose_statically(*H100)[0] == set()
    # `install` leaves such a dependency on the CPU.
    add_package("app", {}, requires=["kernels"])
    findings, diagnosis = diagnose_statically(*V100)
    assert (findings, "kernels 1.0 has code for" in str(diagnosis["notes"])) == (set(), True)


@pytest.mark.wheel_index("bundled")
def test_library_that_is_loaded_by_name_is_looked_up(diagnose_statically, monkeypatch):
    monkeypatch.setattr(
        "accelpick.environment.library_search.capture_command_output", lambda *_: ""
    )
    module = create_module(
        "_ext", code=create_fatbin("70 80 90", "90"), strings=["libcublas.so.12"]
    )
    add_package("ctranslate2", {"ctranslate2/_ext.so": module}, "4.999")
    assert diagnose_statically(*NO_GPU)[0] == set()
    assert diagnose_statically(*H100)[0] == {("missing-library", "ctranslate2")}
    add_package("other", {"other/libcublas.so.13": create_linked_library()})
    assert diagnose_statically(*H100)[0] == {("cuda-major-mismatch", "ctranslate2")}
    Path("cuda").mkdir()
    Path("cuda/libcublas.so.12").write_bytes(create_linked_library())
    monkeypatch.setenv("LD_LIBRARY_PATH", "cuda")
    assert diagnose_statically(*H100)[0] == set()


@pytest.fixture
def diagnose_list(diagnose):
    def run_doctor(packages, *arguments):
        Path("freeze.txt").write_text(packages.replace(" ", "\n"))
        return diagnose("--installed", "freeze.txt", "--python-version", "3.11", *arguments)

    return run_doctor


@pytest.mark.wheel_index("bundled")
@pytest.mark.parametrize(
    ("packages", "flags", "expected_cause"),
    [
        ("torchtext==0.18.0 torch==2.9.1", H100, "torch-extension-mismatch"),
        ("torchtext==0.18.0 torch==2.3.1", H100, None),
        ("bitsandbytes==0.45.5 torch==2.8.0+cu129", H100, "torch-extension-mismatch"),
        ("bitsandbytes==0.47.0 torch==2.8.0+cu129", H100, None),
        ("polars-runtime-32==1.36.1", (*NO_GPU, "--cpu", "sandybridge"), "cpu-isa"),
        (
            "polars-runtime-32==1.36.1 polars-runtime-compat==1.36.1",
            (*NO_GPU, "--cpu", "sandybridge"),
            None,
        ),
    ],
)
def test_listed_release_is_checked_by_bundled_data(diagnose_list, packages, flags, expected_cause):
    findings, _ = diagnose_list(packages, "--offline", *flags)
    assert findings == ({(expected_cause, packages.partition("=")[0])} if expected_cause else set())


def test_listed_release_is_scanned_on_the_configured_index(index, diagnose_list):
    files = {"masks/_mask.so": create_module("_mask", strings=NUMPY_1_STRINGS)}
    index.add("masks", "1.0", ["numpy"], LINUX, files, sidecar=True)
    packages = "numpy==2.1.0 masks==1.0 private@https://example.invalid/private-1-py3-none-any.whl"
    findings, diagnosis = diagnose_list(packages, *NO_GPU, "--offline")
    assert (findings, index.requests) == (set(), [])
    assert "any binaries of masks were not checked: the network is not used" in diagnosis["notes"]
    assert diagnose_list(packages, *NO_GPU)[0] == {("numpy-abi", "masks")}
    assert "private" not in str(index.requests)


def test_network_failure_is_a_note(diagnose_list, monkeypatch):
    monkeypatch.setattr("accelpick.network.retries.RETRY_DELAYS_SECONDS", ())
    findings, diagnosis = diagnose_list("masks==1.0", *NO_GPU)
    assert (findings, "binaries of masks were not checked" in str(diagnosis["notes"])) == (
        set(),
        True,
    )
