"""This module defines the nodes and edges of the dependency graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import field, replace
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from accelpick.compatibility.check import CompatibilityResult, Incompatibility
from accelpick.models import versions
from accelpick.models.build import Build, VendorIndex
from accelpick.models.release import DistributionFile
from accelpick.models.usage import Usage
from accelpick.models.wheel_scan import WheelScan
from accelpick.redaction import redact_secrets
from accelpick.strings import matches_glob
from accelpick.value_classes import value_class
from accelpick.wheel_index.build_templates import matches_any_glob

if TYPE_CHECKING:  # A dataclass field would resolve a lazy import.
    from accelpick.environment.distributions import InstalledDistribution
    from accelpick.index.client import DirectReference

CUDA_KEY = "<CUDA>"
# The one CUDA major that may be installed in the directories that the older majors share.
CUDA_LAYOUT_KEY = "<CUDA libraries>"
# The one major version of the ROCm wheels.
ROCM_KEY = "<ROCm>"
# A requirement with this extra is satisfied by any substitute of its project.
ANY_SUBSTITUTE = "*"
# The build of a candidate that the wheel index does not describe.
GENERIC_BUILD = Build()
COMPATIBLE = CompatibilityResult()


@value_class(eq=False)
class Candidate:
    """A candidate is one build of one release, from one source. It is equal only to itself."""

    name: str
    version: Version
    file: DistributionFile | None = None
    build: Build = GENERIC_BUILD
    compatibility: CompatibilityResult = COMPATIBLE
    # The backend that it runs on. This is "cpu" for a CUDA build that is a CPU fallback.
    backend: str | None = None
    # Whether it must use the GPU on the machine that it was evaluated for.
    usage: Usage = Usage.CPU_ONLY
    # The extra that selects the build.
    extra: str = ""
    # The vendor index that serves the file, if it is not from the user's indexes.
    index: VendorIndex | None = None
    # Whether the file is only expected: the vendor index has not been queried for it.
    is_unconfirmed: bool = False
    installed: InstalledDistribution | None = None
    direct: DirectReference | None = None
    # What its binaries require, if it has no build rules and they have been scanned.
    scan: WheelScan | None = None
    # Whether it is a library that cannot use the GPU, for packages that do not use it either.
    is_unused_library: bool = False

    @property
    def key(self) -> str:
        return self.name

    @property
    def is_cpu_fallback(self) -> bool:
        return self.backend == "cpu" and self.build.backend != "cpu"

    @property
    def from_source(self) -> bool:
        return is_source_distribution(self.direct, self.file)

    @property
    def replaces_wheel(self) -> bool:
        """This is True for an sdist that is offered because the published wheel may not run."""
        return self.from_source and self.build.allows_sdist and not self.build.variant

    @property
    def is_yanked(self) -> bool:
        return bool(self.file and self.file.yanked)

    def with_incompatibilities(self, *incompatibilities: Incompatibility) -> Candidate:
        """Return a copy that also has those of `incompatibilities` whose kind it lacks."""
        existing = self.compatibility.incompatibilities
        existing_kinds = {incompatibility.kind for incompatibility in existing}
        added = [item for item in incompatibilities if item.kind not in existing_kinds]
        compatibility = replace(self.compatibility, incompatibilities=(*existing, *added))
        return replace(self, compatibility=compatibility)

    def __str__(self) -> str:
        variant = self.build.variant
        if variant and not self.version.local and self.build.backend != "cpu":
            return f"{self.name} {self.version} ({variant})"
        return f"{self.name} {self.version}"


@value_class
class ExtrasCandidate:
    """This node adds the dependencies of `extra` to the candidate `base`."""

    base: Candidate
    extra: str

    @property
    def key(self) -> str:
        return f"{self.base.name}[{self.extra}]"


@value_class
class SubstituteCandidate:
    """This node satisfies `generic_name` with `base`, as cupy-cuda12x satisfies cupy."""

    base: Candidate
    generic_name: str

    @property
    def key(self) -> str:
        return f"{self.generic_name}[{ANY_SUBSTITUTE}]"


class RequirementOrigin(StrEnum):
    """This enumeration says where a `ProjectRequirement` comes from."""

    REQUEST = "request"
    CONSTRAINT = "constraint"
    METADATA = "metadata"
    # An installed package that was not requested, but that the solution affects.
    UNREQUESTED_INSTALLED = "unrequested-installed"
    # The wheel index restricts the versions or builds that a build works with.
    BUILD_RULE = "build-rule"
    # The wheel index says that a build loads this library.
    LIBRARY = "library"
    # The binaries of a wheel load only with some releases of the project.
    BINARY = "binary"


@value_class(eq=False)
class ProjectRequirement:
    """This edge requires the project `name`, or one `extra` of it."""

    name: str
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extra: str = ""
    # The requested extras that select a build.
    build_extras: tuple[str, ...] = ()
    direct: DirectReference | None = None
    index: VendorIndex | None = None
    # Whether only the installed distribution satisfies it, and none from an index.
    installed_only: bool = False
    # Patterns for the build variants that an extension is compiled against.
    variants: str | None = None
    # A pattern for their C++ ABI. A build whose ABI is unknown never matches it.
    abi: str | None = None
    origin: RequirementOrigin = RequirementOrigin.METADATA
    # Whether the package that has it leaves the machine's GPU unused.
    is_for_cpu_only: bool = False

    @cached_property
    def key(self) -> str:
        return f"{self.name}[{self.extra}]" if self.extra else self.name

    @property
    def allows_substitutes(self) -> bool:
        return self.extra == ANY_SUBSTITUTE

    @property
    def declared_extra(self) -> str:
        """This is `extra`, or "" if that is `ANY_SUBSTITUTE`, which no metadata declares."""
        return "" if self.allows_substitutes else self.extra

    @cached_property
    def is_pin(self) -> bool:
        return any(s.operator in ("==", "===") and "*" not in s.version for s in self.specifier)

    @cached_property
    def has_local_version(self) -> bool:
        return any("+" in s.version and s.operator != "!=" for s in self.specifier)

    @cached_property
    def version_range(self) -> versions.VersionBounds:
        return versions.compute_version_bounds(self.specifier)

    @cached_property
    def allows_prereleases(self) -> bool:
        return bool(self.specifier.prereleases)

    @cached_property
    def match_key(self) -> tuple[object, ...]:
        """This key is equal for requirements on a project that match the same candidates."""
        return (
            str(self.specifier),
            self.allows_substitutes,
            self.build_extras,
            self.direct,
            self.index,
            self.installed_only,
            self.variants,
            self.abi,
            self.allows_unused_library,
        )

    @property
    def allows_unused_library(self) -> bool:
        return self.is_for_cpu_only or self.origin is RequirementOrigin.CONSTRAINT

    @cached_property
    def selects_build(self) -> bool:
        return bool(self.build_extras or self.direct or self.has_local_version or self.is_bundled)

    @cached_property
    def is_bundled(self) -> bool:
        """This is True if no other index's wheel satisfies it, even one of the same version."""
        return bool(self.index and self.index.bundle)

    def is_satisfied_by(self, candidate: Candidate) -> bool:
        """Return True if `candidate` has the required source, build and version."""
        if self.direct and not (candidate.direct and candidate.direct.url == self.direct.url):
            return False
        if candidate.is_unused_library and not self.allows_unused_library:
            return False
        if not (candidate.installed or self._allows_source(candidate)):
            return False
        build = candidate.build
        if build is not GENERIC_BUILD and not all(
            matches_extra((*build.extras, *build.selector_extras), extra)
            for extra in self.build_extras
        ):
            return False
        if self.abi and not matches_glob(build.abi or "", self.abi.replace("*", "?*")):
            return False
        if self.variants and build.variant and not matches_any_glob(self.variants, build.variant):
            return False
        return not self.specifier or self.specifier.contains(candidate.version, prereleases=True)

    def _allows_source(self, candidate: Candidate) -> bool:
        """Return True if the source of `candidate`, which is not installed, is acceptable."""
        if self.installed_only:
            return False
        if not (self.index and self.is_bundled) or candidate.direct:
            return True
        return candidate.index is not None and candidate.index.url == self.index.url

    def __str__(self) -> str:
        text = self.name
        if extras := dict.fromkeys(filter(None, [*self.build_extras, self.declared_extra])):
            text += f"[{','.join(extras)}]"
        if self.direct:
            text += f" @ {redact_secrets(self.direct.url)}"
        else:
            text += str(self.specifier)
        build_details = []
        if self.variants:
            build_details.append(self.variants.split()[0])
        if self.abi not in (None, "*"):
            build_details.append(f"the {self.abi} ABI")
        if build_details:
            text += f" ({', '.join(build_details)})"
        return text


