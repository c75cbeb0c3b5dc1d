"""Readers of the metadata that a source tree declares, for when its build backend cannot run."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from accelpick.index.metadata import parse_metadata
from accelpick.input_files import read_toml
from accelpick.models.release import DistributionMetadata

_SETUP_KEYWORDS = ("name", "version", "install_requires", "extras_require", "python_requires")
# setuptools assigns this version to a project that declares none.
_DEFAULT_VERSION = "0.0.0"


def read_declared_metadata(tree: Path) -> DistributionMetadata | None:
    """Return the metadata that the publisher of the unpacked sdist `tree` generated, if any.

    Older releases of setuptools write the requirements to requires.txt, and not to PKG-INFO.
    """
    path = tree / "PKG-INFO"
    if not path.is_file():
        return None
    metadata = parse_metadata(path.read_bytes())
    directory = _find_egg_info(tree, metadata.name)
    if metadata.requires or not (directory and (directory / "requires.txt").is_file()):
        return metadata
    text = (directory / "requires.txt").read_text(encoding="utf-8", errors="replace")
    return _with_requirement_sections(metadata, _parse_requirement_sections(text))


def has_declared_requirements(tree: Path, metadata: DistributionMetadata) -> bool:
    """Return False if `metadata` may lack requirements only because `tree` does not record them."""
    return bool(metadata.requires or _find_egg_info(tree, metadata.name))


def _find_egg_info(tree: Path, name: str) -> Path | None:
    for directory in (*tree.glob("*.egg-info"), *tree.glob("*/*.egg-info")):
        if canonicalize_name(directory.stem) == name:
            return directory
    return None


def _parse_requirement_sections(text: str) -> dict[str, list[str]]:
    """Return the lines of a requires.txt by section, which has the form `extra:marker`."""
    sections: dict[str, list[str]] = {}
    lines = sections.setdefault("", [])
    for line in map(str.strip, text.splitlines()):
        if line.startswith("[") and line.endswith("]"):
            lines = sections.setdefault(line[1:-1], [])
        elif line and not line.startswith("#"):
            lines.append(line)
    return sections


def _with_requirement_sections(
    metadata: DistributionMetadata, sections: Mapping[str, list[str]]
) -> DistributionMetadata:
    """Return `metadata` with the requirements in `sections`, whose keys are `extra:marker`."""
    requires = []
    extras = dict.fromkeys(metadata.extras)
    for section, lines in sections.items():
        extra, _, section_marker = section.partition(":")
        extra = canonicalize_name(extra)
        if extra:
            extras[extra] = None
        for line in lines:
            specification, _, marker = line.partition(";")
            conditions = [f"({text.strip()})" for text in (marker, section_marker) if text]
            if extra:
                conditions.append(f'extra == "{extra}"')
            requires.append(f"{specification} ; {' and '.join(conditions)}" if conditions else line)
    return metadata._replace(requires=requires, extras=list(extras))


def parse_setup_script(tree: Path) -> ast.Module | None:
    """Return the syntax tree of the setup.py in `tree`, or None if it has no valid one."""
    try:
        return ast.parse((tree / "setup.py").read_bytes())
    except OSError, SyntaxError, ValueError, RecursionError:
        return None


def read_literal_metadata(tree: Path) -> DistributionMetadata | None:
    """Return the metadata in the `setup()` call of `tree`, if only literals determine it."""
    script = parse_setup_script(tree)
    calls = list(_iter_setup_calls(script)) if script else []
    if len(calls) != 1 or _has_declarative_configuration(tree):
        return None
    arguments = _evaluate_setup_arguments(calls[0])
    if not arguments or "name" not in arguments:
        return None
    metadata = DistributionMetadata(
        name=canonicalize_name(str(arguments["name"])),
        version=str(arguments.get("version", _DEFAULT_VERSION)),
        requires_python=arguments.get("python_requires"),
    )
    sections = {"": arguments.get("install_requires", []), **arguments.get("extras_require", {})}
    if not all(isinstance(lines, list | tuple) for lines in sections.values()):
        return None
    return _with_requirement_sections(metadata, sections)


def read_setup_requirements(tree: Path) -> list[str]:
    """Return the `setup_requires` in the `setup()` calls of `tree`, where they are literal."""
    script = parse_setup_script(tree)
    lines: list[str] = []
    for call in _iter_setup_calls(script) if script else ():
        for keyword in call.keywords:
            if keyword.arg == "setup_requires" and isinstance(keyword.value, ast.List | ast.Tuple):
                items = keyword.value.elts
                lines += [str(item.value) for item in items if isinstance(item, ast.Constant)]
    return lines


def _iter_setup_calls(script: ast.Module) -> Iterator[ast.Call]:
    for node in ast.walk(script):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("setup", "setuptools.setup"):
            yield node


def _has_declarative_configuration(tree: Path) -> bool:
    """Return True if setup.cfg or pyproject.toml can add to the arguments of `setup()`."""
    setup_cfg, pyproject = tree / "setup.cfg", tree / "pyproject.toml"
    content = setup_cfg.read_bytes() if setup_cfg.is_file() else b""
    if b"[metadata]" in content or b"[options" in content:
        return True
    return pyproject.is_file() and "project" in read_toml(pyproject)


def _evaluate_setup_arguments(call: ast.Call) -> dict[str, Any] | None:
    """Return the metadata arguments of `call`, or None if any of them is computed."""
    arguments = {}
    for keyword in call.keywords:
        if keyword.arg in (None, "use_scm_version", "pbr"):
            return None
        if keyword.arg in _SETUP_KEYWORDS:
            try:
                arguments[keyword.arg] = ast.literal_eval(keyword.value)
            except ValueError, TypeError:
                return None
    return arguments
