import platform
from dataclasses import replace

import pytest
from helpers import on_linux_x86

from accelpick import Gpu, Machine
from accelpick.environment import library_search
from accelpick.installation.system_libraries import add_system_library_notes
from accelpick.planning.plan import Package, PackageAction, Plan

pytestmark = on_linux_x86
DESCRIBED = Machine("linux", "x86_64", "3.12")
HOST = replace(DESCRIBED, origins={"os": "uname"})


@pytest.fixture
def get_notes(tmp_path, monkeypatch, wheel_index):
    """Return a function that gives the notes of a plan, on an Ubuntu host without libraries."""
    monkeypatch.setattr(library_search, "_DEFAULT_DIRECTORIES", ())
    monkeypatch.setattr(library_search, "capture_command_output", lambda *_: "")
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: {"ID": "ubuntu"})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))

    def get_plan_notes(machine, *other_packages, **libraries):
        packages = [
            Package(name, "1.0", PackageAction.INSTALL, shared_libraries=filenames.split())
            for name, filenames in libraries.items()
        ]
        plan = Plan(
            machine, (), (), (), {}, {}, {}, (), (), False, [*packages, *other_packages], ()
        )
        python = str(tmp_path / "venv/bin/python")
        return list(add_system_library_notes(plan, python, wheel_index=wheel_index).notes)

    return get_plan_notes


def test_absent_library_is_named_with_its_os_package(get_notes, tmp_path, monkeypatch):
    (tmp_path / "libX11.so.6").touch()
    libraries = "libGL.so.1 libX11.so.6 libgomp.so.1 libtorch.so"
    assert get_notes(HOST, open3d=libraries) == [
        "open3d loads libGL.so.1, libgomp.so.1, which this host lacks: "
        "run `apt-get install libgl1 libgomp1`"
    ]
    release = {"ID": "rocky", "ID_LIKE": "rhel centos"}
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    assert get_notes(HOST, open3d=libraries)[0].endswith("run `dnf install libglvnd-glx libgomp`")


def test_one_version_of_a_library_suffices(get_notes, tmp_path):
    libraries = "libavcodec.so.58 libavcodec.so.61"
    assert "loads libavcodec, which" in get_notes(HOST, torchcodec=libraries)[0]
    (tmp_path / "libavcodec.so.61").touch()
    assert get_notes(HOST, torchcodec=libraries) == []


def test_venv_finds_the_libraries_of_its_conda_base(get_notes, tmp_path):
    for directory in ("base/conda-meta", "base/bin", "base/lib", "venv/bin"):
        (tmp_path / directory).mkdir(parents=True)
    for filename in ("base/conda-meta/history", "base/bin/python", "base/lib/libgomp.so.1"):
        (tmp_path / filename).touch()
    assert get_notes(HOST, lightgbm="libgomp.so.1")
    (tmp_path / "venv/bin/python").symlink_to(tmp_path / "base/bin/python")
    assert get_notes(HOST, lightgbm="libgomp.so.1") == []


def test_loader_cache_is_searched_for_64_bit_libraries(get_notes, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    output = (
        f"\tlibgomp.so.1 (libc6,x86-64) => {tmp_path}/file\n"
        f"\tlibGL.so.1 (libc6) => {tmp_path}/file\n"
    )
    monkeypatch.setattr(library_search, "capture_command_output", lambda *_: output)
    assert "loads libGL.so.1, which" in get_notes(HOST, open3d="libGL.so.1 libgomp.so.1")[0]


def test_driver_library_is_needed_only_with_a_detected_gpu(get_notes):
    machine = replace(HOST, gpus=(Gpu("nvidia", "Tesla T4", "sm_75"),))
    assert "video libraries" in get_notes(machine, decoder="libnvcuvid.so.1")[0]
    assert get_notes(HOST, decoder="libnvcuvid.so.1") == []
    flag_machine = replace(machine, origins={"os": "uname", "gpus": "--gpu"})
    assert get_notes(flag_machine, decoder="libnvcuvid.so.1") == []


def test_package_in_the_plan_provides_the_library(get_notes):
    assert get_notes(HOST, mpi4py="libmpi.so.12", mpich="") == []
    wheel = Package("ffmpeg", "1.4", PackageAction.INSTALL)  # An unrelated project on PyPI.
    assert get_notes(HOST, wheel, torchcodec="libavutil.so.59")
    assert get_notes(HOST, replace(wheel, build="gpl_0"), torchcodec="libavutil.so.59") == []


def test_described_machine_gets_one_note_whatever_this_host_has(get_notes, tmp_path):
    (tmp_path / "libGL.so.1").touch()
    assert get_notes(DESCRIBED, open3d="libGL.so.1 libz.so.1", lightgbm="libgomp.so.1") == [
        "the machine's system must provide libgomp.so.1 for lightgbm; libGL.so.1 for open3d. "
        "On a minimal image, run `apt-get install libgomp1 libgl1` "
        "or `dnf install libgomp libglvnd-glx` "
        "or `zypper install 'libgomp.so.1()(64bit)' 'libGL.so.1()(64bit)'`"
    ]
    assert get_notes(DESCRIBED, tensorrt="libz.so.1 libcuda.so.1") == []


def test_offline_pick_has_the_note(get_notes, ok, tmp_path):
    family_path = tmp_path / "overlay/families/jax.toml"
    family_path.parent.mkdir(parents=True)
    row = '{ projects = ["jaxlib"], libraries = ["libnuma.so.1"] }'
    family_path.write_text(f"[[amend]]\nrows = [{row}]\n")
    arguments = ["pick", "jax", "--gpu", "none", "--wheel-index", "overlay", "--offline"]
    expected = "jaxlib loads libnuma.so.1, which this host lacks: run `apt-get install libnuma1`"
    assert expected in ok(*arguments)["notes"]
    notes = ok(*arguments, "--platform", "linux-aarch64")["notes"]
    assert any("must provide libnuma.so.1 for jaxlib" in note for note in notes)
