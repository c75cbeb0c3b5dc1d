"""`--retarget` for conda: removing the builds and CUDA libraries of another machine."""

from __future__ import annotations

from dataclasses import replace

from accelpick.compatibility.conda_builds import is_cuda_build
from accelpick.conda.rattler_records import from_rattler_record
from accelpick.conda.repodata import Repodata
from accelpick.conda.requirements import CondaRequirement
from accelpick.wheel_index.build_templates import matches_any_glob
from accelpick.wheel_index.conda_rules import get_conda_role, get_conda_rule, to_conda_name


def _is_pinned_cuda_library(requirement: CondaRequirement, repodata: Repodata) -> bool:
    """Return True if `requirement` pins a dependency of CUDA builds, and matches no other build."""
    wheel_index = repodata.wheel_index
    patterns = " ".join(wheel_index.conda["retarget"]["brought"])
    if not (requirement.specifier and matches_any_glob(patterns, requirement.name)):
        return False
    records = repodata.list_matching_records(requirement)
    return all(
        is_cuda_build(from_rattler_record(record), wheel_index=wheel_index) for record in records
    )


def retarget_requirement(
    requirement: CondaRequirement, repodata: Repodata
) -> CondaRequirement | None:
    """Return `requirement` with only its version, or None if the selected builds determine it."""
    wheel_index = repodata.wheel_index
    rule = get_conda_rule(requirement.name, wheel_index=wheel_index)
    version = requirement.match_spec.version
    specifier = f" {version}" if version else ""
    if rule.get("backend"):
        # Of the packages that select a backend, only those like pytorch-gpu share their
        # project's version numbers.
        has_project_version = requirement.name.endswith(("-cpu", "-gpu"))
        name = to_conda_name(rule["project"], wheel_index=wheel_index)
        return CondaRequirement(name, specifier if has_project_version else "")
    if _is_pinned_cuda_library(requirement, repodata):
        return None
    if get_conda_role(requirement.name, wheel_index=wheel_index) in ("runtime", "part"):
        return None
    return replace(requirement, specifier=specifier, backend=None, cuda_version=None)
