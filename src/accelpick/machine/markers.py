"""Evaluate environment markers for a machine, which need not be this host."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from accelpick.machine.model import Machine
from accelpick.machine.tags import get_marker_environment
from accelpick.models.release import parse_requirement

# A marker that ends in `extra == "name"`, as most lines of most metadata do.
_REQUIRED_EXTRA_PATTERN = re.compile(
    r"""\s*(?:(?:\([^()]*\)|[^()]*?)\s+and\s+)?extra\s*==\s*["']([\w.-]+)["']\s*$"""
)


class MarkerEvaluator:
    """Evaluates the markers of requirements for one machine, and caches the results."""

    def __init__(self, machine: Machine) -> None:
        self._environment = get_marker_environment(machine)
        self._result_cache: dict[tuple[str, str], bool] = {}

    def evaluate_marker(self, marker: Marker | None, extra: str = "") -> bool:
        """Return True if `marker` is None, or is true for the machine with `extra` enabled."""
        try:
            return marker is None or marker.evaluate(self._environment | {"extra": extra})
        except (ValueError, KeyError) as error:
            raise InvalidRequirement(f"cannot evaluate {marker}: {error}") from None

    def get_applicable_requirements(
        self, lines: Iterable[str], extra: str = ""
    ) -> list[Requirement]:
        """Return the requirements in `lines` that apply: the base ones, or those `extra` adds."""
        requirements = []
        for line in lines:
            if extra and "extra" not in line:
                continue
            requirement_text = line
            # Parsing is slow and few markers are distinct, so a marker is evaluated separately.
            # A line with a URL is parsed whole, because the URL can contain a semicolon.
            if "@" not in line:
                requirement_text, _, marker_text = line.partition(";")
                if marker_text and not self._evaluate_marker_text(marker_text, extra):
                    continue
            requirement = parse_requirement(requirement_text.strip())
            if self.evaluate_marker(requirement.marker, extra):
                requirements.append(requirement)
        return requirements

    def _evaluate_marker_text(self, marker_text: str, extra: str) -> bool:
        if _get_required_extra(marker_text) not in (None, extra):
            return False
        result = self._result_cache.get((marker_text, extra))
        if result is None:
            result = self.evaluate_marker(parse_requirement(f"any;{marker_text}").marker, extra)
            self._result_cache[marker_text, extra] = result
        return result


@cache
def _get_required_extra(marker_text: str) -> str | None:
    """Return the extra without which `marker_text` is false, if a pattern match can show that."""
    match = _REQUIRED_EXTRA_PATTERN.fullmatch(marker_text)
    if match is None:
        return None
    has_top_level_or = " or " in re.sub(r"\([^()]*\)", "", marker_text)
    return None if has_top_level_or else canonicalize_name(match[1])
