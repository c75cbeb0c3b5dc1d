"""Score the install plans of accelpick and of uv by reading the wheels that they contain.

A cell is a request on a described machine. Its plan is right if, for torch and the case's projects:

- the GPU can run the wheel's GPU code, and the driver supports its CUDA version;
- the plan contains each CUDA library that the wheel links or, with `uses_dlopen`, names;
- the plan's torch exports each torch symbol that the wheel imports;
- the first project's minor release is at least that of the cell's reference plan.

Every cell has a reference plan, so a refusal is wrong. `--reference` scores those plans too.

So that accelpick can fail, nothing here uses its resolver, rules, bundled records or compatibility
check. Only the file format readers in `accelpick.binaries` are shared. No GPU is used.
"""

from __future__ import annotations

import argparse
import json
import mmap
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile
from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename
from packaging.version import Version
from platformdirs import user_cache_path
from remotezip import RemoteZip

from accelpick.binaries.fatbin import Container, iter_containers
from accelpick.binaries.linking import BinaryFile
from accelpick.binaries.members import list_archive_members
from accelpick.binaries.symbols import read_elf_symbols

CUTOFF = "2027-01-05T00:00:00Z"
CACHE_DIRECTORY = user_cache_path("accelpick-check-plans")
HTTP_TIMEOUT = 120
PLATFORMS = [f"manylinux_2_{minor}_x86_64" for minor in range(35, 4, -1)]
PLATFORMS += [f"manylinux{year}_x86_64" for year in (2014, 2010, 1)]
# The wheel tags of every machine, in order of preference.
TAGS = [*cpython_tags((3, 12), ["cp312"], PLATFORMS), *compatible_tags((3, 12), "cp312", PLATFORMS)]

LIBRARY_PATH = re.compile(r"\.so(\.\d+)*$")
# An optional module of torch 2.16, which links a library that torch does not declare.
OPTIONAL_MODULE_PREFIX = "torch/_nccl_ep."
# The toolkit's libraries. The driver provides libcuda, libnvcuvid and libnvidia-*.
CUDA_LIBRARY = re.compile(r"lib(?!cuda\.|curl|nvcuvid|nvidia-)(cu|nv|nccl|npp)")
DLOPENED_LIBRARY = re.compile(rb"libcu(?:blas|dnn)\.so\.\d+")
TORCH_SYMBOL = rb"_Z[A-Z]+(2at|3c10|5torch|6caffe2)|(aoti_)?torch_"
CUDA_MAJOR_BY_PTX_MAJOR = {6: 10, 7: 11, 8: 12, 9: 13}
# The newest version of PTX that each driver compiles. Source: NVIDIA's PTX ISA manual.
MAX_PTX_ISA_BY_DRIVER = {"535.183.01": (8, 2), "570.133.07": (8, 7), "580.95.05": (9, 0)}


@dataclass(frozen=True)
class Machine:
    gpu: str
    capability: int
    driver: str


@dataclass(frozen=True)
class Case:
    request: str
    # Patterns for the names of the projects whose wheels are read, besides torch.
    projects: list[str]
    # The pins that make `request` right on each machine. The first is of `projects[0]`.
    references: dict[Machine, str]
    requires_gpu_code: bool = False
    uses_dlopen: bool = False


@dataclass(frozen=True)
class Package:
    version: str
    url: str


type Plan = dict[str, Package]

GTX_1080 = Machine("GeForce GTX 1080 Ti", 61, "580.95.05")
V100 = Machine("Tesla V100", 70, "535.183.01")
A100 = Machine("A100", 80, "535.183.01")
H100 = Machine("H100", 90, "580.95.05")
RTX_5090 = Machine("GeForce RTX 5090", 120, "570.133.07")
MACHINES = [GTX_1080, V100, A100, H100, RTX_5090]

