"""Build the `Machine` for this host from the probe's facts."""

from __future__ import annotations

from accelpick.machine.model import Gpu, Machine
from accelpick.machine.names import normalize_arch_name, normalize_os_name
from accelpick.machine.probe_parser import parse_probe_facts
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.machine.probe_runner import ProbeFacts


def build_machine_from_facts(facts: ProbeFacts, *, wheel_index: WheelIndex) -> Machine:
    """Return the machine that `facts` describes. Raise InputError for an unknown OS or CPU."""
    values, origins = parse_probe_facts(facts, wheel_index.hardware)
    del values["structured_notes"]  # A `Machine` has its notes only as text.
    values["os"] = normalize_os_name(values["os"], wheel_index=wheel_index)
    values["arch"] = normalize_arch_name(values["arch"], wheel_index=wheel_index)
    values["gpus"] = tuple(Gpu(**record) for record in values.get("gpus", ()))
    return Machine(**values, origins=origins)
