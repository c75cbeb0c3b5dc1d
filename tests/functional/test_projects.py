"""Projects and scripts as inputs, and the current project as the default input."""

from pathlib import Path

import pytest
from fleets import write_machine_files
from helpers import NO_GPU, get_locked_versions
from packages import write_project

from accelpick.config.poetry_constraints import (
    convert_python_requirement,
    convert_version_constraint,
)

PYPROJECT = Path("pyproject.toml")
HEADER = '[project]\nname = "app"\nversion = "1"\n'


@pytest.fixture(autouse=True)
def _published_packages(index):
    for name in ("a", "b", "c"):
        for version in ("1.0", "2.0"):
            index.add(name, version)


@pytest.fixture
def corp_index(other_index):
    other_index.add("a", "0.5")
    return other_index.url


def test_install_takes_the_project_its_default_group_and_its_venv(ok, monkeypatch):
    write_project(Path("app"), "app", "1")
    path = Path("app", PYPROJECT)
    tables = 'dependencies = ["a"]\n[dependency-groups]\ndev = ["b"]\ndocs = ["c"]\n'
    path.write_text(f"{path.read_text()}\n{HEADER}{tables}")
    Path("app/src").mkdir()
    monkeypatch.chdir("app/src")
    plan = ok("install", "--dry-run", *NO_GPU)
    assert [package["name"] for package in plan["packages"]] == ["a", "app", "b"]
    assert Path(plan["commands"][0].split()[-1].strip('"')).resolve() == Path("../.venv").resolve()


def test_requirements_file_serves_a_project_that_declares_no_dependencies(pins):
    PYPROJECT.write_text(HEADER + "[tool.ruff]\n")
    Path("requirements.txt").write_text("a<2\n")
    assert pins() == {"a": "1.0"}


def test_virtual_workspace_takes_every_member(pins):
    PYPROJECT.write_text(
        '[tool.uv.workspace]\nmembers = ["*"]\n[tool.uv.sources]\none = { workspace = true }\n'
    )
    tables = {
        "one": 'dependencies = ["a"]\n[tool.uv]\npackage = false',
        "two": 'dependencies = ["one", "b"]\n[project.optional-dependencies]\nx = ["c"]',
    }
    for name, text in tables.items():
        Path(name).mkdir()
        Path(name, PYPROJECT).write_text(HEADER.replace("app", name) + text)
    assert pins("--extra", "x").keys() == {"a", "b", "c"}


def test_lock_writes_pylock_and_follows_the_project(ok, cli):
    PYPROJECT.write_text(HEADER + 'dependencies = ["a"]\n')
    ok("lock", *NO_GPU)
    ok("lock", "--check")
    PYPROJECT.write_text(HEADER + 'dependencies = ["a", "b<2"]\n')
    assert cli("lock", "--check").status == 1
    ok("lock")
    assert get_locked_versions("pylock.toml") == {"a": "2.0", "b": "1.0"}


def test_lock_for_several_machines_writes_a_directory(ok):
    PYPROJECT.write_text(HEADER + 'dependencies = ["a"]\n')
    ok("lock", *write_machine_files("cpu", "mac"))
    assert len(list(Path("locks").iterdir())) == 2
    ok("lock", "--check")


def test_lock_does_not_overwrite_another_tools_pylock_by_default(cli):
    PYPROJECT.write_text(HEADER + 'dependencies = ["a"]\n')
    Path("pylock.toml").write_text('lock-version = "1.0"\ncreated-by = "uv"\npackages = []\n')
    result = cli("lock", *NO_GPU)
    assert (result.status, "not one of accelpick's locks" in result.err) == (2, True)


def test_python_version_file_sets_the_python_of_a_project_without_a_venv(ok):
    PYPROJECT.write_text(HEADER + 'dependencies = ["a"]\n')
    Path(".python-version").write_text("# A comment.\r\ncpython@3.11.4\r\n")
    assert ok("pick", *NO_GPU)["machine"]["python"] == "3.11"


def test_lock_selects_a_python_that_the_project_allows(ok):
    PYPROJECT.write_text(HEADER + 'requires-python = ">=3.10,<3.13"\ndependencies = ["a"]\n')
    ok("lock", *NO_GPU)
    assert 'requires-python = "==3.12.*"' in Path("pylock.toml").read_text()


def test_no_sources_is_applied_and_recorded(ok, pins, corp_index):
    PYPROJECT.write_text(f"""{HEADER}dependencies = ["a"]
[tool.uv]
sources.a = [{{ index = "corp", marker = "python_version > '3'" }}]
index = [{{ name = "corp", url = "{corp_index}", explicit = true }}]
""")
    assert pins() == {"a": "0.5"}
    ok("lock", "--no-sources", *NO_GPU)
    ok("lock", "--upgrade")
    assert get_locked_versions("pylock.toml") == {"a": "2.0"}


