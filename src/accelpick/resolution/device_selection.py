"""This module selects the device wheels that a build is installed with."""

from __future__ import annotations

import re

from packaging.utils import canonicalize_name

from accelpick.accelerators.rocm_devices import list_device_targets, with_device_targets
from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.config.requirements import InputRequirement
from accelpick.models.build import Build
from accelpick.resolution.context import ResolutionContext
from accelpick.wheel_index.model import Project

# An extra that names one target, or all of them.
_DEVICE_EXTRA_PATTERN = r"(?:.+-)?device-(?:gfx(\w+)|all)"


def select_device_wheels(
    context: ResolutionContext, project: Project, build: Build
) -> tuple[Build, list[Incompatibility]]:
    """Return `build` with the targets to install, and an error for each requested one it lacks.

    They are those of the machine's GPUs, of the extras that the user gave, and of the family's
    installed build. If `build` lacks one of the machine's, it has all its targets instead.
    """
    lead = project.family_lead or project.name
    installed_build = None
    if lead in context.environment.packages:
        installed_build = context.environment.get_installed_build(lead)
    requests = _list_family_requests(context, project)
    is_installed = installed_build is not None and installed_build.variant == build.variant
    is_named = any(request.url or "+" in str(request.specifier) for request in requests)
    available = set(list_device_targets(build, include_untested=is_installed or is_named))

    required = {gpu.kind.removeprefix("gfx") for gpu in context.machine.get_backend_gpus("rocm")}
    if not required <= available:
        return with_device_targets(build, available), []
    for request in requests:
        for extra in map(canonicalize_name, request.extras):
            if match := re.fullmatch(_DEVICE_EXTRA_PATTERN, extra):
                required |= {match[1]} if match[1] else available
    if installed_build and installed_build.device_targets:
        required |= available & set(installed_build.gfx.split())
    errors = [
        Incompatibility(IncompatibilityKind.WHEEL, f"has no device wheel for gfx{target}")
        for target in sorted(required - available)
    ]
    return with_device_targets(build, required & available), errors


def _list_family_requests(context: ResolutionContext, project: Project) -> list[InputRequirement]:
    """Return the user's requirements and constraints on the family of `project`."""
    requests = (*context.request.input_requirements, *context.request.input_constraints)
    return [request for request in requests if request.name in project.family["projects"]]
