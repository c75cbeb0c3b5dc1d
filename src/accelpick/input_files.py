"""Functions that read the user's text and TOML files, and report failures as InputError."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, BinaryIO
lazy import tomllib

from accelpick import limits
from accelpick.errors import InputError
from accelpick.replay import read_or_replay


def decode_text(data: bytes) -> str:
    """Decode `data` in its detected encoding, because PowerShell saves files as UTF-16."""
    return data.decode(json.detect_encoding(data), errors="replace")


def read_input_file(path: Path) -> bytes:
    """Return the content of `path`, which must be within the size limit for inputs."""
    try:
        return read_file_or_pipe(str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_file_or_pipe(path: str) -> bytes:
    """Return the content of `path`, or raise OSError. Verifying a hint does not read it again."""

    def read_content() -> bytes:
        with open(path, "rb") as file:
            return read_input_stream(file, path)

    return read_or_replay(("file", path), read_content)


def read_input_stream(file: BinaryIO, name: str) -> bytes:
    """Return the content of `file`, within the size limit. `name` identifies it in an error."""
    data = file.read(limits.MAX_INPUT_FILE_SIZE + 1)
    if len(data) > limits.MAX_INPUT_FILE_SIZE:
        raise InputError(
            f"{name} is over {limits.MAX_INPUT_FILE_SIZE >> 20} MB, too large to be an input"
        )
    return data


def parse_toml(text: str) -> dict[str, Any]:
    """Parse `text`, and raise InputError if it is not valid TOML."""
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(str(error)) from None


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the TOML file at `path`, which may start with a byte order mark."""
    try:
        return tomllib.loads(read_input_file(path).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, as TOML must be", "save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def read_tool_table(pyproject: Path, tool: str) -> dict[str, Any] | None:
    """Return the table of `tool` in `pyproject`, which may be empty, or None if it is absent."""
    tools = read_toml(pyproject).get("tool", {})
    if not (isinstance(tools, dict) and isinstance(tools.get(tool, {}), dict)):
        raise InputError(f"in {pyproject}, tool.{tool} must be a table")
    return tools.get(tool)
