"""Applying changes to a request, with the effect that their flags have on a command line."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name

from accelpick.config.options import Options
from accelpick.environment.target import Target
from accelpick.machine.arguments import MachineArgument, normalize_machine_argument
from accelpick.machine.describe import Description
from accelpick.machine.model import Machine
from accelpick.remedies.request import CommandRequest
from accelpick.remedy import TARGET_KINDS, Change, ChangeKind

# The field of `Description` that each kind sets.
MACHINE_FIELD_BY_KIND = {
    ChangeKind.PYTHON: "python_version",
    ChangeKind.GPU: "gpus",
    ChangeKind.DRIVER: "driver",
    ChangeKind.JETPACK: "jetpack",
    ChangeKind.ROCM: "rocm",
    ChangeKind.CUDA_TOOLKIT: "cuda_toolkit",
}


def apply_changes(request: CommandRequest, changes: Iterable[Change]) -> CommandRequest:
    """Return `request` with `changes`. An index that the user has excluded is only assumed."""
    for change in changes:
        request = _apply_change(request, change)
    return request


def replace_backend(settings: Sequence[str], setting: str) -> list[str]:
    """Return the --backend `settings` with `setting`, and without those that would override it."""
    name, _, _ = setting.rpartition("=")
    kept_settings = []
    for other in settings:
        other_name, _, other_backend = other.rpartition("=")
        if name:
            is_overriding = canonicalize_name(other_name) == name
        else:
            is_overriding = not other_name or other_backend != "cpu"
        if not is_overriding:
            kept_settings.append(other)
    return [*kept_settings, setting]


def replace_requirement(arguments: Sequence[str], change: Change) -> list[str]:
    """Return `arguments` with the `REQUIREMENT` `change` applied."""
    if not change.value:
        return [text for text in arguments if text != change.replaces]
    return [change.value if text == change.replaces else text for text in arguments]


def _apply_change(request: CommandRequest, change: Change) -> CommandRequest:
    if change.kind in MACHINE_FIELD_BY_KIND:
        return _change_machines(request, change)
    if change.kind in TARGET_KINDS:
        target = replace(request.target or Target(), python=None, system=False)
        fields: dict[str, Any] = dict.fromkeys(TARGET_KINDS) | {change.kind: change.value}
        return replace(request, target=replace(target, **fields))
    match change.kind:
        case ChangeKind.REQUIREMENT:
            return replace(request, requirements=replace_requirement(request.requirements, change))
        case ChangeKind.SHARED_LOCK:
            return replace(request, shared=True)
        case ChangeKind.SEPARATE_LOCKS:
            return replace(request, shared=False, lock_directory=change.value or None)
        case ChangeKind.ONLINE:
            return replace(request, is_offline_estimate=True)
    return replace(request, options=_change_options(request.options, change))


def _change_options(options: Options, change: Change) -> Options:
    value = change.value
    match change.kind:
        case ChangeKind.BACKEND:
            return replace(options, backends=replace_backend(options.backends, value))
        case ChangeKind.VENDOR_INDEXES:
            return replace(options, pypi_only=False, assumes_vendor_indexes=True)
        case ChangeKind.PYPI_ONLY:
            return replace(options, pypi_only=True)
        case ChangeKind.ALLOW_INDEX:
            return replace(options, assumed_indexes=(*options.assumed_indexes, value))
        case ChangeKind.NIGHTLY:
            return replace(options, nightly=True)
        case ChangeKind.PRERELEASES:
            return replace(options, sources=replace(options.sources, pre=True))
        case ChangeKind.EXCLUDE_NEWER:
            return replace(options, exclude_newer=value)
        case ChangeKind.RETARGET:
            return replace(options, retarget=True)
        case ChangeKind.INSTALLER:
            return replace(options, installer=value)
        case ChangeKind.UNPIN:
            return replace(options, unpinned_names=(*options.unpinned_names, value))
    raise AssertionError(f"{change.kind} does not change an option")


def _change_machines(request: CommandRequest, change: Change) -> CommandRequest:
    request = replace(
        request,
        machine=_change_descriptions(request.machine, change),
        configured_machines=request.configured_machines
        and _change_descriptions(request.configured_machines, change),
    )
    if change.kind is ChangeKind.PYTHON and request.target:
        return replace(request, target=replace(request.target, python=None))
    return request


def _change_descriptions(argument: MachineArgument, change: Change) -> list[Description]:
    descriptions = []
    for item in normalize_machine_argument(argument):
        description = _to_description(item) if isinstance(item, Machine) else item
        value = [change.value] if change.kind is ChangeKind.GPU else change.value
        fields: dict[str, Any] = {MACHINE_FIELD_BY_KIND[change.kind]: value}
        descriptions.append(replace(description, **fields))
    return descriptions


def _to_description(machine: Machine) -> Description:
    return Description(values=machine.to_json(), name=machine.name)
