"""The serialization of a machine."""

from dataclasses import fields

from accelpick.machine.describe import build_machine_from_values
from accelpick.machine.model import GPU_KEYS, MACHINE_FILE_KEYS, Gpu, Machine

GPU = Gpu("amd", "Radeon 780M", "gfx1103", integrated=True, error="no driver", ordinal=1)
MACHINE = Machine(
    os="linux",
    arch="x86_64",
    python="3.12",
    libc="glibc 2.35",
    os_version="22.04",
    cpu="x86_64_v3",
    python_full="3.12.4",
    kernel="6.8.0",
    gpus=(GPU, Gpu("nvidia", "Tesla T4", "sm_75")),
    nvidia_driver="580.95.05",
    cuda_driver="13.0",
    driver_error="the driver finds no GPU",
    cuda_toolkit="12.4",
    rocm="7.2",
    jetpack="6.2",
    wsl=True,
    libstdcxx="3.4.30",
    origins={"os": "uname"},
    notes={"gpus": "a note"},
)


def test_machine_file_has_a_key_for_every_stored_field():
    assert list(MACHINE.to_json()) == ["schema", *MACHINE_FILE_KEYS]
    assert tuple(GPU.to_json()) == GPU_KEYS
    assert len(fields(Machine)) == len([*MACHINE_FILE_KEYS, "name", "members"])
    assert len(fields(Gpu)) == len([*GPU_KEYS, "ordinal"])


def test_machine_file_round_trips(wheel_index):
    assert build_machine_from_values(MACHINE.to_json(), wheel_index=wheel_index) == MACHINE


def test_machine_file_omits_empty_values_except_gpus():
    document = Machine("linux", "x86_64", "3.12").to_json()
    assert document == {"schema": 1, "os": "linux", "arch": "x86_64", "python": "3.12", "gpus": []}
