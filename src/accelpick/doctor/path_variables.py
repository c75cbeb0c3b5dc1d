"""Commands that edit an environment variable that lists paths."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from accelpick.output.shell import format_set_variable, format_unset_variable


def format_path_removal_commands(name: str, paths: Sequence[Path], *, windows: bool) -> list[str]:
    """Return the command that removes `paths` from the variable `name`, if it lists any."""
    separator_pattern = "[: ]" if name == "LD_PRELOAD" else os.pathsep
    entries = [entry for entry in re.split(separator_pattern, os.environ.get(name, "")) if entry]
    resolved_paths = {path.resolve() for path in paths}
    remaining_entries = [entry for entry in entries if Path(entry).resolve() not in resolved_paths]
    if remaining_entries == entries:
        return []
    if not remaining_entries:
        return [format_unset_variable(name, windows=windows)]
    return [format_set_variable(name, os.pathsep.join(remaining_entries), windows=windows)]
