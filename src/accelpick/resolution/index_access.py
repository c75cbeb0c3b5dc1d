"""This module decides which vendor indexes a resolution may use."""

from __future__ import annotations

from accelpick.compatibility.check import check_compatibility
from accelpick.config.options import Options
from accelpick.errors import InputError
from accelpick.machine.model import Machine
from accelpick.models.build import Build, VendorIndex
from accelpick.models.platform_index import PlatformIndex
from accelpick.models.usage import Usage
from accelpick.wheel_index.model import WheelIndex


def is_index_allowed(index: VendorIndex, options: Options) -> bool:
    """Return False under `--pypi-only`, or under `--no-index` if `index` has no mirror."""
    if options.pypi_only and not options.assumes_vendor_indexes:
        return False
    if options.sources.no_index:
        return options.apply_mirrors(index.url) != index.url
    return True


def needs_opt_in(index: PlatformIndex, options: Options) -> bool:
    """Return True if a third party runs `index`, and `--allow-index` does not name it."""
    return bool(index.third_party) and index.name not in options.allowed_indexes


def require_known_index_names(options: Options, wheel_index: WheelIndex) -> None:
    """Raise InputError if `options.allowed_indexes` has a name that no index has."""
    for name in options.allowed_indexes:
        if name not in wheel_index.platform_indexes:
            indexes = wheel_index.platform_indexes.values()
            valid_names = ", ".join(index.name for index in indexes if index.third_party)
            raise InputError(
                f"--allow-index {name} names no known index",
                f"the indexes that need it are: {valid_names or 'none'}",
            )


def list_usable_indexes(
    machine: Machine, options: Options, wheel_index: WheelIndex
) -> list[PlatformIndex]:
    """Return the platform indexes that `options` allow, and whose wheels suit the CPU."""
    return [
        index
        for index in wheel_index.list_platform_indexes(machine.platform)
        if is_index_allowed(index, options)
        and not needs_opt_in(index, options)
        and check_compatibility(
            Build(cpu=index.cpu), machine, Usage.CPU_ONLY, wheel_index=wheel_index
        ).is_compatible
    ]


def find_dependency_index(
    machine: Machine, options: Options, wheel_index: WheelIndex
) -> PlatformIndex | None:
    """Return the usable index that has ordinary projects for `machine`, if there is one."""
    indexes = list_usable_indexes(machine, options, wheel_index)
    return next((index for index in indexes if index.dependencies), None)
