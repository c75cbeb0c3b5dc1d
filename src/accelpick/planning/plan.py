"""A plan: the selected builds, the reasons for them, and how to install them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from accelpick.config.options import Sources
from accelpick.machine.model import Machine
from accelpick.models.release import DistributionFile
from accelpick.redaction import redact_secrets
from accelpick.value_classes import value_class
lazy from accelpick.resolution.model import is_source_distribution

if TYPE_CHECKING:  # A dataclass field would resolve a lazy import.
    from accelpick.index.client import DirectReference


@value_class(public=True)
class Pick:
    """A requested package, an accelerator package, or a library that needs an upper bound."""

    name: str
    version: str
    backend: str | None
    variant: str | None
    extras: Sequence[str]
    index: str | None
    url: str | None
    evidence: str | None
    why: str

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "version": self.version,
            "backend": self.backend,
            "variant": self.variant,
            "extras": self.extras,
            "index": self.index,
            "url": self.url,
            "evidence": self.evidence,
            "why": self.why,
        }


@value_class(public=True)
class Rejection:
    """A build that would have been preferred to a pick, and why it was not selected."""

    name: str
    version: str
    variant: str | None
    cause: str
    message: str
    required_driver: str | None = None  # Set if a newer NVIDIA driver removes the cause.

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "version": self.version,
            "variant": self.variant,
            "cause": self.cause,
            "message": self.message,
        }


class PackageAction(StrEnum):
    """What applying a plan does with one package."""

    INSTALL = "install"
    REPLACE = "replace"
    KEEP = "keep"


@value_class(public=True)
class Package:
    """One distribution that the environment has after the plan is applied."""

    name: str
    version: str
    action: PackageAction
    replaces: str | None = None
    file: DistributionFile | None = None
    direct: DirectReference | None = None
    hashes: frozenset[str] = frozenset()
    # The fields to write to the build record in its dist-info directory.
    record: Mapping[str, str | None] = field(default_factory=dict)
    # The targets to compile for, if nvcc compiles it.
    nvcc_targets: str = ""
    # The shared libraries that it loads and does not contain, by file name.
    shared_libraries: Sequence[str] = ()
    # "gpu", "cpu" or "unchecked". It is None for a package without accelerator code.
    compatibility: str | None = None
    # Whether its wheel has to be scanned after the download, before anything is changed.
    needs_scan: bool = False
    # The build string, if it is a conda package.
    build: str | None = None
    # Whether the distribution that it keeps or replaces is outside the environment's own site
    # directories. Replacing that one shadows it, and leaves its files as they are.
    is_inherited: bool = False
    # The URL of `direct` or `file`. It is redacted on construction and kept by `replace`, because
    # a package outlives the redaction scope of its call.
    url: str | None = field(default=None, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        source = self.direct or self.file
        if source and self.url is None:
            object.__setattr__(self, "url", redact_secrets(source.url))

    @property
    def size(self) -> int | None:
        return self.file.size if self.file else None

    @property
    def needs_build(self) -> bool:
        return not self.build and is_source_distribution(self.direct, self.file)

    def to_json(self) -> dict[str, Any]:
        result = {
            "name": self.name,
            "version": self.version,
            "url": self.url,
            "size": self.size,
            "action": str(self.action),
            "replaces": self.replaces,
            "sha256": self.file.sha256 if self.file else None,
            "compatibility": self.compatibility,
        }
        if self.build:
            result["build"] = self.build
        if self.is_inherited:
            result["inherited"] = True
        return result


@value_class(public=True)
class RequirementLineIndex:
    """The vendor index of a requirement, and the dependencies that must also come from it."""

    url: str
    variant: str
    is_flat: bool
    dependency_names: Sequence[str]


@value_class(public=True)
class RequirementLine:
    """One requirement to pass to pip or uv, in each form that an output format needs."""

    # The form that needs no index option. For a vendor's wheel, it has the URL.
    text: str
    # The form for a command that also has `Plan.find_links`.
    pin: str
    # It is empty for a constraint on a package that another package requires.
    name: str = ""
    editable_directory: str | None = None
    # Whether the user requested it by URL.
    is_direct_url: bool = False
    # The form for an installer that is also configured with `index`.
    version_pin: str | None = None
    index: RequirementLineIndex | None = None
    # The KEY=VALUE of each --config-settings of its requirement, if it is built from source.
    config_settings: Sequence[str] = ()
    # With `config_settings`, the form that the package satisfies once it is installed.
    installed_pin: str = ""

    @property
    def is_constraint(self) -> bool:
        return not self.name


@value_class(public=True)
class Plan:
    """What to install for `machine`. docs/library.md describes the public fields."""

    machine: Machine
    picks: Sequence[Pick]
    lines: Sequence[RequirementLine]
    find_links: Sequence[str]
    # `build_env`, and the variables that must be set whenever the packages run.
    env: Mapping[str, str]
    build_env: Mapping[str, str]
    # The pins, by name, to install even if that version is already installed.
    rebuilt: Mapping[str, str]
    rejected: Sequence[Rejection]
    notes: Sequence[str]
    # Whether `lines` is the whole environment, and must be installed without resolving.
    no_deps: bool
    # It is None unless the whole dependency graph was resolved.
    packages: Sequence[Package] | None
    remove: Sequence[str]
    commands: Sequence[str] = ()
    # The user's requirements, except those that select a build.
    requested: Sequence[str] = ()
    # The generic project names that a substitute has replaced.
    stood_in_for: Sequence[str] = ()
    # The substitutes to install again, by the generic project that `lines` install over each.
    overwritten_substitutes: Mapping[str, str] = field(default_factory=dict)
    # The sources that flags and input files specified.
    sources: Sources = field(default_factory=Sources)
    # The lock that the plan was made from.
    lock: str | None = None
    # The extensions to compile against the planned framework, each with its build requirements.
    extensions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The packages that `extensions` are compiled against.
    extended_frameworks: Collection[str] = ()
    # The packages whose wheels do not run on the machine, and whose sdists do.
    no_binary: Sequence[str] = ()
    # The packages whose declared dependencies the system provides, and must not be installed.
    without_dependencies: Sequence[str] = ()
    # The unpinned dependencies that have a wheel at `find_links`, and maybe a newer sdist on PyPI.
    only_binary: Sequence[str] = ()
    # The date of the wheel index's records, if no package index was queried.
    as_of: str | None = None
    # The conda channels. If there are any, `lines` has conda specifications.
    channels: Sequence[str] = ()
    # The variables that activating the conda environment sets.
    variables: Mapping[str, str] = field(default_factory=dict)
    # The part of a conda plan that pip installs.
    pip: Plan | None = None

    @property
    def requirements(self) -> list[str]:
        return [line.text for line in self.lines]

    @property
    def build_tools(self) -> list[str]:
        return sorted({tool for tools in self.extensions.values() for tool in tools})

    @property
    def changes(self) -> list[Package]:
        return [package for package in self.packages or () if package.action != PackageAction.KEEP]

    @property
    def inherited_packages(self) -> list[Package]:
        """Return the packages that keep or shadow an inherited distribution."""
        return [package for package in self.packages or () if package.is_inherited]

    def to_json(self) -> dict[str, Any]:
        result = {
            "schema": 1,
            "machine": self.machine.to_json(),
            "picks": [pick.to_json() for pick in self.picks],
            "requirements": self.requirements,
            "find_links": self.find_links,
            "no_deps": self.no_deps,
            "env": self.env,
            "commands": self.commands,
            "rejected": [rejection.to_json() for rejection in self.rejected],
            "notes": self.notes,
        }
        if self.as_of:
            result["as_of"] = self.as_of
        if self.channels:
            result["channels"] = self.channels
            result["pip"] = self.pip.requirements if self.pip else []
        if self.lock:
            result["lock"] = self.lock
        if self.machine.members:
            result["machines"] = {member.name: member.to_json() for member in self.machine.members}
        if self.packages is not None:
            result["packages"] = [package.to_json() for package in self.packages]
            result["remove"] = self.remove
        return result
