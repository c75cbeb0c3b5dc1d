"""This module converts the user's inputs to the requirements that apply to one machine."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import InvalidRequirement
from packaging.version import InvalidVersion, Version

from accelpick.config.inputs import Inputs
from accelpick.config.options import Sources
from accelpick.config.policy import RefusedSetting, require_no_refused_settings
from accelpick.config.requirements import InputRequirement, ProjectIndex
from accelpick.errors import InputError, Refusal
from accelpick.machine.markers import MarkerEvaluator
from accelpick.resolution.model import ProjectRequirement, RequirementOrigin
from accelpick.resolution.preferences import expand_to_families
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.index.client import Repository


class _ConstraintsByProject(Mapping[str, Sequence[ProjectRequirement]]):
    """As in pip and uv, the URL of a constraint is read only if its project is needed."""

    def __init__(
        self, constraints: Iterable[InputRequirement], repository: Repository | None
    ) -> None:
        self._repository = repository
        self._constraints: dict[str, list[InputRequirement]] = {}
        self._requirements: dict[str, Sequence[ProjectRequirement]] = {}
        for constraint in constraints:
            self._constraints.setdefault(constraint.name or "", []).append(constraint)

    def __getitem__(self, name: str) -> Sequence[ProjectRequirement]:
        if name not in self._requirements:
            self._requirements[name] = [
                create_project_requirement(item, RequirementOrigin.CONSTRAINT, self._repository)
                for item in self._constraints[name]
            ]
        return self._requirements[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._constraints)

    def __len__(self) -> int:
        return len(self._constraints)


@value_class(eq=False)
class UserRequest:
    """This value holds the inputs whose markers match the machine. Mappings are by project."""

    # Each has a name, even if the user gave only its URL.
    input_requirements: Sequence[InputRequirement]
    input_constraints: Sequence[InputRequirement]
    requirements: Mapping[str, Sequence[ProjectRequirement]]
    constraints: Mapping[str, Sequence[ProjectRequirement]]
    # The only index that each of these projects may come from.
    project_indexes: Mapping[str, ProjectIndex]
    required_hashes: Mapping[str, frozenset[str]]
    upgrade_names: Collection[str]

    def list_requested_projects(self, wheel_index: WheelIndex) -> set[str]:
        """Return the requested projects that the wheel index has, and their family leads."""
        has_framework = any(
            wheel_index.get_project_role(name) == "framework" for name in self.requirements
        )
        names: set[str] = set()
        for name, requirements in self.requirements.items():
            if not (project := wheel_index.projects.get(name)):
                continue
            # The output of `pip freeze` pins a tool only because a framework depends on it.
            is_pinned = all(requirement.is_pin for requirement in requirements)
            if not (project.role == "tool" and is_pinned and has_framework):
                names.update([name, project.family_lead or name])
        return names


def build_user_request(
    inputs: Inputs, markers: MarkerEvaluator, repository: Repository | None, wheel_index: WheelIndex
) -> UserRequest:
    """Return the request of `inputs`. Requirements with a URL are fetched from `repository`."""
    sources = inputs.options.sources
    require_no_refused_settings(sources.refused_settings)
    requests = _list_applicable(
        sources.modifiers.modify_requests(inputs.requirements), markers, sources
    )
    input_requirements = [_with_resolved_name(request, repository) for request in requests]
    input_constraints = _list_applicable(
        [*inputs.constraints, *sources.modifiers.iter_source_constraints()], markers, sources
    )
    project_indexes: dict[str, ProjectIndex] = {}
    version_constraints = []
    for constraint in input_constraints:
        if constraint.name and constraint.index:
            index = project_indexes.setdefault(constraint.name, constraint.index)
            if index != constraint.index:
                raise InputError(
                    f"{constraint.name} is to come from both {index.url} and {constraint.index.url}"
                )
        else:
            version_constraints.append(constraint)
    constraints = _ConstraintsByProject(version_constraints, repository)
    requirements = _group_by_project(input_requirements, repository)
    upgrade_names: Collection[str] = sources.install.upgrade_packages
    if inputs.options.upgrade:
        upgrade_names = [*upgrade_names, *expand_to_families(requirements, wheel_index=wheel_index)]
    return UserRequest(
        input_requirements=input_requirements,
        input_constraints=input_constraints,
        requirements=requirements,
        constraints=constraints,
        project_indexes=project_indexes,
        required_hashes=_intersect_hashes([*input_requirements, *input_constraints]),
        upgrade_names=upgrade_names,
    )


def create_project_requirement(
    request: InputRequirement, origin: RequirementOrigin, repository: Repository | None
) -> ProjectRequirement:
    """Return `request` as a requirement on its project, without its extras."""
    assert request.name
    direct = None
    if request.url and repository:
        direct = repository.get_direct_reference(request.url, editable=request.is_editable)
    return ProjectRequirement(request.name, request.specifier, direct=direct, origin=origin)


def _list_applicable(
    requests: Iterable[InputRequirement], markers: MarkerEvaluator, sources: Sources
) -> list[InputRequirement]:
    """Return those of `requests` that apply to the machine, as the settings in `sources` say."""
    applicable = [request for request in requests if _is_applicable(request, markers)]
    if sources.uses_git_lfs and any((item.url or "").startswith("git+") for item in applicable):
        alternative = "configure Git LFS in git, with `git lfs install`"
        origin = sources.describe_setting("UV_GIT_LFS")
        require_no_refused_settings([RefusedSetting("UV_GIT_LFS", origin, alternative)])
    if sources.no_editable:
        return [replace(request, is_editable=False) for request in applicable]
    return applicable


def _is_applicable(request: InputRequirement, markers: MarkerEvaluator) -> bool:
    try:
        return markers.evaluate_marker(request.marker)
    except InvalidRequirement as error:
        raise InputError(str(error)) from None


def _with_resolved_name(
    request: InputRequirement, repository: Repository | None
) -> InputRequirement:
    """Return `request` with the name in the metadata at its URL, if it has a URL."""
    if not request.url:
        return request
    assert repository
    metadata = repository.get_direct_reference(request.url, editable=request.is_editable).metadata
    if request.name not in (None, metadata.name):
        raise InputError(f"{request.url} holds {metadata.name}, not {request.name}")
    try:
        Version(metadata.version)
    except InvalidVersion:
        raise InputError(f"{request.url} has the invalid version {metadata.version!r}") from None
    return replace(request, name=metadata.name)


def _group_by_project(
    requests: Iterable[InputRequirement], repository: Repository | None
) -> dict[str, list[ProjectRequirement]]:
    requirements: dict[str, list[ProjectRequirement]] = {}
    for request in requests:
        requirement = create_project_requirement(request, RequirementOrigin.REQUEST, repository)
        requirements.setdefault(requirement.name, []).append(requirement)
    return requirements


def _intersect_hashes(requests: Iterable[InputRequirement]) -> dict[str, frozenset[str]]:
    """Return, for each project, the hashes that all of `requests` with hashes allow."""
    hashes: dict[str, frozenset[str]] = {}
    for request in requests:
        if request.name and request.hashes:
            hashes[request.name] = hashes.get(request.name, request.hashes) & request.hashes
            if not hashes[request.name]:
                message = f"the requirements on {request.name} have no hash in common"
                raise Refusal(message, "correct the --hash options that are out of date")
    return hashes
