"""`update_toml` gives a document its new values in any layout, and loses no comment."""

import tomllib

import pytest

from accelpick.uv_project.toml_editor import update_toml

ORIGINAL = {"tool": {"uv": {"pins": ["a", "b"], "sources": {"x": {"index": "mine"}}}, "ruff": "#["}}
EDITED = {
    "tool": {
        "uv": {
            "pins": ["a", 'c ; os_name == "nt"'],
            "sources": {"x": [{"index": "mine", "marker": "m"}, {"index": "new"}], "y.z": ["1"]},
            "index": [{"name": "new"}, {"name": "other"}],
        },
        "ruff": "#[",
        "accelpick": {"written": ["1"]},
    }
}
LAYOUTS = {
    "headers": '[tool]\nruff = "#[" # one\n[tool.uv]\npins = [\n "a",\n "b", # two\n]\n'
    '[tool.uv.sources.x] # three\nindex = "mine"\n',
    "root": 'tool.uv.pins = ["a", "b"] # one\n# two\ntool.ruff = """\n#["""\n'
    'tool.uv.sources.x.index = "mine" # three\n',
    "dotted": "# one\n[tool] # two\nuv.pins = ['a', 'b']\nruff = '''#['''\n"
    "uv . \"sources\".x = { index = 'mine' } # three\n",
    "inline": 'tool = { # one\n ruff = "#[", # two\n'
    ' uv = { pins = ["a", "b"], sources.x.index = "mine" } } # three\n',
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_values_change_and_comments_stay(layout):
    toml = LAYOUTS[layout]
    assert tomllib.loads(toml) == ORIGINAL
    for values in (EDITED, ORIGINAL):
        toml = update_toml(toml, values, {})
        assert tomllib.loads(toml) == values
        assert [toml.count(f"# {word}") for word in ("one", "two", "three")] == [1, 1, 1]


def test_comment_stays_above_its_header_when_tables_are_added_and_removed():
    original = "[tool.uv]\npackage = false\n\n# The linter.\n[tool.ruff]\nfix = true\n"
    values = tomllib.loads(original)
    values["tool"]["uv"] |= {"index": [{"name": "new"}], "sources": {"x": [{"index": "new"}]}}
    edited = update_toml(original, values, {})
    assert edited.endswith("]\n\n# The linter.\n[tool.ruff]\nfix = true\n")
    assert update_toml(edited, tomllib.loads(original), {}) == original
