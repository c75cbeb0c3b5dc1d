"""The directories and script names that installers use for the files of a wheel."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

from packaging.utils import canonicalize_name

from accelpick.machine.probe_runner import InterpreterFacts

# The groups are the scheme, and the path in its directory.
DATA_MEMBER_PATTERN = re.compile(r"[^/]+\.data/([^/]+)/(.+)")


def get_scheme_directories(
    project_name: str, python_info: InterpreterFacts
) -> Mapping[str, Sequence[str]]:
    """Return where each subdirectory of a wheel's .data directory may be installed."""
    include_directory = python_info["include"]
    if python_info["is_venv"]:
        python_name = "python{}.{}".format(*python_info["version"].split("."))
        include_directory = os.path.join(python_info["prefix"], "include", "site", python_name)
    # Installers differ in how they spell the project's name there.
    header_names = dict.fromkeys([project_name, canonicalize_name(project_name)])
    return {
        "purelib": python_info["site_packages"][:1],
        "platlib": python_info["site_packages"][-1:],
        "scripts": [python_info["scripts"]],
        "data": [python_info["data"]],
        "headers": [os.path.join(include_directory, name) for name in header_names],
    }


def list_pip_script_names(python_info: InterpreterFacts) -> list[str]:
    """Return the scripts that installers generate for the entry point "pip"."""
    return ["pip", "pip3", "pip{}.{}".format(*python_info["version"].split("."))]
