from pathlib import Path

import pytest

from accelpick import InputError
from accelpick.config.requirements_file import RequirementCollector
from accelpick.redaction import open_redaction_scope


@pytest.fixture(autouse=True)
def _releases(index, other_index):
    index.add("a", "1")
    index.add("a", "2")
    other_index.add("a", "1.5")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@open_redaction_scope()
def test_requirements_file_encodings_continuations_and_includes(monkeypatch, encoding):
    monkeypatch.setenv("LIMIT", "3")
    Path("sub").mkdir()
    Path("sub/more.txt").write_text("c\n-c limits.txt\n")
    Path("sub/limits.txt").write_text("d<2")
    text = (
        "# café\n\na>=1,\\\n  <${LIMIT}  # why\n\tb\xa0; os_name == 'nt'\n-r sub/more.txt\n--pre\n"
    )
    Path("r.txt").write_text(text, encoding=encoding, newline="\r\n")
    collector = RequirementCollector()
    if encoding == "cp1252":  # The no-break space is invalid UTF-8, and no encoding is guessed.
        with pytest.raises(InputError, match=r"r\.txt, line 5"):
            collector.read_file("r.txt")
        return
    collector.read_file("r.txt")
    assert [f"{r.name}{r.specifier}" for r in collector.requirements] == ["a<3,>=1", "b", "c"]
    assert ([c.name for c in collector.constraints], collector.sources.pre) == (["d"], True)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("a\na = 1", "line 2"),
        ("-r r.txt", "includes itself"),
        ("--frobnicate", "--frobnicate"),
        ("a --hash=md5:00", "only sha256"),
        ("-r 'open", "quotation"),
    ],
)
def test_invalid_requirements_file_is_an_input_error(cli, text, expected_message):
    Path("r.txt").write_text(text)
    result = cli("pick", "-r", "r.txt")
    assert (result.status, expected_message in result.err) == (2, True)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_pip_configuration_file_is_applied(pins, index, monkeypatch, installer):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.delenv("PIP_CONFIG_FILE")
    Path("limits.txt").write_text("a<2")
    Path("config/pip").mkdir(parents=True)
    settings = f"[global]\nindex_url = {index.url}\nextra-index-url =\n[install]\nconstraint = limits.txt\n"
    Path("config/pip/pip.conf").write_text(settings)
    assert pins("a", "--installer", installer) == {"a": "1"}


def test_uv_uses_the_first_index_and_pip_the_highest_version(pins, index, other_index, monkeypatch):
    Path("uv.toml").write_text(
        f'[[index]]\nurl = "{other_index.url}"\n[[index]]\nurl = "{index.url}"\ndefault = true\n'
    )
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", other_index.url)
    assert pins("a", "--installer", "uv") == {"a": "1.5"}
    assert pins("a", "--installer", "pip") == {"a": "2"}


def test_only_binary_excludes_sdists(pins, index, monkeypatch):
    index.add_sdist("a", "3")
    monkeypatch.setenv("PIP_ONLY_BINARY", ":all:")
    assert pins("a") == {"a": "2"}


def test_precedence_is_flag_then_variable_then_project_then_user(ok, monkeypatch):
    def get_python_version(*flags):
        return ok("detect", *flags)["python"]

    Path("config/accelpick").mkdir(parents=True)
    Path("config/accelpick/accelpick.toml").write_text('python-version = "3.8"')
    assert get_python_version() == "3.8"
    Path("pyproject.toml").write_text('[tool.accelpick]\npython-version = "3.9"')
    assert get_python_version() == "3.9"
    monkeypatch.setenv("ACCELPICK_PYTHON_VERSION", "3.14t")
    assert get_python_version() == "3.14t"
    assert get_python_version("--python-version", "3.15") == "3.15"


@pytest.mark.parametrize(
    "line", ["pypi_only = true", "python-version = 3.10", "offline = 'no'", "="]
)
def test_invalid_setting_is_an_input_error(cli, line):
    Path("pyproject.toml").write_text(f"[tool.accelpick]\n{line}")
    result = cli("detect")
    assert (result.status, "pyproject.toml" in result.err) == (2, True)


def test_nested_constraints_file_is_passed_to_the_install_command(ok):
    Path("r.txt").write_text("-c c.txt\na")
    Path("c.txt").write_text("b<2")
    assert "--constraint c.txt" in ok("pick", "-r", "r.txt")["commands"][0]


def test_uv_constraints_are_applied(ok):
    settings = 'constraint-dependencies = ["a<2"]'
    Path("pyproject.toml").write_text(f"[tool.uv]\n{settings}")
    plan = ok("pick", "a", "--installer", "uv")
    assert plan["requirements"] == ["a==1"]


def test_uv_exclude_newer_is_applied(index, pins, monkeypatch):
    index.add("b", "1", upload_time="2025-01-01T00:00:00Z")
    index.add("b", "2", upload_time="2026-01-01T00:00:00Z")
    monkeypatch.setenv("UV_EXCLUDE_NEWER", "2025-06-01")
    assert pins("b", "--installer", "uv") == {"b": "1"}


@pytest.mark.parametrize("text", ["tool = 3", "[tool]\naccelpick = 3"])
def test_tool_setting_of_the_wrong_type_is_rejected(cli, text):
    Path("pyproject.toml").write_text(text)
    assert "must be a table" in cli("detect").err


def test_empty_uv_table_stops_the_configuration_search(pins, monkeypatch):
    Path("uv.toml").write_text('constraint-dependencies = ["a<2"]')
    Path("project").mkdir()
    monkeypatch.chdir("project")
    assert pins("a", "--installer", "uv") == {"a": "1"}
    Path("pyproject.toml").write_text("[tool.uv]")
    assert pins("a", "--installer", "uv") == {"a": "2"}
