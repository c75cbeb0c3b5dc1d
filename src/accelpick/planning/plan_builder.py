"""Building a plan from the result of a resolution."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from packaging.version import Version

from accelpick.accelerators.registry import get_visibility_env
from accelpick.config.options import create_missing_hash_error
from accelpick.models.usage import Usage
from accelpick.planning import inheritance, notes, picks, requirement_lines
from accelpick.planning.extensions import get_source_extensions
from accelpick.planning.plan import Package, PackageAction, Pick, Plan, Rejection
from accelpick.planning.shared_libraries import list_candidate_libraries, list_loader_notes
from accelpick.planning.upper_bounds import UpperBound, get_library_upper_bounds
from accelpick.resolution.model import Candidate
from accelpick.resolution.result import ResolutionResult
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.environment.build_record import get_extension_record_fields
lazy from accelpick.environment.platform_origin import get_cpu_record_fields


@value_class
class _ExplainedPick:
    """A pick, with the rejections and notes that belong to it."""

    pick: Pick
    rejections: list[Rejection]
    notes: list[str]


def build_plan(result: ResolutionResult, *, pin_all: bool = False) -> Plan:
    """Return the plan for the solution in `result`. With `pin_all`, its lines pin every package."""
    pin_all = pin_all or requirement_lines.needs_complete_pins(result)
    candidates = result.solution.candidates
    inheritance.require_shadowable(result.environment, candidates)
    upper_bounds = get_library_upper_bounds(result)
    plan_notes = list(notes.iter_plan_notes(result))
    explained_picks = _explain_picks(result, upper_bounds)
    for explained in explained_picks:
        plan_notes += explained.notes
    plan_notes += _iter_vendor_pin_notes(result)
    build_env = _get_build_env(result)
    run_env = _get_run_env(result)
    plan_notes += notes.list_variable_notes(run_env)
    plan_notes += inheritance.iter_inheritance_notes(result)
    plan_notes += result.inputs.notes
    plan_notes += list_loader_notes(result)
    plan_notes += notes.iter_data_age_notes(result)
    packages = _create_packages(result) if result.is_complete else None
    extensions = get_source_extensions(result)
    return Plan(
        machine=result.machine,
        picks=[explained.pick for explained in explained_picks],
        lines=requirement_lines.build_requirement_lines(result, upper_bounds, pin_all=pin_all),
        find_links=list(dict.fromkeys(requirement_lines.iter_find_links(result))),
        env=build_env | run_env,
        build_env=build_env,
        rebuilt=_get_reinstall_pins(result),
        rejected=[item for explained in explained_picks for item in explained.rejections],
        notes=list(dict.fromkeys(plan_notes)),
        no_deps=pin_all,
        packages=packages,
        remove=result.environment.find_conflicting_packages(candidates),
        requested=list(requirement_lines.iter_portable_requirements(result)),
        sources=result.inputs.explicit_sources,
        stood_in_for=list(result.dependency_substitutes),
        overwritten_substitutes=requirement_lines.get_overwritten_substitutes(result),
        extensions={name: extension.build_tools for name, extension in extensions.items()},
        extended_frameworks={
            name for extension in extensions.values() for name in extension.frameworks
        },
        no_binary=[name for name, item in candidates.items() if item.replaces_wheel],
        without_dependencies=requirement_lines.list_jetpack_libraries(result),
        only_binary=requirement_lines.list_prebuilt_dependencies(result),
        as_of=None if result.is_complete else notes.get_oldest_record_date(result),
    )


def _iter_vendor_pin_notes(result: ResolutionResult) -> Iterator[str]:
    """Yield a note for each package that has no pick, because a vendor's wheel pins it."""
    for candidate in result.primary_candidates:
        if pin := requirement_lines.find_vendor_pin(result, candidate):
            yield f"{candidate.name} is the build that {pin.parent} requires, from the same index"


def _explain_picks(
    result: ResolutionResult, upper_bounds: Mapping[str, UpperBound]
) -> list[_ExplainedPick]:
    """Explain the primary candidates, and then the libraries that have `upper_bounds`."""
    bounded_libraries = [result.solution.candidates[name] for name in upper_bounds]
    explained_picks = []
    for candidate in dict.fromkeys([*result.primary_candidates, *bounded_libraries]):
        if requirement_lines.find_vendor_pin(result, candidate):
            continue
        rejections = [] if candidate.installed else list(picks.iter_rejections(result, candidate))
        if upper_bound := upper_bounds.get(candidate.name):
            # The oldest rejected release of a library represents all the newer ones.
            rejections = rejections[-1:]
            reason = upper_bound.reason
        else:
            reason = picks.explain_pick(result, candidate, rejections)
        explained_picks.append(
            _ExplainedPick(
                picks.create_pick(result, candidate, reason),
                [item.rejection for item in rejections],
                list(notes.iter_package_notes(result, candidate, rejections)),
            )
        )
    return explained_picks


