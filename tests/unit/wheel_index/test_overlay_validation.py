"""Validation of an overlay whose conda.toml is checked before its family files."""

import pytest

from accelpick.index_tools.schema import iter_layer_errors

CONDA_RULE = '[packages.custom]\nrole = "framework"\nproject = "custom"\n'


def validate_overlay(directory, wheel_index, family_text):
    (directory / "families").mkdir(parents=True)
    (directory / "families" / "custom.toml").write_text(family_text)
    (directory / "conda.toml").write_text(CONDA_RULE)
    return list(iter_layer_errors(directory, wheel_index=wheel_index.with_overlay(directory)))


@pytest.mark.parametrize(
    ("family_text", "expected_message"),
    [
        ('lead = "custom"\n', "it has no projects"),
        ('lead = "custom"\n[projects.custom]\n', "projects.custom has no role"),
        ("projects = 3\n", "projects"),
    ],
)
def test_invalid_family_is_the_only_error(tmp_path, wheel_index, family_text, expected_message):
    directory = tmp_path / "overlay"
    (error,) = validate_overlay(directory, wheel_index, family_text)
    assert error.startswith(f"{directory / 'families' / 'custom.toml'}: {expected_message}")


def test_conda_rule_is_checked_against_valid_families(tmp_path, wheel_index):
    directory = tmp_path / "overlay"
    errors = validate_overlay(directory, wheel_index, '[projects.other]\nrole = "tracked"\n')
    assert errors == [
        f"{directory / 'conda.toml'}: packages.custom must name a project of a family"
    ]
