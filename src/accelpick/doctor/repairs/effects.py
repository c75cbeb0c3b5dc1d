"""What a resolved repair does to the examined packages."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import Repair
from accelpick.doctor.package import DiagnosedPackage
from accelpick.doctor.package_list_parser import parse_requirement_name
from accelpick.doctor.repairs.distributions import ListedDistribution
from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.installation.loader_files import list_hooked_libraries
from accelpick.machine.markers import MarkerEvaluator
from accelpick.models.wheel_scan import WheelScan
from accelpick.planning.plan import Pick, Plan
from accelpick.planning.shared_libraries import filter_hooked_libraries, list_candidate_libraries
from accelpick.resolution.model import Candidate
from accelpick.resolution.result import ResolutionResult
from accelpick.wheel_index.conda_rules import to_conda_name


class Effect(Enum):
    """What a repair does to one package."""

    KEPT = auto()
    ADDED = auto()
    REPLACED = auto()  # By another release or build.
    REINSTALLED = auto()  # From the same release and build.
    # It is absent from a partial list, but a listed package requires it, so it may be installed.
    IMPLIED = auto()


@dataclass(frozen=True)
class RepairedPackage:
    """A package that the environment has after a repair."""

    name: str
    version: str
    effect: Effect
    variant: str | None = None
    backend: str | None = None  # The one that it uses on this machine.
    build_backend: str | None = None
    cuda_major: int | None = None
    is_built_from_source: bool = False
    scan: WheelScan | None = None
    dependants: Collection[str] = ()
    # The file names of the libraries that it loads and lacks, of those that its loader hook
    # provides, and of those that the hook does not provide yet.
    shared_libraries: Collection[str] = ()
    hooked_libraries: Collection[str] = ()
    newly_hooked_libraries: Collection[str] = ()

    @property
    def is_changed(self) -> bool:
        return self.effect in (Effect.ADDED, Effect.REPLACED, Effect.REINSTALLED)

    @property
    def is_different(self) -> bool:
        """This is True if the environment lacked this release or build."""
        return self.effect in (Effect.ADDED, Effect.REPLACED)

    def __str__(self) -> str:
        if self.variant and "+" not in self.version:
            return f"{self.name} {self.version} ({self.variant})"
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class RepairEffects:
    """The `packages` that a repair resolves to, and those that it removes."""

    packages: Mapping[str, RepairedPackage]
    removed_names: Sequence[str] = ()
    # The variables that must be set whenever the packages run.
    run_env: Mapping[str, str] = field(default_factory=dict)

    @property
    def has_replacement(self) -> bool:
        """This is True if a package is removed, or gets another release or build."""
        return bool(self.removed_names or self.list_packages(Effect.REPLACED))

    def list_packages(self, *effects: Effect) -> list[RepairedPackage]:
        """Return the packages that have one of `effects`."""
        return [package for package in self.packages.values() if package.effect in effects]

    def is_dependency(self, name: str, dependant: str) -> bool:
        """Return True if `dependant` requires `name`, directly or indirectly."""
        ancestors: set[str] = set()
        pending_names = [name]
        while pending_names:
            if package := self.packages.get(pending_names.pop()):
                pending_names += set(package.dependants) - ancestors
                ancestors.update(package.dependants)
        return dependant in ancestors


def compute_wheel_effects(
    context: DiagnosticContext, repair: Repair, result: ResolutionResult
) -> RepairEffects:
    """Return the effects of `result`, the resolution of `repair`."""
    implied_names = set() if context.interpreter else _find_implied_names(context, repair, result)
    packages = {}
    for name, candidate in result.solution.candidates.items():
        libraries = list_candidate_libraries(candidate, context.wheel_index)
        hooked_libraries = set(filter_hooked_libraries(name, libraries, context.wheel_index))
        is_implied = name in implied_names
        packages[name] = RepairedPackage(
            name,
            str(candidate.version),
            Effect.IMPLIED if is_implied else _get_wheel_effect(context, repair, candidate),
            candidate.build.variant,
            candidate.backend,
            candidate.build.backend,
            candidate.build.cuda_major,
            is_built_from_source=candidate.from_source and not candidate.installed,
            scan=candidate.scan,
            dependants={
                parent.name for _, parent in result.solution.list_requirements(name) if parent
            },
            shared_libraries=libraries,
            hooked_libraries=hooked_libraries,
            newly_hooked_libraries=hooked_libraries - _list_current_hooks(candidate),
        )
    return RepairEffects(packages, _list_removed_names(context, result), result.run_env)


def _get_wheel_effect(context: DiagnosticContext, repair: Repair, candidate: Candidate) -> Effect:
    package = context.packages.get(candidate.name)
    if not package:
        return Effect.ADDED
    if candidate.installed:
        return Effect.KEPT
    if not package.version:
        # The resolver replaces a requested package if it has a fault. A dependency may have none.
        is_library = context.wheel_index.is_variant_dependency(package.name)
        return Effect.IMPLIED if is_library else Effect.REPLACED
    if package.version.public != candidate.version.public or _is_other_build(package, candidate):
        return Effect.REPLACED
    if package.project or package.distribution or package.name in repair.reinstall:
        return Effect.REINSTALLED
    return Effect.KEPT  # The resolver was not given this listed package.


def _is_other_build(package: DiagnosedPackage, candidate: Candidate) -> bool:
    distribution = package.distribution
    if candidate.from_source:
        return True
    if distribution and (distribution.is_locally_built or distribution.has_non_index_origin):
        return True
    if package.build and package.build.variant and not package.is_build_unconfirmed:
        if package.build.variant != candidate.build.variant:
            return True
    return package.version != candidate.version


def _list_current_hooks(candidate: Candidate) -> set[str]:
    """Return the file names of the libraries that the installed hook of `candidate` provides."""
    if not candidate.installed or isinstance(candidate.installed, ListedDistribution):
        return set()
    site_directory = candidate.installed.metadata_path.parent
    return {path.name for path in list_hooked_libraries(site_directory, candidate.name)}


def _find_implied_names(
    context: DiagnosticContext, repair: Repair, result: ResolutionResult
) -> set[str]:
    """Return the unlisted packages that the metadata of a listed, unchanged package requires."""
    candidates = result.solution.candidates
    markers = MarkerEvaluator(context.machine)
    pending = [
        (name, "")
        for name, candidate in candidates.items()
        if name in context.packages
        and _get_wheel_effect(context, repair, candidate) in (Effect.KEPT, Effect.REINSTALLED)
    ]
    visited = set(pending)
    while pending:
        dependant, extra = pending.pop()
        requires = result.get_metadata(candidates[dependant]).requires
        for requirement in markers.get_applicable_requirements(requires, extra):
            name = canonicalize_name(requirement.name)
            if name in candidates:
                nodes = {(name, item) for item in ("", *requirement.extras)} - visited
                visited |= nodes
                pending += nodes
    return {name for name, _ in visited} - context.packages.keys()


def _list_removed_names(context: DiagnosticContext, result: ResolutionResult) -> list[str]:
    """Return the packages that `result` removes, including listed ones without a version."""
    unversioned = {
        name: ListedDistribution(name, Version("0"))
        for name, package in context.packages.items()
        if not (package.version or package.is_conda_package)
    }
    environment = result.environment
    if unversioned:
        environment = InstalledEnvironment(
            {**environment.packages, **unversioned},
            result.served_machine,
            wheel_index=context.wheel_index,
        )
    return environment.find_conflicting_packages(result.solution.candidates)


def compute_conda_effects(context: DiagnosticContext, repair: Repair, plan: Plan) -> RepairEffects:
    """Return the effects of `plan`, the resolution of `repair` with conda."""
    requested_names = map(parse_requirement_name, repair.requirements)
    names_by_conda_name = {
        to_conda_name(name, wheel_index=context.wheel_index): name
        for name in (*requested_names, *context.packages)
    }
    packages = {}
    for change in plan.changes:
        name = names_by_conda_name.get(change.name, change.name)
        effect = Effect.REPLACED if change.replaces else Effect.ADDED
        packages[name] = RepairedPackage(name, change.version, effect)
    for pick in plan.picks:
        name = names_by_conda_name.get(pick.name, pick.name)
        if plan.packages is None:
            effect = _get_listed_conda_effect(context.packages.get(name), pick)
        else:
            effect = packages[name].effect if name in packages else Effect.KEPT
        if effect is Effect.KEPT and name in repair.reinstall and plan.packages is None:
            effect = Effect.REINSTALLED
        packages[name] = RepairedPackage(name, pick.version, effect, pick.variant, pick.backend)
    removed_names = [names_by_conda_name.get(name, name) for name in plan.remove]
    return RepairEffects(packages, removed_names)


def _get_listed_conda_effect(package: DiagnosedPackage | None, pick: Pick) -> Effect:
    if not package:
        return Effect.ADDED
    if package.build and pick.variant and package.build.variant != pick.variant:
        return Effect.REPLACED
    try:
        return Effect.KEPT if package.version == Version(pick.version) else Effect.REPLACED
    except InvalidVersion:
        return Effect.REPLACED
