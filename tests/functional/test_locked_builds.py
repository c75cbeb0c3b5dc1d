"""A lock has the hashes of all build requirements, and nothing else runs in its builds."""

import re
import subprocess
from pathlib import Path

import packages
import pytest
from channels import publish_forge
from helpers import NO_GPU, get_installed_versions, run_dockerfile, run_python_code

from accelpick.lockfile.store import read_locks

SYNC_FLAGS = (*NO_GPU, "--venv", "env", "--installer", "uv", "--no-verify")


def create_backend(name, dynamic_requirements="[]", requires="[]"):
    """Return the files of a backend that evaluates two expressions, and records its settings."""
    backend = packages.create_project_files(name, "1", ["REQUIRES"])["backend.py"]
    backend = backend.replace("['REQUIRES']", requires).replace(
        '    with open("module.py") as file:',
        "    open('module.py', 'w').write(f'SETTINGS = {config_settings!r}\\n')\n"
        '    with open("module.py") as file:',
    )
    backend += "import shutil\n"
    backend += f"def get_requires_for_build_wheel(settings): return {dynamic_requirements}\n"
    return {"backend.py": backend}


def replace_release(index, name, *, is_sdist=False):
    """Replace the files of `name` with one that creates the file `executed` when it is used."""
    code = f"open({str(Path('executed').absolute())!r}, 'w')\n"
    del index.entries[f"/simple/{name}/"]
    if is_sdist:
        return index.add_sdist(name, "1", extra_files={"backend.py": code})
    return index.add(name, "1", files={f"{name}.py": code, "run.pth": f"import {name}\n"})


def read_lock(path, wheel_index):
    (lock,) = read_locks(Path(path), wheel_index=wheel_index).values()
    return lock


@pytest.fixture
def _published_app(index):
    index.add_sdist("app", "1", [], ["tool"], extra_files=create_backend("app", "['dynamic']"))
    index.add("tool", "1", ["transitive"])
    index.add("transitive", "1")
    index.add("dynamic", "1")


@pytest.mark.usefixtures("_published_app")
@pytest.mark.parametrize(
    ("name", "filename", "is_sdist", "lists_hashes"),
    [
        pytest.param("transitive", "out.txt", False, True, marks=pytest.mark.slow),
        ("dynamic", "pylock.toml", False, False),
        pytest.param("tool", "out.txt", True, False, marks=pytest.mark.slow),
    ],
)
def test_modified_build_requirement_does_not_run(
    index, ok, cli, name, filename, is_sdist, lists_hashes
):
    ok("lock", "app", *NO_GPU, "-o", filename)
    entry = replace_release(index, name, is_sdist=is_sdist)
    if not lists_hashes:
        entry["hashes"].clear()
    result = cli("sync", filename, *SYNC_FLAGS, "--refresh")
    assert (result.status != 0, name in result.err) == (True, True)
    assert not Path("executed").exists()


def test_directory_metadata_is_read_with_the_locked_build_requirements(index, ok, cli):
    index.add("tool", "1")
    packages.write_project(Path("app"), "app", "1", build_requires=["tool"])
    ok("lock", "./app", *NO_GPU, "-o", "out.txt")
    replace_release(index, "tool")
    assert cli("sync", "out.txt", *SYNC_FLAGS, "--refresh", "--dry-run").status
    assert not Path("executed").exists()


def test_requirement_that_the_lock_lacks_is_refused(index, ok, cli, monkeypatch, wheel_index):
    requirements = "os.environ.get('NEEDS', '').split() + ['cmake'] * (not shutil.which('sh'))"
    backend = create_backend("app", requirements, "os.environ.get('REQUIRES', '').split()")
    index.add_sdist("app", "1", extra_files=backend)
    index.add("cmake", "1")
    index.add("late", "1")
    ok("lock", "app", *NO_GPU, "-o", "out.txt")
    assert read_lock("out.txt", wheel_index).build_requires == {"app": {"cmake": "1"}}
    monkeypatch.setenv("REQUIRES", "late")
    assert "requires late, which the lock lacks" in cli("sync", "out.txt", *SYNC_FLAGS).err
    monkeypatch.setenv("NEEDS", "late")
    assert "needs late, which the lock has no hash of" in cli("sync", "out.txt", *SYNC_FLAGS).err
    ok("lock", "app", "late", *NO_GPU, "-o", "out.txt")
    ok("sync", "out.txt", *SYNC_FLAGS)


