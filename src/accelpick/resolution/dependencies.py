"""This module lists what a candidate requires, from its metadata and from the wheel index."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from typing import NoReturn

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from accelpick.accelerators.cuda.versions import get_compiler_specifier
from accelpick.accelerators.rocm_devices import list_device_extras, list_device_requirements
from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.config.options import create_missing_hash_error
from accelpick.errors import InputError
from accelpick.machine.gpu_models import is_jetson
from accelpick.models.release import (
    DistributionMetadata,
    allows_python_version,
    parse_requirement,
    strip_local_version,
)
from accelpick.models.wheel_scan import NUMPY_1_REQUIREMENT
from accelpick.resolution.bundles import find_bundle_index
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.model import (
    ANY_SUBSTITUTE,
    CUDA_KEY,
    CUDA_LAYOUT_KEY,
    ROCM_KEY,
    Candidate,
    DeclaredDependency,
    ProjectRequirement,
    RequirementOrigin,
    SubstituteCandidate,
    VirtualPackage,
    matches_extra,
)
from accelpick.resolution.nightly import find_dependency_index, iter_date_requirements
from accelpick.resolution.source_downloads import require_allowed_source_download
from accelpick.resolution.substitutions import Substitutions
from accelpick.resolution.vendor_dependencies import select_dependency_index
from accelpick.urls import is_url
from accelpick.wheel_index import rules
from accelpick.wheel_index.cuda_libraries import has_shared_layout, is_side_by_side_library
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.index.client import DirectReference


class InvalidCandidateError(Exception):
    """A candidate's metadata excludes it. The finder has recorded the reason."""


class CudaMixing(Enum):
    """This enumeration says which libraries may be of another CUDA major than the frameworks."""

    NONE = auto()
    # Those that a scanned wheel loads and does not declare.
    UNDECLARED = auto()
    # Those of any package without build rules.
    DECLARED = auto()


