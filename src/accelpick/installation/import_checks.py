"""Importing an installed package in a subprocess, and classifying a failure to load it.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from accelpick.installation.kernels import KernelResult, KernelTask, run_kernel_check
from accelpick.installation.recorded_files import get_outermost_module

_TORCH_MISMATCH_CAUSE = "torch-extension-mismatch"
# The causes in signatures.toml that describe a failure to load a module.
SIGNATURE_CAUSES = ("old-libstdcxx", "numpy-abi", _TORCH_MISMATCH_CAUSE)
_BINARY_PATTERN = re.compile(r".+\.(?:so(?:\.\d+)*|pyd|dll|dylib)")
_UNNAMED_LIBRARY_PATTERN = re.compile(r"DLL load failed.*module could not be found")
_MISSING_TORCH_NAME_PATTERN = re.compile(
    r"cannot import name '\w+' from 'torch[.']|module 'torch[.\w]*' has no attribute"
    r"|No module named 'torch\."
)
# It runs under the target's Python. A library of torch operators has the file name of an extension
# module and no initialization function, which Python only notices once it has loaded the file.
_IMPORT_SOURCE = """\
import importlib

for module in {prerequisites!r}:
    importlib.import_module(module)
for module in {modules!r}:
    try:
        importlib.import_module(module)
    except ImportError as error:
        if error.name != module or "does not define module export function" not in str(error):
            raise
    ran_on(module)
"""


@dataclass(frozen=True)
class LoadFailurePatterns:
    """The data of the wheel index that classifies a failed import."""

    signatures: Mapping[str, Sequence[str]]  # Regular expressions for each of SIGNATURE_CAUSES.
    missing_library: Sequence[str]  # Regular expressions with the group `library`.
    missing_gpu: str  # A regular expression.
    driver_libraries: Sequence[str]  # Globs for the file names that only a GPU driver provides.


def list_modules_to_import(name: str, recorded_paths: Iterable[str]) -> list[str]:
    """Return the package that is named after the distribution `name`, and those with binaries."""
    paths = [PurePosixPath(path) for path in recorded_paths]
    packages = {path.parent for path in paths if path.name == "__init__.py"}
    modules = set()
    for path in paths:
        is_binary = _BINARY_PATTERN.fullmatch(path.name)
        if not is_binary and path.suffix != ".py":
            continue
        module = get_outermost_module(path, packages)
        if module and (is_binary or re.sub(r"[_.]+", "-", module).lower() == name):
            modules.add(module)
    return sorted(modules)


def run_import_check(
    python: str, modules: Sequence[str], prerequisites: Sequence[str] = ()
) -> KernelResult:
    """Import `prerequisites`, which load the libraries of a framework, and then `modules`."""
    source = _IMPORT_SOURCE.format(prerequisites=list(prerequisites), modules=list(modules))
    return run_kernel_check(python, KernelTask(source, "cpu"), {})


def classify_load_failure(output: str, patterns: LoadFailurePatterns) -> str | None:
    """Return the cause of the failure to load a module that `output` reports, if it is known."""
    text = output.replace("`", "'").replace('"', "'")
    causes = [
        cause
        for cause in SIGNATURE_CAUSES
        if any(re.search(pattern, text) for pattern in patterns.signatures[cause])
    ]
    missing_libraries = list_missing_libraries(text, patterns)
    # torch.ops.load_library reports any failure in the words of a mismatch.
    if causes and not (missing_libraries and causes[0] == _TORCH_MISMATCH_CAUSE):
        return causes[0]
    if any(name.startswith(("libtorch", "libc10")) for name in missing_libraries):
        return _TORCH_MISMATCH_CAUSE
    if missing_libraries:
        return "missing-library"
    return _TORCH_MISMATCH_CAUSE if _MISSING_TORCH_NAME_PATTERN.search(text) else None


def list_missing_libraries(output: str, patterns: LoadFailurePatterns) -> list[str]:
    """Return the libraries that the loader reports as missing. One that it does not name is ""."""
    libraries = [
        match["library"]
        for pattern in patterns.missing_library
        for match in re.finditer(pattern, output)
    ]
    if _UNNAMED_LIBRARY_PATTERN.search(output):
        libraries.append("")
    return libraries


def is_driver_library(filename: str, patterns: LoadFailurePatterns) -> bool:
    """Return True if only a GPU driver provides the library `filename`."""
    return any(
        fnmatchcase(name, glob)
        for glob in patterns.driver_libraries
        for name in (filename, f"{filename}.1")  # A package may load it without its version.
    )


def is_missing_gpu_failure(result: KernelResult, patterns: LoadFailurePatterns) -> bool:
    """Return True if the import that has `result` failed for lack of a GPU or of its driver."""
    output = select_failure_output(result, patterns)
    if missing_libraries := list_missing_libraries(output, patterns):
        return all(not name or is_driver_library(name, patterns) for name in missing_libraries)
    if classify_load_failure(output, patterns):
        return False
    return bool(re.search(patterns.missing_gpu, result.message))


def select_failure_output(result: KernelResult, patterns: LoadFailurePatterns) -> str:
    """Return the last error of `result` if it shows a cause, and otherwise all of its output."""
    return result.message if classify_load_failure(result.message, patterns) else result.stderr
