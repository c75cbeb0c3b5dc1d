"""Explaining why each candidate was selected, and why preferred ones were rejected."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from accelpick.accelerators.incompatibility import DRIVER_VERSION_KINDS
from accelpick.compatibility import messages
from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.models.build import Build
from accelpick.models.release import strip_local_version
from accelpick.planning.plan import Pick, Rejection
from accelpick.redaction import redact_secrets
from accelpick.resolution.model import GENERIC_BUILD, Candidate
from accelpick.resolution.result import ResolutionResult
from accelpick.value_classes import value_class
lazy from accelpick.resolution.conflicts import format_conflict_lines
lazy from accelpick.resolution.explain import describe_incompatible_candidate


@value_class
class SummarizedRejection:
    """A rejection, with a summary that is short enough for a row of the plan."""

    rejection: Rejection
    summary: str
    # Whether the candidate itself runs on the machine, and one of its dependencies does not.
    is_due_to_dependency: bool = False

    def with_required_driver(self, incompatibility: Incompatibility) -> SummarizedRejection:
        """Return a copy that records the driver which removes `incompatibility`, if one does."""
        if incompatibility.kind not in DRIVER_VERSION_KINDS:
            return self
        rejection = replace(self.rejection, required_driver=incompatibility.required_value)
        return replace(self, rejection=rejection)


def iter_rejections(result: ResolutionResult, selected: Candidate) -> Iterator[SummarizedRejection]:
    """Yield the candidates that the user's requirements allow, and that rank above `selected`."""
    if selected.build is GENERIC_BUILD and result.wheel_index.get_project_role(selected.name):
        return  # A third party's build has no rank among the known builds.
    requirements = result.list_user_requirements(selected.name)
    name = next((item.name for item in requirements if item.allows_substitutes), selected.name)
    for candidate in result.iter_allowed_candidates(name, requirements):
        if candidate is selected:
            return
        if strip_local_version(candidate.version) < strip_local_version(selected.version):
            continue
        if candidate.version.is_prerelease or candidate.is_yanked:
            continue
        if rejection := explain_rejection(result, candidate, selected):
            yield rejection


def explain_rejection(
    result: ResolutionResult, candidate: Candidate, selected: Candidate
) -> SummarizedRejection | None:
    """Return why `selected` was preferred to `candidate`, or None if that is not worth saying."""
    evaluated = result.evaluate_candidate(candidate)
    if candidate.build.is_last_resort and not selected.build.is_last_resort:
        if rejection := _explain_last_resort(evaluated):
            return rejection
    if evaluated.compatibility.is_compatible:
        return _explain_compatible_rejection(result, candidate, selected)
    incompatibility = evaluated.compatibility.primary_incompatibility
    if incompatibility.kind is IncompatibilityKind.UPLOAD_DATE:
        return None
    machine = result.served_machine
    rejection = _create_rejection(
        candidate,
        messages.get_incompatibility_cause(incompatibility),
        messages.summarize_incompatibility(incompatibility, str(candidate), machine),
        describe_incompatible_candidate(evaluated, machine),
    )
    return rejection.with_required_driver(incompatibility)


def _explain_last_resort(candidate: Candidate) -> SummarizedRejection | None:
    """Return why `candidate` is a last resort, unless it is known not to run at all."""
    kinds = {item.kind for item in candidate.compatibility.incompatibilities}
    if kinds - {IncompatibilityKind.UNKNOWN_TARGETS, IncompatibilityKind.CONFIRMATION}:
        return None
    if candidate.build.device_targets:
        summary = f"{candidate} would install a second ROCm beside the system's"
    else:
        summary = f"{candidate} requires the device wheels of every AMD GPU"
    return _create_rejection(candidate, "not-preferred", summary)


def _explain_compatible_rejection(
    result: ResolutionResult, candidate: Candidate, selected: Candidate
) -> SummarizedRejection | None:
    """Return why `candidate` was rejected although it runs on the machine."""
    if candidate.is_cpu_fallback and not selected.is_cpu_fallback:
        return None
    is_less_native = selected.compatibility.is_native and not candidate.compatibility.is_native
    if is_less_native and not candidate.scan:
        summary = f"{candidate} has no native code for this GPU"
        return _create_rejection(candidate, "not-native", summary)
    is_extension = candidate.scan or result.wheel_index.is_extension(candidate.name)
    if is_extension and not selected.from_source:
        if candidate.from_source:
            summary = f"{candidate.name} {candidate.version} has no wheel that suits"
            return _create_rejection(candidate, "not-prebuilt", summary)
        if result.requires_framework_change(candidate):
            summary = f"{candidate} is for another build than the one that is there"
            return _create_rejection(candidate, "conflict", summary)
    return _explain_conflict(result, candidate)


