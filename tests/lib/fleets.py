"""Machine descriptions, and a small fake of jax and its CUDA libraries."""

import json
import sys
from pathlib import Path

PYTHON = "{}.{}".format(*sys.version_info)
CUDNN = "9.20.0.48"
LINUX = {
    "os": "linux",
    "arch": "x86_64",
    "libc": "glibc 2.31",
    "cpu": "x86_64_v3",
    "python": PYTHON,
}


def create_nvidia_machine(arch, driver="580.95.05", name=None):
    gpu = {"vendor": "nvidia", "name": name or "GPU", "arch": arch}
    return LINUX | {"gpus": [gpu], "nvidia_driver": driver}


MACHINES = {
    "v100": create_nvidia_machine("sm_70", name="Tesla V100"),
    "h100": create_nvidia_machine("sm_90", name="H100"),
    "rtx5090": create_nvidia_machine("sm_120", "570.133.07", "RTX 5090"),
    "k80": create_nvidia_machine("sm_37", "470.256.02", "Tesla K80"),
    "mi300": LINUX | {"gpus": [{"arch": "gfx942"}]},
    "cpu": LINUX,
    "mac": {"os": "macos", "arch": "aarch64", "os_version": "15.1", "python": PYTHON},
}


def write_machine_files(*names, **custom_machines):
    """Write machine files, and return the `--machine` flags that name them."""
    Path("machines").mkdir(exist_ok=True)
    flags = []
    for name, machine in ({name: MACHINES[name] for name in names} | custom_machines).items():
        Path(f"machines/{name}.json").write_text(json.dumps(machine))
        flags += ["--machine", f"machines/{name}.json"]
    return flags


# The API that the kernel check calls. CUDA devices require an installed plugin.
_JAX = """
import importlib.util, types
jit = lambda kernel: lambda ones: 5184
device_put = lambda ones, device: ones
def devices(platform):
    if platform != "cpu" and not any(importlib.util.find_spec(f"jax_cuda{n}_plugin") for n in (12, 13)):
        raise RuntimeError("no plugin")
    return [types.SimpleNamespace(platform=platform, id=0, device_kind=platform)]
"""


def publish_jax(index, version="0.7.2"):
    requires = [f"jaxlib=={version}", "numpy"]
    for major in (12, 13):
        plugin = f"jax-cuda{major}-plugin"
        requires.append(f"{plugin}=={version}; extra == 'cuda{major}'")
        compiler = "nvidia-cuda-nvcc-cu12" if major == 12 else "nvidia-cuda-nvcc"
        index.add(plugin, version, [f"jax-cuda{major}-pjrt", f"nvidia-cudnn-cu{major}", compiler])
        index.add(f"jax-cuda{major}-pjrt", version)
    index.add("jax", version, requires, files={"jax/__init__.py": _JAX, "jax/numpy.py": ""})
    index.add("jaxlib", version)


def publish_stack(index):
    publish_jax(index)
    index.add("numpy", "2.1", files={"numpy.py": "ones = lambda *_: 1"})
    for name, version in (("cu12", "9.10.2.21"), ("cu12", CUDNN), ("cu13", CUDNN)):
        index.add(f"nvidia-cudnn-{name}", version, files={"nvidia/cudnn.txt": name})
    index.add("nvidia-cuda-nvcc-cu12", "12.9.86")
    index.add("nvidia-cuda-nvcc", "13.0.88")
