"""Asking an interpreter where it imports from, with the variables that the user's programs have."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

PROBE_TIMEOUT_SECONDS = 30
# The script locates each module as `import` would, without importing it. `-c` adds the current
# directory as "".
_IMPORT_PROBE_SCRIPT = """\
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, json
specs = {name: importlib.util.find_spec(name) for name in sys.argv[1:]}
origins = {name: spec.origin for name, spec in specs.items() if spec and spec.origin}
print()
print(json.dumps({"path": sys.path, "base": sys.base_prefix, "origins": origins}))
"""


@dataclass(frozen=True)
class ImportPaths:
    """An interpreter's `sys.path` and `sys.base_prefix`, and the file of each probed module."""

    search_path: Sequence[str] = ()
    base_prefix: str = ""
    module_origins: Mapping[str, str] = field(default_factory=dict)


def probe_import_paths(
    executable: str, modules: Sequence[str] = (), *, with_user_site: bool = True
) -> ImportPaths:
    """Locate `modules` in the Python `executable`. If it fails to start, the result is empty."""
    flags = ["-B"] if with_user_site else ["-B", "-s"]
    try:
        process = subprocess.run(
            [executable, *flags, "-c", _IMPORT_PROBE_SCRIPT, *modules],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PROBE_TIMEOUT_SECONDS,
            check=True,
        )
        result = dict(json.loads(process.stdout.splitlines()[-1]))
        return ImportPaths(result["path"], result["base"], result["origins"])
    except OSError, subprocess.SubprocessError, ValueError, LookupError:
        return ImportPaths()
