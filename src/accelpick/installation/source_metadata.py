"""Reading a source tree's metadata under the plan's Python, without downloading a framework."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

from accelpick.environment.target import Interpreter
from accelpick.errors import InstallerError
from accelpick.index import build_systems
from accelpick.index.client import DynamicRequirements, MetadataRequest, PythonUnavailableError
from accelpick.index.declared_metadata import (
    has_declared_requirements,
    read_declared_metadata,
    read_literal_metadata,
)
from accelpick.index.metadata import read_static_metadata
from accelpick.installation.wheel_builder import FrameworkRequiredError, WheelBuilder
from accelpick.models.release import DistributionMetadata
from accelpick.wheel_index.model import WheelIndex

log = logging.getLogger("accelpick")


class SourceMetadataReader:
    """Selects the cheapest reliable source of the metadata of each source tree."""

    def __init__(
        self, wheel_builder: WheelBuilder, wheel_index: WheelIndex, *, is_trial: bool = False
    ) -> None:
        """With `is_trial`, no sdist's code is run, because the user has not asked for it."""
        self._is_trial = is_trial
        self._wheel_builder = wheel_builder
        self._wheel_index = wheel_index
        self._interpreters: dict[str, Interpreter | None] = {}

    def read_metadata(self, request: MetadataRequest) -> DistributionMetadata:
        """Return the metadata for `request`. It requires any framework that the build needs."""
        requirements = build_systems.list_build_requirements(request.tree, self._wheel_index)
        metadata = read_static_metadata(request.tree, sdist=request.is_sdist)
        if not metadata:
            if self._is_trial and request.is_sdist:
                raise InstallerError(f"{request.tree.name} is not built only to verify a hint")
            try:
                self._require_cheap_backend(requirements)
                metadata = self._read_dynamic_metadata(request)
            except FrameworkRequiredError as error:
                metadata = self._read_without_download(request, error.names)
                declared_names = set(map(build_systems.get_requirement_name, requirements))
                requirements += [name for name in error.names if name not in declared_names]
        return build_systems.add_framework_requirements(metadata, requirements, self._wheel_index)

    def read_dynamic_requirements(
        self, request: MetadataRequest, pins: Mapping[str, str], platform: str, editable: bool
    ) -> DynamicRequirements | None:
        """Return what the build backend requests for `platform`, or None if it cannot run here."""
        if self._is_trial and request.is_sdist:
            return None
        declared = build_systems.list_build_requirements(request.tree, self._wheel_index)
        wheel_builder = self._find_wheel_builder(request.python) or self._wheel_builder
        host = wheel_builder.interpreter.machine
        is_same_environment = (host.platform, host.python) == (platform, request.python)
        try:
            self._require_cheap_backend(declared)
            requirements = wheel_builder.list_dynamic_requirements(
                request, pins if is_same_environment else {}, editable=editable
            )
        except FrameworkRequiredError:
            return None
        except InstallerError as error:
            outcome = "so only the build requirements that it declares are locked"
            log.warning("%s, %s", error.message.partition("\n")[0].rstrip(":"), outcome)
            return None
        if is_same_environment:
            return requirements
        return DynamicRequirements((), [*requirements.required, *requirements.optional])

    def _require_cheap_backend(self, build_requirements: Sequence[str]) -> None:
        names = [
            name
            for name in map(build_systems.get_requirement_name, build_requirements)
            if build_systems.is_expensive_build_requirement(name, self._wheel_index)
        ]
        if names:
            raise FrameworkRequiredError(names)

    def _find_wheel_builder(self, python: str | None) -> WheelBuilder | None:
        """Return a builder whose interpreter has the version `python`, if this host has one."""
        host = self._wheel_builder.interpreter
        if python in (None, host.machine.python):
            return self._wheel_builder
        if python not in self._interpreters:
            self._interpreters[python] = Interpreter.find_version(
                python, host, wheel_index=self._wheel_index
            )
        interpreter = self._interpreters[python]
        return self._wheel_builder.with_interpreter(interpreter) if interpreter else None

    def _read_dynamic_metadata(self, request: MetadataRequest) -> DistributionMetadata:
        """Run the build backend under the plan's Python, or else use the closest substitute."""
        tree = request.tree
        python = request.python or self._wheel_builder.planned_python
        if wheel_builder := self._find_wheel_builder(python):
            return wheel_builder.build_metadata(request)
        if not request.allows_other_python:
            raise PythonUnavailableError
        reason = f"Python {python} is not installed"
        declared = read_declared_metadata(tree) if request.is_sdist else None
        if declared and has_declared_requirements(tree, declared):
            log.warning("%s, so the requirements of %s are those that it lists", reason, tree.name)
            return declared
        host_python = self._wheel_builder.interpreter.machine.python
        fallback = f"{reason}, so the build backend of {tree.name} runs under Python {host_python}"
        log.warning("%s", fallback)
        try:
            return self._wheel_builder.build_metadata(request)
        except InstallerError as error:
            hint = f"{fallback}; `uv python install {python}` installs it"
            raise error.with_message(error.message, f"{error.hint or ''}\n{hint}".strip()) from None

    def _read_without_download(
        self, request: MetadataRequest, names: Sequence[str]
    ) -> DistributionMetadata:
        """Return the metadata of a tree whose build backend requires the GPU packages `names`."""
        tree = request.tree
        declared = read_declared_metadata(tree) if request.is_sdist else None
        if metadata := declared or read_literal_metadata(tree):
            return metadata
        python = request.python or self._wheel_builder.planned_python
        wheel_builder = self._find_wheel_builder(python) or self._wheel_builder
        try:
            return wheel_builder.build_metadata(request, names)
        except FrameworkRequiredError as error:
            needed = " and ".join(error.names)
            raise InstallerError(
                f"reading the metadata of {tree.name} requires {needed}, "
                "which only a real install downloads",
                f"install {needed} first, or declare the project's version and dependencies "
                "in the [project] table of its pyproject.toml",
            ) from None
