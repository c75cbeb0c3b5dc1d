"""The type of a file in `families/`."""

from typing import Literal, NotRequired, Required, TypedDict

from accelpick.wheel_index.tables.formats import (
    BackendName,
    CudaTargets,
    DottedVersionTemplate,
    EnvironmentValue,
    FilePatternPairs,
    GfxTargets,
    HeaderPath,
    PythonSource,
    Regex,
    RequirementTemplate,
    SpecifierText,
    VariantTemplate,
    VersionText,
)

type ProjectRole = Literal["framework", "name", "part", "runtime", "scanned", "tool", "tracked"]
type GpuRequirement = Literal["required", "auxiliary", "optional"]


class CompatibilityValues(TypedDict, total=False):
    """The keys of a build that determine on which machines it runs, with their evidence."""

    variant: str
    backend: BackendName
    evidence: Literal["binary", "source", "inferred"]
    cuda: DottedVersionTemplate
    sass: CudaTargets
    ptx: CudaTargets
    gfx: GfxTargets
    unrecorded: bool
    lowest: int
    highest: int
    ptx_from: int
    native_driver: bool
    multi_gpu: bool
    nvcc: bool
    jetson: bool
    kfd: bool
    jetpack: DottedVersionTemplate
    toolkit: DottedVersionTemplate
    cpu: str
    cpu_feature: str
    glibc: DottedVersionTemplate
    macos: DottedVersionTemplate
    compiler: str
    ptxas: DottedVersionTemplate
    jit: bool
    libstdcxx: DottedVersionTemplate


class BuildValues(CompatibilityValues, total=False):
    """The keys from which a `Build` is created."""

    confirmed: bool
    note: str
    index: str
    labelled: bool
    label_in_filename: bool
    tag: str
    pythons: str
    extras: list[str]
    sdist: bool
    compile: str
    env: dict[str, EnvironmentValue]
    by_default: bool
    by_request: bool
    selected_by: list[str]
    last_resort: bool
    sdk: bool
    devices: GfxTargets
    untested: GfxTargets
    device_extra: str
    device_requires: list[str]
    device_brings: dict[str, list[str]]
    shared: bool
    rocm: DottedVersionTemplate
    pairs: str
    abi: str
    requires: list[RequirementTemplate]
    loads: str
    expects: list[RequirementTemplate]
    brings: list[str]
    libraries: list[str]
    fallback: RequirementTemplate


class AmendmentRow(BuildValues, total=False):
    """Build values, with the keys that select the releases to which they apply."""

    projects: list[str]
    versions: SpecifierText
    on: str


class AmendmentGroup(AmendmentRow):
    """An `[[amend]]` table."""

    rows: list[AmendmentRow]


class BuildRow(AmendmentRow, total=False):
    """A row that creates builds."""

    variant: VariantTemplate
    read: bool | str
    matrix: dict[str, str]
    label: Regex


class BuildGroup(BuildRow):
    """A `[[builds]]` table."""

    rows: list[BuildRow]


class DeclaredVersionPatterns(TypedDict, total=False):
    """The files in which a wheel declares its backend version, each followed by a regex."""

    cuda: FilePatternPairs
    rocm: FilePatternPairs
    cpu: FilePatternPairs


class ScanRule(TypedDict, total=False):
    """The location of the GPU code in a project's wheels."""

    core: list[str]
    listed: list[str]
    also: list[str]
    sample: int
    each: Regex
    states: DeclaredVersionPatterns
    ignore: list[str]


class SourceDownload(TypedDict, total=False):
    """The vendor's host from which the sdists of `versions` download while they are built."""

    host: Required[str]
    versions: SpecifierText


class ProjectTable(TypedDict, total=False):
    """The keys from which a `Project` is created."""

    role: Required[ProjectRole]
    since: VersionText
    refuse_older: bool
    follows: bool
    flavours: list[str]
    like: str
    check: PythonSource
    read: ScanRule
    judged_by_code: bool
    read_from: list[str]
    sdist_files: str
    sdist_download: SourceDownload
    withdrawn: dict[str, str]
    gpu: GpuRequirement
    modules: list[str]
    inherits: str


class VendorIndexTable(TypedDict, total=False):
    """The keys from which a `VendorIndex` is created. The URLs may have placeholders."""

    url: Required[str]
    projects: Required[list[str]]
    wheel_url: str
    flat: bool
    listed: bool
    by_url: bool
    bundle: bool
    aliases: dict[str, str]
    sdk: list[str]
    sdk_major: int
    pinned: list[str]


class NightlyTable(TypedDict):
    """The nightly counterpart of the vendor index `like`, and the builds that it may have."""

    like: str
    url: str
    projects: list[str]
    dependencies: list[str]
    rows: list[BuildRow]


class SymbolPatterns(TypedDict):
    """A framework's shared libraries, and the symbols that extensions import from them."""

    libraries: Regex
    names: Regex
    dlls: NotRequired[Regex]


class Family(TypedDict, total=False):
    """One file in `families/`."""

    projects: Required[dict[str, ProjectTable]]
    lead: str
    extends: str
    variants_of: str
    cpu_build_needs: str
    gpu_only: bool
    opt_in: bool
    optional_backends: list[BackendName]
    build_requires: list[RequirementTemplate]
    symbols: SymbolPatterns
    linked_variants: dict[str, str]
    nearest_variant_since: VersionText
    headers: list[HeaderPath]
    indexes: dict[str, VendorIndexTable]
    nightly: NightlyTable
    variants: dict[str, BuildValues]
    built_with: dict[str, VersionText]
    builds: list[BuildGroup]
    amend: list[AmendmentGroup]
