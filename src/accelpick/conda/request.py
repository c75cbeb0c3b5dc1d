"""Arguments, environment.yml files and conda's settings, merged into one request."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rattler import Channel
from rattler.exceptions import InvalidChannelError

from accelpick.conda import policy
from accelpick.conda.channel_selection import select_channels
from accelpick.conda.condarc import Condarc, read_condarc
from accelpick.conda.requirements import (
    CondaRequirement,
    iter_conda_constraints,
    parse_conda_spec,
    parse_requirement_argument,
    to_conda_requirement,
)
from accelpick.config.environment_file import EnvironmentFile
from accelpick.config.inputs import Inputs, build_configured_inputs
from accelpick.config.options import Options
from accelpick.config.project_inputs import iter_directory_constraints
from accelpick.config.requirements import InputRequirement, parse_input_requirement
from accelpick.config.requirements_file import RequirementCollector
from accelpick.config.url_tokens import record_index_tokens
from accelpick.environment.conda_prefix import find_conda_program
from accelpick.errors import InputError
from accelpick.models.conda_record import redact_channel_url
from accelpick.prefixes import is_conda_prefix
from accelpick.redaction import redact_secrets, strip_channel_credentials
from accelpick.urls import convert_to_url
from accelpick.wheel_index.conda_rules import get_toolkit_package_name
from accelpick.wheel_index.model import WheelIndex


@dataclass(frozen=True)
class CondaRequest:
    """Everything that the user requested of a conda environment."""

    requirements: Sequence[CondaRequirement]
    constraints: Sequence[CondaRequirement]  # They apply to a package only if it is installed.
    channels: Sequence[str]  # As the user wrote them.
    condarc: Condarc
    pip_inputs: Inputs  # It has no requirements unless the request has pip dependencies.
    activation_variables: Mapping[str, str]
    wheel_index: WheelIndex

    @property
    def options(self) -> Options:
        return self.pip_inputs.options

    @property
    def redacted_channels(self) -> list[str]:
        """The channels for a conda program, which has the user's settings but not --mirror."""
        return [
            location
            for channel in self.channels
            for location in self.list_redacted_locations(channel)
        ]

    def list_channel_urls(self, channel: str) -> list[str]:
        """Return the URLs of `channel`, after conda's settings and --mirror."""
        if channel in self.options.mirrors:
            return [convert_to_url(self.options.mirrors[channel]).rstrip("/") + "/"]
        return [self.options.apply_mirrors(url) for url in self._list_configured_urls(channel)]

    def _list_configured_urls(self, channel: str) -> list[str]:
        try:
            return [Channel(url).base_url for url in self.condarc.expand_channel(channel)]
        except InvalidChannelError:
            raise InputError(redact_channel_url(f"{channel!r} is not a channel")) from None

    def list_locations(self, channel: str) -> list[str]:
        """Return the name of `channel`, or its URLs if --mirror or a path changes them."""
        locations = self.list_channel_urls(channel)
        if locations == self._list_configured_urls(channel) and channel[0] not in ".~":
            locations = [channel]
        return [strip_channel_credentials(location).rstrip("/") for location in locations]

    def list_redacted_locations(self, channel: str) -> list[str]:
        return [redact_secrets(location) for location in self.list_locations(channel)]


def _require_channels_allowed(request: CondaRequest) -> None:
    """Raise an `InputError` if conda's settings forbid a channel, or one that --mirror replaces."""
    condarc = request.condarc
    for channel in request.channels:
        for url in request.list_channel_urls(channel):
            policy.require_channel_allowed(condarc, url, condarc.expand_channel(channel))
            policy.require_no_channel_settings(condarc, url)


def _parse_setting_spec(spec: str, setting: str, wheel_index: WheelIndex) -> CondaRequirement:
    try:
        return replace(parse_conda_spec(spec, wheel_index), setting=setting)
    except InputError as error:
        raise InputError(f"in {setting}, {error}", error.hint) from None


def _list_default_requirements(
    requirements: Sequence[CondaRequirement],
    prefix: Path | None,
    condarc: Condarc,
    wheel_index: WheelIndex,
) -> list[CondaRequirement]:
    """Return what `create_default_packages` adds to `requirements` in a new environment."""
    if not condarc.create_default_packages or (prefix and is_conda_prefix(prefix)):
        return []
    setting = f"conda's setting {condarc.settings['create_default_packages']}"
    defaults = [
        _parse_setting_spec(spec, setting, wheel_index) for spec in condarc.create_default_packages
    ]
    requested_names = {requirement.name for requirement in requirements}
    return [requirement for requirement in defaults if requirement.name not in requested_names]


def _read_explicit_constraints(inputs: Inputs) -> list[InputRequirement]:
    """Return the constraints that flags and files name, without those of pip's or uv's settings."""
    sources = inputs.explicit_sources
    collector = RequirementCollector(
        constraints=[*map(parse_input_requirement, sources.constraints)]
    )
    for file in sources.constraint_files:
        collector.read_file(file, constraint=True)
    return collector.constraints


