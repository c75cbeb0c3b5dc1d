"""Reading the scripts in entry_points.txt.

importlib.metadata rejects the whole file for an irregular line in any group, which uv accepts.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

type _ScriptSection = Literal["console", "gui"]

_SECTION_BY_GROUP: Mapping[str, _ScriptSection] = {
    "console_scripts": "console",
    "gui_scripts": "gui",
}
_REFERENCE_PATTERN = re.compile(r"([\w.]+)\s*:\s*([\w.]+)\s*(\[.*\])?")


class ScriptEntry(NamedTuple):
    """The line `name = reference` in a group of scripts."""

    name: str
    reference: str
    section: _ScriptSection

    def parse_reference(self) -> tuple[str, str]:
        """Return the module and the function, or raise ValueError."""
        if not (match := _REFERENCE_PATTERN.fullmatch(self.reference)):
            raise ValueError(f"its script {self.name} names no function")
        return match[1], match[2]


def iter_script_entries(content: str) -> Iterator[ScriptEntry]:
    """Yield the scripts in the `content` of an entry_points.txt."""
    section = None
    for line in map(str.strip, content.splitlines()):
        if line.startswith("["):
            section = _SECTION_BY_GROUP.get(line.strip("[] "))
        elif section and line and not line.startswith(("#", ";")):
            name, _, reference = line.partition("=")
            yield ScriptEntry(name.strip(), reference.strip(), section)
