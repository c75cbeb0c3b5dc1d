"""The simulation of the dynamic loader agrees with the real one."""

import random
import subprocess
import sys
from pathlib import Path

import pytest
from compiled import compile_library
from helpers import on_linux_x86

from accelpick.binaries.dynamic import read_elf_library
from accelpick.environment.library_search import LibrarySearch
from accelpick.environment.loader_simulation import LoaderSimulation

pytestmark = on_linux_x86
RPATH = "-Wl,--disable-new-dtags,-rpath,"
RUNPATH = "-Wl,--enable-new-dtags,-rpath,"
LEAF = "libleaf.so.1"
# It prints the path of each copy of LEAF that is mapped after loading its argument.
LOAD_SCRIPT = f"""
import ctypes, sys
ctypes.CDLL(sys.argv[1])
print(*{{line.split()[-1] for line in open("/proc/self/maps") if "{LEAF}" in line}})
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Return a directory with several copies of LEAF, and the libraries that link it."""
    root = tmp_path_factory.mktemp("libraries")
    for directory, version in (("old", "LEAF_1"), ("own", "LEAF_2")):
        (root / "versions").write_text(f"{version} {{ leaf; }};")
        flags = (f"-Wl,-soname,{LEAF}", f"-Wl,--version-script,{root}/versions")
        content = compile_library(root / directory / LEAF, "int leaf;", *flags)
    # The machine field of the second copy is that of aarch64.
    for directory, copy in (("other", content), ("arm", content[:18] + b"\xb7" + content[19:])):
        (root / directory).mkdir()
        (root / directory / LEAF).write_bytes(copy)
    user_source = "extern int leaf; int *use = &leaf;"
    leaf = root / "own" / LEAF
    compile_library(root / "rpath.so", user_source, leaf, f"{RPATH}${{ORIGIN}}/own")
    compile_library(root / "runpath.so", user_source, leaf, f"{RUNPATH}$ORIGIN/own")
    middle = root / "own/libmiddle.so"
    compile_library(middle, user_source, leaf, "-Wl,-soname,libmiddle.so")
    compile_library(root / "indirect_rpath.so", "", middle, f"{RPATH}$ORIGIN/own")
    compile_library(root / "indirect_runpath.so", "", middle, f"{RUNPATH}$ORIGIN/own")
    compile_library(root / "both_runpath.so", "", middle, leaf, f"{RUNPATH}$ORIGIN/own")
    return root


def simulate_load(path):
    """Return the directory of the LEAF that loading `path` binds, or None if it fails."""
    simulation = LoaderSimulation(LibrarySearch(sys.executable))
    closure = simulation.create_process().load_library(read_elf_library(str(path))).list_closure()
    if any(loaded.failures for loaded in closure):
        return None
    (leaf,) = (loaded.library for loaded in closure if loaded.library.soname == LEAF)
    return Path(leaf.path).parent.name


@pytest.mark.parametrize(
    ("filename", "variables", "expected_directory"),
    [
        ("rpath.so", {"LD_LIBRARY_PATH": "other"}, "own"),
        ("rpath.so", {"LD_PRELOAD": f"other/{LEAF}"}, "other"),
        ("runpath.so", {"LD_LIBRARY_PATH": "other"}, "other"),
        ("runpath.so", {"LD_LIBRARY_PATH": "arm"}, "own"),
        ("runpath.so", {"LD_LIBRARY_PATH": "old"}, None),
        ("indirect_rpath.so", {"LD_LIBRARY_PATH": "other"}, "own"),
        ("indirect_runpath.so", {}, None),
        ("both_runpath.so", {}, "own"),
    ],
)
def test_simulation_selects_the_same_copy_as_the_loader(
    root, monkeypatch, filename, variables, expected_directory
):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(root / value))
    command = [sys.executable, "-IS", "-c", LOAD_SCRIPT, root / filename]
    output = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    real_directory = Path(output).parent.name or None
    assert (simulate_load(root / filename), real_directory) == (expected_directory,) * 2


def test_rpath_of_the_interpreter_applies_only_without_a_runpath(root):
    compile_library("python", "", f"{RPATH}{root}/other")
    process = LoaderSimulation(LibrarySearch("python")).create_process()
    directories = []
    for filename in ("own/libmiddle.so", "runpath.so"):
        loaded = process.create_child().load_library(read_elf_library(str(root / filename)))
        directories.append(Path(loaded.dependencies[LEAF].library.path).parent.name)
    assert directories == ["other", "own"]


def test_corrupt_library_raises_no_exception(root):
    content = (root / "runpath.so").read_bytes()
    generator = random.Random(0)
    needed_libraries = set()
    for _ in range(300):
        corrupt_content = bytearray(content)
        for _ in range(generator.randrange(200)):
            corrupt_content[generator.randrange(len(content))] = generator.choice([1, 127, 255])
        Path("corrupt.so").write_bytes(corrupt_content[: generator.choice([0, 5, 70, None, None])])
        library = read_elf_library("corrupt.so")
        assert not library.requires_numpy_1
        library.read_symbols("leaf")
        needed_libraries.add(LEAF in library.needed_libraries)
    assert needed_libraries == {True, False}
