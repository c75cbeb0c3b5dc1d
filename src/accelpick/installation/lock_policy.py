"""Checking a lock against the settings of pip or uv, which `sync` cannot apply by resolving."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from accelpick.config.inputs import Inputs, build_configured_inputs
from accelpick.config.options import Options, PrereleaseMode
from accelpick.config.requirements import InputRequirement
from accelpick.config.requirements_file import RequirementCollector
from accelpick.environment.target import TargetEnvironment
from accelpick.errors import Refusal
from accelpick.index.client import Repository
from accelpick.installation.install_policy import require_allowed_environment
from accelpick.lockfile.model import Lock, LockEntry
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.planning.plan import Package, Plan
from accelpick.resolution.locked_vendor_files import require_no_vendor_files
from accelpick.resolution.model import Candidate
from accelpick.resolution.source_downloads import require_allowed_source_download


class LockPolicy:
    """The settings that apply to a `sync` with `options` into `environment`."""

    def __init__(self, options: Options, machine: Machine, environment: TargetEnvironment) -> None:
        self._inputs: Inputs = build_configured_inputs(
            RequirementCollector(options=options),
            options,
            environment.prefix,
            wheel_index=environment.interpreter.wheel_index,
        )
        self._sources = self._inputs.options.sources
        self._machine = machine
        self._markers = MarkerEvaluator(machine)
        self._environment = environment

    def require_allowed_lock(self, lock: Lock) -> None:
        """Refuse `lock` for what is known before any file is fetched or any backend runs."""
        if not lock.entries:
            return
        require_allowed_environment(self._sources, self._machine, self._environment)
        for entry in lock.entries:
            if self._sources.install.require_hashes and not entry.hashes:
                origin = self._sources.describe_setting("require-hashes")
                raise _create_refusal(entry.name or entry.url or "", "has no hash", origin)

    def require_allowed_plan(self, plan: Plan, lock: Lock, repository: Repository) -> None:
        """Refuse `plan` if it installs a package of `lock` that a setting excludes."""
        entries = {entry.name: entry for entry in lock.entries}
        for package in plan.changes:
            if self._inputs.options.pypi_only:
                self._require_no_vendor(package, entries.get(package.name), lock, repository)
            for reason, keys in (
                *self._iter_version_violations(package),
                *self._iter_file_violations(package, entries.get(package.name), repository),
                *self._iter_variant_violations(package, plan),
            ):
                origin = self._sources.describe_settings(*keys.split())
                raise _create_refusal(f"{package.name} {package.version}", reason, origin)

    def _require_no_vendor(
        self, package: Package, entry: LockEntry | None, lock: Lock, repository: Repository
    ) -> None:
        if not (entry and package.file):
            return
        # The file of `package` has the URL of any --mirror, and those of `entry` the locked one.
        filename = package.file.filename
        require_no_vendor_files(
            [file for file in entry.files if file.filename == filename],
            {**lock.request.mirrors, **self._inputs.options.mirrors},
            repository,
        )
        candidate = Candidate(package.name, Version(package.version), file=package.file)
        require_allowed_source_download(candidate, self._inputs.options, repository.wheel_index)

    def _is_violated(self, requirement: InputRequirement, package: Package) -> bool:
        if requirement.name != package.name or not self._markers.evaluate_marker(
            requirement.marker
        ):
            return False
        return not requirement.specifier.contains(package.version, prereleases=True)

    def _iter_version_violations(self, package: Package) -> Iterator[tuple[str, str]]:
        """Yield how the release of `package` violates a setting, and that setting's keys."""
        modifiers = self._sources.modifiers
        for constraint in self._inputs.constraints:
            if self._is_violated(constraint, package):
                keys = "constraint UV_CONSTRAINT constraint-dependencies upgrade-package"
                yield f"does not satisfy {constraint.to_string()}", keys
        scoped_names = {r.name for scope in modifiers.scoped_overrides for r in scope.requirements}
        for override in modifiers.overrides:
            if package.name not in scoped_names and self._is_violated(override, package):
                yield (
                    f"does not satisfy {override.to_string()}",
                    "override-dependencies UV_OVERRIDE",
                )
        if package.name in modifiers.excluded_names:
            yield "is excluded", "exclude-dependencies UV_EXCLUDE"
        if Version(package.version).is_prerelease and not package.direct:
            if self._sources.get_prerelease_mode(package.name) is PrereleaseMode.DISALLOW:
                yield "is a pre-release", "only-final prerelease prerelease-package"

    def _iter_file_violations(
        self, package: Package, entry: LockEntry | None, repository: Repository
    ) -> Iterator[tuple[str, str]]:
        """Yield how the file of `package` violates a setting. One given by URL is exempt."""
        file, options = package.file, self._inputs.options
        if not (file and entry) or entry.url:
            return
        if file.tag and not self._sources.get_allowed_formats(package.name)[0]:
            yield "is a wheel", "no-binary no-binary-package"
        if not (options.get_cutoff(package.name) or self._sources.index_cutoffs):
            return
        # A lock has no upload times, so they come from the index.
        version = Version(package.version)
        for listed in repository.indexes.get_listing(package.name).get(version, ()):
            if listed.filename == file.filename and not listed.url.startswith("file:"):
                index_url = repository.indexes.find_index_url(package.name, version, listed)
                cutoff = options.get_cutoff(package.name, index_url)
                keys = "uploaded-prior-to exclude-newer exclude-newer-package"
                if cutoff and listed.uploaded and listed.uploaded > cutoff:
                    yield (
                        f"was uploaded after {cutoff}",
                        f"{keys} index" if self._sources.index_cutoffs else keys,
                    )
                elif cutoff and not listed.uploaded and (index_url or self._sources.pip_cutoff):
                    yield "has no upload time", keys

    def _iter_variant_violations(self, package: Package, plan: Plan) -> Iterator[tuple[str, str]]:
        variant = self._sources.torch_backend
        if (
            variant in (None, "auto")
            or self._machine.os == "macos"
            or self._inputs.options.backends
        ):
            return
        for pick in plan.picks:
            if pick.name == package.name == "torch" and variant not in (pick.variant, pick.backend):
                yield f"is not the {variant} build", "torch-backend"


def _create_refusal(package: str, reason: str, origin: str) -> Refusal:
    return Refusal(
        f"the lock's {package} {reason}, which {origin} forbids",
        "run `accelpick lock` again under that setting, or remove the setting",
    )
