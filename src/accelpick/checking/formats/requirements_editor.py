"""Changing pins in requirements files, while their markers, comments and other lines stay."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.markers import InvalidMarker, Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from accelpick.checking.formats import common
from accelpick.checking.selection import PinChange
from accelpick.config.requirements import InputRequirement
from accelpick.config.requirements_file import RequirementCollector, read_text
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.redaction import redact_for_command

_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_LINE_PATTERN = re.compile(
    r"^(?P<name>[ \t]*\w[-\w.]*)(?P<extras>[ \t]*\[[^\]\n]*\])?"
    r"(?:(?P<url>[ \t]*@[ \t]*\S*[^\s;])|(?P<specifier>(?:[ \t,(]*[<>=!~]+[ \t]*[\w.*+!-]+\)?)*))"
    r"(?P<marker>[ \t]*;[^#\\\n]*[\w\"')])?(?!\S)",
    re.MULTILINE,
)


class RequirementsEditor:
    """Makes `changes` to those requirements and constraints in `collector` that `machine` has."""

    def __init__(
        self, collector: RequirementCollector, changes: Sequence[PinChange], machine: Machine
    ) -> None:
        self._collector = collector
        self._changes = {change.name: change for change in changes}
        self._markers = MarkerEvaluator(machine)

    def _find_change(self, requirement: InputRequirement) -> PinChange | None:
        change = self._changes.get(requirement.name or "")
        return change if change and self._markers.evaluate_marker(requirement.marker) else None

    def list_edited_requirements(self) -> list[InputRequirement]:
        """Return the requirements after the changes, without the added lines."""
        requirements = []
        for item in self._collector.requirements:
            if not (change := self._find_change(item)):
                requirements.append(item)
            elif change.version:
                specifier = SpecifierSet(_format_public_pin(change.version))
                extras = () if _drops_extras(item.extras, change) else item.extras
                requirements.append(replace(item, specifier=specifier, extras=extras, url=None))
        return requirements

    def list_added_lines(self) -> list[str]:
        """Return the lines for what the edited requirements do not express."""
        edited = list(filter(self._find_change, self.list_edited_requirements()))
        lines = []
        for name, change in self._changes.items():
            extras = tuple(change.extras)
            is_stated = any(item.name == name and {*extras} <= {*item.extras} for item in edited)
            if change.version and (change.url or not is_stated):
                # A URL needs no index, which could serve other packages too.
                specifier = f" @ {change.url} " if change.url else f"=={change.version}"
                edit = common.RequirementEdit(name, (), specifier, extras, change.platform_marker)
                lines.append(edit.text.strip())
        return [*lines, *self._iter_remaining_lines()]

    def _iter_remaining_lines(self) -> Iterator[str]:
        """Yield the lines that keep a removed package or extra on the other platforms."""
        for item in self._collector.requirements:
            change = self._find_change(item)
            if not (change and change.remaining_marker) or item.marker:
                continue
            remaining = replace(item, marker=Marker(change.remaining_marker))
            if not change.version:
                yield remaining.to_string(redact_for_command)
            elif _drops_extras(item.extras, change):
                yield replace(remaining, specifier=SpecifierSet(), url=None).to_string()

    def format_commands(self, path: Path) -> list[str]:
        """Return the commands that edit the files, and append the added lines to `path`.

        There are none for a file with a byte order mark, which Perl and printf would corrupt.
        """
        files = self._collector.requirement_files
        if os.name != "nt" and any(file.read_bytes().startswith(_BOMS) for file in files):
            return []
        commands = [
            common.format_substitution(pattern, text, file)
            for file in files
            for pattern, text in self._iter_substitutions(read_text(file))
        ]
        if lines := self.list_added_lines():
            commands.append(common.format_append_command(lines, path))
        return list(dict.fromkeys(commands))

    def _iter_substitutions(self, text: str) -> Iterator[tuple[str, str]]:
        """Yield a pattern for each line of `text` that changes, and what follows its group 1."""
        for line in _LINE_PATTERN.finditer(text):
            change = self._changes.get(canonicalize_name(line["name"].strip()))
            marker = line["marker"] or ""
            if not change or not self._is_marker_true(marker):
                continue
            name, extras = _escape_pattern(line["name"]), _escape_pattern(line["extras"] or "")
            # A URL is not repeated, as it may have a password.
            specifier = r"\s*\@\s*\S*[^\s;]" if line["url"] else _escape_pattern(line["specifier"])
            end = f"(?={_escape_pattern(marker)})" if marker else r"(?=\s*(#|$)|\s+[-\\])"
            if not change.version:
                yield rf"(?m)^(){name}{extras}{specifier}{end}.*\n?", ""
                continue
            pin = _format_public_pin(change.version)
            if _drops_extras(re.findall(r"[-\w.]+", line["extras"] or ""), change):
                yield f"(?m)^({name}){extras}{specifier}{end}", pin
            elif line["specifier"] != pin:
                yield f"(?m)^({name}{extras}){specifier}{end}", pin

    def _is_marker_true(self, text: str) -> bool:
        """Return True if `text`, which is a marker after a semicolon or else empty, holds."""
        try:
            return not text or self._markers.evaluate_marker(Marker(text.partition(";")[2]))
        except InvalidMarker:  # Options follow it, or it continues on the next line.
            return True


def _escape_pattern(text: str) -> str:
    """Return a pattern for the literal `text`, for Perl and for .NET."""
    return re.sub(r"[\\^$.|?*+()\[\]{}/@]", r"\\\g<0>", text)


def _format_public_pin(version: str) -> str:
    """Return the specifier for each build of `version`, on any platform."""
    return f"=={version.partition('+')[0]}"


def _drops_extras(extras: Iterable[str], change: PinChange) -> bool:
    return not {*map(canonicalize_name, extras)} <= {*map(canonicalize_name, change.extras)}
