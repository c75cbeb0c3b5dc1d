"""The restrictions that a lock puts on the source builds of `sync`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.config.requirements import ConfigSettingPairs, InputRequirement, ProjectIndex
from accelpick.errors import InstallerError, Refusal
from accelpick.index.filenames import require_distribution_url
from accelpick.lockfile.model import BuildFile, Lock
from accelpick.machine.markers import MarkerEvaluator
from accelpick.models.release import DistributionMetadata
from accelpick.planning.plan import Plan
from accelpick.redaction import expand_variables
from accelpick.wheel_index.conda_rules import get_provided_pypi_versions


class LockedBuilds:
    """Restricts each build environment to the files that `lock` has hashes of.

    A lock from before build requirements were hashed restricts only their versions.
    """

    def __init__(self, lock: Lock) -> None:
        self._lock = lock

    def list_allowed_hashes(self) -> frozenset[str] | None:
        """Return the sha256 of every locked file, or None if the lock lacks some of them."""
        if not self._lock.build_files:
            return None
        hashes = {digest for entry in self._lock.entries for digest in entry.hashes}
        for files in self._lock.build_files.values():
            hashes.update(*(file.hashes for file in files.values()))
        return frozenset(hashes)

    def get_config_settings(self, project_name: str) -> ConfigSettingPairs:
        pairs = self._lock.config_settings.get(project_name, ())
        return tuple((key, expand_variables(value)) for key, value in pairs)

    def get_constraints(self, project_name: str) -> dict[str, list[InputRequirement]]:
        """Return the constraints on the build environment of `project_name`, by package.

        If the name is not known yet, the requirements of any locked build are allowed.
        """
        lock = self._lock
        project_names = [project_name] if project_name else list(lock.build_requires)
        versions: dict[str, list[Version]] = {}
        files: dict[str, list[BuildFile]] = {}
        for built_name in project_names:
            for name, version in lock.build_requires.get(built_name, {}).items():
                versions.setdefault(name, []).append(Version(version))
            for name, file in lock.build_files.get(built_name, {}).items():
                files.setdefault(name, []).append(file)
        constraints = {
            name: _create_constraints(name, versions[name], files.get(name, ()))
            for name in versions
        }
        for entry in lock.entries if lock.build_files else ():
            if entry.name and entry.version and entry.hashes and entry.name not in constraints:
                pin = SpecifierSet(f"=={entry.version}")
                constraints[entry.name] = [InputRequirement(entry.name, pin, hashes=entry.hashes)]
        return constraints

    def require_locked(self, project_name: str, names: Iterable[str], activity: str) -> None:
        """Raise InstallerError if the lock lacks one of the build requirements `names`."""
        if not self._lock.build_files:
            return
        if unlocked_names := sorted(set(names) - self.get_constraints(project_name).keys()):
            raise InstallerError(
                f"{activity} needs {', '.join(unlocked_names)}, which the lock has no hash of",
                "lock again on this machine, or add that to the lock's requirements",
            )

    def require_locked_dependencies(
        self, metadata: DistributionMetadata, plan: Plan, installed_names: Iterable[str]
    ) -> None:
        """Raise a refusal if `plan` does not satisfy the wheel that was built with `metadata`."""
        wheel_index = self._lock.wheel_index
        modified_names = self._lock.modified_dependencies.get(canonicalize_name(metadata.name), ())
        if "*" in modified_names:
            return
        versions = {package.name: package.version for package in plan.packages or ()}
        # A conda package may have no Python metadata.
        records = self._lock.conda_records
        names = {*installed_names, *versions, *(record.name for record in records)}
        names.update(get_provided_pypi_versions(records, wheel_index=wheel_index))
        names |= {wheel_index.get_substitute_group(name) or name for name in names}
        markers = MarkerEvaluator(plan.machine)
        for requirement in markers.get_applicable_requirements(metadata.requires):
            name = canonicalize_name(requirement.name)
            if name in modified_names:
                continue
            if name in versions:
                if requirement.specifier.contains(versions[name], prereleases=True):
                    continue
                problem = f"but the lock has {versions[name]}"
            elif names.isdisjoint({name, wheel_index.get_substitute_group(name)}):
                problem = "which the lock lacks"
            else:
                continue
            raise Refusal(
                f"as built on this machine, {metadata.name} requires {requirement}, {problem}",
                "add it to the lock's requirements, and lock again",
                "stale-lock",
            )


def _create_constraints(
    name: str, versions: Sequence[Version], files: Sequence[BuildFile]
) -> list[InputRequirement]:
    """Return the constraints that allow only `files`, which are of `versions`, for `name`."""
    hashes = frozenset(digest for file in files for digest in file.hashes)
    oldest, newest = min(versions), max(versions)
    if oldest != newest:
        specifier = SpecifierSet(f">={oldest.public},<={newest.public}")
        return [InputRequirement(name, specifier, hashes=hashes)]
    constraints = [InputRequirement(name, SpecifierSet(f"=={oldest}"), hashes=hashes)]
    if files and files[0].url:
        url = expand_variables(files[0].url)
        file = require_distribution_url(url).file._replace(sha256=files[0].hashes[0])
        constraints.append(InputRequirement(name, index=ProjectIndex(url, files=(file,))))
    return constraints
