"""Planning wheels from a lock, without resolving."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from accelpick.compatibility.files import select_best_file
from accelpick.config.options import Options
from accelpick.environment.build_record import get_extension_record_fields
from accelpick.environment.distributions import InstalledDistribution
from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.environment.platform_origin import get_cpu_record_fields, needs_index_cpu
from accelpick.environment.target import TargetEnvironment
from accelpick.errors import InputError, NetworkError, Refusal
from accelpick.guards import require_no_broken_packages
from accelpick.index.client import Repository
from accelpick.index.notices import describe_project_status, describe_yank
from accelpick.installation.context import apply_installer_configuration
from accelpick.installation.locked_files import find_locked_files
from accelpick.installation.transaction import find_packages_sharing_files
from accelpick.lockfile.compatibility import LockCompatibilityResult
from accelpick.lockfile.model import Lock, LockEntry
from accelpick.lockfile.request import restore_request
from accelpick.machine.model import Machine
from accelpick.models.release import DistributionFile
from accelpick.planning.inheritance import require_inherited_packages_intact
from accelpick.planning.notes import list_variable_notes
from accelpick.planning.plan import Package, PackageAction, Pick, Plan
from accelpick.redaction import expand_variables, redact_secrets
from accelpick.resolution.model import GENERIC_BUILD, Candidate
from accelpick.threads import map_parallel
from accelpick.urls import add_hash_fragment
from accelpick.workers import MAX_WORKERS


def get_lock_options(
    lock: Lock, lock_path: Path, options: Options, environment: TargetEnvironment
) -> Options:
    """Return `options` with the index of `lock`, and the sources that its source builds need."""
    has_explicit_index = bool(options.sources.index_url)
    # With these two flags, the recorded locations would only be unreachable.
    uses_wheelhouse = options.sources.no_index and options.sources.find_links
    if lock.build_requires:
        request = replace(lock.request, find_links=()) if uses_wheelhouse else lock.request
        options = restore_request(request, options, lock_path.resolve().parent).options
    sources = replace(options.sources, constraint_files=())
    options = apply_installer_configuration(replace(options, sources=sources), environment)
    index_url = options.sources.index_url
    if lock.index_url and not has_explicit_index:
        # A configured URL of the same index is preferred, since it may have the credentials.
        locked_url = redact_secrets(lock.index_url)  # An older lock can have a literal token.
        if redact_secrets(index_url or "").rstrip("/") != locked_url.rstrip("/"):
            index_url = expand_variables(lock.index_url)
    sources = replace(options.sources, index_url=index_url, first_index=False)
    return replace(options, sources=sources)


class LockPlanner:
    """Compares `lock` with the `installed` packages, and selects a file for each change."""

    def __init__(
        self,
        lock: Lock,
        machine: Machine,
        installed: InstalledEnvironment,
        repository: Repository,
        options: Options,
    ) -> None:
        self._lock = lock
        self._machine = machine
        self._installed = installed
        self._repository = repository
        self._wheel_index = repository.wheel_index
        self._options = options
        self._locked_versions = {name: Version(text) for name, text in lock.versions.items()}

    def build_plan(
        self, environment: TargetEnvironment, compatibility: LockCompatibilityResult, *, exact: bool
    ) -> Plan:
        """Return the plan. With `exact`, it removes the packages that are not in the lock."""
        entry_candidates = [(entry, self._create_candidate(entry)) for entry in self._lock.entries]
        candidates = {candidate.name: candidate for _, candidate in entry_candidates}
        removed_names = self._get_names_to_remove(candidates, environment, exact=exact)
        require_inherited_packages_intact(self._installed, candidates, removed_names)
        own_packages = {
            name: package
            for name, package in self._installed.packages.items()
            if not package.is_inherited
        }
        damaged_names = find_packages_sharing_files(removed_names, own_packages)
        require_no_broken_packages(
            [
                *self._installed.iter_broken_packages(candidates, removed_names),
                *(damaged_names - candidates.keys()),
            ]
        )
        changed_names = {name for name, candidate in candidates.items() if not candidate.installed}

        def plan_entry(item: tuple[LockEntry, Candidate]) -> Package:
            entry, candidate = item
            name = candidate.name
            is_forced = self._options.sources.install.should_reinstall(name)
            if (
                is_forced
                or name in damaged_names
                or self._needs_rebuild(entry, name, changed_names)
            ):
                candidate = replace(candidate, installed=None)
            return self._plan_package(entry, candidate)

        packages = map_parallel(plan_entry, entry_candidates, MAX_WORKERS)
        return Plan(
            machine=self._machine,
            picks=self._list_picks(),
            lines=(),
            find_links=(),
            env={**self._lock.build_env, **compatibility.env},
            build_env=self._lock.build_env,
            rebuilt={},
            rejected=(),
            notes=[
                *compatibility.notes,
                *list_variable_notes(compatibility.env),
                *self._iter_index_notes(packages),
            ],
            no_deps=True,
            packages=packages,
            remove=removed_names,
            extensions={
                package.name: ()
                for package in packages
                if package.needs_build and self._wheel_index.is_extension(package.name)
            },
        )

    def _iter_index_notes(self, packages: Sequence[Package]) -> Iterator[str]:
        """Yield the yanks and statuses of those `packages` whose files were found on an index."""
        for entry, package in zip(self._lock.entries, packages, strict=True):
            if package.file and not entry.files:
                if package.file.yanked:
                    yield describe_yank(f"{package.name} {package.version}", package.file)
                if status := self._repository.indexes.get_listing(package.name).status:
                    yield describe_project_status(package.name, status)

    def _needs_rebuild(self, entry: LockEntry, name: str, changed_names: set[str]) -> bool:
        """Return True if `name` is built from source, and is damaged or its framework changes."""
        if not entry.from_source:
            return False
        project = self._wheel_index.get_project(name)
        if not project:
            return self._lock.extended_frameworks.get(name) in changed_names
        return project.extended_framework in changed_names or name in self._installed.damaged_names

    def _list_picks(self) -> list[Pick]:
        return [
            Pick(
                name=name,
                version=version,
                backend=group.get_backend_for(self._machine),
                variant=group.build.variant,
                extras=(),
                index=None,
                url=None,
                evidence=None,
                why="",
            )
            for group in self._lock.primary_groups
            for name, version in group.packages.items()
        ]

    def _get_names_to_remove(
        self, candidates: Mapping[str, Candidate], environment: TargetEnvironment, *, exact: bool
    ) -> list[str]:
        if not exact:
            return self._installed.find_conflicting_packages(candidates)
        if environment.prefix and environment.prefix.resolve() == Path(sys.prefix).resolve():
            raise InputError("--exact would remove accelpick itself", "name another --venv")
        packages = self._installed.packages
        removable = {
            name
            for name, package in packages.items()
            if not (package.is_conda_managed or package.is_inherited)
        }
        return sorted(removable - candidates.keys() - {"pip"})

    def _create_candidate(self, entry: LockEntry) -> Candidate:
        """Return `entry` as a candidate, with `installed` set if that very build is installed."""
        direct = None
        name, version = entry.name or "", entry.version or ""
        if entry.url and entry.from_source:
            url = add_hash_fragment(entry.url, min(entry.hashes, default=None))
            is_editable = entry.editable and not self._options.sources.no_editable
            direct = self._repository.get_direct_reference(url, editable=is_editable)
            name, version = direct.metadata.name, direct.metadata.version
            if entry.name not in (None, name):
                raise InputError(f"the lock's source of {entry.name} now holds {name}")
        group = self._lock.machine_requirements.find_build_group(name)
        build = group.build if group else GENERIC_BUILD
        candidate = Candidate(name, Version(version), build=build, direct=direct)
        distribution = self._installed.packages.get(name)
        if distribution and self._is_locked_build(distribution, entry, candidate):
            return replace(candidate, installed=distribution)
        return candidate

    def _is_locked_build(
        self, distribution: InstalledDistribution, entry: LockEntry, candidate: Candidate
    ) -> bool:
        """Return True if `distribution` has the version and build of `entry`."""
        if distribution.name in self._installed.other_python_names:
            return False
        if distribution.version != candidate.version:
            return False
        if self._needs_other_cpu(distribution, entry, candidate):
            return False
        build_record = distribution.build_record
        variant = self._get_variant(entry, candidate)
        installed_variant = build_record.get("variant")
        if (variant or installed_variant) and variant != installed_variant:
            return False
        if candidate.direct:
            return self._installed.is_installed_from(distribution, candidate.direct)
        direct_url = distribution.direct_url
        archive_info = direct_url.get("archive_info") or {}
        if sha256 := build_record.get("source") or archive_info.get("hashes", {}).get("sha256"):
            return sha256 in entry.hashes
        if direct_url:
            url = str(direct_url.get("url")).partition("#")[0]
            return any(file.url == url for file in entry.files)
        return bool(variant or candidate.version.local or not entry.url)

    def _needs_other_cpu(
        self, distribution: InstalledDistribution, entry: LockEntry, candidate: Candidate
    ) -> bool:
        """Return True if `distribution` is a platform index's wheel, and `entry` is not."""
        return not candidate.direct and any(
            needs_index_cpu(
                distribution, index, lambda: entry.files or self._find_index_files(entry, candidate)
            )
            for index in self._wheel_index.list_platform_indexes(self._machine.platform)
            if index.cpu != candidate.build.cpu
        )

    def _plan_package(self, entry: LockEntry, candidate: Candidate) -> Package:
        name, version = candidate.name, str(candidate.version)
        libraries = self._lock.shared_libraries.get(name, ())
        if candidate.installed:
            return Package(
                name,
                version,
                PackageAction.KEEP,
                shared_libraries=libraries,
                is_inherited=candidate.installed.is_inherited,
            )
        file = candidate.direct.file if candidate.direct else self._select_file(entry, candidate)
        previous = self._installed.packages.get(name)
        return Package(
            name,
            version,
            action=PackageAction.REPLACE if previous else PackageAction.INSTALL,
            replaces=str(previous.version) if previous else None,
            file=file,
            direct=candidate.direct,
            hashes=entry.hashes,
            record=self._create_build_record(entry, candidate, file),
            nvcc_targets=candidate.build.sass if candidate.build.requires_nvcc else "",
            shared_libraries=libraries,
            is_inherited=bool(previous and previous.is_inherited),
        )

    def _create_build_record(
        self, entry: LockEntry, candidate: Candidate, file: DistributionFile | None
    ) -> dict[str, str]:
        """Return the content of the package's accelpick.json, which identifies its build."""
        record = {"variant": self._get_variant(entry, candidate)}
        if candidate.direct:
            record["source"] = candidate.direct.fingerprint
        elif entry.url and file:
            record["source"] = file.sha256
        record |= get_extension_record_fields(
            candidate.name, file, self._locked_versions, wheel_index=self._wheel_index
        )
        record |= get_cpu_record_fields(candidate.build, file, wheel_index=self._wheel_index)
        if entry.from_source:
            record |= {"sass": candidate.build.sass, "gfx": candidate.build.gfx}
        return {key: value for key, value in record.items() if value}

    def _select_file(self, entry: LockEntry, candidate: Candidate) -> DistributionFile:
        _, allows_source = self._options.sources.get_allowed_formats(candidate.name)
        if entry.from_source and not allows_source:
            sources = self._options.sources
            origin = sources.describe_settings("only-binary", "no-build", "no-build-package")
            raise Refusal(
                f"{candidate} has to be built, which only-binary forbids", f"it is set by {origin}"
            )
        files = entry.files or self._find_index_files(entry, candidate)
        copied_files = self._repository.downloader.wheelhouse.prefer_copied_files(files)
        file = select_best_file(copied_files, self._machine)
        file = file or select_best_file(files, self._machine)
        if not file:
            raise NetworkError(
                f"{candidate} has the wrong hash\nNone of its files is the one in the lock.",
                "the lock or the file was changed; nothing was installed",
            )
        return self._repository.apply_mirrors(file)

    def _find_index_files(
        self, entry: LockEntry, candidate: Candidate
    ) -> Sequence[DistributionFile]:
        return find_locked_files(
            candidate.name,
            candidate.version,
            entry.hashes,
            self._repository,
            self._machine,
            from_source=entry.from_source,
        )

    def _get_variant(self, entry: LockEntry, candidate: Candidate) -> str | None:
        """Return the variant to record for `entry`, or None if its version identifies the build."""
        lacks_local_version = (
            entry.url
            and not candidate.version.local
            and self._wheel_index.has_vendor_builds(candidate.name, self._machine.platform)
        )
        return candidate.build.variant if lacks_local_version or entry.from_source else None
