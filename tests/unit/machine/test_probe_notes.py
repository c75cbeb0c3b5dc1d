"""The probe's notes, as a machine file and a bootstrap script present them."""

import sys

from accelpick.machine.host import build_machine_from_facts
from accelpick.machine.probe_parser import parse_probe_facts
from accelpick.machine.probe_runner import run_probe
from accelpick.scripts.runtime.console import list_machine_notes


def test_script_omits_the_flag_advice_that_the_machine_file_has(tmp_path, wheel_index):
    facts = run_probe(sys.executable, wheel_index.hardware, str(tmp_path), only_python=True)
    del facts["failure"]  # It records only that `only_python` skipped the driver.
    facts |= {"system": "Linux", "devices": {}, "kfd": [], "container": False}
    facts["variables"] = {"SLURM_JOB_ID": "1"}
    values, _ = parse_probe_facts(facts, wheel_index.hardware)
    document = build_machine_from_facts(facts, wheel_index=wheel_index).to_json()

    assert list_machine_notes(values) == ["this Slurm job was given no GPU"]
    assert document["notes"]["gpus"].startswith("this Slurm job was given no GPU: `srun --gres")
