"""This module offers a vendor's nightly builds, which are tried only after every release."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.models.build import Build, VendorIndex
from accelpick.models.release import strip_local_version
from accelpick.resolution.backend_selection import BackendSelector
from accelpick.resolution.build_evaluation import BuildEvaluator
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.file_selection import FileSelector
from accelpick.resolution.index_access import is_index_allowed
from accelpick.resolution.model import Candidate, VirtualPackage
from accelpick.resolution.vendor_files import VendorFileProvider
from accelpick.wheel_index.model import Project
lazy from accelpick.wheel_index.nightly_builds import (
    get_nightly_date,
    has_nightly_builds,
    list_nightly_builds,
)

# Each nightly that the search tries has to be scanned, so its backtracking is limited.
MAX_NIGHTLY_DATES = 7
_NEW_GPU_KINDS = (
    IncompatibilityKind.OLDER_GPU,
    IncompatibilityKind.COMPILER,
    IncompatibilityKind.GFX,
)


class NightlyCandidateProvider:
    """This class lists nightly indexes, and scans a wheel only when the search reaches it."""

    def __init__(
        self,
        context: ResolutionContext,
        backend_selector: BackendSelector,
        get_sort_key: Callable[[Candidate], tuple[object, ...]],
    ) -> None:
        self._get_sort_key = get_sort_key
        self._context = context
        self._backend_selector = backend_selector
        self._evaluator = BuildEvaluator(context, backend_selector)
        self._file_selector = FileSelector(context)
        self._vendor_files = VendorFileProvider(context)
        self._unscanned_candidates: dict[tuple[str, str | None], list[Candidate]] = {}
        self._scanned_candidates: dict[Candidate, Candidate] = {}

    def add_candidates(
        self,
        releases: Iterable[Candidate],
        project: Project,
        is_eligible: Callable[[Candidate], bool],
        installed: Candidate | None,
        *,
        any_backend: bool,
    ) -> Iterator[Candidate]:
        """Yield a locked nightly of `project`, then `releases`, and then the other nightlies.

        They are for the selected backend, unless a requirement selects among `any_backend`.
        """
        pin = self._context.preferences.pins.get(project.name)
        pinned_version = pin.version if pin and get_nightly_date(pin.version) else None

        def iter_nightlies(*, is_pinned: bool) -> Iterator[Candidate]:
            lead = project.family_lead or ""
            backend = None if any_backend else self._backend_selector.get_backend(lead)
            eligible = [
                candidate
                for candidate in self._list_candidates(project, backend)
                if (candidate.version == pinned_version) == is_pinned and is_eligible(candidate)
            ]
            for candidate in self._iter_scanned_candidates(project, eligible):
                is_installed = installed and installed.version == candidate.version
                yield installed if installed and is_installed else candidate

        if pinned_version:
            yield from iter_nightlies(is_pinned=True)
        yield from releases
        yield from iter_nightlies(is_pinned=False)

    def _iter_scanned_candidates(
        self, project: Project, candidates: Iterable[Candidate]
    ) -> Iterator[Candidate]:
        """Yield the `candidates` of the most recent dates, each with its scan applied."""
        eligible = sorted(candidates, key=self._get_sort_key)
        unsuitable_variants = set()
        for release in self._order_releases(project, eligible)[:MAX_NIGHTLY_DATES]:
            for candidate in eligible:
                variant = candidate.build.variant
                if variant in unsuitable_variants or candidate.version.public != release.public:
                    continue
                scanned = self._scan_candidate(project, candidate)
                if scanned.compatibility.has_gpu_incompatibility:
                    unsuitable_variants.add(variant)  # An earlier night has no newer GPU's code.
                yield scanned

    def _order_releases(self, project: Project, candidates: Iterable[Candidate]) -> list[Version]:
        """Return the public versions, newest first. One of the installed lead's date precedes."""
        lead = self._context.environment.packages.get(project.family_lead or "")
        lead_number = None
        if lead and lead.name not in self._context.request.upgrade_names:
            lead_number = lead.version.dev
        releases = {strip_local_version(candidate.version) for candidate in candidates}
        return sorted(releases, key=lambda item: (item.dev == lead_number, item), reverse=True)

    def _list_candidates(self, project: Project, backend: str | None) -> list[Candidate]:
        """Return the unscanned nightlies of `backend`, or of all backends if it is None."""
        builds = list_nightly_builds(project, self._context.machine.platform)
        candidates = []
        for build in builds:
            if backend in (None, build.backend):
                key = project.name, build.variant
                if key not in self._unscanned_candidates:
                    listed = self._iter_listed_candidates(project, build)
                    self._unscanned_candidates[key] = list(listed)
                candidates += self._unscanned_candidates[key]
        return candidates

    def _iter_listed_candidates(self, project: Project, build: Build) -> Iterator[Candidate]:
        """Yield each nightly of the variant of `build` that has a wheel for the machine."""
        assert build.index
        if not is_index_allowed(build.index, self._context.options):
            return
        cutoff = self._context.options.get_cutoff(project.name)
        listing = self._vendor_files.get_listing(build.index, project.name, required=False)
        for version in listing:
            date = get_nightly_date(version)
            if not date or version.local != build.local_version:
                continue
            if cutoff and f"{date}T23:59:59" > cutoff:
                continue
            wheels = [file for file in listing[version] if file.tag]
            candidate = self._file_selector.with_best_file(
                Candidate(project.name, version), wheels, check_upload_date=False
            )
            if candidate.file:
                yield self._with_build(project, candidate)

    def _with_build(self, project: Project, candidate: Candidate) -> Candidate:
        version = candidate.version
        builds = list_nightly_builds(project, self._context.machine.platform, version)
        build = next(build for build in builds if build.local_version == version.local)
        return self._evaluator.evaluate_build(project, replace(candidate, index=build.index), build)

    def _scan_candidate(self, project: Project, candidate: Candidate) -> Candidate:
        if candidate not in self._scanned_candidates:
            scanned = self._evaluator.evaluate_from_binary(project, candidate)
            self._scanned_candidates[candidate] = scanned
        return self._scanned_candidates[candidate]


