"""A plan preserves the requirements of installed packages, including those not in their metadata."""

import subprocess
import sys
from pathlib import Path

import packages
import pytest
from helpers import H100, NO_GPU, PYTHON, on_linux_x86, run_pip_freeze

pytestmark = on_linux_x86
PLUGIN = "jax-cuda13-plugin"


@pytest.fixture
def install(ok):
    return lambda *arguments: ok(
        "install", *arguments, "--pypi-only", "--venv", "env", "--no-verify"
    )


@pytest.fixture
def get_refusal(cli):
    def run_install(*arguments):
        result = cli("install", *arguments, "--pypi-only", "--venv", "env")
        assert result.status == 1
        return result.err

    return run_install


def install_with_uv(index, *arguments):
    subprocess.run(["uv", "venv", "-qp", sys.executable, "--allow-existing", "env"], check=True)
    subprocess.run(["uv", "pip", "install", "-p", "env", "-i", index.url, *arguments], check=True)


def test_upper_bounds_of_an_installed_package_are_enforced(index, install, get_refusal):
    index.add("jax", "0.4.25", ["numpy", "jaxlib==0.4.25; extra == 'cpu'"])
    index.add("jaxlib", "0.4.25")
    for version in "12":
        index.add("numpy", version)
        index.add("vision", version, [f"numpy>={version}"])
    install("jax", *NO_GPU)
    install("vision", *NO_GPU)
    assert run_pip_freeze()[2:] == ["numpy==1", "vision==1"]
    assert "jax 0.4.25 needs numpy<2" in get_refusal("numpy>=2", *NO_GPU)


def test_installed_requirement_from_an_extra_is_enforced(index, install):
    index.add("app", "1", ["lib[x]"])
    index.add("lib", "1", ["dep<2; extra == 'x'", "lib[x]; extra == 'x'"])
    for version in "12":
        index.add("dep", version)
        index.add("new", version, [f"dep>={version}", "lib"])
    install("app")
    install("new")
    assert run_pip_freeze() == ["app==1", "dep==1", "lib==1", "new==1"]


def test_lower_bounds_from_an_installed_jax_extra_are_enforced(index, install):
    index.add("jax", "0.7.2", ["jaxlib==0.7.2", f"{PLUGIN}[with-cuda]==0.7.2; extra == 'cuda13'"])
    index.add(PLUGIN, "0.7.2", ["nvidia-cudnn-cu13>=9.13; extra == 'with-cuda'"])
    for name in ("jaxlib", "jax-cuda13-pjrt"):
        index.add(name, "0.7.2")
    for torch, cudnn in (("2.12.0", "9.13"), ("2.13.0", "9.12")):
        index.add("nvidia-cudnn-cu13", cudnn)
        index.add("torch", torch, [f"nvidia-cudnn-cu13=={cudnn}"])
    install("jax", *H100)
    install("torch", *H100)
    assert run_pip_freeze()[-2:] == ["nvidia-cudnn-cu13==9.13", "torch==2.12.0"]


@pytest.mark.parametrize("requirements", [["torch"], ["torch", "tensorflow"]])
def test_release_older_than_the_rules_keeps_its_cuda_major(index, install, requirements):
    index.add("tensorflow", "2.4", ["nvidia-cublas-cu12; extra == 'and-cuda'"])
    index.add("torch", "2.10.0", ["nvidia-cublas-cu12"])
    index.add("torch", "2.14.1", ["nvidia-cublas"])
    index.add("nvidia-cublas-cu12", "12.8")
    index.add("nvidia-cublas", "13.0")
    install("tensorflow[and-cuda]", *H100)
    install(*requirements, *H100)
    assert run_pip_freeze() == ["nvidia-cublas-cu12==12.8", "tensorflow==2.4", "torch==2.10.0"]


@pytest.mark.parametrize("machine", [H100, NO_GPU])
@pytest.mark.parametrize("source", ["jax[cuda13]", "./jax[cuda13]"])
def test_unrecorded_jax_keeps_its_plugin(index, install, source, machine):
    requires = [f"{PLUGIN}; extra == 'cuda13'"]
    index.add("jax", "0.99", requires)
    packages.write_project(Path("jax"), "jax", "0.99", requires)
    index.add(PLUGIN, "0.99")
    index.add("flax", "1", ["jax"])
    install_with_uv(index, source)
    assert install("flax", *machine)["remove"] == []


