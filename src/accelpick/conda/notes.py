"""The notes of a conda plan."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from accelpick.compatibility.conda_builds import get_cuda_version, is_cuda_variant
from accelpick.conda.candidates import CondaCandidate
from accelpick.conda.python_version import format_python_spec
from accelpick.conda.resolver import PRIORITIZED_REQUIREMENT_COUNT
from accelpick.conda.result import CondaResolutionResult
from accelpick.conda.solver import UnsatisfiableError
from accelpick.machine.notes import iter_machine_notes
from accelpick.models.conda_record import CondaRecord
from accelpick.planning.notes import iter_gpu_notes
from accelpick.planning.picks import SummarizedRejection
from accelpick.wheel_index.conda_rules import get_conda_family_lead, get_conda_role


def iter_environment_notes(result: CondaResolutionResult, names: Sequence[str]) -> Iterator[str]:
    """Yield the notes on the machine, the Python and --retarget. `names` are the main packages."""
    finder = result.finder
    backends = {
        result.get_backend(name)
        for name in result.selected_candidates
        if get_conda_role(name, wheel_index=result.wheel_index) == "framework"
    }
    yield from iter_machine_notes(result.with_python(result.full_machine))
    yield from iter_gpu_notes(result.full_machine, finder.machine, backends)
    if python_note := result.python_note or _explain_python_choice(result, names):
        yield python_note
    dropped_names = [r.name for r in result.request.requirements if r.name in finder.dropped_names]
    if dropped_names:
        yield f"--retarget left out {', '.join(dropped_names)}; the builds bring what they need"


def _explain_python_choice(result: CondaResolutionResult, names: Sequence[str]) -> str | None:
    """Return a note if the Python was free to choose, and is not the preferred version."""
    finder = result.finder
    state = finder.state
    version = result.with_python(result.full_machine).python
    preferred_version = state.preferred_python or result.full_machine.python
    if version == preferred_version:
        return None
    prefix = f"Python is {version}, not {preferred_version}"
    if state.preferred_python:
        return f"{prefix}: no build for {preferred_version} runs here"
    is_requested = bool(finder.list_restrictions("python"))
    if state.fixed_python or "python" in state.preferred_records or is_requested:
        return None
    if preferred_version.rstrip("t") not in finder.repodata.list_python_versions():
        return f"{prefix}: the channels have no Python {preferred_version}"
    solver = replace(result.solver, constraints=(), preferred_records={})
    for name in names[:PRIORITIZED_REQUIREMENT_COUNT]:
        selected = result.selected_candidates[name]
        specs = [f"{name} =={selected.record.version}", format_python_spec(preferred_version)]
        try:
            solver.solve_specs(specs)
        except UnsatisfiableError:
            return f"{prefix}: {selected} has no build for Python {preferred_version}"
    return f"{prefix}: the chosen releases cannot all be installed with Python {preferred_version}"


def _describe_build_limitation(
    result: CondaResolutionResult, selected: CondaCandidate, lead: str
) -> str | None:
    """Return a note if `selected` does not use the GPU, or if its targets are uncertain."""
    name = selected.record.name
    build = selected.build
    if result.get_backend(name) == "cpu":
        if build.backend == "cuda":
            return f"{selected} is installed, but can be used only with its GPU"
        if result.finder.backends.families.get_backend(lead) != "cpu":
            return f"{name} runs only on the CPU; a request for it gets its GPU build"
    if not build.confirmed:
        return f"the targets of {selected} are unknown, so only the kernel check can verify it"
    if build.backend == "cuda" and build.evidence == "inferred":
        return f"{selected} is newer than the wheel index; earlier releases' targets are assumed"
    return None


def iter_package_notes(
    result: CondaResolutionResult, name: str, rejections: Sequence[SummarizedRejection]
) -> Iterator[str]:
    """Yield the notes on the selected build of `name`, if it belongs to a family."""
    wheel_index = result.wheel_index
    lead = get_conda_family_lead(name, wheel_index=wheel_index)
    if not lead:
        return
    selected = result.selected_candidates[name]
    version = selected.record.version
    conflict = next((item for item in rejections if item.rejection.cause == "conflict"), None)
    if conflict and conflict.rejection.version != version:
        yield f"{name} is {version}, not {conflict.rejection.version}: {conflict.summary}"
    families = result.finder.backends.families
    if not wheel_index.is_gpu_opt_in(lead) or lead in families.requested_projects:
        if backend_note := families.notes.get(lead):
            yield backend_note
    if limitation := _describe_build_limitation(result, selected, lead):
        yield limitation
    if not selected.compatibility.is_native:
        yield f"{selected} has only PTX for this GPU, so its first kernels compile slowly"


def iter_unindexed_package_notes(result: CondaResolutionResult) -> Iterator[str]:
    """Yield notes on packages that have CPU and CUDA builds, but no rule in the wheel index.

    A dependency is included if it has the version of a requested package, as its library does.
    """
    wheel_index = result.wheel_index
    finder = result.finder
    if not finder.backends.families.uses_cuda:
        return
    requested_versions = {
        result.selected_candidates[name].record.version for name in finder.requested_names
    }
    for name, selected in result.selected_candidates.items():
        record = selected.record
        if (
            get_conda_role(name, wheel_index=wheel_index)
            or record.version not in requested_versions
        ):
            continue
        if not finder.backends.should_use_cuda(name):
            continue
        if is_cuda_variant(record.build):
            yield f"the targets of {name} are unknown, so only its CUDA version was checked"
        elif record.is_cpu_variant and not get_cuda_version(record, wheel_index=wheel_index):
            if note := _explain_cpu_variant(result, record):
                yield note


def _explain_cpu_variant(result: CondaResolutionResult, record: CondaRecord) -> str | None:
    """Return a note on the CPU build `record` if its package also has CUDA builds."""
    name = record.name
    others = result.finder.repodata.get_records(name)
    versions = [other.version for other in others if is_cuda_variant(str(other.build))]
    if not versions:
        return None
    prefix = f"{name} {record.version} is a CPU build"
    if max(versions) < result.solution[name].version:
        return f"{prefix}; '{name}=*=*cuda*' asks for CUDA, whose last build is {max(versions)}"
    return f"{prefix}; '{name}=*=*cuda*' selects a CUDA build, or says why none can be installed"
