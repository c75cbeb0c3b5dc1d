"""Settings of pip and uv that the differential test does not cover."""

import hashlib
import json
import sys
from pathlib import Path

import packages
import pytest
from channels import publish_forge
from fleets import publish_stack
from helpers import NO_GPU, get_installed_versions, run_plain_installer

import accelpick
from accelpick.config.installer_config import load_installer_config

OLD, NEW = "2020-01-01T00:00:00Z", "2026-01-01T00:00:00Z"
A100 = [
    "--gpu",
    "a100",
    "--driver",
    "580.95.05",
    "--platform",
    "linux-x86_64",
    "--python-version",
    "3.12",
]


@pytest.fixture(autouse=True)
def files(index):
    return {
        "app": index.add("app", "1", ["core>=2"], upload_time=OLD),
        "core 1": index.add("core", "1", upload_time=OLD),
        "core 2": index.add("core", "2", upload_time=NEW),
    }


@pytest.fixture
def configure(monkeypatch):
    """Return a function that sets the variable NAME=VALUE, or else writes its text to uv.toml."""

    def apply_setting(text):
        if text.startswith(("PIP_", "UV_")):
            monkeypatch.setenv(*text.split("=", 1))
        else:
            Path("uv.toml").write_text(text)

    return apply_setting


@pytest.fixture
def plan_install(cli):
    return lambda *arguments: cli("install", *arguments, *NO_GPU, "--dry-run", "--venv", "new")


@pytest.mark.parametrize(
    ("setting", "expected_origin"),
    [
        ("PIP_TARGET=lib", "pip's target in PIP_TARGET"),
        ("PIP_USER=yes", "pip's user in PIP_USER"),
        ("PIP_IGNORE_REQUIRES_PYTHON=1", "pip's ignore-requires-python in PIP_IGNORE"),
        ("PIP_REQUIRE_HASHES=1", "pip's require-hashes in PIP_REQUIRE_HASHES"),
        ("PIP_PRE=perhaps", "pip's pre in PIP_PRE is invalid"),
        ("PIP_UPLOADED_PRIOR_TO=2021-01-01", "pip's uploaded-prior-to in PIP_UPLOADED"),
        ("PIP_CONSTRAINT=missing.txt", "pip's constraint in PIP_CONSTRAINT"),
        ("UV_OVERRIDE=missing.txt", "uv's UV_OVERRIDE"),
        ("UV_OFFLINE=1", "uv's offline in UV_OFFLINE"),
        ("UV_EXCLUDE_NEWER=1 month", "uv's exclude-newer in UV_EXCLUDE_NEWER is invalid"),
        ("UV_WORKING_DIR=..", "uv's UV_WORKING_DIR"),
        ('required-version = "<0.1"', "uv's required-version in"),
        ('[pip]\npython-version = "3.8"', "uv's pip.python-version in"),
        ('[pip]\nprefix = "x"', "uv's pip.prefix in"),
        ("override-dependencies = [{ package = 1 }]", "uv's override-dependencies in"),
        ('[[proxy-index]]\nurl = "http://127.0.0.1:1"', "uv's proxy-index in"),
    ],
)
def test_refusal_names_the_setting(plan_install, configure, setting, expected_origin):
    configure(setting)
    result = plan_install("app")
    assert result.status != 0
    assert expected_origin in result.err


def test_harmless_and_default_values_are_accepted(pins, configure):
    for setting in [
        "PIP_NO_CACHE_DIR=1",
        "PIP_ROOT_USER_ACTION=ignore",
        "PIP_USER=0",
        "PIP_UNKNOWN=1",
        "PIP_BREAK_SYSTEM_PACKAGES=1",
        "PIP_REQUIRE_VIRTUALENV=1",
        "PIP_USE_DEPRECATED=legacy-certs",
        "UV_LINK_MODE=copy",
        "UV_SYSTEM_PYTHON=1",
        "UV_PYTHON=3.8",
        "UV_CUDA_DRIVER_VERSION=1",
    ]:
        configure(setting)
    configure('required-version = ">=0.1"\npreview = true\n[pip]\nall-extras = true\ngroup = []')
    assert pins("app") == {"app": "1", "core": "2"}


def test_requested_installer_ignores_the_policy_of_the_other(pins, configure):
    configure('exclude-dependencies = ["core"]')
    assert pins("app", "--installer", "pip") == {"app": "1", "core": "2"}
    configure("PIP_REQUIRE_HASHES=1")
    assert pins("app", "--installer", "uv") == {"app": "1"}


