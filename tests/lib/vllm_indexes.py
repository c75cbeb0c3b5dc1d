"""Loopback copies of vLLM's index and of the indexes that its wheels lead to."""

import posixpath
from urllib.parse import quote

import packages
from compiled import create_fatbin, create_linked_library
from loopback import Server

CP312 = "cp312-cp312-manylinux_2_28_x86_64"
ROCM_TAG = "cp312-cp312-manylinux_2_35_x86_64"
# vLLM's targets, each with the device wheel that it shares with similar targets.
FAMILY_BY_TARGET = {
    "gfx90a": None,
    "gfx942": None,
    "gfx950": None,
    "gfx1100": "gfx110x",
    "gfx1101": "gfx110x",
    "gfx1150": "gfx115x",
    "gfx1151": "gfx115x",
    "gfx1200": "gfx12-0",
    "gfx1201": "gfx12-0",
}
_PINNED_NAMES = "torch torchvision torchaudio triton flash-attn amdsmi amd-aiter"
_COMMIT = "5df63a72" * 5


class VllmIndex(Server):
    """It has a directory for each release and variant, whose pages link to the commit's files."""

    def __init__(self):
        super().__init__()
        self.mirror = f"https://wheels.vllm.ai={self.root}"

    def add_wheel(self, directory, name, version, requires=(), tag=packages.ANY, files=None):
        filename, data = packages.create_wheel(name, version, requires, tag, files)
        self.add_file(directory, name, filename, data)

    def add_file(self, directory, name, filename, data):
        variant = directory.rpartition("/")[2]
        path = f"/{_COMMIT}/{filename}"
        if directory.startswith("rocm/"):
            path = f"/rocm/{_COMMIT}/{variant}-wheels/{filename}"
        page = f"/{directory}/{name}/"
        entry = self.list(page, path, data, quote(posixpath.relpath(path, page)))
        entry["hashes"] = {}


def create_torchcodec_files(cuda_major=None):
    needs = ["libtorch.so", "libtorch_cpu.so"]
    code = b""
    if cuda_major:
        needs += ["libtorch_cuda.so", f"libcudart.so.{cuda_major}"]
        code = create_fatbin("75 80 90")
    return {
        "torchcodec/__init__.py": "",
        "torchcodec/libtorchcodec_core7.so": create_linked_library(code, needs),
    }


def publish_pypi_builds(index, vllm_version):
    """Publish the CUDA 13 builds, and the general packages that every build requires."""
    tag = "cp38-abi3-manylinux_2_28_x86_64"
    index.add("vllm", vllm_version, ["torch==2.13.0", "flashinfer-python"], tag)
    index.add("torch", "2.13.0", tag=CP312)
    index.add("torchvision", "0.28.0", ["torch==2.13.0"], CP312)
    index.add("torchcodec", "0.16.0", tag=CP312, files=create_torchcodec_files(13))
    index.add("nvidia-cuda-runtime", "13.0.96")
    index.add("nvidia-cuda-runtime-cu12", "12.9.79")
    index.add("msgspec", "0.19.0")


def publish_torch_builds(vendor, variant):
    cuda_major = None if variant == "cpu" else int(variant[2:4])
    vendor.add(variant, "torch", f"2.13.0+{variant}", tag=CP312)
    vendor.add(variant, "torchvision", f"0.28.0+{variant}", ["torch==2.13.0"], CP312)
    files = create_torchcodec_files(cuda_major)
    vendor.add(variant, "torchcodec", f"0.16.0+{variant}", tag=CP312, files=files)


def publish_cpu_build(vllm_index, index, vendor):
    publish_pypi_builds(index, "0.29.0")
    publish_torch_builds(vendor, "cpu")
    filename, data = packages.create_wheel("triton", "3.8.0+cpu", tag=CP312)
    vllm_index.files[f"/triton-cpu/{filename}"] = data
    requires = [
        "msgspec",
        'torch==2.13.0+cpu; platform_machine == "x86_64"',
        "torchvision",
        "torchcodec>=0.14",
        f"triton @ {vllm_index.root}/triton-cpu/{filename}",
    ]
    tag = "cp38-abi3-manylinux_2_34_x86_64"
    vllm_index.add_wheel("0.29.0/cpu", "vllm", "0.29.0+cpu", requires, tag)
    vllm_index.add_wheel("0.29.0/cpu", "msgspec", "99")
    return {
        "vllm": "0.29.0+cpu",
        "torch": "2.13.0+cpu",
        "torchvision": "0.28.0+cpu",
        "torchcodec": "0.16.0+cpu",
        "triton": "3.8.0+cpu",
        "msgspec": "0.19.0",
    }


