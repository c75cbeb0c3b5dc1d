"""Finding and opening what `inspect` reads: a binary, an installed package or a wheel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from accelpick.binaries.members import Member, list_directory_members
from accelpick.compatibility.files import select_best_file
from accelpick.config.options import Options
from accelpick.config.requirements import InputRequirement, parse_input_requirement
from accelpick.environment.target import TargetEnvironment
from accelpick.errors import InputError
from accelpick.index.binary_info_cache import select_representative_wheel
from accelpick.index.filenames import parse_distribution_url
from accelpick.installation.context import apply_installer_configuration, get_target_distributions
from accelpick.machine.model import Machine
from accelpick.machine.tags import get_tag_platform
from accelpick.models.hashes import add_hashes
from accelpick.models.release import DistributionFile, ReleaseListing, strip_local_version
from accelpick.redaction import redact_secrets
from accelpick.urls import get_local_path, is_url
from accelpick.wheel_index import rules
lazy from accelpick.index.client import Repository
lazy from accelpick.installation.session import Session


@dataclass(frozen=True)
class InspectionSubject:
    """The files to inspect. A single binary has only a `source` and `members`."""

    source: str  # A path or a URL.
    members: Sequence[Member]
    name: str = ""
    version: Version | None = None
    tags: Sequence[str] = ()
    requires_python: str | None = None


@contextmanager
def open_subject(
    argument: str,
    machine: Machine,
    options: Options | None,
    environment: TargetEnvironment,
    *,
    installed: bool | None,
) -> Iterator[InspectionSubject]:
    """Yield the subject that `argument` names. `accelpick.inspect` describes the parameters."""
    path = Path(argument).expanduser()
    if not argument.endswith(".whl") and not is_url(argument) and path.is_file():
        yield InspectionSubject(str(path), list_directory_members(path.parent, [path.name]))
        return
    requirement = parse_input_requirement(argument)
    if not requirement.url and installed is not False:
        if subject := _find_installed_subject(requirement, machine, environment):
            yield subject
            return
    if installed:
        raise InputError(f"{argument} is not installed for {environment.python_executable}")
    options = apply_installer_configuration(options, environment)
    with Session(
        options, environment.interpreter, wheel_index=environment.interpreter.wheel_index
    ) as session:
        if requirement.url:
            file = _parse_wheel_url(requirement.url)
        else:
            file = _find_wheel_on_index(requirement, machine, options, session.repository)
        name, version = _parse_name_and_version(file)
        with session.repository.binary_info_cache.open_members(file) as members:
            url = redact_secrets(file.url)
            yield InspectionSubject(url, members, name, version, [file.tag], file.requires_python)


def _find_installed_subject(
    requirement: InputRequirement, machine: Machine, environment: TargetEnvironment
) -> InspectionSubject | None:
    """Return the installed package or substitute that satisfies `requirement`, if there is one."""
    distributions = get_target_distributions(machine, environment)
    requested_name = requirement.name or ""
    names = [requested_name, *environment.interpreter.wheel_index.get_substitutes(requested_name)]
    package = next((distributions[name] for name in names if name in distributions), None)
    if not (package and requirement.specifier.contains(package.version, prereleases=True)):
        return None
    source = str(package.metadata_path)
    members = package.list_members()
    return InspectionSubject(source, members, package.name, package.version, package.tags)


def _parse_name_and_version(file: DistributionFile) -> tuple[str, Version]:
    if link := parse_distribution_url(file.url):
        with suppress(InvalidVersion):
            return link.name, Version(link.version)
    raise InputError(f"{file.filename} has no valid version in its name")


def _parse_wheel_url(url: str) -> DistributionFile:
    location, _, fragment = url.partition("#")
    path = get_local_path(location)
    link = parse_distribution_url(url)
    if path and not path.exists():
        raise InputError(f"{path} does not exist")
    if not (link and link.file.tag) or (path and path.is_dir()):
        message = f"{path or redact_secrets(url)} is not named as a wheel is"
        raise InputError(message, "only a wheel has binaries")
    return add_hashes(link.file, (), fragment)


def _find_wheel_on_index(
    requirement: InputRequirement, machine: Machine, options: Options, repository: Repository
) -> DistributionFile:
    """Return the newest release's wheel for the platform of `machine`, even if it does not run."""
    name = requirement.name or ""
    if repository.wheel_index.is_placeholder_project(name):
        substitutes = ", ".join(repository.wheel_index.get_substitutes(name))
        raise InputError(f"{name} has no wheel of its own", f"name a flavour: {substitutes}")
    vendor_listing = _find_vendor_listing(requirement, machine, options, repository)
    listing = vendor_listing or repository.indexes.get_listing(name)
    matches = requirement.specifier.filter(listing, options.sources.pre or None)
    versions = sorted(matches, reverse=True)
    cutoff = options.get_cutoff(name)

    def list_wheels(version: Version) -> list[DistributionFile]:
        wheels = [file for file in listing[version] if file.tag]
        if cutoff:
            wheels = [file for file in wheels if (file.uploaded or "") <= cutoff]
        return [file for file in wheels if not file.yanked or len(versions) == 1]

    for wheels in map(list_wheels, versions):
        wheel = select_best_file(wheels, machine)
        if wheel := wheel or select_representative_wheel(wheels, machine.platform):
            return wheel
    if not listing:
        raise InputError(f"there is no package named {name} on the index", "check the spelling")
    newest_wheels = list_wheels(versions[0]) if versions else []
    platforms = sorted(filter(None, {get_tag_platform(file.tag) for file in newest_wheels}))
    hint = f"--platform chooses among {', '.join(platforms)}" if platforms else None
    raise InputError(f"{requirement.to_string()} has no wheel for {machine.platform}", hint)


def _find_vendor_listing(
    requirement: InputRequirement, machine: Machine, options: Options, repository: Repository
) -> ReleaseListing | None:
    """Return the listing of the vendor index that a pinned local version implies, if needed."""
    project = repository.wheel_index.get_project(requirement.name or "")
    pins = [
        Version(specifier.version)
        for specifier in requirement.specifier
        if "+" in specifier.version and specifier.operator == "=="
    ]
    if not (project and pins) or options.pypi_only:
        return None
    version = pins[0]
    if version in repository.indexes.get_listing(project.name):
        return None
    builds = rules.get_release_builds(project, strip_local_version(version), machine.platform)
    for build in rules.filter_builds_by_local_version(builds, version):
        if build.index and build.index.has_project_pages:
            return repository.indexes.get_vendor_listing(build.index, project.name, required=True)
    return None
