"""Poetry's version constraints, and the requirements in a Poetry project's pyproject.toml."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

type _Table = Mapping[str, Any]

MAIN_GROUP = "main"
_CLAUSE_PATTERN = re.compile(r"(\^|~=|~|===?|!=|[<>]=?|=)?\s*([\w*][\w.*+!-]*)")


def parse_constraint(text: str) -> list[SpecifierSet]:
    """Return the alternatives of Poetry's constraint `text`, such as "^1.2 || 2.0.*"."""
    return [
        SpecifierSet(",".join(_convert_clause(*clause) for clause in _CLAUSE_PATTERN.findall(part)))
        for part in re.split(r"\|\|?", text)
    ]


def _convert_clause(operator: str, version: str) -> str:
    if version == "*":
        return ""
    if operator in ("", "=", "==", "!="):
        return f"{'!=' if operator == '!=' else '=='}{version}"
    version = version.removesuffix(".*").partition("+")[0]
    if operator not in ("^", "~"):
        return f"{operator}{version}"
    release = Version(version).release
    position = min(1, len(release) - 1)
    if operator == "^":
        position = next((i for i, number in enumerate(release) if number), len(release) - 1)
    upper_bound = ".".join(map(str, [*release[:position], release[position] + 1]))
    return f">={version},<{upper_bound}"


def allows_version(constraint: str, version: Version | str) -> bool:
    """Return True if `version` satisfies Poetry's `constraint`."""
    return any(item.contains(version, prereleases=True) for item in parse_constraint(constraint))


@dataclass(frozen=True)
class PoetryDependency:
    """A dependency in a lock or a project. If it `is_optional`, only an extra installs it."""

    name: str
    constraint: str = "*"
    extras: tuple[str, ...] = ()
    marker: str = ""
    python: str = "*"
    is_optional: bool = False
    source: str | None = None  # The name of its index.
    url: str | None = None


def iter_table_dependencies(table: _Table) -> Iterator[PoetryDependency]:
    """Yield the dependencies in `table`, which has a constraint, a table or a list for a name."""
    for name, value in table.items():
        if name == "python":
            continue
        for item in value if isinstance(value, list) else [value]:
            fields = {"version": item} if isinstance(item, str) else item
            markers = [f"({fields['markers']})"] if "markers" in fields else []
            if "platform" in fields:
                markers.append(f"sys_platform == '{fields['platform']}'")
            yield PoetryDependency(
                canonicalize_name(name),
                fields.get("version", "*"),
                tuple(map(canonicalize_name, fields.get("extras", ()))),
                " and ".join(markers),
                fields.get("python", "*"),
                bool(fields.get("optional")),
                fields.get("source"),
                fields.get("url") or fields.get("git") or fields.get("path"),
            )


def _parse_dependency(text: str) -> PoetryDependency:
    requirement = Requirement(text)
    return PoetryDependency(
        canonicalize_name(requirement.name),
        str(requirement.specifier),
        tuple(sorted(map(canonicalize_name, requirement.extras))),
        str(requirement.marker or ""),
        url=requirement.url,
    )


def parse_extra_names(entries: list[str]) -> list[str]:
    """Return the project names in `entries`, which are like "pysocks (>=1.5)"."""
    return [canonicalize_name(re.split(r"[^\w.-]", entry, maxsplit=1)[0]) for entry in entries]


class PoetryProject:
    """The requirements in the parsed `pyproject`, by group and by extra."""

    def __init__(self, pyproject: _Table) -> None:
        project, poetry = pyproject.get("project", {}), pyproject.get("tool", {}).get("poetry", {})
        legacy = list(iter_table_dependencies(poetry.get("dependencies", {})))
        main = [item for item in legacy if not item.is_optional]
        if "dependencies" in project:
            main = list(map(_parse_dependency, project["dependencies"]))
        self.groups = {MAIN_GROUP: main}
        if "dev-dependencies" in poetry:
            self.groups["dev"] = list(iter_table_dependencies(poetry["dev-dependencies"]))
        for name, entries in pyproject.get("dependency-groups", {}).items():
            texts = [entry for entry in entries if isinstance(entry, str)]
            self.groups[canonicalize_name(name)] = list(map(_parse_dependency, texts))
        self.optional_groups = set()
        for name, group in poetry.get("group", {}).items():
            dependencies = iter_table_dependencies(group.get("dependencies", {}))
            self.groups.setdefault(canonicalize_name(name), []).extend(dependencies)
            if group.get("optional"):
                self.optional_groups.add(canonicalize_name(name))
        self.extras: dict[str, list[PoetryDependency]] = {
            canonicalize_name(name): [
                item for item in legacy if item.name in parse_extra_names(names)
            ]
            for name, names in poetry.get("extras", {}).items()
        }
        for name, texts in project.get("optional-dependencies", {}).items():
            self.extras[canonicalize_name(name)] = list(map(_parse_dependency, texts))
        self.source_names = {
            source["url"].rstrip("/"): source["name"]
            for source in poetry.get("source", ())
            if "url" in source
        }
