"""This module selects the file of a release that the options and the machine allow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.compatibility.files import get_file_incompatibilities, select_best_file
from accelpick.errors import InputError
from accelpick.models.release import DistributionFile, strip_local_version
from accelpick.redaction import describe_url
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.model import Candidate
lazy from accelpick.config.hash_options import is_listed_hash_rejected
lazy from accelpick.index.indexes import DEFAULT_INDEX_URL


class FileSelector:
    """This class has no state of its own, so worker threads may use it."""

    def __init__(self, context: ResolutionContext) -> None:
        self._machine = context.machine
        self._wheel_index = context.wheel_index
        self._sources = context.options.sources
        self._options = context.options
        self._repository = context.repository
        sources = self._sources
        self._has_cutoff = bool(
            context.options.get_cutoff("") or sources.package_cutoffs or sources.index_cutoffs
        )
        self._required_hashes = context.request.required_hashes

    def with_best_file(
        self,
        candidate: Candidate,
        files: Sequence[DistributionFile],
        *,
        check_upload_date: bool = True,
    ) -> Candidate:
        """Return `candidate` with the best of `files`, or with the reason why none is usable."""
        allows_wheels, allows_sdists = self._sources.get_allowed_formats(candidate.name)
        usable_files = files
        if not (allows_wheels and allows_sdists):
            usable_files = [f for f in files if (allows_wheels if f.tag else allows_sdists)]
        if files and not usable_files:
            setting = "no-binary" if allows_sdists else "only-binary"
            return candidate.with_incompatibilities(
                Incompatibility(IncompatibilityKind.WHEEL, f"has no file that {setting} allows")
            )
        if candidate.name in self._required_hashes:
            usable_files = self._filter_by_hash(candidate.name, usable_files)
            if files and not usable_files:
                reason = "has no file with a hash that was given"
                return candidate.with_incompatibilities(
                    Incompatibility(IncompatibilityKind.WHEEL, reason)
                )
        if check_upload_date and usable_files and self._has_cutoff:
            cutoff = self._get_cutoff(candidate, usable_files[0])
            usable_files = self._filter_by_upload_date(candidate, usable_files)
            if not usable_files:
                return candidate.with_incompatibilities(
                    Incompatibility(IncompatibilityKind.UPLOAD_DATE, cutoff or "")
                )
        if best_file := self._select_file(candidate, usable_files):
            return replace(candidate, file=best_file)
        return candidate.with_incompatibilities(
            *get_file_incompatibilities(usable_files, self._machine)
        )

    def _select_file(
        self, candidate: Candidate, files: Sequence[DistributionFile]
    ) -> DistributionFile | None:
        """Return the best of `files`. With uv's strategies, a later index's file never wins."""
        if self._repository and self._sources.prefers_earlier_index:
            listings = self._repository.indexes.get_index_listings(candidate.name)
            files_by_index = [listing.get(candidate.version, ()) for listing in listings]
            for position in range(1, len(listings)):
                later_files = set(chain(*files_by_index[position:]))
                later_files -= set(chain(*files_by_index[:position]))
                earlier_files = [file for file in files if file not in later_files]
                if best_file := select_best_file(earlier_files, self._machine):
                    return best_file
        return select_best_file(files, self._machine)

    def filter_allowed_files(
        self, candidate: Candidate, files: Sequence[DistributionFile]
    ) -> list[DistributionFile]:
        """Return those of `files` that neither `--hash` nor `--exclude-newer` excludes."""
        return self._filter_by_upload_date(candidate, self._filter_by_hash(candidate.name, files))

    def _filter_by_hash(
        self, name: str, files: Sequence[DistributionFile]
    ) -> list[DistributionFile]:
        if not (hashes := self._required_hashes.get(name)):
            return list(files)
        # A file whose hash is not listed is checked after it is downloaded.
        return [file for file in files if not is_listed_hash_rejected(file, hashes)]

    def _find_index_url(self, candidate: Candidate, file: DistributionFile) -> str | None:
        if not self._repository:
            return self._sources.index_url or DEFAULT_INDEX_URL
        return self._repository.indexes.find_index_url(candidate.name, candidate.version, file)

    def _get_cutoff(self, candidate: Candidate, file: DistributionFile) -> str | None:
        index_url = self._find_index_url(candidate, file) if self._sources.index_cutoffs else None
        return self._options.get_cutoff(candidate.name, index_url)

    def _filter_by_upload_date(
        self, candidate: Candidate, files: Sequence[DistributionFile]
    ) -> list[DistributionFile]:
        return [f for f in files if not self._has_cutoff or self._is_old_enough(candidate, f)]

    def _is_old_enough(self, candidate: Candidate, file: DistributionFile) -> bool:
        """Return True if `file` was not uploaded after its cutoff.

        A file without a date has the recorded date of its release. Without that, it is allowed
        only on the local disk, or where uv's settings exempt it because no index lists it.
        """
        if not (cutoff := self._get_cutoff(candidate, file)):
            return True
        if file.uploaded:
            return file.uploaded <= cutoff
        records = self._wheel_index.get_release_records(candidate.name)
        recorded_files = records.get(strip_local_version(candidate.version), ())
        if dates := [recorded.uploaded for recorded in recorded_files if recorded.uploaded]:
            return min(dates) <= cutoff
        if file.url.startswith("file:"):
            return True
        # Skipping it could replace a private package by a public one, so pip stops too.
        if self._sources.pip_cutoff:
            raise InputError(
                f"{describe_url(file.url)} has no upload time, "
                f"which {self._sources.describe_setting('uploaded-prior-to')} requires",
                "use an index that lists upload times, or remove the setting",
            )
        return not (self._options.cutoff or self._find_index_url(candidate, file))
