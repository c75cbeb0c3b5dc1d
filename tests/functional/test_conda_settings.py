"""Each setting of conda and mamba is applied, or refused with its name and its file."""

import json
import subprocess
from pathlib import Path

import pytest
from channels import get_conda_packages
from helpers import NO_GPU, on_linux_x86, require_program

from accelpick.conda.parameters import PARAMETERS, Treatment

pytestmark = on_linux_x86
REQUEST = ("--installer", "conda", "-p", "env", "--no-index", *NO_GPU)
LIST_PARAMETERS_SCRIPT = """
import json
from conda.base.context import Context
names = {name.lstrip("_"): vars(Context)[name].aliases for name in Context.parameter_names}
print(json.dumps(names))
"""


@pytest.fixture(autouse=True)
def _published_packages(channel, program):
    channel.add_python()
    for version in "12":
        channel.add("alpha", version)
    channel.add("beta", "1", depends=["alpha", "__glibc >=2.17"])
    channel.add("alpha", "3", to="lab")


def append_settings(text, path="home/.condarc"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("a") as file:
        file.write(text + "\n")


@pytest.fixture
def resolve_versions(ok):
    def run_dry_install(*arguments):
        plan = ok("install", *arguments, *REQUEST, "--dry-run")
        return {item["name"]: item["version"] for item in plan["packages"]}

    return run_dry_install


@pytest.fixture
def get_refusal(cli):
    def run_dry_install(*arguments):
        result = cli("install", *arguments, *REQUEST, "--dry-run")
        assert result.status in (1, 2), result.out + result.err
        return result.err

    return run_dry_install


def test_table_has_every_parameter_and_alias_of_conda():
    python = Path(require_program("conda")).resolve().parents[1] / "bin/python"
    output = subprocess.check_output([python, "-I", "-c", LIST_PARAMETERS_SCRIPT])
    aliases_by_name = json.loads(output)
    assert aliases_by_name.keys() - PARAMETERS.keys() == set()
    for name, aliases in aliases_by_name.items():
        if PARAMETERS[name].value_type:
            assert {*aliases} <= {name, *PARAMETERS[name].aliases}


def test_table_has_every_parameter_of_mamba(program):
    command = [program, "config", "list", "--all", "--json", "--no-rc", "--no-env"]
    keys = {key for name, item in PARAMETERS.items() for key in (name, *item.aliases)}
    assert json.loads(subprocess.check_output(command)).keys() - keys == set()


def test_documentation_names_every_applied_or_refused_parameter():
    page = (Path(__file__).parents[2] / "docs/conda.md").read_text()
    unread = (Treatment.DELEGATED, Treatment.NO_EFFECT)
    names = [name for name, item in PARAMETERS.items() if item.treatment not in unread]
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("denylist_channels: [lab]", ["alpha", "--channel", "lab"]),
        ("denylist_channels: [ROOT/lab/]", ["lab::alpha"]),
        ("denylist_channels: [lab]", ["-r", "environment.yml"]),
        ("denylist_channels: [lab]", ["alpha", "--mirror", "conda-forge=ROOT/lab"]),
        ("allowlist_channels: [conda-forge]", ["alpha", "--channel", "ROOT/t/secret/lab"]),
        ("override_channels_enabled: no", ["alpha", "--channel", "lab", "--override-channels"]),
        ("channels: #!final\n  - conda-forge", ["alpha", "--channel", "lab"]),
        ("channel_settings: [{channel: conda-forge, auth: token}]", ["alpha"]),
        ("disallowed_packages: ['al*']", ["beta"]),
        ("pinned_packages: [alpha=1]", ["alpha=2"]),
        ("override_virtual_packages: {glibc: '9'}", ["beta"]),
        ("subdir: osx-arm64", ["alpha"]),
        ("track_features: [mkl]", ["alpha"]),
        ("update_modifier: freeze_installed", ["alpha"]),
        ("path_conflict: prevent", ["alpha"]),
        ("dry_run: true", ["alpha"]),
        ("offline: maybe", ["alpha"]),
    ],
)
def test_refusal_names_the_setting_and_its_file(channel, get_refusal, text, arguments):
    Path("environment.yml").write_text("channels: [lab]\ndependencies: [alpha]\n")
    append_settings(text.replace("ROOT", channel.root), "home/.conda/condarc.d/site.yml")
    error = get_refusal(*(argument.replace("ROOT", channel.root) for argument in arguments))
    assert text.partition(":")[0] in error
    assert "condarc.d/site.yml" in error
    assert "secret" not in error


