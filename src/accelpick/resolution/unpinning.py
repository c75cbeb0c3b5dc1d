"""This module relaxes the user's requirements, for a hint that says what that would give."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from accelpick.config.inputs import Inputs
from accelpick.config.requirements import InputRequirement
from accelpick.remedy import Change, ChangeKind, Proposal
from accelpick.resolution.request import UserRequest
from accelpick.resolution.retarget import strip_build_selection
from accelpick.wheel_index.model import WheelIndex


def relax_requirement(requirement: InputRequirement, wheel_index: WheelIndex) -> InputRequirement:
    """Return `requirement` without its choice of a build, or if it has none without a version."""
    relaxed = strip_build_selection(requirement, wheel_index)
    lead = _get_family_lead(relaxed.name or "", wheel_index)
    if relaxed.name in wheel_index.get_substitutes(lead):
        relaxed = replace(relaxed, name=lead)
    if relaxed.to_string() != requirement.to_string():
        return relaxed
    return replace(requirement, specifier=SpecifierSet())


def unpin_inputs(inputs: Inputs, wheel_index: WheelIndex) -> Inputs:
    """Return `inputs` without any version or build of the projects in `options.unpinned_names`."""

    def unpin_requirement(requirement: InputRequirement) -> InputRequirement:
        if requirement.name not in inputs.options.unpinned_names:
            return requirement
        return replace(relax_requirement(requirement, wheel_index), specifier=SpecifierSet())

    return replace(
        inputs,
        requirements=list(map(unpin_requirement, inputs.requirements)),
        constraints=list(map(unpin_requirement, inputs.constraints)),
    )


def list_unpin_proposals(
    request: UserRequest, names: Collection[str], wheel_index: WheelIndex
) -> list[Proposal]:
    """Return, for each of `names`, a proposal to relax what `request` says about its family."""
    restricted_names = dict.fromkeys(
        item.name
        for item in (*request.input_requirements, *request.input_constraints)
        if item.name and not item.url and relax_requirement(item, wheel_index) != item
    )
    proposals = [
        tuple(
            Change(ChangeKind.UNPIN, other)
            for other in restricted_names
            if _get_family_lead(other, wheel_index) == _get_family_lead(name, wheel_index)
        )
        for name in names
    ]
    return list(filter(None, proposals))


def _get_family_lead(name: str, wheel_index: WheelIndex) -> str:
    project = wheel_index.get_project(name)
    return (project and project.family_lead) or name
