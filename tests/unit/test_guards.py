"""The guards that refuse a lock before it changes an environment."""

import pytest

from accelpick import guards
from accelpick.errors import Refusal

TORCH = guards.ReplacedGpuBuild("torch", "torch's cu126 build")
JAX = guards.ReplacedGpuBuild("jax", "jax's cuda12 build")


def run_gpu_guard(builds, forced_families=(), has_visible_gpu=False, serves_gpu_nodes=False):
    guards.require_gpu_builds_preserved(
        builds,
        has_visible_gpu=has_visible_gpu,
        serves_gpu_nodes=serves_gpu_nodes,
        is_family_forced=lambda lead: lead in forced_families,
    )


@pytest.mark.parametrize(("forced_families", "expected"), [((), TORCH), (("torch",), JAX)])
def test_login_node_refuses_first_build_that_is_not_forced(forced_families, expected):
    with pytest.raises(Refusal, match=expected.description) as error:
        run_gpu_guard([TORCH, JAX], forced_families)
    assert error.value.cause == "no-gpu"


def test_login_node_accepts_forced_families():
    run_gpu_guard([TORCH, JAX], ("torch", "jax"))


@pytest.mark.parametrize("exemption", ["has_visible_gpu", "serves_gpu_nodes"])
def test_installed_builds_are_not_read_unless_guard_applies(exemption):
    builds = iter([TORCH])
    run_gpu_guard(builds, **{exemption: True})
    assert list(builds) == [TORCH]


def test_broken_packages_are_named_once_in_order():
    guards.require_no_broken_packages([])
    with pytest.raises(Refusal, match=r"what else is installed: a, b$"):
        guards.require_no_broken_packages(["b", "a", "b"])
