"""Nightly builds, and vendor wheels whose targets only a scan shows."""

import subprocess
from pathlib import Path

import pytest
from amd_indexes import add_sdk
from compiled import create_elf_library, create_fatbin, create_offload_bundle, create_torch_files
from helpers import H100, HOST_TAG, on_linux_x86
from packages import create_wheel

pytestmark = [on_linux_x86, pytest.mark.wheel_index("bundled")]
NEW_GPU = ("--gpu", "gfx1310")
NEW_NVIDIA_GPU = ("--gpu", "sm_130", "--driver", "700")
INSTALL = ("--venv", "env", "--no-verify")
DRY_RUN = ("--venv", "env", "--dry-run")


def create_rocm_files(gfx):
    return {
        "torch/version.py": "debug = False\ncuda = None\nhip = '10.2.0'\n",
        "torch/lib/libtorch_hip.so": create_elf_library(create_offload_bundle(gfx)),
    }


def get_versions(plan):
    return {package["name"]: package["version"] for package in plan["packages"]}


def publish_nightly(vendor, variant, name, version, requires=(), files=None):
    """List a wheel as the nightly index does, which gives no hashes."""
    entry = vendor.add(f"nightly/{variant}", name, version, requires, HOST_TAG, files=files)
    entry["hashes"] = {}


@pytest.fixture
def nightlies(index, vendor):
    """Publish three nights, of which the first lacks sm_130 and the last lacks torchvision."""
    index.add("idna", "3.10")
    index.add("triton", "3.9.0", tag=HOST_TAG)
    publish_nightly(vendor, "cu134", "idna", "99")
    publish_nightly(vendor, "cu134", "triton", "3.9.0+git1a2b3c4d")
    for day, sass in (("01", "90"), ("02", "90 130"), ("03", "90 130")):
        requires = ["idna", "triton==3.9.0+git1a2b3c4d"]
        version = f"2.17.0.dev202701{day}+cu134"
        publish_nightly(
            vendor, "cu134", "torch", version, requires, create_torch_files("13.4", sass)
        )
    files = {"torchvision/_C.so": create_elf_library(create_fatbin("90 130"))}
    version = "0.30.0.dev20270102+cu134"
    publish_nightly(vendor, "cu134", "torchvision", version, ["torch>=2.14"], files)
    requires = ["torch==2.17.0.dev20270102"]
    publish_nightly(vendor, "cu134", "torchaudio", "2.12.0.dev20270103+cu134", requires)


EXPECTED = {
    "idna": "3.10",
    "torch": "2.17.0.dev20270102+cu134",
    "torchaudio": "2.12.0.dev20270103+cu134",
    "torchvision": "0.30.0.dev20270102+cu134",
    "triton": "3.9.0+git1a2b3c4d",
}
FAMILY = ("torch", "torchvision", "torchaudio")


def test_nightlies_are_matched_by_date_and_variant(nightlies, ok):
    plan = ok("install", *FAMILY, "--nightly", *NEW_NVIDIA_GPU, *DRY_RUN)
    assert get_versions(plan) == EXPECTED
    assert any("is a nightly build" in note for note in plan["notes"])


def test_nightly_index_is_not_queried_if_a_release_runs(nightlies, index, vendor, ok):
    index.add("torch", "2.14.1", tag=HOST_TAG)
    plan = ok("install", "torch==2.14.1", "--nightly", *H100, *DRY_RUN)
    assert get_versions(plan) == {"torch": "2.14.1"}
    assert not any("nightly" in path for path in vendor.paths)


@pytest.mark.slow
def test_refusal_for_a_new_gpu_names_the_flag(vendor, cli):
    flags = ("pick", "torch", *NEW_GPU, "--python-version", "3.13")
    assert "not searched, which needs --nightly." in cli(*flags).err
    assert "--nightly" not in cli("pick", "torch==2.14.1", "--gpu", "gfx803").err
    assert "needs --nightly and a vendor index" in cli(*flags, "--pypi-only").err
    assert not vendor.paths


def test_release_with_only_ptx_has_a_note_on_the_flag(ok):
    plan = ok("pick", "torch", *NEW_NVIDIA_GPU, "--python-version", "3.13")
    assert any(note.startswith("--nightly takes") for note in plan["notes"])


@pytest.mark.slow
def test_only_the_newest_nightly_is_scanned_for_a_refusal(index, vendor, cli):
    for day in ("01", "02"):
        version = f"2.17.0.dev202701{day}+rocm10.2"
        publish_nightly(vendor, "rocm10.2", "torch", version, files=create_rocm_files("942"))
    result = cli("install", "torch>=2.17.0.dev0", "--nightly", *NEW_GPU, *DRY_RUN)
    assert "No recent nightly build runs here either" in result.err
    assert not any("20270101" in path for path in vendor.paths)


@pytest.mark.slow
def test_lock_keeps_its_nightly(nightlies, vendor, ok):
    ok("lock", "torch>=2.17.0.dev0", "--nightly", *NEW_NVIDIA_GPU, "-o", "lock.txt")
    files = create_torch_files("13.4", "130")
    publish_nightly(vendor, "cu134", "torch", "2.17.0.dev20270104+cu134", files=files)
    ok("lock", "--check", "--refresh", "-o", "lock.txt")
    ok("lock", "--upgrade", "--refresh", "-o", "lock.txt")
    assert "dev20270104" in Path("lock.txt").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("method", ["install", "sync", "pick", "bootstrap"])
