"""Checking the wheels of a lock whose requirements it does not record.

A lock of format 1 records them only for the catalogue, and any lock may have an unchecked wheel.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import unquote

from packaging.version import Version

from accelpick import limits
from accelpick.compatibility import messages
from accelpick.compatibility.check import Incompatibility, check_compatibility
from accelpick.environment.distributions import InstalledDistribution
from accelpick.errors import Refusal
from accelpick.index.any_platform_wheels import is_any_platform_tag
from accelpick.index.client import Repository
from accelpick.installation.downloaded_scans import discard_stale_scan, scan_downloaded_wheel
from accelpick.installation.plan_providers import PlanProviders
from accelpick.lockfile.compatibility import filter_supported_gpus
from accelpick.lockfile.model import Lock
from accelpick.lockfile.update_command import create_mismatch_error, format_update_command
from accelpick.machine.tags import is_scannable_tag
from accelpick.models.build import Build
from accelpick.models.usage import Usage
from accelpick.models.wheel_scan import WheelScan
from accelpick.planning.plan import Package, PackageAction, Plan
from accelpick.resolution.backend_selection import BackendSelector
from accelpick.resolution.cpu_fallback import is_cpu_fallback_allowed
lazy from accelpick.index.build_systems import get_requirement_name
lazy from accelpick.wheel_index.scanned_builds import create_scanned_build


@dataclass(frozen=True)
class LockScanChecker:
    """Completes `plan`, which is from `lock`, with what is known of each package's binaries."""

    plan: Plan
    lock: Lock
    forced_backends: Sequence[str]
    installed: Mapping[str, InstalledDistribution]
    repository: Repository
    _notes: list[str] = field(default_factory=list, init=False)

    @cached_property
    def providers(self) -> PlanProviders:
        return PlanProviders(self.plan, self.lock, self.installed, self.repository)

    @cached_property
    def selector(self) -> BackendSelector:
        machine = filter_supported_gpus(self.lock.machine_requirements, self.plan.machine)
        return BackendSelector(machine, self.forced_backends, wheel_index=self.lock.wheel_index)

    def apply_known_scans(self) -> Plan:
        """Return the plan with the scans that need no download. Raise Refusal if one fails."""
        return self._create_plan(list(map(self._describe_package, self.plan.packages or ())))

    def scan_downloaded_wheels(self) -> Plan | None:
        """Return the plan with the remaining scans, or None if they add nothing to it."""
        packages = []
        platform = self.plan.machine.platform
        for package in self.plan.packages or ():
            is_stale = discard_stale_scan(package, platform, self.repository)
            is_scanned = self.repository.wheel_index.is_scanned_project(package.name)
            needs_scan = package.needs_scan or (is_stale and is_scanned)
            if needs_scan and (scan := scan_downloaded_wheel(package, platform, self.repository)):
                checked = self._apply_scan(package, scan, is_downloaded=True)
                if checked.compatibility != package.compatibility:
                    package = checked
            packages.append(package)
        return None if packages == self.plan.packages else self._create_plan(packages)

    def _create_plan(self, packages: Sequence[Package]) -> Plan:
        notes = list(dict.fromkeys([*self.plan.notes, *self._notes]))
        return replace(self.plan, packages=packages, notes=notes)

    def _describe_package(self, package: Package) -> Package:
        name, file = package.name, package.file
        if group := self.lock.machine_requirements.find_build_group(name):
            if not group.build.backend:
                return package
            is_on_cpu = group.get_backend_for(self.selector.machine) == "cpu"
            return replace(package, compatibility="cpu" if is_on_cpu else "gpu")
        wheel_index = self.repository.wheel_index
        if not (file and wheel_index.is_scanned_project(name)) or wheel_index.is_ordinary_project(
            name
        ):
            return package
        if not (is_scannable_tag(file.tag) or is_any_platform_tag(file.tag)):
            return package
        records = wheel_index.get_release_records(name)
        scan = records.get_wheel_scan(Version(package.version), file.tag, file.sha256)
        scan_cache = self.repository.wheel_scan_cache
        if scan := scan or scan_cache.find_scan(name, file, self.plan.machine.platform):
            return self._apply_scan(package, scan, is_downloaded=False)
        if is_any_platform_tag(file.tag):  # It is probably pure, so it is not downloaded for this.
            return replace(package, needs_scan=package.action is not PackageAction.KEEP)
        is_large = (file.size or 0) > limits.MAX_ORDINARY_WHEEL_SIZE
        return replace(package, needs_scan=True, compatibility="unchecked" if is_large else None)

    def _apply_scan(self, package: Package, scan: WheelScan, *, is_downloaded: bool) -> Package:
        backends = self.selector.list_usable_backends(package.name)
        build = self._create_build(package, scan, backends)
        uses_gpu = self._check_machine(package, build, uses_gpu=build.backend in backends)
        cpu_build = self._create_build(package, scan, [])
        if failure := self.providers.find_load_failure(
            package, scan, cpu_build, is_downloaded=is_downloaded
        ):
            message = f"the lock has {package.name} {package.version}, which {failure.reason}"
            raise Refusal(message, self._get_lock_hint(), "conflict")
        if uses_gpu and (libraries := self.providers.list_missing_libraries(build)):
            uses_gpu = False
            reason = f"needs {', '.join(libraries)}, which the lock lacks; {self._get_lock_hint()}"
            self._add_cpu_note(package, reason)
        compatibility = None
        if build.backend:
            compatibility = "gpu" if uses_gpu else "cpu"
        return replace(
            package,
            # The exports of its framework may be readable only after the download.
            needs_scan=bool(scan.framework_symbols) and not is_downloaded,
            compatibility=compatibility,
            shared_libraries=build.shared_libraries,
        )

    def _create_build(self, package: Package, scan: WheelScan, backends: Sequence[str]) -> Build:
        version, platform = Version(package.version), self.selector.machine.platform
        build = create_scanned_build(
            package.name, version, platform, scan, backends, wheel_index=self.repository.wheel_index
        )
        assert build
        return build

    def _check_machine(self, package: Package, build: Build, *, uses_gpu: bool) -> bool:
        """Return True if `build` runs on the GPU. Raise Refusal if the machine excludes it."""
        machine, wheel_index = self.selector.machine, self.repository.wheel_index
        usage = Usage.GPU_REQUIRED if uses_gpu else Usage.CPU_ONLY
        result = check_compatibility(build, machine, usage, wheel_index=wheel_index)
        if result.has_gpu_incompatibility and is_cpu_fallback_allowed(
            package.name, wheel_index, is_requested=self._is_requested(package)
        ):
            reason = messages.format_incompatibility(result.primary_incompatibility, machine)
            self._add_cpu_note(package, reason)
            return self._check_machine(package, build, uses_gpu=False)
        # The lock has the package that replaces its code on an older CPU, if that was needed.
        if not (result.is_compatible or build.cpu_fallback_requirement):
            raise self._create_refusal(package, result.primary_incompatibility)
        return uses_gpu

    def _is_requested(self, package: Package) -> bool:
        """Return True if the recorded request has the name of `package`, or its file."""
        assert package.file
        request = self.lock.request
        return any(
            get_requirement_name(line) == package.name or package.file.filename in unquote(line)
            for line in (*request.requirements, *request.expanded_requirements)
        )

    def _add_cpu_note(self, package: Package, reason: str) -> None:
        self._notes.append(
            f"{package.name} {package.version} will run on the CPU only: it {reason}"
        )

    def _get_lock_hint(self) -> str:
        """Return the command that locks again, which applies the scan that is now cached."""
        command = format_update_command(self.lock, self.plan.lock or "")
        return f"`{command}`, run here, locks again with the scan of that wheel"

    def _create_refusal(self, package: Package, incompatibility: Incompatibility) -> Refusal:
        reason = messages.format_incompatibility(incompatibility, self.selector.machine)
        message = f"the lock has {package.name} {package.version}, which {reason}"
        cause = messages.get_incompatibility_cause(incompatibility)
        hints = []
        if incompatibility.concerns_gpu:
            hints.append(f"--backend {package.name}=cpu installs it without using the GPU")
        if str(self.plan.machine) in map(str, self.lock.machines):
            return Refusal(message, "\n".join([self._get_lock_hint(), *hints]), cause)
        return create_mismatch_error(message, cause, self.lock, self.plan.lock or "", hints)
