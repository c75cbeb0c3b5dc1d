import gc
import os
import shutil
import subprocess
import sys
import venv
from contextlib import suppress
from functools import partial
from pathlib import Path

import pip_shim
import pytest
import wheel_indexes
from channels import Channel, disable_conda_garbage_collection
from findpython.providers import PathProvider
from helpers import NO_GPU, CommandResult, require_program
from hypothesis import settings
from loopback import Index, TorchIndex
from prefetch_workers import wait_for_prefetch_workers
from probe_cache import ProbeCache

import accelpick
from accelpick.__main__ import GC_ALLOCATION_THRESHOLD
from accelpick.cli.main import main
from accelpick.environment import interpreter_discovery, target
from accelpick.installation import installers
from accelpick.machine.probe_runner import run_probe
from accelpick.wheel_index.default import set_default_wheel_index
from accelpick.wheel_index.model import WheelIndex

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# The tests call `main` in this process, which bypasses the setting of the console script.
gc.set_threshold(GC_ALLOCATION_THRESHOLD)


def pytest_xdist_auto_num_workers():
    """Return the CPU count plus one, because many tests block on a server or a download."""
    return os.process_cpu_count() + 1


def pytest_configure(config):
    config.addinivalue_line("markers", "real_pip: runs pip and ensurepip without `pip_shim`")


def pytest_addoption(parser):
    parser.addoption(
        "--emulated", action="store_true", help="also run the tests under qemu and Wine"
    )
    parser.addoption("--slow", action="store_true", help="also run the tests marked `slow`")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("needs --slow")


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, tmp_path_factory, monkeypatch):
    """Isolate the test from the user's settings, caches and environments."""
    for name in list(os.environ):
        is_installer_setting = name.startswith(("PIP_", "UV_")) and "pypi" not in request.keywords
        is_accelpick_input = name.startswith(
            ("ACCELPICK_", "VIRTUAL_ENV", "CONDA", "MAMBA", "SLURM_", "HSA_", "FORCE_COLOR")
        )
        if is_installer_setting or is_accelpick_input or name.endswith("_VISIBLE_DEVICES"):
            monkeypatch.delenv(name)
    if "pypi" not in request.keywords:
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
        # The unreachable proxy blocks every host except the loopback servers.
        for scheme in ("http", "https"):
            monkeypatch.setenv(f"{scheme}_proxy", "http://127.0.0.1:9")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        # Interpreter discovery finds only the interpreters that the test adds.
        monkeypatch.setattr(PathProvider, "create", lambda: PathProvider([tmp_path / "pythons"]))
        monkeypatch.setattr(interpreter_discovery, "ALL_PROVIDERS", {"path": PathProvider})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    # uv would unpack pip again for each new venv.
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "uv-cache"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def pip_shim_variables(tmp_path_factory):
    return pip_shim.write_bundled_wheel(tmp_path_factory.mktemp("pip"))


@pytest.fixture(autouse=True)
def _fast_pip(request, isolated, pip_shim_variables, monkeypatch):
    """Disable pip's bytecode compilation, and use `pip_shim` in new venvs and as the installer."""
    uses_shim = not ("pypi" in request.keywords or "real_pip" in request.keywords)
    build_command = installers.PipInstaller.build_command

    def build_fast_command(installer, subcommand, python):
        command = build_command(installer, subcommand, python)
        host_pip = [sys.executable, "-I", "-m", "pip", "--python", python]
        if uses_shim and command[: len(host_pip)] == host_pip:
            command[: len(host_pip)] = pip_shim.build_pip_command(python)
        return [*command, "--no-compile"] if subcommand == "install" else command

    monkeypatch.setattr(installers.PipInstaller, "build_command", build_fast_command)
    monkeypatch.setenv("PIP_COMPILE", "false")
    if uses_shim:
        for name, value in pip_shim_variables.items():
            monkeypatch.setenv(name, value)


@pytest.fixture(autouse=True)
def _in_process_venv(request, monkeypatch):
    """Run the host's `python -m venv` in this process, except in the tests of real packages."""
    run_subprocess = installers.run_subprocess

    def run_command(command, *arguments, **options):
        if command[:4] == [sys.executable, "-I", "-m", "venv"]:
            with suppress(OSError, ValueError):  # The real command then reports the failure.
                return venv.main(command[4:])
        return run_subprocess(command, *arguments, **options)

    if "pypi" not in request.keywords:
        monkeypatch.setattr(installers, "run_subprocess", run_command)


@pytest.fixture(autouse=True)
def _skip_hint_verification(request, monkeypatch):
    """Offer no remedies in the tests marked `without_hints`, as each costs another resolution."""
    if "without_hints" in request.keywords:
        monkeypatch.setattr("accelpick.api.remedies.find_remedies", lambda *arguments: ())


@pytest.fixture(scope="session")
def probe_cache():
    return ProbeCache()


@pytest.fixture(autouse=True)
def _cached_probe(request, _fast_pip, probe_cache, monkeypatch):
    """Reuse the results of equivalent probes, except in the tests of real packages."""
    if "pypi" not in request.keywords:
        monkeypatch.setattr(target, "run_probe", partial(probe_cache.run_probe, dict(os.environ)))


