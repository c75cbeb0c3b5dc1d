"""This module resolves for many machines. They share results, and versions where they can."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from packaging.version import Version

from accelpick.config.inputs import Inputs
from accelpick.errors import Refusal
from accelpick.machine.drivers import get_native_cuda_version
from accelpick.machine.model import Machine
from accelpick.machine.shared import add_machine_to_refusal
from accelpick.models.release import parse_specifier
from accelpick.resolution.model import Candidate, ProjectRequirement
from accelpick.resolution.preferences import Pin, Preferences
from accelpick.resolution.resolver import resolve_input
from accelpick.resolution.resolver_input import ResolverInput
from accelpick.resolution.result import ResolutionResult
from accelpick.strings import parse_version_tuple
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.resolution.python_selection import explain_refusal
lazy from accelpick.resolution.result_reuse import ResultReuseChecker

if TYPE_CHECKING:  # A dataclass field would resolve a lazy import.
    from accelpick.index.client import Repository

Pins = Mapping[str, Pin]
# Downgrading one package can downgrade another, so alignment is repeated. The groups are valid
# after every round, so reaching this limit is not an error.
MAX_ALIGNMENT_ROUNDS = 6


@value_class(eq=False)
class MachineGroup:
    """This value holds the machines that share one result."""

    result: ResolutionResult
    machines: list[Machine]
    # The pins of the existing lock of these machines.
    locked_pins: Pins

    @cached_property
    def reuse_checker(self) -> ResultReuseChecker:
        return ResultReuseChecker(self.result)

    @property
    def candidates(self) -> Mapping[str, Candidate]:
        return self.result.solution.candidates


def resolve_for_machines(
    inputs: Inputs,
    machines: Sequence[Machine],
    repository: Repository,
    get_locked_pins: Callable[[Machine], Pins],
) -> list[MachineGroup]:
    """Return `machines` in groups, each with a result for `inputs`.

    `get_locked_pins` must return the same object for all the machines that share a lock.
    """
    resolver = _GroupResolver(inputs, repository, has_several_machines=len(machines) > 1)
    groups = resolver.resolve_groups(machines, get_locked_pins, {})
    tried_pins: list[Pins] = []
    for _ in range(MAX_ALIGNMENT_ROUNDS):
        common_pins = dict(_iter_common_pins(groups))
        if not common_pins or common_pins in tried_pins:
            break
        tried_pins.append(common_pins)
        groups = [new for group in groups for new in resolver.apply_common_pins(group, common_pins)]
    return groups


@value_class
class _GroupResolver:
    """This class resolves `inputs` once for each group of machines."""

    inputs: Inputs
    repository: Repository
    # Whether a refusal must say which machine it is for.
    has_several_machines: bool

    def resolve_groups(
        self,
        machines: Sequence[Machine],
        get_locked_pins: Callable[[Machine], Pins],
        default_pins: Pins,
    ) -> list[MachineGroup]:
        """Return the groups of `machines`. Locked pins take precedence over `default_pins`."""
        groups: list[MachineGroup] = []
        get_sort_key = partial(_get_capability_key, wheel_index=self.repository.wheel_index)
        # The most capable machine excludes the fewest candidates, so its result is reused most.
        for machine in sorted(machines, key=get_sort_key, reverse=True):
            locked_pins = get_locked_pins(machine)
            for group in groups:
                if group.locked_pins is locked_pins and group.reuse_checker.can_reuse_for(machine):
                    group.machines.append(machine)
                    break
            else:
                result = self._resolve_machine(machine, {**default_pins, **locked_pins})
                groups.append(MachineGroup(result, [machine], locked_pins))
        return groups

    def apply_common_pins(self, group: MachineGroup, common_pins: Pins) -> list[MachineGroup]:
        """Return the machines of `group`, resolved again to use `common_pins` if they can."""
        if all(
            pin.matches_candidate(group.candidates[name])
            for name, pin in common_pins.items()
            if _can_change_version(group, name)
        ):
            return [group]
        current_pins = {name: Pin.from_candidate(c) for name, c in group.candidates.items()}
        aligned_groups = self.resolve_groups(
            group.machines, lambda _: group.locked_pins, {**current_pins, **common_pins}
        )
        # Common versions never justify changing a framework.
        framework_pins = _get_framework_pins(group)
        if all(_get_framework_pins(aligned) == framework_pins for aligned in aligned_groups):
            return aligned_groups
        return [group]

    def _resolve_machine(self, machine: Machine, pins: Pins) -> ResolutionResult:
        preferences = Preferences(pins, avoid_build_env=True)

        def resolve(target: Machine) -> ResolutionResult:
            return resolve_input(
                ResolverInput(
                    self.inputs,
                    target,
                    self.repository,
                    preferences=preferences,
                    wheel_index=self.repository.wheel_index,
                )
            )

        try:
            return resolve(machine)
        except Refusal as error:
            refusal = explain_refusal(error, machine, resolve)
            if self.has_several_machines:
                refusal = add_machine_to_refusal(machine, refusal)
            raise refusal from None


def _get_capability_key(machine: Machine, wheel_index: WheelIndex) -> tuple[object, ...]:
    """Return a key that is higher for a newer OS or libc, then driver, then Python."""
    system_version = parse_version_tuple(machine.os_version or (machine.libc or "0").split()[-1])
    python_version = parse_version_tuple(machine.python_version)
    native_cuda = get_native_cuda_version(machine, wheel_index=wheel_index)
    return system_version, native_cuda, python_version, machine.name


def _get_framework_pins(group: MachineGroup) -> dict[str, Pin]:
    return {
        name: Pin.from_candidate(candidate)
        for name, candidate in group.candidates.items()
        if group.result.wheel_index.get_project_role(name) == "framework"
    }


def _can_change_version(group: MachineGroup, name: str) -> bool:
    """Return True if `group` has `name`, at a version that its existing lock does not pin."""
    candidate, pin = group.candidates.get(name), group.locked_pins.get(name)
    return bool(candidate and not (pin and pin.matches_candidate(candidate)))


def find_version_differences(groups: Sequence[MachineGroup]) -> dict[str, list[MachineGroup]]:
    """Return each hardware-independent package that has several versions, with its groups."""
    groups_by_name: dict[str, list[MachineGroup]] = {}
    for group in groups:
        wheel_index = group.result.wheel_index
        for name, candidate in group.candidates.items():
            if wheel_index.get_project_role(name) or wheel_index.is_variant_dependency(name):
                continue
            if candidate.scan and candidate.scan.is_accelerator_package:
                continue
            if not (candidate.index or candidate.direct):
                groups_by_name.setdefault(name, []).append(group)
    return {
        name: package_groups
        for name, package_groups in sorted(groups_by_name.items())
        if len({group.candidates[name].version for group in package_groups}) > 1
    }


def _iter_common_pins(groups: Sequence[MachineGroup]) -> Iterator[tuple[str, Pin]]:
    """Yield, for each package whose versions differ, the newest that all its groups allow."""
    for name, package_groups in find_version_differences(groups).items():
        oldest = min(group.candidates[name].version for group in package_groups)
        common_versions = set.intersection(
            *(_get_allowed_versions(group, name, oldest) for group in package_groups)
        )
        locked_versions = {
            group.candidates[name].version
            for group in package_groups
            if not _can_change_version(group, name)
        }
        if locked_versions:
            common_versions &= locked_versions
        if common_versions:
            yield name, Pin(max(common_versions), from_source=True)


def _get_allowed_versions(group: MachineGroup, name: str, maximum: Version) -> set[Version]:
    """Return the versions of `name`, up to `maximum`, that `group` can use without a new build.

    A version range of a dependant without rules is ignored, because that may be aligned too.
    """
    wheel_index = group.result.wheel_index
    requirements = [ProjectRequirement(name, parse_specifier(f"<={maximum.public}"))]
    for requirement, parent in group.result.solution.list_requirements(name):
        if not parent or wheel_index.get_project_role(parent.name) or requirement.is_pin:
            requirements.append(requirement)
    allows_source = group.candidates[name].from_source
    return {
        candidate.version
        for candidate in group.result.finder.iter_matches(name, requirements)
        if allows_source or not candidate.from_source
    }
