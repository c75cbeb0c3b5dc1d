"""This module finds the releases of a framework that export the symbols which a wheel imports."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from accelpick.models.release import strip_local_version
from accelpick.models.symbols import SymbolSet, decode_symbols
from accelpick.models.wheel_scan import SymbolAlternatives
from accelpick.resolution.context import ResolutionContext
from accelpick.wheel_index.exports import find_exporting_releases, get_recorded_exports
from accelpick.wheel_index.records import is_recorded_hash


class FrameworkExports:
    """This class knows the exports of the recorded, the installed and the scanned releases."""

    def __init__(self, name: str, context: ResolutionContext) -> None:
        self._name = name
        self._context = context
        self._recorded = get_recorded_exports(context.wheel_index, name, context.machine.platform)
        self._scanned_exports: dict[Version, SymbolSet] = {}
        if package := context.environment.packages.get(name):
            if symbols := context.environment.get_exports(name):
                self._scanned_exports[strip_local_version(package.version)] = symbols

    def add_release(self, version: Version, symbols: SymbolSet) -> None:
        """Record that the release `version` exports `symbols`."""
        self._scanned_exports[strip_local_version(version)] = symbols

    def is_known_release(self, version: Version) -> bool:
        """Return True if the exports of `version` are known."""
        release = strip_local_version(version)
        return release in self._scanned_exports or release in self._recorded_releases

    def get_specifier(self, imports: Iterable[SymbolAlternatives]) -> SpecifierSet:
        """Return a specifier that excludes the releases which are known to lack `imports`."""
        known_releases = self._recorded_releases | self._scanned_exports.keys()
        matches = set(known_releases)
        for alternatives in imports:
            symbol_sets = map(decode_symbols, alternatives)
            matches &= set().union(*map(self._find_exporting_releases, symbol_sets))
        if not matches and self._recorded_releases:
            # Only a later release can have the symbols.
            return SpecifierSet(f">{max(known_releases)}")
        return _create_specifier({release: release in matches for release in known_releases})

    @cached_property
    def _recorded_releases(self) -> set[Version]:
        """These are the recorded releases, unless the user's index has other files for them."""
        repository = self._context.repository
        if not (repository and self._recorded.releases):
            return set(self._recorded.releases)
        index = self._context.request.project_indexes.get(self._name)
        listing = repository.get_listing(self._name, index)
        is_same_by_release = {
            release: any(is_recorded_hash(file.sha256, hashes) for file in listing[release])
            for release, hashes in self._recorded.releases.items()
            if release in listing
        }
        if all(is_same_by_release.values()):
            return set(self._recorded.releases)
        return {release for release, is_same in is_same_by_release.items() if is_same}

    def _find_exporting_releases(self, symbols: SymbolSet) -> set[Version]:
        releases = {
            release for release, exports in self._scanned_exports.items() if symbols <= exports
        }
        context = self._context
        recorded_releases = find_exporting_releases(
            context.wheel_index, self._name, context.machine.platform, symbols
        )
        return releases | (recorded_releases & self._recorded_releases)


def _create_specifier(is_match_by_release: Mapping[Version, bool]) -> SpecifierSet:
    """Return a specifier for the matching releases, and for unknown ones between or beyond them."""
    matches = [release for release, is_match in is_match_by_release.items() if is_match]
    failures = sorted(is_match_by_release.keys() - matches)
    if not matches:
        return SpecifierSet(",".join(f"!={release}" for release in failures))
    oldest, newest = min(matches), max(matches)
    parts = [f"!={release}" for release in failures if oldest < release < newest]
    if failures and failures[0] < oldest:
        parts.append(f">={oldest}")
    if failures and failures[-1] > newest:
        parts.append(f"<={newest}")
    return SpecifierSet(",".join(parts))
