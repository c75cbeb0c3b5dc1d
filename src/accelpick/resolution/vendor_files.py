"""This module lists the files of a build on its vendor's index.

The files are predicted from the rules. The index is queried only when their candidate is selected.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from urllib.parse import quote

from accelpick.machine.model import Machine
from accelpick.machine.tags import get_tag_platform, get_tag_ranker
from accelpick.models.build import VendorIndex
from accelpick.models.release import DistributionFile, ReleaseListing
from accelpick.redaction import redact_secrets
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.index_access import is_index_allowed
from accelpick.resolution.model import Candidate
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.model import Project, WheelIndex


class VendorFileProvider:
    """This class owns the vendor listings that have been fetched."""

    def __init__(self, context: ResolutionContext) -> None:
        self._options = context.options
        self._machine = context.machine
        self._repository = context.repository
        # By page URL and project name.
        self._listings: dict[tuple[str, str], ReleaseListing] = {}
        # By URL, for vendors that have no listings. A file that does not exist is None.
        self._probed_files: dict[str, DistributionFile | None] = {}

    def is_index_allowed(self, index: VendorIndex) -> bool:
        """Return False under `--pypi-only`, or under `--no-index` if `index` has no mirror."""
        return is_index_allowed(index, self._options)

    def get_page_url(self, index: VendorIndex, name: str) -> str:
        """Return the URL of the page of `name`, without credentials, for a message."""
        return redact_secrets(self._options.apply_mirrors(index.get_project_url(name)))

    def get_listing(self, index: VendorIndex, name: str, *, required: bool) -> ReleaseListing:
        """Return the releases of `name` on `index`. With `required`, no page is an error."""
        assert self._repository
        key = index.get_project_url(name), name
        if key not in self._listings or (required and not self._listings[key]):
            self._listings[key] = self._repository.indexes.get_vendor_listing(
                index, name, required=required
            )
        return self._listings[key]

    def confirm_candidate(self, candidate: Candidate) -> None:
        """Query the index of `candidate`, so that `get_files` returns the actual files."""
        index, file = candidate.index, candidate.file
        assert index
        assert file
        assert self._repository
        if index.has_project_pages:
            self.get_listing(index, candidate.name, required=candidate.build.confirmed)
        else:
            self._probed_files[file.url] = self._repository.indexes.find_vendor_file(file)

    def get_files(
        self, project: Project, candidate: Candidate, pypi_files: Sequence[DistributionFile]
    ) -> tuple[list[DistributionFile], bool]:
        """Return the files of `candidate`, and whether they are unconfirmed."""
        index = candidate.index
        assert index
        listing = self._listings.get((index.get_project_url(project.name), project.name))
        if listing is not None:
            files = listing.get(candidate.version, ())
            return [file for file in files if _is_variant_file(file, index, candidate)], False
        files = self._list_expected_files(project, candidate, pypi_files)
        probed = [self._probed_files[file.url] for file in files if file.url in self._probed_files]
        if probed:
            return list(filter(None, probed)), False
        return files, True

    def _list_expected_files(
        self, project: Project, candidate: Candidate, pypi_files: Sequence[DistributionFile]
    ) -> list[DistributionFile]:
        """Return the files that the vendor is expected to list, given those on PyPI."""
        build, index, machine = candidate.build, candidate.index, self._machine
        assert index
        wheels = [f for f in pypi_files if f.tag and get_tag_platform(f.tag) == machine.platform]
        platform_tag = get_tag_ranker(machine).generic_platform_tag
        requires_python = None
        if wheels:
            platform_tag = wheels[0].tag.rpartition("-")[2]
            requires_python = wheels[0].requires_python
        suffix = f"+{build.variant}" if build.local_version_in_filename else ""
        files = _create_wheel_files(
            f"{project.name.replace('-', '_')}-{candidate.version}{suffix}",
            tuple(self._get_python_tags(project, candidate, wheels)),
            build.tag or platform_tag,
            index.wheel_url or "",
            requires_python,
        )
        if not self._options.mirrors:
            return list(files)
        return [file._replace(url=self._options.apply_mirrors(file.url)) for file in files]

    def _get_python_tags(
        self, project: Project, candidate: Candidate, pypi_wheels: Sequence[DistributionFile]
    ) -> list[str]:
        """Return the `interpreter-abi` tags that the vendor's wheels are expected to have.

        The versions in the wheel index are the vendor's own. Without them, PyPI's tags are only
        an estimate, so an online resolution adds the machine's tag and lets the listing decide.
        """
        machine = self._machine
        versions = candidate.build.python_versions or project.vendor_only_releases.get(
            candidate.version.public
        )
        if versions:
            return [_format_python_tag(version) for version in versions.split()]
        if project.extended_framework and not pypi_wheels:
            return [_format_python_tag(machine.python_minor)]
        python_tags = list(dict.fromkeys(wheel.tag.rpartition("-")[0] for wheel in pypi_wheels))
        if self._repository and _can_have_additional_wheel(pypi_wheels, machine):
            python_tags.append(_format_python_tag(machine.python))
        return python_tags


@cache
def _create_wheel_files(
    stem: str,
    python_tags: tuple[str, ...],
    platform_tag: str,
    url_template: str,
    requires_python: str | None,
) -> tuple[DistributionFile, ...]:
    """Return a wheel for each of `python_tags`. Every machine of a platform expects the same."""
    files = []
    for python_tag in python_tags:
        tag = f"{python_tag}-{platform_tag}"
        filename = f"{stem}-{tag}.whl"
        url = url_template.replace("{filename}", quote(filename))
        files.append(DistributionFile(filename, tag, url, requires_python=requires_python))
    return tuple(files)


def _format_python_tag(python_version: str) -> str:
    """Return the `interpreter-abi` tag for "3.12", "3.14t", or "3" (any Python 3)."""
    if python_version == "3":
        return "py3-none"
    abi = f"cp{python_version.replace('.', '')}"
    return f"{abi.removesuffix('t')}-{abi}"


def _can_have_additional_wheel(pypi_wheels: Sequence[DistributionFile], machine: Machine) -> bool:
    """Return True if a vendor may have a wheel for `machine.python` although PyPI has none.

    A vendor can be one Python release ahead of PyPI, which accepts no wheel for a pre-release.
    """
    if any(get_tag_ranker(machine).get_python_rank(wheel.tag) is not None for wheel in pypi_wheels):
        return False
    matches = (re.match(r"cp3(\d+)", wheel.tag) for wheel in pypi_wheels)
    minor_versions = [int(match[1]) for match in matches if match]
    return (
        bool(minor_versions)
        and parse_version_tuple(machine.python_minor)[1] <= max(minor_versions) + 1
    )


def _is_variant_file(file: DistributionFile, index: VendorIndex, candidate: Candidate) -> bool:
    """Return True if `file` is a wheel of the variant that `index` serves.

    Such an index also lists the files of its parent directory, which have no local version.
    """
    if not file.tag:
        return False
    directory = index.url.rstrip("/").rpartition("/")[2]
    return bool(candidate.version.local or not index.wheel_url or f"/{directory}/" in file.url)


def select_next_unconfirmed(candidates: Sequence[Candidate], wheel_index: WheelIndex) -> Candidate:
    """Return the one of the unconfirmed `candidates` whose vendor index is queried first.

    A bundle or an extension comes first, because it decides which build of its framework is needed.
    """

    def get_priority(candidate: Candidate) -> tuple[bool, bool]:
        is_bundle = bool(candidate.index and candidate.index.bundle)
        return is_bundle, wheel_index.is_extension(candidate.name)

    return max(candidates, key=get_priority)
