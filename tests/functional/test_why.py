"""`why` shows what requires a package, and what excludes its other releases and builds."""

import venv
from pathlib import Path

import pytest
from compiled import LINUX, create_fatbin, create_linked_library
from fleets import publish_stack, write_machine_files
from helpers import H100, NO_GPU, V100, both_formats, on_linux_x86

pytestmark = on_linux_x86
TARGET = ("--venv", "env")


def get_paths(explanation):
    return [[edge["requirement"] for edge in path] for path in explanation["paths"]]


def get_rejections(explanation):
    return {(item["version"], item["cause"]) for item in explanation["rejected"]}


@pytest.fixture
def _publish_app(index):
    index.add("app", "1", ["mid[fast]>=1", "base"])
    index.add("mid", "1", ["base<3; extra == 'fast'"])
    index.add("tool", "1", ["mid"])
    for version in "13":
        index.add("base", version)


@pytest.mark.usefixtures("_publish_app")
def test_request_has_each_path_with_specifiers_and_extras(ok, cli):
    explanation = ok("why", "Base", "app", "tool", *NO_GPU)
    assert get_paths(explanation) == [["app", "base"], ["app", "mid[fast]>=1", "base<3"]]
    assert get_rejections(explanation) == {("3", "conflict")}
    assert (
        "  the request needs app\n    app 1 needs base\n"
        "    app 1 needs mid[fast]>=1\n      mid[fast] 1 needs base<3\n"
    ) in cli("why", "base", "app", *NO_GPU).out


@pytest.mark.usefixtures("_publish_app")
def test_installed_environment_is_the_default(index, ok):
    ok("install", "app", *NO_GPU, *TARGET, "--no-verify")
    index.add("base", "2")
    explanation = ok("why", "base", *NO_GPU, *TARGET, "--refresh")
    assert get_paths(explanation) == [["base"], ["mid[fast]>=1", "base<3"]]
    assert (explanation["version"], explanation["newer"]["version"]) == ("1", "2")
    assert get_rejections(explanation) == {("3", "conflict")}
    offline = ok("why", "base", *NO_GPU, *TARGET, "--offline", "--cache-dir", "empty")
    assert (offline["paths"], offline["rejected"]) == (explanation["paths"], None)
    assert ok("why", "app", *NO_GPU, *TARGET)["paths"] == []


@both_formats
@pytest.mark.usefixtures("_publish_app")
def test_lock_is_explained_with_its_pins(index, ok, cli, lock):
    Path("in.txt").write_text("app\n")
    ok("lock", "-r", "in.txt", *NO_GPU, "-o", lock)
    index.add("base", "2")
    Path("in.txt").write_text("app\nbase>=2\n")
    result = cli("why", "base", "--lock", lock, "--refresh", "--json")
    assert result.json["error"]["cause"] == "stale-lock"
    Path("in.txt").unlink()
    explanation = ok("why", "base", "--lock", lock)
    assert (explanation["version"], explanation["newer"]["version"]) == ("1", "2")
    assert len(explanation["paths"]) == 2


@pytest.mark.usefixtures("_publish_app")
def test_project_is_explained(ok, cli, monkeypatch):
    Path("pyproject.toml").write_text(
        '[project]\nname = "p"\nversion = "1"\ndependencies = ["tool"]'
    )
    assert get_paths(ok("why", "mid", "--project", *NO_GPU)) == [["tool", "mid"]]
    Path("src").mkdir()
    monkeypatch.chdir("src")
    assert get_paths(ok("why", "mid", *NO_GPU)) == [["tool", "mid"]]
    venv.create("../.venv", symlinks=True)
    assert ".venv has no package named mid" in cli("why", "mid", *NO_GPU).err


@pytest.mark.slow
def test_library_is_limited_by_the_gpu(index, ok):
    publish_stack(index)
    ok("lock", "jax", *write_machine_files("v100", "h100"), "-o", "locks")
    for source in (("jax", *V100), ("--lock", "locks", *write_machine_files("v100"))):
        explanation = ok("why", "nvidia-cudnn-cu12", *source)
        assert explanation["version"] == "9.10.2.21"
        assert {cause for _, cause in get_rejections(explanation)} == {"gpu-too-old"}
        assert explanation["paths"][0][1]["dependant_extra"] == "cuda12"
    rejected = ok("why", "jax", "jax", *V100)["rejected"]
    assert ("cuda13", "gpu-too-old") in [(item["variant"], item["cause"]) for item in rejected]


@pytest.mark.slow
def test_added_library_and_incompatible_installed_build_are_explained(index, ok):
    library = create_linked_library(create_fatbin("80 90", "90"), needs=["libcublas.so.12"])
    index.add("kernels", "1", tag=LINUX, files={"kernels/_C.so": library})
    index.add("nvidia-cublas-cu12", "12.9.1.4")
    ok("install", "kernels", *H100, *TARGET, "--no-verify")
    for source in (("kernels",), TARGET):
        (path,) = ok("why", "nvidia-cublas-cu12", *source, *H100)["paths"]
        assert (path[-1]["dependant"], path[-1]["origin"]) == ("kernels", "library")
    assert ok("why", "kernels", *TARGET, *V100)["compatible"] is False


def test_generic_name_explains_its_substitute(index, ok):
    for name in ("onnxruntime", "onnxruntime-gpu"):
        index.add(name, "1.22.0", tag=LINUX)
    index.add("app", "1", ["onnxruntime>=1"])
    explanation = ok("why", "onnxruntime", "app", "onnxruntime-gpu", *H100, "--backend", "cpu")
    assert (explanation["name"], explanation["substitute_for"]) == (
        "onnxruntime-gpu",
        "onnxruntime",
    )
    assert ["app", "onnxruntime>=1"] in get_paths(explanation)


@pytest.mark.usefixtures("_publish_app")
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("bas", "app"), "similar names in it: base"),
        (("base>1", "app"), "not the name"),
        (("base", "app", "--project"), "only one"),
        (("base", "--project"), "no project"),
        (("base", "app", "--installer", "conda"), "conda"),
    ],
)
def test_invalid_arguments_are_input_errors(cli, arguments, expected):
    result = cli("why", *arguments, *NO_GPU)
    assert (result.status, expected in result.err) == (2, True)


def test_release_after_the_cutoff_is_not_listed(index, ok):
    for version, year in (("9.10.2.21", 2025), ("9.11.0.98", 2025), ("9.20.0.48", 2026)):
        index.add("nvidia-cudnn-cu12", version, upload_time=f"{year}-08-01T00:00:00Z")
    name = "nvidia-cudnn-cu12"
    explanation = ok("why", name, name, *V100, "--exclude-newer", "2026-01-01")
    assert get_rejections(explanation) == {("9.11.0.98", "gpu-too-old")}
