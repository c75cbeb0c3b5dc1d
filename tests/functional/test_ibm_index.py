"""IBM's index for POWER. The C library is stubbed, so that pip and uv see a ppc64le host too."""

import shlex
import subprocess
from pathlib import Path

import pytest
from devpi import FakeDevpi, RealDevpi
from helpers import (
    NO_GPU,
    PYTHON,
    both_formats,
    both_installers,
    get_installed_versions,
    get_locked_versions,
    run_plain_installer,
    run_python_code,
)

pytestmark = pytest.mark.wheel_index("bundled")
HOST = "https://wheels.developerfirst.ibm.com"
STAGE = "ppc64le/linux"
IBM_TAG = f"{PYTHON}-manylinux_2_34_ppc64le"
PYPI_TAG = f"{PYTHON}-manylinux2014_ppc64le"
HWCAP2_BY_CPU = {"power8": "8e000000", "power9": "8ee00000", "unknown": "0"}
DESCRIBED = (*NO_GPU, "--platform", "linux-ppc64le")
INSTALL = ("--venv", "env", "--no-verify")
EXPECTED_VERSIONS = {
    "torch": "2.12.1+ppc64le10",
    "torchvision": "0.27.1",
    "numpy": "2.5.4",
    "pillow": "13.0.0",
    "openblas": "0.3.34",
    "filelock": "3.0",
    "markupsafe": "3.0.3",
}


def publish_projects(index, ibm):
    """Publish torch and torchvision with their dependencies, and a decoy of each on IBM's index."""
    torch_requirements = ["filelock", "markupsafe", "openblas"]
    for version in ("2.12.1", "2.12.1+ppc64le2", "2.12.1+ppc64le10", "2.13.0"):
        ibm.add_wheel("torch", version, torch_requirements, IBM_TAG)
    ibm.add_wheel("torchvision", "0.27.1", ["numpy", "torch", "pillow"], IBM_TAG)
    ibm.add_wheel("onnxruntime", "1.29.0", ["numpy", "filelock"], IBM_TAG)
    ibm.add_wheel("openblas", "0.3.34", (), "py3-none-manylinux_2_34_ppc64le")
    index.add("openblas", "99.0")
    index.add("torch", "2.16.0", (), f"{PYTHON}-manylinux_2_28_x86_64")
    index.add("onnxruntime", "1.32.0", (), f"{PYTHON}-manylinux_2_28_x86_64")
    index.add("filelock", "3.0")
    index.add("markupsafe", "3.0.3", (), PYPI_TAG)
    ibm.add_wheel("filelock", "99.0", (), IBM_TAG)
    ibm.add_wheel("markupsafe", "3.0.3+ppc64le1", (), IBM_TAG)
    for name, built_version, newest_version in (
        ("numpy", "2.5.4", "2.6.0"),
        ("pillow", "13.0.0", "13.1.0"),
    ):
        index.add_sdist(name, built_version)
        index.add_sdist(name, newest_version)
        ibm.add_wheel(name, built_version, (), IBM_TAG, {f"{name}.py": "ORIGIN = 'ibm'"})


def get_install_arguments(plan):
    """Return the arguments of the final `pip install` command of `plan`."""
    arguments = shlex.split(plan["commands"][-1])
    return arguments[arguments.index("install") + 1 :]


@pytest.fixture
def ibm(request, index, monkeypatch, tmp_path):
    is_real = getattr(request, "param", "fake") == "real"
    server = RealDevpi(STAGE, tmp_path / "devpi") if is_real else FakeDevpi(STAGE)
    request.addfinalizer(server.close)  # noqa: PT021 - It must also run if publishing fails.
    monkeypatch.setenv("ACCELPICK_MIRROR", f"{HOST}={server.root}")
    publish_projects(index, server)
    return server


@pytest.fixture
def set_cpu(system, monkeypatch, tmp_path):
    """Return a function that makes the host a POWER machine with that CPU."""
    # uv caches the platform of each interpreter.
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    return lambda cpu: system(machine="ppc64le", hwcap2=HWCAP2_BY_CPU[cpu], libc="glibc 2.36")


