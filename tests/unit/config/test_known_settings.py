"""The table of settings covers the installed pip and uv. A failure lists what to classify."""

import re
import subprocess
from pathlib import Path

import pytest
import uv
from pip._internal.commands import create_command
from pip._internal.req import req_file

from accelpick.config import known_settings
from accelpick.config.known_settings import Treatment
from accelpick.config.pip_config import load_pip_config
from accelpick.config.requirements_file import build_option_parser
from accelpick.config.setting_values import SettingValues
from accelpick.config.uv_config import load_uv_config

UV_VARIABLES = {*known_settings.UV_KEYS_BY_VARIABLE, *known_settings.UV_VARIABLES}
APPLIED_TREATMENTS = (Treatment.APPLIED, Treatment.RESTRICTION)


@pytest.fixture(scope="module")
def uv_executable_content():
    return Path(uv.find_uv_bin()).read_bytes()


def run_uv(*arguments):
    process = subprocess.run([uv.find_uv_bin(), *arguments], capture_output=True, text=True)
    return process.stdout + process.stderr


def list_option_names(option):
    return [*option._short_opts, *option._long_opts]


def test_table_has_exactly_the_options_of_pip_install():
    options = create_command("install").parser.option_list_all
    keys = {name.removeprefix("--") for option in options for name in option._long_opts}
    assert keys == {*known_settings.PIP_SETTINGS, *known_settings.PIP_ALIASES}


def test_every_option_of_a_requirements_file_is_parsed():
    factories = [*req_file.SUPPORTED_OPTIONS, *req_file.SUPPORTED_OPTIONS_REQ]
    expected = {name for factory in factories for name in list_option_names(factory())}
    assert set(build_option_parser()._option_string_actions) == expected


@pytest.mark.parametrize(
    ("struct_name", "table"),
    [
        ("OptionsWire", known_settings.UV_SETTINGS),
        ("PipOptions", known_settings.UV_PIP_SETTINGS),
        ("IndexWire", known_settings.UV_INDEX_SETTINGS),
    ],
)
def test_table_has_as_many_keys_as_uv_parses(uv_executable_content, struct_name, table):
    """uv does not list its keys, but serde puts their number into an error message."""
    message = f"struct {struct_name} with {len(table)} elements"
    is_present = message.encode() in uv_executable_content
    assert is_present, f"compare the table with {struct_name} in uv.schema.json of this uv"


@pytest.mark.parametrize(
    ("header", "table"),
    [("", known_settings.UV_SETTINGS), ("[pip]\n", known_settings.UV_PIP_SETTINGS)],
    ids=["top-level", "pip"],
)
def test_uv_knows_every_key_of_the_table(header, table):
    """uv rejects a number for any key that it knows, except for a count."""
    unknown_keys = set()
    for key in (*table, "no-such-key"):
        Path("uv.toml").write_text(f"{header}{key} = -1.5\n")
        if "unknown setting" in run_uv("cache", "dir"):
            unknown_keys.add(key)
    assert unknown_keys == {"no-such-key"}


def test_table_has_every_variable_in_the_help_of_uv_pip_install():
    names = set(re.findall(r"\bUV_[A-Z_]*[A-Z]\b", run_uv("help", "pip", "install")))
    assert len(names) > 30
    assert names - UV_VARIABLES == set()


def test_table_has_every_variable_in_the_executable_of_uv(uv_executable_content):
    """A name there may be followed by other text, or be split between machine instructions."""
    texts = {text.decode() for text in re.findall(rb"UV_[A-Z0-9_]{8,}", uv_executable_content)}
    assert len(texts) > 100
    unknown_texts = {
        text
        for text in texts
        if not text.startswith((*UV_VARIABLES, "UV_INTERNAL__"))
        and not any(name.startswith(text[:-1]) for name in UV_VARIABLES)
    }
    assert unknown_texts == set()


@pytest.mark.parametrize(
    ("load_config", "tables", "keys_read_elsewhere"),
    [
        (
            lambda: load_pip_config(None),
            [known_settings.PIP_SETTINGS],
            "all-releases config-settings no-binary only-binary only-final",
        ),
        (
            load_uv_config,
            [
                known_settings.UV_SETTINGS,
                known_settings.UV_PIP_SETTINGS,
                known_settings.UV_VARIABLES,
            ],
            "pip sources workspace UV_CONFIG_FILE UV_NO_CONFIG UV_NO_SYSTEM_CONFIG UV_PROJECT",
        ),
    ],
    ids=["pip", "uv"],
)
def test_every_applied_setting_is_read(monkeypatch, load_config, tables, keys_read_elsewhere):
    read_keys = set()
    monkeypatch.setattr(SettingValues, "list_settings", lambda _, key: read_keys.add(key) or [])
    load_config()
    applied_keys = {
        key for table in tables for key in table if table[key].treatment in APPLIED_TREATMENTS
    }
    assert applied_keys - read_keys == set(keys_read_elsewhere.split())
