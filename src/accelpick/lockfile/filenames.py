"""The names of the locks in a directory, which has one for each kind of machine."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from accelpick.lockfile.formats.registry import LOCK_FORMATS
from accelpick.lockfile.model import Lock

# Matches every name that `generate_lock_names` returns.
_LOCK_NAME_PATTERN = r"[a-z]+-\w+-py\d+t?(-(mps|[a-z]pu|rocm|(cuda|power)\d*))*(-\d{1,3})?"


def generate_lock_names(locks: Sequence[Lock]) -> list[str]:
    """Return a name like linux-x86_64-py312-cuda12 for each lock. Duplicates are numbered."""
    names: list[str] = []
    for lock in locks:
        base_name = _format_base_name(lock)
        name = base_name
        number = 2
        while name in names:
            name = f"{base_name}-{number}"
            number += 1
        names.append(name)
    return names


def _format_base_name(lock: Lock) -> str:
    requirements = lock.machine_requirements
    machine_backends = {gpu.backend for machine in lock.machines for gpu in machine.gpus}
    hardware_names = {
        f"{group.build.backend}{group.build.cuda_major or ''}"
        for group in lock.primary_groups
        if group.can_use_gpu and group.build.backend in machine_backends
    }
    if not hardware_names:
        hardware_names = {group.build.cpu or "cpu" for group in lock.primary_groups}
    python_name = f"py{requirements.python.replace('.', '')}"
    return "-".join([requirements.platform, python_name, *sorted(hardware_names)])


def list_directory_suffixes() -> list[str]:
    """Return the suffixes that the locks in a directory can have, without duplicates."""
    suffixes = [Path(lock_format.filename_template).suffix for lock_format in LOCK_FORMATS]
    return list(dict.fromkeys(suffixes))


def is_generated_filename(filename: str) -> bool:
    """Return True if `filename` is a generated name between a format's prefix and a suffix."""
    prefixes = [lock_format.filename_template.partition("{}")[0] for lock_format in LOCK_FORMATS]
    prefix_pattern = "|".join(map(re.escape, prefixes))
    suffix_pattern = "|".join(map(re.escape, list_directory_suffixes()))
    pattern = f"({prefix_pattern}){_LOCK_NAME_PATTERN}({suffix_pattern})"
    return re.fullmatch(pattern, filename) is not None