@value_class
class ExplicitRequirement:
    """This edge is satisfied only by `candidate`. Every pinned candidate requires itself."""

    candidate: Candidate | ExtrasCandidate

    @property
    def key(self) -> str:
        return self.candidate.key


@value_class
class VirtualPackage:
    """A virtual package is both an edge and a node. All its dependants must agree on `value`.

    `value` may be a pattern, which agrees with any value that it matches.
    """

    key: str
    value: str

    def __str__(self) -> str:
        return self.key.strip("<>") + " " + self.value


Dependency = ProjectRequirement | ExplicitRequirement | VirtualPackage
# A dependency that the user, metadata or the wheel index states.
DeclaredDependency = ProjectRequirement | VirtualPackage
Node = Candidate | ExtrasCandidate | SubstituteCandidate | VirtualPackage
# The requirements on one key, each with the node that has it. The user's have the parent None.
RequirementsWithParents = list[tuple[Dependency, Node | None]]


def is_virtual_key(key: str) -> bool:
    return key.startswith("<")


def split_key(key: str) -> tuple[str, str]:
    """Return the project name and the extra of `key`. The extra is "" if it has none."""
    name, _, extra = key.removesuffix("]").partition("[")
    return name, extra


def get_match_keys(requirements: Iterable[ProjectRequirement]) -> frozenset[object]:
    """Return a key that is equal for `requirements` that match the same candidates."""
    return frozenset([requirement.match_key for requirement in requirements])


