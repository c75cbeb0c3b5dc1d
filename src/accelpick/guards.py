"""Checks that refuse a plan before it changes an environment.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from accelpick.errors import Refusal


@dataclass(frozen=True)
class ReplacedGpuBuild:
    """An installed GPU build that a lock would replace."""

    family_lead: str
    description: str  # For example, "torch's cu126 build".


def should_preserve_gpu_build(
    *, has_visible_gpu: bool, is_forced: bool = False, serves_gpu_nodes: bool = False
) -> bool:
    """Return True if an installed GPU build must not be replaced.

    A login node has no GPU, but shares its environment with compute nodes that do. `is_forced`
    means that the user chose the backend, and `serves_gpu_nodes` that the replacement is what
    those nodes would install.
    """
    return not (has_visible_gpu or is_forced or serves_gpu_nodes)


def require_gpu_builds_preserved(
    replaced_builds: Iterable[ReplacedGpuBuild],
    *,
    has_visible_gpu: bool,
    serves_gpu_nodes: bool,
    is_family_forced: Callable[[str], bool],
) -> None:
    """Raise a `Refusal` for the first of `replaced_builds` that must be preserved.

    `replaced_builds` is not iterated unless this host may be a login node.
    """
    if not should_preserve_gpu_build(
        has_visible_gpu=has_visible_gpu, serves_gpu_nodes=serves_gpu_nodes
    ):
        return
    for build in replaced_builds:
        if not is_family_forced(build.family_lead):
            raise Refusal(
                f"no GPU is visible here, and the CPU lock would replace {build.description}",
                "describe the GPU node with --machine, or replace it with --backend cpu",
                "no-gpu",
            )


def require_no_broken_packages(
    broken_names: Iterable[str], hint: str = "add that to the lock, or remove it with --exact"
) -> None:
    """Raise a `Refusal` if a lock would break the installed packages `broken_names`."""
    names = sorted(set(broken_names))
    if names:
        raise Refusal(f"the lock would break what else is installed: {', '.join(names)}", hint)
