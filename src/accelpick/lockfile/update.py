"""Creating or updating the locks at a destination."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from accelpick.config.inputs import Inputs
from accelpick.config.options import Options
from accelpick.config.requirements_file import read_text
from accelpick.errors import InputError, Refusal
from accelpick.index.client import Repository
from accelpick.lockfile import store
from accelpick.lockfile.destination import LockDestination
from accelpick.lockfile.hardware_description import describe_hardware_requirements
from accelpick.lockfile.job import LockJob, LockSolution
from accelpick.lockfile.machine_selection import MachineSelection, select_lock_machines
from accelpick.lockfile.model import Lock
from accelpick.lockfile.preferences import LockPreferences
from accelpick.lockfile.recorded_request import RecordedRequest
from accelpick.lockfile.request import restore_request
from accelpick.lockfile.results import Locked, LockFile
from accelpick.machine.arguments import MachineArgument
from accelpick.machine.shared import format_machine_names, merge_machines
from accelpick.output.commands import describe_unset_variables
from accelpick.output.shell import format_command_line
from accelpick.output_files import write_files_atomically
from accelpick.planning.plan import Plan
from accelpick.redaction import redact_secrets
from accelpick.value_classes import value_class
lazy from accelpick.lockfile.differences import LockDifference, compare_locks
lazy from accelpick.remedy import Change, ChangeKind


@value_class(eq=False)
class LockArguments:
    """The arguments of `lock`, completed with what the previous locks have recorded."""

    requirements: Sequence[str]
    options: Options
    machine_selection: MachineSelection
    is_shared: bool
    retarget: bool  # As requested by this call. `options` may have it from the previous lock.


def _get_previous_locks(destination: LockDestination) -> dict[Path, Lock]:
    return destination.existing_locks or destination.other_format_locks


def _get_previous_request(destination: LockDestination) -> RecordedRequest:
    requests = (lock.request for lock in _get_previous_locks(destination).values())
    return next(requests, RecordedRequest())


def find_recorded_overlay(destination: LockDestination) -> Path | None:
    """Return the wheel index overlay of the previous lock, unless an overlay is in use already.

    Without the rules in that directory, the packages of the lock would not be checked.
    """
    overlay_path = _get_previous_request(destination).wheel_index_path
    if not overlay_path or destination.wheel_index.overlay_directory:
        return None
    directory = destination.directory / overlay_path
    if not directory.is_dir():
        message = f"the lock was made with the wheel index {directory}, which is not there"
        raise InputError(message, "name the directory with --wheel-index")
    return directory


def merge_recorded_arguments(
    destination: LockDestination,
    requirements: Sequence[str],
    options: Options,
    *,
    requested_machines: MachineArgument,
    configured_machines: MachineArgument,
    shared: bool,
) -> LockArguments:
    """Fill in the requirements and the machines from the locks at `destination`, if not given."""
    previous_locks = _get_previous_locks(destination)
    previous_request = _get_previous_request(destination)
    retarget = options.retarget
    if previous_locks and not (requirements or options.requirement_files or options.editables):
        restored = restore_request(previous_request, options, destination.directory)
        requirements = restored.requirements
        options = restored.options
    selection = select_lock_machines(
        requested_machines, configured_machines, previous_locks, retarget=retarget
    )
    if selection.is_from_lock or selection.is_from_settings:
        shared = shared or previous_request.is_shared
    return LockArguments(requirements, options, selection, shared, retarget)


class LockUpdate:
    """One run of `lock`: `solve_locks`, and then `save_locks`."""

    def __init__(
        self, destination: LockDestination, arguments: LockArguments, job: LockJob
    ) -> None:
        if destination.path.resolve() in [path.resolve() for path in job.inputs.requirement_files]:
            message = f"{destination.path} is an input, and would be overwritten"
            raise InputError(message, "name another -o")
        self._destination = destination
        self._arguments = arguments
        self._job = job
        self._existing_locks = destination.existing_locks
        self._request = replace(
            job.record_request(destination.directory),
            is_shared=arguments.is_shared,
            has_machines_from_settings=arguments.machine_selection.is_from_settings,
        )
        self._preferences = LockPreferences(
            {str(path): lock for path, lock in _get_previous_locks(destination).items()},
            arguments.options,
            arguments.retarget,
            destination.read_foreign_pins(),
            wheel_index=destination.wheel_index,
        )

    def solve_locks(self, repository: Repository) -> LockSolution:
        """Resolve the request for its machines, preferring the pins of the previous locks."""
        machines = self._job.machines
        if len(machines) == 1 and not self._destination.is_directory:
            machines = [replace(machines[0], name="")]
        if self._arguments.is_shared:
            machines = [merge_machines(machines, wheel_index=repository.wheel_index)]
        solve = self._job.reuse_or_solve_locks or self._job.solve_locks
        solution = solve(machines, repository, self._preferences)
        count = len(solution.locks)
        if count > 1 and not self._destination.is_directory:
            names = "; ".join(format_machine_names(item.lock.machines) for item in solution.locks)
            error = InputError(f"these machines need {count} different locks: {names}")
            kinds = (ChangeKind.SEPARATE_LOCKS, ChangeKind.SHARED_LOCK)
            raise error.with_proposals([(Change(kind),) for kind in kinds])
        return solution

    def save_locks(self, solution: LockSolution, *, check: bool) -> Locked:
        """Write the locks that changed, and delete the obsolete ones.

        With `check`, change nothing, and raise a `Refusal` if the locks are out of date.
        """
        locks = self._destination.assign_paths(self._add_request(solution))
        texts = {path: store.render_lock(lock, path) for path, lock in locks.items()}
        changed_paths = {path for path, text in texts.items() if not self._is_unchanged(path, text)}
        differences = {
            path: self._compare_with_previous_lock(path, lock, texts[path])
            for path, lock in locks.items()
            if path in changed_paths
        }
        files = [
            self._create_lock_file(path, lock, solved.plan, differences.get(path))
            for (path, lock), solved in zip(locks.items(), solution.locks, strict=True)
        ]
        obsolete_paths = [path for path in self._existing_locks if path not in locks]
        notes = list(self._iter_notes(solution, texts.values()))
        if check:
            self._require_up_to_date(differences, obsolete_paths)
            return Locked([replace(file, written=False) for file in files], [], notes)
        write_files_atomically({file.path: texts[file.path] for file in files if file.written})
        for path in obsolete_paths:
            path.unlink()
        return Locked(files, obsolete_paths, notes)

    def _has_dropped_pin(self, solution: LockSolution) -> bool:
        """Return True if `solution` has a version that the inputs allow only with `retarget`."""
        inputs = self._job.inputs
        return any(
            not item.specifier.contains(versions[item.name], prereleases=True)
            for versions in (solved.lock.versions for solved in solution.locks)
            for item in (*inputs.requirements, *inputs.constraints)
            if item.name and item.name in versions
        )

    def _add_request(self, solution: LockSolution) -> list[Lock]:
        """Return the locks of `solution`, with the request and the previous working directory."""
        request = self._request
        if self._arguments.options.retarget and self._has_dropped_pin(solution):
            request = replace(request, retarget=True)
        if self._destination.is_directory:
            request = replace(request, directory_lock_count=len(solution.locks))
        directory = next((lock.working_directory for lock in self._existing_locks.values()), None)
        return [
            replace(solved.lock, request=request, working_directory=directory)
            for solved in solution.locks
        ]

    def _find_previous_lock(self, path: Path, lock: Lock) -> Lock | None:
        """Return the existing lock at `path`, or else one for a machine of `lock`, by name."""
        if path in self._existing_locks:
            return self._existing_locks[path]
        names = {machine.name for machine in lock.machines}
        for existing_lock in self._existing_locks.values():
            if any(machine.name in names for machine in existing_lock.machines):
                return existing_lock
        return None

    def _is_unchanged(self, path: Path, text: str) -> bool:
        """Return True if the existing lock at `path` already has the lines of `text`."""
        return path in self._existing_locks and read_text(path).splitlines() == text.splitlines()

    def _compare_with_previous_lock(
        self, path: Path, lock: Lock, text: str
    ) -> list[LockDifference]:
        """Compare `lock` as it is read back from `text`, because a format can omit details."""
        previous_lock = self._find_previous_lock(path, lock)
        if not previous_lock:
            return []
        parsed_lock = store.parse_lock(text, path, wheel_index=self._destination.wheel_index)
        return compare_locks(previous_lock, parsed_lock)

    def _create_lock_file(
        self, path: Path, lock: Lock, plan: Plan, differences: Sequence[LockDifference] | None
    ) -> LockFile:
        """Return the result for `path`. `differences` is None if its text is unchanged."""
        lock_format = store.get_lock_format(lock, path)
        commands = lock_format.format_install_commands(lock, str(path), self._job.installer_name)
        if lock.config_settings:  # No plain installer reads those from a lock.
            is_windows = lock.machine_requirements.is_windows
            commands = [
                format_command_line(["accelpick", "sync", str(path)], {}, windows=is_windows)
            ]
        return LockFile(
            path=path,
            machines=lock.machines,
            needs=describe_hardware_requirements(lock),
            plan=replace(plan, commands=commands, env={**lock.build_env, **lock.run_env}),
            changes=[difference.description for difference in differences or ()],
            written=differences is not None,
        )

    def _iter_notes(self, solution: LockSolution, texts: Iterable[str]) -> Iterator[str]:
        if self._arguments.machine_selection.is_from_lock:
            yield "the machines are those in the lock; --retarget locks for this one instead"
        yield from solution.notes
        if _has_literal_credentials(self._job.inputs, solution):
            yield (
                "credentials are left out of the lock; whoever installs it needs them, as in .netrc"
            )
        yield from describe_unset_variables(texts, os.environ)

    def _require_up_to_date(
        self,
        differences_by_path: Mapping[Path, Sequence[LockDifference]],
        obsolete_paths: Sequence[Path],
    ) -> None:
        lines = [f"{path} is no longer needed" for path in obsolete_paths]
        for path, differences in differences_by_path.items():
            if path not in self._existing_locks:
                lines.append(f"{path} is missing")
            elif any(difference.makes_lock_stale for difference in differences):
                lines.append(f"{path}:")
                lines += [f"  {difference.description}" for difference in differences]
        if lines:
            message = "\n".join(["the lock is out of date", *lines])
            raise Refusal(message, "run the same command without --check", "stale-lock")


def _has_literal_credentials(inputs: Inputs, solution: LockSolution) -> bool:
    """Return True if a URL has credentials that do not come from an environment variable."""
    options = inputs.options
    urls = [
        options.sources.index_url,
        *options.sources.extra_index_urls,
        *options.sources.find_links,
        *options.mirrors.values(),
        *options.channels,
        *(requirement.url for requirement in inputs.requirements),
        *(entry.url for solved in solution.locks for entry in solved.lock.entries),
    ]
    return any(
        url != redact_secrets(url) and "${" not in redact_secrets(url) for url in filter(None, urls)
    )
