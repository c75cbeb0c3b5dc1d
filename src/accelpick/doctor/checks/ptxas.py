"""Checks of the ptxas that XLA would run, and of its support for the GPU."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from accelpick.compatibility import messages
from accelpick.compatibility.check import IncompatibilityKind, check_compatibility
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import PTXAS_CAUSE, Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.machine.probe import capture_command_output, find_executable
from accelpick.models.build import Build
from accelpick.output.shell import format_unset_variable
from accelpick.strings import parse_version_tuple


@dataclass(frozen=True)
class _SearchDirectory:
    """A directory that may have ptxas, and the environment variable that names it, if any."""

    path: Path
    variable: str | None = None


@dataclass(frozen=True)
class _PtxasExecutable:
    """A ptxas, and the environment variable that names its directory, if any."""

    path: str
    version: str
    variable: str | None


def check_installed_ptxas(
    context: DiagnosticContext, loaded_paths: dict[str, str]
) -> Iterator[Finding]:
    """Check the ptxas that each framework would run here, and add its path to `loaded_paths`."""
    for package in _list_ptxas_frameworks(context):
        ptxas, skip_reasons = _find_ptxas(context, package)
        if not ptxas:
            message = f"{package} compiles its kernels with ptxas, and finds none"
            reason = "there is none in its wheels' directories, on PATH or in a system toolkit"
            yield Finding(PTXAS_CAUSE, message, skip_reasons or [reason], [package.name])
            continue
        loaded_paths[f"ptxas for {package.name}"] = ptxas.path
        description = _describe_incompatibility(context, ptxas.version)
        if not description:
            continue
        location = f"it is {ptxas.path}"
        commands = []
        if ptxas.variable:
            location += f", found through {ptxas.variable}"
            if ptxas.variable != "PATH":
                commands.append(format_unset_variable(ptxas.variable, windows=os.name == "nt"))
        message = f"{package} takes the ptxas of CUDA {ptxas.version}, which {description}"
        yield Finding(PTXAS_CAUSE, message, [location, *skip_reasons], [package.name], commands)


def check_described_ptxas(context: DiagnosticContext) -> Iterator[Finding]:
    """Check the ptxas of the preferred wheel in a package list, or else of the system toolkit."""
    wheels = context.get_packages(context.wheel_index.signatures["ptxas"]["wheels"])
    wheel = wheels[0] if wheels else None
    if not wheel:
        version = context.machine.cuda_toolkit
    elif wheel.version:
        version = str(wheel.version)
    else:
        version = f"{wheel.cuda_major}.9"  # A late release of its CUDA major is assumed.
    if not (version and re.fullmatch(r"[\d.]+", version)):
        return
    source = wheel or f"the system's CUDA {version}"
    for package in _list_ptxas_frameworks(context):
        if description := _describe_incompatibility(context, version):
            message = f"{package} takes the ptxas of {source}, which {description}"
            yield Finding(PTXAS_CAUSE, message, packages=[package.name], sure=bool(wheel))


def _list_ptxas_frameworks(context: DiagnosticContext) -> list[DiagnosedPackage]:
    """Return the frameworks that compile their kernels with ptxas on this machine."""
    if not context.backend_selector.uses_cuda:
        return []
    cuda_leads = {
        package.family_lead for package in context.packages.values() if package.backend == "cuda"
    }
    return [
        package
        for package in context.get_packages(context.wheel_index.signatures["ptxas"]["users"])
        if package.family_lead in cuda_leads and context.get_expected_backend(package) == "cuda"
    ]


def _iter_search_directories(
    context: DiagnosticContext, package: DiagnosedPackage
) -> Iterator[_SearchDirectory]:
    """Yield the directories in which `package` searches for ptxas, in XLA's order."""
    assert context.interpreter
    ptxas_rules = context.wheel_index.signatures["ptxas"]
    search_paths = ptxas_rules["users"][package.name]
    wheel_roots = [
        Path(site_directory, relative_path)
        for relative_path in search_paths["wheels"]
        for site_directory in context.interpreter.python_info["site_packages"]
    ]
    if data_directory := _find_data_directory(search_paths["variables"], wheel_roots):
        yield data_directory
    if conda_prefix := context.interpreter.conda_prefix:
        yield _SearchDirectory(conda_prefix / "bin")
    for directory in os.get_exec_path():
        yield _SearchDirectory(Path(directory), "PATH")
    for root in [*map(Path, ptxas_rules["system"]), *wheel_roots]:
        yield _SearchDirectory(root / "bin")


def _find_data_directory(variables: list[str], wheel_roots: list[Path]) -> _SearchDirectory | None:
    """Return the bin directory of XLA's CUDA data directory. XLA uses only the first candidate."""
    if match := re.search(r"--xla_gpu_cuda_data_dir=(\S+)", os.environ.get("XLA_FLAGS", "")):
        return _SearchDirectory(Path(match[1], "bin"), "XLA_FLAGS")
    for variable in variables:
        if value := os.environ.get(variable):
            return _SearchDirectory(Path(value, "bin"), variable)
    return next((_SearchDirectory(root / "bin") for root in wheel_roots if root.is_dir()), None)


def _find_ptxas(
    context: DiagnosticContext, package: DiagnosedPackage
) -> tuple[_PtxasExecutable | None, list[str]]:
    """Return the ptxas that `package` would run, and why each earlier one is skipped."""
    ptxas_rules = context.wheel_index.signatures["ptxas"]
    oldest_version = parse_version_tuple(ptxas_rules["oldest"])
    skip_reasons: list[str] = []
    seen_paths = set()
    for directory in _iter_search_directories(context, package):
        path = find_executable("ptxas", str(directory.path))
        if not path or path in seen_paths:
            continue
        seen_paths.add(path)
        match = re.search(r"\bV(\d+\.\d+\.\d+)", capture_command_output(path, "--version"))
        if not match:
            skip_reasons.append(f"{path} does not run")
            continue
        version = match[1]
        if parse_version_tuple(version) >= oldest_version and version not in ptxas_rules["skipped"]:
            return _PtxasExecutable(path, version, directory.variable), skip_reasons
        skip_reasons.append(f"{path} is of CUDA {version}, which XLA passes over")
    return None, skip_reasons


def _describe_incompatibility(context: DiagnosticContext, version: str) -> str | None:
    """Return a predicate that says why the ptxas of `version` is incompatible, or None."""
    machine = context.effective_machine
    cuda = ".".join(version.split(".")[:2])
    build = Build(backend="cuda", cuda=cuda, compiler="ptxas", ptxas=cuda)
    result = check_compatibility(build, machine, wheel_index=context.wheel_index)
    if not result.incompatibilities:
        return None
    incompatibility = result.incompatibilities[0]
    kind = incompatibility.kind
    gpu = incompatibility.gpu
    if gpu and kind in (IncompatibilityKind.COMPILER, IncompatibilityKind.OLDER_GPU):
        return f"does not know {gpu}, which needs CUDA {incompatibility.required_value}"
    if kind is IncompatibilityKind.NEWER_GPU:
        return f"has dropped {gpu}"
    return f"writes code that {messages.format_incompatibility(incompatibility, machine)}"