def test_only_named_projects_without_a_wheel_on_pypi_come_from_ibm(ibm, pins):
    ibm.add_wheel("numpy", "99.0", (), IBM_TAG)
    ibm.add_wheel("numpy", "2.6.0", (), PYPI_TAG, stage="root/pypi")
    assert pins("torchvision", *DESCRIBED, "--cpu", "power9") == EXPECTED_VERSIONS
    assert not [path for path in ibm.paths if "filelock" in path or "markupsafe" in path]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2.12.1+ppc64le2", "2.13.0"])
def test_pinned_build_is_selected(ibm, pins, version):
    assert pins(f"torch=={version}", *DESCRIBED, "--cpu", "power10")["torch"] == version


@pytest.mark.parametrize(
    "flags",
    [("--cpu", "power8"), (), ("--cpu", "power9", "--pypi-only")],
    ids=["power8", "assumed", "pypi-only"],
)
def test_ibm_is_not_contacted_where_its_wheels_are_unusable(ibm, pins, cli, flags):
    assert pins("numpy", *DESCRIBED, *flags) == {"numpy": "2.6.0"}
    assert cli("install", "torch", *DESCRIBED, *flags, "--dry-run", "--venv", "new").status == 1
    assert not ibm.paths


def test_refusal_on_power8_names_alternatives(cli):
    flags = ("--cpu", "power8", "--python-version", "3.12", "--offline", "--json")
    error = cli("pick", "torch", *DESCRIBED, *flags).json["error"]
    assert error["cause"] == "cpu-isa"
    assert "python3-torch" in error["hint"]


@pytest.mark.slow
def test_power8_rejects_ibm_wheels_on_the_users_own_index(ibm, pins, cli):
    flags = (*DESCRIBED, "--cpu", "power8", "--extra-index-url", f"{ibm.root}/{STAGE}/+simple")
    Path("power8.json").write_text('{"os": "linux", "arch": "ppc64le", "libc": "glibc 2.36"}')
    flags += ("--machine", "power8.json")
    result = cli("install", "torch", *flags, "--dry-run", "--venv", "new", "--json")
    assert result.json["error"]["cause"] == "cpu-isa"
    plan = cli("install", "numpy==2.5.4", *flags, "--dry-run", "--venv", "new", "--json").json
    assert "--no-binary numpy" in plan["commands"][-1]


@pytest.mark.slow
def test_vllm_is_the_last_rebuild_for_the_cpu(ibm, index, pins):
    index.add("vllm", "0.36.0", (), f"{PYTHON}-manylinux_2_28_x86_64")
    for version in ("0.24.0+cpu", "0.24.0+cpuppc64le1"):
        ibm.add_wheel("vllm", version, ["torch==2.13.0", "numpy"], IBM_TAG)
    versions = pins("vllm", *DESCRIBED, "--cpu", "power10")
    assert (versions["vllm"], versions["torch"]) == ("0.24.0+cpuppc64le1", "2.13.0")


@pytest.mark.slow
def test_lock_keeps_its_build_after_a_rebuild(ibm, ok):
    command = ("lock", "onnxruntime", *DESCRIBED, "--cpu", "power9", "-o", "pylock.toml")
    ok(*command)
    ibm.add_wheel("onnxruntime", "1.29.0+ppc64le1", ["numpy", "filelock"], IBM_TAG)
    ibm.add_wheel("numpy", "2.5.4+ppc64le1", (), IBM_TAG)
    ok(*command, "--refresh", "--check")


@pytest.mark.slow
def test_lock_needs_power9_if_only_a_build_dependency_does(ibm, index, set_cpu, ok, cli):
    set_cpu("power9")
    index.add_sdist("extension", "1.0", build_requires=["numpy"])
    ok("lock", "extension", "-o", "pylock.toml")
    ok("bootstrap", "--lock", "pylock.toml", "-o", "setup.sh")
    ok("sync", "pylock.toml", *INSTALL)
    set_cpu("power8")
    assert cli("sync", "pylock.toml", "--venv", "new", "--json").json["error"]["cause"] == "cpu-isa"
    assert "POWER9" in subprocess.run(["sh", "setup.sh"], capture_output=True, text=True).stderr


