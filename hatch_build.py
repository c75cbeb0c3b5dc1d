"""Adds the wheel index's TOML files to a wheel as one JSON file, which loads ten times faster."""

import json
import tempfile
import tomllib
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def load_tables(directory):
    """Return each TOML file under `directory`, by its relative path without the suffix."""
    tables = {}
    for path in sorted(directory.rglob("*.toml")):
        name = path.relative_to(directory).with_suffix("").as_posix()
        tables[name] = tomllib.loads(path.read_text(encoding="utf-8"))
    return tables


class PrecompileTablesHook(BuildHookInterface):
    """Writes accelpick/tables.json, which `wheel_index.files.load_precompiled_tables` reads."""

    def initialize(self, version, build_data):
        self._temporary_directory = tempfile.TemporaryDirectory()
        if version == "editable":  # A source checkout reads the TOML files.
            return
        tables = load_tables(Path(self.root, "wheel_index"))
        output_path = Path(self._temporary_directory.name, "tables.json")
        output_path.write_text(json.dumps(tables, separators=(",", ":")), encoding="ascii")
        build_data["force_include"][str(output_path)] = "accelpick/tables.json"

    def finalize(self, version, build_data, artifact_path):
        self._temporary_directory.cleanup()
