"""Resolving a repair as `install` would, against the examined packages."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from queue import Empty, SimpleQueue

from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.config.inputs import Inputs, collect_inputs
from accelpick.config.options import Options
from accelpick.config.requirements import parse_input_requirement
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import Repair
from accelpick.doctor.repair_options import get_repair_options
from accelpick.doctor.repairs.distributions import get_resolver_distributions
from accelpick.doctor.repairs.effects import (
    RepairEffects,
    compute_conda_effects,
    compute_wheel_effects,
)
from accelpick.environment.distributions import InstalledDistribution
from accelpick.environment.target import Target, TargetEnvironment
from accelpick.errors import AccelpickError, InstallerError, NetworkError, Refusal
from accelpick.installation.install_policy import apply_install_policy
from accelpick.models.release import DistributionMetadata, strip_local_version
from accelpick.planning.inheritance import require_shadowable
from accelpick.planning.plan_builder import build_plan
from accelpick.resolution.resolver import resolve_input
from accelpick.resolution.resolver_input import ResolverInput
from accelpick.resolution.result import ResolutionResult
from accelpick.threads import start_daemon_thread
from accelpick.wheel_index.exports import has_recorded_exports
lazy from accelpick.conda.backend import CondaBackend
lazy from accelpick.conda.pip_conflicts import require_no_conda_conflict
lazy from accelpick.index.client import MetadataRequest, Repository
lazy from accelpick.index.metadata import read_static_metadata

# The limits for one request, and for all the queries of a diagnosis. The timeout in `Options`
# raises them. That of an installer's settings does not, since it is meant for downloads.
REQUEST_TIMEOUT_SECONDS = 5.0
TOTAL_TIMEOUT_SECONDS = 30.0
# A refusal with one of these causes may be due to a project or a release without a record.
_INCONCLUSIVE_CAUSES = ("conflict", "no-record", "unavailable")


@dataclass(frozen=True)
class ResolutionFailure:
    """The `error` of a repair. Unless `is_conclusive`, the repair may still have a solution."""

    error: AccelpickError
    is_conclusive: bool

    @property
    def is_unanswered(self) -> bool:
        """This is True if the resolver could not run to its end, as without a network."""
        return not isinstance(self.error, Refusal)


type RepairOutcome = RepairEffects | ResolutionFailure


class RepairResolver:
    """Resolves repairs from the wheel index, or else from the indexes within a time limit."""

    def __init__(self, context: DiagnosticContext) -> None:
        self._context = context
        self._remaining_seconds = max(TOTAL_TIMEOUT_SECONDS, context.options.sources.timeout or 0)
        # After this error, the indexes are not queried again.
        self._network_error: NetworkError | None = None
        self._outcomes: dict[tuple[str, bool], RepairOutcome] = {}

    @cached_property
    def _distributions(self) -> dict[str, InstalledDistribution]:
        return get_resolver_distributions(self._context)

    def needs_indexes(self, repair: Repair) -> bool:
        """Return True if `repair` may install a project that the wheel index does not have."""
        if repair.conda:
            return True
        for requirement in map(parse_input_requirement, repair.requirements):
            name = requirement.name or ""
            if name in self._context.wheel_index.projects:
                continue
            installed = self._distributions.get(name)
            if not installed or name in repair.reinstall:
                return True
            if str(requirement.specifier) != f"=={installed.version.public}":
                return True
        return False

    def resolve_repair(self, repair: Repair, *, use_indexes: bool = False) -> RepairOutcome:
        """Return the effects of `repair`. The indexes are used with `use_indexes`, or if needed."""
        use_indexes = use_indexes or self.needs_indexes(repair)
        key = (repr(repair), use_indexes)
        if key not in self._outcomes:
            self._outcomes[key] = self._resolve_uncached(repair, use_indexes=use_indexes)
        return self._outcomes[key]

    def has_sdist(self, name: str, version: Version) -> bool:
        """Return True if the indexes are reachable, and have an sdist of `version` of `name`."""

        def find_sdist() -> bool:
            options = self._collect_inputs(Repair([name]), use_indexes=True).options
            repository = self._create_repository(options)
            try:
                files = repository.get_listing(name, None).get(version, ())
            finally:
                repository.close()
            return any(not (file.tag or file.yanked) for file in files)

        try:
            return self._run_with_timeout(find_sdist)
        except AccelpickError:
            return False

    def _resolve_uncached(self, repair: Repair, *, use_indexes: bool) -> RepairOutcome:
        try:
            if not use_indexes:
                return self._resolve_wheels(repair, self._collect_inputs(repair), None)
            resolve = self._resolve_with_conda if repair.conda else self._resolve_with_indexes
            return self._run_with_timeout(partial(resolve, repair))
        except Refusal as refusal:
            is_offline = not use_indexes or self._context.options.is_offline
            is_inconclusive = is_offline and refusal.cause in _INCONCLUSIVE_CAUSES
            return ResolutionFailure(refusal, is_conclusive=not is_inconclusive)
        except AccelpickError as error:
            return ResolutionFailure(error, is_conclusive=False)

    def _collect_inputs(self, repair: Repair, *, use_indexes: bool = False) -> Inputs:
        """Return the inputs of `repair`, with the installers' settings where those apply."""
        context = self._context
        options = get_repair_options(repair, context.options)
        if not use_indexes:
            options = replace(options, offline=True)
        requirements, wheel_index = repair.requirements, context.wheel_index
        if context.interpreter:
            prefix = Path(context.interpreter.python_info["prefix"])
            inputs = collect_inputs(requirements, options, prefix, wheel_index=wheel_index)
            environment = TargetEnvironment(context.interpreter, prefix)
            return apply_install_policy(inputs, context.machine, environment)
        if use_indexes:
            return collect_inputs(requirements, options, wheel_index=wheel_index)
        # The list is of another machine, which does not have this one's settings.
        return Inputs(list(map(parse_input_requirement, requirements)), [], options)

    def _create_repository(self, options: Options) -> Repository:
        timeout = self._context.options.sources.timeout or REQUEST_TIMEOUT_SECONDS
        options = replace(options, sources=replace(options.sources, timeout=timeout))
        return Repository(options, _read_source_metadata, wheel_index=self._context.wheel_index)

    def _resolve_with_indexes(self, repair: Repair) -> RepairEffects:
        inputs = self._collect_inputs(repair, use_indexes=True)
        repository = self._create_repository(inputs.options)
        try:
            return self._resolve_wheels(repair, inputs, repository)
        finally:
            repository.close()

    def _resolve_wheels(
        self, repair: Repair, inputs: Inputs, repository: Repository | None
    ) -> RepairEffects:
        context, installed = self._context, self._distributions
        resolver_input = ResolverInput(
            inputs,
            context.machine,
            repository,
            installed,
            reinstall=set(map(canonicalize_name, repair.reinstall)) & installed.keys(),
            wheel_index=context.wheel_index,
        )
        result = resolve_input(resolver_input)
        require_shadowable(result.environment, result.solution.candidates)
        if not repository:
            _require_recorded_exports(result)
        if repository and context.interpreter and context.interpreter.conda_prefix:
            require_no_conda_conflict(
                build_plan(result), installed, wheel_index=context.wheel_index
            )
        return compute_wheel_effects(context, repair, result)

    def _resolve_with_conda(self, repair: Repair) -> RepairEffects:
        context = self._context
        options = get_repair_options(repair, context.options)
        prefix = context.interpreter.conda_prefix if context.interpreter else None
        target = Target(prefix=str(prefix)) if prefix else None
        backend = CondaBackend(context.machine, options, target, wheel_index=context.wheel_index)
        if not prefix:
            return compute_conda_effects(context, repair, backend.pick(repair.requirements))
        with backend.resolve(repair.requirements, dry_run=True) as conda_plan:
            return compute_conda_effects(context, repair, conda_plan.plan)

    def _run_with_timeout[T](self, query: Callable[[], T]) -> T:
        """Return the result of `query`, or raise a `NetworkError` once the time is used up."""
        if self._network_error:
            raise self._network_error
        outcomes: SimpleQueue[tuple[T] | Exception] = SimpleQueue()

        def run_query() -> None:
            try:
                outcomes.put((query(),))
            except Exception as error:
                outcomes.put(error)

        start_time = time.monotonic()
        if not start_daemon_thread(run_query):
            run_query()
        try:
            outcome = outcomes.get(timeout=max(self._remaining_seconds, 0))
        except Empty:
            outcome = NetworkError("the package indexes did not answer in time")
        self._remaining_seconds -= time.monotonic() - start_time
        if isinstance(outcome, NetworkError):
            self._network_error = outcome
        if isinstance(outcome, Exception):
            raise outcome
        return outcome[0]


def _require_recorded_exports(result: ResolutionResult) -> None:
    """Refuse a new framework whose symbols only a scan can compare with an unknown extension's."""
    wheel_index, candidates = result.wheel_index, result.solution.candidates
    for name, candidate in candidates.items():
        scan = candidate.scan
        if name in wheel_index.projects or not (scan and scan.framework):
            continue
        framework = candidates.get(scan.framework)
        if not framework or framework.installed:
            continue
        release = strip_local_version(framework.version)
        if not has_recorded_exports(
            wheel_index, framework.name, result.machine.platform, release, scan
        ):
            message = f"no release of {framework.name} is known to have the symbols of {name}"
            raise Refusal(message, cause="no-record")


def _read_source_metadata(request: MetadataRequest) -> DistributionMetadata:
    """Return the metadata of a source tree without running its code, which `doctor` never does."""
    metadata = read_static_metadata(request.tree, sdist=request.is_sdist)
    if metadata:
        return metadata
    raise InstallerError(f"the requirements of {request.tree.name} are known only by building it")