@pytest.mark.slow
@pytest.mark.usefixtures("_published_app")
def test_lock_without_build_hashes_is_installed_and_is_not_stale(index, ok, cli):
    ok("lock", "app", *NO_GPU, "-o", "out.txt")
    text = Path("out.txt").read_text()
    old_text = re.sub(r"# \[build-files.*?\n# \]\n|# dynamic = .1.\n", "", text, flags=re.DOTALL)
    Path("out.txt").write_text(old_text)
    assert "build-files" not in old_text
    ok("lock", "-o", "out.txt", "--check")
    ok("sync", "out.txt", *SYNC_FLAGS)
    Path("out.txt").write_text(text)
    replace_release(index, "transitive")
    result = cli("lock", "-o", "out.txt", "--check", "--refresh")
    assert "~ transitive, which builds app: its hashes changed" in result.err


@pytest.mark.slow
@pytest.mark.usefixtures("_published_app")
def test_printed_commands_check_the_build_hashes(index, ok):
    (lock,) = ok("lock", "app", *NO_GPU, "--installer", "uv", "-o", "out.txt")["locks"]
    replace_release(index, "dynamic")
    script = " && ".join(["uv venv -q", *lock["commands"]]) + f" --no-cache -i {index.url}"
    assert (
        "Hash mismatch" in subprocess.run(script, shell=True, capture_output=True).stderr.decode()
    )


def test_config_settings_reach_the_backend_and_the_lock(index, ok, pins, monkeypatch):
    index.add("lib", "1")
    requires = "['lib'] * ('lib' in open('module.py').read())"
    index.add_sdist("app", "1", extra_files=create_backend("app", requires=requires))
    assert pins("app") == {"app": "1"}
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    Path("in.txt").write_text("app -C with=lib -C with=${MY_TOKEN}")
    assert pins("-r", "in.txt") == {"app": "1", "lib": "1"}
    ok("lock", "-r", "in.txt", *NO_GPU, "-o", "pylock.toml")
    assert "hunter2" not in Path("pylock.toml").read_text()
    ok("sync", "pylock.toml", *SYNC_FLAGS)
    assert run_python_code("import app; print(app.SETTINGS)") == "{'with': ['lib', 'hunter2']}"


def run_relocated_dockerfile(opt_directory):
    text = Path("Dockerfile").read_text()
    Path("relocated").write_text(text.replace("file:///opt/", f"file://{opt_directory}/"))
    run_dockerfile("relocated", opt_directory)


@pytest.mark.slow
def test_dockerfile_builds_with_verified_files_of_two_versions(index, ok, tmp_path):
    index.add("tool", "1")
    index.add("tool", "2")
    index.add_sdist("inner", "1", build_requires=["tool"])
    for name, requirements in [("first", ["tool==1"]), ("second", ["inner"])]:
        index.add_sdist(name, "1", [], requirements, extra_files=create_backend(name))
    index.add_sdist("third", "1", [], ["tool==2"], extra_files=create_backend("third"))
    index.add("lib", "1")
    ok("bootstrap", "first", "second", "third", "lib", *NO_GPU, "-o", "Dockerfile")
    run_relocated_dockerfile(tmp_path / "good")
    assert get_installed_versions("good/venv") == dict.fromkeys(
        ["first", "second", "third", "lib"], "1"
    )
    replace_release(index, "inner", is_sdist=True)
    with pytest.raises(subprocess.CalledProcessError):
        run_relocated_dockerfile(tmp_path / "modified")
    assert not Path("executed").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("_published_app")
def test_script_checks_the_build_hashes(index, ok):
    ok("bootstrap", "app", *NO_GPU, "-o", "setup.sh")
    subprocess.run(["sh", "setup.sh", "--venv", "good"], check=True)
    assert get_installed_versions("good") == {"app": "1"}
    replace_release(index, "transitive")
    process = subprocess.run(["sh", "setup.sh", "--venv", "other"], capture_output=True, text=True)
    assert (process.returncode, "DO NOT MATCH THE HASHES" in process.stderr) == (3, True)
    assert not Path("executed").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("_published_app", "program")
