"""This module decides whether an inherited framework, which its vendor built, fits the machine."""

from __future__ import annotations

from accelpick.compatibility.check import check_compatibility
from accelpick.compatibility.messages import format_incompatibility
from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.resolution.backend_selection import BackendSelector


def explain_unsuitable_build(
    name: str, environment: InstalledEnvironment, selector: BackendSelector
) -> str | None:
    """Return why the binaries of the inherited package `name` do not fit, or None if they may."""
    build = environment.scan_vendor_build(name)
    if not build:
        return None
    wheel_index = environment.wheel_index
    expected_backend = selector.get_backend(name)
    if expected_backend == "cpu" and not selector.is_forced(name):
        return None  # A GPU build runs on the CPU too, and this may be a login node.
    if build.backend != expected_backend:
        # A scan shows only the backends that the package declares, so "cpu" may be any other.
        declared_backends = (wheel_index.projects[name].scan_rule or {})["states"]
        if build.backend == "cpu" and expected_backend not in declared_backends:
            return None
        return f"is a {build.backend} build, not a {expected_backend} build"
    if build.has_unknown_targets or not selector.machine.get_backend_gpus(expected_backend):
        return None
    result = check_compatibility(build, selector.machine, wheel_index=wheel_index)
    if result.is_compatible:
        return None
    return format_incompatibility(result.primary_incompatibility, selector.machine)