class DependencyProvider:
    """This class lists dependencies for fixed `substitutions`. It is not thread-safe.

    The installed packages `unrequested_names` do not require what they already lack.
    """

    def __init__(
        self,
        finder: CandidateFinder,
        substitutions: Substitutions,
        unrequested_names: Collection[str] = (),
        cuda_mixing: CudaMixing = CudaMixing.UNDECLARED,
    ) -> None:
        self._cuda_mixing = cuda_mixing
        self._finder = finder
        self._context = finder.context
        self._wheel_index = finder.context.wheel_index
        self._machine = finder.context.machine
        self._substitutions = substitutions
        self._unrequested_names = unrequested_names
        self._dependency_cache: dict[tuple[Candidate, str], list[DeclaredDependency]] = {}

    def expand_requirement(
        self, requirement: ProjectRequirement, extras: Iterable[str], *, may_mix: bool = False
    ) -> Iterator[DeclaredDependency]:
        """Yield the edges of `requirement`: to the project, to `extras` and to the CUDA major.

        With `may_mix`, a library whose files allow it may be of a second CUDA major.
        """
        substitute = self._substitutions.replacements.get(requirement.name)
        if not substitute and self._is_substitutable(requirement):
            substitute = self._substitutions.narrowed_choices.get(requirement.name)
            if not substitute:
                yield replace(requirement, extra=ANY_SUBSTITUTE)
                return
        if substitute:
            index = self._substitutions.vendor_indexes.get(substitute, requirement.index)
            requirement = replace(requirement, name=substitute, index=index)
            extras = ()
        backends = _get_extra_backends(requirement, extras, self._wheel_index) if extras else {}
        if build_extras := tuple(extra for extra, backend in backends.items() if backend):
            requirement = replace(requirement, build_extras=build_extras)
        yield requirement
        for extra in backends:
            if not _is_selector_extra(requirement, extra, self._wheel_index):
                yield replace(requirement, extra=extra)
        if cuda_major := self._wheel_index.infer_cuda_major(requirement.name):
            if not (may_mix and is_side_by_side_library(self._wheel_index, requirement.name)):
                yield VirtualPackage(CUDA_KEY, str(cuda_major))
            if has_shared_layout(cuda_major, self._wheel_index):
                yield VirtualPackage(CUDA_LAYOUT_KEY, str(cuda_major))

    def iter_substitute_dependencies(
        self, substitute: SubstituteCandidate
    ) -> Iterator[DeclaredDependency]:
        """Yield the edges to the project of `substitute`, and to the requested extras it has."""
        base = substitute.base
        metadata = self._finder.release_info.get_release_metadata(base.name, base.version)
        declared_extras = metadata.extras if metadata else ()
        extras = self._substitutions.substitutable_requests.get(substitute.generic_name, ())
        return self.expand_requirement(
            ProjectRequirement(base.name), [extra for extra in extras if extra in declared_extras]
        )

    def get_dependencies(self, candidate: Candidate, extra: str = "") -> list[DeclaredDependency]:
        """Return the dependencies of `candidate`, or those that `extra` adds.

        `InvalidCandidateError` is raised if its metadata is invalid or excludes this Python.
        """
        if (candidate, extra) not in self._dependency_cache:
            self._require_hashed_source(candidate)
            require_allowed_source_download(candidate, self._context.options, self._wheel_index)
            metadata = self._finder.release_info.get_candidate_metadata(candidate)
            if not allows_python_version(metadata.requires_python, self._machine.python_version):
                self._reject_candidate(
                    candidate, IncompatibilityKind.PYTHON, metadata.requires_python or ""
                )
            try:
                dependencies = list(self._iter_dependencies(candidate, metadata, extra))
            except InvalidRequirement as error:
                reason = str(error).partition("\n")[0]
                self._reject_candidate(
                    candidate, IncompatibilityKind.WHEEL, f"has invalid metadata: {reason}"
                )
            self._dependency_cache[candidate, extra] = dependencies
        return self._dependency_cache[candidate, extra]

    def _require_hashed_source(self, candidate: Candidate) -> None:
        """Refuse an sdist that needs a hash and has none, before its build backend can run."""
        sources, request = self._context.options.sources, self._context.request
        if not (sources.require_hashes and candidate.from_source) or candidate.direct:
            return
        index = request.project_indexes.get(candidate.name)
        if not (candidate.name in request.required_hashes or (index and index.files)):
            raise create_missing_hash_error(str(candidate), sources)

    def _is_substitutable(self, requirement: ProjectRequirement) -> bool:
        if requirement.direct or requirement.origin is RequirementOrigin.UNREQUESTED_INSTALLED:
            return False
        if requirement.origin is RequirementOrigin.REQUEST:
            return requirement.name in self._substitutions.substitutable_requests
        return self._wheel_index.is_placeholder_project(requirement.name)

    def _reject_candidate(
        self, candidate: Candidate, kind: IncompatibilityKind, detail: str
    ) -> NoReturn:
        self._finder.reject_candidate(candidate, Incompatibility(kind, detail))
        raise InvalidCandidateError

    def _iter_dependencies(
        self, candidate: Candidate, metadata: DistributionMetadata, extra: str
    ) -> Iterator[DeclaredDependency]:
        declared = self._list_metadata_requirements(candidate, metadata, extra)
        for requirement in declared:
            yield from self._convert_requirement(candidate, requirement, RequirementOrigin.METADATA)
        if not extra:
            modifiers = self._context.options.sources.modifiers
            for dependency in self._iter_rule_dependencies(candidate):
                if isinstance(dependency, VirtualPackage) or not modifiers.is_excluded(
                    dependency.name, candidate.name, str(candidate.version)
                ):
                    yield dependency
            yield from self._iter_numpy_dependencies(candidate, declared)
            yield from _iter_virtual_packages(candidate, self._wheel_index)
            yield from iter_date_requirements(self._context, candidate, declared)

    def _list_metadata_requirements(
        self, candidate: Candidate, metadata: DistributionMetadata, extra: str
    ) -> list[Requirement]:
        """Return the requirements in `metadata` that apply to `candidate`, or to its `extra`."""
        build_extras = dict.fromkeys(["", candidate.extra, *list_device_extras(candidate.build)])
        extras = [extra] if extra else build_extras
        requirements = []
        for name in extras:
            requirements += self._context.markers.get_applicable_requirements(
                metadata.requires, name
            )
        if candidate.installed:
            # conda satisfies its packages' dependencies, often with other names and versions.
            is_from_conda = candidate.installed.is_conda_managed and not extra
            if is_from_conda or candidate.name in self._unrequested_names:
                is_satisfied = self._context.environment.is_requirement_satisfied
                requirements = list(filter(is_satisfied, requirements))
        if candidate.is_unconfirmed and not self._has_same_build_on_pypi(candidate):
            # The metadata is that of PyPI's build, whose runtime libraries differ.
            requirements = [
                item
                for item in requirements
                if _is_family_requirement(item, self._wheel_index)
                and not find_bundle_index(candidate, canonicalize_name(item.name))
            ]
            # With a repository, the vendor's metadata is read once the candidate is confirmed.
            if not self._context.repository:
                requirements += map(parse_requirement, candidate.build.expected_requirements)
        return requirements

    def _iter_rule_dependencies(self, candidate: Candidate) -> Iterator[DeclaredDependency]:
        """Yield the requirements that the wheel index adds to the build of `candidate`."""
        build, origin = candidate.build, RequirementOrigin.BUILD_RULE
        on_framework = self._finder.extension_matcher.get_framework_requirement(candidate)
        if on_framework:
            yield on_framework
        for requirement in map(parse_requirement, build.requires):
            if not (on_framework and requirement.name == on_framework.name):
                yield from self._convert_requirement(candidate, requirement, origin)
        if self._context.repository:  # The wheel index has no records of these.
            for requirement in map(parse_requirement, list_device_requirements(build)):
                yield from self._convert_requirement(candidate, requirement, origin)
        # JetPack has its own libraries, and those in wheels are for Arm servers.
        uses_jetpack = build.supports_jetson and any(
            is_jetson(gpu, wheel_index=self._wheel_index) for gpu in self._machine.gpus
        )
        if not (candidate.is_cpu_fallback or uses_jetpack):
            for library in self._list_library_requirements(candidate):
                yield from self._convert_requirement(candidate, library, RequirementOrigin.LIBRARY)
        if build.compiler:
            specifier = get_compiler_specifier(build, self._machine, wheel_index=self._wheel_index)
            if specifier:
                compiler = parse_requirement(build.compiler + specifier)
                yield from self._convert_requirement(candidate, compiler, origin)

    def _list_library_requirements(self, candidate: Candidate) -> list[Requirement]:
        """Return the requirements on the libraries that the build of `candidate` loads."""
        environment = self._context.environment
        requirements = list(map(parse_requirement, candidate.build.cuda_library_requirements))
        if not (candidate.installed and candidate.scan):
            return requirements
        # It keeps the libraries that it has, even if this machine's GPU does not need them.
        satisfied = environment.list_satisfied_libraries(candidate.name)
        # One that was compiled here uses the system's toolkit.
        if candidate.name in self._unrequested_names or candidate.installed.is_locally_built:
            return satisfied
        return list(dict.fromkeys([*requirements, *satisfied]))

    def _iter_numpy_dependencies(
        self, candidate: Candidate, declared: Iterable[Requirement]
    ) -> Iterator[DeclaredDependency]:
        """Yield a cap on NumPy if `candidate` requires it, and has the ABI of NumPy 1."""
        if candidate.scan and candidate.scan.requires_numpy_1:
            if any(canonicalize_name(requirement.name) == "numpy" for requirement in declared):
                cap = parse_requirement(NUMPY_1_REQUIREMENT)
                yield from self._convert_requirement(candidate, cap, RequirementOrigin.BINARY)

    def _has_same_build_on_pypi(self, candidate: Candidate) -> bool:
        """Return True if PyPI has the variant of `candidate`, and so its metadata."""
        project = self._wheel_index.projects[candidate.name]
        release = strip_local_version(candidate.version)
        return any(
            build.variant == candidate.build.variant and not build.index
            for build in rules.get_release_builds(project, release, self._machine.platform)
        )

    def _convert_requirement(
        self, parent: Candidate, requirement: Requirement, origin: RequirementOrigin
    ) -> Iterator[DeclaredDependency]:
        """Yield the edges of `requirement`, which `parent` has."""
        name = canonicalize_name(requirement.name)
        direct = None
        if requirement.url:
            direct = self._get_direct_reference(parent, name, requirement.url)
        index = find_bundle_index(parent, name)
        if not (index or _is_family_requirement(requirement, self._wheel_index)):
            index = find_dependency_index(parent, requirement)
        if not index:
            index = select_dependency_index(self._context, parent, name, requirement.specifier)
        return self.expand_requirement(
            ProjectRequirement(
                name,
                requirement.specifier,
                direct=direct,
                index=index,
                origin=origin,
                is_for_cpu_only=self._is_unused_library(parent, name),
            ),
            requirement.extras,
            may_mix=self._may_mix_cuda_majors(parent, origin),
        )

    def _is_unused_library(self, parent: Candidate, name: str) -> bool:
        """Return True if `name` is a vendor's library, and `parent` leaves the GPU unused."""
        if self._wheel_index.get_project_role(name) != "runtime":
            return False
        if parent.is_unused_library:
            return True
        if not self._wheel_index.is_scanned_project(parent.name) or parent.backend:
            return False
        selector = self._finder.backend_selector
        return bool(parent.build.backend) or selector.is_forced_to_cpu(parent.name)

    def _may_mix_cuda_majors(self, parent: Candidate, origin: RequirementOrigin) -> bool:
        """Return True if the libraries of `parent` need not be of the frameworks' CUDA major."""
        if self._cuda_mixing is CudaMixing.NONE:
            return False
        # Whatever requires a library has decided that for the library's own dependencies.
        if is_side_by_side_library(self._wheel_index, parent.name):
            return bool(self._wheel_index.infer_cuda_major(parent.name))
        if not self._wheel_index.is_scanned_project(parent.name):
            return False
        return origin is not RequirementOrigin.METADATA or self._cuda_mixing is CudaMixing.DECLARED

    def _get_direct_reference(
        self, parent: Candidate, name: str, url: str
    ) -> DirectReference | None:
        """Return the distribution at `url`, which `parent` requires as `name`."""
        if not self._context.repository:
            return None
        # Only a package from the local disk may refer to it.
        is_remote = parent.file and not parent.file.url.startswith("file:")
        if not is_url(url) or (url.startswith("file:") and is_remote):
            raise InvalidRequirement(f"{name} is required from {url}")
        direct = self._context.repository.get_direct_reference(url)
        if direct.metadata.name != name:
            raise InputError(f"{parent} asks for {name}, but its URL holds {direct.metadata.name}")
        return direct


