"""Whether a build must use the GPU."""

import pytest
from fleets import LINUX, create_nvidia_machine

from accelpick.machine.describe import build_machine_from_values
from accelpick.machine.shared import merge_machines
from accelpick.models.usage import Usage
from accelpick.resolution.backend_selection import BackendSelector, determine_usage
from accelpick.wheel_index.model import WheelIndex

BUNDLED_INDEX = WheelIndex()
CPU = build_machine_from_values(LINUX, wheel_index=BUNDLED_INDEX)
H100 = build_machine_from_values(create_nvidia_machine("sm_90"), wheel_index=BUNDLED_INDEX)
MI300 = build_machine_from_values(LINUX | {"gpus": [{"arch": "gfx942"}]}, wheel_index=BUNDLED_INDEX)
MIXED = merge_machines([H100, CPU], wheel_index=BUNDLED_INDEX)


@pytest.mark.parametrize(
    ("machine", "forced", "family", "backend", "expected", "expected_in_lock"),
    [
        (H100, [], "torch", "cuda", "gpu", "gpu"),
        (MIXED, [], "torch", "cuda", "gpu", "any"),
        (CPU, [], "torch", "cpu", "cpu", "any"),
        (CPU, ["cpu"], "torch", "cpu", "cpu", "cpu"),
        (H100, [], "torch", "cpu", "cpu", "cpu"),
        (H100, [], None, "cuda", "gpu", "any"),
        (H100, ["cpu"], None, "cuda", "cpu", "cpu"),
        (MI300, [], None, "cuda", "cpu", "any"),
    ],
)
def test_usage_on_a_machine_and_in_a_lock(
    wheel_index, machine, forced, family, backend, expected, expected_in_lock
):
    selector = BackendSelector(machine, forced, wheel_index=wheel_index)
    assert determine_usage(selector, family, backend) == expected
    assert determine_usage(selector, family, backend, for_lock=True) == expected_in_lock


@pytest.mark.parametrize(
    ("machine", "forced", "family", "backend", "locked_usage", "expected"),
    [
        (CPU, [], "torch", "cpu", "gpu", "gpu"),
        (CPU, ["cpu"], "torch", "cpu", "gpu", "cpu"),
        (CPU, [], "torch", "cpu", "any", "cpu"),
        (H100, [], "torch", "cuda", "any", "gpu"),
        (H100, [], "torch", "cuda", "cpu", "cpu"),
        (MI300, [], None, "rocm", "any", "gpu"),
        (MI300, [], None, "cuda", "any", "cpu"),
    ],
)
def test_usage_of_a_locked_build(
    wheel_index, machine, forced, family, backend, locked_usage, expected
):
    selector = BackendSelector(machine, forced, wheel_index=wheel_index)
    assert determine_usage(selector, family, backend, locked_usage=Usage(locked_usage)) == expected


def test_only_the_installed_gpu_build_needs_no_visible_gpu(wheel_index):
    selector = BackendSelector(CPU, [], wheel_index=wheel_index)
    selector.preserve_installed_backend("torch", "cuda")
    assert determine_usage(selector, "torch", "cuda", installed_family="torch") is Usage.CPU_ONLY
    assert determine_usage(selector, "torch", "cuda") is Usage.GPU_REQUIRED
