"""The `download` command: filling a wheelhouse for a machine without a network."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from accelpick.api.backend_selection import is_conda_requested
from accelpick.api.lock import lock as write_locks
from accelpick.api.lock_defaults import apply_lock_defaults
from accelpick.config.options import Options
from accelpick.config.requirements_file import is_remote_file
from accelpick.environment.target import Target
from accelpick.errors import InputError, Refusal
from accelpick.installation.context import collect_request_inputs, get_machines_and_target
from accelpick.installation.execution import MAX_PLAN_REVISIONS
from accelpick.installation.wheelhouse_download import (
    Download,
    DownloadedLock,
    WheelhouseDownloader,
    create_conda_error,
)
from accelpick.installation.wheelhouse_locks import (
    mark_locks_replaceable,
    require_replaceable_locks,
)
from accelpick.lockfile.default_output import DIRECTORY_NAME as LOCKS_DIRECTORY_NAME
from accelpick.lockfile.formats.registry import get_format
from accelpick.lockfile.lock_set import LockSet, load_lock_set
from accelpick.lockfile.results import Locked
from accelpick.lockfile.store import is_third_party_pylock
from accelpick.lockfile.url_sanitizer import sanitize_url
from accelpick.machine.arguments import MachineArgument, is_default_machine
from accelpick.machine.model import Machine
from accelpick.redaction import open_redaction_scope
from accelpick.remedies.request import CommandRequest
from accelpick.wheel_index.default import get_default_wheel_index


@open_redaction_scope()
def download(
    requirements: Sequence[str],
    directory: str | os.PathLike[str],
    machine: MachineArgument = None,
    options: Options | None = None,
    target: Target | None = None,
    *,
    lock: str | os.PathLike[str] | None = None,
    shared: bool = False,
    format: str | None = None,
    standing: MachineArgument = None,
) -> Download:
    """Store in `directory` every file that `sync` needs for `requirements`, or else for `lock`.

    `requirements` are first locked in that directory, with `shared`, `format` and `standing` as
    in `accelpick.lock`. A `lock` is downloaded for its own machines, unless `machine` is given.
    """
    options = options or Options()
    wheelhouse = Path(directory).expanduser()
    if not os.fspath(directory) or (wheelhouse.exists() and not wheelhouse.is_dir()):
        raise InputError(f"{os.fspath(directory)!r} is not a directory", "name one with -d DIR")
    if lock is not None:
        lock_path = Path(lock).expanduser()
        if any((requirements, options.requirement_files, options.editables)):
            raise InputError("--lock cannot be combined with requirements", "give one or the other")
        if not is_third_party_pylock(lock_path):
            if any((shared, format, options.upgrade, options.extras, options.groups)):
                message = f"{lock_path} is downloaded as it is, so no flag can change its packages"
                raise InputError(message, "change it with `accelpick lock`")
            return _download_existing_locks(lock_path, wheelhouse, machine, options, target)
        options = replace(options, requirement_files=[str(lock_path)])

    request = CommandRequest("lock", requirements, machine, options, target, shared, standing)
    return _download_request(request, wheelhouse, format)


def _download_request(request: CommandRequest, wheelhouse: Path, format: str | None) -> Download:
    """Lock and download `request`, and repeat that if a downloaded wheel turns out not to run."""
    output = f"{wheelhouse / LOCKS_DIRECTORY_NAME}{os.sep}"
    request, _ = apply_lock_defaults(request, output, format)
    options, target = request.options, request.target
    if is_conda_requested(options, target) or (format and get_format(format).has_conda_packages):
        raise create_conda_error()
    update_locks = partial(
        write_locks,
        request.requirements,
        output,
        options=options,
        target=target,
        shared=request.shared,
        format=format,
        standing=request.configured_machines,
    )
    files = [*options.requirement_files, *options.sources.constraint_files]
    has_pipe = not all(is_remote_file(file) or os.path.isfile(file) for file in files)
    require_replaceable_locks(wheelhouse)
    locked = update_locks(machine=request.machine)
    mark_locks_replaceable(wheelhouse)
    for _ in range(0 if has_pipe else MAX_PLAN_REVISIONS):
        try:
            return _download_new_locks(locked, request.requirements, wheelhouse, options, target)
        except Refusal:
            locked = update_locks()  # The locks have recorded the machines.
            if not any(file.written for file in locked.locks):
                raise
    return _download_new_locks(locked, request.requirements, wheelhouse, options, target)


def _download_new_locks(
    locked: Locked,
    requirements: Sequence[str],
    wheelhouse: Path,
    options: Options,
    target: Target | None,
) -> Download:
    wheel_index = get_default_wheel_index()
    _, environment = get_machines_and_target(None, target, wheel_index=wheel_index)
    if options.requirement_files:  # Their indexes can have credentials, which no lock has.
        first_machine = locked.locks[0].machines[0]
        options = collect_request_inputs(requirements, options, environment, first_machine).options
    locks = [
        DownloadedLock(file.path, parsed_lock, parsed_lock.machines)
        for file in locked.locks
        for parsed_lock in load_lock_set(file.path, wheel_index=wheel_index).locks.values()
    ]
    requested_urls = {sanitize_url(url): url for url in _iter_source_urls(locked)}
    downloader = WheelhouseDownloader(wheelhouse, options, environment, requested_urls)
    result = downloader.download_locks(locks, wheelhouse / LOCKS_DIRECTORY_NAME)
    notes = [*_iter_lock_notes(locked), *result.notes]
    return replace(result, notes=list(dict.fromkeys(notes)))


def _iter_source_urls(locked: Locked) -> Iterator[str]:
    for file in locked.locks:
        for package in file.plan.packages or ():
            if source := package.file or package.direct:
                yield source.url.partition("#")[0]


def _iter_lock_notes(locked: Locked) -> Iterator[str]:
    for file in locked.locks:
        yield from file.plan.notes
        if file.changes:
            yield f"{file.path} has changed: {'; '.join(file.changes)}"
    yield from locked.notes


def _download_existing_locks(
    lock_path: Path,
    wheelhouse: Path,
    machine: MachineArgument,
    options: Options,
    target: Target | None,
) -> Download:
    wheel_index = get_default_wheel_index()
    lock_set = load_lock_set(lock_path, wheel_index=wheel_index)
    machines, environment = get_machines_and_target(machine, target, wheel_index=wheel_index)
    if is_default_machine(machine):
        locks = [
            DownloadedLock(Path(name), lock, lock.machines) for name, lock in lock_set.locks.items()
        ]
    else:
        locks = _select_locks(lock_set, machines, options.backends)
    downloader = WheelhouseDownloader(wheelhouse, options, environment, {})
    return downloader.download_locks(locks, lock_path)


def _select_locks(
    lock_set: LockSet, machines: Sequence[Machine], backends: Sequence[str]
) -> list[DownloadedLock]:
    """Return the locks that `sync` would install on `machines`, or raise its refusal."""
    machines_by_name: dict[str, list[Machine]] = {}
    for machine in machines:
        name = lock_set.select_lock(machine, backends).name
        machines_by_name.setdefault(name, []).append(machine)
    return [
        DownloadedLock(Path(name), lock_set.locks[name], group)
        for name, group in machines_by_name.items()
    ]