def _get_extra_backends(
    requirement: ProjectRequirement, extras: Iterable[str], wheel_index: WheelIndex
) -> dict[str, str]:
    """Return, for each of `extras` that has an effect, the backend that it selects or ""."""
    project = wheel_index.get_project(requirement.name)
    patterns = rules.get_build_extras(project) if project else {}
    backends: dict[str, str] = {}
    for extra in sorted(map(canonicalize_name, extras)):
        matches = (patterns[pattern] for pattern in patterns if matches_extra([pattern], extra))
        backends[extra] = next(matches, "")
    selects_gpu = any(backend not in ("", "cpu") for backend in backends.values())
    if requirement.origin is RequirementOrigin.REQUEST and not selects_gpu:
        return backends
    # In these cases jax[cpu] only requires a jaxlib, which every build has.
    return {extra: backend for extra, backend in backends.items() if backend != "cpu"}


def _is_selector_extra(
    requirement: ProjectRequirement, extra: str, wheel_index: WheelIndex
) -> bool:
    """Return True if the user's `extra` selects a build, which has extras for the GPUs instead."""
    project = wheel_index.get_project(requirement.name)
    if not project or requirement.origin is not RequirementOrigin.REQUEST:
        return False
    return matches_extra(rules.list_selector_extras(project), extra)


def _is_family_requirement(requirement: Requirement, wheel_index: WheelIndex) -> bool:
    project = wheel_index.get_project(canonicalize_name(requirement.name))
    return bool(project and project.family_lead)


def _iter_virtual_packages(
    candidate: Candidate, wheel_index: WheelIndex
) -> Iterator[VirtualPackage]:
    """Yield the CUDA major and the family's build variant that `candidate` needs."""
    build = candidate.build
    project = wheel_index.get_project(candidate.name)
    # If the name implies the CUDA major, `expand_requirement` has already yielded it.
    # A package without build rules needs it only through its libraries and its framework.
    if project and build.cuda and not wheel_index.infer_cuda_major(candidate.name):
        yield VirtualPackage(CUDA_KEY, str(build.cuda_major))
    if build.uses_sdk_wheels and build.rocm:
        yield VirtualPackage(ROCM_KEY, build.rocm.partition(".")[0])
    if project and "built_with" in project.family and build.variant:
        yield VirtualPackage(
            f"<{project.family_lead} build>", build.compatible_variants or build.variant
        )