def test_stricter_cutoff_of_the_two_installers_applies(pins, configure):
    configure("PIP_UPLOADED_PRIOR_TO=2021-01-01")
    configure("exclude-newer-package = { core = false }")
    assert pins("core") == {"core": "1"}


def test_pip_cutoff_stops_at_an_index_without_upload_times(plan_install, configure, other_index):
    other_index.add("core", "3")
    configure("PIP_UPLOADED_PRIOR_TO=P1D")
    assert "has no upload time" in plan_install("core", "--extra-index-url", other_index.url).err


def test_printed_uv_command_has_the_settings_of_pip(ok, configure):
    configure("PIP_UPLOADED_PRIOR_TO=2021-01-01T00:00:00Z")
    configure("PIP_ONLY_FINAL=core")
    Path("r.txt").write_text("--no-binary :all:\n--only-binary core\ncore")
    (command,) = ok("pick", "-r", "r.txt", *NO_GPU)["commands"]
    assert "--no-binary :all: --only-binary core" in command
    assert "--prerelease-package core=disallow --exclude-newer 2021-01-01T00:00:00Z" in command


def test_active_environment_must_agree_with_the_settings(cli, configure, monkeypatch):
    run_plain_installer("uv", "core")
    monkeypatch.setenv("VIRTUAL_ENV", str(Path("env").absolute()))
    arguments = ["install", "app", "--dry-run", *NO_GPU]
    configure(f"UV_PYTHON={sys.version_info.major}.{sys.version_info.minor}")
    assert cli(*arguments).status == 0
    configure("UV_SYSTEM_PYTHON=1")
    assert "UV_SYSTEM_PYTHON selects another environment" in cli(*arguments).err
    configure("UV_PYTHON=3.8")
    assert "UV_PYTHON selects another environment" in cli(*arguments).err


def test_require_virtualenv_refuses_another_python(cli, configure):
    configure("PIP_REQUIRE_VIRTUALENV=true")
    result = cli("install", "app", "--dry-run", *NO_GPU, "--python", sys._base_executable)
    assert "PIP_REQUIRE_VIRTUALENV" in result.err


@pytest.mark.parametrize(
    ("settings", "expected_changes"),
    [
        ([], {}),
        (["PIP_UPGRADE=1"], {"tool": "2"}),
        (["PIP_UPGRADE=1", "PIP_UPGRADE_STRATEGY=eager"], {"tool": "2", "core": "2"}),
        (['upgrade-package = ["core"]'], {"core": "2"}),
        (['reinstall-package = ["tool"]\nconstraint-dependencies = ["tool<2"]'], {"tool": "1"}),
    ],
)
def test_upgrade_and_reinstall_settings(ok, index, configure, settings, expected_changes):
    index.add("tool", "1", ["core"])
    index.add("tool", "2", ["core"])
    run_plain_installer("uv", "tool==1", "core==1")
    for setting in settings:
        configure(setting)
    plan = ok("install", "tool", "--dry-run", "--venv", "env", *NO_GPU)
    changes = {row["name"]: row["version"] for row in plan["packages"] if row["action"] != "keep"}
    assert changes == expected_changes


def test_override_and_exclusion_files(pins, configure):
    filename, content = packages.create_wheel("core", "0.5")
    Path(filename).write_bytes(content)
    Path("overrides.txt").write_text(f"core @ ./{filename}")
    configure("UV_OVERRIDE=overrides.txt")
    assert pins("app") == {"app": "1", "core": "0.5"}
    Path("excludes.txt").write_text("core\n")
    configure("UV_EXCLUDE=excludes.txt")
    assert pins("app") == {"app": "1"}
    assert pins("core") == {}


def test_dependency_metadata_avoids_running_a_backend(pins, index, configure):
    index.add_sdist("source", "1", extra_files={"backend.py": "raise SystemExit(1)"})
    configure('[[dependency-metadata]]\nname = "source"\nrequires-dist = ["core<2"]')
    assert pins("source") == {"source": "1", "core": "1"}


def test_unhashed_sdist_is_refused_before_its_backend_runs(plan_install, index, configure):
    digest = index.add("tool", "1", ["source"])["hashes"]["sha256"]
    index.add_sdist("source", "1", extra_files={"backend.py": "raise SystemExit(1)"})
    Path("r.txt").write_text(f"tool==1 --hash=sha256:{digest}")
    configure("PIP_REQUIRE_HASHES=1")
    assert "source 1 is needed and has no hash" in plan_install("-r", "r.txt").err


