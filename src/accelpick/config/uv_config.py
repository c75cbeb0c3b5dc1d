"""The meaning of uv's settings."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.config.build_settings import (
    ALL_PROJECTS,
    BuildSettings,
    ConfigSettings,
    ExtraBuildRequirement,
    merge_config_settings,
)
from accelpick.config.dependency_modifiers import DependencyModifiers, ScopedModifier
from accelpick.config.known_settings import Treatment
from accelpick.config.options import PrereleaseMode, Sources, get_index_key
from accelpick.config.policy import InstallPolicy, RefusedSetting
from accelpick.config.requirements import InputRequirement, parse_input_requirement
from accelpick.config.selections import NO_PROJECTS
from accelpick.config.setting_values import (
    SettingValues,
    parse_boolean,
    parse_choice,
    parse_list,
    parse_string,
    parse_timeout,
)
from accelpick.config.uv_files import ConfigFile, read_uv_settings
from accelpick.config.uv_indexes import parse_index_settings, parse_package_cutoffs, parse_uv_cutoff
from accelpick.errors import InputError
from accelpick.models.release import DistributionMetadata, parse_requirement
lazy from accelpick.config.hash_options import parse_hashes

_RESOLUTION_MODES = ("highest", "lowest", "lowest-direct")
# The variables that replace the detected hardware for `torch-backend = "auto"`.
_HARDWARE_VARIABLES = ("UV_AMD_GPU_ARCHITECTURE", "UV_CUDA_DRIVER_VERSION")


def _parse_name(value: object) -> str:
    return canonicalize_name(parse_string(value))


def _parse_version(value: object) -> str | None:
    return None if value is None else str(Version(parse_string(value)))


def _parse_named_requirement(value: object) -> InputRequirement:
    requirement = parse_input_requirement(parse_string(value))
    if not requirement.name:
        raise InputError(f"{value} has no project name")
    return requirement


def _parse_requirement_line(value: object) -> str:
    return str(parse_requirement(parse_string(value)))


def _parse_prerelease_mode(value: object) -> PrereleaseMode:
    if value == "if-necessary-or-explicit":
        return PrereleaseMode.IF_NECESSARY
    return PrereleaseMode(parse_choice(value, list(PrereleaseMode)))


def _list_values_by_project[T](
    values: SettingValues, key: str, parse: Callable[[Any], T]
) -> dict[str, list[T]]:
    """Return the result of `parse` for each project's entries in the tables of `key`."""

    def parse_table(table: Mapping[str, Any]) -> dict[str, T]:
        return {_parse_name(name): parse(value) for name, value in table.items()}

    entries: dict[str, list[T]] = {}
    for table in values.list_tables(key, parse_table):
        for name, value in table.items():
            entries.setdefault(name, []).append(value)
    return entries


def _list_selected_projects(values: SettingValues, key: str) -> list[str]:
    """Return ALL_PROJECTS if `key` is true, nothing if it is false, and else `key`-package."""
    is_enabled = values.get_value(key, parse_boolean)
    if is_enabled is None:
        return values.list_items(f"{key}-package", _parse_name)
    return [ALL_PROJECTS] if is_enabled else []


def _list_format_projects(values: SettingValues, key: str, pip_key: str) -> list[str]:
    """Return the projects of `key` and of `key`-package, and those in the list `pip_key`."""
    lists = [item for item in values.list_settings(pip_key) if isinstance(item.value, list)]
    others = [item for item in values.list_settings(key) if item not in lists]
    others += values.list_settings(f"{key}-package")
    variables = SettingValues(item for item in others if item.is_from_variable)
    files = SettingValues(item for item in others if not item.is_from_variable)
    if variables.list_settings(key):
        return _list_selected_projects(variables, key)
    names: list[str] = []
    for name in SettingValues(lists).list_items(pip_key, _parse_name):
        names = [] if name == NO_PROJECTS else [*names, name]
    return [*names, *_list_selected_projects(variables, key), *_list_selected_projects(files, key)]


def _parse_modifier(value: object) -> InputRequirement | ScopedModifier:
    if not isinstance(value, dict):
        return _parse_named_requirement(value)
    package = value["package"]
    requirements = tuple(map(_parse_named_requirement, parse_list(value["dependencies"])))
    if any(requirement.url for requirement in requirements):
        raise InputError("an entry for one package cannot have a URL")
    version = _parse_version(package.get("version"))
    return ScopedModifier(_parse_name(package["name"]), version, requirements)


