"""Reusing the solution of an earlier `lock` that had the same input and read the same pages."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from accelpick.config.inputs import Inputs
from accelpick.config.options import Options
from accelpick.index.cache import hash_text
from accelpick.index.client import Repository
from accelpick.index.result_cache import ResultCache
from accelpick.lockfile.hardware_description import describe_hardware_requirements
from accelpick.lockfile.job import LockSolution, SolvedLock
from accelpick.lockfile.model import BuildRequirementGroup, Lock, LockEntry, MachineRequirements
from accelpick.lockfile.preferences import LockPreferences
from accelpick.lockfile.recorded_request import RecordedRequest
from accelpick.machine.model import Gpu, Machine
from accelpick.models.release import DistributionFile
from accelpick.models.usage import Usage
from accelpick.planning.plan import (
    Package,
    PackageAction,
    Pick,
    Plan,
    Rejection,
    RequirementLine,
    RequirementLineIndex,
)
from accelpick.redaction import has_secret
from accelpick.serialization import UnsupportedValueError, ValueCodec
from accelpick.wheel_index.fingerprint import compute_installation_fingerprint
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.lockfile.wheel_locks import solve_wheel_locks

# A solution that has an instance of any other class is not stored.
_SOLUTION_CLASSES = (
    BuildRequirementGroup,
    DistributionFile,
    Gpu,
    Lock,
    LockEntry,
    LockSolution,
    Machine,
    MachineRequirements,
    Package,
    PackageAction,
    Pick,
    Plan,
    RecordedRequest,
    Rejection,
    RequirementLine,
    RequirementLineIndex,
    SolvedLock,
    Usage,
)


def reuse_or_solve_wheel_locks(
    inputs: Inputs,
    machines: Sequence[Machine],
    repository: Repository,
    preferences: LockPreferences,
) -> LockSolution:
    """Return the result of `solve_wheel_locks`, from the cache if it is still valid.

    `repository` must not have been used, and may afterwards lack the listings of the solution.
    """
    identity = _identify_request(inputs, machines, preferences, repository.wheel_index)
    if not identity:
        return solve_wheel_locks(inputs, machines, repository, preferences)
    references = {"wheel index": repository.wheel_index, "sources": inputs.explicit_sources}
    codec = ValueCodec(_SOLUTION_CLASSES, references)
    results = ResultCache(repository.cache, repository.page_cache, repository.prefetch_executor)
    if text := results.find_result(*identity):
        with suppress(ValueError):
            if isinstance(solution := codec.decode_value(text), LockSolution):
                return solution
    solution = solve_wheel_locks(inputs, machines, repository, preferences)
    if results.can_store:
        solution = replace(solution, locks=list(map(_add_hardware_description, solution.locks)))
        with suppress(UnsupportedValueError):
            results.store_result(*identity, codec.encode_value(solution))
    return solution


def _add_hardware_description(solved: SolvedLock) -> SolvedLock:
    """Return `solved` with its description, which takes a check for every known GPU."""
    description = describe_hardware_requirements(solved.lock)
    return replace(solved, lock=replace(solved.lock, hardware_description=description))


def _allows_reuse(options: Options, wheel_index: WheelIndex) -> bool:
    if options.refresh or options.sources.trial_deadline is not None:
        return False
    # The files of an overlay and of a local mirror are read without being logged.
    if wheel_index.overlay_directory:
        return False
    return all(url.startswith(("https://", "http://")) for url in options.mirrors.values())


def _identify_request(
    inputs: Inputs,
    machines: Sequence[Machine],
    preferences: LockPreferences,
    wheel_index: WheelIndex,
) -> tuple[str, str] | None:
    """Return the cache key and the digest of the whole input, or None to disable reuse.

    The key omits what changes often, such as a relative cutoff, so that entries do not accumulate.
    """
    options = inputs.options
    if not _allows_reuse(options, wheel_index):
        return None
    encode = ValueCodec(None, {"wheel index": wheel_index}).encode_value
    try:
        key = encode([inputs.requirements, options.backends, list(machines)])
        inputs_text = encode(inputs)
        # `options.cutoff` depends on the clock if `exclude_newer` is a duration.
        state_text = encode([vars(preferences), options.cutoff])
        fingerprint = compute_installation_fingerprint(wheel_index)
    except UnsupportedValueError, OSError:
        return None
    if has_secret(inputs_text):
        return None
    return key, hash_text(f"{key}{inputs_text}{state_text}{fingerprint}")
