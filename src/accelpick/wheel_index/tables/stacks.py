"""The type of stacks.toml."""

from typing import TypedDict


class StacksTable(TypedDict):
    """The usual dependencies of each project, as space-separated names, for prefetching."""

    also: list[str]
    needs: dict[str, str]
