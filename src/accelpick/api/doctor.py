"""The `doctor` command: diagnosing an environment, a log or a bug report, and repairing it."""

from __future__ import annotations

import os
import sys
from dataclasses import replace

from accelpick.config.inputs import record_url_tokens
from accelpick.config.options import Options
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.inputs import load_diagnostic_inputs, scan_log_file
from accelpick.doctor.listed_scans import scan_listed_releases
from accelpick.doctor.model import Diagnosis, create_interrupted_install_finding
from accelpick.doctor.repair_options import get_repair_options, list_repair_flags
from accelpick.doctor.runner import run_diagnostics
from accelpick.environment.target import Target, TargetEnvironment
from accelpick.errors import InputError, Refusal
from accelpick.installation.interrupted_changes import find_interrupted_root, get_transaction_root
from accelpick.machine.arguments import MachineArgument
from accelpick.prefixes import get_python_path
from accelpick.redaction import open_redaction_scope
from accelpick.transactions.transaction import has_pending_change, recover_environment
from accelpick.wheel_index.default import get_default_wheel_index
lazy from accelpick.api.install import install
lazy from accelpick.installation.execution import Outcome, ProgressFactory


@open_redaction_scope()
def diagnose(
    machine: MachineArgument = None,
    options: Options | None = None,
    target: Target | None = None,
    *,
    log: str | os.PathLike[str] | None = None,
    installed: str | os.PathLike[str] | None = None,
    check: bool = True,
    revert_interrupted: bool = False,
) -> Diagnosis:
    """Examine `target`, or the packages listed in the file `installed`, and the file `log`.

    With `check`, run the kernel checks too. This changes nothing, except that
    `revert_interrupted` first ends an install that was killed. Unless `options` is offline, the
    indexes are asked for the listed wheels that have no bundled scan, and to resolve the fixes.
    """
    wheel_index = get_default_wheel_index()
    options = options or Options()
    target = target or Target()
    record_url_tokens(options, [], wheel_index)
    package_file = os.fspath(installed) if installed else None
    interrupted_root = None if package_file else find_interrupted_root(target)
    if interrupted_root and revert_interrupted:
        recover_environment(interrupted_root)
        interrupted_root = None
    # The Python of an interrupted environment may not run, so accelpick's probes the machine.
    probed_target = Target(sys.executable) if interrupted_root else target
    inputs = load_diagnostic_inputs(
        machine, probed_target, package_file, has_log=bool(log), wheel_index=wheel_index
    )
    if inputs.interpreter:
        root = interrupted_root or get_transaction_root(TargetEnvironment(inputs.interpreter, None))
        if revert_interrupted:
            recover_environment(root)
        elif interrupted_root or has_pending_change(root):
            finding = create_interrupted_install_finding(root)
            python = get_python_path(root) if interrupted_root else inputs.interpreter.executable
            return Diagnosis(inputs.machine, [finding], [], {}, str(python))
    matches = None
    if log:
        matches = scan_log_file(
            os.fspath(log), is_stdin_shared=inputs.uses_stdin, wheel_index=wheel_index
        )
    flags = list_repair_flags(
        inputs.description, options, target, is_local=bool(inputs.interpreter)
    )
    listed = scan_listed_releases(
        inputs.packages or {}, inputs.machine, options, inputs.environment, wheel_index
    )
    context = DiagnosticContext(
        inputs.machine,
        options,
        inputs.interpreter,
        inputs.packages,
        listed_scans=listed.scans,
        wheel_index=wheel_index,
    )
    diagnosis = run_diagnostics(context, matches, flags, kernels=check)
    return replace(diagnosis, notes=[*diagnosis.notes, *listed.notes, *inputs.notes])


@open_redaction_scope()
def repair(
    diagnosis: Diagnosis,
    options: Options | None = None,
    target: Target | None = None,
    *,
    progress: ProgressFactory | None = None,
) -> Outcome:
    """Install the packages that fix findings of `diagnosis`, and change nothing else."""
    if not diagnosis.python:
        message = "only an environment that is here can be repaired"
        raise InputError(message, "run the fix on that machine")
    request = diagnosis.repair
    if not request:
        raise Refusal("no package can repair any of the findings")
    options = get_repair_options(request, options or Options())
    return install(
        request.requirements, diagnosis.machine, options, target, check=False, progress=progress
    )
