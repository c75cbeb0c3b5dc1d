"""Resolving the nearest pins of wheels with which a selection runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from accelpick.checking.faults import (
    OLD_SYSTEM_KINDS,
    SelectionContext,
    find_faults,
    find_file_incompatibility,
)
from accelpick.checking.inspector import SelectionInspector
from accelpick.checking.locked_metadata import find_locked_metadata
from accelpick.checking.package_files import is_default_index, select_wheel
from accelpick.checking.python_version import find_allowed_version, list_known_pythons
from accelpick.checking.selection import LockedPackage, PinChange, Selection
from accelpick.compatibility.files import get_file_incompatibilities, select_best_file
from accelpick.conda.pip_dependencies import resolve_pip_dependencies, simulate_conda_install
from accelpick.config.requirements import InputRequirement, ProjectIndex
from accelpick.errors import AccelpickError, Refusal
from accelpick.index.indexes import DEFAULT_INDEX_URL
from accelpick.machine.shared import merge_machines
from accelpick.machine.tags import format_platform_marker
from accelpick.models.release import DistributionMetadata, allows_python_version
from accelpick.planning.plan_builder import build_plan
from accelpick.redaction import redact_secrets
from accelpick.resolution.model import Candidate, RequirementOrigin
from accelpick.resolution.nearest_release import find_nearest_release
from accelpick.resolution.preferences import Pin, Preferences, expand_to_families
from accelpick.resolution.resolver import resolve_input
from accelpick.resolution.resolver_input import ResolverInput
from accelpick.resolution.result import ResolutionResult

# The tool knows nothing of the last two, and the first is a requirement that the user can pin.
_PINNED_ORIGINS = (
    RequirementOrigin.REQUEST,
    RequirementOrigin.BUILD_RULE,
    RequirementOrigin.BINARY,
)


@dataclass(frozen=True)
class _Attempt:
    """How far one resolution departs from the project's requirements."""

    is_pypi_only: bool
    # Whether the builds that a name, an extra or a local version selects may change.
    retarget: bool = False
    relaxed_names: Collection[str] = ()  # Their specifiers are dropped.


