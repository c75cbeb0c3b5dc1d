"""Inspecting selections, with the index sessions that they share."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from accelpick.checking.evidence import EvidenceCollector
from accelpick.checking.faults import SelectionContext
from accelpick.checking.package_files import PackageLocator
from accelpick.checking.selection import Selection
from accelpick.config.inputs import Inputs, build_configured_inputs
from accelpick.config.options import Options, Sources
from accelpick.config.requirements_file import RequirementCollector
from accelpick.environment.target import TargetEnvironment
from accelpick.installation.session import Session
from accelpick.machine.model import Machine


class SelectionInspector:
    """Inspects selections under `options`. Its sessions are closed with `exit_stack`."""

    def __init__(
        self, options: Options, environment: TargetEnvironment, exit_stack: ExitStack
    ) -> None:
        self.options = options
        self.environment = environment
        self.wheel_index = environment.interpreter.wheel_index
        self._exit_stack = exit_stack
        self._sessions: dict[str, tuple[Inputs, Session]] = {}

    def open_session(
        self, sources: Sources, *, skips_vendors: bool = False
    ) -> tuple[Inputs, Session]:
        """Return the settings and the session for a file that has the index options `sources`.

        With `skips_vendors`, or under --pypi-only, the vendors' indexes among them are omitted.
        """
        skips_vendors = skips_vendors or self.options.pypi_only
        key = repr((sources, skips_vendors))
        if key not in self._sessions:
            inputs = build_configured_inputs(
                RequirementCollector(sources=sources),
                replace(self.options, retarget=skips_vendors),
                self.environment.prefix,
                wheel_index=self.wheel_index,
            )
            inputs = replace(inputs, options=replace(inputs.options, retarget=False))
            interpreter = self.environment.interpreter
            session = Session(inputs.options, interpreter, wheel_index=self.wheel_index)
            self._sessions[key] = inputs, self._exit_stack.enter_context(session)
        return self._sessions[key]

    def create_locator(self, selection: Selection, machine: Machine) -> PackageLocator:
        inputs, session = self.open_session(selection.sources)
        return PackageLocator(selection, machine, session.repository, inputs.options)

    def inspect_selection(
        self, selection: Selection, machine: Machine, backends: Sequence[str] = ()
    ) -> SelectionContext:
        """Return the context of `selection` on `machine`. `backends` precede those of the flags."""
        locator = self.create_locator(selection, machine)
        repository = self.open_session(selection.sources)[1].repository
        collector = EvidenceCollector(locator.complete_selection(), machine, locator, repository)
        backends = [*backends, *self.options.backends]
        return SelectionContext(collector.collect_evidence(), machine, backends, self.wheel_index)
