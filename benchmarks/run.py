"""Time whole accelpick processes against their peers, and print the tables.

It installs the checkout as a user would. It needs the dev extra, unzip, micromamba, conda-forge,
the default index, and 15 GB of disk. The first run of a `lock` section records its responses.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cold_installs
import commands
import locking
from timing import MACHINE

LOCK_SECTIONS = {
    "locks": locking.FRAMEWORK_SETS,
    "backtracking": locking.BACKTRACKING_SETS,
    "large": locking.LARGE_SETS,
    "validation": locking.VALIDATION_SETS,
}
OTHER_SECTIONS: dict[str, Callable[[int], None]] = {
    "scaling": locking.measure_scaling,
    "refusals": locking.measure_refusals,
    "cold-installs": cold_installs.measure_cold_installs,
    **commands.SECTIONS,
}
CHECKOUT = Path(__file__).resolve().parents[1]


def prepare_environment(scratch: Path) -> None:
    """Install the checkout in the directory `scratch`, and make that the working directory."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "PYTHON"))]:
        del os.environ[name]
    os.environ |= {
        "PIP_CONFIG_FILE": os.devnull,
        "UV_PYTHON_DOWNLOADS": "never",
        "XDG_CACHE_HOME": str(scratch / "caches"),
        "PATH": os.pathsep.join(
            [str(scratch / "tool/bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
        ),
    }
    os.chdir(scratch)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "tool"], check=True)
    install = ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", "tool"]
    subprocess.run([*install, f"{CHECKOUT}[conda]"], check=True)
    Path("machine.json").write_text(json.dumps(MACHINE))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*LOCK_SECTIONS, *OTHER_SECTIONS], action="append")
    parser.add_argument("--pip", action="store_true", help="also time pip, in the lock sections")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    sections = {
        name: partial(locking.measure_locks, sets, with_pip=args.pip)
        for name, sets in LOCK_SECTIONS.items()
    } | OTHER_SECTIONS
    with tempfile.TemporaryDirectory() as scratch:
        prepare_environment(Path(scratch))
        for name in args.only or sections:
            sections[name](args.rounds)


if __name__ == "__main__":
    main()
