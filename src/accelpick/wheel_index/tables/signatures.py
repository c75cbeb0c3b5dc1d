"""The type of signatures.toml."""

from typing import Literal, NotRequired, TypedDict

from accelpick.wheel_index.tables.formats import (
    CauseEntry,
    CauseName,
    DottedVersionTemplate,
    LowerCaseKeyword,
    Regex,
    SingleGroupRegex,
)


class Wording(TypedDict):
    """A `pattern`, which is matched against the lines that contain one of `words`."""

    words: list[LowerCaseKeyword]
    pattern: Regex


class Signature(TypedDict):
    """A log message that `doctor` recognizes, by its wording or by its form and subject."""

    example: str
    says: str
    words: NotRequired[list[LowerCaseKeyword]]
    pattern: NotRequired[Regex]
    forms: NotRequired[list[str]]
    subject: NotRequired[Regex]
    fallback: NotRequired[int]
    libraries: NotRequired[list[str]]
    causes: list[CauseEntry]
    unless: NotRequired[Regex]
    harmless: NotRequired[str]
    suspects: NotRequired[list[CauseName]]
    packages: NotRequired[list[str]]
    range: NotRequired[bool]
    advice: NotRequired[dict[str, str]]
    fix: NotRequired[dict[str, list[str]]]


class CauseRule(TypedDict):
    """The description of a cause, and how to fix it."""

    title: str
    advice: NotRequired[str]
    by_package: NotRequired[bool]
    also: NotRequired[bool]
    inferred: NotRequired[Literal["reinstall", "upgrade", "libraries", "nothing"]]


class ImportedVersionPatterns(TypedDict):
    """Patterns for the imported release of a framework in a bug report, and for its CUDA."""

    version: SingleGroupRegex
    cuda: SingleGroupRegex


class ReportRules(TypedDict):
    """How to recognize and parse a framework's bug report."""

    signs: Regex
    also: list[str]
    imported: dict[str, ImportedVersionPatterns]


class PtxasSearchPaths(TypedDict):
    """The environment variables and wheel directories in which a framework looks for ptxas."""

    variables: list[str]
    wheels: list[str]


class PtxasRules(TypedDict):
    """Where XLA looks for ptxas, and which versions it accepts."""

    oldest: DottedVersionTemplate
    skipped: list[str]
    system: list[str]
    wheels: list[str]
    users: dict[str, PtxasSearchPaths]


class VariantPatterns(TypedDict):
    """Patterns that recognize a build from a name or a local version."""

    plugin_prefix: Regex
    local_version_backend: Regex
    name_suffix: Regex
    single_cuda: str
    framework_version: dict[str, list[Regex]]


class SignaturesTable(TypedDict):
    """The contents of signatures.toml."""

    vital: Regex
    missing_gpu: Regex
    shared_files: list[str]
    unsaid_variants: list[str]
    recent_capability: int
    newest_capability: int
    variants: VariantPatterns
    reports: ReportRules
    plugins: dict[str, list[str]]
    flavours: dict[str, str]
    overwriting: dict[str, list[str]]
    ptxas: PtxasRules
    conditions: dict[str, str]
    modules: dict[str, str]
    module_providers: dict[str, str]
    generations: dict[str, int]
    cause: dict[str, CauseRule]
    forms: dict[str, list[Wording]]
    signature: list[Signature]
