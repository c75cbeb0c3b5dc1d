"""The arguments of a command, as a value that a proposal can change."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from accelpick.config.options import Options
from accelpick.environment.target import Target
from accelpick.machine.arguments import MachineArgument
from accelpick.planning.plan import Plan
from accelpick.value_classes import value_class


@value_class(eq=False)
class CommandRequest:
    """The arguments with which `command` resolves. They are those of the library's functions."""

    command: str
    requirements: Sequence[str]
    machine: MachineArgument
    options: Options
    target: Target | None
    shared: bool = False
    configured_machines: MachineArgument = None  # Those of the settings, which `lock` may use.
    # Set by a change that replaces `command` by `lock`, with this directory as its output.
    lock_directory: str | None = None
    # Set if an offline `pick` has to stand in for `command`, which would need the network.
    is_offline_estimate: bool = False

    @property
    def assumes_indexes(self) -> bool:
        """True if the request is resolved against indexes that must not be contacted."""
        options = self.options
        return bool(
            self.is_offline_estimate or options.assumes_vendor_indexes or options.assumed_indexes
        )


# Resolves a request without changing anything, and returns its plan for each group of machines.
type TrialFunction = Callable[[CommandRequest], Sequence[Plan]]
