from dataclasses import replace

from accelpick import Gpu, Machine
from accelpick.accelerators.registry import (
    ACCELERATORS,
    configure_source_build,
    find_accelerator,
    get_runtime_sort_key,
    get_visibility_env,
)
from accelpick.machine.model import BACKEND_BY_VENDOR
from accelpick.models.build import Build

MACHINE = Machine("linux", "x86_64", "3.12", nvidia_driver="560.28.03")


def test_every_gpu_backend_has_an_accelerator_in_the_same_order():
    assert [accelerator.backend for accelerator in ACCELERATORS] == [*BACKEND_BY_VENDOR.values()]
    assert find_accelerator("cpu") is None


def test_newest_cuda_that_the_driver_supports_natively_sorts_first(wheel_index):
    builds = [Build(backend="cuda", cuda=cuda) for cuda in ("11.8", "12.4", "12.9", "12.6", "12.8")]
    builds.sort(key=lambda build: get_runtime_sort_key(build, MACHINE, wheel_index=wheel_index))
    assert [build.cuda for build in builds] == ["12.6", "12.4", "12.8", "12.9", "11.8"]


def test_source_build_gets_the_supported_targets_that_the_gpus_run(wheel_index):
    build = Build(backend="cuda", cuda="12", sass="80 90", env={"ARCHS": "{cc}"})
    gpus = [Gpu("nvidia", "L4", "sm_89")]
    configured = configure_source_build(build, gpus, wheel_index=wheel_index)
    assert (configured.sass, configured.env) == ("80", {"ARCHS": "8.0"})


def test_only_rocm_hides_excluded_gpus():
    gpus = (Gpu("amd", "iGPU", "gfx1036", ordinal=0), Gpu("amd", "RX", "gfx1100", ordinal=1))
    machine = replace(MACHINE, gpus=gpus)
    served_machine = replace(MACHINE, gpus=gpus[1:])
    assert get_visibility_env({"rocm"}, machine, served_machine) == {"HIP_VISIBLE_DEVICES": "1"}
    assert get_visibility_env({"cuda", "cpu", None}, machine, served_machine) == {}
