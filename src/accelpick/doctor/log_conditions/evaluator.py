"""The evaluation of any condition, for a machine, its packages and a message."""

from __future__ import annotations

from collections.abc import Sequence

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.failing_packages import PackageFinder
from accelpick.doctor.log_conditions.cuda_versions import CudaVersionConditions
from accelpick.doctor.log_conditions.gpus import GpuConditions
from accelpick.doctor.log_conditions.locations import LocationConditions
from accelpick.doctor.log_scanner import SignatureMatch


class ConditionEvaluator:
    """This class evaluates conditions for `match`, which is about `failing_packages`."""

    def __init__(
        self,
        context: DiagnosticContext,
        match: SignatureMatch,
        failing_packages: Sequence[str],
        finder: PackageFinder,
    ) -> None:
        self._context = context
        self._predicates = {
            **GpuConditions(context, match, failing_packages).get_predicates(),
            **CudaVersionConditions(context, match).get_predicates(),
            **LocationConditions(context, match, failing_packages, finder).get_predicates(),
        }

    def is_true(self, condition: str) -> bool:
        """Return True if `condition` holds. An unknown condition does not."""
        if condition in self._predicates:
            return self._predicates[condition]()
        return condition in self._get_machine_conditions()

    def _get_machine_conditions(self) -> set[str]:
        context = self._context
        machine = context.effective_machine
        conditions = {
            gpu.vendor for gpu in machine.gpus if not gpu.integrated or gpu.vendor != "intel"
        }
        conditions |= {machine.os, machine.arch}
        if machine.wsl:
            conditions.add("wsl")
        if machine.driver_error:
            conditions.add("broken")
        host = context.interpreter.machine if context.interpreter else None
        if host and host.get_backend_gpus("cuda") and not host.driver_error:
            conditions.add("working")
        return conditions