def find_nightly_project(context: ResolutionContext, name: str) -> Project | None:
    """Return the project `name` if its nightly builds are requested and can be listed."""
    if not (context.options.nightly and context.repository):
        return None
    project = context.wheel_index.get_project(name)
    return project if project and has_nightly_builds(project) else None


def find_dependency_index(parent: Candidate, requirement: Requirement) -> VendorIndex | None:
    """Return the index of the nightly `parent` if `requirement` pins a build that only it has."""
    if not (parent.index and get_nightly_date(parent.version)):
        return None
    pins_build = any("+" in specifier.version for specifier in requirement.specifier)
    is_served = canonicalize_name(requirement.name) in parent.index.projects
    return parent.index if pins_build and is_served else None


def iter_date_requirements(
    context: ResolutionContext, candidate: Candidate, declared: Sequence[Requirement]
) -> Iterator[VirtualPackage]:
    """Yield the night whose build of its family's lead `candidate` needs, or else "release".

    A follower can be built against the previous night's lead, which its metadata then pins.
    """
    if not (project := find_nightly_project(context, candidate.name)):
        return
    versions = [
        Version(specifier.version)
        for requirement in declared
        if requirement.name == project.family_lead
        for specifier in requirement.specifier
        if specifier.operator == "==" and "*" not in specifier.version
    ]
    date = get_nightly_date(versions[0] if versions else candidate.version)
    yield VirtualPackage(f"<{project.family_lead} nightly>", date or "release")


def can_nightly_help(context: ResolutionContext, closest: Candidate) -> bool:
    """Return True if the GPU may be too new for every release, and there are nightly builds."""
    project = context.wheel_index.get_project(closest.name)
    if not (project and _is_gpu_too_new(closest, closest.compatibility.primary_incompatibility)):
        return False
    builds = list_nightly_builds(project, context.machine.platform)
    return any(build.backend == closest.build.backend for build in builds)


def describe_nightly_search(context: ResolutionContext, rejected: Sequence[Candidate]) -> str:
    """Return a sentence on whether nightly builds were searched, and with which result."""
    options = context.options
    if options.pypi_only or (options.sources.no_index and not options.nightly):
        return "Nightly builds were not searched, which needs --nightly and a vendor index."
    if not options.nightly:
        return "Nightly builds were not searched, which needs --nightly."
    if any(get_nightly_date(candidate.version) for candidate in rejected):
        return "No recent nightly build runs here either."
    return "No nightly build was found that matches the request and this Python."


def _is_gpu_too_new(candidate: Candidate, incompatibility: Incompatibility) -> bool:
    if incompatibility.kind not in _NEW_GPU_KINDS:
        return False
    if incompatibility.kind is not IncompatibilityKind.GFX or not incompatibility.gpu:
        return True
    # An AMD GPU between two targets can gain support, unlike one that precedes them all.
    capability = incompatibility.gpu.capability
    return any(int(target, 16) < capability for target in candidate.build.gfx.split())