class WheelFixer:
    """Finds the changes to the wheels in `contexts`, which share a platform and a Python.

    `failed_names` are the packages with findings.
    """

    def __init__(
        self,
        inspector: SelectionInspector,
        contexts: Sequence[SelectionContext],
        failed_names: Collection[str],
    ) -> None:
        self._inspector = inspector
        self._wheel_index = inspector.wheel_index
        self._contexts = contexts
        self._failed_names = failed_names
        self._machine = merge_machines([c.machine for c in contexts], wheel_index=self._wheel_index)
        self._selection = contexts[0].evidence.selection
        self._packages = self._selection.packages
        self._roots = self._list_roots()
        self._only_binary_names = set(self._iter_unusable_wheel_names())
        # None for a release whose wheels all have the dependencies of the machine's.
        self._locked_metadata: dict[tuple[str, Version], DistributionMetadata | None] = {}
        index_counts = Counter(
            p.index_url for p in self._packages.values() if not self._is_vendor_package(p)
        )
        sources = self._selection.sources
        self._index_url = next((url for url, _ in index_counts.most_common() if url), None)
        if not is_default_index(self._index_url):
            sources = replace(sources, index_url=self._index_url)
        self._inputs, self._session = inspector.open_session(sources, skips_vendors=True)
        if not self._selection.uses_installer_settings:
            options = self._inputs.options
            options = replace(
                options, sources=replace(options.sources, modifiers=sources.modifiers)
            )
            self._inputs = replace(self._inputs, constraints=(), options=options)

    def _is_vendor_package(self, package: LockedPackage) -> bool:
        is_vendor_url = self._wheel_index.is_vendor_url(f"{package.index_url}/")
        local_version = package.version.local if package.version else None
        return is_vendor_url or self._wheel_index.is_hardware_local_version(local_version or "")

    def _is_source_tree(self, name: str | None) -> bool:
        """Return True if `name` is from a URL, and would have to be built to be resolved."""
        package = self._packages.get(name or "")
        return bool(package and package.url and not select_wheel(package, self._machine))

    def _is_accepted_sdist(self, package: LockedPackage) -> bool:
        """Return True if `package` is built from source, and that is no finding."""
        return not select_wheel(package, self._machine) and package.name not in self._failed_names

    def _list_roots(self) -> list[InputRequirement]:
        """Return the project's requirements, and one for each package that none of them reach."""
        selection = self._selection
        roots = [
            replace(item.requirement, marker=None, url=None)
            for item in selection.declared
            if item.is_selected
        ]
        extras = {item.name: item.extras for item in selection.pending}
        required_names = {item.name for item in roots}
        for package in self._packages.values():
            if not self._is_source_tree(package.name):
                required_names.update(package.dependencies or ())
        roots += [
            InputRequirement(name, extras=extras.get(name, ()))
            for name in self._packages
            if name not in required_names
        ]
        urls = {name: package.url for name, package in self._packages.items()}
        return [
            replace(item, url=urls.get(item.name or ""))
            for item in roots
            if not self._is_source_tree(item.name)
        ]

    def _iter_attempts(self) -> Iterator[_Attempt]:
        """Yield the attempts from the least to the most invasive.

        A project that uses no vendor's index gets one only if its own indexes have no solution.
        """
        family_names = expand_to_families(self._failed_names, wheel_index=self._wheel_index)
        dependants = set(family_names)
        for _ in self._packages:  # Each round adds one level of dependants.
            added = {n for n, p in self._packages.items() if dependants & {*(p.dependencies or ())}}
            if added <= dependants:
                break
            dependants |= added
        overrides = self._selection.sources.modifiers.overrides
        stated = (*self._roots, *self._selection.constraints, *overrides)
        specified = {item.name for item in stated if item.specifier}
        levels = dict.fromkeys(
            frozenset(name for name in specified if name and name in names)
            for names in ((), family_names, dependants, specified)
        )
        modes = [True, False]
        if self._inspector.options.pypi_only:
            modes = [True]
        elif any(map(self._is_vendor_package, self._packages.values())):
            modes = [False, True]
        for is_pypi_only in modes:
            yield _Attempt(is_pypi_only)
            yield from (_Attempt(is_pypi_only, True, names) for names in levels)

    def find_solution(self) -> ResolutionResult:
        """Return the first solution that has no finding, or raise the error that prevents one."""
        pins = {
            name: Pin(package.version, from_source=self._is_accepted_sdist(package))
            for name, package in self._packages.items()
            if package.version
        }
        errors: dict[bool, AccelpickError] = {}
        for attempt in self._iter_attempts():
            if not isinstance(errors.get(attempt.is_pypi_only, Refusal("")), Refusal):
                continue  # An index that has failed would fail again.
            try:
                result = self._resolve_attempt(attempt, pins)
                if names := list(self._iter_retained_names(result)):
                    self._roots += map(InputRequirement, names)
                    result = self._resolve_attempt(attempt, pins)
            except AccelpickError as error:
                errors[attempt.is_pypi_only] = error
                continue
            if nearer_pins := dict(self._iter_nearer_pins(result)):
                with suppress(AccelpickError):
                    return self._resolve_attempt(attempt, pins | nearer_pins)
            return result
        raise list(errors.values())[-1]

    def _iter_retained_names(self, result: ResolutionResult) -> Iterator[str]:
        """Yield each failed package that `result` lacks, but that an unchanged package keeps.

        A lock has the dependencies of one wheel of a release, and the machine's may have fewer.
        """
        candidates = result.solution.candidates
        for name, package in self._packages.items():
            if name in candidates and not self._is_changed(result, candidates[name]):
                for dependency in package.dependencies or ():
                    is_failed = dependency in self._failed_names and dependency in self._packages
                    if is_failed and dependency not in candidates:
                        yield dependency

    def _iter_nearer_pins(self, result: ResolutionResult) -> Iterator[tuple[str, Pin]]:
        """Yield the oldest release that runs, for each package that `result` upgrades further."""
        for name in expand_to_families(self._failed_names, wheel_index=self._wheel_index):
            package = self._packages.get(name)
            if package and package.version and name in result.solution.candidates:
                if version := find_nearest_release(result, name, package.version):
                    yield name, Pin(version)

    def _resolve_attempt(self, attempt: _Attempt, pins: Mapping[str, Pin]) -> ResolutionResult:
        """Return the solution of `attempt`, after checking it as the file was checked."""
        result = self._resolve_inputs(attempt, pins)
        # There is at most one round for each project and one for each release.
        while self._exclude_failing_sdists(result) or self._add_locked_metadata(result):
            result = self._resolve_inputs(attempt, pins)
        selection = self._convert_solution(result)
        for context in self._contexts:
            if findings := find_faults(
                self._inspector.inspect_selection(selection, context.machine)
            ).findings:
                raise Refusal(findings[0].message, cause=findings[0].cause)
        return result

    def _exclude_failing_sdists(self, result: ResolutionResult) -> bool:
        """Return True if `result` has new sdists that would be findings, and exclude those."""
        count = len(self._only_binary_names)
        for name, candidate in result.solution.candidates.items():
            if candidate.from_source and not candidate.direct:
                files = tuple(result.get_listing(name).get(candidate.version, ()))
                package = LockedPackage(name, candidate.version, files)
                if find_file_incompatibility(package, self._machine, self._wheel_index):
                    self._only_binary_names.add(name)
        return len(self._only_binary_names) > count

    def _add_locked_metadata(self, result: ResolutionResult) -> bool:
        """Return True if the tool would lock more dependencies for a new release in `result`."""
        is_added = False
        for name, candidate in result.solution.candidates.items():
            key = (name, candidate.version)
            old = self._packages.get(name)
            if key not in self._locked_metadata and not (old and old.version == candidate.version):
                metadata = find_locked_metadata(result, candidate, self._session.repository)
                self._locked_metadata[key] = metadata
                is_added |= metadata is not None
        return is_added

    def _resolve_inputs(self, attempt: _Attempt, pins: Mapping[str, Pin]) -> ResolutionResult:
        def drop_specifier(item: InputRequirement) -> InputRequirement:
            if item.name not in attempt.relaxed_names:
                return item
            return replace(item, specifier=SpecifierSet())

        options = self._inputs.options
        modifiers = options.sources.modifiers
        modifiers = replace(
            modifiers,
            overrides=list(map(drop_specifier, modifiers.overrides)),
            metadata=[
                *modifiers.metadata,
                *self._iter_sdist_metadata(),
                *filter(None, self._locked_metadata.values()),
            ],
        )
        only_binary = [*options.sources.only_binary, *sorted(self._only_binary_names)]
        sources = replace(
            options.sources, modifiers=modifiers, require_hashes=False, only_binary=only_binary
        )
        inputs = replace(
            self._inputs,
            requirements=list(map(drop_specifier, self._roots)),
            constraints=[*self._selection.constraints, *self._iter_index_constraints()],
            options=replace(
                options,
                sources=sources,
                pypi_only=attempt.is_pypi_only,
                retarget=attempt.retarget,
            ),
        )
        # The command cannot change a constraint that only the installer's settings have.
        names = {item.name for item in self._selection.constraints}
        configured = [item for item in self._inputs.constraints if item.name not in names]
        inputs = replace(
            inputs, constraints=[*map(drop_specifier, inputs.constraints), *configured]
        )
        repository, preferences = self._session.repository, Preferences(pins)
        self._session.wheel_builder.set_interpreter(
            self._inspector.environment.interpreter, self._machine
        )
        if records := self._selection.conda_records:
            installed = simulate_conda_install(records, {}, wheel_index=self._wheel_index)
            return resolve_pip_dependencies(
                inputs, self._machine, repository, installed, preferences
            )
        return resolve_input(
            ResolverInput(
                inputs,
                self._machine,
                repository,
                preferences=preferences,
                wheel_index=self._wheel_index,
            )
        )

    def _iter_unusable_wheel_names(self) -> Iterator[str]:
        """Yield each failed package that has only other machines' wheels. An sdist is no fix."""
        for name, package in self._packages.items():
            has_wheels = any(file.tag for file in package.files)
            if (
                name in self._failed_names
                and has_wheels
                and not select_wheel(package, self._machine)
            ):
                yield name

    def _iter_sdist_metadata(self) -> Iterator[DistributionMetadata]:
        """Yield the locked dependencies of each sdist, so that its build backend does not run."""
        for name, package in self._packages.items():
            if self._is_accepted_sdist(package):
                requires = sorted(package.dependencies or ())
                yield DistributionMetadata(name, str(package.version or ""), requires)

    def _iter_index_constraints(self) -> Iterator[InputRequirement]:
        """Yield a constraint for each package that has an index of its own."""
        for name, package in self._packages.items():
            url = package.index_url
            if url and url != self._index_url and not self._is_vendor_package(package):
                yield InputRequirement(name, index=ProjectIndex(url, url.startswith("file:")))

    def _convert_solution(self, result: ResolutionResult) -> Selection:
        """Return the selection that the file has once it is locked as `result`."""
        candidates = result.solution.candidates
        dependencies: dict[str, set[str]] = {name: set() for name in candidates}
        for name in candidates:
            for _, parent in result.solution.list_requirements(name):
                if parent and parent.name != name:
                    dependencies[parent.name].add(name)
        packages = {
            name: LockedPackage(
                name,
                candidate.version,
                (candidate.file,) if candidate.file else (),
                candidate.index.url if candidate.index else None,
                dependencies=dependencies[name],
            )
            for name, candidate in candidates.items()
            if not candidate.installed
        }
        return replace(self._selection, packages=packages, pending=())

    def list_changes(
        self, result: ResolutionResult, ranges: Sequence[SpecifierSet], *, is_per_platform: bool
    ) -> list[PinChange]:
        """Return the pins from which the tool reaches `result`, for a project with those Pythons.

        With `is_per_platform`, no pin may apply to another platform.
        """
        candidates = {n: c for n, c in result.solution.candidates.items() if not c.installed}
        changed = [item for item in candidates.values() if self._is_changed(result, item)]
        pick_names = {pick.name for pick in build_plan(result).picks}
        lower_marker, upper_marker = _get_python_markers(result, changed, ranges)
        declared_names = {item.name for item in self._selection.declared if item.is_selected}
        # The CUDA extras and packages that another system lacks are still needed on Linux.
        remaining_marker = None if self._machine.os == "linux" else "sys_platform == 'linux'"
        changes = []
        for candidate in changed:
            if self._needs_pin(result, candidate, pick_names):
                is_portable = candidate.name in declared_names and not candidate.index
                marker = format_platform_marker(self._machine)
                changes.append(
                    replace(
                        self._create_change(result, candidate),
                        platform_marker=None if is_portable and not is_per_platform else marker,
                        oldest_python_marker=lower_marker,
                        newest_python_marker=upper_marker,
                        remaining_marker=remaining_marker,
                    )
                )
        changes.sort(key=lambda change: (change.name not in declared_names, change.name))
        root_names = {root.name for root in self._roots}
        return changes + [
            PinChange(name, None, str(package.version), remaining_marker=remaining_marker)
            for name, package in self._packages.items()
            if name in root_names and name not in result.solution.candidates
        ]

    def _create_change(self, result: ResolutionResult, candidate: Candidate) -> PinChange:
        old = self._packages.get(candidate.name)
        change = PinChange(
            candidate.name,
            str(candidate.version),
            str(old.version) if old else None,
            sorted(result.get_extras(candidate)),
        )
        if candidate.index and candidate.file:
            url = redact_secrets(candidate.file.url)
            index_url = redact_secrets(self._inputs.options.apply_mirrors(candidate.index.url))
            return replace(change, index_url=index_url, url=url)
        if old and candidate.file and self._is_vendor_package(old):
            # A file that names the vendor's index would take the same version from there.
            change = replace(change, url=redact_secrets(candidate.file.url))
        if old and old.index_url not in (None, self._index_url) and self._is_vendor_package(old):
            return replace(change, index_url=self._index_url or DEFAULT_INDEX_URL)
        return change

    def _is_changed(self, result: ResolutionResult, candidate: Candidate) -> bool:
        old = self._packages.get(candidate.name)
        if not old or old.version != candidate.version:
            return True
        # Another extra may select another build of the same release.
        if self._drops_extras(result, candidate):
            return True
        new_names = result.solution.candidates.keys() - self._packages.keys()
        is_added = not result.get_extras(candidate) <= self._get_root_extras(candidate.name)
        return bool(candidate.extra and new_names and is_added)

    def _get_root_extras(self, name: str) -> set[str]:
        return {extra for item in self._roots if item.name == name for extra in item.extras}

    def _drops_extras(self, result: ResolutionResult, candidate: Candidate) -> bool:
        """Return True if `result` omits an extra of `candidate`, and so some locked packages."""
        has_removals = bool(self._packages.keys() - result.solution.candidates.keys())
        extras = self._get_root_extras(candidate.name)
        return has_removals and not extras <= result.get_extras(candidate)

    def _needs_pin(
        self, result: ResolutionResult, candidate: Candidate, pick_names: set[str]
    ) -> bool:
        """Return False if the tool selects the changed `candidate`, or an equal one, by itself."""
        name = candidate.name
        if candidate.index or self._is_excluded(candidate) or self._drops_extras(result, candidate):
            return True
        pairs = result.solution.list_requirements(name)
        metadata = [item for item, _ in pairs if item.origin is RequirementOrigin.METADATA]
        is_library = self._wheel_index.get_project_role(name) in ("runtime", "tool", "part")
        if is_library and any(item.is_pin for item in metadata):
            return False
        has_failed = name in self._failed_names and name in self._packages
        if not metadata or name in pick_names or has_failed:
            return True
        if candidate.scan and candidate.scan.is_accelerator_package:
            return True
        if any(item.origin in _PINNED_ORIGINS for item, _ in pairs):
            return True
        return self._has_unusable_successor(candidate, [item.specifier for item in metadata])

    def _is_excluded(self, candidate: Candidate) -> bool:
        """Return True if a requirement or a constraint of the project excludes `candidate`."""
        selection = self._selection
        stated = [*(item.requirement for item in selection.declared), *selection.constraints]
        specifiers = [item.specifier for item in stated if item.name == candidate.name]
        return any(candidate.version not in specifier for specifier in specifiers)

    def _has_unusable_successor(
        self, candidate: Candidate, specifiers: Sequence[SpecifierSet]
    ) -> bool:
        """Return True if the newest release that `specifiers` allow needs a newer system.

        The tools do not consider glibc or the version of macOS, so they would take that one.
        """
        listing = self._session.repository.get_listing(candidate.name, None)
        versions = reduce(SpecifierSet.__and__, specifiers).filter(listing.versions_descending)
        newest = next(iter(versions), candidate.version)
        if newest <= candidate.version:
            return False
        files = [file for file in listing[newest] if file.tag]
        if not files or select_best_file(files, self._machine):
            return False
        return get_file_incompatibilities(files, self._machine)[0].kind in OLD_SYSTEM_KINDS


def _get_python_markers(
    result: ResolutionResult, changed: Sequence[Candidate], ranges: Sequence[SpecifierSet]
) -> tuple[str | None, str | None]:
    """Return the markers for the lowest and the highest Python, where `changed` narrow `ranges`."""
    if not ranges:
        return None, None
    limits = {result.get_metadata(candidate).requires_python for candidate in changed}
    known = list_known_pythons()
    next_version = f"3.{Version(known[0]).minor + 1}"
    allowed = [v for v in [next_version, *known] if find_allowed_version(v, ranges)]
    supported = [
        version
        for version in allowed
        if all(
            allows_python_version(limit, find_allowed_version(version, ranges) or "")
            for limit in limits
        )
    ]
    if not supported:
        return None, None
    lower_marker = f"python_version >= '{supported[-1]}'" if supported[-1] != allowed[-1] else None
    upper_marker = f"python_version <= '{supported[0]}'" if supported[0] != allowed[0] else None
    return lower_marker, upper_marker