def publish_cuda_build(vllm_index, index, vendor):
    publish_pypi_builds(index, "0.32.0")
    for variant in ("cu126", "cu129"):
        publish_torch_builds(vendor, variant)
    vendor.add("cu126", "torchcodec", "0.17.0+cu126", tag=CP312, files=create_torchcodec_files(12))
    requires = ["msgspec", "torch==2.13.0", "torchvision==0.28.0", "torchcodec>=0.14"]
    tag = "cp38-abi3-manylinux_2_28_x86_64"
    vllm_index.add_wheel("0.32.0/cu129", "vllm", "0.32.0+cu129", requires, tag)
    vllm_index.add_wheel("0.32.0/cu129", "msgspec", "99")
    return {
        "vllm": "0.32.0+cu129",
        "torch": "2.13.0+cu129",
        "torchvision": "0.28.0+cu129",
        "torchcodec": "0.16.0+cu129",
        "nvidia-cuda-runtime-cu12": "12.9.79",
        "msgspec": "0.19.0",
    }


def publish_rocm_build(vllm_index, index, vendor):
    """Publish the build for ROCm 10. PyPI has the same versions of some of its dependencies."""
    publish_pypi_builds(index, "0.34.0")
    directory = "rocm/0.34.0/rocm100"
    versions = {
        "vllm": "0.34.0+rocm100",
        "torch": "2.13.0+rocm10.0.0",
        "torchvision": "0.28.0+rocm10.0.0",
        "triton": "3.8.0+git669b31ac",
        "flash-attn": "2.8.3",
        "amd-aiter": "0.1.19",
        "amdsmi": "27.0.0",
        "torchaudio": "2.11.0+rocm10.0.0",
        "rocm-bootstrap": "0.1.0",
        "rocm-sdk-core": "10.0.0",
    }
    pins = {name: f"{name}=={version}" for name, version in versions.items()}
    requires = {
        "vllm": ["msgspec", *(pins[name] for name in _PINNED_NAMES.split())],
        "torch": [pins["triton"], "rocm[libraries]==10.0.0", "rocm-bootstrap"],
        "torchvision": [pins["torch"]],
        "flash-attn": ["torch"],
    }
    rocm_requires = ["rocm-sdk-core==10.0.0", "rocm-sdk-libraries==10.0.0; extra == 'libraries'"]
    versions["rocm-sdk-libraries"] = "10.0.0"
    requires["rocm"] = rocm_requires
    for target, family in FAMILY_BY_TARGET.items():
        extra = f"device-{target}"
        device_wheels = [
            ("torch", f"amd-torch-{extra}", versions["torch"]),
            ("torchvision", f"amd-torchvision-{extra}", versions["torchvision"]),
            ("rocm", f"rocm-sdk-{extra}", "10.0.0"),
        ]
        requires["vllm"] += [f"{owner}[{extra}]" for owner, _, _ in device_wheels]
        if family:
            device_wheels.append(("torch", f"amd-torch-device-{family}", versions["torch"]))
        for owner, name, version in device_wheels:
            versions[name] = version
            requires[owner].append(f"{name}=={version}; extra == '{extra}'")
    for name, version in versions.items():
        vllm_index.add_wheel(directory, name, version, requires.get(name, ()), ROCM_TAG)
    rocm_files = packages.create_project_files("rocm", "10.0.0", rocm_requires)
    metadata = packages.format_metadata("rocm", "10.0.0", rocm_requires)
    rocm_files["PKG-INFO"] = metadata.replace("2.1\nName:", "2.4\nDynamic: requires-dist\nName:")
    vllm_index.add_file(directory, "rocm", *packages.create_sdist("rocm", "10.0.0", rocm_files))
    vllm_index.add_wheel(directory, "msgspec", "99")
    index.add("rocm", "0.1.0")
    for name in ("flash-attn", "amd-aiter", "rocm-sdk-device-gfx942"):
        index.add(name, versions[name], ["decoy"], ROCM_TAG)
    return versions | {"rocm": "10.0.0", "msgspec": "0.19.0"}
