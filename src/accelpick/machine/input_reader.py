"""Read the argument of `--machine`: a machine file, pasted output, or an instance type."""

from __future__ import annotations

import json
import logging
import os
import re
import sys
from functools import cache
from pathlib import Path
from typing import BinaryIO

from accelpick.errors import InputError, replace_control_characters
from accelpick.input_files import decode_text, read_file_or_pipe, read_input_stream
from accelpick.machine.builder import MachineBuilder
from accelpick.machine.document import parse_machine_document
from accelpick.machine.model import ASSUMED_ORIGIN
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.machine.clusters.fleet import parse_cluster_listing, parse_cluster_nodes
lazy from accelpick.machine.instance_types import (
    find_qualified_instance_type,
    resolve_instance_type,
)
lazy from accelpick.machine.parsers.conversion import parse_tool_output
lazy from accelpick.machine.parsers.scanner import scan_tool_output

log = logging.getLogger("accelpick")
_MACHINE_FILE_HINT = "`accelpick detect --json` on that machine writes such a file"
# Keys of the JSON that amd-smi, rocm-smi, xpu-smi and system_profiler print.
_TOOL_JSON_PATTERN = (
    r'"(?:card\d+|gpu_data|asic|bdf|amdsmi_library_version|device_name|device_list|SP\w+DataType)"'
    r" ?:"
)


def is_instance_type(source: str) -> bool:
    """Return True if `source` has the form CLOUD:TYPE, and is not an existing path."""
    return bool(re.fullmatch(r"[A-Za-z]{2,}:[^/\\]*", source)) and not os.path.exists(source)


def split_node_selector(source: str) -> tuple[str, str]:
    """Return the path and the NAME in a `source` of the form PATH#NAME, or else `source` and ""."""
    path, _, selector = source.rpartition("#")
    if selector and os.path.isfile(path) and not os.path.exists(source):
        return path, selector
    return source, ""


def read_machine_source(source: str, wheel_index: WheelIndex) -> dict[str, MachineBuilder]:
    """Return the fields of each machine in `source`: an instance type, a path, or "-".

    The keys are the names of a cluster's kinds of node. Any other source has the one key "".
    """
    if is_instance_type(source):
        document = {"os": "linux", "origins": {"os": ASSUMED_ORIGIN}}
        fields = document | resolve_instance_type(source, wheel_index=wheel_index)
        return {"": parse_machine_document(fields, source, wheel_index)}
    path, selector = split_node_selector(source)
    source_name = _format_source_name(path)
    text = read_input_text(path, wheel_index=wheel_index)
    json_text = _extract_json(text)
    is_machine_file = json_text and '"os":' in json_text and '"arch":' in json_text
    if not is_machine_file:
        if builders := parse_cluster_listing(text, source_name, selector, wheel_index):
            return builders
    if selector:
        message = f"{source_name} is not a cluster's listing, so it has no node {selector!r}"
        raise InputError(message, f"leave out #{selector}")
    if json_text is None or (not is_machine_file and re.search(_TOOL_JSON_PATTERN, json_text)):
        return {"": parse_tool_output(text, source_name, wheel_index)}
    return {"": _parse_machine_file(json_text, source_name, wheel_index)}


def _parse_machine_file(
    json_text: str, source_name: str, wheel_index: WheelIndex
) -> MachineBuilder:
    try:
        return parse_machine_document(json.loads(json_text), source_name, wheel_index)
    except (ValueError, RecursionError) as error:
        message = f"the machine file {source_name} is not JSON: {error}"
        raise InputError(message, _MACHINE_FILE_HINT) from None
    except InputError as error:
        message = f"in the machine file {source_name}, {error}"
        raise InputError(message, error.hint or _MACHINE_FILE_HINT) from None


def find_machine_files(directory: Path, *, wheel_index: WheelIndex) -> list[Path]:
    """Return the machine files (*.json) and the pasted tool output (*.txt) in `directory`.

    A text file that merely mentions a GPU, as a README may, is skipped.
    """
    paths = list(directory.glob("*.json"))
    for path in sorted(directory.glob("*.txt")):
        text = read_input_text(str(path), wheel_index=wheel_index)
        is_listing = parse_cluster_nodes(text, wheel_index)
        if is_listing or scan_tool_output(text, wheel_index=wheel_index).describes_machine:
            paths.append(path)
        else:
            display_path = replace_control_characters(str(path))
            log.warning("%s is left out: it describes no machine", display_path)
    if not paths:
        raise InputError(f"there is no machine file (*.json) or paste (*.txt) in {directory}")
    return sorted(paths)


def read_input_text(source: str, label: str | None = None, *, wheel_index: WheelIndex) -> str:
    """Return the text of the file `source`, or of standard input if `source` is "-".

    Error messages refer to the file as `label`. Without one, it is a machine file.
    """
    if not label:
        source, _ = split_node_selector(source)
    source_name = _format_source_name(source)
    try:
        if source == "-":
            content = _read_stdin(sys.stdin.buffer) if sys.stdin else b""
        else:
            content = read_file_or_pipe(source)
    except OSError as error:
        message = f"cannot read {label or 'the machine file'} {source_name}: {error.strerror}"
        if label:
            hint = ""
        elif instance_type := find_qualified_instance_type(source, wheel_index):
            hint = f"did you mean {instance_type}?"
        else:
            hint = _MACHINE_FILE_HINT
        raise InputError(message, hint) from None
    return decode_text(content)


def _format_source_name(source: str) -> str:
    return "standard input" if source == "-" else source


@cache
def _read_stdin(stream: BinaryIO) -> bytes:
    """Return the contents of `stream`, cached because one command may need them several times."""
    return read_input_stream(stream, "standard input")


def _extract_json(text: str) -> str | None:
    """Return the JSON in `text`, or None if it has none.

    A shell prompt, a Markdown fence or srun's messages may surround a machine file.
    """
    if text.lstrip().startswith("{") or re.fullmatch(r"\s*\[\s*([{\"].*)?\]\s*", text, re.DOTALL):
        start = 0
    elif '"os":' in text and '"arch":' in text and (match := re.search(r'(?m)^ *\{\s*"', text)):
        start = match.start()
    else:
        return None
    end = text.rfind("}") + 1 if "}" in text else len(text)
    return text[start:end]
