"""The implementation of zlib's interface, which is ISA-L where it is installed."""

import platform
import sys
from typing import cast

__all__ = ["HAS_ISAL", "DecompressionError", "zlib"]

# ISA-L inflates 1.4 to 2.3 times as fast as zlib. pyproject.toml has the same condition.
HAS_ISAL = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64")
if HAS_ISAL:
    from isal import isal_zlib as zlib
else:
    import zlib  # type: ignore[no-redef]

DecompressionError = cast("type[Exception]", zlib.error)
