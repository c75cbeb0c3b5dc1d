"""A lock as conda's explicit file, with its pip requirements and its metadata in comments."""

from __future__ import annotations

lazy import re
lazy from collections.abc import Sequence
lazy from dataclasses import replace
lazy from pathlib import Path

lazy from packaging.version import Version

from accelpick.lockfile.formats.requirements_txt import TEXT_FILE_SUFFIXES
lazy from accelpick.errors import InputError
lazy from accelpick.lockfile import metadata_block, pip_requirements
lazy from accelpick.lockfile.header import render_header
lazy from accelpick.lockfile.model import Lock
lazy from accelpick.lockfile.pip_commands import format_pip_commands
lazy from accelpick.models.conda_record import CondaRecord
lazy from accelpick.output.shell import format_command_line, quote_argument
lazy from accelpick.wheel_index.conda_rules import get_conda_subdir
lazy from accelpick.wheel_index.model import WheelIndex

EXPLICIT_MARKER = "@EXPLICIT"
CONDA_PREFIX_ARGUMENTS = ("--prefix", "./env")
_PIP_LINE_PREFIX = "# pip: "
_PIP_REQUIREMENTS_FILENAME = "accelpick-pip-part.txt"


class ExplicitFormat:
    """The `LockFormat` of an explicit file, which conda installs without solving."""

    name = "explicit"
    has_conda_packages = True
    filename_template = "conda-{}.txt"

    def matches_path(self, path: Path) -> bool:
        return path.suffix in TEXT_FILE_SUFFIXES

    def matches_text(self, text: str) -> bool:
        return re.search(rf"^\s*{EXPLICIT_MARKER}", text, re.MULTILINE) is not None

    def is_valid_filename(self, path: Path) -> bool:
        return self.matches_path(path)

    def has_metadata(self, text: str) -> bool:
        return metadata_block.METADATA_START_MARKER in text

    def render(self, lock: Lock, directory: Path) -> str:
        subdir = get_conda_subdir(lock.machine_requirements.platform, wheel_index=lock.wheel_index)
        pip_lines = pip_requirements.render_requirement_lines(lock, directory, for_uv=True)
        lines = [
            *render_header(lock, self),
            *pip_requirements.render_path_comments(lock, directory, directory),
            f"# platform: {subdir}",
            *render_explicit_lines(lock),
            *(f"{_PIP_LINE_PREFIX}{line}" for line in pip_lines if line),
            "",
            *metadata_block.render_metadata_block(lock, directory, directory),
        ]
        return "\n".join(lines) + "\n"

    def parse(self, text: str, path: Path, wheel_index: WheelIndex) -> Lock:
        pip_lines = []
        conda_lines = []
        for line in map(str.strip, text.splitlines()):
            if line.startswith(_PIP_LINE_PREFIX):
                pip_lines.append(line.removeprefix(_PIP_LINE_PREFIX))
            elif line and line != EXPLICIT_MARKER and not line.startswith("#"):
                conda_lines.append(line)
        table = metadata_block.parse_metadata_block(text)
        lock = pip_requirements.parse_requirements_lock(
            table, "\n".join(pip_lines), path, wheel_index
        )
        return replace(lock, conda_records=parse_conda_records(conda_lines))

    def parse_foreign_versions(self, text: str, path: Path) -> dict[str, Version] | None:
        return None

    def list_installers(self, lock: Lock) -> Sequence[str]:
        return () if _has_variable_in_url(lock) else ("conda",)

    def format_install_commands(self, lock: Lock, file: str, installer: str) -> list[str]:
        windows = lock.machine_requirements.is_windows
        if _has_variable_in_url(lock):
            arguments = ["accelpick", "sync", file, *CONDA_PREFIX_ARGUMENTS]
            return [format_command_line(arguments, {}, windows=windows)]
        arguments = [installer, "create", *CONDA_PREFIX_ARGUMENTS, "--file", file]
        commands = [format_command_line(arguments, {}, windows=windows)]
        if lock.entries:
            commands.append(_format_extract_pip_lines_command(file, windows=windows))
            run_module = [installer, "run", *CONDA_PREFIX_ARGUMENTS, "python", "-m"]
            commands += format_pip_commands(
                lock, _PIP_REQUIREMENTS_FILENAME, "pip", command_prefix=run_module
            )
        return commands


def render_explicit_lines(lock: Lock) -> list[str]:
    """Return the lines that conda reads."""
    return [EXPLICIT_MARKER, *(record.explicit_line for record in lock.conda_records)]


def parse_conda_records(lines: object) -> list[CondaRecord]:
    """Return the record of each of `lines`, which must be a list of package URLs with hashes."""
    if not (isinstance(lines, list) and lines):
        raise InputError("it names no conda package")
    records = []
    for line in map(str, lines):
        record = CondaRecord.from_explicit_line(line)
        if not record or not line.isascii() or len(line.split()) > 1:
            raise InputError(f"{line!r} is not a conda package's URL and hash")
        records.append(record)
    if len({record.name for record in records}) < len(records):
        raise InputError("it names a package twice")
    return records


def _has_variable_in_url(lock: Lock) -> bool:
    """Return True if a URL contains a variable, which no conda program expands in this format."""
    return any("${" in record.url for record in lock.conda_records)


def _format_extract_pip_lines_command(file: str, *, windows: bool) -> str:
    """Return a command that copies the pip requirements in `file` to a requirements file."""
    quoted_file = quote_argument(file, windows=windows)
    if not windows:
        return f"sed -n 's/^{_PIP_LINE_PREFIX}//p' {quoted_file} > {_PIP_REQUIREMENTS_FILENAME}"
    pattern = f"'^{_PIP_LINE_PREFIX}'"
    return (
        f"@(Get-Content {quoted_file}) -match {pattern} -replace {pattern}"
        f" | Set-Content {_PIP_REQUIREMENTS_FILENAME}"
    )