def test_nightlies_are_installed(nightlies, ok, request, monkeypatch, installer, method):
    monkeypatch.setenv("ACCELPICK_NIGHTLY", "1")
    monkeypatch.setenv("ACCELPICK_INSTALLER", installer)
    if method == "install":
        ok("install", *FAMILY, *NEW_NVIDIA_GPU, *INSTALL)
        plan = ok("install", *FAMILY, *NEW_NVIDIA_GPU, *DRY_RUN)
        assert {package["action"] for package in plan["packages"]} == {"keep"}
    elif method == "pick":
        ok("install", "idna", *INSTALL)
        (command,) = ok("pick", *FAMILY, *NEW_NVIDIA_GPU, "--venv", "env")["commands"]
        subprocess.run(command, shell=True, check=True)
    elif method == "bootstrap":
        ok("bootstrap", *FAMILY, *NEW_NVIDIA_GPU, "-o", "setup.sh")
        request.getfixturevalue("driver")("0", "130 Future", driver="700.1", cuda="13060")
        subprocess.run(["sh", "setup.sh", "--venv", "env"], check=False)  # No kernel can run.
    else:
        ok("lock", *FAMILY, *NEW_NVIDIA_GPU, "-o", "lock.txt")
        assert (
            "nightly builds of torch, torchaudio, torchvision expire"
            in Path("lock.txt").read_text()
        )
        monkeypatch.delenv("ACCELPICK_NIGHTLY")
        ok("lock", "--check", "-o", "lock.txt")
        ok("sync", "lock.txt", *NEW_NVIDIA_GPU, *INSTALL)
    paths = Path("env").glob("lib/*/site-packages/*.dist-info")
    installed = dict(path.stem.split("-") for path in paths)
    assert {name: installed[name] for name in EXPECTED} == EXPECTED


@pytest.mark.slow
def test_rocm_nightly_gets_its_sdk_from_the_nightly_index(index, vendor, ok):
    index.add("rocm", "99.0")
    add_sdk(vendor, "/whl/nightly/rocm10.2", "10.2.0")
    requires = ["rocm[libraries,device-all]==10.2.*"]
    version = "2.17.0.dev20270102+rocm10.2"
    publish_nightly(vendor, "rocm10.2", "torch", version, requires, create_rocm_files("942"))
    plan = ok("install", "torch>=2.17.0.dev0", "--nightly", "--gpu", "gfx942", *INSTALL)
    versions = get_versions(plan)
    assert (versions["torch"], versions["rocm"]) == (version, "10.2.0")
    assert "rocm-sdk-device-gfx942" in versions


@pytest.mark.slow
@pytest.mark.parametrize("supports_ranges", [True, False])
def test_vendor_wheel_with_unrecorded_targets_is_scanned(index, vendor, ok, cli, supports_ranges):
    Path("rules/families").mkdir(parents=True)
    Path("rules/families/torch.toml").write_text(
        '[[builds]]\nprojects = ["torch"]\nindex = "pytorch"\nversions = "==2.14.1"\n'
        'rows = [{ variant = "rocm9.9", backend = "rocm", rocm = "9.9", unrecorded = true }]\n'
    )
    vendor.ranges = supports_ranges
    vendor.add("rocm9.9", "torch", "2.14.1+rocm9.9", tag=HOST_TAG, files=create_rocm_files("1310"))
    request = ("torch==2.14.1+rocm9.9", "--wheel-index", "rules")
    assert "`accelpick install` scans its wheel" in cli("pick", *request, *NEW_GPU).err
    (package,) = ok("install", *request, *NEW_GPU, *DRY_RUN)["packages"]
    assert package["compatibility"] == "gpu"
    ok("lock", *request, *NEW_GPU, "-o", "lock.txt")
    assert "has no code for" in cli("sync", "lock.txt", "--gpu", "gfx1100", *DRY_RUN).err
    assert "has no code for" in cli("install", *request, "--gpu", "gfx1100", *DRY_RUN).err


@pytest.mark.parametrize(
    ("label", "files", "supported_gpu", "other_gpu"),
    [
        ("cu131", create_torch_files("13.1", "90"), "sm_90", "sm_80"),
        pytest.param(
            "rocm9.9.1.git1a2b",
            create_rocm_files("942"),
            "gfx942",
            "gfx1201",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["cuda", "rocm"],
)
def test_wheel_with_a_new_label_is_scanned(index, ok, cli, label, files, supported_gpu, other_gpu):
    filename, data = create_wheel("torch", f"2.14.1+{label}", tag=HOST_TAG, files=files)
    Path(filename).write_bytes(data)
    for request in ([f"./{filename}"], [f"torch==2.14.1+{label}", "-f", "."]):
        flags = ("install", *request, "--driver", "700", *DRY_RUN, "--gpu")
        assert ok(*flags, supported_gpu)["packages"][0]["compatibility"] == "gpu"
        assert "code for" in cli(*flags, other_gpu).err


@pytest.mark.slow
def test_nightly_is_a_hint_only_if_one_runs(index, vendor, cli):
    command = ("install", "torch", *NEW_GPU, *DRY_RUN)
    index.add("torch", "2.14.1", tag=HOST_TAG)
    assert "--nightly" not in cli(*command).err
    version = "2.17.0.dev20270102+rocm10.2"
    publish_nightly(vendor, "rocm10.2", "torch", version, files=create_rocm_files("1310"))
    assert f"hint: --nightly gives torch {version}: accelpick" in cli(*command, "--refresh").err
