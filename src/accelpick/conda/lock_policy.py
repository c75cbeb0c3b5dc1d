"""Checking the conda packages of a lock against the settings of conda and mamba."""

from __future__ import annotations

from collections.abc import Sequence

from accelpick.conda import policy
from accelpick.conda.condarc import read_condarc
from accelpick.conda.context import CondaContext
from accelpick.conda.lock_plan import iter_downloadable_records
from accelpick.config.options import Options
from accelpick.environment.conda_prefix import find_conda_program
from accelpick.lockfile.model import Lock
from accelpick.redaction import expand_variables
from accelpick.wheel_index.conda_rules import get_conda_subdir


def require_lock_allowed(
    lock: Lock, removed_names: Sequence[str], options: Options, context: CondaContext
) -> None:
    """Raise an `InputError` if a setting forbids installing `lock` or removing `removed_names`."""
    program, prefix = find_conda_program(), context.conda_prefix.path
    condarc = read_condarc(program, prefix, context.wheel_index)
    policy.require_supported_settings(condarc, program, is_solving=False)
    subdir = get_conda_subdir(context.machine.platform, wheel_index=context.wheel_index)
    policy.require_subdir_allowed(condarc, subdir)
    locked_channels = {r.name: policy.get_record_channel(r) for r in lock.conda_records}
    records = context.get_missing_records(iter_downloadable_records(lock, options, context))
    channels = {(policy.get_record_channel(r), locked_channels[r.name]) for r in records}
    for channel, locked_channel in sorted(channels):
        policy.require_channel_allowed(condarc, channel, [expand_variables(locked_channel)])
    policy.require_packages_allowed(condarc, records)
    policy.require_pins_satisfied(condarc, prefix, records)
    policy.require_changes_allowed(
        condarc, {"allow_uninstall": [f"remove {name}" for name in removed_names]}
    )
