"""pip's configuration, read from the same files and variables as pip, in the same order."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
lazy import configparser

import platformdirs

from accelpick.config.build_settings import ALL_PROJECTS, BuildSettings
from accelpick.config.dependency_modifiers import DependencyModifiers
from accelpick.config.known_settings import PIP_ALIASES, PIP_SETTINGS, Treatment
from accelpick.config.options import Sources
from accelpick.config.policy import InstallPolicy
from accelpick.config.requirements import parse_config_settings
from accelpick.config.selections import OPPOSITE_FIELDS, add_selections
from accelpick.config.setting_values import (
    Setting,
    SettingValues,
    parse_boolean,
    parse_choice,
    parse_timeout,
)
from accelpick.errors import InputError
lazy from accelpick.config.cutoffs import NO_CUTOFF, parse_cutoff

_SECTIONS = ("global", "install")  # The later one takes precedence.


def _list_default_config_files(prefix: Path | None, *, include_user: bool) -> list[Path]:
    """Return the files of the system, the user and `prefix`, from lowest to highest priority."""
    pip_dirs = platformdirs.PlatformDirs("pip", appauthor=False, roaming=True, multipath=True)
    site_path = pip_dirs.site_data_dir if sys.platform == "darwin" else pip_dirs.site_config_dir
    directories = [Path(directory) for directory in site_path.split(os.pathsep)]
    if sys.platform == "linux":
        directories.append(Path("/etc"))
    if include_user:
        directories.append(Path.home() / ("pip" if os.name == "nt" else ".pip"))
        if sys.platform == "darwin" and not pip_dirs.user_config_path.is_dir():
            directories.append(Path.home() / ".config/pip")
        else:
            directories.append(pip_dirs.user_config_path)
    if prefix:
        directories.append(prefix)
    filename = "pip.ini" if os.name == "nt" else "pip.conf"
    return [directory / filename for directory in directories]


def _list_config_files(prefix: Path | None, *, read_default_files: bool) -> list[Path]:
    """Return the existing files to read, from lowest to highest priority."""
    explicit_file = os.environ.get("PIP_CONFIG_FILE")
    if explicit_file == os.devnull:
        return []
    files = []
    if read_default_files:
        include_user = not (explicit_file and os.path.exists(explicit_file))
        files += _list_default_config_files(prefix, include_user=include_user)
    if explicit_file:
        files.append(Path(explicit_file))
    return [file for file in files if os.path.exists(file)]


def _normalize_key(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _parse_config_file(file: Path) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser()
    try:
        parser.read(file, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        reason = type(error).__name__  # Its message quotes the line, which may have a password.
        raise InputError(f"pip's configuration file {file} is malformed ({reason})") from None
    return parser


def _create_setting(name: str, value: str, file: Path | None, variable: str = "") -> Setting | None:
    """Return the setting `name`, or None if it is unknown, in which case pip also ignores it."""
    key = PIP_ALIASES.get(name, name)
    if key not in PIP_SETTINGS:
        return None
    return Setting(key, value, f"pip's {name} in {file or variable}", PIP_SETTINGS[key], file)


def _list_settings(files: Iterable[Path]) -> list[Setting]:
    """Return the settings in the order in which pip applies them: by section, then by file.

    An empty value cancels the value of an earlier file in the same section.
    """
    parsers = {file: _parse_config_file(file) for file in files}
    settings: list[Setting | None] = []
    for section in _SECTIONS:
        values = {
            _normalize_key(key): (value, file)
            for file, parser in parsers.items()
            if parser.has_section(section)
            for key, value in parser.items(section)
        }
        settings += [_create_setting(key, value, file) for key, (value, file) in values.items()]
    for name, value in os.environ.items():
        if name.startswith("PIP_"):
            key = _normalize_key(name.removeprefix("PIP_"))
            settings.append(_create_setting(key, value, None, name))
    return [setting for setting in settings if setting and setting.value]


def _parse_selections(settings: Iterable[Setting]) -> Sources:
    """Return the format and release selections, which accumulate over all `settings`."""
    options = ((setting.key.replace("-", "_"), setting.value) for setting in settings)
    return add_selections(Sources(), [item for item in options if item[0] in OPPOSITE_FIELDS])


def _parse_build_settings(values: SettingValues, settings: Iterable[Setting]) -> BuildSettings:
    pairs: list[tuple[str, str]] = []
    for setting in settings:
        if setting.key == "config-settings":
            with setting.report_invalid_value():
                pairs += parse_config_settings([setting.value])
    # pip stores this value as `build_isolation`, so it is a false one that disables isolation.
    is_isolated = values.get_value("no-build-isolation", parse_boolean) is not False
    return BuildSettings(
        constraint_files=values.list_strings("build-constraint"),
        requested_config_settings=pairs,
        no_isolation=() if is_isolated else (ALL_PROJECTS,),
        check_requirements=values.is_enabled("check-build-dependencies"),
    )


def _parse_pip_cutoff(text: str) -> str:
    if text == NO_CUTOFF:  # Only uv accepts that.
        raise InputError("it must be a date or a duration")
    return parse_cutoff(text, is_date_included=False)


def _parse_install_policy(values: SettingValues) -> InstallPolicy:
    strategies = ("only-if-needed", "eager")
    strategy = values.get_value("upgrade-strategy", partial(parse_choice, choices=strategies))
    reinstalls = values.is_enabled("force-reinstall") or values.is_enabled("ignore-installed")
    return InstallPolicy(
        refused_settings=values.list_refusals(Treatment.REFUSED_ON_INSTALL),
        require_hashes=values.is_enabled("require-hashes"),
        require_virtualenv=values.is_enabled("require-virtualenv"),
        python=values.get_string("python"),
        break_system_packages=values.is_enabled("break-system-packages"),
        upgrade=values.is_enabled("upgrade"),
        upgrade_dependencies=strategy == "eager",
        reinstall=(ALL_PROJECTS,) if reinstalls else (),
    )


def load_pip_config(prefix: Path | None, *, read_default_files: bool = True) -> Sources:
    """Return pip's settings for the environment at `prefix`.

    Without `read_default_files`, only PIP_* variables and the file in PIP_CONFIG_FILE are read.
    """
    settings = _list_settings(_list_config_files(prefix, read_default_files=read_default_files))
    # Even for a list, the last value replaces the others.
    values = SettingValues({setting.key: setting for setting in settings}.values())
    sources = Sources(
        index_url=values.get_string("index-url"),
        extra_index_urls=values.list_strings("extra-index-url"),
        find_links=values.list_strings("find-links"),
        no_index=values.is_enabled("no-index"),
        constraint_files=values.list_strings("constraint"),
        pip_cutoff=values.get_value("uploaded-prior-to", _parse_pip_cutoff),
        prefer_binary=values.is_enabled("prefer-binary"),
        pre=values.is_enabled("pre"),
        no_require_hashes=values.is_enabled("no-require-hashes"),
        cert=values.get_string("cert"),
        client_cert=values.get_string("client-cert"),
        keyring_provider=values.get_string("keyring-provider"),
        proxy=values.get_string("proxy"),
        ignore_proxy_variables=values.is_enabled("no-proxy-env"),
        trusted_hosts=values.list_strings("trusted-host"),
        timeout=values.get_value("timeout", parse_timeout),
        modifiers=DependencyModifiers(no_deps=values.is_enabled("no-deps")),
        build=_parse_build_settings(values, settings),
        install=_parse_install_policy(values),
        origins=values.get_origins(),
        restrictions=values.list_restrictions(),
        refused_settings=values.list_refusals(Treatment.REFUSED),
    )
    return sources.merge_over(_parse_selections(settings))
