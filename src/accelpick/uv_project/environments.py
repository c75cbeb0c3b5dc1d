"""Checking that uv can use a project only with Pythons for which it has pins."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.markers import InvalidMarker, Marker

from accelpick.errors import InputError
from accelpick.machine.model import ASSUMED_ORIGIN, Machine
from accelpick.machine.tags import get_marker_environment
from accelpick.uv_project.document import ProjectDocument
from accelpick.uv_project.entries import list_entries
from accelpick.uv_project.resolution import PlatformResults
from accelpick.uv_project.settings import UV_KEYS


def require_pins_for_older_pythons(
    document: ProjectDocument, platforms: Sequence[PlatformResults]
) -> None:
    """Raise InputError if `document` allows a Python that is older than any with a solution.

    uv would install an unchecked build for it. A newer Python's pins would make `uv lock` fail,
    and so would a new `environments` setting, for any package that has only Linux wheels.
    """
    for platform in platforms:
        oldest = min(platform.results)
        for minor in reversed([n for n in platform.minor_versions if n < oldest]):
            machine = platform.machines[0].with_python(f"3.{minor}", None, ASSUMED_ORIGIN)
            if _is_supported(document, machine) and list_entries(platform.results[oldest].result):
                raise InputError(
                    f"{document.path} allows Python 3.{minor}, for which no builds were found "
                    f"for {machine.platform}, so uv could install one that does not run",
                    f"raise the lower bound of requires-python to 3.{oldest}",
                )


def _is_supported(document: ProjectDocument, machine: Machine) -> bool:
    """Return True if the user's `environments`, if there are any, include `machine`."""
    value = document.get_value((*UV_KEYS, "environments"))
    if not value:
        return True
    markers = value if isinstance(value, list) else [value]
    try:
        return any(Marker(str(text)).evaluate(get_marker_environment(machine)) for text in markers)
    except InvalidMarker as error:
        raise InputError(f"in {document.path}, tool.uv.environments is wrong: {error}") from None
