"""Telling from its files alone that a venv inherits no packages, which saves running its Python."""

from __future__ import annotations

import os
import re
from pathlib import Path

from accelpick.prefixes import find_in_site_packages

_SYSTEM_SITE_PATTERN = re.compile(rb"(?im)^\s*include-system-site-packages\s*=\s*false\s*$")


def _can_add_distributions(pth_file: Path) -> bool:
    """Return True if `pth_file` may put a directory with distributions on `sys.path`."""
    for line in os.fsdecode(pth_file.read_bytes()).splitlines():
        if line.startswith(("import ", "import\t")):
            if "addsitedir" in line or "sys.path" in line:
                return True
        elif line.strip() and not line.startswith("#"):
            if any((pth_file.parent / line.rstrip()).glob("*.*-info")):
                return True
    return False


def is_isolated_venv(prefix: Path) -> bool:
    """Return True if `prefix` is a venv without system site-packages or a .pth file to others."""
    try:
        if not _SYSTEM_SITE_PATTERN.search((prefix / "pyvenv.cfg").read_bytes()):
            return False
        if find_in_site_packages(prefix, "sitecustomize*"):
            return False
        return not any(map(_can_add_distributions, find_in_site_packages(prefix, "*.pth")))
    except OSError, ValueError:
        return False
