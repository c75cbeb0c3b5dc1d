"""One run of pip, of those that install a lock.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

# These stand for the URL of a step's constraints file, and of the directory of the downloads.
CONSTRAINTS_URL_PLACEHOLDER = "{constraints}"
DOWNLOADS_URL_PLACEHOLDER = "{downloads}"


class PipStep(NamedTuple):
    """pip's `command`, install or download, for the text of a `requirements` file."""

    command: str
    requirements: str
    is_hashed: bool
    constraints: Sequence[str]  # For its source builds.
    variables: Mapping[str, str]

    def list_arguments(self, downloads_directory: str) -> list[str]:
        """Return pip's arguments, without the one that names the requirements file."""
        arguments = [self.command, "--no-deps"]
        if self.is_hashed:
            arguments.append("--require-hashes")
        if self.command == "download":
            arguments += ["--dest", downloads_directory]
        return arguments

    def list_constraints(self, downloads_url: str) -> list[str]:
        return [line.replace(DOWNLOADS_URL_PLACEHOLDER, downloads_url) for line in self.constraints]

    def get_variables(self, constraints_url: str) -> dict[str, str]:
        return {
            name: value.replace(CONSTRAINTS_URL_PLACEHOLDER, constraints_url)
            for name, value in self.variables.items()
        }
