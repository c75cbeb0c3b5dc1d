"""Time the rollback point for replacing every package of a venv, against `cp -al` of that venv.

Run it with accelpick's interpreter: `python rollback.py VENV CACHE ROUNDS`. CACHE is the cache
directory of the install that made VENV.
"""

from __future__ import annotations

import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from packaging.utils import parse_wheel_filename
from timing import format_seconds, print_row

from accelpick.environment.target import Interpreter
from accelpick.installation.affected_files import save_affected_files
from accelpick.transactions.recovery import Change
from accelpick.transactions.restoration import restore_paths
from accelpick.transactions.transaction import lock_and_recover
from accelpick.wheel_index.default import get_default_wheel_index


def main() -> None:
    root, cache = Path(sys.argv[1]).absolute(), Path(sys.argv[2])
    interpreter = Interpreter.from_specifier(str(root), wheel_index=get_default_wheel_index())
    installed = interpreter.get_installed_distributions()
    wheels_by_name = {}
    for wheel in cache.rglob("*.whl"):
        name, version, *_ = parse_wheel_filename(wheel.name)
        if name in installed and installed[name].version == version:
            wheels_by_name[name] = wheel
    wheels = list(wheels_by_name.values())
    replaced = [installed[name] for name in wheels_by_name]
    inodes = {path.lstat().st_ino for path in root.rglob("*")}
    own_times, peer_times = [], []
    for _ in range(int(sys.argv[3])):
        with (
            lock_and_recover(root) as environment,
            environment.open_transaction(Change()) as change,
        ):
            point = change.rollback_point
            start = time.perf_counter()
            save_affected_files(point, replaced, wheels, interpreter.python_info)
            own_times.append(time.perf_counter() - start)
            statuses = [path.lstat() for path in point.directory.rglob("*") if path.is_file()]
            restore_paths(root)
        start = time.perf_counter()
        subprocess.run(["cp", "-al", root, f"{root}-links"], check=True)
        peer_times.append(time.perf_counter() - start)
        shutil.rmtree(f"{root}-links")
    own_time, peer_time = statistics.median(own_times), statistics.median(peer_times)
    print_row(
        f"{len(replaced)} packages, {len(statuses):,} files",
        f"{sum(status.st_size for status in statuses) / 1e9:.1f} GB",
        f"{sum(status.st_size for status in statuses if status.st_ino not in inodes) / 1e6:.1f} MB",
        format_seconds(own_time),
        format_seconds(peer_time),
        f"{own_time / peer_time:.1f}",
    )


if __name__ == "__main__":
    main()
