"""The guards and notes of a plan for an environment that inherits packages."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.errors import Refusal
from accelpick.resolution.model import Candidate
from accelpick.resolution.result import ResolutionResult
lazy from accelpick.environment.distributions import InstalledDistribution
lazy from accelpick.environment.inherited_packages import is_in_source_tree
lazy from accelpick.resolution.vendor_builds import explain_unsuitable_build


def list_inherited_names(result: ResolutionResult) -> list[str]:
    """Return the inherited packages that the solution keeps or shadows."""
    packages = result.environment.packages
    names = result.solution.candidates.keys() & packages.keys()
    return sorted(name for name in names if packages[name].is_inherited)


def _describe_package(package: InstalledDistribution) -> str:
    return f"{package.name} {package.version} in {package.metadata_path.parent}"


def _describe_other_python(package: InstalledDistribution) -> str:
    return f"is built for another version of Python ({package.tags[0].rpartition('-')[0]})"


def require_shadowable(
    environment: InstalledEnvironment, candidates: Mapping[str, Candidate]
) -> None:
    """Raise a `Refusal` if Python would import an inherited package instead of a new one."""
    wheel_index = environment.wheel_index
    for package in environment.packages.values():
        if not package.precedes_environment:
            continue
        group = wheel_index.get_substitute_group(package.name)
        for name, candidate in candidates.items():
            is_substitute = group and group == wheel_index.get_substitute_group(name)
            if candidate.installed or not (name == package.name or is_substitute):
                continue
            if candidate.direct and is_in_source_tree(package, candidate.direct.url):
                continue
            lines = [
                f"Python would import {_describe_package(package)} instead of {candidate}",
                "That directory comes before the environment's site-packages on sys.path.",
            ]
            hint = "remove it from PYTHONPATH, or set PYTHONNOUSERSITE=1 if it is the user site"
            if package.name in environment.other_python_names:
                lines.append(f"Its {package.name} {_describe_other_python(package)}.")
                hint = "use that version of Python, or remove the directory from PYTHONPATH"
            raise Refusal("\n".join(lines), hint, "duplicate-packages")


def require_inherited_packages_intact(
    environment: InstalledEnvironment,
    candidates: Mapping[str, Candidate],
    removed_names: Collection[str],
) -> None:
    """Raise a `Refusal` if a lock cannot shadow an inherited package, or would break one."""
    if not any(package.is_inherited for package in environment.packages.values()):
        return
    require_shadowable(environment, candidates)
    broken_names = environment.iter_broken_packages(candidates, removed_names)
    if names := [name for name in broken_names if environment.packages[name].is_inherited]:
        raise Refusal(
            f"the lock would break packages that the environment inherits: {', '.join(names)}",
            "add them to the lock, or use an environment that inherits no packages",
        )


def iter_inheritance_notes(result: ResolutionResult) -> Iterator[str]:
    """Yield why a vendor's build is shadowed, and the inherited plugins that cannot be removed."""
    environment = result.environment
    candidates = result.solution.candidates
    for name in list_inherited_names(result):
        package = environment.packages[name]
        if name in environment.other_python_names:
            yield f"the inherited {name} {package.version} {_describe_other_python(package)}"
        elif reason := explain_unsuitable_build(name, environment, result.backend_selector):
            yield f"the inherited {name} {package.version} {reason}"
    for name in environment.find_inherited_conflicts(candidates):
        if result.wheel_index.get_project_role(name) == "part":
            description = _describe_package(environment.packages[name])
            yield f"{description} is for another build, and stays because it is inherited"
