"""The sentence that says what a remedy changes, and which builds it gives."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from accelpick.planning.plan import PackageAction, Pick, Plan
from accelpick.remedies.request import CommandRequest
from accelpick.remedy import Change, ChangeKind
from accelpick.wording import format_truncated_list

_PHRASE_BY_KIND = {
    ChangeKind.BACKEND: "--backend {}",
    ChangeKind.VENDOR_INDEXES: "leaving out --pypi-only",
    ChangeKind.PYPI_ONLY: "--pypi-only",
    ChangeKind.ONLINE: "leaving out --offline",
    ChangeKind.ALLOW_INDEX: "--allow-index {}",
    ChangeKind.NIGHTLY: "--nightly",
    ChangeKind.PRERELEASES: "--pre",
    ChangeKind.EXCLUDE_NEWER: "disabling --exclude-newer",
    ChangeKind.RETARGET: "--retarget",
    ChangeKind.INSTALLER: "--installer {}",
    ChangeKind.PYTHON: "Python {}",
    ChangeKind.SHARED_LOCK: "--shared",
    ChangeKind.SEPARATE_LOCKS: "a lock for each kind of machine",
    ChangeKind.UNPIN: "unpinning {} in the input files",
}
_SOFTWARE_BY_KIND = {
    ChangeKind.DRIVER: "NVIDIA driver",
    ChangeKind.JETPACK: "JetPack",
    ChangeKind.ROCM: "ROCm",
    ChangeKind.CUDA_TOOLKIT: "CUDA toolkit",
}


def describe_change(change: Change) -> str | None:
    """Return a noun phrase for `change`, or None if it only follows from another change."""
    if software := _SOFTWARE_BY_KIND.get(change.kind):
        if change.is_upgrade:
            return f"upgrading to {software} {change.value}"
        return f"{software} {change.value}, if the machine has it,"
    if change.kind is ChangeKind.REQUIREMENT:
        return f"requesting {change.value} instead" if change.value else None
    if change.kind is ChangeKind.VENDOR_INDEXES and change.is_manual:
        return "repeating the lock's request without --pypi-only"
    phrase = _PHRASE_BY_KIND.get(change.kind)
    return phrase and phrase.format(change.value)


def format_pick(pick: Pick) -> str:
    """Return text such as "torch 2.14.1+cu126" or "jax 0.12.0 (cuda13)"."""
    if pick.variant and pick.variant not in pick.version:
        return f"{pick.name} {pick.version} ({pick.variant})"
    return f"{pick.name} {pick.version}"


def describe_remedy(
    changes: Sequence[Change], request: CommandRequest, plans: Sequence[Plan]
) -> str:
    """Return what `changes` are and what they give. `request` has them, and results in `plans`."""
    builds = list(dict.fromkeys(build for plan in plans for build in _iter_builds(plan)))
    kinds = [change.kind for change in changes]
    if kinds == [ChangeKind.REQUIREMENT] and _has_newest_release(request, plans):
        return f"{builds[0]} is the newest that runs here"
    *others, last = _list_phrases(changes)
    subject = f"{', '.join(others)} and {last}" if others else last
    verb = "give" if others else "gives"
    return f"{subject} {verb} {format_truncated_list(builds) or 'a solution'}"


def _iter_builds(plan: Plan) -> Iterator[str]:
    """Yield the picks of `plan`. Those with a backend are first, as the list may be truncated."""
    for pick in sorted(plan.picks, key=lambda pick: pick.backend is None):
        text = format_pick(pick)
        if pick.backend == "cpu" and plan.machine.gpus and "cpu" not in text:
            text += " on the CPU"
        yield text


def _has_newest_release(request: CommandRequest, plans: Sequence[Plan]) -> bool:
    """Return True if nothing but the machine restricts the one package that `request` names."""
    options = request.options
    if len(plans) != 1 or options.requirement_files or options.editables:
        return False
    if len(request.requirements) != 1 or not re.fullmatch(r"[\w.-]+", request.requirements[0]):
        return False
    packages = plans[0].packages or ()
    has_installed_package = any(package.action is PackageAction.KEEP for package in packages)
    return bool(plans[0].picks and plans[0].picks[0].backend) and not has_installed_package


def _list_phrases(changes: Sequence[Change]) -> list[str]:
    """Return a phrase for each kind of change in `changes`."""
    phrases = []
    for kind in dict.fromkeys(change.kind for change in changes):
        same_kind = [change for change in changes if change.kind is kind]
        values = ", ".join(change.value for change in same_kind if change.value)
        phrases.append(describe_change(replace(same_kind[0], value=values)))
    return list(filter(None, phrases))