def test_jax_given_by_path_or_url_gets_its_gpu_plugin(index, ok):
    requires = [f"{PLUGIN}; extra == 'cuda13'"]
    url = index.root + index.add("jax", "0.7.2", requires)["url"]
    packages.write_project(Path("jax"), "jax", "0.7.2", requires)
    index.add(PLUGIN, "0.7.2")
    index.add("jax-cuda13-pjrt", "0.7.2")
    for requirement in (url, f"jax[cuda13] @ {url}", "./jax[cuda13]"):
        result = ok("install", requirement, *H100, "--dry-run", "--venv", "env")
        assert [package["name"] for package in result["packages"]] == ["jax", PLUGIN]


def test_build_with_unknown_targets_is_used_if_requested_or_installed(index, install, get_refusal):
    index.add("jax", "0.11.2", ["jaxlib", "jax-oneapi-plugin; extra == 'oneapi'"])
    for name in ("jaxlib", "jax-oneapi-plugin"):
        index.add(name, "0.11.2")
    assert "no record of its targets" in get_refusal("jax", "--gpu", "xpu")
    install("jax[oneapi]", "--gpu", "xpu")
    assert install("jax", "--gpu", "xpu")["picks"][0]["backend"] == "xpu"
    assert "jax-oneapi-plugin==0.11.2" in run_pip_freeze()


def test_substitute_required_by_another_package_is_kept(index, install):
    index.add("speech", "1", ["onnxruntime-gpu"])
    index.add("onnxruntime-gpu", "1")
    index.add("onnxruntime", "1")
    install("speech")
    install("onnxruntime")
    assert run_pip_freeze() == ["onnxruntime-gpu==1", "speech==1"]


def test_local_package_is_not_replaced_from_the_index(index, install, get_refusal):
    packages.write_project(Path("app"), "app", "1", ["lib<2"])
    for name, version in (("lib", "1"), ("lib", "2"), ("app", "5")):
        index.add(name, version)
    install("-e", "app")
    assert "the installed app 1 needs lib<2" in get_refusal("lib==2")
    assert "/simple/app/" not in index.paths


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.slow
def test_dry_run_commands_have_the_effect_of_the_plan(index, install, installer):
    for version, major in (("1", "12"), ("2", "13")):
        index.add(f"nvidia-cudnn-cu{major}", "9.12", files={"nvidia/cudnn.txt": "library"})
        index.add("lib", version)
        index.add("app", version, [f"lib=={version}"])
    install_with_uv(index, "app==1", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13")
    install("lib")
    arguments = ("nvidia-cudnn-cu13", "lib==2", "--dry-run", "--installer", installer)
    for command in install(*arguments)["commands"]:
        runnable = command.replace(f"{Path.cwd()}/env/bin/python -m pip", "pip --python env")
        subprocess.run(runnable, shell=True, check=True)
    assert run_pip_freeze() == ["app==2", "lib==2", "nvidia-cudnn-cu13==9.12"]
    assert list(Path("env").glob("lib/*/site-packages/nvidia/cudnn.txt"))


def test_jetpack_wheel_is_not_identified_as_the_pypi_build(index, system, driver, ok, cli):
    system(machine="aarch64")
    driver("0", "87 Orin", cuda="12060")
    index.add("torch", "2.8.0", tag=f"{PYTHON}-manylinux_2_28_aarch64")
    request = ("install", "--pypi-only", "--venv", "env", "--no-verify", "--installer", "pip")
    assert cli(*request, "torch").status == 1
    name, data = packages.create_wheel("torch", "2.8.0", tag=f"{PYTHON}-linux_aarch64")
    Path("wheels").mkdir()
    Path("wheels", name).write_bytes(data)
    for source_arguments in ([f"wheels/{name}", "--dry-run"], ["torch", "--find-links", "wheels"]):
        plan = ok(*request, *source_arguments)
        assert plan["packages"][0]["url"].endswith(name)
        assert any("only the kernel check can verify it" in note for note in plan["notes"])
    assert [package["action"] for package in ok(*request, "torch")["packages"]] == ["keep"]
