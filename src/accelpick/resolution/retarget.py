"""This module removes what ties frozen requirements to the hardware that they came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from accelpick.compatibility import messages
from accelpick.compatibility.check import check_gpu_presence
from accelpick.config.inputs import Inputs
from accelpick.config.requirements import InputRequirement
from accelpick.errors import Refusal
from accelpick.index.filenames import parse_distribution_url
from accelpick.machine.model import Machine
from accelpick.redaction import redact_secrets
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.model import matches_extra
from accelpick.wheel_index import rules
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.remedy import Change, ChangeKind
lazy from accelpick.resolution.errors import (
    IncompatibleBuildError,
    ResolutionError,
    get_reported_constraints,
)

MAX_LISTED_NAMES = 3


def retarget_inputs(inputs: Inputs, machine: Machine, wheel_index: WheelIndex) -> Inputs:
    """Return `inputs` with the same releases, but without their builds and build dependencies."""
    requests = [strip_build_selection(request, wheel_index) for request in inputs.requirements]
    dropped_names = _list_dropped_names(requests, machine, wheel_index)
    constraints = [strip_build_selection(item, wheel_index) for item in inputs.constraints]
    notes = inputs.notes
    if dropped_names:
        names = _format_names(dropped_names)
        notes = [*notes, f"the pins of {names} went with the old builds, and were dropped"]
    return replace(
        inputs,
        requirements=[request for request in requests if request.name not in dropped_names],
        constraints=[item for item in constraints if item.name not in dropped_names],
        notes=notes,
    )


def drop_incompatible_pins(inputs: Inputs, finder: CandidateFinder) -> Inputs | None:
    """Return `inputs` without the pins of scanned releases that do not run, or None if it has none.

    Such a release has only one build, so another machine needs another release.
    """
    incompatible_candidates = [
        candidate
        for candidate in (*finder.blocked_candidates.values(), *finder.skipped_candidates)
        if candidate.scan and not candidate.compatibility.is_compatible
    ]
    names = {
        candidate.name
        for item in (*inputs.requirements, *inputs.constraints)
        if any(specifier.operator in ("==", "===") for specifier in item.specifier)
        for candidate in incompatible_candidates
        if candidate.name == item.name and item.specifier.contains(candidate.version, True)
    }
    if not names:
        return None

    def drop_pin(item: InputRequirement) -> InputRequirement:
        if item.name not in names:
            return item
        return replace(_drop_locked_files(item), specifier=SpecifierSet())

    note = f"the pins of {_format_names(sorted(names))} do not run here, and were dropped"
    return replace(
        inputs,
        requirements=list(map(drop_pin, inputs.requirements)),
        constraints=list(map(drop_pin, inputs.constraints)),
        notes=[*inputs.notes, note],
    )


def add_retarget_hint(
    refusal: Refusal,
    requests: Sequence[InputRequirement],
    machine: Machine,
    wheel_index: WheelIndex,
) -> Refusal:
    """Return `refusal`, proposing `--retarget` if some of `requests` are for specific hardware."""
    specific_requests = [
        request for request in requests if is_hardware_specific(request, wheel_index=wheel_index)
    ]
    if not specific_requests:
        return refusal
    # A local version identifies the hardware best, so those requests are listed first.
    specific_requests.sort(key=lambda request: "+" not in request.to_string())
    names = [request.to_string(redact_secrets) for request in specific_requests]
    lines = [f"The file pins builds for particular hardware: {_format_names(names)}."]
    cause = refusal.cause
    needs_nvidia_gpu = any(_is_for_nvidia(request, wheel_index) for request in specific_requests)
    if needs_nvidia_gpu and (incompatibility := check_gpu_presence("cuda", machine)):
        cause = messages.get_incompatibility_cause(incompatibility)
        lines.append("They are for an NVIDIA GPU, and this machine has none.")
    constraints = get_reported_constraints(refusal)
    error = ResolutionError("\n".join([refusal.message, *lines]), None, cause, constraints)
    if isinstance(refusal, IncompatibleBuildError):
        details = [*refusal.details, *lines]
        error = IncompatibleBuildError(refusal.requirement, details, [], cause, constraints)
    return error.with_proposals([(Change(ChangeKind.RETARGET),), *refusal.proposals])


def is_hardware_specific(request: InputRequirement, *, wheel_index: WheelIndex) -> bool:
    """Return True if `request` selects a build, or a project that only some builds depend on."""
    if wheel_index.is_variant_dependency(request.name or ""):
        return True
    stripped_request = strip_build_selection(request, wheel_index)
    return stripped_request.to_string() != request.to_string().replace("===", "==")


def _is_for_nvidia(request: InputRequirement, wheel_index: WheelIndex) -> bool:
    return bool(wheel_index.infer_cuda_major(request.name or "")) or "+cu" in request.to_string()


def _format_names(names: Sequence[str]) -> str:
    text = ", ".join(names[:MAX_LISTED_NAMES])
    if len(names) > MAX_LISTED_NAMES:
        text += f" and {len(names) - MAX_LISTED_NAMES} more"
    return text


def _list_dropped_names(
    requests: Sequence[InputRequirement], machine: Machine, wheel_index: WheelIndex
) -> list[str]:
    """Return the names in `requests` that are only dependencies of a particular build."""
    names = [request.name for request in requests if request.name]
    has_framework = any(wheel_index.get_project_role(name) == "framework" for name in names)
    # Without a framework that would require them again, an NVIDIA machine keeps its libraries.
    if not has_framework and machine.get_backend_gpus("cuda"):
        return []
    return list(filter(wheel_index.is_variant_dependency, names))


def strip_build_selection(request: InputRequirement, wheel_index: WheelIndex) -> InputRequirement:
    """Return `request` without the URL, local version, extra or name that selects a build.

    Its hashes are removed too, because they are those of the other machine's files.
    """
    request = _replace_wheel_url(request, wheel_index)
    name = request.name
    project = wheel_index.get_project(name or "")
    if project or wheel_index.is_variant_dependency(name or ""):
        request = _drop_locked_files(request)
    specifiers = []
    for specifier in map(str, request.specifier):
        public_part, _, local_version = specifier.partition("+")
        if specifier.startswith("==") and (
            project or wheel_index.is_hardware_local_version(local_version)
        ):
            specifiers.append(f"=={public_part.lstrip('=')}")
        else:
            specifiers.append(specifier)
    if project and project.name in wheel_index.get_substitutes(project.family_lead or ""):
        # A CPU-only substitute runs anywhere, and may have been chosen deliberately.
        if rules.get_supported_backends(project) != {"cpu"}:
            name = project.family_lead
    build_extras = rules.get_build_extras(project) if project else {}
    return replace(
        request,
        name=name,
        specifier=SpecifierSet(",".join(specifiers)),
        extras=tuple(extra for extra in request.extras if not matches_extra(build_extras, extra)),
        hashes=frozenset(),
    )


def _drop_locked_files(request: InputRequirement) -> InputRequirement:
    """Return `request` without its restriction to the files in a pylock.toml."""
    if request.index and request.index.files:
        return replace(request, index=None)
    return request


def _replace_wheel_url(request: InputRequirement, wheel_index: WheelIndex) -> InputRequirement:
    """Return `request` as a pin, if its URL is that of a wheel for specific hardware."""
    if not (distribution := parse_distribution_url(request.url or "")):
        return request
    name = distribution.name
    if distribution.file.tag and (
        wheel_index.get_project_role(name) or wheel_index.is_variant_dependency(name)
    ):
        specifier = SpecifierSet(f"=={distribution.version}")
        return replace(request, name=name, specifier=specifier, url=None)
    return request