def test_lock_with_overrides_syncs_under_require_hashes(ok, configure):
    configure('override-dependencies = ["core==1"]\n[pip]\nrequire-hashes = true')
    ok("lock", "app", "-o", "lock.txt", *NO_GPU)
    ok("sync", "lock.txt", "--venv", "env", *NO_GPU)
    assert get_installed_versions() == {"app": "1", "core": "1"}


@pytest.mark.parametrize("lock", ["lock.txt", "pylock.toml"])
def test_sync_refuses_a_lock_that_a_setting_excludes(ok, cli, configure, monkeypatch, lock):
    ok("lock", "app", "-o", lock, *NO_GPU)
    Path("c.txt").write_text("core<2")
    for setting in (
        "PIP_CONSTRAINT=c.txt",
        "PIP_UPLOADED_PRIOR_TO=2021-01-01",
        "PIP_NO_BINARY=core",
        "PIP_TARGET=lib",
        "UV_OVERRIDE=c.txt",
        "UV_EXCLUDE=c.txt",
    ):
        configure(setting)
        result = cli("sync", lock, "--venv", "env", *NO_GPU)
        variable = setting.partition("=")[0]
        assert result.status != 0
        assert variable in result.err
        monkeypatch.delenv(variable)
    assert not Path("env").exists()


def test_build_environment_obeys_the_cutoff_but_not_overrides(ok, index, configure):
    entry = index.add_sdist("source", "1", build_requires=["core"])
    entry["upload-time"] = OLD
    configure('exclude-newer = "2021-01-01T00:00:00Z"\noverride-dependencies = ["core==2"]')
    ok("install", "source", "--venv", "env", *NO_GPU)
    assert "/files/core-1-py3-none-any.whl" in index.paths
    assert "/files/core-2-py3-none-any.whl" not in index.paths


@pytest.mark.wheel_index("fixed")
def test_torch_backend_selects_the_build(ok, cli, configure):
    def pick_torch(*flags):
        pick = ok("pick", "torch", "torchvision", *A100, *flags)["picks"][0]
        return pick["backend"], pick["variant"]

    default_build = pick_torch()
    for value, expected in [
        ("auto", default_build),
        ("cpu", ("cpu", "cpu")),
        ("cu118", ("cuda", "cu118")),
    ]:
        configure(f"UV_TORCH_BACKEND={value}")
        assert pick_torch() == expected
    assert pick_torch("--backend", "cpu") == ("cpu", "cpu")
    configure("UV_TORCH_BACKEND=cu80")
    assert "UV_TORCH_BACKEND" in cli("pick", "torch", *A100).err


def test_earlier_index_supplies_a_release_that_both_have(ok, index, other_index, configure):
    other_index.add_sdist("core", "2")
    configure(f'index-strategy = "unsafe-best-match"\n[[index]]\nurl = "{other_index.url}"')
    plan = ok("install", "core", "--dry-run", "--venv", "new", *NO_GPU)
    assert other_index.root in json.dumps(plan["packages"])


def test_explicit_default_index_replaces_pypi(plan_install, index, other_index, configure):
    other_index.add("core", "1")
    configure(f'[[index]]\nurl = "{other_index.url}"\ndefault = true\nexplicit = true')
    assert "no package named core" in plan_install("core").err
    assert index.paths == other_index.paths == []


def test_authenticate_setting(plan_install, other_index, configure):
    other_index.add("core", "1")
    configure("UV_KEYRING_PROVIDER=disabled")
    configure(f'[[index]]\nurl = "{other_index.url}"\nauthenticate = "always"')
    assert "authenticate" in plan_install("core").err
    url = other_index.url.replace("://", "://user:password@")
    configure(f'[[index]]\nurl = "{url}"\nauthenticate = "never"')
    assert plan_install("core").status == 0
    assert not any("Authorization" in headers for _, headers in other_index.requests)


def test_uv_proxy_settings(plan_install, index, other_index, configure):
    configure(f'http-proxy = "{other_index.root}"\nno-proxy = ["unrelated.test"]')
    plan_install("core")
    assert other_index.paths[0] == f"{index.url}/core/"
    configure(f'http-proxy = "{other_index.root}"\nno-proxy = ["127.0.0.1"]')
    assert plan_install("core", "--refresh").status == 0


def test_workspace_member_has_the_settings_of_its_root(monkeypatch):
    Path("pyproject.toml").write_text(
        '[tool.uv]\nresolution = "lowest"\n[tool.uv.workspace]\nmembers = ["member"]'
    )
    Path("member").mkdir()
    Path("member/pyproject.toml").write_text('[project]\nname = "member"\n[tool.uv]')
    monkeypatch.chdir("member")
    assert load_installer_config("uv", None).sources.resolution == "lowest"


