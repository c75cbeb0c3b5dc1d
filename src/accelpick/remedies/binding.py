"""Binding a refusal's proposals to the arguments of the refused command.

The resolver knows that a pin or the Python is in the way. Only the request shows which argument
has that pin, or which environment another Python needs.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from pathlib import Path

from packaging.utils import canonicalize_name

from accelpick.config.requirements import parse_input_requirement
from accelpick.environment.target import Interpreter, Target, locate_target_conda_prefix
from accelpick.errors import (
    AccelpickError,
    IndexOptInError,
    InputError,
    NetworkError,
    PythonVersionError,
)
from accelpick.installation.context import get_install_python_hint
from accelpick.machine.arguments import normalize_machine_argument
from accelpick.machine.describe import Description
from accelpick.machine.drivers import get_jetpack_info, normalize_jetpack_version
from accelpick.machine.model import Machine
from accelpick.models.conda_spec import parse_spec_name
from accelpick.prefixes import is_missing_or_empty
from accelpick.remedies.changes import MACHINE_FIELD_BY_KIND
from accelpick.remedies.request import CommandRequest
from accelpick.remedy import Change, ChangeKind, Proposal
from accelpick.resolution.unpinning import relax_requirement
from accelpick.wheel_index.conda_rules import to_conda_name
from accelpick.wheel_index.model import WheelIndex

_LOCK_DIRECTORY = "locks"


@dataclass(frozen=True)
class ProposalBinder:
    """Binds proposals to `request`."""

    request: CommandRequest
    wheel_index: WheelIndex

    def list_proposals(self, error: AccelpickError) -> list[Proposal]:
        """Return the proposals of `error`, without those that the request has no use for."""
        if isinstance(error, NetworkError) and self.request.options.offline:
            return [(Change(ChangeKind.ONLINE),)]
        proposals = []
        for proposal in error.proposals:
            changes = [bound for change in proposal for bound in self._bind_change(change, error)]
            if changes:
                proposals.append(tuple(changes))
        return list(dict.fromkeys(proposals))

    def get_prerequisite(self, changes: Sequence[Change]) -> str | None:
        """Return how to install the Python of the venv that `changes` create, if it is missing."""
        values = {change.kind: change.value for change in changes}
        if ChangeKind.VENV not in values:
            return None
        version = values[ChangeKind.PYTHON]
        if Interpreter.find_version(version, wheel_index=self.wheel_index):
            return None
        return get_install_python_hint(version)

    def _bind_change(self, change: Change, error: AccelpickError) -> Iterator[Change]:
        request = self.request
        match change.kind:
            case ChangeKind.PYTHON:
                assert isinstance(error, PythonVersionError | IndexOptInError)
                is_conda = isinstance(error, PythonVersionError) and error.is_conda
                yield from self._bind_python(error.python_versions, is_conda=is_conda)
            case ChangeKind.UNPIN:
                yield from self._bind_unpin(change)
            case ChangeKind.VENDOR_INDEXES:
                # `lock` without requirements takes --pypi-only from the existing lock.
                options = request.options
                has_request = request.requirements or options.requirement_files or options.editables
                yield replace(change, is_manual=request.command == "lock" and not has_request)
            case ChangeKind.SEPARATE_LOCKS if request.shared:
                yield change  # The output may have room for several locks as it is.
            case ChangeKind.SEPARATE_LOCKS:
                yield replace(change, value=_get_unused_path(_LOCK_DIRECTORY, "new"))
            case ChangeKind.INSTALLER if not self._can_use_wheels():
                return
            case _:
                if change.kind is ChangeKind.JETPACK:
                    yield from self._iter_jetson_gpu_changes()
                yield replace(change, is_manual=change.is_upgrade and not self._has_flag(change))

    def _can_use_wheels(self) -> bool:
        """Return True if the request has no conda target, and only names that are PyPI's too.

        On PyPI, the name of a conda package may belong to an unrelated project.
        """
        request, target = self.request, self.request.target or Target()
        if target.name or target.prefix or request.options.requirement_files:
            return False
        names = (canonicalize_name(parse_spec_name(text)) for text in request.requirements)
        return all(name in self.wheel_index.projects for name in names)

    def _iter_jetson_gpu_changes(self) -> Iterator[Change]:
        """Yield the GPU that --jetpack alone implies, which another JetPack may not imply."""
        item = normalize_machine_argument(self.request.machine)[0]
        if isinstance(item, Machine) or item.gpus or item.file or item.values or not item.jetpack:
            return
        version = normalize_jetpack_version(item.jetpack.lstrip("rR"), wheel_index=self.wheel_index)
        boards = get_jetpack_info(version, wheel_index=self.wheel_index)["gpus"]
        if len(boards) == 1:
            yield Change(ChangeKind.GPU, boards[0])

    def _has_flag(self, change: Change) -> bool:
        """Return True if a flag, and not the probe or a file, gave what `change` upgrades."""
        machines = normalize_machine_argument(
            self.request.configured_machines or self.request.machine
        )
        return all(
            isinstance(item, Description) and getattr(item, MACHINE_FIELD_BY_KIND[change.kind])
            for item in machines
        )

    def _bind_python(self, versions: Sequence[str], *, is_conda: bool) -> Iterator[Change]:
        """Yield the changes for the best of `versions`; for a venv, the best installed one."""
        request, version = self.request, versions[0]
        target = request.target or Target()
        if is_conda:
            for text in request.requirements:
                if re.match(r"python\s*[=<>!~\d]", text):
                    yield Change(ChangeKind.REQUIREMENT, replaces=text)
        if request.command == "install" or (request.command == "pick" and target != Target()):
            if is_conda:
                yield self._get_conda_target(target, version)
            else:
                find_interpreter = partial(Interpreter.find_version, wheel_index=self.wheel_index)
                version = next(filter(find_interpreter, versions), version)
                path = _get_unused_path(target.venv or ".venv", _get_suffix(version))
                yield Change(ChangeKind.VENV, path)
        yield Change(ChangeKind.PYTHON, version)

    def _get_conda_target(self, target: Target, version: str) -> Change:
        suffix = _get_suffix(version)
        if not target.name:
            path = _get_unused_path(target.prefix or target.venv or "env", suffix)
            return Change(ChangeKind.CONDA_PREFIX, path)
        if locate_target_conda_prefix(
            Target(name=target.name), wheel_index=self.wheel_index
        ).exists:
            return Change(ChangeKind.CONDA_NAME, f"{target.name}-{suffix}")
        return Change(ChangeKind.CONDA_NAME, target.name)

    def _bind_unpin(self, change: Change) -> Iterator[Change]:
        """Yield the relaxed arguments on the project of `change`, or else a manual change."""
        replacements = [
            Change(ChangeKind.REQUIREMENT, relaxed, replaces=text)
            for text in self.request.requirements
            if (relaxed := self._remove_restriction(text, change.value)) not in (None, text)
        ]
        yield from replacements or [replace(change, is_manual=True)]

    def _remove_restriction(self, text: str, name: str) -> str | None:
        """Return the requirement `text` with one restriction less, if it has one on `name`."""
        try:
            requirement = parse_input_requirement(text)
        except InputError:  # It is a match spec of conda's.
            channel, separator, spec = text.rpartition("::")
            spec_name = parse_spec_name(spec)
            return channel + separator + spec_name if spec_name.lower() == name else None
        if requirement.url or not requirement.name:
            return None
        relaxed = relax_requirement(requirement, self.wheel_index)
        names = [requirement.name, relaxed.name or ""]
        names += [to_conda_name(other, wheel_index=self.wheel_index) for other in names]
        if relaxed == requirement or canonicalize_name(name) not in map(canonicalize_name, names):
            return None
        return relaxed.to_string()


def _get_suffix(python_version: str) -> str:
    return f"py{python_version.replace('.', '')}"


def _get_unused_path(path: str, suffix: str) -> str:
    """Return `path` if it is missing or empty, and else such a sibling that has `suffix`."""
    stem = f"{os.path.normpath(path)}-{suffix}"
    paths = chain([path, stem], (f"{stem}-{number}" for number in count(2)))
    return next(text for text in paths if is_missing_or_empty(Path(text).expanduser()))
