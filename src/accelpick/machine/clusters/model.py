"""A node of a cluster, as a listing describes it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from accelpick.machine.parsers.fields import Observation

# More than a node has. A larger count is that of shares or of MIG devices.
MAX_GPU_COUNT = 16
_MIG_PROFILE_PATTERN = r"(?i)(?:^|[-_.])(?:mig[-_.]?)?(?:\dc\.)?\dg(?:[._-]\d+gb.*)?$"


@dataclass(frozen=True)
class ClusterNode:
    """A node, or several that one row lists. `host_list` has their names, in Slurm's notation."""

    host_list: str
    groups: tuple[str, ...]  # Its partitions, or its node pool.
    observations: tuple[Observation, ...]
    origin: str
    is_control_plane: bool = False


def strip_mig_profile(name: str) -> str:
    """Return the GPU's `name` without a MIG profile: "a100" for "a100_3g.20gb"."""
    return re.sub(_MIG_PROFILE_PATTERN, "", name)


def parse_gpu_count(text: str) -> int:
    """Return the number of GPUs in `text`, or 1 if it cannot be that of a node."""
    is_plausible = re.fullmatch(r"[1-9][0-9]?", text) and int(text) <= MAX_GPU_COUNT
    return int(text) if is_plausible else 1
