"""Small pieces of English for messages."""

from collections.abc import Sequence

_MAX_LISTED_ITEMS = 3


def format_count(count: int, noun: str) -> str:
    """Return text such as "1 package" or "2 packages"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}s"


def format_truncated_list(items: Sequence[str]) -> str:
    """Return text such as "a, b" or "a, b, c and 2 more"."""
    text = ", ".join(items[:_MAX_LISTED_ITEMS])
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
