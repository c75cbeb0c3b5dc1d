"""Requirements files and pylock.toml, from any tool."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from packaging.specifiers import SpecifierSet

from accelpick.checking.formats import common
from accelpick.checking.formats.requirements_editor import RequirementsEditor
from accelpick.checking.package_files import get_pinned_version
from accelpick.checking.selection import (
    DeclaredRequirement,
    PinChange,
    PythonPin,
    Selection,
    SelectionRequest,
)
from accelpick.config.options import Options
from accelpick.config.pylock_file import parse_pylock_argument
from accelpick.config.pylock_selection import select_pylock_packages
from accelpick.config.requirements import InputRequirement
from accelpick.config.requirements_file import RequirementCollector
from accelpick.errors import InputError, Refusal
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.redaction import redact_for_command
from accelpick.resolution.pylock_checks import require_locked_environment
from accelpick.urls import get_local_path
lazy from accelpick.checking.formats.uv_lock import UvLock
lazy from accelpick.config.inputs import Inputs
lazy from accelpick.input_files import read_toml

_COMMAND_PATTERN = re.compile(r"^#\s+((?:pip-compile|uv pip compile|uv export)\b.*)", re.MULTILINE)
_PYTHON_PATTERN = re.compile(
    r"^#.*(?:pip-compile with [Pp]ython |--python-version[ =]|uv .* (?:--python|-p)[ =])(3\.\d+)",
    re.MULTILINE,
)
_UV_PLATFORM_BY_OS = {"macos": "apple-darwin", "windows": "pc-windows-msvc"}


class RequirementsFile:
    """The requirements or the pylock.toml at `path`, whose content is `text`."""

    def __init__(self, path: Path, text: str, options: Options) -> None:
        self.path = path
        self._options = options
        self._is_pylock = bool(parse_pylock_argument(str(path)))
        self._collector = RequirementCollector(options=options)
        self._collector.read_file(str(path))
        requirements = self._collector.requirements
        if not (requirements or self._is_pylock):
            raise InputError(f"{path} has no requirements")
        origin = requirements[0].pylock if requirements else None
        self.requires_python: Sequence[SpecifierSet] = ()
        if origin and origin.requires_python:
            self.requires_python = [origin.requires_python]
        match = _PYTHON_PATTERN.search(text)
        self.python_pin = PythonPin(match[1], f"the header of {path}") if match else None
        self._command: list[str] = []  # The one that generated the file, if its header has it.
        if match := _COMMAND_PATTERN.search(text):
            with suppress(ValueError):
                self._command = shlex.split(match[1].replace("\\", "/"))

    def list_selections(self, machine: Machine, request: SelectionRequest) -> list[Selection]:
        collector = replace(self._collector)
        notes = []
        if self._is_pylock and collector.requirements:
            select_pylock_packages(collector, Options(extras=request.extras, groups=request.groups))
            require_locked_environment(Inputs(collector.requirements, (), self._options), machine)
            origin = collector.requirements[0].pylock
            if origin and not request.extras:
                notes = common.list_unselected_notes("extras", origin.extras, "--extra")
        markers = MarkerEvaluator(machine)
        sources = self._read_source_files()
        pending = [item for item in collector.requirements if not self._is_own_project(item)]
        constraints = [*collector.constraints, *sources.constraints]
        selection = Selection(
            {},
            declared=[
                DeclaredRequirement(item)
                for item in sources.requirements
                if item.name and markers.evaluate_marker(item.marker)
            ],
            constraints=[item for item in constraints if markers.evaluate_marker(item.marker)],
            sources=collector.sources,
            pending=[item for item in pending if markers.evaluate_marker(item.marker)],
            notes=notes,
        )
        if project := self._read_exported_lock():
            exported = project.list_selections(machine, self._get_export_request())[0]
            selection = replace(
                selection,
                declared=exported.declared,
                section=exported.section,
                constraints=[*selection.constraints, *exported.constraints],
                sources=replace(selection.sources, modifiers=exported.sources.modifiers),
            )
        return [selection]

    def _get_flag_values(self, *flags: str) -> list[str]:
        """Return the values of `flags` in the command that generated the file."""
        words = [part for word in self._command for part in word.split("=", 1)]
        return [value for flag, value in pairwise(words) if flag in flags]

    def _get_export_request(self) -> SelectionRequest:
        extras = ["*"] if "--all-extras" in self._command else self._get_flag_values("--extra")
        groups = self._get_flag_values("--group", "--only-group")
        return SelectionRequest(extras, ["*"] if "--all-groups" in self._command else groups)

    def _read_exported_lock(self) -> UvLock | None:
        """Return the uv.lock that the file was exported from, if it is here."""
        path = self.path.with_name("uv.lock")
        if self._command[:2] == ["uv", "export"] and path.is_file():
            return UvLock(path, read_toml(path))
        return None

    def _find_source_files(self) -> tuple[Path, list[Path]]:
        """Return the directory in which the file was compiled, and the inputs that are there."""
        arguments = [
            word
            for previous, word in pairwise(self._command)
            if word.endswith((".in", ".txt")) and not re.fullmatch(r"-[oc]|--(o|con|b).*", previous)
        ]
        if self._command[:1] == ["pip-compile"] and not any(a[0] != "-" for a in arguments):
            arguments = ["requirements.in"]
        for directory in (Path(), self.path.parent, self.path.parent.parent):
            paths = [directory / argument for argument in arguments if argument[0] != "-"]
            if paths and all(path.is_file() for path in paths):
                return directory, paths
        return Path(), []

    def _read_source_files(self) -> RequirementCollector:
        """Return the requirements that the file was compiled from, if they are here."""
        collector = RequirementCollector(options=self._options)
        for path in self._find_source_files()[1]:
            collector.read_file(str(path))
        return collector

    def _is_own_project(self, requirement: InputRequirement) -> bool:
        """Return True for the project that the file was generated from, with its dependencies."""
        path = get_local_path(requirement.url or "")
        directories = (Path.cwd().resolve(), self.path.parent.resolve())
        return bool(path and (self._command or self._is_pylock) and path.resolve() in directories)

    def format_python_commands(self, version: str) -> list[str]:
        return []

    def format_commands(
        self, selection: Selection, changes: Sequence[PinChange], machine: Machine
    ) -> list[str]:
        command = list(map(redact_for_command, self._command))
        has_output = bool(self._get_flag_values("-o", "--output-file"))
        if project := self._read_exported_lock():
            export = command if has_output else [*command, "-o", self.path.name]
            export[1:1] = common.list_directory_flags("--directory", self.path)
            commands = project.format_commands(selection, changes, machine)
            return [*commands, common.format_command(*export)]
        directory, paths = self._find_source_files()
        if paths:
            editor = RequirementsEditor(self._read_source_files(), changes, machine)
            commands = editor.format_commands(paths[0])
            if not commands:
                return []
        elif self._is_handwritten(selection):
            return RequirementsEditor(self._collector, changes, machine).format_commands(self.path)
        else:
            return [self._format_recompilation(selection, changes, machine)]
        if self.python_pin and self.python_pin.version != machine.python_minor:
            raise Refusal(f"{self.path} is compiled for Python {self.python_pin.version}")
        if not has_output:
            command += ["-o", os.path.relpath(self.path, directory)]
        line = common.format_command(*command)
        if directory.resolve() != Path.cwd().resolve():
            line = f"({common.format_command('cd', str(directory))} && {line})"
        return [*commands, line]

    def _is_handwritten(self, selection: Selection) -> bool:
        """Return True if the file includes others or lacks some pins, unlike a generated one."""
        if self._is_pylock or self._collector.has_hash_options:
            return False
        pinned_names = {item.name for item in selection.pending if get_pinned_version(item)}
        index_names = {name for name, package in selection.packages.items() if not package.url}
        return len(self._collector.requirement_files) > 1 or not index_names <= pinned_names

    def _format_recompilation(
        self, selection: Selection, changes: Sequence[PinChange], machine: Machine
    ) -> str:
        """Return a command that compiles the file from its own top-level packages and `changes`.

        uv keeps the other pins of its output file, and drops the packages that nothing needs.
        """
        if self._collector.requirement_files[1:]:
            raise Refusal(f"{self.path} includes other files, so change the pins by hand")
        editor = RequirementsEditor(self._collector, changes, machine)
        dependency_names = selection.dependency_names - {change.name for change in changes}
        roots = [
            _format_root(requirement)
            for requirement in editor.list_edited_requirements()
            if requirement.name not in dependency_names
        ]
        arguments = ["uv", "pip", "compile", "-", "-q", "-o", str(self.path)]
        arguments += ["--python-version", machine.python_minor]
        if any(requirement.marker for requirement in self._collector.requirements):
            arguments.append("--universal")
        else:
            arguments += ["--python-platform", _get_uv_platform(machine)]
        if self._collector.has_hash_options:
            arguments.append("--generate-hashes")
        sources = selection.sources
        index_flags = [("--index-url", sources.index_url)] if sources.index_url else []
        index_flags += [("--extra-index-url", url) for url in sources.extra_index_urls]
        index_flags += [("--find-links", url) for url in sources.find_links]
        for flag, url in index_flags:
            arguments += [flag, redact_for_command(url)]
        if index_flags:
            arguments += ["--emit-index-url", "--emit-find-links"]
        lines = [*editor.list_added_lines(), *roots]
        return f"{common.format_line_output(lines)} | {common.format_command(*arguments)}"


def _format_root(requirement: InputRequirement) -> str:
    text = requirement.to_string(redact_for_command)
    return f"-e {text}" if requirement.is_editable else text


def _get_uv_platform(machine: Machine) -> str:
    """Return the value of uv's --python-platform for `machine`."""
    system = _UV_PLATFORM_BY_OS.get(machine.os, "unknown-linux-musl")
    if machine.glibc:
        # uv names glibc 2.17, 2.28, and each from 2.31 to 2.40.
        minor = max(n for n in (17, 28, *range(31, 41)) if n <= max(machine.glibc[1], 17))
        system = f"manylinux_2_{minor}"
    return f"{machine.arch}-{system}"
