"""This module generates a recording of an index with any number of packages."""

from __future__ import annotations

import hashlib
import json
import random
from pathlib import Path

from replay import write_entry

RELEASE_COUNT = 3
DEPENDENCY_COUNT = 4


def generate_index(directory: Path, package_count: int) -> list[str]:
    """Write `package_count` projects to the recording in `directory`, and return their names.

    Each requires a few earlier ones, and the first, which stands for a library that all use.
    """
    directory.mkdir(parents=True, exist_ok=True)
    generator = random.Random(0)
    names = [f"generated{number}" for number in range(package_count)]
    for position, name in enumerate(names):
        dependencies = generator.sample(names[:position], min(position, DEPENDENCY_COUNT))
        if position:
            dependencies.append(names[0])
        files = []
        for version in range(1, RELEASE_COUNT + 1):
            filename = f"{name}-{version}.0-py3-none-any.whl"
            lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}.0"]
            lines += [f"Requires-Dist: {dependency}>={version}" for dependency in dependencies]
            write_entry(directory / f"{filename}.metadata", "\n".join([*lines, ""]).encode())
            hashes = {"sha256": hashlib.sha256(filename.encode()).hexdigest()}
            url = f"/packages/{filename}"
            files.append({"filename": filename, "url": url, "hashes": hashes, "size": 1000})
        page = {"meta": {"api-version": "1.1"}, "name": name, "files": files}
        write_entry(directory / f"{name}.json", json.dumps(page).encode())
    return names
