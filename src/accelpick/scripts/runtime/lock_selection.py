"""Selecting the lock for a machine, by the decision trees of each lock.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from accelpick.machine.amd import build_hip_visibility_variables
from accelpick.machine.pci import format_gpu_record
from accelpick.scripts.runtime.decision_tree import MULTI_GPU_SUFFIX, Evaluation, evaluate_tree
from accelpick.scripts.runtime.model import ScriptLock

# The field that the root of a GPU tree tests, and its values other than those of `format_gpu_key`.
GPU_FIELD_NAME = "gpu"
NO_GPU_KEY = "none"
UNUSABLE_GPU_KEY = "unusable"
# A field of a machine. In a tree, its value is its name under WSL, and is empty otherwise.
WSL_FIELD_NAME = "wsl"


@dataclass(frozen=True)
class LockMatch:
    """A lock that is compatible with a machine."""

    lock: ScriptLock
    evaluation: Evaluation


def format_gpu_key(kind: str, *, is_integrated: bool, is_one_of_several: bool) -> str:
    """Return the case of a GPU tree for a GPU of `kind`."""
    key = kind
    if is_integrated:
        key += " integrated"
    if is_one_of_several:
        key += MULTI_GPU_SUFFIX
    return key


def find_best_lock(locks: Sequence[ScriptLock], machine: Mapping[str, Any]) -> LockMatch | None:
    """Return the first of the lowest-ranked `locks` that are compatible with `machine`."""
    matches = []
    for lock in locks:
        evaluation = check_lock(lock, machine)
        if evaluation.is_compatible:
            matches.append(LockMatch(lock, evaluation))
    return min(matches, key=lambda match: match.evaluation.rank, default=None)


def check_lock(
    lock: ScriptLock, machine: Mapping[str, Any], *, ignore_gpus: bool = False
) -> Evaluation:
    """Check whether `lock` runs on `machine`, which has the values of a machine file."""
    has_platform = f"{machine['os']}-{machine['arch']}" == lock.platform
    # A conda lock contains its own Python.
    has_python = lock.is_conda or machine["python"] == lock.python
    if not (has_platform and has_python):
        return Evaluation(f"is for Python {lock.python} on {lock.platform}")
    gpus = [] if ignore_gpus else _select_supported_gpus(lock, machine)
    gpu_keys = [] if ignore_gpus else _list_gpu_keys(gpus, machine)
    fields = {**machine, WSL_FIELD_NAME: WSL_FIELD_NAME if machine.get(WSL_FIELD_NAME) else ""}
    gpu_evaluations = [
        evaluate_tree(lock.gpu_tree, {**fields, GPU_FIELD_NAME: key}) for key in gpu_keys
    ]
    host_evaluations = [evaluate_tree(tree, machine) for tree in lock.host_trees]
    for evaluation in gpu_evaluations + host_evaluations:
        if not evaluation.is_compatible:
            return evaluation
    for gpu in gpus:
        if gpu.get("error") and gpu["vendor"] in lock.gpu_vendors:
            return Evaluation(f"cannot use the {format_gpu_record(gpu)}: {gpu['error']}")
    return _merge_gpu_evaluations(gpu_evaluations, _get_visibility_env(lock, machine, gpus))


def _merge_gpu_evaluations(
    evaluations: Sequence[Evaluation], visibility_env: Mapping[str, str]
) -> Evaluation:
    """Return the evaluation for all GPUs together, given a compatible one for each of them."""
    env = evaluations[0].env if evaluations else {}
    if any(evaluation.env != env for evaluation in evaluations):
        return Evaluation("needs settings for one of these GPUs that do not suit another")
    worst_rank = max((evaluation.rank for evaluation in evaluations), default=0)
    return Evaluation(rank=worst_rank, env={**env, **visibility_env})


def _get_visibility_env(
    lock: ScriptLock, machine: Mapping[str, Any], supported_gpus: Sequence[Mapping[str, Any]]
) -> Mapping[str, str]:
    """Return the variables that restrict a ROCm build to `supported_gpus`."""
    if "amd" not in lock.gpu_vendors:
        return {}
    architectures = [gpu["arch"] for gpu in supported_gpus]
    return build_hip_visibility_variables(machine.get("gpus", ()), architectures)


def _get_gpu_kind(gpu: Mapping[str, Any]) -> str:
    return str(gpu["arch"] or gpu["vendor"])


def _select_supported_gpus(lock: ScriptLock, machine: Mapping[str, Any]) -> list[Any]:
    """Return the GPUs of `machine` that `lock` has to support."""
    all_gpus = machine.get("gpus", [])
    discrete_gpus = [gpu for gpu in all_gpus if not gpu["integrated"]]
    included_gpus = [
        gpu
        for gpu in discrete_gpus or all_gpus
        if _get_gpu_kind(gpu) not in lock.excluded_gpu_kinds
    ]
    gpus = included_gpus or discrete_gpus
    return [gpu for gpu in gpus if gpu["vendor"] in lock.gpu_vendors] or gpus


def _list_gpu_keys(gpus: Sequence[Any], machine: Mapping[str, Any]) -> list[str]:
    keys = []
    for gpu in gpus:
        if machine.get("driver_error") and gpu["vendor"] == "nvidia":
            key = UNUSABLE_GPU_KEY
        else:
            key = format_gpu_key(
                _get_gpu_kind(gpu), is_integrated=gpu["integrated"], is_one_of_several=len(gpus) > 1
            )
        keys.append(key)
    return keys or [NO_GPU_KEY]
