"""The loader hook provides real shared libraries to a real interpreter."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from compiled import compile_library
from helpers import on_linux_x86

from accelpick.installation import loader_libraries
from accelpick.installation.loader_files import (
    LoaderHook,
    has_loader_hooks,
    install_loader_hooks,
    list_hooked_libraries,
)
from accelpick.installation.loader_hook_factory import create_loader_hooks

pytestmark = on_linux_x86
SITE = Path("site")
HOOK = LoaderHook("my-app", ["libdnn.so.9", "libzz.so.1", "libabsent.so.1"])
HOOKED_LIBRARIES = ["dnn/libdnn.so.9", "dnn/libdnn_ops.so.9", "zz/libzz.so.1"]


def add_distribution(name, files):
    """Write `files`, which map paths in SITE to their content, and a RECORD that lists them."""
    record = f"{name}-1.dist-info/RECORD"
    for path, content in (files | {record: "".join(f"{p},,\n" for p in files).encode()}).items():
        (SITE / path).parent.mkdir(parents=True, exist_ok=True)
        (SITE / path).write_bytes(content)
    return SITE / record


def list_loaded_libraries(code, site=SITE):
    """Run `code` with `site`, and return the directory and name of each test library it loads."""
    program = f"import site; site.addsitedir({str(site)!r})\n{code}\nwith open('/proc/self/maps') as file: print(file.read())"
    command = [sys.executable, "-ISBWerror", "-c", program]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    paths = {word for word in process.stdout.split() if word.startswith(os.getcwd())}
    return sorted("/".join(path.split("/")[-2:]) for path in paths)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """Return the content of libraries without a RUNPATH, of which libdnn links libzz."""
    directory = tmp_path_factory.mktemp("libraries")
    links = {"libzz.so.1": [], "libdnn_ops.so.9": [], "libdnn.so.9": [directory / "libzz.so.1"]}
    for name, linked_paths in links.items():
        compile_library(directory / name, "int x;", f"-Wl,-soname,{name}", *linked_paths)
    return {name: (directory / name).read_bytes() for name in links}


@pytest.fixture(autouse=True)
def _install_packages(libraries, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    add_distribution("my_app", {"app/__init__.py": b"", "app/data.txt": b"data"})
    files = {path: libraries[Path(path).name] for path in HOOKED_LIBRARIES}
    for name in ("libdnn_ops.alt.so.9", "libdnnw.so.9"):
        files[f"dnn/{name}"] = libraries["libdnn_ops.so.9"]
    add_distribution("vendor", files)
    install_loader_hooks([HOOK], [SITE])


def test_import_loads_libraries_and_their_components_from_a_moved_directory():
    SITE.rename("moved")
    code = "import app, ctypes; ctypes.CDLL('libdnn.so.9'); ctypes.CDLL('libdnn_ops.so.9')"
    assert list_loaded_libraries(code, "moved") == HOOKED_LIBRARIES


def test_start_up_and_find_spec_load_nothing():
    code = "import importlib.util, sys; assert importlib.util.find_spec('app'); assert 'ctypes' not in sys.modules"
    assert list_loaded_libraries(code) == []


def test_imported_module_keeps_its_loader():
    code = "import app; assert type(app.__loader__).__name__ == type(app.__spec__.loader).__name__ == 'SourceFileLoader'"
    assert list_loaded_libraries(code) == HOOKED_LIBRARIES


def test_library_on_the_library_path_is_not_loaded_again(monkeypatch):
    shutil.copytree(SITE / "dnn", "system")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path("system").absolute()))
    code = "import app, ctypes; ctypes.CDLL('libdnn.so.9')"
    assert list_loaded_libraries(code) == ["system/libdnn.so.9", "zz/libzz.so.1"]


def test_loaded_library_is_not_loaded_again():
    shutil.copytree(SITE / "zz", "system")
    code = "import ctypes; ctypes.CDLL('./system/libzz.so.1'); import app"
    assert list_loaded_libraries(code) == [*HOOKED_LIBRARIES[:2], "system/libzz.so.1"]


def test_library_that_an_upgrade_moved_is_found(libraries):
    shutil.rmtree(SITE / "zz")
    add_distribution("upgraded", {"new/libzz.so.1": libraries["libzz.so.1"]})
    assert list_loaded_libraries("import app") == [*HOOKED_LIBRARIES[:2], "new/libzz.so.1"]


def test_import_succeeds_without_the_module_of_the_hook():
    (SITE / "_accelpick_loader_for_my_app.py").unlink()
    assert list_loaded_libraries("import app") == []


def test_import_succeeds_with_a_removed_and_a_corrupt_library():
    shutil.rmtree(SITE / "zz")
    (SITE / "dnn/libdnn.so.9").write_text("corrupt")
    assert list_loaded_libraries("import app") == ["dnn/libdnn_ops.so.9"]


@pytest.mark.parametrize(
    ("files", "modules", "trigger"),
    [({"space/plugin/__init__.py": b""}, [], "space.plugin"), ({}, ["space.host"], "space.host")],
)
def test_plugin_is_triggered_by_its_module_and_not_by_the_namespace(files, modules, trigger):
    add_distribution("host", {"space/host.py": b""})
    add_distribution("plugin", files)
    install_loader_hooks([LoaderHook("plugin", ["libzz.so.1"], modules)], [SITE])
    code = f"import space, sys; assert 'ctypes' not in sys.modules; import {trigger}\n"
    code += "assert str(sys.meta_path).count('_LibraryFinder') == 1"
    assert list_loaded_libraries(code) == ["zz/libzz.so.1"]


def test_hook_is_recorded_once_and_not_through_a_hard_link():
    record = add_distribution("other", {"other.py": b""})
    os.link(record, "cached")
    hooks = [LoaderHook("other", ["libzz.so.1"])]
    assert not has_loader_hooks(hooks, [SITE])
    install_loader_hooks(hooks, [SITE])
    assert has_loader_hooks(hooks, [SITE])
    install_loader_hooks([LoaderHook("other", ["libdnn.so.9"])], [SITE])
    assert Path("cached").read_text() == "other.py,,\n"
    assert record.read_text().split() == [
        "other.py,,",
        "_accelpick_loader_for_other.py,,",
        "_accelpick_loader_for_other.pth,,",
    ]
    assert list_hooked_libraries(SITE, "other") == [SITE / "dnn/libdnn.so.9"]


def test_no_hook_is_written_for_a_conda_package_or_an_absent_library():
    add_distribution("conda_app", {"conda_app-1.dist-info/INSTALLER": b"conda\n"})
    add_distribution("other", {"other.py": b""})
    hooks = [LoaderHook("conda-app", ["libzz.so.1"]), LoaderHook("other", ["libabsent.so.1"])]
    install_loader_hooks(hooks, [SITE])
    assert [path.name for path in SITE.glob("*.pth")] == ["_accelpick_loader_for_my_app.pth"]


def test_hook_omits_libraries_of_the_system_the_driver_and_torch(wheel_index):
    other_names = ["libcuda.so.1", "libgomp.so.1", "libnvidia-ml.so.1", "libtorch_cuda.so"]
    libraries = {"app": ["libcublas.so.12", *other_names], "other": other_names}
    assert create_loader_hooks(libraries, wheel_index) == [LoaderHook("app", ["libcublas.so.12"])]


def test_windows_hook_extends_both_search_orders(monkeypatch):
    add_distribution("windows", {"nvidia/bin/cublasLt64_12.dll": b""})
    install_loader_hooks([LoaderHook("my-app", ["CUBLASLT64_12.DLL"])], [SITE])
    (path,) = list_hooked_libraries(SITE.absolute(), "my-app")
    directories = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(os, "add_dll_directory", directories.append, raising=False)
        loader_libraries.provide_libraries({str(SITE.absolute()): [str(path)]}, "")
    assert directories == os.get_exec_path()[:1] == [str(SITE.absolute() / "nvidia/bin")]
