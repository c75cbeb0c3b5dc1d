"""Requirements in conda's terms, parsed from match specs or converted from pip's syntax."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.markers import Marker
from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError

from accelpick.accelerators.cuda.versions import extract_toolkit_version
from accelpick.conda.condarc import split_spec_channel
from accelpick.config.requirements import InputRequirement, parse_input_requirement
from accelpick.errors import InputError
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.models.conda_spec import parse_spec_name
from accelpick.resolution.model import matches_extra
from accelpick.wheel_index import rules
from accelpick.wheel_index.build_templates import matches_any_glob
from accelpick.wheel_index.conda_rules import get_conda_family_lead, get_conda_rule, to_conda_name
from accelpick.wheel_index.model import Project, WheelIndex


@dataclass(frozen=True)
class CondaRequirement:
    """A requirement or a constraint on one conda package."""

    name: str
    specifier: str = ""  # What follows the name in a match spec.
    channel: str | None = None
    backend: str | None = None  # Set if an extra, a local version or the name selects one.
    cuda_version: str | None = None
    marker: Marker | None = None
    operating_systems: str = "*"  # Space-separated glob patterns.
    origin: str = ""  # For a constraint that the user did not write, the package that imposes it.
    setting: str = ""  # The setting of conda that imposes it, with its file.

    @cached_property
    def match_spec(self) -> MatchSpec:
        return MatchSpec(self.name + self.specifier)

    @property
    def name_variants(self) -> list[str]:
        """The name, and then the name with each separator, which conda does not normalize."""
        return [self.name, *(re.sub("[-_.]", separator, self.name) for separator in "-._")]

    def __str__(self) -> str:
        return self.name + self.specifier

    def is_applicable(self, machine: Machine) -> bool:
        """Return True if the operating systems and the marker select `machine`."""
        if not matches_any_glob(self.operating_systems, machine.os):
            return False
        return MarkerEvaluator(machine).evaluate_marker(self.marker)


def _is_valid_requirement(requirement: CondaRequirement) -> bool:
    """Return True if the name and specifier form a match spec that has no channel or URL."""
    if re.search(r"[/\n]", requirement.specifier):
        return False
    try:
        return not requirement.match_spec.channel
    except InvalidMatchSpecError:
        return False


def parse_conda_spec(text: str, wheel_index: WheelIndex) -> CondaRequirement:
    """Parse `text` as a match spec, which may begin with `CHANNEL::`."""
    channel, spec = split_spec_channel(text)
    name = parse_spec_name(spec)
    requirement = CondaRequirement(
        name=name.lower(), specifier=spec[len(name) :], channel=channel or None
    )
    if not (re.fullmatch(r"\w[\w.-]*", name, re.ASCII) and _is_valid_requirement(requirement)):
        hint = "write it like jax, 'pytorch>=2.6', python=3.12 or conda-forge::cupy"
        raise InputError(f"{text!r} is not a conda requirement", hint)
    return replace(
        requirement,
        backend=get_conda_rule(requirement.name, wheel_index=wheel_index).get("backend"),
    )


def _get_name_backend(
    project: Project | None, conda_name: str, wheel_index: WheelIndex
) -> str | None:
    """Return the backend that a name selects, as cupy-cuda12x and pytorch-cpu do."""
    if project and project.name != project.family_lead:
        if wheel_index.get_substitutes(project.family_lead or ""):
            (backend,) = rules.get_supported_backends(project)
            return backend
    return get_conda_rule(conda_name, wheel_index=wheel_index).get("backend")


def _get_extra_backend(project: Project | None, conda_name: str, extra: str) -> str:
    """Return the backend that `extra` selects, or raise InputError if it selects none."""
    backends_by_pattern = rules.get_build_extras(project) if project else {}
    backends = (b for pattern, b in backends_by_pattern.items() if matches_extra([pattern], extra))
    if backend := next(backends, None):
        return backend
    hint = "name the packages that it adds, or list it under pip: in an environment.yml"
    raise InputError(f"conda's packages have no extras, such as {conda_name}[{extra}]", hint)


def _get_local_version_backend(conda_name: str, local_version: str, wheel_index: WheelIndex) -> str:
    """Return the backend that `local_version` selects, or raise InputError if it selects none."""
    match = re.fullmatch(r"(cpu|xpu|rocm|cu)[\d.]*", local_version)
    if not (match and get_conda_family_lead(conda_name, wheel_index=wheel_index)):
        message = f"conda has no build of {conda_name} like +{local_version}"
        raise InputError(message, "leave out the label")
    return "cuda" if match[1] == "cu" else match[1]


def to_conda_requirement(
    requirement: InputRequirement, wheel_index: WheelIndex
) -> CondaRequirement:
    """Convert pip's `requirement`, whose extras and local versions may only select a build."""
    assert requirement.name
    project = wheel_index.projects.get(requirement.name)
    name = to_conda_name(requirement.name, wheel_index=wheel_index)
    local_versions = re.findall(r"\+([^,]+)", str(requirement.specifier))
    backend = _get_name_backend(project, name, wheel_index)
    for extra in requirement.extras:
        backend = _get_extra_backend(project, name, extra)
    for local_version in local_versions:
        backend = _get_local_version_backend(name, local_version, wheel_index)
    cuda_version = extract_toolkit_version(
        " ".join([*requirement.extras, *local_versions]), wheel_index=wheel_index
    )
    if not cuda_version and (cuda_major := wheel_index.infer_cuda_major(requirement.name)):
        cuda_version = str(cuda_major)
    specifier = re.sub(r"\+[^,]*", "", str(requirement.specifier)).replace("===", "==")
    return replace(
        parse_conda_spec(name + specifier, wheel_index),
        backend=backend,
        cuda_version=cuda_version or None,
        marker=requirement.marker,
    )


