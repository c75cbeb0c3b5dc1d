"""Recording the modules that a build backend tries to import, and that its environment lacks."""

from __future__ import annotations

from pathlib import Path

_MODULE_NAME = "_accelpick_import_probe"
# It runs under the target's Python. As the last finder, it sees only the imports that fail.
_MODULE_SOURCE = """\
import sys


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if path is None:
            with open(__file__ + ".log", "a", encoding="utf-8") as file:
                file.write(name + "\\n")


sys.meta_path.append(Finder)
"""


def install_import_probe(site_directory: Path) -> None:
    """Make every process of the environment with `site_directory` record its failed imports."""
    (site_directory / f"{_MODULE_NAME}.py").write_text(_MODULE_SOURCE)
    (site_directory / f"{_MODULE_NAME}.pth").write_text(f"import {_MODULE_NAME}\n")


def read_missing_modules(site_directory: Path) -> set[str]:
    """Return the top-level modules that the probe in `site_directory` has recorded."""
    path = site_directory / f"{_MODULE_NAME}.py.log"
    return set(path.read_text(encoding="utf-8").split()) if path.is_file() else set()
