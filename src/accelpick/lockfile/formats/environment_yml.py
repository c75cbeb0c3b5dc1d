"""A lock as an environment.yml. The URLs and hashes of conda packages are in its metadata."""

from __future__ import annotations

lazy from collections.abc import Sequence
lazy from dataclasses import replace
lazy from pathlib import Path

lazy from packaging.version import Version

lazy from accelpick.config.environment_file import parse_environment_file
lazy from accelpick.errors import InputError
lazy from accelpick.lockfile import metadata_block, pip_requirements
lazy from accelpick.lockfile.formats.explicit import CONDA_PREFIX_ARGUMENTS, parse_conda_records
lazy from accelpick.lockfile.header import render_header
lazy from accelpick.lockfile.model import Lock
lazy from accelpick.output.environment_yml import render_environment_document
lazy from accelpick.output.shell import format_command_line
lazy from accelpick.wheel_index.model import WheelIndex

_SUFFIXES = (".yml", ".yaml")
_CONDA_RECORDS_KEY = "conda"


class EnvironmentYmlFormat:
    """The `LockFormat` of an environment.yml, which `conda env create` installs."""

    name = "environment"
    has_conda_packages = True
    filename_template = "environment-{}.yml"

    def matches_path(self, path: Path) -> bool:
        return path.suffix.lower() in _SUFFIXES

    def matches_text(self, text: str) -> bool:
        return False

    def is_valid_filename(self, path: Path) -> bool:
        return path.suffix in _SUFFIXES

    def has_metadata(self, text: str) -> bool:
        return metadata_block.METADATA_START_MARKER in text

    def render(self, lock: Lock, directory: Path) -> str:
        # conda runs pip with dependencies, so one --hash would require hashes of conda's packages.
        pip_lines = pip_requirements.render_requirement_lines(
            lock, directory, for_uv=True, hashes_in_urls=True
        )
        pip_dependencies = [
            line for line in pip_lines if line and not line.lstrip().startswith("#")
        ]
        specs = sorted(record.exact_spec for record in lock.conda_records)
        conda_urls = {_CONDA_RECORDS_KEY: [record.explicit_line for record in lock.conda_records]}
        lines = [
            *render_header(lock, self),
            "",
            *render_environment_document(
                lock.channels, specs, pip_dependencies, lock.activation_variables
            ),
            "",
            *metadata_block.render_metadata_block(lock, directory, directory, conda_urls),
        ]
        return "\n".join(lines) + "\n"

    def parse(self, text: str, path: Path, wheel_index: WheelIndex) -> Lock:
        table = metadata_block.parse_metadata_block(text)
        environment = parse_environment_file(text, path)
        records = parse_conda_records(table.get(_CONDA_RECORDS_KEY))
        listed_specs = {spec for spec, _ in environment.dependencies}
        if mismatched_specs := listed_specs ^ {record.exact_spec for record in records}:
            raise InputError(
                f"it was edited: its record does not agree on {min(mismatched_specs)}",
                "change the request and lock again, or give the file to `accelpick install -r`",
            )
        requirements_text = "\n".join(environment.pip_dependencies)
        lock = pip_requirements.parse_requirements_lock(table, requirements_text, path, wheel_index)
        return replace(lock, conda_records=records)

    def parse_foreign_versions(self, text: str, path: Path) -> dict[str, Version] | None:
        return None

    def list_installers(self, lock: Lock) -> Sequence[str]:
        return ("conda",)

    def format_install_commands(self, lock: Lock, file: str, installer: str) -> list[str]:
        variables = dict(lock.build_env)
        # conda solves this file again. The override lets it do so on a login node without a GPU.
        if cuda_version := lock.machine_requirements.newest_cuda_version:
            variables["CONDA_OVERRIDE_CUDA"] = cuda_version
        arguments = [installer, "env", "create", *CONDA_PREFIX_ARGUMENTS, "--file", file]
        windows = lock.machine_requirements.is_windows
        return [format_command_line(arguments, variables, windows=windows)]
