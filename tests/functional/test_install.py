"""`install` resolves, builds and installs packages from loopback indexes and local sources."""

import json
import subprocess
import sys
from pathlib import Path

import packages
import pytest
from helpers import (
    H100,
    NO_GPU,
    PYTHON,
    V100,
    both_installers,
    on_linux_x86,
    run_git,
    run_pip_freeze,
    run_python_code,
    uv_and_slow_pip,
)

from accelpick import Machine, Options
from accelpick.config.inputs import collect_inputs
from accelpick.environment.site_packages import find_installed_distributions
from accelpick.installation import execution
from accelpick.planning.plan_builder import build_plan
from accelpick.resolution.resolver import resolve_input
from accelpick.resolution.resolver_input import ResolverInput


@pytest.fixture
def install(ok):
    return lambda *arguments: ok("install", *arguments, "--venv", "env", "--no-verify")


def get_changed_versions(plan):
    return {p["name"]: p["version"] for p in plan["packages"] if p["action"] != "keep"}


def get_modification_times(directory="env"):
    return {path: path.lstat().st_mtime_ns for path in Path(directory).rglob("*")}


@both_installers
def test_second_install_of_ordinary_packages_is_a_no_op(index, install, installer):
    index.add("app", "1", ["lib"])
    index.add("lib", "1")
    install("app", "--installer", installer)
    assert run_pip_freeze() == ["app==1", "lib==1"]
    assert run_python_code("import pip; print(pip.__name__)") == "pip"
    index.add("app", "2")
    before = get_modification_times()
    index.requests.clear()
    assert get_changed_versions(install("app", "--installer", installer, "--refresh")) == {}
    assert (get_modification_times(), index.requests) == (before, [])
    assert get_changed_versions(install("app", "-U", "--refresh")) == {"app": "2"}


def test_plan_shows_sizes_when_the_index_lists_none(index, cli):
    index.json = False
    index.add("app", "1", files={"blob": bytes(2_000_000)})
    assert "1 package to install, 2.0 MB." in cli("install", "app", "--dry-run").out


def test_wrong_hash_leaves_the_environment_unchanged(index, install, cli):
    index.add("lib", "1")
    install("lib")
    index.add("lib", "2")
    entry = index.add("app", "1", ["lib>=2"], sidecar=True)
    index.files[entry["url"]] += b"!"
    before = get_modification_times()
    for venv in ("env", "new-env"):
        result = cli("install", "app", "--venv", venv, "--refresh")
        assert (result.status, "has the wrong hash" in result.err) == (3, True)
    assert get_modification_times() == before
    assert not Path("new-env").exists()


def test_hashes_in_a_requirements_file_are_enforced(index, install, cli):
    digest = index.add("a", "1")["hashes"].pop("sha256")
    Path("r.txt").write_text(f"a==1 --hash=sha256:{'0' * 64}")
    assert cli("install", "-r", "r.txt", "--venv", "env").status == 3
    Path("r.txt").write_text(f"a==1 --hash=sha256:{'0' * 64} \\\n  --hash=sha256:{digest}")
    assert get_changed_versions(install("-r", "r.txt")) == {"a": "1"}


def test_other_installed_packages_are_not_broken(index, install, cli):
    index.add("old", "1", ["lib<2"])
    for version in "12":
        index.add("lib", version)
        index.add("new", version, [f"lib>={version}"])
    install("old")
    assert get_changed_versions(install("new")) == {"new": "1"}
    result = cli("install", "new==2", "--venv", "env")
    assert (result.status, "the installed old 1 needs lib<2" in result.err) == (1, True)
    index.add("old", "2", ["lib"])
    assert get_changed_versions(install("new==2", "--refresh")) == {
        "lib": "2",
        "new": "2",
        "old": "2",
    }


def test_previously_missing_dependency_does_not_block_an_install(index, install):
    index.add("old", "1", ["lib<3", "gone"])
    index.add("gone", "1")
    for version in "123":
        index.add("lib", version)
    install("old", "lib==1")
    subprocess.run("env/bin/python -m pip uninstall -y gone", shell=True, check=True)
    assert get_changed_versions(install("lib>1")) == {"lib": "2"}