@pytest.fixture(scope="session")
def wheel_index_by_kind(tmp_path_factory):
    """Return the wheel indexes that tests share, so that each file is loaded once."""
    root = tmp_path_factory.mktemp("wheel-indexes")
    fixed_directory = wheel_indexes.create_fixed_index(root / "fixed")
    host_directory = wheel_indexes.add_host_python(wheel_indexes.create_fixed_index(root / "host"))
    return {
        "bundled": WheelIndex(),
        "fixed": WheelIndex(fixed_directory),
        "host": WheelIndex(host_directory),
    }


@pytest.fixture(autouse=True)
def wheel_index(request, wheel_index_by_kind):
    """Return the wheel index that the test's `wheel_index` marker names, and make it the default.

    Without a marker it is "host". "fixed" is for tests that state their Python, and "bundled" for
    tests of the bundled data.
    """
    kind = "bundled" if "pypi" in request.keywords else "host"
    if marker := request.node.get_closest_marker("wheel_index"):
        kind = marker.args[0]
    set_default_wheel_index(wheel_index_by_kind[kind])
    return wheel_index_by_kind[kind]


@pytest.fixture
def index(monkeypatch):
    server = Index()
    monkeypatch.setenv("PIP_INDEX_URL", server.url)
    yield server
    server.close()


@pytest.fixture
def other_index():
    server = Index()
    yield server
    server.close()


@pytest.fixture
def vendor(monkeypatch):
    server = TorchIndex()
    monkeypatch.setenv("ACCELPICK_MIRROR", server.mirror)
    yield server
    server.close()


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """Return a channel that replaces conda-forge for accelpick and for the conda programs."""
    server = Channel()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(tmp_path / "home/mamba"))
    monkeypatch.setenv("CONDA_PKGS_DIRS", str(tmp_path / "home/pkgs"))
    monkeypatch.setenv("CONDA_ENVS_DIRS", str(tmp_path / "home/mamba/envs"))
    (tmp_path / "home").mkdir()
    (tmp_path / "home/.condarc").write_text(
        f"channel_alias: {server.root}\nnotify_outdated_conda: false\n"
    )
    disable_conda_garbage_collection(tmp_path / "home")
    yield server
    server.close()


@pytest.fixture
def program(request, monkeypatch):
    """Return the path of the conda program in `request.param`, by default micromamba."""
    executable = require_program(getattr(request, "param", "micromamba"))
    monkeypatch.setenv("CONDA_EXE", executable)
    return executable


@pytest.fixture(scope="session")
def stub_directory(tmp_path_factory, probe_cache):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    directory = tmp_path_factory.mktemp("driver")
    for source, name in (("driver_stub.c", "libcuda.so.1"), ("system_stub.c", "system.so")):
        path = Path(__file__).parent / "data" / source
        subprocess.run(["cc", "-shared", "-fPIC", path, "-o", directory / name, "-ldl"], check=True)
    shutil.copy(directory / "libcuda.so.1", directory / "libnvidia-ml.so.1")
    probe_cache.read_only_directories.add(str(directory))
    return directory


@pytest.fixture
def driver(stub_directory, monkeypatch):
    """Return a function that configures the stub NVIDIA driver (driver_stub.c)."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stub_directory))

    def configure_driver(mode, gpu=None, **stub_options):
        variables = {"STUB": mode, "STUB_GPU": gpu}
        variables |= {f"STUB_{key.upper()}": value for key, value in stub_options.items()}
        for name, value in variables.items():
            if value:
                monkeypatch.setenv(name, value)

    return configure_driver


@pytest.fixture
def system(stub_directory, monkeypatch):
    """Return a function that overrides the C library's results for the probe (system_stub.c)."""

    def configure_system(**values):
        monkeypatch.setenv("LD_PRELOAD", str(stub_directory / "system.so"))
        for key, value in values.items():
            monkeypatch.setenv(f"STUB_{key.upper()}", value)

    return configure_system


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Return a function that writes the /sys, /proc and /dev files that every probe reads.

    Each argument maps paths to their content. A Path as content creates a symbolic link.
    """
    root = tmp_path / "root"

    def write_tree(*parts, timeout=10):
        for name, content in {k: v for part in parts for k, v in part.items()}.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                path.unlink(missing_ok=True)
                path.symlink_to(content)
            else:
                path.write_text(content)
                path.chmod(0o755)
        monkeypatch.setattr(
            target, "run_probe", partial(run_probe, root=str(root), timeout=timeout)
        )
        return root

    return write_tree


@pytest.fixture
def probed(tree):
    """Return a function that passes its arguments to `tree` and returns the detected machine."""

    def detect_machine(*parts, **options):
        tree(*parts, **options)
        return accelpick.detect(target=accelpick.Target(sys.executable))

    return detect_machine


@pytest.fixture
def cli(capsys):
    def run_command(*arguments):
        status = main([str(argument) for argument in arguments])
        wait_for_prefetch_workers()
        return CommandResult(status, *capsys.readouterr())

    return run_command


@pytest.fixture
def ok(cli):
    """Return a function that runs a command, asserts that it succeeds, and returns its JSON."""

    def run_json_command(*arguments):
        result = cli(*arguments, "--json")
        assert result.status == 0, result.out + result.err
        return result.json

    return run_json_command


@pytest.fixture
def pins(ok):
    """Return a function that returns the versions that `install` plans for a new environment."""

    def resolve_versions(*arguments):
        gpu_flags = () if "--gpu" in arguments else NO_GPU
        plan = ok("install", *gpu_flags, *arguments, "--dry-run", "--venv", "new")
        return {package["name"]: package["version"] for package in plan["packages"]}

    return resolve_versions
