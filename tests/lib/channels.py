"""conda channels on the loopback interface, and a small fake of conda-forge."""

import hashlib
import io
import json
import shutil
import sys
import tarfile
from functools import cache
from pathlib import Path

import packages
import pip_shim
import pytest
from loopback import Server

PYTHON = "{}.{}".format(*sys.version_info)
SITE = f"lib/python{PYTHON}/site-packages"


@cache
def _create_archive(index_json, files):
    """Return a package with `files`, which are pairs of a path and its content."""
    paths = [
        {
            "_path": path,
            "path_type": "softlink" if isinstance(content, Path) else "hardlink",
            "size_in_bytes": len(str(content)),
        }
        for path, content in files
    ]
    info_files = {
        "info/index.json": index_json,
        "info/paths.json": json.dumps({"paths_version": 1, "paths": paths}),
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:bz2", compresslevel=1) as archive:
        for path, content in (info_files | dict(files)).items():
            member = tarfile.TarInfo(path)
            if isinstance(content, Path):
                member.type, member.linkname = tarfile.SYMTYPE, str(content)
            else:
                member.size = len(content.encode())
            archive.addfile(member, io.BytesIO(str(content).encode()))
    return buffer.getvalue()


class Channel(Server):
    def __init__(self):
        super().__init__()
        self.listings = {}

    def create_page_response(self, path, request_headers):
        channel, subdir, name = ["", "", *path.rsplit("/", 2)][-3:]
        if name != "repodata.json" or not any(key[0] == channel for key in self.listings):
            return 404, {}, b""
        listing = {"info": {"subdir": subdir}, "packages": self.listings.get((channel, subdir), {})}
        return 200, {}, json.dumps(listing).encode()

    def add(
        self,
        name,
        version,
        build="0",
        depends=(),
        files=None,
        subdir="linux-64",
        to="conda-forge",
        **record_fields,
    ):
        """Publish a package in the channel `to`. A Path in `files` creates a symbolic link."""
        index = {
            "name": name,
            "version": version,
            "build": build,
            "build_number": 0,
            "subdir": subdir,
        }
        index |= {"depends": list(depends), "timestamp": 1_700_000_000_000, **record_fields}
        files = files or {f"share/{name}": version}
        data = _create_archive(json.dumps(index), tuple(files.items()))
        filename = f"{name}-{version}-{build}.tar.bz2"
        self.files[f"/{to}/{subdir}/{filename}"] = data
        hashes = {kind: hashlib.new(kind, data).hexdigest() for kind in ("sha256", "md5")}
        self.listings.setdefault((f"/{to}", subdir), {})[filename] = (
            index | hashes | {"size": len(data)}
        )

    def add_module(
        self,
        name,
        version,
        build="py_0",
        depends=(),
        project=None,
        code="",
        requires=(),
        **record_fields,
    ):
        """Publish a Python package. As on conda-forge, its INSTALLER names the build tool."""
        module = (project or name).replace("-", "_")
        info = f"{SITE}/{module}-{version}.dist-info"
        files = {
            f"{SITE}/{module}.py": f"VERSION = {version!r}\nBUILD = {build!r}\n{code}",
            f"{info}/METADATA": packages.format_metadata(project or name, version, requires),
            f"{info}/INSTALLER": "uv",
            f"{info}/RECORD": "",
        }
        files[f"{info}/RECORD"] = "".join(f"{path.removeprefix(SITE)[1:]},,\n" for path in files)
        self.add(name, version, build, ["python", *depends], files, **record_fields)

    def add_python(self, patch=1, **record_fields):
        """Publish pip, and a python package that is a venv of the host's interpreter."""
        base = Path(sys._base_executable).resolve()
        files = {"bin/python": base, "pyvenv.cfg": f"home = {base.parent}\n", f"{SITE}/README": ""}
        self.add("python", f"{PYTHON}.{patch}", "0_cpython", files=files, **record_fields)
        pip_files = {f"{SITE}/pip/__init__.py": pip_shim.INIT_SOURCE}
        self.add("pip", "26.0", "py_0", ["python"], pip_files, **record_fields)


# The API that the kernel check calls. It requires an activated prefix, and a CUDA build for CUDA.
_JAX = """
import os, sys, types, jaxlib
sys.modules["jax.numpy"] = numpy = types.ModuleType("jax.numpy")
jit = lambda kernel: lambda ones: 5184
device_put = lambda ones, device: ones
def devices(platform):
    assert platform == "cpu" or "cuda" in jaxlib.BUILD
    assert os.environ["CONDA_PREFIX"] == sys.prefix
    return [types.SimpleNamespace(device_kind=platform, id=0, platform=platform)]
"""


def get_cuda_dependencies(version):
    return [f"cuda-version >={version},<{int(float(version)) + 1}", "__cuda"]


def publish_forge(channel):
    channel.add_python()
    for version in ("11.8", "12.2", "12.6", "12.9", "13.0", "13.2"):
        channel.add("cuda-version", version, constrains=[f"__cuda >={version[:2]}"])
    for version, major in (
        ("9.1.0.70", 12),
        ("9.10.2.21", 12),
        ("9.12.0.46", 12),
        ("9.20.0.48", 13),
    ):
        channel.add("libcudnn", version, f"h{major}_0", [f"cuda-version {major}.*"])
    for version, toolkits in {
        "2.5.1": ["11.8", "12.6"],
        "2.10.0": ["12.9", "13.0"],
        "2.13.0": [],
    }.items():
        channel.add_module("pytorch", version, "cpu_mkl_py_h_0", project="torch")
        for toolkit in toolkits:
            dependencies = get_cuda_dependencies(toolkit)
            if toolkit != "11.8":
                dependencies.append("libcudnn")
            channel.add_module(
                "pytorch",
                version,
                f"cuda{toolkit.replace('.', '')}_mkl_py_h_0",
                dependencies,
                "torch",
                build_number=200,
            )
    for major in (12, 13):
        channel.add_module(
            "cupy", "14.0.1", f"py_h{major}_0", [f"cuda-version >={major},<{major + 1}.0a0"]
        )
    for version in ("0.7.2", "0.9.2"):
        channel.add_module(
            "jax",
            version,
            depends=[f"jaxlib {version}", "numpy"],
            code=_JAX,
            requires=["nvidia-absent"],
        )
        channel.add_module("jaxlib", version, "cpu_py_h_0")
        channel.add_module(
            "jaxlib",
            version,
            "cuda129_py_h_200",
            [*get_cuda_dependencies("12.9"), "libcudnn"],
            build_number=200,
        )
    for version in ("1.26.4", "2.3.0"):
        channel.add_module(
            "numpy", version, code="ones = lambda *_: 1", requires=["plotter; extra == 'plots'"]
        )


def disable_conda_garbage_collection(home_directory):
    """Make conda's own Python skip garbage collection, which takes a quarter of conda's time.

    A user site directory for the host's version of Python would affect the tests, so it gets none.
    """
    if not (conda := shutil.which("conda")):
        return
    for conda_site in Path(conda).resolve().parents[1].glob("lib/python3.*/site-packages"):
        version_name = conda_site.resolve().parent.name
        if version_name != f"python{PYTHON}":
            user_site = home_directory / ".local/lib" / version_name / "site-packages"
            user_site.mkdir(parents=True, exist_ok=True)
            source = "import gc\ngc.disable()\n"
            (user_site / "usercustomize.py").write_text(source)


def get_conda_packages(prefix="env"):
    records = (
        json.loads(path.read_text()) for path in sorted(Path(prefix).glob("conda-meta/*.json"))
    )
    builds = [(record["name"], f"{record['version']} {record['build']}") for record in records]
    assert len(dict(builds)) == len(builds)
    return dict(builds)


# Each start of conda takes seconds, so the default suite runs it only under `always_both_programs`.
both_programs = pytest.mark.parametrize(
    "program", ["micromamba", pytest.param("conda", marks=pytest.mark.slow)], indirect=True
)
always_both_programs = pytest.mark.parametrize("program", ["micromamba", "conda"], indirect=True)
ENVIRONMENT = f"""\
name: lab
channels:
  - conda-forge
dependencies:
  - python={PYTHON}
  - jax  # For the model.
  - sel(win): absent
  - pip
  - pip:
      - flax[viz]
      - numpy<2
variables:
  GREETING: say "$HOME"
"""


def publish_flax(index):
    index.add("flax", "1.0", ["jax<0.9"])
    index.add("flax", "2.0", ["jax>=0.9", "numpy[plots]; extra == 'viz'"])
    index.add("flax", "3.0", ["jax>=1"])
    index.add("numpy", "1.26.4", ["plotter; extra == 'plots'"])
    index.add("jax", "1.0")
    index.add("plotter", "1.0")
