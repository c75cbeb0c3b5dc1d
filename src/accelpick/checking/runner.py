"""Checking one file against each machine."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from accelpick.checking import faults
from accelpick.checking.faults import SelectionContext
from accelpick.checking.fixes import FixFinder
from accelpick.checking.formats.registry import parse_pinned_file, report_malformed_file
from accelpick.checking.inspector import SelectionInspector
from accelpick.checking.package_files import select_wheel
from accelpick.checking.python_version import (
    list_nearest_pythons,
    select_python,
    with_allowed_patch,
)
from accelpick.checking.report import (
    CheckFinding,
    CheckReport,
    CheckResult,
    Fix,
    Support,
    UncheckedPackage,
)
from accelpick.checking.selection import PinnedFile, Selection, SelectionRequest
from accelpick.checking.supports import compute_support, list_gpu_backends
from accelpick.conda.python_version import with_conda_python
from accelpick.config.requirements_file import read_text
from accelpick.errors import Refusal
from accelpick.installation.system_libraries import iter_system_library_notes
from accelpick.lockfile.store import is_accelpick_lock
from accelpick.machine.model import ASSUMED_ORIGIN, Machine
from accelpick.planning.shared_libraries import get_hooked_libraries
from accelpick.progress import report_activity
from accelpick.wheel_index.conda_rules import to_conda_name
lazy from accelpick.checking import own_locks
lazy from accelpick.lockfile.lock_set import load_lock_set

type _Checked = tuple[CheckResult, SelectionContext | None]
# Returns the fix for accelpick's own lock at a path, given the results that have findings.
type OwnLockFixer = Callable[[Path, Sequence[CheckResult]], Fix]


class FileChecker:
    """Checks files against `machines`. With `is_python_fixed`, a flag has named their Python."""

    def __init__(
        self,
        inspector: SelectionInspector,
        machines: Sequence[Machine],
        request: SelectionRequest,
        find_own_lock_fix: OwnLockFixer,
        *,
        is_python_fixed: bool,
        finds_fixes: bool,
    ) -> None:
        self._inspector = inspector
        self._machines = machines
        self._request = request
        self._find_own_lock_fix = find_own_lock_fix
        self._is_python_fixed = is_python_fixed
        self._finds_fixes = finds_fixes

    def check_file(self, path: Path) -> CheckReport:
        """Return the report for the file, or the directory of accelpick's locks, at `path`."""
        text = "" if path.is_dir() else read_text(path)
        if path.is_dir() or is_accelpick_lock(text):
            return self._check_own_locks(path)
        inspector = self._inspector
        file = parse_pinned_file(
            path, text, self._request, inspector.options, inspector.wheel_index
        )
        checked: list[_Checked] = []
        for machine in self._machines:
            with report_activity(f"Checking {path} on {machine.name or machine}"):
                checked += _mark_other_hardware(list(self._check_machine(file, machine)))
        fixes = list(self._iter_fixes(file, checked)) if self._finds_fixes else []
        return CheckReport([result for result, _ in checked], fixes, _compute_supports(checked))

    def _list_selections(self, file: PinnedFile, machine: Machine) -> list[Selection]:
        with report_malformed_file(file.path):
            return file.list_selections(machine, self._request)

    def _count_missing_wheels(self, file: PinnedFile, machine: Machine) -> float:
        try:
            selections = self._list_selections(file, machine)
        except Refusal:
            return math.inf
        return sum(
            any(item.tag for item in package.files) and not select_wheel(package, machine)
            for selection in selections
            if not selection.conda_records  # It has its own Python.
            for package in self._inspector.create_locator(selection, machine).locate_pins()
        )

    def _check_machine(self, file: PinnedFile, machine: Machine) -> Iterator[_Checked]:
        if not self._is_python_fixed:
            host = self._inspector.environment.interpreter.machine
            machine = select_python(file, machine, host, partial(self._count_missing_wheels, file))
        try:
            if not (allowed := with_allowed_patch(machine, file.requires_python)):
                ranges = " or ".join(map(str, file.requires_python))
                message = f"it needs Python {ranges}, not {machine.python_full or machine.python}"
                raise Refusal(message, cause="python-version")
            selections = self._list_selections(file, allowed)
        except Refusal as refusal:
            finding = CheckFinding(
                None, None, refusal.cause, " ".join(refusal.message.splitlines())
            )
            yield CheckResult(str(file.path), "", machine, 0, [finding]), None
            return
        for selection in selections:
            variant = with_conda_python(allowed, selection.conda_records)
            context = self._inspector.inspect_selection(selection, variant)
            yield self._evaluate_context(file.path, context)

    def _evaluate_context(self, path: Path, context: SelectionContext) -> _Checked:
        """Return the result of `context`, and the context for which a fix is to be resolved."""
        checked_context, unchecked = faults.with_required_driver(context)
        result = self._create_result(path, checked_context, unchecked)
        # GPU builds that have to be replaced anyway are picked for the oldest likely driver.
        if any(finding.cause == "gpu-too-old" for finding in result.findings):
            return result, context
        return result, checked_context

    def _create_result(
        self, path: Path, context: SelectionContext, unchecked: Sequence[UncheckedPackage]
    ) -> CheckResult:
        selection, machine = context.evidence.selection, context.machine
        found = faults.find_faults(context)
        failed_names = {name for finding in found.findings for name in finding.packages[:1]}
        notes = [*found.notes, *self._iter_library_notes(context), *selection.notes]
        if machine.origins.get("python") == ASSUMED_ORIGIN:
            notes.append(
                f"Python {machine.python} is assumed, as the newest with the most wheels; "
                "--python-version or a .python-version file names another"
            )
        if not machine.gpus and "cuda" in list_gpu_backends(context):
            notes.append("no GPU code was checked, as the machine has no GPU; --gpu describes one")
        return CheckResult(
            str(path),
            selection.label,
            machine,
            len(selection.packages) + len(selection.conda_records),
            [faults.convert_finding(context, finding) for finding in found.findings],
            [
                *(package for package in unchecked if package.name not in failed_names),
                *faults.list_unchecked_packages(context),
            ],
            notes,
        )

    def _iter_library_notes(self, context: SelectionContext) -> Iterator[str]:
        selection, wheel_index = context.evidence.selection, context.wheel_index
        libraries: dict[str, Sequence[str]] = dict.fromkeys(selection.packages, ())
        for name, scanned in context.scanned_packages.items():
            if name in selection.packages:
                libraries[name] = scanned.build.shared_libraries
        if not any(libraries.values()):
            return
        conda_names = {record.name for record in selection.conda_records}
        python = self._inspector.environment.interpreter.executable
        yield from iter_system_library_notes(
            libraries, conda_names, context.machine, python, wheel_index
        )
        hooked_names = [
            name
            for name in get_hooked_libraries(libraries, wheel_index)
            if (item := context.scanned_packages[name]).uses_gpu
            and not (item.scan and item.scan.framework)
        ]
        if names := ", ".join(hooked_names):
            yield f"{names} may find libraries in other wheels only through LD_LIBRARY_PATH"

    def _iter_fixes(self, file: PinnedFile, checked: Sequence[_Checked]) -> Iterator[Fix]:
        """Yield one fix for each environment, platform and Python that has a finding."""
        groups: dict[tuple[str, ...], list[SelectionContext]] = {}
        failed_keys = []
        for result, context in checked:
            if context and not result.is_for_other_hardware:
                key = (result.environment, result.machine.platform, result.machine.python)
                groups.setdefault(key, []).append(context)
                if any(finding.name for finding in result.findings):
                    failed_keys.append(key)
        is_per_platform = len({machine.platform for machine in self._machines}) > 1
        finder = FixFinder(self._inspector, file, is_per_platform)
        linux_keys = [key for key in failed_keys if key[1].startswith("linux")]
        linux_fixes = [self._find_fix(finder, groups[key]) for key in dict.fromkeys(linux_keys)]
        names = {change.name for fix in linux_fixes for change in fix.changes}
        finder = replace(finder, linux_names=names)
        # A fix for another system may rewrite a requirement, which would undo a pin for Linux.
        for key in dict.fromkeys(failed_keys):
            if key not in linux_keys:
                yield self._find_fix(finder, groups[key])
        yield from linux_fixes

    def _find_fix(self, finder: FixFinder, contexts: Sequence[SelectionContext]) -> Fix:
        with report_activity(f"Resolving a fix for {finder.file.path}"):
            return finder.find_fix(contexts, self._iter_other_pythons(finder.file, contexts))

    def _iter_other_pythons(
        self, file: PinnedFile, contexts: Sequence[SelectionContext]
    ) -> Iterator[list[SelectionContext]]:
        """Yield `contexts` with each other Python that `file` allows, from the nearest."""
        selection, python = contexts[0].evidence.selection, contexts[0].machine.python_minor
        if selection.conda_records:
            return
        for version in list_nearest_pythons(python):
            others = []
            for context in contexts:
                machine = context.machine.with_python(version, None, ASSUMED_ORIGIN)
                if allowed := with_allowed_patch(machine, file.requires_python):
                    with suppress(Refusal):
                        others += [
                            self._inspector.inspect_selection(other, allowed)
                            for other in self._list_selections(file, allowed)
                            if other.label == selection.label
                        ]
            if len(others) == len(contexts):
                yield others

    def _check_own_locks(self, path: Path) -> CheckReport:
        inspector = self._inspector
        lock_set = load_lock_set(path, wheel_index=inspector.wheel_index)
        checked: list[_Checked] = []
        for machine in self._machines:
            select_lock = partial(
                own_locks.select_own_lock,
                lock_set,
                backends=inspector.options.backends,
                is_python_fixed=self._is_python_fixed,
            )
            assumed, unchecked = own_locks.with_lock_driver(machine, select_lock)
            name, variant, compatibility = select_lock(assumed)
            lock = lock_set.locks[name]
            findings = own_locks.list_lock_findings(compatibility)
            count = len(lock.entries) + len(lock.conda_records)
            notes = () if findings else compatibility.notes
            result = CheckResult(name, "", variant, count, findings, notes=notes)
            context = None
            if variant.platform == lock.machine_requirements.platform:
                variant = variant.with_python(lock.machine_requirements.python, None, name)
                selection = own_locks.convert_own_lock(lock)
                context = inspector.inspect_selection(selection, variant, lock.request.backends)
                result = replace(
                    result, unchecked=[*unchecked, *faults.list_unchecked_packages(context)]
                )
            checked.append((result, context))
        results = [result for result, _ in checked]
        has_findings = any(result.findings for result in results)
        fixes = (
            [self._find_own_lock_fix(path, results)] if has_findings and self._finds_fixes else []
        )
        return CheckReport(results, fixes, _compute_supports(checked))


