"""The settings of pip and uv that bind a change to an environment."""

from __future__ import annotations

import shutil
from dataclasses import replace
from urllib.parse import parse_qsl
lazy import subprocess

from packaging.specifiers import SpecifierSet

from accelpick.config.inputs import Inputs
from accelpick.config.options import Sources, create_missing_hash_error
from accelpick.config.policy import RefusedSetting, require_no_refused_settings
from accelpick.config.requirements import InputRequirement
from accelpick.environment.target import TargetEnvironment
from accelpick.errors import InputError
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine


def is_virtual_environment(environment: TargetEnvironment) -> bool:
    if environment.new_venv_directory:
        return True
    return not environment.unavailable_error and environment.interpreter.python_info["is_venv"]


def _require_uv_version(specifier: str, origin: str) -> None:
    command = [shutil.which("uv") or "uv", "--version"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        version = output.split()[1]
    except OSError, subprocess.CalledProcessError, IndexError:
        raise InputError(f"the version of uv is unknown, and {origin} restricts it") from None
    if not SpecifierSet(specifier).contains(version, prereleases=True):
        message = f"uv {version} does not satisfy {specifier}, which {origin} requires"
        raise InputError(message, "put that version of uv on PATH")


def require_allowed_environment(
    sources: Sources, machine: Machine, environment: TargetEnvironment
) -> None:
    """Raise an InputError unless the settings in `sources` let `environment` be changed."""
    policy = sources.install
    refused_settings = [*sources.refused_settings, *policy.refused_settings]
    if policy.python_version and policy.python_version.split(".")[:2] != machine.python_minor.split(
        "."
    ):
        origin = sources.describe_setting("python-version")
        alternative = f"name an environment that has Python {policy.python_version}"
        refused_settings.append(RefusedSetting("python-version", origin, alternative))
    require_no_refused_settings(refused_settings)
    if policy.require_virtualenv and not is_virtual_environment(environment):
        origin = sources.describe_setting("require-virtualenv")
        message = f"the target is not a virtual environment, which {origin} requires"
        raise InputError(message, "install into one, with --venv DIR")
    if policy.required_uv_version:
        _require_uv_version(policy.required_uv_version, sources.origins["required-version"])


def _is_pinned(requirement: InputRequirement) -> bool:
    specifiers = requirement.specifier
    is_exact = any(s.operator in ("==", "===") and "*" not in s.version for s in specifiers)
    return is_exact or bool(requirement.url)


def _add_url_hash(requirement: InputRequirement) -> InputRequirement:
    """Return `requirement` with the hash in the fragment of its URL, which counts as a --hash."""
    fragment = dict(parse_qsl((requirement.url or "").partition("#")[2]))
    if requirement.hashes or "sha256" not in fragment:
        return requirement
    return replace(requirement, hashes=frozenset([fragment["sha256"].lower()]))


def _require_hashed_requests(inputs: Inputs, machine: Machine) -> None:
    """Refuse a request without a pin or a hash, before any of its code can run."""
    markers = MarkerEvaluator(machine)
    sources = inputs.options.sources
    requests = list(sources.modifiers.modify_requests(inputs.requirements))
    for request in requests:
        related = [r for r in (*requests, *inputs.constraints) if r.name and r.name == request.name]
        related.append(request)
        is_verified = any(item.hashes for item in related) and any(map(_is_pinned, related))
        is_locked = bool(request.index and request.index.files)
        if not (is_verified or is_locked) and markers.evaluate_marker(request.marker):
            raise create_missing_hash_error(request.to_string(), sources)


def apply_install_policy(
    inputs: Inputs, machine: Machine, environment: TargetEnvironment
) -> Inputs:
    """Return `inputs` as they are resolved to change `environment`, unless a setting forbids it."""
    options, sources = inputs.options, inputs.options.sources
    policy = sources.install
    require_allowed_environment(sources, machine, environment)
    upgrade = options.upgrade or policy.upgrade
    if policy.reinstall or policy.upgrade_dependencies:
        names = list(environment.get_installed_distributions())
        reinstall = [*options.reinstall, *filter(policy.should_reinstall, names)]
        options = replace(options, reinstall=reinstall)
        if upgrade and policy.upgrade_dependencies:
            sources = replace(sources, install=replace(policy, upgrade_packages=names))
    sources = replace(sources, require_hashes=sources.require_hashes or policy.require_hashes)
    inputs = replace(inputs, options=replace(options, sources=sources, upgrade=upgrade))
    if sources.require_hashes:
        inputs = replace(inputs, requirements=list(map(_add_url_hash, inputs.requirements)))
        _require_hashed_requests(inputs, machine)
    return inputs
