"""The type of flavours.toml."""

from typing import TypedDict


class HardwarePatterns(TypedDict):
    """Patterns for the projects and local versions that are specific to some hardware."""

    brought: list[str]
    labels: list[str]


class UncheckedPatterns(TypedDict):
    """Patterns for the accelerator projects that have no family file."""

    patterns: list[str]


class SourceBuildRules(TypedDict):
    """The build requirements that are not downloaded only to read an sdist's metadata."""

    frameworks: dict[str, str]
    downloaders: list[str]


class FlavoursTable(TypedDict):
    """The contents of flavours.toml."""

    flavours: dict[str, list[str]]
    hardware: HardwarePatterns
    unjudged: UncheckedPatterns
    source_builds: SourceBuildRules