def test_no_sources_ignores_the_sources_of_a_project(pins, other_index, configure):
    other_index.add("core", "0.5")
    Path("pyproject.toml").write_text(
        '[project]\nname = "p"\nversion = "1"\ndependencies = ["core"]\n'
        '[tool.uv.sources]\ncore = { index = "private" }\n'
        f'[[tool.uv.index]]\nname = "private"\nurl = "{other_index.url}"\nexplicit = true'
    )
    assert pins("-r", "pyproject.toml") == {"core": "0.5"}
    configure("UV_NO_SOURCES=1")
    assert pins("-r", "pyproject.toml") == {"core": "2"}


def test_remote_files_include_each_other_and_are_locked(pins, ok, plan_install, other_index):
    other_index.files["/files/r.txt"] = b"-c c.txt\ncore\n"
    other_index.files["/files/c.txt"] = b"core<2\n"
    url = f"{other_index.root}/files/r.txt"
    assert pins("-r", url) == {"core": "1"}
    assert "without --offline" in plan_install("-r", url, "--offline").err
    ok("lock", "-r", url.replace("://", "://user:password@"), "-o", "lock.txt", *NO_GPU)
    assert url in Path("lock.txt").read_text()
    assert "password" not in Path("lock.txt").read_text()
    other_index.files["/files/c.txt"] = b"core>=2\n"
    ok("lock", "-o", "lock.txt", *NO_GPU)
    assert "core==2" in Path("lock.txt").read_text()
    other_index.files["/files/r.txt"] = b"-r file:///requirements.txt\n"
    assert "cannot include the local file" in plan_install("-r", url).err


def test_sha512_hash_is_verified(cli, index, files):
    digest = hashlib.sha512(index.files[files["core 1"]["url"]]).hexdigest()
    for command in (["install", "--venv", "env"], ["lock", "-o", "lock.txt"]):
        Path("r.txt").write_text(f"core==2 --hash=sha512:{digest}")
        assert "wrong hash" in cli(*command, "-r", "r.txt", *NO_GPU).err
        Path("r.txt").write_text(f"core==1 --hash=sha512:{digest}")
        assert cli(*command, "-r", "r.txt", *NO_GPU).status == 0


def test_one_hash_requires_all_with_pip(plan_install, files):
    line = f"app==1 --hash=sha256:{files['app']['hashes']['sha256']}\n"
    Path("r.txt").write_text(line)
    assert plan_install("-r", "r.txt", "--installer", "uv").status == 0
    assert (
        "core 2 is needed and has no hash" in plan_install("-r", "r.txt", "--installer", "pip").err
    )
    Path("r.txt").write_text(f"--no-require-hashes\n{line}")
    assert plan_install("-r", "r.txt", "--installer", "pip").status == 0


def test_index_url_in_a_file_discards_earlier_extra_indexes_with_pip(pins, index, other_index):
    other_index.add("core", "3")
    Path("r.txt").write_text(f"--extra-index-url {other_index.url}\n-i {index.url}\ncore")
    assert pins("-r", "r.txt", "--installer", "pip") == {"core": "2"}
    assert pins("-r", "r.txt", "--installer", "uv") == {"core": "3"}


def test_repair_obeys_require_hashes(ok, index, driver, configure):
    publish_stack(index)
    ok("install", "jax", *NO_GPU, "--venv", "env", "--no-verify")
    driver("0", "90 H100")
    target = accelpick.Target(venv="env")
    diagnosis = accelpick.diagnose(target=target, check=False)
    configure("PIP_REQUIRE_HASHES=1")
    with pytest.raises(accelpick.InputError, match="PIP_REQUIRE_HASHES"):
        accelpick.repair(diagnosis, target=target)


def test_settings_bind_only_the_pip_section_of_a_conda_request(cli, channel, configure):
    publish_forge(channel)
    Path("environment.yml").write_text("dependencies:\n- python\n- pip:\n  - app\n")
    flags = ["--dry-run", "-p", "prefix", "--json", *NO_GPU]
    configure('override-dependencies = ["core==1"]')
    plan = cli("install", "-r", "environment.yml", *flags).json
    assert {row["name"]: row["version"] for row in plan["packages"]}["core"] == "1"
    configure("PIP_REQUIRE_HASHES=1")
    assert "PIP_REQUIRE_HASHES" in cli("install", "-r", "environment.yml", *flags).out
    configure("UV_OFFLINE=1")
    assert cli("install", "python", "--refresh", *flags).status == 0