def list_project_requirements(pairs: RequirementsWithParents) -> list[ProjectRequirement]:
    return [requirement for requirement, _ in pairs if isinstance(requirement, ProjectRequirement)]


def allows_any_substitute(requirements: Iterable[ProjectRequirement]) -> bool:
    return any(requirement.allows_substitutes for requirement in requirements)


def is_source_distribution(direct: DirectReference | None, file: DistributionFile | None) -> bool:
    """Return True if `direct`, or else `file`, must be built."""
    if direct:
        return bool(direct.source_tree)
    return bool(file and not file.tag)


def matches_extra(patterns: Iterable[str], extra: str) -> bool:
    return any(matches_glob(extra, pattern) for pattern in patterns)


def get_base_candidate(node: Node | None) -> Candidate | None:
    """Return the candidate that `node` is or wraps, or None for a virtual package or the user."""
    if isinstance(node, (ExtrasCandidate, SubstituteCandidate)):
        return node.base
    return node if isinstance(node, Candidate) else None


@value_class(eq=False)
class Solution:
    """A solution is a consistent set of candidates, with the requirements that led to it."""

    # By project name.
    candidates: Mapping[str, Candidate]
    # By key.
    requirements: Mapping[str, RequirementsWithParents]
    # The conflict that excluded each candidate that was tried and rejected.
    conflicts: Mapping[Candidate, RequirementsWithParents]
    # The project that was selected for each generic name.
    substitutes: Mapping[str, str]

    @cached_property
    def numpy_dependants(self) -> frozenset[Candidate]:
        return frozenset(parent for _, parent in self.list_requirements("numpy") if parent)

    def list_requirements(self, name: str) -> list[tuple[ProjectRequirement, Candidate | None]]:
        """Return the requirements on `name`, and on generic names that it substitutes for."""
        generic_keys = [
            f"{generic_name}[{ANY_SUBSTITUTE}]"
            for generic_name, substitute in self.substitutes.items()
            if substitute == name
        ]
        return [
            (requirement, get_base_candidate(parent))
            for key in (name, *generic_keys)
            for requirement, parent in self.requirements.get(key, ())
            if isinstance(requirement, ProjectRequirement)
            and not isinstance(parent, SubstituteCandidate)
        ]
