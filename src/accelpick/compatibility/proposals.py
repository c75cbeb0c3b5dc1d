"""The changes to a machine that may remove an incompatibility."""

from __future__ import annotations

from accelpick.accelerators.incompatibility import DRIVER_VERSION_KINDS
from accelpick.compatibility import messages
from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.machine.gpu_models import GpuCatalog
from accelpick.machine.model import Machine
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.remedy import Change, ChangeKind, Proposal

_JETPACK_KINDS = (IncompatibilityKind.JETPACK, IncompatibilityKind.OTHER_JETPACK)
_TOOLKIT_CHANGE_BY_KIND = {
    IncompatibilityKind.TOOLKIT: ChangeKind.CUDA_TOOLKIT,
    IncompatibilityKind.NVCC: ChangeKind.CUDA_TOOLKIT,
    IncompatibilityKind.ROCM: ChangeKind.ROCM,
}
# For these, proposals replace the text of `messages.get_incompatibility_hint`.
_PROPOSED_KINDS = frozenset(
    [
        IncompatibilityKind.GPU_BUILD,
        IncompatibilityKind.PYTHON,
        *DRIVER_VERSION_KINDS,
        *_JETPACK_KINDS,
        *_TOOLKIT_CHANGE_BY_KIND,
    ]
)


def list_machine_proposals(
    incompatibility: Incompatibility, machine: Machine, wheel_index: WheelIndex
) -> list[Proposal]:
    """Return the versions of the system's software that may remove `incompatibility`."""
    machine = incompatibility.member or machine
    kind, required = incompatibility.kind, incompatibility.required_value
    if kind in DRIVER_VERSION_KINDS:
        is_known = "nvidia_driver" not in machine.assumed
        return [(Change(ChangeKind.DRIVER, required, is_upgrade=is_known),)]
    if kind in _JETPACK_KINDS:
        is_known = "jetpack" not in machine.assumed
        return [
            (Change(ChangeKind.JETPACK, version, is_upgrade=is_known),)
            for version in _list_newer_jetpacks(machine, wheel_index)
        ]
    if change_kind := _TOOLKIT_CHANGE_BY_KIND.get(kind):
        is_known = machine.is_host and not machine.origins.get("gpus", "").startswith("--")
        return [(Change(change_kind, required, is_upgrade=is_known),)]
    return []


def _list_newer_jetpacks(machine: Machine, wheel_index: WheelIndex) -> list[str]:
    """Return the JetPack releases that `machine` can be upgraded to, oldest first."""
    current = parse_version_tuple(machine.jetpack or "0")
    catalog = GpuCatalog(wheel_index)
    architectures = {gpu.arch for gpu in machine.gpus}
    return [
        version
        for version, release in wheel_index.hardware["jetson"]["jetpacks"].items()
        if parse_version_tuple(version) > current
        and any(catalog.resolve_name(board).arch in architectures for board in release["gpus"])
    ]


def get_incompatibility_advice(incompatibility: Incompatibility, machine: Machine) -> str | None:
    """Return the hint for `incompatibility` that no resolution can verify, if it has one."""
    kind = incompatibility.kind
    if kind is IncompatibilityKind.JETPACK:
        return messages.JETPACK_WHEEL_HINT
    if kind in _PROPOSED_KINDS:
        return None
    return messages.get_incompatibility_hint(incompatibility, machine)
