"""The `sync` command: installing a lock."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from accelpick.api.backend_selection import select_backend
from accelpick.config.options import Options
from accelpick.environment.target import Target
from accelpick.errors import InputError
from accelpick.installation.execution import Outcome, ProgressFactory, execute_plan
from accelpick.lockfile.lock_set import load_lock_set
from accelpick.lockfile.store import is_third_party_pylock
from accelpick.machine.arguments import MachineArgument
from accelpick.output.shell import quote_argument
from accelpick.redaction import open_redaction_scope
from accelpick.wheel_index.default import get_default_wheel_index


@open_redaction_scope()
def sync(
    lock: str | os.PathLike[str],
    machine: MachineArgument = None,
    options: Options | None = None,
    target: Target | None = None,
    *,
    exact: bool = False,
    dry_run: bool = False,
    check: bool = True,
    progress: ProgressFactory | None = None,
) -> Outcome:
    """Install the file `lock`, or the lock in that directory that suits `machine` best.

    With `exact`, remove all other packages. With `check`, run the kernel checks afterwards.
    Another tool's pylock.toml does not record what its builds need, so it is resolved as an input.
    """
    wheel_index = get_default_wheel_index()
    path = Path(lock).expanduser()
    options = options or Options()
    if is_third_party_pylock(path):
        if exact:
            quoted_path = quote_argument(str(path), windows=os.name == "nt")
            raise InputError(
                f"--exact needs a lock of accelpick's, and another tool wrote {path}",
                f"convert it: accelpick lock -r {quoted_path} -o requirements.txt",
            )
        options = replace(options, requirement_files=[str(path)])
        backend = select_backend(
            machine,
            options,
            target,
            requirements=[],
            is_install=True,
            dry_run=dry_run,
            wheel_index=wheel_index,
        )
        plan_context = backend.resolve([], dry_run=dry_run)
        return execute_plan(backend, plan_context, check=check, progress=progress)
    if options.extras or options.groups:
        raise InputError(f"{path} has no extras or dependency groups to select")
    lock_set = load_lock_set(path, wheel_index=wheel_index)
    backend = select_backend(
        machine, options, target, lock_set=lock_set, dry_run=dry_run, wheel_index=wheel_index
    )
    plan_context = backend.plan_from_lock(lock_set, exact=exact, dry_run=dry_run)
    return execute_plan(backend, plan_context, check=check, progress=progress)