@pytest.mark.parametrize("cpu", ["power8", "power9"])
def test_users_own_wheel_is_preferred(ibm, index, pins, cpu):
    index.add("torch", "2.9.0", (), f"{PYTHON}-linux_ppc64le")
    assert pins("torch", *DESCRIBED, "--cpu", cpu) == {"torch": "2.9.0"}
    assert not ibm.paths


@pytest.mark.slow
def test_old_glibc_compiles_the_newest_release(ibm, pins):
    Path("rhel8.json").write_text('{"os": "linux", "arch": "ppc64le", "libc": "glibc 2.28"}')
    assert pins("numpy", "--machine", "rhel8.json", "--cpu", "power9") == {"numpy": "2.6.0"}


@pytest.mark.slow
def test_fleet_gets_a_lock_for_each_generation(ibm, ok):
    machines = []
    for cpu in ("power8", "power9"):
        text = f'{{"os": "linux", "arch": "ppc64le", "libc": "glibc 2.36", "cpu": "{cpu}"}}'
        Path(f"{cpu}.json").write_text(text)
        machines += ["--machine", f"{cpu}.json"]
    ok("lock", "numpy", *machines, "-o", "locks/")
    versions = {get_locked_versions(path)["numpy"] for path in Path("locks").glob("*")}
    assert versions == {"2.5.4", "2.6.0"}


@pytest.mark.slow
@both_installers
def test_install_and_printed_commands(ibm, set_cpu, ok, installer):
    set_cpu("power9")
    ok("install", "torchvision", *INSTALL, "--installer", installer)
    assert get_installed_versions() == EXPECTED_VERSIONS
    assert run_python_code("import numpy; print(numpy.ORIGIN)") == "ibm"
    plan = ok("install", "torchvision", *INSTALL, "--dry-run")
    assert {package["action"] for package in plan["packages"]} == {"keep"}

    plan = ok("install", "torchvision", "--dry-run", "--venv", "new", "--installer", "pip")
    process = run_plain_installer(installer, *get_install_arguments(plan), venv="printed")
    assert process.returncode == 0, process.stderr
    assert get_installed_versions("printed") == EXPECTED_VERSIONS


@pytest.mark.slow
@both_formats
@both_installers
def test_lock_is_synced_on_power9_only(ibm, set_cpu, ok, cli, installer, lock):
    set_cpu("power9")
    ok("lock", "torchvision", "-o", lock)
    for cpu in ("power8", "unknown"):
        set_cpu(cpu)
        assert cli("sync", lock, *INSTALL, "--json").json["error"]["cause"] == "cpu-isa"
    set_cpu("power9")
    ok("sync", lock, *INSTALL, "--installer", installer)
    assert get_installed_versions() == EXPECTED_VERSIONS


@pytest.mark.slow
def test_script_with_only_a_dependency_runs_on_power9_only(ibm, set_cpu, ok):
    set_cpu("power9")
    ok("bootstrap", "pillow", "-o", "setup.sh")
    for cpu in ("power8", "unknown", "power9"):
        set_cpu(cpu)
        process = subprocess.run(["sh", "setup.sh"], capture_output=True, text=True)
        assert (process.returncode == 0) == (cpu == "power9"), process.stderr
        assert bool(get_installed_versions(".venv")) == (cpu == "power9")
    assert get_installed_versions(".venv") == {"pillow": "13.0.0"}


