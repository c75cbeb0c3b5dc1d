"""Running pip so that its build environments cannot use an index.

No option of pip does that, since a build gets the indexes of the run that starts it. So
PIP_NO_INDEX is set for pip's child processes alone. A Dockerfile runs this file in place of pip.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import os
import runpy
import sys
from typing import Any

# If this variable is set, the build constraints name a local file for each build requirement.
LOCKED_BUILDS_VARIABLE = "ACCELPICK_LOCKED_BUILDS"


def _disable_child_index(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "subprocess.Popen" and isinstance(env := arguments[3], dict):
        env["PIP_NO_INDEX"] = "1"


def run_pip_main() -> None:
    """Run pip with `sys.argv`. Its builds get no index if LOCKED_BUILDS_VARIABLE is set."""
    if os.environ.get(LOCKED_BUILDS_VARIABLE):
        sys.addaudithook(_disable_child_index)
    runpy.run_module("pip", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    run_pip_main()
