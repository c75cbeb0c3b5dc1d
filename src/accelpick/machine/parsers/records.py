"""Extract labelled values and CSV rows from tool output, which may be incomplete."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator

# The fields of one device. The keys are in lower case, with underscores in place of spaces.
type Record = dict[str, str]

_MAX_CSV_LINE_LENGTH = 20_000


def iter_labelled_values(label_pattern: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield the key and the value of each `label: value` or `"label": "value"` in `text`.

    JSON is matched as text, because a paste often has only a part of a document.
    """
    pattern = rf'(?i)(?<![\w-])({label_pattern})"? ?: ?(?:"([^"\n]*)"|(\d+)(?=[,}}])|([^|\n]*))'
    for label, *values in re.findall(pattern, text):
        yield _normalize_key(label), "".join(values).strip()


def iter_csv_records(text: str, *column_patterns: str) -> Iterator[Record]:
    """Yield the rows below each CSV header that has a key for every one of `column_patterns`."""
    keys: list[str] = []
    for line in text.splitlines():
        if len(line) > _MAX_CSV_LINE_LENGTH or "," not in line:
            keys = []
            continue
        cells = next(csv.reader([line], skipinitialspace=True))
        header = [_normalize_key(cell) for cell in cells]
        if all(any(re.fullmatch(pattern, key) for key in header) for pattern in column_patterns):
            keys = header
        elif keys and len(cells) >= len(keys):  # Some tools do not quote a comma in a value.
            yield dict(zip(keys, cells, strict=False))
        else:
            keys = []


def _normalize_key(label: str) -> str:
    return label.strip().lower().replace(" ", "_")
