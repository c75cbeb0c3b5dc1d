"""Finding the project that a command without arguments applies to."""

from __future__ import annotations

from pathlib import Path

from accelpick.value_classes import value_class
lazy from accelpick.config.uv_workspace import find_workspace_root

# These mark a project for its subdirectories too, as in uv, Poetry and pixi.
_MANIFEST_FILENAMES = ("pyproject.toml", "pixi.toml")
# These mark only the directory that they are in. They are in the order of preference.
REQUIREMENTS_FILENAMES = ("requirements.txt", "environment.yml", "environment.yaml")


@value_class(public=True)
class Project:
    """The absolute paths of a project."""

    directory: Path
    # The root of its uv workspace, or else `directory`. The lock and .venv belong there.
    root_directory: Path

    @property
    def pyproject_path(self) -> Path:
        """The path of its pyproject.toml, which may not exist."""
        return self.directory / "pyproject.toml"


def find_project(start: Path | None = None) -> Project | None:
    """Return the project that contains the directory `start`, by default the current one."""
    start = (start or Path.cwd()).resolve()
    for directory in (start, *start.parents):
        if _has_any_file(directory, _MANIFEST_FILENAMES):
            root = find_workspace_root(directory / "pyproject.toml")
            return Project(directory, root.parent if root else directory)
        if directory == start and _has_any_file(start, ("setup.py", *REQUIREMENTS_FILENAMES)):
            return Project(start, start)
    return None


def _has_any_file(directory: Path, filenames: tuple[str, ...]) -> bool:
    return any((directory / filename).is_file() for filename in filenames)
