"""pip's pairs of options that select projects, such as --only-binary and --no-binary.

A later option cancels an earlier one of its pair for the same project.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name

from accelpick.config.build_settings import ALL_PROJECTS
from accelpick.config.options import Sources

# It empties the option's list. It stays in the list, where it cancels pip's own settings.
NO_PROJECTS = ":none:"
# Each field of `Sources`, and the other one of its pair.
OPPOSITE_FIELDS = {
    "only_binary": "no_binary",
    "no_binary": "only_binary",
    "only_final": "all_releases",
    "all_releases": "only_final",
}


def remove_cancelled_selections(earlier: Sources, later: Sources) -> Sources:
    """Return `earlier` without the selections that those of `later` cancel."""
    remaining: dict[str, Any] = {}
    for field, opposite_field in OPPOSITE_FIELDS.items():
        names, opposite_names = getattr(later, field), getattr(later, opposite_field)
        if NO_PROJECTS in names or ALL_PROJECTS in (*names, *opposite_names):
            remaining[field] = ()
        else:
            cancelled_names = set(opposite_names) - {NO_PROJECTS}
            remaining[field] = [n for n in getattr(earlier, field) if n not in cancelled_names]
    return replace(earlier, **remaining)


def add_selections(sources: Sources, options: Iterable[tuple[str, str]]) -> Sources:
    """Return `sources` after `options`, each of which is a field and a comma-separated value."""
    for field, value in options:
        for name in filter(None, value.replace(",", " ").split()):
            change: dict[str, Any] = {field: [canonicalize_name(name)]}
            if name == NO_PROJECTS and ALL_PROJECTS in getattr(sources, field):
                # That option has emptied the opposite list, which must stay empty.
                change[OPPOSITE_FIELDS[field]] = [
                    NO_PROJECTS,
                    *getattr(sources, OPPOSITE_FIELDS[field]),
                ]
            later = Sources(**change)
            sources = later.merge_over(remove_cancelled_selections(sources, later))
    return sources
