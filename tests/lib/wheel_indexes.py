"""The wheel indexes that tests use in place of the bundled one."""

import json
import re
import shutil
import sys
from pathlib import Path

from accelpick.wheel_index.files import BUNDLED_DIRECTORY

FIXED_DIRECTORY = Path(__file__).parents[1] / "data" / "wheel_index"
# The version that a test states when it does not install anything.
REFERENCE_PYTHON = "3.12"
HOST_PYTHON = "{}.{}".format(*sys.version_info)


def create_fixed_index(directory):
    """Write the fixed rules and records, with the bundled hardware and log tables."""
    ignore = shutil.ignore_patterns("families", "generated", "exports")
    shutil.copytree(BUNDLED_DIRECTORY, directory, ignore=ignore)
    shutil.copytree(FIXED_DIRECTORY, directory, dirs_exist_ok=True)
    return directory


def add_host_python(directory):
    """Give the host's Python every wheel that `REFERENCE_PYTHON` has in the index at `directory`.

    A test that installs must use the host's interpreter, whichever version that is.
    """
    for path in directory.glob("families/*.toml"):
        version_list = rf'(= "(?:3\.\d+t? )*{re.escape(REFERENCE_PYTHON)})(?=[ "])'
        lines = path.read_text().splitlines(keepends=True)
        for number, line in enumerate(lines):
            if "pythons = " in line or re.match(r'"[\d.]+" = "3\.', line):
                lines[number] = re.sub(version_list, rf"\1 {HOST_PYTHON}", line)
        path.write_text("".join(lines))
    reference_tag, host_tag = (
        "cp{0}-cp{0}".format(version.replace(".", ""))
        for version in (REFERENCE_PYTHON, HOST_PYTHON)
    )
    for path in directory.glob("generated/*.json"):
        document = json.loads(path.read_bytes())
        for release in document["releases"].values():
            for platform, tags in release.get("wheels", {}).items():
                if reference_tag in tags.split() and host_tag not in tags.split():
                    release["wheels"][platform] = f"{tags} {host_tag}"
            if release.get("python"):
                specifiers = [text for text in release["python"].split(",") if "<" not in text]
                release["python"] = ",".join(specifiers)
        path.write_text(json.dumps(document))
    return directory
