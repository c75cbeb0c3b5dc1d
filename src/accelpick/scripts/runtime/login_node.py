"""Detecting, without the wheel index, a GPU build that a login node must not replace.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from accelpick.environment.conda_prefix import CondaMetaEntry
from accelpick.errors import Refusal
from accelpick.scripts.runtime.installed_packages import filter_by_patterns, read_installed_versions
from accelpick.scripts.runtime.model import ScriptLock


def require_pip_gpu_build_preserved(
    lock: ScriptLock, prefix: Path, gpu_build_patterns: Sequence[str]
) -> None:
    """Raise Refusal if `prefix` has wheels of a GPU build that `lock` would not leave intact."""
    installed_versions = read_installed_versions(prefix)
    installed_pins = [f"{name}=={version}" for name, version in installed_versions.items()]
    gpu_pins = filter_by_patterns(installed_pins, gpu_build_patterns)
    locked_pins = {f"{name}=={version}" for name, version in lock.versions.items()}
    changes_framework = any(
        installed_versions.get(name) not in (None, lock.versions.get(name))
        for name in lock.framework_names
    )
    if gpu_pins and (changes_framework or not locked_pins.issuperset(gpu_pins)):
        raise _create_no_visible_gpu_error(lock, prefix, gpu_pins[0])


def require_conda_gpu_build_preserved(
    lock: ScriptLock,
    prefix: Path,
    installed: Mapping[str, CondaMetaEntry],
    changed_names: Sequence[str],
) -> None:
    """Raise Refusal if `installed` has a CUDA toolkit and a framework among `changed_names`."""
    if not any(name in installed for name in lock.conda_toolkit_names):
        return
    for name in changed_names:
        if name in lock.framework_names and name in installed:
            raise _create_no_visible_gpu_error(lock, prefix, f"{name} {installed[name].version}")


def _create_no_visible_gpu_error(lock: ScriptLock, prefix: Path, gpu_package: str) -> Refusal:
    return Refusal(
        f"no GPU is visible here, and {prefix} holds a GPU build, with {gpu_package}",
        f"run this on a GPU node, or replace that build with --lock {lock.name}",
    )
