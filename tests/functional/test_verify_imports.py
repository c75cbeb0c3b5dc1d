"""`verify` imports each package that has GPU code, and classifies a failure to load it."""

import subprocess
import sys
import zipfile
from io import BytesIO
from pathlib import Path

import packages
import pytest
from compiled import LINUX, create_elf_library, create_fatbin, create_linked_library
from helpers import H100, HOST_TAG, NO_GPU, V100, on_linux_x86

from accelpick.installation import import_checks
from accelpick.installation.import_check_data import create_load_failure_patterns

pytestmark = on_linux_x86
MISSING = "{}: cannot open shared object file: No such file or directory"
RULES = """
[projects.fast]
role = "scanned"
check = "import fast; expect(1, 1); ran_on(backend)"
"""


@pytest.fixture
def add_package():
    """Return a function that unpacks a package with code for sm_90 into a new environment."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)

    def unpack_package(name, source="", has_gpu_code=True):
        library = create_elf_library(create_fatbin("90") if has_gpu_code else b"")
        files = {f"{name}/__init__.py": source, f"{name}/libkernels.so": library}
        _, content = packages.create_wheel(name, "1", tag=HOST_TAG, files=files)
        zipfile.ZipFile(BytesIO(content)).extractall(next(Path("env").glob("lib/*/site-packages")))

    return unpack_package


def test_unknown_packages_with_gpu_code_are_imported(add_package, cli):
    add_package("broken", f"raise ImportError({MISSING.format('libcublas.so.12')!r})")
    add_package("driver", f"raise ImportError({MISSING.format('libcuda.so.1')!r})")
    add_package("good")
    add_package("plain", "raise ImportError", has_gpu_code=False)
    result = cli("verify", "--venv", "env", *H100, "--json")
    assert [(c["name"], c["status"], c["cause"]) for c in result.json["checks"]] == [
        ("broken", "failed", "missing-library"),
        ("driver", "not run", None),
        ("good", "ok", None),
    ]
    assert (result.status, result.json["checks"][2]["message"]) == (1, "imported good")


@pytest.mark.slow
def test_script_imports_packages_with_gpu_code_or_a_torch_link(index, ok):
    gpu_library = create_elf_library(create_fatbin("90"))
    torch_library = create_linked_library(needs=["libtorch_cpu.so"])
    index.add("torch", "2.8.0")
    sources = {
        "broken": (gpu_library, f"raise ImportError({MISSING.format('libcublas.so.12')!r})"),
        "driver": (gpu_library, f"raise ImportError({MISSING.format('libcuda.so.1')!r})"),
        "plain": (create_elf_library(), "raise ImportError"),
        "text": (torch_library, "import sys; sys.modules['torch']"),
    }
    for name, (library, source) in sources.items():
        files = {f"{name}/__init__.py": source, f"{name}/libkernels.so": library}
        index.add(name, "1", tag=LINUX, files=files)
    request = (*sources, "torch", *NO_GPU, "--pypi-only")
    ok("bootstrap", *request, "-o", "setup.sh")
    ok("install", *request, "--venv", "env", "--installer", "uv", "--no-verify")
    process = subprocess.run(["sh", "setup.sh", "--venv", "env"], capture_output=True, text=True)
    results = [line.split(": ")[:2] for line in process.stdout.splitlines()[-3:]]
    assert (process.returncode, results) == (
        1,
        [["broken 1", "failed"], ["driver 1", "not run"], ["text 1", "imported text"]],
    )


def test_scanned_project_is_checked_on_the_gpu_only_if_it_can_use_it(add_package, cli):
    Path("rules/families").mkdir(parents=True)
    Path("rules/families/fast.toml").write_text(RULES)
    add_package("fast")
    for flags, expected in [
        (H100, "which is not here; imported fast"),
        ((*H100, "--backend", "fast=cpu"), "ran a kernel on cpu"),
        (V100, "ran a kernel on cpu"),
        (NO_GPU, "ran a kernel on cpu"),
    ]:
        result = cli("verify", "--venv", "env", "--wheel-index", "rules", *flags)
        assert (result.status, result.out.strip().endswith(expected)) == (0, True), result


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (MISSING.format("libGL.so.1"), "missing-library"),
        ("Library libcublas.so.12 is not found or cannot be loaded", "missing-library"),
        (f"{MISSING.format('libx.so')}\nCould not load this library: a.so", "missing-library"),
        ("Error loading shared library libzq.so.4: No such file", "missing-library"),
        ("Library not loaded: /Library/Frameworks/Zq.framework/Zq", "missing-library"),
        ("Library not loaded: '@rpath/libc10.dylib'", "torch-extension-mismatch"),
        ("Could not find module 'zq.dll' (or one of its dependencies)", "missing-library"),
        (MISSING.format("libtorch_cuda.so"), "torch-extension-mismatch"),
        (
            "a.so: undefined symbol: _ZN5torch3jit17parseSchemaOrNameERKSs",
            "torch-extension-mismatch",
        ),
        ("cannot import name 'X' from 'torch.nn.functional'", "torch-extension-mismatch"),
        ("libstdc++.so.6: version `GLIBCXX_3.4.32' not found", "old-libstdcxx"),
        ("ValueError: numpy.dtype size changed", "numpy-abi"),
        ("cannot import name 'X' from 'torchvision'", None),
    ],
)
def test_load_failure_is_classified_by_its_message(wheel_index, output, cause):
    patterns = create_load_failure_patterns(wheel_index)
    assert import_checks.classify_load_failure(output, patterns) == cause


def test_modules_are_the_named_package_and_those_with_binaries():
    paths = [
        *("my_lib/__init__.py", "my_lib/sub/__init__.py", "tests/__init__.py", "other.py"),
        *("scan_cuda.cpython-312-x86_64-linux-gnu.so", "my_lib.libs/libx-1a.so.1", "libplain.so"),
        *("space/inner/__init__.py", "space/inner/lib/liby.so", "../../bin/tool.py"),
    ]
    modules = import_checks.list_modules_to_import("my-lib", paths)
    assert modules == ["my_lib", "scan_cuda", "space.inner"]
