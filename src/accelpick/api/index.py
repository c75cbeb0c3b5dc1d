"""The `index` command: building and checking the wheel index, and selecting an overlay."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from accelpick.errors import InputError
from accelpick.redaction import open_redaction_scope
from accelpick.wheel_index.default import get_default_wheel_index, set_default_wheel_index
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.config.options import Options
lazy from accelpick.environment.target import Target, locate_environment
lazy from accelpick.index_tools.consistency import iter_consistency_errors
lazy from accelpick.index_tools.overlay_builder import parse_project_names, update_overlay
lazy from accelpick.index_tools.schema import iter_layer_errors
lazy from accelpick.installation.context import apply_installer_configuration
lazy from accelpick.installation.session import Session

_MAX_REPORTED_ERRORS = 5


def use_wheel_index(folder: str | os.PathLike[str] | None) -> None:
    """Use `folder` as the overlay of the bundled wheel index in later calls. None removes it.

    If the files in `folder` are invalid, later calls use no overlay.
    """
    _activate_overlay(folder, get_default_wheel_index())


def load_overlay(directory: Path, wheel_index: WheelIndex) -> WheelIndex:
    """Return `wheel_index` with the validated overlay `directory`. The default is not changed."""
    wheel_index = _replace_overlay(directory, wheel_index)
    _require_valid_overlay(wheel_index)
    return wheel_index


def check_index(folder: str | os.PathLike[str] | None = None) -> list[str]:
    """Return the errors in the bundled wheel index and in the overlay `folder`."""
    wheel_index = get_default_wheel_index()
    wheel_index = _replace_overlay(folder or wheel_index.overlay_directory, wheel_index)
    return (
        _list_overlay_errors(wheel_index)
        or list(iter_layer_errors(wheel_index.bundled_directory, wheel_index))
        or sorted(iter_consistency_errors(wheel_index))
    )


@open_redaction_scope()
def build_index(
    folder: str | os.PathLike[str], names: Sequence[str] = (), options: Options | None = None
) -> list[str]:
    """Record the releases of the projects `names`, or of all, in the overlay `folder`, and use it.

    Return the projects whose releases changed. Only new or changed wheels are read.
    """
    wheel_index = get_default_wheel_index()
    project_names = parse_project_names(names)
    directory = Path(folder).expanduser().absolute()
    environment = locate_environment(Target(), wheel_index=wheel_index)
    directory.mkdir(parents=True, exist_ok=True)
    wheel_index = _activate_overlay(directory, wheel_index)
    options = apply_installer_configuration(options, environment)
    try:
        with Session(options, environment.interpreter, wheel_index=wheel_index) as session:
            return update_overlay(directory, project_names, session.repository, options)
    finally:
        # `wheel_index` has cached the files as they were before the update.
        set_default_wheel_index(wheel_index.with_overlay(wheel_index.overlay_directory))


def _activate_overlay(
    directory: str | os.PathLike[str] | None, wheel_index: WheelIndex
) -> WheelIndex:
    """Make `wheel_index` with the overlay `directory` the default, and return it."""
    wheel_index = _replace_overlay(directory, wheel_index)
    try:
        _require_valid_overlay(wheel_index)
    except InputError:
        set_default_wheel_index(wheel_index.with_overlay(None))
        raise
    set_default_wheel_index(wheel_index)
    return wheel_index


def _replace_overlay(
    directory: str | os.PathLike[str] | None, wheel_index: WheelIndex
) -> WheelIndex:
    """Return `wheel_index` with the overlay `directory`, whose files are not yet validated."""
    path = Path(directory).expanduser().absolute() if directory else None
    if path and not path.is_dir():
        raise InputError(f"the wheel index {path} is not a directory", "`index build` creates one")
    if path and path.samefile(wheel_index.bundled_directory):
        path = None
    if path or wheel_index.overlay_directory:
        return wheel_index.with_overlay(path)
    return wheel_index


def _list_overlay_errors(wheel_index: WheelIndex) -> list[str]:
    directory = wheel_index.overlay_directory
    return list(iter_layer_errors(directory, wheel_index)) if directory else []


def _require_valid_overlay(wheel_index: WheelIndex) -> None:
    if errors := _list_overlay_errors(wheel_index):
        raise InputError(
            "\n".join(["the wheel index is not valid", *errors[:_MAX_REPORTED_ERRORS]])
        )