def _iter_implied_constraints(
    requirements: Iterable[CondaRequirement], inputs: Inputs, wheel_index: WheelIndex
) -> Iterator[CondaRequirement]:
    """Yield the projects' Python versions, and the CUDA versions that `requirements` select."""
    for requires_python in inputs.requires_python_by_project.values():
        if requires_python:
            yield CondaRequirement("python", str(requires_python))
    if inputs.options.retarget:
        return
    for requirement in requirements:
        if requirement.cuda_version:
            specifier = f" {requirement.cuda_version}.*"
            yield CondaRequirement(
                get_toolkit_package_name(wheel_index=wheel_index),
                specifier,
                marker=requirement.marker,
            )


def _parse_file_requirements(
    file: EnvironmentFile, wheel_index: WheelIndex
) -> list[CondaRequirement]:
    try:
        return [
            replace(
                parse_conda_spec(item.spec, wheel_index), operating_systems=item.operating_systems
            )
            for item in file.dependencies
        ]
    except InputError as error:
        raise InputError(f"in {file.path}, {error}", error.hint) from None


def _select_pip_requirements(inputs: Inputs) -> list[InputRequirement]:
    """Return the requirements of `inputs` that have their own path, URL or index.

    A channel's package with the same name as one of these is a different package.
    """
    private_names = {c.name for c in inputs.constraints if c.index or c.url}
    return [r for r in inputs.requirements if r.url or r.index or r.name in private_names]


def _build_pip_inputs(
    collector: RequirementCollector,
    inputs: Inputs,
    files: Iterable[EnvironmentFile],
    prefix: Path | None,
    wheel_index: WheelIndex,
) -> Inputs:
    """Return the pip dependencies in `collector`, with the settings and constraints of `inputs`."""
    options = replace(inputs.options, sources=inputs.explicit_sources)
    pip_inputs = build_configured_inputs(collector, options, prefix, wheel_index=wheel_index)
    constraints = [
        *inputs.constraints,
        *pip_inputs.constraints,
        *iter_directory_constraints(
            pip_inputs.requirements, pip_inputs.options, wheel_index=wheel_index
        ),
    ]
    return replace(
        pip_inputs,
        constraints=list(dict.fromkeys(constraints)),
        requirement_files=[
            *inputs.requirement_files,
            *pip_inputs.requirement_files,
            *(file.path for file in files),
        ],
        requires_python_by_project=inputs.requires_python_by_project,
    )


def build_conda_request(
    arguments: Sequence[str],
    files: Sequence[EnvironmentFile],
    inputs: Inputs,
    prefix: Path | None,
    wheel_index: WheelIndex,
) -> CondaRequest:
    """Merge the requirement `arguments`, environment `files` and `inputs` in pip's formats.

    The requirements of `inputs` become conda's, unless they have their own source.
    """
    program = find_conda_program()
    condarc = read_condarc(program, prefix, wheel_index)
    policy.require_supported_settings(condarc, program, is_solving=True)
    if any(requirement.hashes for requirement in inputs.requirements):
        raise InputError("the hashes of wheels cannot hold for conda's packages", "use pip or uv")
    pip_collector = RequirementCollector(
        _select_pip_requirements(inputs),
        installs_nested_requirements=inputs.options.installer == "pip",
    )
    requirements = [parse_requirement_argument(text, wheel_index) for text in arguments]
    requirements += [
        to_conda_requirement(requirement, wheel_index)
        for requirement in inputs.requirements
        if requirement not in pip_collector.requirements
    ]
    for file in files:
        requirements += _parse_file_requirements(file, wheel_index)
        pip_collector.base_directory = file.path.resolve().parent  # conda runs pip there.
        pip_section = "\n".join(file.pip_dependencies)
        pip_collector.parse_content(pip_section, Path(f"{file.path}, under pip:"))
    requirements = [
        replace(item, specifier="") if item.name in inputs.options.unpinned_names else item
        for item in requirements
    ]
    pip_inputs = _build_pip_inputs(pip_collector, inputs, files, prefix, wheel_index)
    pip_constraints = [*_read_explicit_constraints(inputs), *pip_collector.requirements]
    requirements += _list_default_requirements(requirements, prefix, condarc, wheel_index)
    channels = select_channels(
        [*inputs.options.channels, *(channel for file in files for channel in file.channels)],
        condarc,
        wheel_index,
        override=inputs.options.override_channels,
    )
    channels += [requirement.channel for requirement in requirements if requirement.channel]
    pins = policy.iter_pins(condarc, prefix)
    request = CondaRequest(
        requirements=requirements,
        constraints=[
            *(_parse_setting_spec(pin.spec, pin.setting, wheel_index) for pin in pins),
            *iter_conda_constraints(pip_constraints, wheel_index),
            *_iter_implied_constraints(requirements, inputs, wheel_index),
        ],
        channels=list(dict.fromkeys(channels)),
        condarc=condarc,
        pip_inputs=pip_inputs,
        activation_variables={k: v for file in files for k, v in file.variables.items()},
        wheel_index=wheel_index,
    )
    channel_urls = [url for name in request.channels for url in request.list_channel_urls(name)]
    record_index_tokens(channel_urls, wheel_index)
    _require_channels_allowed(request)
    return request
