"""A check that the extension modules and libraries of every installed package would load.

Many packages have plug-ins that fail to load by design. So a missing library is a certain fault
only if it stops all of a package's extension modules, and is otherwise left for an import to show.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelpick.doctor.checks.cuda_libraries import select_missing_library_cause
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.load_problems import (
    MISSING_LIBRARY_CAUSE,
    NUMPY_ABI_CAUSE,
    LoadProblem,
    LoadProblemFinder,
)
from accelpick.doctor.model import EXTENSION_MISMATCH_CAUSE, FILES_MISSING_CAUSE, Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.doctor.package_loads import EntryPoint, PackageLoad
from accelpick.doctor.path_variables import format_path_removal_commands
from accelpick.environment.library_search import list_library_path_directories
from accelpick.planning.shared_libraries import filter_hooked_libraries
from accelpick.wording import format_truncated_list

_MAX_EVIDENCE_COUNT = 3

type _ProblemsByEntryPoint = Mapping[EntryPoint, Sequence[LoadProblem]]


@dataclass(frozen=True)
class LoadSuspicion:
    """A `finding` about `package` that an import confirms if its error has any of `subjects`."""

    package: DiagnosedPackage
    finding: Finding
    subjects: Sequence[str]
    entry_points: Sequence[EntryPoint]
    # If True, the fault is expected in a working package, and is reported only once confirmed.
    is_expected: bool


def check_extension_loading(context: DiagnosticContext) -> Iterator[LoadSuspicion]:
    """Yield what would stop the files of each package from loading."""
    if not context.package_loader:
        return
    finder = LoadProblemFinder(context)
    for package in context.packages.values():
        # The libraries of a vendor's wheel are checked through the packages that link them.
        if package.shared_libraries and package.role != "runtime":
            load = context.package_loader.load_package(package)
            yield from _PackageCheck(context, finder, load).iter_suspicions()


class _PackageCheck:
    """This class weighs the problems of the entry points in `load`."""

    def __init__(
        self, context: DiagnosticContext, finder: LoadProblemFinder, load: PackageLoad
    ) -> None:
        self._context = context
        self._finder = finder
        self._load = load
        self._package = load.package
        # For each group in which no entry point loads, the one that is closest to loading.
        self._failing: dict[EntryPoint, list[LoadProblem]] = {}
        # The entry points that load only if Python code has loaded a library first.
        self._dependent: dict[EntryPoint, list[LoadProblem]] = {}
        for group in load.entry_groups:
            self._add_group(group)
        self._main_entry_points = {item for group in load.main_groups for item in group}
        self._failing_main_count = len(self._main_entry_points & self._failing.keys())

    def _add_group(self, group: Sequence[EntryPoint]) -> None:
        problems = {item: self._finder.list_problems(self._load, item) for item in group}
        certain = {
            item: [problem for problem in problems[item] if not problem.is_avoidable]
            for item in group
        }
        best = min(reversed(group), key=lambda item: (len(certain[item]), len(problems[item])))
        if certain[best]:
            self._failing[best] = certain[best]
        elif problems[best]:
            self._dependent[best] = problems[best]

    def iter_suspicions(self) -> Iterator[LoadSuspicion]:
        """Yield one suspicion for each cause."""
        if self._load.foreign_modules and not self._load.libraries:
            yield self._create_foreign_suspicion()
        causes = {problem.cause for problems in self._failing.values() for problem in problems}
        for cause in sorted(causes, key=lambda cause: (cause != EXTENSION_MISMATCH_CAUSE, cause)):
            problems = _filter_by_cause(self._failing, cause)
            is_certain = self._is_certain(cause, problems)
            if is_certain and cause != EXTENSION_MISMATCH_CAUSE:
                problems = self._select_blocking_problems(problems)
            is_expected = not is_certain and self._is_expected(cause, problems)
            yield self._create_suspicion(problems, is_certain=is_certain, is_expected=is_expected)
        if self._dependent:
            yield self._create_suspicion(self._dependent, is_certain=False, is_expected=True)

    def _select_blocking_problems(self, problems: _ProblemsByEntryPoint) -> _ProblemsByEntryPoint:
        """Return the `problems` that all main entry points share, or else all of theirs.

        An optional module may lack further libraries, which the package does not need.
        """
        main = {item: problems[item] for item in problems if item in self._main_entry_points}
        subject_sets = ({problem.subject for problem in items} for items in main.values())
        if shared_subjects := set.intersection(*subject_sets):
            return {
                item: [problem for problem in items if problem.subject in shared_subjects]
                for item, items in main.items()
            }
        return main

    def _is_certain(self, cause: str, problems: _ProblemsByEntryPoint) -> bool:
        """Return True if `problems`, which have `cause`, make the package fail."""
        if cause == EXTENSION_MISMATCH_CAUSE:
            return self._is_certain_mismatch(problems)
        if self._main_entry_points.isdisjoint(problems):
            return False
        has_extension_module = any(item.is_extension_module for item in problems)
        if cause == NUMPY_ABI_CAUSE:
            if "numpy" in self._context.get_direct_dependencies(self._package):
                return True
        elif cause != MISSING_LIBRARY_CAUSE and has_extension_module:
            return True  # No package relies on the absence of a symbol version.
        if self._failing_main_count < len(self._load.main_groups):
            return False
        if cause == MISSING_LIBRARY_CAUSE and self._is_unused_gpu_code(problems):
            return False
        return has_extension_module or _is_named_in_python_code(self._package, list(problems))

    def _is_certain_mismatch(self, problems: _ProblemsByEntryPoint) -> bool:
        """Return True if the package uses the framework, and no file that links that loads."""
        package = self._package
        assert package.distribution
        linking_groups = [
            group
            for group in self._load.entry_groups
            if any(map(self._finder.links_framework, group))
        ]
        if any(self._failing.keys().isdisjoint(group) for group in linking_groups):
            return False
        framework = _list_problems(problems)[0].framework
        assert framework
        return (
            self._failing_main_count == len(self._load.main_groups)
            or framework.name in self._context.get_direct_dependencies(package)
            or bool(package.project)
        )

    def _is_unused_gpu_code(self, problems: _ProblemsByEntryPoint) -> bool:
        """Return True if GPU libraries are missing, and the package may run without the GPU."""
        package = self._package
        names = _list_library_names(_list_problems(problems))
        if package.is_framework:
            return False
        if not filter_hooked_libraries(package.name, names, self._context.wheel_index):
            return False
        if package.project and package.project.gpu_requirement == "optional":
            return True
        return not self._context.backend_selector.list_usable_backends(package.name)

    def _is_expected(self, cause: str, problems: _ProblemsByEntryPoint) -> bool:
        """Return True if the uncertain `problems`, which have `cause`, deserve no note."""
        if cause in (EXTENSION_MISMATCH_CAUSE, NUMPY_ABI_CAUSE):
            return False
        module_count = sum(item.is_extension_module for item in problems)
        return 2 * module_count <= len(self._load.main_groups) or self._is_unused_gpu_code(problems)

    def _create_suspicion(
        self, problems_by_entry_point: _ProblemsByEntryPoint, *, is_certain: bool, is_expected: bool
    ) -> LoadSuspicion:
        problems = _list_problems(problems_by_entry_point)
        finding = _create_finding(self._context, self._package, problems, is_certain=is_certain)
        subjects = list(dict.fromkeys(problem.subject for problem in problems))
        entry_points = list(problems_by_entry_point)
        return LoadSuspicion(self._package, finding, subjects, entry_points, is_expected)

    def _create_foreign_suspicion(self) -> LoadSuspicion:
        package = self._package
        finding = Finding(
            "cpu-isa",
            f"{package} was compiled for another architecture than {self._context.machine.arch}",
            [f"the loader rejects {self._load.foreign_modules[0].path}"],
            [package.name],
            damaged=[package.name],
        )
        return LoadSuspicion(package, finding, (), (), is_expected=False)


def _filter_by_cause(problems: _ProblemsByEntryPoint, cause: str) -> _ProblemsByEntryPoint:
    return {
        entry_point: matches
        for entry_point, items in problems.items()
        if (matches := [problem for problem in items if problem.cause == cause])
    }


def _list_problems(problems: _ProblemsByEntryPoint) -> list[LoadProblem]:
    return list(dict.fromkeys(problem for items in problems.values() for problem in items))


def _list_library_names(problems: Sequence[LoadProblem]) -> list[str]:
    return list(dict.fromkeys(problem.failure.name for problem in problems if problem.failure))


def _is_named_in_python_code(package: DiagnosedPackage, entry_points: Sequence[EntryPoint]) -> bool:
    """Return True if a module of `package` has the name of one of `entry_points`, to load it."""
    assert package.distribution
    stems = {item.filename.removeprefix("lib").partition(".")[0] for item in entry_points}
    names = [os.fsencode(re.sub(r"[\d_-]+$", "", stem) or stem) for stem in stems]
    site_directory = package.distribution.metadata_path.parent
    for path in package.record_paths:
        if path.endswith(".py"):
            try:
                source = (site_directory / path).read_bytes()
            except OSError:
                continue
            if any(name in source for name in names):
                return True
    return False


def _create_finding(
    context: DiagnosticContext,
    package: DiagnosedPackage,
    problems: Sequence[LoadProblem],
    *,
    is_certain: bool,
) -> Finding:
    """Return the finding for `problems`, which have one cause."""
    cause, framework = problems[0].cause, problems[0].framework
    evidence = list({problem.subject: problem.evidence for problem in problems}.values())
    evidence = evidence[:_MAX_EVIDENCE_COUNT]
    if framework:
        other_release = "NumPy 1, and not" if cause == NUMPY_ABI_CAUSE else ""
        other_release = other_release or f"another {framework.name} than"
        return Finding(
            cause,
            f"{package} was compiled against {other_release} {framework}",
            evidence,
            [package.name, framework.name],
            sure=is_certain,
            damaged=[package.name] if cause == EXTENSION_MISMATCH_CAUSE else (),
        )
    names = _list_library_names(problems)
    failures = [problem.failure for problem in problems if problem.failure]
    outdated_paths = [item.provider.path for item in failures if item.provider and item.versions]
    if owner_names := _list_damaged_owners(context, names):
        message = f"{package} needs {format_truncated_list(names)}, which was deleted"
        evidence.append(f"it is in the RECORD of {format_truncated_list(owner_names)}")
        return Finding(
            FILES_MISSING_CAUSE,
            message,
            evidence,
            owner_names,
            sure=is_certain,
            damaged=owner_names,
            libraries=names,
        )
    commands: Sequence[str] = ()
    if len(outdated_paths) == len(failures):
        message = f"{package} needs a newer {format_truncated_list(names)} than the loader finds"
        commands = _format_unshadowing_commands(context, problems)
    else:
        message = f"{package} needs {format_truncated_list(names)}, which the loader cannot find"
        cause = select_missing_library_cause(context, package, names)
    return Finding(
        cause, message, evidence, [package.name], commands, sure=is_certain, libraries=names
    )


def _list_damaged_owners(context: DiagnosticContext, filenames: Sequence[str]) -> list[str]:
    """Return the packages that installed `filenames`, if each of those files was deleted."""
    assert context.package_loader
    names = []
    for filename in filenames:
        providers = context.package_loader.list_providers(filename)
        if not providers or any(path.exists() for _, path in providers):
            return []
        owner, _ = providers[0]
        # A vendor's library is repaired through the package that needs it.
        if owner.is_conda_package or owner.role == "runtime":
            return []
        names.append(owner.name)
    return list(dict.fromkeys(names))


def _format_unshadowing_commands(
    context: DiagnosticContext, problems: Sequence[LoadProblem]
) -> list[str]:
    """Return the command that takes outdated libraries off LD_LIBRARY_PATH, if that solves it."""
    assert context.package_loader
    simulation = context.package_loader.simulation
    listed_directories = {path.resolve() for path in list_library_path_directories()}
    directories = []
    for failure in filter(None, (problem.failure for problem in problems)):
        assert failure.provider
        directory = Path(failure.provider.path).parent
        if directory not in listed_directories or not simulation.has_hidden_replacement(failure):
            return []
        directories.append(directory)
    return format_path_removal_commands("LD_LIBRARY_PATH", directories, windows=False)
