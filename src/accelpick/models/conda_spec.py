"""The name in a conda match spec.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import re


def parse_spec_name(spec: str) -> str:
    """Return the package name in the match spec `spec`, which may begin with `CHANNEL::`."""
    return re.split(r"[^\w.-]", spec.rpartition("::")[2], maxsplit=1)[0]
