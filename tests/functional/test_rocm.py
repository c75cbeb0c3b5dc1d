"""The variables that an AMD GPU needs are passed to the plan, the kernel check and the scripts."""

import sys
from pathlib import Path

import pytest
from helpers import HOST_TAG, on_linux_x86
from trees import create_kfd_files, without_a_driver

from accelpick.lockfile.store import read_locks
from accelpick.machine.probe_parser import parse_probe_facts
from accelpick.machine.probe_runner import run_probe
from accelpick.scripts.runtime import lock_selection
from accelpick.scripts.runtime.model import ScriptData
from accelpick.scripts.script_data import build_script_data

pytestmark = [on_linux_x86, without_a_driver]
APU_AND_RX_6600 = create_kfd_files(100306, 100302)
ENV = {"HSA_OVERRIDE_GFX_VERSION": "10.3.0", "HIP_VISIBLE_DEVICES": "1"}
# Its import fails, and the message shows the variables that it was given.
TORCH = f"import os\nraise OSError([os.environ.get(name) for name in {list(ENV)}])\n"


@pytest.fixture(autouse=True)
def _publish_packages(index, vendor):
    index.add("torch", "2.14.1", tag=HOST_TAG)
    vendor.add("rocm7.2", "torch", "2.14.1+rocm7.2", tag=HOST_TAG, files={"torch.py": TORCH})


def test_install_and_verify_apply_the_variables(tree, cli):
    tree(APU_AND_RX_6600)
    for command in (("install", "torch==2.14.1"), ("verify",)):
        result = cli(*command, "--venv", "env", "--json").json
        assert result["checks"][0]["message"] == "OSError: ['10.3.0', '1']"
        assert result.get("env", ENV) == ENV


def test_lock_records_the_gfx_override_but_not_device_ordinals(tree, ok, cli, wheel_index):
    root = tree(APU_AND_RX_6600)
    ok("lock", "torch==2.14.1", "-o", "requirements.txt")
    assert "HIP_VISIBLE" not in Path("requirements.txt").read_text()
    assert cli("sync", "requirements.txt", "--venv", "env", "--json").json["env"] == ENV
    (lock,) = read_locks(Path("requirements.txt"), wheel_index=wheel_index).values()
    script_data = build_script_data({"rocm": lock}, Path(), {})
    data = ScriptData.from_data(script_data.to_data())
    machine, _ = parse_probe_facts(
        run_probe(sys.executable, wheel_index.hardware, str(root)), data.hardware
    )
    assert lock_selection.check_lock(data.locks[0], machine).env == ENV
    machine["gpus"][1]["error"] = "no permission"
    assert "no permission" in lock_selection.check_lock(data.locks[0], machine).reason
