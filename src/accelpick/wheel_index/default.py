"""The wheel index that `accelpick.use_wheel_index` selects for later calls.

This is the only mutable module state. The entry points in `api` and `cli` read it once, and pass
the value down as an argument.
"""

from accelpick.wheel_index.model import WheelIndex

_default_wheel_index = WheelIndex()


def get_default_wheel_index() -> WheelIndex:
    """Return the index that was set last, which is initially the bundled one."""
    return _default_wheel_index


def set_default_wheel_index(wheel_index: WheelIndex) -> None:
    """Make `wheel_index` the default for later calls. Calls in progress keep theirs."""
    global _default_wheel_index
    _default_wheel_index = wheel_index
