"""Run the kernel check on standard input under the target's Python, and print its devices as JSON.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import sys


def main() -> None:
    sys.path[:] = filter(None, sys.path)  # Removes the current directory.
    import json  # Only after that, so that a json.py in that directory cannot shadow it.

    task = json.load(sys.stdin)
    devices = []

    def assert_close(actual: float, expected: float) -> None:
        if not abs(actual - expected) <= abs(expected) * 1e-3:
            raise ArithmeticError(f"the kernel computed {actual}, not {expected}")

    def record_device(device: object, name: str = "") -> None:
        devices.append(f"{device} ({name})" if name and name != str(device) else str(device))

    def skip_check(reason: str) -> None:
        print("\n" + json.dumps({"devices": [], "not_run": reason}), flush=True)
        sys.exit()

    # These are the names that the wheel index documents for a `check` script.
    namespace = {
        "backend": task["backend"],
        "left_out": task["left_out"],
        "expect": assert_close,
        "ran_on": record_device,
        "not_run": skip_check,
    }
    exec(task["check"], namespace)
    print("\n" + json.dumps({"devices": devices}), flush=True)


if __name__ == "__main__":
    main()
