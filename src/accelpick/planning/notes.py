"""The notes of a plan, which report whatever was assumed, excluded or downgraded."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import date

from packaging.version import Version

from accelpick.compatibility.check import check_compatibility
from accelpick.compatibility.messages import format_incompatibility
from accelpick.machine.model import Machine
from accelpick.machine.notes import iter_machine_notes
from accelpick.models.release import strip_local_version
from accelpick.planning.picks import SummarizedRejection
from accelpick.planning.shared_libraries import list_unprovided_libraries
from accelpick.resolution.model import (
    ANY_SUBSTITUTE,
    GENERIC_BUILD,
    Candidate,
    list_project_requirements,
)
from accelpick.resolution.result import ResolutionResult
from accelpick.wheel_index.model import Project
from accelpick.wording import format_count
lazy from accelpick.index.notices import describe_project_status, describe_yank
lazy from accelpick.resolution.wheel_variants import describe_skipped_variants
lazy from accelpick.wheel_index.nightly_builds import get_nightly_date, has_nightly_builds


def _is_installed_by_conda(candidate: Candidate) -> bool:
    return bool(candidate.installed and candidate.installed.is_conda_managed)


def iter_package_notes(
    result: ResolutionResult, candidate: Candidate, rejections: Sequence[SummarizedRejection]
) -> Iterator[str]:
    """Yield the notes about the selected `candidate`."""
    if not _is_pinned_dependency(result, candidate):
        yield from _iter_downgrade_notes(candidate, rejections)
    if (
        result.wheel_index.is_scanned_project(candidate.name)
        and candidate.build is not GENERIC_BUILD
    ):
        yield from _iter_build_notes(candidate)
    project = result.wheel_index.get_project(candidate.name)
    if not project or project.role != "framework" or _is_installed_by_conda(candidate):
        return
    selector = result.backend_selector
    family_lead = project.family_lead or ""
    # If GPU support is opt-in, the backend is worth a note only for a requested package.
    if not result.wheel_index.is_gpu_opt_in(project.name) or selector.is_requested(project):
        if backend_note := selector.notes.get(family_lead):
            yield backend_note
    if candidate.is_cpu_fallback:
        yield from _iter_cpu_fallback_notes(candidate, project)
    yield from _iter_build_notes(candidate)
    if _may_have_native_nightly(result, candidate, project):
        yield f"--nightly takes a nightly build of {project.name} if one has code for this GPU"
    family_uses_gpu = selector.get_backend(family_lead) != "cpu"
    if (
        family_uses_gpu
        and candidate.backend == "cpu"
        and result.wheel_index.get_substitutes(family_lead)
    ):
        yield (
            f"{candidate.name} runs only on the CPU; "
            f"a request for {family_lead} gets the GPU's flavour"
        )


def _may_have_native_nightly(
    result: ResolutionResult, candidate: Candidate, project: Project
) -> bool:
    """Return True if the family lead `candidate` has only PTX, and nightlies were not tried."""
    options, compatibility = result.inputs.options, candidate.compatibility
    if options.nightly or options.pypi_only or compatibility.is_native or compatibility.env:
        return False
    return project.name == project.family_lead and has_nightly_builds(project)


def _is_pinned_dependency(result: ResolutionResult, candidate: Candidate) -> bool:
    """Return True for a scanned package that is not requested, and that a dependant pins."""
    name = candidate.name
    if not result.wheel_index.is_scanned_project(name) or result.list_user_requirements(name):
        return False
    return any(requirement.is_pin for requirement, _ in result.solution.list_requirements(name))


def _iter_downgrade_notes(
    candidate: Candidate, rejections: Sequence[SummarizedRejection]
) -> Iterator[str]:
    """Yield a note if newer releases were rejected because of conflicts."""
    release = strip_local_version(candidate.version)
    conflicts = [
        item
        for item in rejections
        if (item.rejection.cause == "conflict" or item.is_due_to_dependency)
        and strip_local_version(Version(item.rejection.version)) > release
    ]
    if conflicts:
        newest_version = conflicts[0].rejection.version
        reason = conflicts[-1].summary
        yield f"{candidate.name} is {candidate.version}, not {newest_version}: {reason}"


def _iter_scan_notes(result: ResolutionResult, candidate: Candidate) -> Iterator[str]:
    """Yield a note if `candidate` is unchecked, lacks a library, or cannot use the GPU."""
    if reason := result.get_unchecked_reason(candidate):
        yield f"the binaries of {candidate} are unchecked, because {reason}"
    if filenames := ", ".join(list_unprovided_libraries(result, candidate)):
        yield (
            f"{candidate} links {filenames}, which no wheel in the plan is known to contain; "
            "it loads only if a dependency or the system provides that"
        )
    if result.is_cpu_only_dependency(candidate.name):
        machine = result.served_machine
        compatibility = check_compatibility(
            candidate.build, machine, wheel_index=result.wheel_index
        )
        if not compatibility.is_compatible:
            reason = format_incompatibility(compatibility.primary_incompatibility, machine)
            yield f"{candidate} will run on the CPU only: it {reason}"
        elif not candidate.build.backend:
            yield f"{candidate} will run on the CPU only: no wheel with its GPU code runs here"


def _iter_cpu_fallback_notes(candidate: Candidate, project: Project) -> Iterator[str]:
    if project.is_gpu_only:
        yield f"{candidate} is installed, but can be used only with its GPU"
    elif project.name == project.family_lead:
        yield f"{candidate} will run on the CPU; it brings gigabytes that a +cpu build does not"
    elif not project.follows_lead:
        yield f"{candidate} will run on the CPU"


def _iter_build_notes(candidate: Candidate) -> Iterator[str]:
    if candidate.build is GENERIC_BUILD or candidate.build.has_unknown_targets:
        yield f"{candidate} is not in the wheel index, so only the kernel check can verify it"
    if not candidate.compatibility.is_native and not candidate.compatibility.env:
        yield f"{candidate} has only PTX for this GPU, so its first kernels compile slowly"
    if candidate.index and get_nightly_date(candidate.version):
        yield f"{candidate} is a nightly build, which its index keeps only for a limited time"
    if candidate.build.note and not candidate.is_cpu_fallback:
        yield f"{candidate} {candidate.build.note}"


def get_oldest_record_date(result: ResolutionResult) -> str:
    """Return the date of the oldest release records that `result` uses, or an empty string."""
    dates = (
        result.wheel_index.get_release_records(name).date for name in result.solution.candidates
    )
    return min(filter(None, dates), default="")


def list_variable_notes(run_env: Mapping[str, str]) -> list[str]:
    """Return a note for each variable that must be set at run time."""
    return [f"set {name}={value} whenever these packages run" for name, value in run_env.items()]


def iter_gpu_notes(
    machine: Machine, served_machine: Machine, framework_backends: set[str | None]
) -> Iterator[str]:
    """Yield a note for each unused GPU of `machine`, if the frameworks use any GPU."""
    if framework_backends <= {"cpu", None}:
        return
    for gpu in dict.fromkeys(machine.gpus):
        if gpu not in served_machine.gpus and not gpu.integrated:
            yield f"{gpu} is left out: no build serves it together with the other GPUs"
        elif gpu not in served_machine.gpus or gpu.backend not in framework_backends:
            yield f"{gpu} is left out in favour of the other GPU"


def iter_plan_notes(result: ResolutionResult) -> Iterator[str]:
    """Yield the notes about the machine and about the solution as a whole."""
    machine = result.machine
    candidates = result.solution.candidates
    yield from iter_machine_notes(machine)
    framework_backends = {
        candidate.backend
        for candidate in result.primary_candidates
        if candidate.scan or result.wheel_index.get_project_role(candidate.name) == "framework"
    }
    yield from iter_gpu_notes(machine, result.served_machine, framework_backends)
    substitutes = {**result.substitutions.replacements, **result.dependency_substitutes}
    for generic_name, substitute in substitutes.items():
        yield f"{substitute} is used instead of {generic_name}, which would overwrite it"
    unchecked_names = sorted(
        name
        for name, candidate in candidates.items()
        if result.wheel_index.is_unchecked_accelerator_package(name)
        and not (candidate.scan or _is_installed_by_conda(candidate))
    )
    if unchecked_names and machine.gpus:
        names = ", ".join(unchecked_names)
        yield f"the wheel index has no builds of {names}, so GPU support was not checked"
    for candidate in candidates.values():
        if candidate.file and candidate.is_yanked:
            yield describe_yank(str(candidate), candidate.file)
        yield from _iter_scan_notes(result, candidate)
    yield from dict.fromkeys(_iter_project_status_notes(result))
    yield from _iter_wheel_variant_notes(result)
    yield from _iter_unknown_extra_notes(result)


def _iter_project_status_notes(result: ResolutionResult) -> Iterator[str]:
    """Yield the status of each project to be installed, and of each quarantined one avoided."""
    candidates = result.solution.candidates
    for name, candidate in candidates.items():
        if not (candidate.installed or candidate.direct or candidate.index):
            if status := result.get_listing(name).status:
                yield describe_project_status(name, status)
    for parent, conflict in result.solution.conflicts.items():
        for requirement in list_project_requirements(conflict):
            name = requirement.name
            is_listed = not (requirement.direct or requirement.index or requirement.installed_only)
            if is_listed and name not in candidates and name not in result.environment.packages:
                status = result.get_listing(name).status
                if status and status.is_quarantined:
                    yield f"{parent} is not used: {describe_project_status(name, status)}"


def _iter_wheel_variant_notes(result: ResolutionResult) -> Iterator[str]:
    """Yield a note for each package that would have been selected among wheel variants too."""
    if not result.is_complete:
        return  # The wheel index records none.
    for name, candidate in result.solution.candidates.items():
        if candidate.installed or candidate.direct:
            continue
        requirements = [requirement for requirement, _ in result.solution.list_requirements(name)]
        listings = [result.get_vendor_listing(candidate)]
        # The user's indexes are not asked for a vendor's own dependency.
        if not any(requirement.index for requirement in requirements):
            listings.append(result.get_listing(name))
        for listing in listings:
            if listing is not None and (
                note := describe_skipped_variants(
                    name, listing, requirements, result.machine, candidate
                )
            ):
                yield note
                break


def _iter_unknown_extra_notes(result: ResolutionResult) -> Iterator[str]:
    """Yield a note for each extra that the user requested and its package does not declare."""
    for key in result.solution.requirements:
        if "[" not in key or ANY_SUBSTITUTE in key:
            continue
        for requirement, parent in result.solution.list_requirements(key):
            if parent:
                continue
            candidate = result.solution.candidates[requirement.name]
            if requirement.extra not in result.get_metadata(candidate).extras:
                yield f"{candidate} has no extra named {requirement.extra}"


def iter_data_age_notes(result: ResolutionResult) -> Iterator[str]:
    """Yield the age of the release records, if no package index was queried."""
    if not result.is_complete and (record_date := get_oldest_record_date(result)):
        day_count = max(0, (date.today() - date.fromisoformat(record_date)).days)
        age = format_count(day_count, "day")
        yield f"this uses data of {record_date}, {age} old; `install` also reads what is newer"