def _compute_supports(checked: Sequence[_Checked]) -> dict[str, Support]:
    """Return the support of each environment, for each platform and Python in `checked`."""
    contexts = {(r.title, c.machine.platform, c.machine.python): c for r, c in checked if c}
    titles = [title for title, _, _ in contexts]
    supports = {}
    for (title, platform, python), context in contexts.items():
        key = title if titles.count(title) == 1 else f"{title} on {platform}, Python {python}"
        supports[key] = compute_support(context, title)
    return supports


def _mark_other_hardware(checked: Sequence[_Checked]) -> Iterator[_Checked]:
    """Yield `checked`, which are the environments of one file on one machine.

    One that is for other hardware has a note in place of its findings, if another environment has
    the same packages for this machine's. A file may well have a CPU and a CUDA environment.
    """

    def list_mismatched_names(result: CheckResult) -> set[str | None]:
        return {item.name for item in result.findings if item.cause in faults.OTHER_HARDWARE_CAUSES}

    suitable_names: set[str] = set()
    for result, context in checked:
        if context and not list_mismatched_names(result):
            records = context.evidence.selection.conda_records
            for name in (*context.packages, *(record.name for record in records)):
                suitable_names |= {name, to_conda_name(name, wheel_index=context.wheel_index)}
    for result, context in checked:
        if list_mismatched_names(result) & suitable_names:
            note = f"{result.title} is for other hardware: {result.findings[0].message}"
            result = replace(result, findings=(), notes=[note], is_for_other_hardware=True)
        yield result, context