CODEC_FOR_CUDA_12 = "torchcodec==0.10.0 torch==2.10.0"
CODEC_FOR_CUDA_13 = "torchcodec==1.0.0 torch==2.16.0"
CASES = [
    Case(
        "xgboost",
        ["xgboost(-cu12)?"],
        dict.fromkeys([GTX_1080, V100], "xgboost==3.2.0")
        | dict.fromkeys([A100, RTX_5090], "xgboost==3.3.0")
        | {H100: "xgboost==3.5.1"},
        requires_gpu_code=True,
    ),
    Case(
        "warp-lang",
        ["warp-lang"],
        dict.fromkeys(MACHINES, "warp-lang==1.17.0") | {H100: "warp-lang==1.20.1"},
        requires_gpu_code=True,
    ),
    Case(
        "catboost",
        ["catboost"],
        dict.fromkeys([V100, RTX_5090], "catboost==1.2.10"),
        requires_gpu_code=True,
    ),
    Case(
        "faster-whisper",
        ["ctranslate2"],
        dict.fromkeys(MACHINES, "ctranslate2==4.9.6 nvidia-cublas-cu12"),
        requires_gpu_code=True,
        uses_dlopen=True,
    ),
    Case(
        "faster-whisper torch",
        ["ctranslate2"],
        dict.fromkeys([V100, H100, RTX_5090], "ctranslate2==4.9.6 torch==2.10.0"),
        requires_gpu_code=True,
        uses_dlopen=True,
    ),
    Case(
        "torch torchcodec",
        ["torchcodec"],
        dict.fromkeys(MACHINES, CODEC_FOR_CUDA_12)
        | {GTX_1080: "torchcodec==0.5 torch==2.7.1", H100: CODEC_FOR_CUDA_13},
    ),
    Case(
        "pyannote.audio",
        ["torchcodec"],
        {V100: CODEC_FOR_CUDA_12, H100: CODEC_FOR_CUDA_13, RTX_5090: CODEC_FOR_CUDA_12},
    ),
    Case("torchtext", ["torchtext"], dict.fromkeys([V100, H100], "torchtext==0.18.0 torch==2.3.1")),
    Case(
        "fbgemm-gpu torch",
        ["fbgemm-gpu"],
        {A100: "fbgemm-gpu==1.5.0 torch==2.10.0", H100: "fbgemm-gpu==1.9.0 torch==2.14.1"},
        requires_gpu_code=True,
    ),
]


def cache_on_disk(read_wheel: Callable[[str], Any]) -> Callable[[str], Any]:
    """Cache the JSON result of `read_wheel(url)` by the wheel's file name, which is immutable."""

    @cache
    @wraps(read_wheel)
    def read_cached(url: str) -> Any:
        path = CACHE_DIRECTORY / read_wheel.__name__ / f"{url.rpartition('/')[2]}.json"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_suffix(f".{os.getpid()}")
            temporary_path.write_text(json.dumps(read_wheel(url)))
            temporary_path.replace(path)
        return json.loads(path.read_text())

    return read_cached


@cache_on_disk
def list_libraries(url: str) -> list[str]:
    """Return the file names of the shared libraries in the wheel at `url`."""
    with RemoteZip(url, timeout=HTTP_TIMEOUT, support_suffix_range=False) as archive:
        return [Path(name).name for name in archive.namelist() if LIBRARY_PATH.search(name)]


@cache_on_disk
def scan_wheel(url: str) -> dict[str, Any]:
    """Read every shared library in the wheel at `url` in full.

    The targets are those of the most frequent fatbin, since a few kernels are for one GPU only.
    """
    container_counts: Counter[Container] = Counter()
    linked, named, imports, exports = set(), set(), set(), set()
    with RemoteZip(url, timeout=HTTP_TIMEOUT, support_suffix_range=False) as archive:
        for member in list_archive_members(archive):
            is_optional = member.name.startswith(OPTIONAL_MODULE_PREFIX)
            if is_optional or not LIBRARY_PATH.search(member.name):
                continue
            with (
                member.open() as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
            ):
                container_counts.update(iter_containers(file, member.size))
                named.update(DLOPENED_LIBRARY.findall(content))
                elf = ELFFile(file)
                for section in elf.iter_sections("SHT_DYNAMIC"):
                    linked.update(tag.needed for tag in section.iter_tags("DT_NEEDED"))
                symbols = read_elf_symbols(BinaryFile(file), TORCH_SYMBOL)
                imports.update(symbols.imports)
                exports.update(symbols.exports)
    main_container = max(container_counts, key=container_counts.__getitem__, default=Container())
    return {
        "sass": sorted(main_container.sass),
        "ptx": sorted(main_container.ptx),
        "ptx_isa": max((container.ptx_isa for container in container_counts), default=()),
        "linked": sorted(filter(CUDA_LIBRARY.match, linked)),
        "named": sorted(name.decode() for name in named),
        "imports": sorted(name.decode() for name in imports - exports),
        "exports": sorted(name.decode() for name in exports),
    }