def iter_conda_constraints(
    requirements: Iterable[InputRequirement], wheel_index: WheelIndex
) -> Iterator[CondaRequirement]:
    """Yield the version constraints that pip's `requirements` put on conda's packages."""
    for requirement in requirements:
        if requirement.name and requirement.specifier:
            with suppress(InputError):  # pip's resolver still enforces what conda cannot express.
                constraint = to_conda_requirement(replace(requirement, extras=()), wheel_index)
                yield replace(constraint, backend=None, cuda_version=None)


def _create_file_argument_error(text: str) -> InputError:
    return InputError(f"{text} is a file, not a package", f"use -r {text}")


def _is_location_argument(text: str) -> bool:
    if "::" in text:
        return False
    try:
        return bool(parse_input_requirement(text).url)
    except InputError:
        if Path(text).is_file():
            raise _create_file_argument_error(text) from None
        return False


def partition_requirement_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the `arguments` for conda, and the paths and URLs, which are for pip."""
    locations = [text for text in arguments if _is_location_argument(text)]
    return [text for text in arguments if text not in locations], locations


def parse_requirement_argument(text: str, wheel_index: WheelIndex) -> CondaRequirement:
    """Parse `text` in pip's syntax or conda's. A name after `CHANNEL::` is always conda's."""
    if "::" in text:
        return parse_conda_spec(text, wheel_index)
    if re.search(r"\.yml$|environment\.yaml$", text.lower()):
        raise _create_file_argument_error(text)
    try:
        pip_requirement = parse_input_requirement(text)
    except InputError:
        requirement = parse_conda_spec(text, wheel_index)
        return replace(requirement, name=to_conda_name(requirement.name, wheel_index=wheel_index))
    requirement = to_conda_requirement(pip_requirement, wheel_index)
    if requirement.name != pip_requirement.name:
        return requirement
    # pip normalizes _ and . to -, and conda does not.
    return replace(requirement, name=parse_spec_name(text.strip()).lower())
