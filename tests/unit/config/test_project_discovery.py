"""Finding the project of a directory."""

from pathlib import Path

from accelpick.config.project_discovery import Project, find_project


def test_subdirectory_belongs_to_the_nearest_pyproject(tmp_path: Path) -> None:
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "src").mkdir()
    assert find_project(tmp_path / "src") == Project(tmp_path, tmp_path)


def test_workspace_member_has_the_root_directory_of_its_workspace(tmp_path: Path) -> None:
    (tmp_path / "pyproject.toml").write_text("[tool.uv.workspace]\nmembers = ['member']\n")
    for name in ("member", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "pyproject.toml").touch()
    assert find_project(tmp_path / "member") == Project(tmp_path / "member", tmp_path)
    assert find_project(tmp_path / "other") == Project(tmp_path / "other", tmp_path / "other")


def test_requirements_file_marks_only_its_own_directory(tmp_path: Path) -> None:
    (tmp_path / "requirements.txt").touch()
    (tmp_path / "data").mkdir()
    assert find_project(tmp_path) == Project(tmp_path, tmp_path)
    assert find_project(tmp_path / "data") is None
