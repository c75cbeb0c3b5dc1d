"""Checking the wheels that have been built from source, before they are installed.

A build can compile for another GPU, or download a binary that is for another machine.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from accelpick.compatibility import messages
from accelpick.compatibility.check import CompatibilityResult, check_compatibility
from accelpick.errors import Refusal
from accelpick.index.build_systems import get_requirement_name
from accelpick.installation.built_scans import BuiltWheelScan, BuiltWheelScanner
from accelpick.installation.plan_providers import LoadFailure, PlanProviders
from accelpick.installation.system_libraries import add_system_library_notes
from accelpick.installation.wheel_plan import WheelPlan
from accelpick.models.build import Build
from accelpick.models.usage import Usage
from accelpick.planning.notes import iter_gpu_notes, list_variable_notes
from accelpick.planning.plan import Package, Plan
from accelpick.resolution.backend_selection import BackendSelector, iter_gpu_subsets
from accelpick.resolution.cpu_fallback import is_cpu_fallback_allowed


class BuiltWheelChecker:
    """Checks the wheels that have been built for `wheel_plan` against its machine and packages."""

    def __init__(self, wheel_plan: WheelPlan) -> None:
        self._wheel_plan = wheel_plan
        self._plan = plan = wheel_plan.plan
        self._repository = wheel_plan.session.repository
        self._wheel_index = self._repository.wheel_index
        self._python = wheel_plan.environment.interpreter.executable
        lock = wheel_plan.lock
        backends = [*(lock.request.backends if lock else ()), *wheel_plan.forced_backends]
        self._selector = BackendSelector(plan.machine, backends, wheel_index=self._wheel_index)
        paths = wheel_plan.session.wheel_builder.get_built_wheels(plan)
        self._providers = PlanProviders(plan, lock, wheel_plan.installed, self._repository, paths)
        scanner = BuiltWheelScanner(
            self._repository, plan.machine.platform, self._python, self._providers.versions
        )
        self._wheels = [
            wheel
            for package in plan.changes
            if package.name in paths and (wheel := scanner.scan_wheel(package, paths[package.name]))
        ]
        self._notes: list[str] = []
        self._env: dict[str, str] = {}

    def record_missing_requirements(self) -> bool:
        """Record what the binaries need and the plan lacks. Return True if any of that is new."""
        wheel_builder = self._wheel_plan.session.wheel_builder
        has_new_requirement = False
        for wheel in self._wheels:
            lines = self._providers.list_missing_libraries(self._select_build(wheel)[0])
            if failure := self._find_load_failure(wheel):
                lines += failure.requirements
            has_new_requirement |= wheel_builder.add_built_requirements(wheel.package, lines)
        return has_new_requirement

    def check_wheels(self) -> Plan | None:
        """Return the plan with the scans, or None if they add nothing. A failure is a Refusal."""
        checked = {wheel.package.name: self._check_wheel(wheel) for wheel in self._wheels}
        plan = self._plan
        packages = [checked.get(package.name, package) for package in plan.packages or ()]
        plan = replace(plan, packages=packages, env={**self._env, **plan.env})
        libraries = {item.name: () for item in packages} | {
            name: package.shared_libraries for name, package in checked.items()
        }
        plan = add_system_library_notes(
            plan, self._python, libraries, wheel_index=self._wheel_index
        )
        notes = [*plan.notes, *self._notes, *list_variable_notes(self._env)]
        if packages == self._plan.packages and set(notes) <= set(self._plan.notes):
            return None
        return replace(plan, notes=list(dict.fromkeys(notes)))

    def _create_build(self, wheel: BuiltWheelScan, backends: Sequence[str]) -> Build:
        return wheel.create_build(self._plan.machine.platform, backends, self._wheel_index)

    def _find_load_failure(self, wheel: BuiltWheelScan) -> LoadFailure | None:
        cpu_build = self._create_build(wheel, [])
        package, planner = wheel.package, self._wheel_plan.planner
        failure = self._providers.find_load_failure(
            package, wheel.scan, cpu_build, is_downloaded=True
        )
        if failure and failure.requirements and planner:
            # As for a downloaded wheel, the user provides what a setting such as no-deps omits.
            modifiers = planner.inputs.options.sources.modifiers
            names = map(get_requirement_name, failure.requirements)
            if all(modifiers.is_excluded(name, package.name, package.version) for name in names):
                return None
        return failure

    def _select_build(self, wheel: BuiltWheelScan) -> tuple[Build, bool]:
        """Return the build of `wheel`, and whether it runs on the GPU, or raise Refusal."""
        package, machine = wheel.package, self._plan.machine
        cpu_build = self._create_build(wheel, [])
        result = check_compatibility(
            cpu_build, machine, Usage.CPU_ONLY, wheel_index=self._wheel_index
        )
        if not result.is_compatible:
            self._reject_build(package, result)
        backends = self._selector.list_usable_backends(package.name)
        build = self._create_build(wheel, backends)
        if package.compatibility == "cpu" or build.backend not in backends:
            return cpu_build, False
        if build.has_unknown_targets or not (gpu_result := self._find_gpu_failure(build)):
            return build, True
        if not self._allows_cpu_fallback(package):
            self._reject_build(package, gpu_result)
        reason = messages.format_incompatibility(gpu_result.primary_incompatibility, machine)
        self._add_cpu_note(package, reason)
        return cpu_build, False

    def _find_gpu_failure(self, build: Build) -> CompatibilityResult | None:
        """Return the result for all GPUs, unless `build` runs on them or on the most capable."""
        failure = None
        for subset in iter_gpu_subsets(self._plan.machine):
            result = check_compatibility(build, subset, wheel_index=self._wheel_index)
            if result.is_compatible:
                self._env |= result.env
                if failure:
                    self._notes += iter_gpu_notes(self._plan.machine, subset, {build.backend})
                return None
            failure = failure or result
        return failure

    def _allows_cpu_fallback(self, package: Package) -> bool:
        lock, planner = self._wheel_plan.lock, self._wheel_plan.planner
        names = [item.name for item in planner.inputs.requirements] if planner else []
        if lock:
            lines = (*lock.request.requirements, *lock.request.expanded_requirements)
            names += map(get_requirement_name, lines)
        is_requested = bool(package.direct) or package.name in names
        return self._wheel_index.is_scanned_project(package.name) and is_cpu_fallback_allowed(
            package.name, self._wheel_index, is_requested=is_requested
        )

    def _check_wheel(self, wheel: BuiltWheelScan) -> Package:
        package = wheel.package
        build, uses_gpu = self._select_build(wheel)
        if failure := self._find_load_failure(wheel):
            hint = "make it compile here, against the packages of this environment"
            if failure.requirements:
                hint = self._format_addition_hint(failure.requirements)
            raise _create_refusal(package, failure.reason, hint, "conflict")
        if libraries := self._providers.list_missing_libraries(build):
            uses_gpu = False
            hint = self._format_addition_hint(libraries)
            self._add_cpu_note(package, f"loads libraries that are missing; {hint}")
        if build.backend and not build.has_unknown_targets:
            package = replace(package, compatibility="gpu" if uses_gpu else "cpu")
        if filenames := set(build.shared_libraries) - set(package.shared_libraries):
            libraries = sorted([*package.shared_libraries, *filenames])
            package = replace(package, shared_libraries=tuple(libraries))
        return package

    def _format_addition_hint(self, lines: Sequence[str]) -> str:
        hint = f"add {' and '.join(lines)} to the requirements"
        return f"{hint}, and lock again" if self._wheel_plan.lock else hint

    def _add_cpu_note(self, package: Package, reason: str) -> None:
        self._notes.append(
            f"{package.name} {package.version} will run on the CPU only: its built wheel {reason}"
        )

    def _reject_build(self, package: Package, result: CompatibilityResult) -> NoReturn:
        incompatibility = result.primary_incompatibility
        reason = messages.format_incompatibility(incompatibility, self._plan.machine)
        hint = "make it compile for this machine; its documentation names the variables for that"
        if incompatibility.concerns_gpu and self._wheel_index.is_scanned_project(package.name):
            hint += f"\n--backend {package.name}=cpu installs it without using the GPU"
        cause = messages.get_incompatibility_cause(incompatibility)
        raise _create_refusal(package, reason, hint, cause)


def _create_refusal(package: Package, reason: str, hint: str, cause: str) -> Refusal:
    headline = f"{package.name} {package.version} was built from source, and does not run here"
    return Refusal(f"{headline}\nIts wheel {reason}.", hint, cause)
