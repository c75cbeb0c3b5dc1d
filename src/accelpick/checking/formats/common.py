"""What the readers of several formats share."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from accelpick.checking.selection import DeclaredRequirement, PinChange, Selection
from accelpick.config.pyproject import WILDCARD
from accelpick.config.requirements import format_marker
from accelpick.errors import InputError
from accelpick.index.filenames import get_url_filename, split_filename
from accelpick.input_files import read_toml
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.models.hashes import add_hashes
from accelpick.models.release import DistributionFile
from accelpick.output.shell import format_command_line, quote_argument
from accelpick.redaction import redact_for_command
from accelpick.wording import format_truncated_list

_MAX_LISTED_NAME_COUNT = 10
_EXTRA_TEST_PATTERN = re.compile(r"""\bextra\s*(==|!=)\s*["']([^"']*)["']""")
# Markers have no constants. These two hold on every machine, and on none.
_CONSTANT_MARKERS = {True: 'python_version >= "0"', False: 'python_version < "0"'}


class LockMarkerEvaluator:
    """Evaluates the markers of uv and Poetry, in which `extra` is a set of names."""

    def __init__(self, machine: Machine) -> None:
        self._markers = MarkerEvaluator(machine)
        self._results: dict[str, bool] = {}

    def evaluate_marker(self, text: str | None, extras: Collection[str] = ()) -> bool:
        """Return True if the marker `text` is empty, or holds when `extras` are enabled."""
        if not text:
            return True

        def replace_extra_test(match: re.Match[str]) -> str:
            return _CONSTANT_MARKERS[(canonicalize_name(match[2]) in extras) == (match[1] == "==")]

        text = _EXTRA_TEST_PATTERN.sub(replace_extra_test, text)
        if text not in self._results:
            self._results[text] = self._markers.evaluate_marker(Marker(text))
        return self._results[text]


def list_tested_extras(marker: str) -> list[str]:
    """Return the names that the text `marker` compares `extra` with."""
    return [canonicalize_name(name) for _, name in _EXTRA_TEST_PATTERN.findall(marker)]


def remove_extra_tests(marker: str) -> str:
    """Return the text `marker` without the `and extra == NAME` that a tool has added to it."""
    test = _EXTRA_TEST_PATTERN.pattern
    return re.sub(rf"\s+and\s+{test}|{test}\s+and\s+|{test}", "", marker).strip()


def create_file(url: str, hash_text: str | None = None, *, filename: str = "") -> DistributionFile:
    """Return the file at `url`, whose `hash_text` has the form ALGORITHM:DIGEST."""
    url = url.partition("#")[0]
    filename = filename or get_url_filename(url)
    parts = split_filename(filename)
    file = DistributionFile(filename, parts.tag if parts else "", url)
    algorithm, _, digest = (hash_text or "").partition(":")
    return add_hashes(file, [(algorithm, digest)] if digest else [])


def read_sibling_table(lock_path: Path, filename: str) -> dict[str, Any]:
    """Return the TOML file `filename` beside `lock_path`, or an empty table if it is absent."""
    path = lock_path.with_name(filename)
    return read_toml(path) if path.is_file() else {}


def select_names(
    requested: Iterable[str], available: Collection[str], kind: str, path: Path
) -> list[str]:
    """Return the `requested` names of `kind`, such as "extra", which must be `available`."""
    names = [canonicalize_name(name) for name in requested]
    for name in names:
        if name != WILDCARD and name not in available:
            hint = f"it has {', '.join(sorted(available)) or 'none'}"
            raise InputError(f"{path} has no {kind} named {name}", hint)
    return sorted(available) if WILDCARD in names else list(dict.fromkeys(names))


def list_unselected_notes(kind: str, names: Iterable[str], flag: str) -> list[str]:
    """Return a note if there are `names` of `kind` that only `flag` selects."""
    names = sorted(names)
    if not names:
        return []
    text = (
        ", ".join(names) if len(names) <= _MAX_LISTED_NAME_COUNT else format_truncated_list(names)
    )
    return [f"these {kind} were not checked, and {flag} selects one: {text}"]


def format_command(*arguments: str) -> str:
    """Return `arguments` as a line for this host's shell, where the project's tool runs."""
    return format_command_line(arguments, {}, windows=os.name == "nt")


def format_line_output(lines: Sequence[str]) -> str:
    """Return a command that prints `lines`, for a pipe or a redirection."""
    if os.name == "nt":
        return ", ".join(quote_argument(line, windows=True, always=True) for line in lines)
    return format_command("printf", r"%s\n", *lines)


def format_append_command(lines: Sequence[str], path: Path) -> str:
    """Return a command that appends `lines` to `path`, whose last line may lack a newline."""
    operator = "| Add-Content" if os.name == "nt" else ">>"
    return f"{format_line_output(['', *lines])} {operator} {format_command(str(path))}"


def format_substitution(pattern: str, text: str, path: Path) -> str:
    """Return a command that replaces each match of `pattern` in `path`.

    Group 1 of the match is kept, and the literal `text` follows it. `pattern` escapes / and @.
    """
    if os.name != "nt":
        replacement = "${1}" + re.sub(r"[\\/$@]", r"\\\g<0>", text)
        return format_command("perl", "-0pi", "-e", f"s/{pattern}/{replacement}/g", str(path))
    replacement = "${1}" + text.replace("$", "$$")
    operands = ", ".join("'" + item.replace("'", "''") + "'" for item in (pattern, replacement))
    file = format_command(str(path))
    return f"(Get-Content -Raw {file}) -replace {operands} | Set-Content -NoNewline {file}"


def format_name_pattern(name: str) -> str:
    """Return a pattern for each spelling of the normalized project `name`, apart from its case."""
    return name.replace("-", "[-_.]")


def list_directory_flags(flag: str, lock_path: Path) -> list[str]:
    """Return `flag` with the directory of `lock_path`, unless that is the current one."""
    if lock_path.parent.resolve() == Path.cwd().resolve():
        return []
    return [flag, str(lock_path.parent)]


def derive_index_name(url: str) -> str:
    """Return a name for the index at `url`, such as pytorch-cu126."""
    parts = urlsplit(url)
    domain = (parts.hostname or "local").split(".")[-2:][0]
    directory = parts.path.rstrip("/").rpartition("/")[2]
    return re.sub(r"[^a-z0-9]+", "-", f"{domain}-{directory}".lower())


@dataclass(frozen=True)
class RequirementEdit:
    """A requirement to write into `section`. With `is_removal`, the name is removed from it."""

    name: str
    section: tuple[str, ...]
    specifier: str = ""
    extras: tuple[str, ...] = ()
    marker: str | None = None
    index_url: str | None = None
    is_removal: bool = False

    @property
    def text(self) -> str:
        """The requirement as PEP 508 writes it."""
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        marker = f"; {self.marker}" if self.marker else ""
        if os.name != "nt":  # A POSIX shell then needs no escapes.
            marker = marker.replace("'", '"')
        return f"{self.name}{extras}{self.specifier}{marker}"


def list_requirement_edits(
    selection: Selection, changes: Iterable[PinChange]
) -> list[RequirementEdit]:
    """Return the edits to the declared requirements of `selection` that make `changes`."""
    edits = []
    for change in changes:
        declared = [item for item in selection.declared if item.name == change.name]
        for item in declared:
            edits += _list_replacement_edits(item, change)
        selected = [item for item in declared if item.is_selected]
        if change.version and (change.marker or not selected):
            edits.append(
                _create_pin(change, selected[0].section if selected else selection.section)
            )
    # The tools remove a name with all its entries, so those for other machines are added again.
    removed = {(edit.name, edit.section) for edit in edits if edit.is_removal}
    edits += [
        _create_edit(item)
        for item in selection.inapplicable
        if (item.name, item.section) in removed
    ]
    return list(dict.fromkeys(edits))


def _create_pin(change: PinChange, section: tuple[str, ...]) -> RequirementEdit:
    specifier, extras = f"=={change.version}", tuple(change.extras)
    return RequirementEdit(change.name, section, specifier, extras, change.marker, change.index_url)


def _create_edit(declared: DeclaredRequirement) -> RequirementEdit:
    """Return the edit that writes `declared` as it is."""
    requirement = declared.requirement
    marker = format_marker(requirement.marker).replace('"', "'") if requirement.marker else None
    specifier = str(requirement.specifier)
    if requirement.url:
        specifier = f" @ {redact_for_command(requirement.url)} "
    return RequirementEdit(declared.name, declared.section, specifier, requirement.extras, marker)


def _list_replacement_edits(
    declared: DeclaredRequirement, change: PinChange
) -> list[RequirementEdit]:
    """Return the edits after which `declared` is the pin of `change`, or at least allows it."""
    requirement, original = declared.requirement, _create_edit(declared)
    removal = RequirementEdit(declared.name, declared.section, is_removal=True)
    remaining = []
    if change.remaining_marker and not original.marker:
        remaining = [replace(original, marker=change.remaining_marker)]
    if change.version is None:
        return [removal, *remaining]
    drops_extras = declared.is_selected and not set(requirement.extras) <= set(change.extras)
    is_allowed = requirement.specifier.contains(change.version, prereleases=True)
    if declared.is_selected and not (change.marker or (drops_extras and remaining)):
        edit = replace(_create_pin(change, declared.section), marker=original.marker)
    elif is_allowed and not drops_extras:
        return []
    else:
        edit = original
        if requirement.url or not is_allowed:
            edit = replace(edit, specifier=f">={change.version.partition('+')[0]}")
        if drops_extras:
            edit = replace(edit, extras=tuple(e for e in edit.extras if e in change.extras))
    # The tools keep the extras and the URL of a requirement that they replace.
    if drops_extras:
        return [removal, edit, *remaining]
    return [removal, edit] if requirement.url else [edit]
