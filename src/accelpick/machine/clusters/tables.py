"""Split the rows of the tables that sinfo and kubectl print."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

# A shell prompt, a command or a Markdown fence, any of which ends a table.
_TABLE_END_PATTERN = r"[$#%>]( |$)|^```|^~~~|(^| )(sinfo|scontrol|squeue|kubectl)( |$)"

_DEFAULT_COLUMN_WIDTH = 20  # That of `sinfo -O`.


@dataclass(frozen=True)
class TableHeader:
    """The names of a table's columns, with their `delimiter` or else their `offsets`."""

    names: Sequence[str]
    offsets: Sequence[int] = ()
    delimiter: str = ""

    def split_row(self, line: str) -> dict[str, str] | None:
        """Return the cells of `line` by column name, or None if it does not fit the columns."""
        if self.delimiter:
            cells = line.removeprefix(self.delimiter).split(self.delimiter)
            # A comma also separates the values within a cell.
            has_split_cell = self.delimiter == "," and len(cells) > len(self.names)
            if has_split_cell or len(cells) < len(self.names):
                return None
        else:
            cells = line.split()
            if len(cells) != len(self.names):
                if "  " not in line:  # The alignment was lost, so the offsets do not apply.
                    return None
                # A cell is empty, has a space, or fills its column and touches the next one.
                ends = [*self.offsets[1:], len(line)]
                cells = [line[start:end] for start, end in zip(self.offsets, ends, strict=True)]
        return {name: cell.strip() for name, cell in zip(self.names, cells, strict=False)}

    def fills_column(self, line: str, name: str, cell: str) -> bool:
        """Return True if `cell` is as wide as its column `name` in `line`, and so may be cut."""
        if self.delimiter:
            return False
        position = self.names.index(name)
        start = self.offsets[position]
        if position == len(self.names) - 1:
            return len(cell) == _DEFAULT_COLUMN_WIDTH
        # `sinfo -o` puts a space between the columns, and `sinfo -O` does not.
        padding = self.offsets[position + 1] - start - len(cell)
        return line.startswith(cell, start) and padding in (0, 1)


def parse_header(line: str, name_pattern: str = r"\S+") -> TableHeader:
    """Return the header for `line`, in which each match of `name_pattern` starts a column."""
    for delimiter in "|;,":
        if delimiter in line:
            names = [name.strip() for name in line.strip(delimiter).split(delimiter)]
            return TableHeader(names, delimiter=delimiter)
    matches = list(re.finditer(name_pattern, line))
    return TableHeader([match[0] for match in matches], [match.start() for match in matches])


def is_table_end(line: str) -> bool:
    # Slurm appends "$", "#" or "%" to the state of some nodes.
    line = re.sub(r"\b(idle|alloc\w*|mix\w*|down|drain\w*|drng|maint|comp\w*|resv)[$#%]", "", line)
    return re.search(_TABLE_END_PATTERN, line.replace("<none>", "")) is not None


def is_separator(line: str) -> bool:
    """Return True if `line` is empty, a horizontal rule or an ellipsis."""
    return re.fullmatch(r"[-=+|:. \[\]()]*", line) is not None