def _get_build_env(result: ResolutionResult) -> dict[str, str]:
    """Return the variables that the source builds require."""
    env: dict[str, str] = {}
    for candidate in result.solution.candidates.values():
        env.update(candidate.build.env)
    return env


def _get_run_env(result: ResolutionResult) -> dict[str, str]:
    """Return the variables that must be set whenever the packages run."""
    backends = {candidate.backend for candidate in result.solution.candidates.values()}
    return result.run_env | get_visibility_env(backends, result.machine, result.served_machine)


def _get_reinstall_pins(result: ResolutionResult) -> dict[str, str]:
    """Return the pins to install even if their versions are installed, by name."""
    return {
        name: f"{name}=={candidate.version}"
        for name, candidate in result.solution.candidates.items()
        if not candidate.installed
        and (candidate.build.env or name in result.environment.damaged_names)
    }


def get_required_hashes(result: ResolutionResult, candidate: Candidate) -> frozenset[str]:
    """Return the hashes that the user gave for `candidate`. Its file must match one of them."""
    hashes = result.get_required_hashes(candidate.name)
    if result.inputs.options.sources.require_hashes and not (hashes or candidate.installed):
        raise create_missing_hash_error(str(candidate), result.inputs.options.sources)
    return hashes


def _create_packages(result: ResolutionResult) -> list[Package]:
    candidates = result.solution.candidates
    versions = {name: candidate.version for name, candidate in candidates.items()}
    unscanned_names = {candidate.name for candidate in result.list_unscanned_candidates()}
    return [
        _create_package(result, candidates[name], versions, needs_scan=name in unscanned_names)
        for name in sorted(candidates)
    ]


def _create_package(
    result: ResolutionResult,
    candidate: Candidate,
    versions: Mapping[str, Version],
    *,
    needs_scan: bool,
) -> Package:
    previous = result.environment.packages.get(candidate.name)
    replaced_version = None
    if candidate.installed:
        action = PackageAction.KEEP
    elif previous:
        action = PackageAction.REPLACE
        replaced_version = str(previous.version)
    else:
        action = PackageAction.INSTALL
    return Package(
        name=candidate.name,
        version=str(candidate.version),
        action=action,
        replaces=replaced_version,
        file=candidate.file,
        direct=candidate.direct,
        hashes=get_required_hashes(result, candidate),
        record=_create_build_record(candidate, versions, result.wheel_index),
        nvcc_targets=candidate.build.sass if candidate.build.requires_nvcc else "",
        shared_libraries=list_candidate_libraries(candidate, result.wheel_index),
        compatibility=_get_compatibility(result, candidate),
        needs_scan=needs_scan,
        is_inherited=bool(previous and previous.is_inherited),
    )


def _get_compatibility(result: ResolutionResult, candidate: Candidate) -> str | None:
    """Return where the accelerator code of `candidate` is known to run, if it has any."""
    build = candidate.build
    if result.get_unchecked_reason(candidate) or build.has_unknown_targets:
        return "unchecked"
    if build.backend:
        uses_gpu = candidate.usage is Usage.GPU_REQUIRED and candidate.backend not in (None, "cpu")
        return "gpu" if uses_gpu else "cpu"
    if candidate.scan:
        return None
    if result.wheel_index.get_project(candidate.name):
        return "unchecked"  # It is a build that the rules do not describe.
    if candidate.from_source and not candidate.installed:
        return "unchecked" if result.get_metadata(candidate).mentions_gpu else None
    return None


def _create_build_record(
    candidate: Candidate, versions: Mapping[str, Version], wheel_index: WheelIndex
) -> dict[str, str | None]:
    """Return the facts about `candidate` that its installed metadata will not show."""
    build = candidate.build
    record: dict[str, str | None] = {}
    if build.source_build_file:
        record["variant"] = build.variant
        if build.sass:
            record["sass"] = build.sass
        if build.gfx:
            record["gfx"] = build.gfx
    elif candidate.index and not candidate.version.local and build.variant:
        record["variant"] = build.variant
    record |= get_extension_record_fields(
        candidate.name, candidate.file, versions, wheel_index=wheel_index
    )
    record |= get_cpu_record_fields(build, candidate.file, wheel_index=wheel_index)
    if candidate.direct:
        record["source"] = candidate.direct.fingerprint
    return record