def _explain_conflict(result: ResolutionResult, candidate: Candidate) -> SummarizedRejection | None:
    """Return the requirements that exclude `candidate`, or None if no conflict is known."""
    for requirement, parent in result.solution.list_requirements(candidate.name):
        if not requirement.is_satisfied_by(candidate):
            summary = format_conflict_lines([(requirement, parent)])[0]
            return _create_rejection(candidate, "conflict", summary)
    conflict = result.solution.conflicts.get(candidate)
    if conflict is None:
        return None
    dependency = result.find_conflict_cause(conflict)
    if not (dependency and dependency.compatibility.has_gpu_incompatibility):
        return _create_rejection(candidate, "conflict", _summarize_conflict(result, candidate))
    incompatibility = dependency.compatibility.primary_incompatibility
    reason = messages.format_incompatibility(incompatibility, result.served_machine)
    summary = f"{candidate} needs {dependency}, which {reason}"
    cause = messages.get_incompatibility_cause(incompatibility)
    rejection = _create_rejection(candidate, cause, summary, summary)
    return replace(rejection.with_required_driver(incompatibility), is_due_to_dependency=True)


def _summarize_conflict(result: ResolutionResult, candidate: Candidate) -> str:
    conflict = result.solution.conflicts[candidate]
    match result.describe_conflict(conflict):
        case [first_line, *_, last_line]:
            return f"{last_line}, but {first_line}"
        case [only_line]:
            return f"{only_line}, which is unavailable for this machine"
    return f"{candidate} conflicts with the other packages"


def _create_rejection(
    candidate: Candidate, cause: str, summary: str, message: str | None = None
) -> SummarizedRejection:
    if message is None:
        message = f"{candidate} was rejected: {summary}"
    version = str(candidate.version)
    rejection = Rejection(candidate.name, version, candidate.build.variant, cause, message)
    return SummarizedRejection(rejection, summary)


def explain_pick(
    result: ResolutionResult, candidate: Candidate, rejections: Sequence[SummarizedRejection]
) -> str:
    """Return why `candidate` was selected, or an empty string if there is no particular reason."""
    if result.is_installed_build(candidate):
        assert candidate.installed
        return "inherited" if candidate.installed.is_inherited else "already installed"
    if candidate.direct:
        return "as requested"
    if candidate.build.source_build_file:
        return _describe_source_build(result, candidate.build)
    framework_requirement = result.get_framework_requirement(candidate)
    if framework_requirement and candidate.build.abi:
        return f"made for {result.solution.candidates[framework_requirement.name]}"
    if rejections and candidate.replaces_wheel:
        return f"compiled from source, because the wheel of {rejections[0].summary}"
    if rejections:
        return rejections[0].summary
    if candidate.scan:
        return _describe_scanned_build(result, candidate)
    if not candidate.backend or result.wheel_index.get_project_role(candidate.name) != "framework":
        return ""
    if gpus := result.served_machine.get_backend_gpus(candidate.backend):
        return messages.format_gpu_support(gpus, candidate.compatibility)
    return "runs on the CPU" if candidate.backend == "cpu" else "matches what is installed"


def _describe_scanned_build(result: ResolutionResult, candidate: Candidate) -> str:
    assert candidate.scan
    if candidate.scan.gpu_code and candidate.backend:
        gpus = result.served_machine.get_backend_gpus(candidate.backend)
        return messages.format_gpu_support(gpus, candidate.compatibility)
    if framework := result.solution.candidates.get(candidate.scan.framework or ""):
        return f"loads with {framework}"
    return "runs on the CPU" if candidate.scan.gpu_code else ""


def _describe_source_build(result: ResolutionResult, build: Build) -> str:
    gpus = result.served_machine.get_backend_gpus(build.backend or "")
    target = messages.format_gpu_targets(gpus) or result.machine.cpu or result.machine.arch
    if not build.env:
        return f"compiled for {target}"
    variables = " ".join(f"{name}={value}" for name, value in build.env.items())
    return f"compiled with {variables}, for {target}"


def create_pick(result: ResolutionResult, candidate: Candidate, reason: str) -> Pick:
    """Return the public description of `candidate`, with the secrets in its URLs redacted."""
    build = candidate.build
    index = candidate.index
    if not index and build.extras:  # The packages that the extra requires come from this index.
        index = build.index
    source = candidate.direct or candidate.file
    return Pick(
        name=candidate.name,
        version=str(candidate.version),
        backend=candidate.backend or ("cpu" if candidate.scan and build.backend else None),
        variant=build.variant,
        extras=sorted(result.get_extras(candidate)),
        index=redact_secrets(result.inputs.options.apply_mirrors(index.url)) if index else None,
        url=redact_secrets(source.url) if source and source.url else None,
        evidence=None if build is GENERIC_BUILD else build.evidence,
        why=reason,
    )