@on_linux_x86
def test_hardware_change_replaces_the_jax_plugin_and_keeps_the_release(index, install):
    plugins = [f"jax-cuda{n}-plugin==0.7.2; extra == 'cuda{n}'" for n in (12, 13)]
    index.add("jax", "0.7.2", ["jaxlib==0.7.2", *plugins])
    index.add("jaxlib", "0.7.2")
    for major in (12, 13):
        index.add(f"jax-cuda{major}-plugin", "0.7.2")
        index.add(f"jax-cuda{major}-pjrt", "0.7.2")
    install("jax", *NO_GPU)
    assert get_changed_versions(install("jax", *H100)) == {"jax-cuda13-plugin": "0.7.2"}
    assert get_changed_versions(install("jax", *NO_GPU)) == {}
    assert install("jax", *V100)["remove"] == ["jax-cuda13-plugin"]
    assert get_changed_versions(install("jax", *H100)) == {}
    assert run_pip_freeze() == ["jax==0.7.2", "jax-cuda12-plugin==0.7.2", "jaxlib==0.7.2"]


@uv_and_slow_pip
def test_sdist_only_dependency_is_built(index, install, installer):
    index.add("app", "1", ["old"])
    index.add_sdist("old", "1", ["lib"], build_requires=["tool"])
    index.add("lib", "1")
    index.add("tool", "1")
    install("app", "--installer", installer)
    assert run_pip_freeze() == ["app==1", "lib==1", "old==1"]


def test_static_sdist_metadata_is_used_without_running_the_backend(index, pins):
    static_metadata = packages.format_metadata("old", "1", ["lib"]).replace("2.1", "2.2")
    index.add_sdist("old", "1", extra_files={"PKG-INFO": static_metadata, "backend.py": "1 / 0"})
    index.add("lib", "1")
    assert pins("old") == {"old": "1", "lib": "1"}


def test_failed_build_shows_its_output_and_changes_nothing(index, cli):
    index.add_sdist("old", "1", extra_files={"backend.py": "raise SystemExit('no compiler')"})
    result = cli("install", "old", "--venv", "env")
    assert (result.status, "no compiler" in result.err, Path("env").exists()) == (3, True, False)


@on_linux_x86
@uv_and_slow_pip
def test_build_with_a_variable_bypasses_the_installer_cache(index, install, installer):
    index.add_sdist("blis", "1.3.3", tag=f"{PYTHON}-linux_x86_64")
    index.add_sdist("thinc", "1", ["blis"], build_requires=["blis"])
    # Fill the installer's own cache with a build made without the variable.
    install_command = (
        f"{sys.executable} -m pip --python plain install"
        if installer == "pip"
        else "uv pip install -p plain"
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "plain"], check=True)
    subprocess.run(f"{install_command} blis -i {index.url}", shell=True, check=True)
    assert run_python_code("import blis; print(blis.BLIS_ARCH)", "plain") == "None"
    install("thinc", "--installer", installer)
    assert run_python_code("import blis; print(blis.BLIS_ARCH)") == "generic"
    assert get_changed_versions(install("thinc")) == {}


@pytest.mark.parametrize(
    ("recorded_variant", "cpu", "is_kept"),
    [
        (None, "power8", False),
        ("power9", "power8", False),
        ("generic", "power8", True),
        (None, "power9", True),
    ],
)
def test_installed_blis_is_kept_only_if_its_build_is_compatible(
    tmp_path, recorded_variant, cpu, is_kept, wheel_index
):
    directory = tmp_path / "blis-1.3.3.dist-info"
    directory.mkdir()
    (directory / "RECORD").touch()
    (directory / "WHEEL").write_text("Tag: cp312-cp312-linux_ppc64le\n")
    if recorded_variant:
        (directory / "accelpick.json").write_text(json.dumps({"variant": recorded_variant}))
    machine = Machine("linux", "ppc64le", "3.12", "glibc 2.28", cpu=cpu)
    resolver_input = ResolverInput(
        collect_inputs(["blis==1.3.3"], Options(), wheel_index=wheel_index),
        machine,
        installed=find_installed_distributions([tmp_path]),
        wheel_index=wheel_index,
    )
    plan = build_plan(resolve_input(resolver_input))
    assert (plan.picks[0].why == "already installed") == is_kept
    assert is_kept or plan.picks[0].variant == "generic"


@uv_and_slow_pip
def test_local_directory_is_rebuilt_only_when_it_changes(index, install, tmp_path, installer):
    index.add("lib", "1")
    directory = packages.write_project(
        tmp_path / "my app", "app", "1", ["lib; extra == 'x'"], module="N = 1\n"
    )
    install("./my app[x]", "--installer", installer)
    assert run_pip_freeze() == [f"app @ {directory.as_uri()}", "lib==1"]
    assert get_changed_versions(install("./my app")) == {}
    (directory / "module.py").write_text("N = 22\n")
    install("./my app", "--installer", installer)
    assert run_python_code("import app; print(app.N)") == "22"


def test_editable_install_reflects_source_changes(index, install, tmp_path):
    directory = packages.write_project(tmp_path / "app", "app", "1")
    install("-e", "app")
    (directory / "live.py").write_text("N = 5")
    assert run_python_code("import live; print(live.N)") == "5"
    assert f"-e {directory}" in run_pip_freeze()
    assert get_changed_versions(install("-e", "app")) == {}


