"""The inline metadata of a script (PEP 723), which is TOML inside a comment block."""

from __future__ import annotations

import re
from pathlib import Path

from accelpick.errors import InputError

_OPENING_PATTERN = r"(?m)^# /// script\s*$"
_BLOCK_PATTERN = r"(?m)^# /// script\r?\n(?P<content>(?:#(?: .*)?\r?\n)*)# ///\r?$"


def has_metadata_block(text: str) -> bool:
    return bool(re.search(_OPENING_PATTERN, text))


def _find_block(text: str, path: Path) -> re.Match[str]:
    """Return the only metadata block in `text`, which is the content of the script `path`."""
    block_count = len(re.findall(_OPENING_PATTERN, text))
    if not block_count:
        hint = f"declare its dependencies: uv add --script {path} NAME"
        raise InputError(f"{path} has no `# /// script` block", hint)
    if block_count > 1:
        raise InputError(f"{path} has {block_count} `# /// script` blocks", "merge them into one")
    if match := re.search(_BLOCK_PATTERN, text):
        return match
    hint = "start each line with `# `, end with `# ///`, and put no space after either delimiter"
    raise InputError(f"the `# /// script` block of {path} is malformed", hint)


def extract_metadata(text: str, path: Path) -> str:
    """Return the TOML in the metadata block of `text`, which is the content of `path`."""
    return re.sub(r"(?m)^# ?", "", _find_block(text, path)["content"])


def replace_metadata(text: str, metadata: str, path: Path) -> str:
    """Return the script `text` with the TOML `metadata` as the content of its block."""
    start, end = _find_block(text, path).span("content")
    lines = re.findall(r".*\n", metadata)
    content = "".join(f"# {line}" if line.strip("\r\n") else f"#{line}" for line in lines)
    return text[:start] + content + text[end:]
