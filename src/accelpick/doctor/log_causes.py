"""The cause of a log message, given the machine and the packages."""

from __future__ import annotations

import re

from accelpick.accelerators.cuda.targets import is_sass_compatible
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.log_conditions.evaluator import ConditionEvaluator
from accelpick.doctor.log_conditions.gpus import list_identified_cuda_gpus
from accelpick.doctor.log_scanner import SignatureMatch
from accelpick.machine.model import Gpu

HARMLESS_CAUSE = "harmless"
UNRELATED_CAUSE = "unrelated"  # The error is real, and is not a fault of the installation.
UNDETERMINED_CAUSE = "unclear"
_SASS_TARGET_PATTERN = r"(?<!compute_)\b(?:sm_)?(\d+\.\d|\d{2,3})[af]?\b"


def list_possible_causes(
    context: DiagnosticContext, match: SignatureMatch, conditions: ConditionEvaluator
) -> list[str]:
    """Return the causes that `match` can confirm, and then the one that it shows by itself."""
    capabilities = [gpu.capability for gpu in list_identified_cuda_gpus(context)]
    if "lowest" in match.groups:
        required_capability = int(match.groups["lowest"].replace(".", "").ljust(2, "0"))
        if capabilities and min(capabilities) >= required_capability:
            return _list_causes_of_met_requirement(match)
    elif cause := _compare_with_quoted_targets(context, match, capabilities):
        return [cause]
    return [*match.signature.get("suspects", ()), _select_signature_cause(match, conditions)]


def _list_causes_of_met_requirement(match: SignatureMatch) -> list[str]:
    """Return the causes of `match`, which demands a compute capability that the GPU has."""
    if match.is_warning or not match.location.exception_class:
        return [HARMLESS_CAUSE]
    # The package rejects a GPU that it, or the compiler that it asks, does not know.
    return ["nvcc-torch-mismatch", "ptxas-missing-or-old", "gpu-too-new", UNDETERMINED_CAUSE]


def _compare_with_quoted_targets(
    context: DiagnosticContext, match: SignatureMatch, capabilities: list[int]
) -> str | None:
    """Return the cause of `match` if its message lists the targets of the build."""
    groups = match.groups
    if "gpu" in groups:
        capabilities = [int(groups["gpu"].replace(".", ""))]
    quoted_targets = re.findall(_SASS_TARGET_PATTERN, groups.get("targets", ""))
    targets = [target.replace(".", "") for target in quoted_targets]
    if not (capabilities and targets):
        return None
    gpu = Gpu("nvidia", "", f"sm_{capabilities[0]}")
    if gpu.capability < min(map(int, targets)):
        return "gpu-too-old"
    has_compatible_target = any(
        is_sass_compatible(target, gpu, "0", wheel_index=context.wheel_index) for target in targets
    )
    is_above_all_targets = gpu.capability > max(map(int, targets))
    if has_compatible_target and (match.signature.get("range") or is_above_all_targets):
        return HARMLESS_CAUSE
    return "gpu-too-new"


def _select_signature_cause(match: SignatureMatch, conditions: ConditionEvaluator) -> str:
    """Return the first of the signature's `causes` whose conditions all hold."""
    for entry in match.signature["causes"]:
        names, _, cause = entry.rpartition(": ")
        if all(map(conditions.is_true, names.split())):
            return cause
    return UNDETERMINED_CAUSE
