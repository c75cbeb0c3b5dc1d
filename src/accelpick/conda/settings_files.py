"""Finding the configuration files of conda and mamba, and parsing them with their `#!` flags."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

lazy import yaml

from accelpick.config.yaml_file import parse_yaml
from accelpick.prefixes import is_conda_prefix

_FLAG_PATTERN = re.compile(r"(?:^|\s)#[#!]*(final|top|bottom)\s*$")
_YAML_NULL_VALUES = ("", "~", "null", "Null", "NULL")

type NodeValue = str | list[Node] | dict[str, Node] | None


@dataclass(frozen=True)
class Node:
    """A YAML value, and the `flag` in the comment after its key or item: final, top or bottom."""

    value: NodeValue
    flag: str | None = None


def is_mamba_program(program: str | None) -> bool:
    return "mamba" in Path(program or "").name


def _iter_directory_paths(directory: str | Path, stem: str = "condarc") -> Iterator[Path]:
    for name in (f".{stem}", stem, f"{stem}.d", ".mambarc"):
        yield Path(directory, name)


def _list_root_prefixes(program: str | None) -> list[str | Path]:
    """Return the directories in which `program`, or conda, may be installed."""
    prefixes: list[str | Path | None] = []
    if program:
        # The program is in the bin or Scripts directory of its installation.
        prefixes += [path for path in Path(program).resolve().parents[1:2] if is_conda_prefix(path)]
    prefixes += [os.environ.get("CONDA_ROOT"), os.environ.get("MAMBA_ROOT_PREFIX")]
    if is_mamba_program(program) and not any(prefixes):
        data_directory = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
        defaults = [Path.home() / "micromamba", Path(data_directory, "mamba")]
        prefixes.append(next(filter(os.path.isdir, defaults), None))
    return [prefix for prefix in prefixes if prefix]


def _iter_search_path(program: str | None, prefix: Path | None) -> Iterator[Path]:
    """Yield each file or directory that may hold settings, from lowest to highest priority."""
    home = Path.home()
    config_directory = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    directories: list[str | Path] = []
    directories += ["C:/ProgramData/conda"] if os.name == "nt" else ["/etc/conda", "/var/lib/conda"]
    directories += _list_root_prefixes(program)
    directories += [config_directory / "conda", home / ".config/conda", home / ".conda"]
    for directory in directories:
        yield from _iter_directory_paths(directory)
    yield home / ".condarc"
    active_prefix = os.environ.get("CONDA_PREFIX")
    # mamba reads the active environment's settings even if the target is another one.
    if active_prefix and (is_mamba_program(program) or not prefix):
        yield from _iter_directory_paths(active_prefix)
    for directory in (config_directory / "mamba", home / ".mamba"):
        yield from _iter_directory_paths(directory, "mambarc")
    yield home / ".mambarc"
    if prefix:
        yield from _iter_directory_paths(prefix)
    for variable in ("CONDARC", "MAMBARC"):
        if path := os.environ.get(variable):
            yield Path(path).expanduser()


def list_settings_files(program: str | None, prefix: Path | None) -> list[Path]:
    """Return the files that apply to the environment `prefix`, from lowest to highest priority."""
    paths: list[Path] = []
    for path in _iter_search_path(program, prefix):
        if os.path.isdir(path):
            paths += sorted([*path.glob("*.yml"), *path.glob("*.yaml")])
        else:
            paths.append(path)
    return list(filter(os.path.isfile, dict.fromkeys(paths)))


def parse_settings_document(text: str, path: Path) -> dict[str, Node]:
    """Return the keys of the YAML mapping in `text`, which is the content of `path`."""
    if not parse_yaml(text, path):  # This reports every syntax error.
        return {}
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    root = yaml.compose(text, yaml.BaseLoader)
    assert root
    document = _convert_node(root, text.splitlines())
    assert isinstance(document, dict)
    return document


def _find_flag(lines: Sequence[str], mark: yaml.Mark) -> str | None:
    """Return the flag in the comment that follows `mark` on its line."""
    match = _FLAG_PATTERN.search("".join(lines[mark.line : mark.line + 1])[mark.column :])
    return match[1] if match else None


def _convert_node(node: yaml.Node, lines: Sequence[str]) -> NodeValue:
    if isinstance(node, yaml.SequenceNode):
        return [
            Node(_convert_node(item, lines), _find_flag(lines, item.end_mark))
            if not node.flow_style or item.end_mark.line != node.end_mark.line
            else Node(_convert_node(item, lines))
            for item in node.value
        ]
    if isinstance(node, yaml.MappingNode):
        mapping = {
            key.value: Node(_convert_node(value, lines), _find_key_flag(key, value, lines))
            for key, value in node.value
        }
        merged = mapping.pop("<<", Node(None))  # YAML's merge key has a mapping or a list of them.
        for base in merged.value if isinstance(merged.value, list) else [merged]:
            if isinstance(base.value, dict):
                mapping = base.value | mapping
        return mapping
    assert isinstance(node, yaml.ScalarNode)
    is_null = node.value in _YAML_NULL_VALUES and not node.style
    return None if is_null else str(node.value)


def _find_key_flag(key: yaml.Node, value: yaml.Node, lines: Sequence[str]) -> str | None:
    is_block = isinstance(value, yaml.CollectionNode) and not value.flow_style
    flag = _find_flag(lines, key.end_mark)
    return flag if is_block else flag or _find_flag(lines, value.end_mark)