def supports_gpu(target: str, capability: int, *, is_ptx: bool) -> bool:
    """Return True if code for `target`, such as "86" or "90a", runs on a GPU of `capability`."""
    target_capability = int(target.rstrip("af"))
    if target.endswith("a"):
        return capability == target_capability
    if is_ptx and not target.endswith("f"):
        return capability >= target_capability
    return capability >= target_capability and capability // 10 == target_capability // 10


def check_gpu_code(scan: dict[str, Any], machine: Machine) -> str | None:
    """Return why `machine` cannot run the CUDA code in `scan`, or None."""
    max_ptx_isa = MAX_PTX_ISA_BY_DRIVER[machine.driver]
    # A statically linked runtime shows only in the version of the PTX.
    cuda_majors = [CUDA_MAJOR_BY_PTX_MAJOR[major] for major in scan["ptx_isa"][:1]]
    cuda_majors += map(int, re.findall(r"libcudart\.so\.(\d+)", " ".join(scan["linked"])))
    if max(cuda_majors, default=0) > CUDA_MAJOR_BY_PTX_MAJOR[max_ptx_isa[0]]:
        return f"is built with CUDA {max(cuda_majors)}, which the driver does not support"
    if not scan["sass"] and not scan["ptx"]:
        return None
    if any(supports_gpu(target, machine.capability, is_ptx=False) for target in scan["sass"]):
        return None
    if not any(supports_gpu(target, machine.capability, is_ptx=True) for target in scan["ptx"]):
        return f"has no code for sm_{machine.capability}"
    if tuple(scan["ptx_isa"]) > max_ptx_isa:
        return "needs PTX that the driver cannot compile"
    return None


def check_wheel(name: str, plan: Plan, case: Case, machine: Machine) -> str | None:
    """Return why the wheel of the package `name` in `plan` does not work on `machine`, or None."""
    if not plan[name].url.endswith(".whl"):
        return "is not a wheel"
    scan = scan_wheel(plan[name].url)
    if (name == "torch" or case.requires_gpu_code) and not scan["sass"] and not scan["ptx"]:
        return "has no GPU code"
    if failure := check_gpu_code(scan, machine):
        return failure

    missing_libraries = set(scan["linked"])
    if case.uses_dlopen and name != "torch":
        missing_libraries.update(scan["named"])
    for package in plan.values():
        if missing_libraries and package.url.endswith("x86_64.whl"):
            missing_libraries.difference_update(list_libraries(package.url))
    if missing_libraries:
        return f"loads {', '.join(sorted(missing_libraries))}, which the plan lacks"

    if scan["imports"] and name != "torch":
        if "torch" not in plan:
            return "links torch, which the plan lacks"
        torch = plan["torch"]
        if missing_symbols := set(scan["imports"]) - set(scan_wheel(torch.url)["exports"]):
            return f"imports {len(missing_symbols)} symbols that torch {torch.version} lacks"
    return None


def check_plan(plan: Plan, case: Case, machine: Machine) -> str | None:
    """Return the first reason why `plan` is wrong for `case` on `machine`, or None."""
    names = []
    for pattern in case.projects:
        matches = [name for name in plan if re.fullmatch(pattern, name)]
        if not matches:
            return f"the plan lacks {pattern}"
        names += matches
    if "torch" in plan:
        names.append("torch")
    for name in names:
        if failure := check_wheel(name, plan, case, machine):
            return f"{name} {plan[name].version} {failure}"
    version = plan[names[0]].version
    reference_version = case.references[machine].split()[0].partition("==")[2]
    if Version(version).release[:2] < Version(reference_version).release[:2]:
        return f"{names[0]} {version} is older than {reference_version}, which works"
    return None


