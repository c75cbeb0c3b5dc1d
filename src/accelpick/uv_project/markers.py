"""The markers that select a platform and a range of Python versions."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from accelpick.machine.tags import format_platform_marker
from accelpick.uv_project.resolution import PlatformResults

_NEGATED_OPERATORS = {"==": "!=", ">=": "<", "<": ">="}


@dataclass(frozen=True)
class Condition:
    """A conjunction of comparisons, such as "sys_platform == 'linux'"."""

    comparisons: tuple[str, ...]

    def __str__(self) -> str:
        return " and ".join(self.comparisons)

    def format_negation(self) -> str:
        parts = (comparison.split() for comparison in self.comparisons)
        return " or ".join(f"{key} {_NEGATED_OPERATORS[op]} {value}" for key, op, value in parts)


def iter_conditions(
    platform: PlatformResults, minor_versions: Collection[int]
) -> Iterator[tuple[Condition, list[int]]]:
    """Yield each range of `minor_versions` after a condition without the project's bounds."""
    allowed_versions = platform.minor_versions
    for is_selected, group in groupby(allowed_versions, key=lambda minor: minor in minor_versions):
        if not is_selected:
            continue
        versions = list(group)
        comparisons = format_platform_marker(platform.machines[0]).split(" and ")
        if versions[0] > allowed_versions[0]:
            comparisons.append(f"python_version >= '3.{versions[0]}'")
        if versions[-1] < allowed_versions[-1]:
            comparisons.append(f"python_version < '3.{versions[-1] + 1}'")
        yield Condition(tuple(comparisons)), versions


def format_complement(conditions: Sequence[Condition], marker: str = "") -> str:
    """Return a marker that is true where `marker` is, and none of `conditions` is."""
    parts = [*filter(None, [marker]), *(condition.format_negation() for condition in conditions)]
    if len(parts) == 1:
        return parts[0]
    return " and ".join(f"({part})" if " or " in part else part for part in parts)
