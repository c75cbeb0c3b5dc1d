"""Each install command that `doctor` prints resolves, changes something, and ends the finding."""

import json
import random
from pathlib import Path

import pytest
from fix_audit import diagnose_list, find_command_fault, list_install_commands
from fleets import LINUX, MACHINES, create_nvidia_machine

import accelpick

pytestmark = pytest.mark.wheel_index("bundled")
AUDITED_MACHINES = [
    *(MACHINES[name] for name in ("v100", "h100", "rtx5090", "mi300", "cpu")),
    create_nvidia_machine("sm_75", "470.256.02"),
    create_nvidia_machine("sm_61", "535.183.01"),
    create_nvidia_machine("sm_90") | {"arch": "aarch64", "cpu": None},
    create_nvidia_machine("sm_86") | {"os": "windows", "libc": None},
    LINUX | {"gpus": [{"arch": "gfx1100"}]},
]
TORCH_VERSIONS = ["2.1.2+cpu", "2.3.1", "2.6.0+cu126", "2.7.1+cu118", "2.8.0", "2.9.1+cu130"]
COMPANIONS = [
    *(f"torchvision=={version}" for version in ("0.18.1", "0.21.0+cpu", "0.23.0")),
    *(f"torchcodec=={version}" for version in ("0.2.1", "0.7.0", "0.10.0")),
    "torchaudio==2.8.0+cu128",
    "torchtext==0.18.0",
    "xformers==0.0.29.post3",
    "nvidia-cudnn-cu12==9.1.0.70",
    "nvidia-nccl-cu11==2.21.5 nvidia-nccl-cu12==2.27.3",
    "numpy==2.2.6",
    "onnxruntime==1.20.1 onnxruntime-gpu==1.20.1",
    "cupy-cuda12x==13.3.0",
    "ctranslate2==4.5.0",
    "jax==0.6.2 jaxlib==0.6.2 jax-cuda12-plugin==0.6.2 nvidia-cuda-nvcc==13.0.88",
]
LOGS = [
    None,
    None,
    "AssertionError: Torch not compiled with CUDA enabled",
    "RuntimeError: CUDA error: no kernel image is available for execution on the device",
    'File "/e/site-packages/torch/__init__.py", line 1\n'
    "ImportError: libcudnn.so.9: cannot open shared object file: No such file or directory",
]


def check_random_lists(seed, case_count, wheel_index):
    """Return the causes of the audited commands, and the faults of any that are no fix."""
    generator = random.Random(seed)
    causes, faults = set(), []
    for _ in range(case_count):
        Path("machine.json").write_text(
            json.dumps(generator.choice(AUDITED_MACHINES) | {"python": "3.11"})
        )
        machine = accelpick.detect(accelpick.Description(file="machine.json"))
        companions = " ".join(generator.sample(COMPANIONS, 2)).split()
        versions = dict(pin.split("==") for pin in companions)
        versions["torch"] = generator.choice(TORCH_VERSIONS)
        log = generator.choice(LOGS)
        commands = set()
        for finding in diagnose_list(machine, versions, log):
            for command in list_install_commands(finding):
                commands.add(command)
                causes.add(finding["cause"])
                if fault := find_command_fault(command, finding, machine, versions, wheel_index):
                    faults.append(f"{machine}, {versions}: `{command}` {fault}")
        assert len(commands) <= 1
    return causes, faults


def test_commands_for_random_lists_end_their_findings(wheel_index):
    causes, faults = check_random_lists(1, 3, wheel_index)
    assert not faults, "\n".join(faults)
    assert len(causes) >= 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 6))
def test_commands_for_many_random_lists_end_their_findings(seed, wheel_index):
    causes, faults = check_random_lists(seed, 60, wheel_index)
    assert not faults, "\n".join(faults)
    assert len(causes) >= 7