@pytest.mark.parametrize(
    ("system_text", "user_text", "expected"),
    [
        ("channels: [conda-forge]", "channels: [lab]", "3"),
        ("channels: [conda-forge] #!final", "channels: [lab]", "2"),
        ("channels:\n- conda-forge #!top", "channels: [lab]", "2"),
        ("channels: [conda-forge]", "channels:\n- lab #!bottom", "2"),
        ("channel_priority: strict #!final", "channel_priority: no\nchannels: [x, lab]", "1"),
        ("pinned_packages: [alpha=1]", "pinned_packages: []", "1"),
        ("pinned_packages: [alpha=1]", "ignore_pinned: true", "2"),
        ("pinned_packages: ['conda-forge::alpha']", "channels: [lab, conda-forge]", "2"),
        ("migrated_channel_aliases: [http://old]", "channels: [http://old/lab]", "3"),
        ("base: &base\n  channels: [lab]\n<<: *base", "repodata_fns: [repodata.json]", "3"),
    ],
)
def test_files_are_merged_as_conda_merges_them(
    channel, resolve_versions, system_text, user_text, expected
):
    channel.add("alpha", "1", to="x")
    append_settings(system_text, "home/.config/conda/condarc")
    append_settings(user_text)
    assert resolve_versions("alpha")["alpha"] == expected


def test_variable_is_read_under_its_alias(get_refusal, monkeypatch):
    monkeypatch.setenv("CONDA_WHITELIST_CHANNELS", "lab,other")
    assert "allowlist_channels in the variable CONDA_WHITELIST_CHANNELS" in get_refusal("alpha")


def test_allowlist_leaves_out_the_implicit_default_channel(resolve_versions):
    append_settings("allowlist_channels: [lab]")
    assert resolve_versions("alpha", "--channel", "lab") == {"alpha": "3"}


def test_default_packages_are_added_and_pip_is_omitted(resolve_versions):
    append_settings("create_default_packages: [beta, alpha=1]\nadd_pip_as_python_dependency: off")
    versions = resolve_versions("alpha")
    assert (versions.keys(), versions["alpha"]) == ({"alpha", "beta", "python"}, "2")


def test_command_omits_override_channels_if_that_is_disabled(ok):
    append_settings("override_channels_enabled: false")
    (command,) = ok("pick", "alpha", *REQUEST)["commands"]
    assert "--override-channels" not in command


def test_offline_setting_makes_no_request(channel, cli):
    append_settings("offline: true")
    result = cli("install", "alpha", *REQUEST, "--dry-run")
    assert (channel.paths, "setting offline in" in result.err) == ([], True)


def test_settings_apply_to_an_existing_environment(ok, resolve_versions, get_refusal):
    ok("install", "alpha=1", *REQUEST, "--no-verify")
    assert resolve_versions("beta")["alpha"] == "1"
    append_settings("aggressive_update_packages: [alpha]")
    assert resolve_versions("beta")["alpha"] == "2"
    ok("install", "beta", *REQUEST, "--no-verify")
    append_settings("allow_downgrade: false", "home/.mambarc")
    assert "allow_downgrade in" in get_refusal("alpha=1")


@pytest.mark.parametrize(
    "text",
    [
        "denylist_channels: [lab]",
        "allowlist_channels: [conda-forge]",
        "disallowed_packages: [alpha>2]",
        "pinned_packages: [alpha<3]",
        "download_only: true",
    ],
)
def test_sync_refuses_what_the_settings_forbid(ok, cli, text):
    ok("lock", "alpha", "--channel", "lab", *NO_GPU, "-o", "conda.txt")
    append_settings(text)
    result = cli("sync", "conda.txt", "-p", "env")
    assert (result.status, f"{text.partition(':')[0]} in " in result.err) == (2, True)
    assert not Path("env").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "path", "forbidding_list"),
    [
        ("denylist_channels: [lab]", "home/.condarc", "denylist_channels"),
        (
            "denylist_channels: [all]\ncustom_multichannels: {all: [lab]}",
            "home/.condarc",
            "denylist",
        ),
        ("allowlist_channels: [conda-forge]", "env/.condarc", "allowlist_channels"),
        (
            "allowlist_channels: [lab, conda-forge]\ndenylist_channels: [defaults]",
            "home/.condarc",
            None,
        ),
    ],
)
def test_script_enforces_the_channel_lists_of_its_machine(ok, text, path, forbidding_list):
    require_program("conda")
    ok("install", "python", *REQUEST, "--no-verify")
    ok("bootstrap", "alpha", "--channel", "lab", *NO_GPU, "-o", "setup.sh")
    append_settings(text, path)
    command = ["sh", "setup.sh", "--prefix", "env", "--no-verify"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert ("alpha" in get_conda_packages()) == (not forbidding_list), process.stderr
    if forbidding_list:
        assert f"/lab is forbidden by conda's setting {forbidding_list}" in process.stderr


@pytest.mark.slow
@pytest.mark.parametrize("program", ["conda"], indirect=True)
def test_conda_creates_an_environment_with_default_packages(ok):
    append_settings("create_default_packages: [beta]\ntrack_features: []")
    ok("install", "alpha", *REQUEST, "--no-verify")
    assert "beta" in get_conda_packages()
