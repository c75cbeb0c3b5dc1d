"""Scanning the downloaded wheels that the resolver has not scanned, before they are installed."""

from __future__ import annotations

from dataclasses import replace

from accelpick.compatibility.check import check_compatibility
from accelpick.index.any_platform_wheels import has_library_filename, is_any_platform_tag
from accelpick.index.client import Repository
from accelpick.models.build import Build
from accelpick.models.release import DistributionFile
from accelpick.models.wheel_scan import WheelScan
from accelpick.planning.plan import Package, PackageAction, Plan
lazy from accelpick.binaries.errors import InvalidBinaryError
lazy from accelpick.binaries.wheel_contents import open_wheel


def _is_pure_wheel(file: DistributionFile, repository: Repository) -> bool:
    if not is_any_platform_tag(file.tag):
        return False
    with open_wheel(repository.fetch_wheel(file)) as contents:
        return not has_library_filename(contents.list_names())


def scan_downloaded_wheel(
    package: Package, platform: str, repository: Repository
) -> WheelScan | None:
    """Return the scan of the downloaded wheel of `package`, or None if it is pure or unreadable."""
    file = package.file
    assert file
    try:
        if _is_pure_wheel(file, repository):
            return None
        return repository.wheel_scan_cache.scan_wheel(package.name, file, platform, download=True)
    except InvalidBinaryError:
        return None


def discard_stale_scan(package: Package, platform: str, repository: Repository) -> bool:
    """Delete the cached scan of `package` if its download differs. Return True if it did."""
    file = package.file
    if package.action is PackageAction.KEEP or not (file and file.tag):
        return False
    try:
        return repository.wheel_scan_cache.discard_stale_entries(package.name, file, platform)
    except InvalidBinaryError:
        return False


def has_unplanned_binary_requirements(plan: Plan, repository: Repository) -> bool:
    """Scan the wheels of `plan` that need it. Return True if it has to be resolved again."""
    has_requirements = False
    platform = plan.machine.platform
    for package in plan.changes:
        if discard_stale_scan(package, platform, repository):
            has_requirements = True
        scan = scan_downloaded_wheel(package, platform, repository) if package.needs_scan else None
        if not scan:
            continue
        system_build = Build(glibc=scan.glibc, libstdcxx=scan.libstdcxx)
        compatibility = check_compatibility(
            system_build, plan.machine, wheel_index=repository.wheel_index
        )
        needs_only_system = replace(scan, glibc=None, libstdcxx=None) == WheelScan()
        if package.compatibility or not (needs_only_system and compatibility.is_compatible):
            has_requirements = True
    return has_requirements
