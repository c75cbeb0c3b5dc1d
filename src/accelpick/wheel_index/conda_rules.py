"""Lookups in the wheel index's conda.toml: subdirs, package rules, and names on PyPI."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from accelpick.errors import Refusal
from accelpick.wheel_index.caching import cache_per_instance
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.models.conda_record import CondaRecord


def get_conda_subdir(platform: str, *, wheel_index: WheelIndex) -> str:
    """Return conda's name for `platform`, such as linux-64."""
    subdirs: Mapping[str, str] = wheel_index.conda["subdirs"]
    if platform not in subdirs:
        raise Refusal(f"conda has no packages for {platform}", "use --installer pip", "cpu-isa")
    return subdirs[platform]


def get_conda_rule(name: str, *, wheel_index: WheelIndex) -> Mapping[str, Any]:
    """Return the rule for the conda package `name`, which is empty if it has none."""
    packages = wheel_index.conda["packages"]
    rule = packages.get(name, {})
    return dict(packages[rule["like"]] | rule if "like" in rule else rule)


def get_solver_rule(name: str, *, wheel_index: WheelIndex) -> Mapping[str, Any]:
    """Return the rule for `name` under `packages`, or else under `standalone`."""
    rule = get_conda_rule(name, wheel_index=wheel_index)
    return rule or wheel_index.conda["standalone"].get(name, {})


def get_conda_role(name: str, *, wheel_index: WheelIndex) -> str | None:
    """Return the role of the conda package `name`, or None if it has no rule."""
    return get_conda_rule(name, wheel_index=wheel_index).get("role")


def get_conda_family_lead(name: str, *, wheel_index: WheelIndex) -> str | None:
    """Return the lead of the family whose backend the conda package `name` follows."""
    project = wheel_index.projects.get(
        get_conda_rule(name, wheel_index=wheel_index).get("project", "")
    )
    return project.family_lead if project else None


def to_conda_name(pypi_name: str, *, wheel_index: WheelIndex) -> str:
    """Return conda's name for `pypi_name`. All substitutes of a project are one conda package."""
    project = wheel_index.projects.get(pypi_name)
    if project and project.family_lead and wheel_index.get_substitutes(project.family_lead):
        pypi_name = project.family_lead
    return wheel_index.conda["names"].get(pypi_name, pypi_name)


@cache_per_instance
def _build_pypi_name_map(wheel_index: WheelIndex) -> dict[str, list[str]]:
    """Return, by conda package, the PyPI projects of another name whose files it contains."""
    table = wheel_index.conda
    pypi_names = {conda_name: [pypi_name] for conda_name, pypi_name in table["holds"].items()}
    for pypi_name, conda_name in table["names"].items():
        pypi_names.setdefault(conda_name, []).append(pypi_name)
    return pypi_names


def _list_pypi_names(conda_name: str, wheel_index: WheelIndex) -> list[str]:
    aliases = _build_pypi_name_map(wheel_index).get(conda_name, [])
    normalized_name = canonicalize_name(conda_name)
    # PyPI's graphviz is conda's python-graphviz, so conda's graphviz is an unrelated package.
    if normalized_name in wheel_index.conda["names"]:
        return aliases
    return [normalized_name, *aliases]


def get_provided_pypi_versions(
    records: Iterable[CondaRecord], *, wheel_index: WheelIndex
) -> dict[str, Version]:
    """Return the version of each Python project that `records` provide, by its name on PyPI."""
    versions: dict[str, Version] = {}
    for record in records:
        if record.is_python_package:
            with suppress(InvalidVersion):
                versions |= dict.fromkeys(
                    _list_pypi_names(record.name, wheel_index), Version(record.version)
                )
    return versions


def get_toolkit_package_name(*, wheel_index: WheelIndex) -> str:
    """Return the package through which a CUDA version is requested."""
    return wheel_index.conda["toolkits"][0]


def find_toolkit_package(names: Container[str], *, wheel_index: WheelIndex) -> str | None:
    """Return the package among `names` that states an environment's CUDA version."""
    return next((name for name in wheel_index.conda["toolkits"] if name in names), None)


def find_jit_package(names: Container[str], wheel_index: WheelIndex) -> str | None:
    """Return a package among `names` that compiles PTX with their toolkit, for the driver."""
    if not find_toolkit_package(names, wheel_index=wheel_index):
        return None
    for name, rule in wheel_index.conda["standalone"].items():
        if name in names and "jit_compiler" in rule:
            if not any(other in names for other in rule.get("jit_unless", ())):
                return name
    return None
