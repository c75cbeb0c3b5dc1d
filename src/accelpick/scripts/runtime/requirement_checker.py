"""Listing the importable packages, and those of their requirements that are not satisfied.

This file runs in the target's interpreter, whose markers and inherited packages apply, and uses the
`packaging` inside pip. It reads a JSON request on standard input, and prints the result.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module, metadata
from typing import Any

from accelpick.scripts.runtime.installed_packages import filter_by_patterns, is_for_other_python
from accelpick.transactions.packages import normalize_name


class _Environment:
    """The distributions that this interpreter imports."""

    def __init__(self) -> None:
        self._requirement_class = import_module("pip._vendor.packaging.requirements").Requirement
        self.versions: dict[str, str | None] = {}
        self.distributions: dict[str, metadata.Distribution] = {}
        self._requirement_texts: dict[str, list[str]] = {}
        self._extras: dict[str, list[str]] = {}
        for distribution in metadata.distributions():
            with suppress(OSError, KeyError, TypeError, ValueError):  # Its metadata is missing.
                name = normalize_name(distribution.metadata["Name"])
                self.distributions.setdefault(name, distribution)
                self._requirement_texts.setdefault(name, distribution.requires or [])
                self._extras.setdefault(name, distribution.metadata.get_all("Provides-Extra", []))
                self.versions.setdefault(name, distribution.version)

    def iter_requirements(self, name: str, extra: str, seen: set[tuple[str, str]]) -> Iterator[Any]:
        """Yield the requirements of `name` with `extra`, and those that their extras add."""
        if (name, extra) in seen:
            return
        seen.add((name, extra))
        for text in self._requirement_texts.get(name, ()):
            with suppress(ValueError):
                requirement = self._requirement_class(text)
                marker = requirement.marker
                is_unconditional = not marker or marker.evaluate({"extra": ""})
                if extra and (is_unconditional or not marker.evaluate({"extra": extra})):
                    continue
                if extra or is_unconditional:
                    yield requirement
                    for item in requirement.extras:
                        yield from self.iter_requirements(
                            normalize_name(requirement.name), item, seen
                        )

    def iter_cuda_extra_requirements(self, name: str, patterns: Sequence[str]) -> Iterator[Any]:
        """Yield the requirements of each satisfied extra that adds a name matching `patterns`."""
        for extra in self._extras[name]:
            requirements = list(self.iter_requirements(name, extra, set()))
            names = (normalize_name(requirement.name) for requirement in requirements)
            is_satisfied = all(_is_satisfied(item, self.versions) for item in requirements)
            if is_satisfied and filter_by_patterns(names, patterns):
                yield from requirements


def _is_satisfied(requirement: Any, versions: Mapping[str, str | None]) -> bool:
    version = versions.get(normalize_name(requirement.name))
    try:
        return bool(version and requirement.specifier.contains(version, prereleases=True))
    except ValueError:  # The version does not follow PEP 440.
        return not requirement.specifier


def print_search_path() -> None:
    print(json.dumps(sys.path))


def print_usable_versions() -> None:
    """Print the version of each distribution, except those for other Pythons than the request."""
    python = json.load(sys.stdin)
    environment = _Environment()
    versions = {}
    for name, version in environment.versions.items():
        wheel_text = environment.distributions[name].read_text("WHEEL") or ""
        if not is_for_other_python(wheel_text, python):
            versions[name] = version
    print(json.dumps(versions))


def print_unsatisfied_requirements() -> None:
    """Print [package, required name, requirement] rows for each mapping of changed versions.

    A version of None means that the package is removed.
    """
    if sys.argv[1]:
        sys.path.append(sys.argv[1])
        import_module("pip._vendor.packaging.requirements")
        sys.path.pop()
    environment = _Environment()
    request = json.load(sys.stdin)
    requirements = []
    for name in environment.versions:
        items = list(environment.iter_requirements(name, "", set()))
        if name not in request["component_names"]:
            items += environment.iter_cuda_extra_requirements(name, request["cuda_name_patterns"])
        requirements += [(name, item) for item in items]
    results = []
    for changed_versions in request["changes"]:
        versions = {**environment.versions, **changed_versions}
        results.append(
            [
                [name, normalize_name(requirement.name), str(requirement)]
                for name, requirement in requirements
                if not _is_satisfied(requirement, versions)
            ]
        )
    print(json.dumps(results))
