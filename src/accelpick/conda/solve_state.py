"""What a conda resolution starts from, besides its request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from accelpick.models.conda_record import CondaRecord
lazy from accelpick.conda.requirements import CondaRequirement


@dataclass(frozen=True)
class CondaSolveState:
    """The existing environment or the lock that is being updated, and earlier findings."""

    installed: Mapping[str, CondaRecord] = field(default_factory=dict)
    # The builds to keep, if they are compatible with the machine and the request.
    preferred_records: Mapping[str, CondaRecord] = field(default_factory=dict)
    fixed_python: str | None = None  # The minor version, or None if the resolver selects it.
    preferred_python: str | None = None  # A minor version to use unless it has no solution.
    constraints: Sequence[CondaRequirement] = ()
    # What an earlier solution showed: the package whose PTX the driver has to compile, and the
    # packages that replace code that the CPU cannot run.
    jit_package: str | None = None
    fallback_names: Sequence[str] = ()
