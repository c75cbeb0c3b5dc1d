"""The location of the bundled wheel index, and how the files of an overlay merge with it."""

import json
from pathlib import Path
from typing import Any

PACKAGE_DIRECTORY = Path(__file__).parents[1]
_INSTALLED_DIRECTORY = PACKAGE_DIRECTORY / "wheel_index" / "data"
# A wheel has the data inside the package. A source checkout has it next to src/.
IS_SOURCE_CHECKOUT = not _INSTALLED_DIRECTORY.is_dir()
BUNDLED_DIRECTORY = (
    PACKAGE_DIRECTORY.parents[1] / "wheel_index" if IS_SOURCE_CHECKOUT else _INSTALLED_DIRECTORY
)


def load_precompiled_tables(directory: Path) -> dict[str, dict[str, Any]]:
    """Return the TOML files of `directory` by name, from the JSON that hatch_build.py writes.

    The result is empty unless `directory` is that of an installed wheel.
    """
    if directory != _INSTALLED_DIRECTORY:
        return {}
    return dict(json.loads((PACKAGE_DIRECTORY / "tables.json").read_bytes()))


def merge_tables(base: Any, overlay: Any) -> Any:
    """Return `base` updated with `overlay`, and modify neither.

    Tables are merged and lists of tables are concatenated. Any other value is replaced.
    """
    if isinstance(base, dict) and isinstance(overlay, dict):
        return base | {key: merge_tables(base.get(key), value) for key, value in overlay.items()}
    if isinstance(base, list) and isinstance(overlay, list):
        rows = base + overlay
        if all(isinstance(row, dict) for row in rows):
            return rows
    return overlay