def _parse_metadata(table: Mapping[str, Any]) -> DistributionMetadata:
    requires_python = table.get("requires-python")
    return DistributionMetadata(
        _parse_name(table["name"]),
        _parse_version(table.get("version")) or "",
        tuple(map(_parse_requirement_line, parse_list(table.get("requires-dist", [])))),
        tuple(map(_parse_name, parse_list(table.get("provides-extra", [])))),
        requires_python and str(SpecifierSet(parse_string(requires_python))),
    )


def _parse_modifiers(values: SettingValues) -> DependencyModifiers:
    overrides = values.list_items("override-dependencies", _parse_modifier)
    exclusions = values.list_items("exclude-dependencies", _parse_modifier)
    return DependencyModifiers(
        overrides=tuple(item for item in overrides if isinstance(item, InputRequirement)),
        scoped_overrides=tuple(item for item in overrides if isinstance(item, ScopedModifier)),
        excluded_names=tuple(
            item.name or "" for item in exclusions if isinstance(item, InputRequirement)
        ),
        scoped_exclusions=tuple(item for item in exclusions if isinstance(item, ScopedModifier)),
        override_files=tuple(values.list_strings("UV_OVERRIDE")),
        exclusion_files=tuple(values.list_strings("UV_EXCLUDE")),
        metadata=tuple(values.list_items("dependency-metadata", _parse_metadata)),
        no_deps=values.is_enabled("no-deps"),
    )


def _parse_build_constraint(value: object) -> InputRequirement:
    if not isinstance(value, dict):
        return _parse_named_requirement(value)
    hashes = parse_hashes(list(map(parse_string, parse_list(value["hashes"]))))
    return replace(_parse_named_requirement(value["requirement"]), hashes=hashes)


def _parse_config_settings(table: Mapping[str, Any]) -> ConfigSettings:
    return {
        key: list(map(parse_string, value)) if isinstance(value, list) else parse_string(value)
        for key, value in table.items()
    }


def _parse_extra_requirements(items: object) -> list[ExtraBuildRequirement]:
    rows = [item if isinstance(item, dict) else {"requirement": item} for item in parse_list(items)]
    return [
        ExtraBuildRequirement(
            _parse_requirement_line(row["requirement"]),
            parse_boolean(row.get("match-runtime", False)),
        )
        for row in rows
    ]


def _parse_variables(table: Mapping[str, Any]) -> dict[str, str]:
    return {name: parse_string(value) for name, value in table.items()}


def _parse_build_settings(values: SettingValues) -> BuildSettings:
    tables = _list_values_by_project(values, "config-settings-package", _parse_config_settings)
    tables[ALL_PROJECTS] = values.list_tables("config-settings", _parse_config_settings)
    extras = _list_values_by_project(values, "extra-build-dependencies", _parse_extra_requirements)
    variables = _list_values_by_project(values, "extra-build-variables", _parse_variables)
    return BuildSettings(
        constraint_files=values.list_strings("UV_BUILD_CONSTRAINT"),
        constraints=values.list_items("build-constraint-dependencies", _parse_build_constraint),
        require_hashes=values.is_enabled("require-build-hashes"),
        config_settings={name: merge_config_settings(*row) for name, row in tables.items() if row},
        forbidden_projects=_list_format_projects(values, "no-build", "only-binary"),
        no_isolation=_list_selected_projects(values, "no-build-isolation"),
        extra_requirements={
            name: [item for items in row for item in items] for name, row in extras.items()
        },
        variables={
            name: {key: value for table in reversed(row) for key, value in table.items()}
            for name, row in variables.items()
        },
    )


def _parse_install_policy(values: SettingValues, upgrades: list[InputRequirement]) -> InstallPolicy:
    upgrade = values.is_enabled("upgrade")
    return InstallPolicy(
        refused_settings=values.list_refusals(Treatment.REFUSED_ON_INSTALL),
        require_hashes=values.is_enabled("require-hashes"),
        required_uv_version=values.get_value("required-version", _parse_version_specifier),
        python=values.get_string("python"),
        system=values.is_enabled("system"),
        python_version=values.get_value("python-version", _parse_version),
        break_system_packages=values.is_enabled("break-system-packages"),
        upgrade=upgrade,
        upgrade_dependencies=upgrade,
        upgrade_packages=[requirement.name or "" for requirement in upgrades],
        reinstall=_list_selected_projects(values, "reinstall"),
    )


