"""Source distributions whose build backend downloads from a vendor's host."""

from __future__ import annotations

from accelpick.config.options import Options
from accelpick.errors import Refusal
from accelpick.models.release import parse_specifier
from accelpick.resolution.model import Candidate
from accelpick.wheel_index.model import WheelIndex


def require_allowed_source_download(
    candidate: Candidate, options: Options, wheel_index: WheelIndex
) -> None:
    """Raise a `Refusal` if building `candidate` uses a vendor's host that `options` exclude.

    The search does not continue, because the older releases are built in the same way.
    """
    is_pypi_only = options.pypi_only or options.assumes_vendor_indexes
    if not (is_pypi_only or options.sources.no_index) or candidate.installed:
        return
    project = wheel_index.projects.get(candidate.name)
    if not (project and project.source_download and candidate.from_source):
        return
    versions = parse_specifier(project.source_download.get("versions", ""))
    if versions.contains(candidate.version, prereleases=True):
        host = project.source_download["host"]
        setting = "--pypi-only" if is_pypi_only else "no-index"
        raise Refusal(
            f"{candidate.name} {candidate.version} downloads from {host} while it is built, "
            f"which {setting} forbids",
            f"leave out {setting}, or provide the wheel of that release with --find-links",
        )