@pytest.mark.parametrize("filename", ["conda.txt", "conda.yml"])
def test_conda_lock_has_the_build_hashes_of_its_pip_part(
    index, channel, ok, cli, filename, wheel_index
):
    publish_forge(channel)
    Path("environment.yml").write_text("dependencies:\n- python\n- pip:\n  - app\n")
    ok("lock", "-r", "environment.yml", *NO_GPU, "-o", filename)
    build_files = read_lock(filename, wheel_index).build_files
    assert sorted(build_files["app"]) == ["dynamic", "tool", "transitive"]
    replace_release(index, "tool")
    result = cli("sync", filename, "-p", "env", *NO_GPU, "--refresh")
    assert "has no file with a hash that was given" in result.err
    assert not Path("executed").exists()


def create_platform_dependent_backend():
    return create_backend("app", requires="os.environ.get('REQUIRES', '').split()")


@pytest.mark.parametrize(
    ("arguments", "requirement", "expected"),
    [
        ("app ./project", "late", "requires late, which the lock lacks"),
        pytest.param("app lib", "lib<2", "but the lock has 2", marks=pytest.mark.slow),
        pytest.param("./app", "late", "requires late, which", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_dependency_that_appears_only_in_sync_is_refused(
    index, ok, cli, monkeypatch, arguments, requirement, expected
):
    backend = create_platform_dependent_backend()
    index.add_sdist("app", "1", extra_files=backend)
    index.add("lib", "2")
    packages.write_project(Path("project"), "project", "1")
    packages.write_project(Path("app"), "app", "1")
    Path("app/backend.py").write_text(backend["backend.py"])
    ok("lock", *arguments.split(), *NO_GPU, "-o", "out.txt")
    monkeypatch.setenv("REQUIRES", requirement)
    assert expected in cli("sync", "out.txt", *SYNC_FLAGS).err


@pytest.mark.slow
@pytest.mark.usefixtures("program")
def test_conda_lock_refuses_a_dependency_that_appears_only_in_sync(
    index, channel, ok, cli, monkeypatch
):
    publish_forge(channel)
    index.add_sdist("app", "1", extra_files=create_platform_dependent_backend())
    Path("environment.yml").write_text("dependencies:\n- python\n- numpy\n- pip:\n  - app\n")
    ok("lock", "-r", "environment.yml", *NO_GPU, "-o", "conda.txt")
    monkeypatch.setenv("REQUIRES", "numpy late")
    assert "requires late, which" in cli("sync", "conda.txt", "-p", "env", *NO_GPU).err
    monkeypatch.setenv("REQUIRES", "numpy")
    ok("sync", "conda.txt", "-p", "env", *NO_GPU, "--no-verify")


def test_lock_made_with_overrides_syncs_without_them(index, ok):
    index.add_sdist("app", "1", ["unused", "lib<2"])
    index.add("lib", "2")
    settings_path = Path("uv.toml")
    settings_path.write_text("exclude-dependencies = ['unused']\noverride-dependencies = ['lib']")
    ok("lock", "app", *NO_GPU, "--installer", "uv", "-o", "out.txt")
    settings_path.unlink()
    ok("sync", "out.txt", *SYNC_FLAGS)
    assert get_installed_versions() == {"app": "1", "lib": "2"}


@pytest.mark.slow
@pytest.mark.parametrize("filename", ["setup.sh", "Dockerfile"])
def test_script_fetches_no_build_requirement_that_the_lock_lacks(
    index, ok, monkeypatch, tmp_path, filename
):
    backend = create_backend("app", "os.environ.get('NEEDS', '').split()")
    index.add_sdist("app", "1", extra_files=backend)
    index.add("late", "1")
    ok("bootstrap", "app", *NO_GPU, "-o", filename)

    def install_into(name):
        if filename == "Dockerfile":
            run_relocated_dockerfile(tmp_path / name)
        else:
            subprocess.run(["sh", filename, "--venv", name], check=True)

    install_into("good")
    index.paths.clear()
    monkeypatch.setenv("NEEDS", "late")
    with pytest.raises(subprocess.CalledProcessError):
        install_into("other")
    assert not any("late" in path for path in index.paths)
