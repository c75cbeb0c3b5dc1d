"""This module explains the wheel variants (PEP 817 and 825) that a resolution has skipped."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from accelpick.compatibility.files import select_best_file
from accelpick.index.filenames import get_variant_label
from accelpick.machine.model import Machine
from accelpick.models.release import ReleaseListing, strip_local_version
from accelpick.models.versions import iter_versions_within_bounds
from accelpick.resolution.model import Candidate, ProjectRequirement

# Each release that is examined has to be loaded from its page.
MAX_EXAMINED_RELEASES = 10


def describe_skipped_variants(
    name: str,
    listing: ReleaseListing,
    requirements: Sequence[ProjectRequirement],
    machine: Machine,
    selected: Candidate | None = None,
) -> str | None:
    """Return a sentence on the newest release that has wheel variants for `machine`, or None.

    Only the releases that satisfy `requirements`, and are not older than `selected`, count.
    """
    bounds = [requirement.version_range for requirement in requirements]
    versions = iter_versions_within_bounds(listing.versions_descending, bounds)
    for version in islice(versions, MAX_EXAMINED_RELEASES):
        if selected and version < strip_local_version(selected.version):
            break
        labels = {
            get_variant_label(wheel.filename)
            for wheel in listing.get_variant_wheels(version)
            if select_best_file([wheel], machine)
        }
        if labels and all(r.specifier.contains(version, prereleases=True) for r in requirements):
            return (
                f"{name} {version} has wheel variants ({', '.join(sorted(labels))}), which are "
                "skipped, because PEP 825 is a draft and pip cannot install them"
            )
    return None