def test_uv_index_of_a_project_applies_with_pip(pins, corp_index):
    PYPROJECT.write_text(f'{HEADER}dependencies = ["a"]\n[[tool.uv.index]]\nurl = "{corp_index}"')
    assert pins("--installer", "pip") == {"a": "0.5"}
    assert pins("--installer", "pip", "--no-sources") == {"a": "0.5"}  # As in uv.


def test_conflicting_extras_are_refused(cli):
    PYPROJECT.write_text(f"""{HEADER}optional-dependencies = {{ x = ["a"], y = ["b"] }}
[tool.uv]
conflicts = [[{{ extra = "x" }}, {{ extra = "y" }}]]
""")
    assert "extra x and extra y conflict" in cli("pick", "--all-extras", *NO_GPU).err


def test_poetry_project_is_read_without_a_build(pins, corp_index):
    PYPROJECT.write_text(f"""[tool.poetry]
package-mode = false
source = [{{ name = "corp", url = "{corp_index}", priority = "explicit" }}]
extras.x = ["c"]
group.dev.dependencies.b = "^1"
[tool.poetry.dependencies]
python = "^3.10"
a = {{ version = "*", source = "corp" }}
c = [{{ version = "1.0", python = ">=3.10", optional = true }}, {{ version = "2", python = "~3.9" }}]
""")
    assert pins() == {"a": "0.5", "b": "1.0"}
    assert pins("--extra", "x")["c"] == "1.0"


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("^1.2.3", ">=1.2.3,<2"),
        ("^0.2", ">=0.2,<0.3"),
        ("^0.0.3", ">=0.0.3,<0.0.4"),
        ("^0", ">=0,<1"),
        ("~1.2.3", ">=1.2.3,<1.3"),
        ("~1", ">=1,<2"),
        (">= 1.2 < 2", ">=1.2,<2"),
        ("~=1.2", "~=1.2"),
        ("2.6.0+cu124", "==2.6.0+cu124"),
        ("1.*", "==1.*"),
        ("*", ""),
        ("^2 || ^1.4", ">=1.4,<3"),
        ("^1.2 || ^3.2", ">=1.2,<4,!=2.*,!=3.0.*,!=3.1.*"),
        ("1.1.* | ~=1.3.0 || >=1.3.5", ">=1.1,!=1.2.*"),
        (">=3.8,<3.9.7 || >3.9.7,<4.0", ">=3.8,<4.0,!=3.9.7"),
        ("<2 || <3 || 1.5", "<3"),
    ],
)
def test_poetry_constraint_is_converted(constraint, expected):
    assert convert_version_constraint(constraint) == expected


@pytest.mark.parametrize("constraint", ["1.2 || 1.4", "~1.2 || ^3", "!=1.5 || ^2"])
def test_poetry_alternatives_without_an_equivalent_are_refused(constraint):
    with pytest.raises(ValueError, match="keep one of its alternatives"):
        convert_version_constraint(constraint)


def test_poetry_alternative_for_python_2_is_dropped():
    assert convert_python_requirement("^3.6 || ~2.7") == ">=3.6,<4"


def test_pdm_group_and_project_root_are_read(pins):
    Path("lib").mkdir()
    Path("lib", PYPROJECT).write_text(HEADER.replace("app", "lib"))
    PYPROJECT.write_text(f"""{HEADER}dependencies = []
[tool.pdm.dev-dependencies]
dev = ["a", "-e file:///${{PROJECT_ROOT}}/lib#egg=lib"]
""")
    assert pins() == {"a": "2.0", "lib": "1"}


@pytest.mark.parametrize("filename", ["train.py", "train"])
def test_script_has_its_own_settings_and_not_the_projects(pins, corp_index, filename):
    PYPROJECT.write_text('[tool.uv]\nconstraint-dependencies = ["c<2"]\n')
    script = f"""# /// script
# dependencies = ["a", "b", "c"]
#
# [tool.uv]
# constraint-dependencies = ["b<2"]
# sources.a = {{ index = "corp" }}
# index = [{{ name = "corp", url = "{corp_index}", explicit = true }}]
# ///
print("café")
"""
    Path(filename).write_text(script, encoding="utf-8-sig", newline="\r\n")
    assert pins("-r", filename) == {"a": "0.5", "b": "1.0", "c": "2.0"}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("import a\n", "has no `# /// script` block"),
        ('# /// script\n# dependencies = ["a"]\n\n# ///\n', "is malformed"),
        ("# /// script \n# ///\n", "no space after"),
        ("# /// script\n# ///\n\n# /// script\n# ///\n", "has 2"),
        ("# /// script\n# dependencies = [\n# ///\n", "cannot read the `# /// script` block"),
        ('# /// script\n# dependencies = "a"\n# ///\n', "dependencies must be a list"),
        ('# /// script\n# requires-python = "<3"\n# ///\n', "needs Python <3"),
    ],
)
def test_unusable_script_is_reported(cli, script, expected):
    Path("train.py").write_text(script)
    assert expected in cli("pick", "-r", "train.py", *NO_GPU).err
