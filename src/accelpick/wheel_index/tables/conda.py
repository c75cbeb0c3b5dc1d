"""The type of conda.toml."""

from typing import Literal, NotRequired, TypedDict

from accelpick.wheel_index.tables.family import CompatibilityValues
from accelpick.wheel_index.tables.formats import (
    BackendName,
    CondaName,
    RequirementTemplate,
    SpecifierText,
    VersionText,
)


class CondaRow(CompatibilityValues, total=False):
    """Build values, with the keys that select the conda packages to which they apply."""

    versions: SpecifierText
    cudas: SpecifierText
    on: str
    depends: str


class CondaConstraintRow(CondaRow, total=False):
    """Requirements that the selected packages have but do not declare."""

    requires: list[RequirementTemplate]


class CondaPackageRule(TypedDict, total=False):
    """The rules for one conda package. It inherits the keys of the package that `like` names."""

    role: Literal["framework", "name", "part", "runtime"]
    project: str
    like: str
    listed_as: str
    backend: BackendName
    built_in: dict[str, BackendName]
    through: VersionText
    for_gpu: list[CondaName]
    compiles: bool
    rows: list[CondaRow]
    caps: list[CondaConstraintRow]


class CondaStandaloneRow(TypedDict):
    """A CPU feature that builds require, and the package that replaces their code without it."""

    cpu_feature: str
    versions: NotRequired[SpecifierText]
    on: NotRequired[str]
    fallback: NotRequired[CondaName]


class CondaStandaloneRule(TypedDict, total=False):
    """What a package outside every family requires, and does not state in its metadata."""

    rows: list[CondaStandaloneRow]
    caps: list[CondaConstraintRow]
    for_gpu: list[CondaName]
    jit_compiler: CondaName
    jit_unless: list[CondaName]


class CondaChannels(TypedDict):
    """The default channels, and patterns for builds that the rules do not describe."""

    default: str
    defaults: list[str]
    others: list[str]
    other_builds: str


class CondaPipRules(TypedDict):
    """The conda packages that pip may replace."""

    replaceable: list[str]


class CondaRetargetRules(TypedDict):
    """Patterns for the packages that are installed only as dependencies of a CUDA build."""

    brought: list[str]


class CondaTable(TypedDict):
    """The contents of conda.toml."""

    toolkits: list[CondaName]
    toolkit_parts: list[str]
    subdirs: dict[str, CondaName]
    assumed: dict[str, CondaName]
    channels: CondaChannels
    names: dict[str, CondaName]
    holds: dict[str, CondaName]
    retarget: CondaRetargetRules
    pip: CondaPipRules
    packages: dict[str, CondaPackageRule]
    standalone: dict[str, CondaStandaloneRule]
