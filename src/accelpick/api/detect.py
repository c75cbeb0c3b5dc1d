"""The `detect` command: describing a machine."""

from __future__ import annotations

from accelpick.environment.target import Target
from accelpick.installation.context import get_single_machine_and_target
from accelpick.machine.describe import Description
from accelpick.machine.model import Machine
from accelpick.redaction import open_redaction_scope
from accelpick.wheel_index.default import get_default_wheel_index


@open_redaction_scope()
def detect(description: Description | None = None, target: Target | None = None) -> Machine:
    """Return the machine of `description`, or this host as the Python of `target` detects it."""
    machine, _ = get_single_machine_and_target(
        description, target, wheel_index=get_default_wheel_index()
    )
    return machine