def _parse_version_specifier(value: object) -> str:
    text = parse_string(value).strip()
    return str(SpecifierSet(f"=={text}" if text[:1].isdigit() else text))


def _parse_prerelease_modes(values: SettingValues) -> dict[str, PrereleaseMode]:
    by_project = _list_values_by_project(values, "prerelease-package", _parse_prerelease_mode)
    modes = {name: entries[0] for name, entries in by_project.items()}
    if mode := values.get_value("prerelease", _parse_prerelease_mode):
        modes[ALL_PROJECTS] = mode
    return modes


def _has_no_effect(setting: RefusedSetting, values: SettingValues, index_url: str | None) -> bool:
    """Return True if the other `values` leave the refused `setting` without an effect."""
    value = values.list_settings(setting.key)[0].value
    if setting.key in _HARDWARE_VARIABLES:
        return values.get_string("torch-backend") != "auto"
    if setting.key in ("UV_WORKING_DIR", "UV_WORKING_DIRECTORY"):
        return Path(value).resolve() == Path.cwd().resolve()
    if setting.key == "proxy-index" and index_url:
        urls = values.list_items(setting.key, _get_proxy_url)
        return all(get_index_key(url) == get_index_key(index_url) for url in urls)
    return False


def _get_proxy_url(entry: str | Mapping[str, Any]) -> str:
    return entry.partition("=")[2] if isinstance(entry, str) else parse_string(entry["url"])


def _parse_network_settings(values: SettingValues) -> Sources:
    proxies = {scheme: values.get_string(f"{scheme}-proxy") for scheme in ("http", "https")}
    hosts = values.list_strings("allow-insecure-host")
    return Sources(
        keyring_provider=values.get_string("keyring-provider"),
        trusted_hosts=[re.sub(r"^\w+://|/.*", "", host) for host in hosts],
        timeout=values.get_value("UV_HTTP_TIMEOUT", parse_timeout)
        or values.get_value("UV_REQUEST_TIMEOUT", parse_timeout),
        proxies_by_scheme={scheme: url for scheme, url in proxies.items() if url},
        no_proxy=values.list_strings("no-proxy"),
        cert=os.environ.get("SSL_CERT_FILE"),
        client_cert=os.environ.get("SSL_CLIENT_CERT"),
        offline=values.is_enabled("offline"),
    )


def load_uv_config(project: ConfigFile | None = None) -> Sources:
    """Return the settings that `read_uv_settings` finds."""
    values = read_uv_settings(project)
    sources = parse_index_settings(values).merge_over(_parse_network_settings(values))
    upgrades = values.list_items("upgrade-package", _parse_named_requirement)
    constraints = values.list_items("constraint-dependencies", _parse_named_requirement)
    constraints += [requirement for requirement in upgrades if requirement.specifier]
    package_cutoffs = values.list_tables("exclude-newer-package", parse_package_cutoffs)
    extras = ["*"] if values.is_enabled("all-extras") else values.list_strings("extra")
    return replace(
        sources,
        constraint_files=values.list_strings("UV_CONSTRAINT"),
        constraints=[constraint.to_string() for constraint in constraints],
        cutoff=values.get_value("exclude-newer", parse_uv_cutoff),
        package_cutoffs={k: v for table in reversed(package_cutoffs) for k, v in table.items()},
        only_binary=_list_format_projects(values, "no-build", "only-binary"),
        no_binary=_list_format_projects(values, "no-binary", "no-binary"),
        prerelease_modes=_parse_prerelease_modes(values),
        resolution=values.get_value("resolution", partial(parse_choice, choices=_RESOLUTION_MODES)),
        torch_backend=values.get_string("torch-backend"),
        no_sources=_list_selected_projects(values, "no-sources"),
        no_editable=values.is_enabled("UV_NO_EDITABLE"),
        uses_git_lfs=values.is_enabled("UV_GIT_LFS"),
        extras=extras,
        modifiers=_parse_modifiers(values),
        build=_parse_build_settings(values),
        install=_parse_install_policy(values, upgrades),
        origins=values.get_origins(),
        restrictions=values.list_restrictions(),
        refused_settings=[
            setting
            for setting in values.list_refusals(Treatment.REFUSED)
            if not _has_no_effect(setting, values, sources.index_url)
        ],
    )
