"""The commands that make a selection run. Each is resolved and checked before it is shown."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from accelpick.checking.faults import SelectionContext, convert_finding, find_faults
from accelpick.checking.formats.common import list_requirement_edits
from accelpick.checking.inspector import SelectionInspector
from accelpick.checking.report import Fix
from accelpick.checking.selection import PinChange, PinnedFile, Selection
from accelpick.errors import AccelpickError, Refusal
lazy from accelpick.checking.conda_fixes import find_conda_changes
lazy from accelpick.checking.wheel_fixes import WheelFixer


@dataclass(frozen=True)
class FixFinder:
    """Finds the fixes for `file`. With `is_per_platform`, a pin applies to one platform only."""

    inspector: SelectionInspector
    file: PinnedFile
    is_per_platform: bool
    # Another fix changes these on Linux, so their old requirements need not stay there.
    linux_names: Collection[str] = ()

    def find_fix(
        self,
        contexts: Sequence[SelectionContext],
        other_pythons: Iterable[Sequence[SelectionContext]],
    ) -> Fix:
        """Return the fix for all machines in `contexts`, which share a platform and a Python.

        If there is none, `other_pythons` are tried, which are the same with another Python.
        """
        label, old_python = contexts[0].evidence.selection.label, contexts[0].machine.python
        machine_names = [context.machine.name or str(context.machine) for context in contexts]
        fix = Fix(str(self.file.path), label, machine_names, (), ())
        try:
            return self._complete_fix(fix, contexts)
        except AccelpickError as error:
            reason = "; ".join(line.rstrip(".") for line in error.message.splitlines())
            if error.cause == "bad-input":
                return replace(fix, notes=[reason])
        for others in other_pythons:
            with suppress(AccelpickError):
                fix = self._complete_fix(fix, others)
                python = others[0].machine.python
                note = f"use Python {python}: no fix was found for {old_python}"
                return replace(
                    fix,
                    changes=[PinChange("python", python, old_python), *fix.changes],
                    commands=[*self.file.format_python_commands(python), *fix.commands],
                    notes=[note, *fix.notes],
                )
        return replace(fix, notes=[reason])

    def _complete_fix(self, fix: Fix, contexts: Sequence[SelectionContext]) -> Fix:
        """Return `fix` with its changes and commands, or raise the error that prevents them."""
        selection = contexts[0].evidence.selection
        findings = [
            convert_finding(context, finding)
            for context in contexts
            for finding in find_faults(context).findings
        ]
        if not findings:
            return fix
        names = {name for item in findings for name in (item.name, *item.related_names) if name}
        subjects = {finding.name for finding in findings if finding.name}
        changes: list[PinChange] = []
        if subjects - selection.packages.keys():
            changes += find_conda_changes(self.inspector, contexts, names)
        if subjects & selection.packages.keys():
            fixer = WheelFixer(self.inspector, contexts, names)
            changes += fixer.list_changes(
                fixer.find_solution(),
                self.file.requires_python,
                is_per_platform=self.is_per_platform,
            )
        if not changes:
            raise Refusal("no change of a pin removes the findings")
        changes = [
            replace(change, remaining_marker=None) if change.name in self.linux_names else change
            for change in changes
        ]
        commands = self.file.format_commands(selection, changes, contexts[0].machine)
        notes = list(dict.fromkeys(_iter_relaxation_notes(selection, changes)))
        if not commands:
            edits = list_requirement_edits(selection, changes)
            texts = " and ".join(f"`{edit.text}`" for edit in edits if not edit.is_removal)
            notes.append(f"no command can edit this file safely, so write {texts} by hand")
        return replace(fix, changes=changes, commands=commands, notes=notes)


def _iter_relaxation_notes(selection: Selection, changes: Sequence[PinChange]) -> Iterator[str]:
    """Yield a note for each requirement of the project that excludes one of `changes`."""
    versions = {item.name: item.version for item in changes if item.version and not item.is_conda}
    for declared in selection.declared:
        specifier = declared.requirement.specifier
        if declared.name in versions and not specifier.contains(versions[declared.name], True):
            yield f"this replaces the project's {declared.name}{specifier}"
    for change in changes:
        if change.oldest_python_marker or change.newest_python_marker:
            markers = filter(None, (change.oldest_python_marker, change.newest_python_marker))
            yield f"these pins support only {' and '.join(markers)}"
    for item in (*selection.constraints, *selection.sources.modifiers.overrides):
        if item.name in versions and not item.specifier.contains(versions[item.name], True):
            yield f"this replaces the project's {item.name}{item.specifier}"