def resolve_with_accelpick(case: Case, machine: Machine) -> Plan:
    """Return the plan of a dry run. Raise CalledProcessError if there is none."""
    description = {"os": "linux", "arch": "x86_64", "libc": "glibc 2.35", "cpu": "x86_64_v3"}
    description |= {"python": "3.12", "nvidia_driver": machine.driver}
    gpu = {"vendor": "nvidia", "name": machine.gpu, "arch": f"sm_{machine.capability}"}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "machine.json").write_text(json.dumps({**description, "gpus": [gpu]}))
        command = [sys.executable, "-m", "accelpick", "install", *case.request.split()]
        command += ["--dry-run", "--pypi-only", "--json", "--exclude-newer", CUTOFF]
        command += ["--machine", "machine.json", "--venv", "venv"]
        result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    packages = json.loads(result.stdout)["packages"]
    return {package["name"]: Package(package["version"], package["url"]) for package in packages}


def get_wheel_priority(url: str) -> int:
    """Return the lowest index in TAGS of a tag of the wheel at `url`."""
    tags = parse_wheel_filename(url.rpartition("/")[2])[3]
    return next((index for index, tag in enumerate(TAGS) if tag in tags), len(TAGS))


@cache
def compile_with_uv(requirements: str) -> Plan:
    """Return the files that uv would install. Raise CalledProcessError if it cannot resolve."""
    command = ["uv", "pip", "compile", "-", "--no-config", "--no-python-downloads"]
    command += ["--python-version", "3.12", "--python-platform", "x86_64-manylinux_2_35"]
    command += ["--exclude-newer", CUTOFF, "--format", "pylock.toml"]
    lines = "\n".join(requirements.split())
    result = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    plan = {}
    for package in tomllib.loads(result.stdout)["packages"]:
        urls = [wheel["url"] for wheel in package.get("wheels", ())]
        url = min(urls, key=get_wheel_priority) if urls else package["sdist"]["url"]
        plan[package["name"]] = Package(package["version"], url)
    return plan


RESOLVERS: dict[str, Callable[[Case, Machine], Plan]] = {
    "accelpick": resolve_with_accelpick,
    "uv": lambda case, machine: compile_with_uv(case.request),
    "reference": lambda case, machine: compile_with_uv(
        f"{case.request} {case.references[machine]}"
    ),
}


def check_cell(resolver_name: str, case: Case, machine: Machine) -> bool:
    """Return True if the plan of `resolver_name` is right. Otherwise, print why it is not."""
    try:
        failure = check_plan(RESOLVERS[resolver_name](case, machine), case, machine)
    except subprocess.CalledProcessError as error:
        output = " ".join((error.stdout + error.stderr).split())
        failure = f"no plan (exit status {error.returncode}): {output[:300]}"
    if failure:
        cell = f"{case.request} on {machine.gpu}, driver {machine.driver}"
        print(f"{resolver_name}: {cell}: {failure}", flush=True)
    return failure is None


def main() -> int:
    requests = [case.request for case in CASES]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("requests", nargs="*", choices=requests, help="default: all of them")
    parser.add_argument("--reference", action="store_true", help="also score the reference plans")
    arguments = parser.parse_args()
    cases = [case for case in CASES if case.request in (arguments.requests or requests)]
    cells = [(case, machine) for case in cases for machine in case.references]
    resolver_names = list(RESOLVERS) if arguments.reference else ["accelpick", "uv"]
    scores = {name: sum(check_cell(name, *cell) for cell in cells) for name in resolver_names}
    print(", ".join(f"{name} {score}/{len(cells)}" for name, score in scores.items()))
    return 0 if scores["accelpick"] == len(cells) else 1


if __name__ == "__main__":
    sys.exit(main())