def test_wheel_and_sdist_are_installed_from_urls(index, install, cli):
    wheel = index.root + index.add("a", "1")["url"]
    sdist = index.root + index.add_sdist("b", "1", ["a"])["url"]
    index.add("a", "2")
    install(sdist, f"a @ {wheel}")
    assert [line.partition("#")[0] for line in run_pip_freeze()] == [f"a @ {wheel}", f"b @ {sdist}"]
    assert get_changed_versions(install(sdist, f"a @ {wheel}")) == {}
    assert cli("pick", f"c @ {wheel}").status == 2


def test_dependency_given_by_url_overrides_the_index(index, pins):
    url = index.root + index.add("lib", "1")["url"]
    index.add("lib", "2")
    index.add("app", "1", [f"lib @ {url}"])
    assert pins("lib", "app") == {"app": "1", "lib": "1"}


def test_git_requirement_is_installed_at_its_revision(index, install, tmp_path):
    commits = []
    for version in "12":
        packages.write_project(tmp_path / "repo/sub", "app", version)
        for arguments in (["init"], ["add", "."], ["commit", "-m", "."], ["tag", f"v{version}"]):
            run_git(*arguments)
        commits.append(run_git("rev-parse", "HEAD"))
    url = f"git+{(tmp_path / 'repo').as_uri()}"
    assert get_changed_versions(install(f"{url}#subdirectory=sub")) == {"app": "2"}
    assert get_changed_versions(install(f"app @ {url}@v1#subdirectory=sub")) == {"app": "1"}
    assert run_pip_freeze() == [f"app @ {url}@{commits[0]}#subdirectory=sub"]
    assert get_changed_versions(install(f"{url}@{commits[0][:10]}#subdirectory=sub")) == {}


def test_plan_is_revised_when_an_sdist_has_more_dependencies_than_its_wheels(index, install):
    index.add("a", "1", tag="cp39-cp39-win_amd64")
    index.add_sdist("a", "1", ["dep"])
    index.add("dep", "1")
    install("a")
    assert run_pip_freeze() == ["a==1", "dep==1"]


@on_linux_x86
def test_plan_is_revised_after_each_source_build_up_to_the_limit(index, cli, install, monkeypatch):
    for name, dependency in [("a", "b"), ("b", "c")]:
        # Its static PKG-INFO omits the dependency that its wheel has.
        pkg_info = packages.format_metadata(name, "1").replace("2.1", "2.2")
        index.add_sdist(name, "1", [dependency], extra_files={"PKG-INFO": pkg_info})
    index.add("c", "1")
    monkeypatch.setattr(execution, "MAX_PLAN_REVISIONS", 1)
    result = cli("install", "a", "--venv", "env", "--json")
    assert (result.status, result.json["error"]["cause"]) == (3, "installer")
    assert not Path("env").exists()

    monkeypatch.setattr(execution, "MAX_PLAN_REVISIONS", 2)
    install("a")
    assert run_pip_freeze() == ["a==1", "b==1", "c==1"]


def test_hash_selects_among_the_files_of_a_release(index, ok, cli):
    index.add("a", "1", ["b"], tag=f"py3{sys.version_info.minor}-none-any")
    digest = index.add("a", "1", ["b"])["hashes"]["sha256"]
    index.add("b", "1")
    Path("r.txt").write_text(f"a==1 --hash=sha256:{digest}")
    assert ok("install", "-r", "r.txt", "--dry-run")["packages"][0]["sha256"] == digest
    Path("r.txt").write_text(f"--require-hashes\na==1 --hash=sha256:{digest}")
    assert "b 1 is needed and has no hash" in cli("install", "-r", "r.txt", "--dry-run").err


def test_file_must_match_a_hash_from_every_line_with_hashes(index, ok, cli):
    preferred_digest = index.add("a", "1", tag=f"py3{sys.version_info.minor}-none-any")["hashes"][
        "sha256"
    ]
    other_digest = index.add("a", "1")["hashes"]["sha256"]
    arguments = ("install", "-r", "r.txt", "-c", "c.txt", "--dry-run")
    Path("r.txt").write_text(f"a==1 --hash=sha256:{other_digest}")
    Path("c.txt").write_text(f"a==1 --hash=sha256:{other_digest} --hash=sha256:{preferred_digest}")
    assert ok(*arguments)["packages"][0]["sha256"] == other_digest
    Path("c.txt").write_text(f"a==1 --hash=sha256:{preferred_digest}")
    result = cli(*arguments)
    assert (result.status, "no hash in common" in result.err) == (1, True)
