"""Loopback copies of the indexes that publish ROCm as wheels."""

import packages
from helpers import PYTHON
from loopback import Server

TARGETS = ("gfx942", "gfx1100", "gfx1151", "gfx1201")
# The wheel with the attention kernels that a family of targets shares.
FAMILY_BY_TARGET = {"gfx1100": "gfx110x", "gfx1151": "gfx115x", "gfx1201": "gfx12-0"}
LINUX_TAG = "py3-none-linux_x86_64"
ROCM_7_PATH = "/legacy/rocm/whl-multi-arch"
ROCM_10_PATH = "/stable/rocm/whl-next"


def list_device_requirements(create_requirements):
    """Return the requirements of the extras device-gfxN and device-all."""
    return [
        f"{requirement}; extra == '{extra}'"
        for target in TARGETS
        for requirement in create_requirements(target)
        for extra in (f"device-{target}", "device-all")
    ]


def add_sdk(server, root, version):
    """List the sdist `rocm`, whose metadata is dynamic, and its wheels under the path `root`."""
    requires = [
        f"rocm-sdk-core=={version}",
        f"rocm-sdk-libraries=={version}; extra == 'libraries'",
        f"rocm-sdk-devel=={version}; extra == 'devel'",
        *list_device_requirements(lambda target: [f"rocm-sdk-device-{target}=={version}"]),
    ]
    files = packages.create_project_files("rocm", version, requires)
    dynamic_fields = "Dynamic: provides-extra\nDynamic: requires-dist\nName:"
    metadata = packages.format_metadata("rocm", version, requires)
    files["PKG-INFO"] = metadata.replace("2.1\nName:", f"2.4\n{dynamic_fields}")
    filename, data = packages.create_sdist("rocm", version, files)
    server.list(f"{root}/rocm/", f"{root}/{filename}", data)
    wheels = {f"rocm-sdk-{name}": [] for name in ("core", "libraries", "devel")}
    for target in TARGETS:
        wheels[f"rocm-sdk-device-{target}"] = [f"rocm-sdk-libraries=={version}"]
    for name, wheel_requires in wheels.items():
        filename, data = packages.create_wheel(name, version, wheel_requires, LINUX_TAG)
        server.list(f"{root}/{name}/", f"{root}/{filename}", data)


class AmdIndex(Server):
    """A fake of both of AMD's indexes. They list no hashes, and return 403 for a missing path."""

    not_found_status = 403

    def __init__(self):
        super().__init__()
        self.mirrors = [
            f"https://repo.amd.com={self.root}/legacy",
            f"https://stable.repo.amd.com={self.root}/stable",
        ]

    def list(self, page, path, data):
        return super().list(page, path, data, hashes={})

    def add_wheel(self, root, name, version, requires=(), tag=LINUX_TAG):
        filename, data = packages.create_wheel(name, version, requires, tag)
        self.list(f"{root}/{name}/", f"{root}/{name}/{filename}", data)

    def add_torch(self, rocm_version, torch_release, torchvision_release, torchaudio_release):
        """List the SDK, and torch and its followers with their device wheels."""
        root = ROCM_7_PATH if rocm_version.startswith("7.") else ROCM_10_PATH
        add_sdk(self, root, rocm_version)
        tag = f"{PYTHON}-linux_x86_64"
        torch, torchvision, torchaudio = (
            f"{release}+rocm{rocm_version}"
            for release in (torch_release, torchvision_release, torchaudio_release)
        )
        triton = f"3.8.0+git4cff872c.rocm{rocm_version}"

        def list_torch_wheels(target):
            names = filter(None, (target, FAMILY_BY_TARGET.get(target)))
            return [f"amd-torch-device-{name}=={torch}" for name in names]

        requires = [f"rocm[libraries]=={rocm_version}", f"triton=={triton}", "filelock"]
        self.add_wheel(
            root, "torch", torch, requires + list_device_requirements(list_torch_wheels), tag
        )
        requires = list_device_requirements(
            lambda target: [f"amd-torchvision-device-{target}=={torchvision}"]
        )
        self.add_wheel(
            root, "torchvision", torchvision, [f"torch=={torch_release}", *requires], tag
        )
        self.add_wheel(root, "torchaudio", torchaudio, [], tag)
        self.add_wheel(root, "triton", triton, [], tag)
        for target in TARGETS:
            requires = [f"torch=={torch}", f"rocm-sdk-device-{target}=={rocm_version}"]
            self.add_wheel(root, f"amd-torch-device-{target}", torch, requires, tag)
            self.add_wheel(root, f"amd-torchvision-device-{target}", torchvision, [], tag)
        for family in FAMILY_BY_TARGET.values():
            self.add_wheel(root, f"amd-torch-device-{family}", torch, [], tag)