@pytest.mark.slow
@pytest.mark.parametrize("ibm", ["real"], indirect=True)
def test_real_devpi_server(ibm, set_cpu, ok):
    """One test has every command, because the server takes long to start."""
    set_cpu("power9")
    ok("lock", "torchvision", "-o", "pylock.toml")
    ok("bootstrap", "--lock", "pylock.toml", "-o", "setup.sh")
    subprocess.run(["sh", "setup.sh", "--no-verify"], check=True)
    assert get_installed_versions(".venv") == EXPECTED_VERSIONS
    # `pick` prints the newest recorded releases, with their project pages.
    ibm.add_wheel("torch", "2.14.0", ["filelock"], IBM_TAG)
    ibm.add_wheel("torchvision", "0.29.0", ["torch", "numpy", "pillow"], IBM_TAG)
    pick = ok("pick", "torchvision", "--python-version", "3.12", "--installer", "pip")
    for installer in ("pip", "uv"):
        flags = ("--no-verify", "--installer", installer, "--venv")
        ok("install", "torchvision==0.27.1", *flags, f"{installer}-install")
        ok("sync", "pylock.toml", *flags, f"{installer}-sync")
        assert get_installed_versions(f"{installer}-install") == EXPECTED_VERSIONS
        assert get_installed_versions(f"{installer}-sync") == EXPECTED_VERSIONS
        process = run_plain_installer(installer, *get_install_arguments(pick), venv=installer)
        assert process.returncode == 0, process.stderr
        versions = get_installed_versions(installer)
        assert [versions[name] for name in ("torch", "pillow", "filelock")] == [
            "2.14.0",
            "13.0.0",
            "3.0",
        ]


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["install", "sync", "pip"])
def test_power8_replaces_an_installed_dependency_from_ibm(ibm, set_cpu, ok, origin):
    set_cpu("power9")
    if origin == "pip":
        plan = ok("install", "pillow", "--dry-run", "--venv", "new", "--installer", "pip")
        assert run_plain_installer("pip", *get_install_arguments(plan), venv="env").returncode == 0
    else:
        # This wheel has the tag of a local build, so only the build record shows its origin.
        ibm.add_wheel("pillow", "13.1.0", (), f"{PYTHON}-linux_ppc64le")
        ok("lock", "pillow", "-o", "pylock.toml")
        ok(origin, "pillow" if origin == "install" else "pylock.toml", *INSTALL)
    requirement = f"pillow=={get_installed_versions()['pillow']}"
    assert ok("install", requirement, *INSTALL, "--dry-run")["packages"][0]["action"] == "keep"
    set_cpu("power8")
    ok("lock", requirement, "-o", "power8.txt")
    for command in (("install", requirement), ("sync", "power8.txt")):
        assert ok(*command, *INSTALL, "--dry-run")["packages"][0]["action"] == "replace"
    ok("install", requirement, *INSTALL)
    assert ok("install", requirement, *INSTALL, "--dry-run")["packages"][0]["action"] == "keep"


@pytest.mark.slow
def test_power8_keeps_a_wheel_from_pypi_with_the_tag_of_ibm(ibm, index, set_cpu, ok):
    set_cpu("power8")
    index.add("cffi", "2.0.0", (), IBM_TAG)
    ok("install", "cffi", *INSTALL)
    assert ok("install", "cffi", *INSTALL, "--dry-run")["packages"][0]["action"] == "keep"


@pytest.mark.slow
def test_dependency_is_compiled_if_ibm_is_unreachable(ibm, ok, cli):
    flags = (*DESCRIBED, "--cpu", "power9", "--refresh")
    ok("lock", "numpy", *flags, "-o", "pylock.toml")
    ibm.close()
    flags += ("--cache-dir", "empty")
    result = cli("install", "numpy", "pillow", *flags, "--dry-run", "--venv", "new", "--json")
    assert {package["version"] for package in result.json["packages"]} == {"2.6.0", "13.1.0"}
    assert result.err.count("compiled instead") == 1
    assert cli("lock", "numpy", *flags, "-o", "pylock.toml").status != 0
    assert get_locked_versions(Path("pylock.toml")) == {"numpy": "2.5.4"}


def test_refusal_for_an_old_glibc_suggests_no_later_release(cli):
    Path("rhel8.json").write_text('{"os": "linux", "arch": "ppc64le", "libc": "glibc 2.28"}')
    flags = ("--machine", "rhel8.json", "--cpu", "power9", "--python-version", "3.12")
    error = cli("pick", "torch", *flags, "--offline", "--json").json["error"]
    assert (error["cause"], "would run" in error["hint"]) == ("old-glibc", False)
