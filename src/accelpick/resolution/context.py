"""This module defines the configuration that the parts of the resolver share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from accelpick.config.options import Options
from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.resolution.preferences import Preferences
from accelpick.resolution.request import UserRequest
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex

if TYPE_CHECKING:  # A dataclass field would resolve a lazy import.
    from accelpick.index.client import Repository


@value_class(eq=False)
class ResolutionContext:
    """This value is constant during the resolution for one subset of a machine's GPUs."""

    request: UserRequest
    options: Options
    # It has only the GPUs that the solution must support.
    machine: Machine
    markers: MarkerEvaluator
    repository: Repository | None
    environment: InstalledEnvironment
    preferences: Preferences
    wheel_index: WheelIndex
