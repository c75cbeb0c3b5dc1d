"""The runs of pip with which a script or a Dockerfile installs a lock.

Before 26.1, pip cannot check the hashes of build requirements. It can in a download, so those are
downloaded first, and each build is constrained to the local files and has no index.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from accelpick.errors import Refusal
from accelpick.lockfile.model import BuildFile, Lock, LockEntry
from accelpick.lockfile.pip_commands import get_build_constraints, get_build_variables
from accelpick.lockfile.pip_requirements import render_requirement_lines
from accelpick.scripts.runtime.build_index import LOCKED_BUILDS_VARIABLE
from accelpick.scripts.runtime.pip_step import (
    CONSTRAINTS_URL_PLACEHOLDER,
    DOWNLOADS_URL_PLACEHOLDER,
    PipStep,
)

# The version of a build dependency and, unless it is a directory or a commit, its files.
type _Dependencies = Mapping[str, tuple[str, BuildFile | None]]


def list_pip_steps(lock: Lock, directory: Path) -> list[PipStep]:
    """Return the steps that install `lock`, with paths relative to `directory`.

    Source builds come before wheels, because they are more likely to fail.
    """
    if not lock.build_files:
        variables = get_build_variables(lock, "pip", CONSTRAINTS_URL_PLACEHOLDER)
        step = _create_install_step(lock, lock.entries, directory)
        return [step._replace(constraints=get_build_constraints(lock), variables=variables)]
    downloads: list[PipStep] = []
    installs = []
    for entries, dependencies in _group_source_entries(lock):
        downloads += _iter_download_steps(lock, dependencies)
        step = _create_install_step(lock, entries, directory)
        installs.append(_add_constraints(step, lock, dependencies))
    if wheel_entries := [entry for entry in lock.entries if not entry.from_source]:
        installs.append(_create_install_step(lock, wheel_entries, directory))
    unique_downloads = {step.requirements: step for step in downloads}
    return [*unique_downloads.values(), *installs]


def _create_install_step(lock: Lock, entries: Sequence[LockEntry], directory: Path) -> PipStep:
    entry_names = {entry.name for entry in entries}
    if None in entry_names and lock.config_settings.keys() - {e.name for e in lock.entries}:
        raise Refusal(
            "this lock does not name the directory that its config settings are for",
            "give `accelpick bootstrap` the requirements, or a pylock.toml",
        )
    partial_lock = replace(lock, entries=entries)
    lines = render_requirement_lines(partial_lock, directory, with_config_settings=True)
    return PipStep("install", "\n".join([*lines, ""]), partial_lock.is_hashed, (), {})


def _add_constraints(step: PipStep, lock: Lock, dependencies: _Dependencies) -> PipStep:
    """Return `step` with its builds restricted to the downloaded files of `dependencies`."""
    constraints = []
    for name, (version, file) in sorted(dependencies.items()):
        if file:
            constraints.append(f"{name} @ {DOWNLOADS_URL_PLACEHOLDER}/{quote(file.filename)}")
        else:
            constraints.append(f"{name}=={version}")
    # A cached wheel may have been built with other requirements or variables.
    variables = {**lock.build_env, "PIP_NO_CACHE_DIR": "1", LOCKED_BUILDS_VARIABLE: "1"}
    if constraints:
        # Before 25.3, pip only has PIP_CONSTRAINT.
        names = ("PIP_BUILD_CONSTRAINT", "PIP_CONSTRAINT")
        variables |= dict.fromkeys(names, CONSTRAINTS_URL_PLACEHOLDER)
    return step._replace(constraints=constraints, variables=variables)


def _collect_dependencies(lock: Lock, built_names: Iterable[str]) -> _Dependencies:
    """Return the build dependencies of `built_names`, and of those that are built in turn."""
    dependencies: dict[str, tuple[str, BuildFile | None]] = {}
    pending = list(built_names)
    while pending:
        built_name = pending.pop()
        for name, version in lock.build_requires.get(built_name, {}).items():
            file = lock.build_files.get(built_name, {}).get(name)
            if name not in dependencies:
                dependencies[name] = (version, file)
                if not file or file.is_sdist:
                    pending.append(name)
            elif dependencies[name][0] != version:
                raise Refusal(
                    f"one build needs {name} {dependencies[name][0]} and {name} {version}, "
                    "and pip cannot check the hashes of both",
                    "install this lock with `accelpick sync`",
                )
    return dependencies


def _group_source_entries(lock: Lock) -> list[tuple[list[LockEntry], _Dependencies]]:
    """Return the entries to build in groups, each of which can have one set of constraints."""
    known_names = {entry.name for entry in lock.entries}.union(*lock.build_requires.values())
    # A requirements file does not store the name of a directory.
    directory_names = [name for name in lock.build_files if name not in known_names]
    groups: list[tuple[list[LockEntry], _Dependencies]] = []
    for entry in lock.entries:
        if not entry.from_source:
            continue
        dependencies = _collect_dependencies(lock, [entry.name] if entry.name else directory_names)
        if groups and _can_share_constraints(groups[-1], entry, dependencies):
            entries, group_dependencies = groups.pop()
            groups.append(([*entries, entry], {**group_dependencies, **dependencies}))
        else:
            groups.append(([entry], dependencies))
    return groups


def _can_share_constraints(
    group: tuple[Sequence[LockEntry], _Dependencies], entry: LockEntry, dependencies: _Dependencies
) -> bool:
    entries, group_dependencies = group
    # PIP_CONSTRAINT would apply to an entry that is also a build dependency.
    if entry.name in group_dependencies or any(other.name in dependencies for other in entries):
        return False
    return all(group_dependencies.get(name, pin) == pin for name, pin in dependencies.items())


def _iter_download_steps(lock: Lock, dependencies: _Dependencies) -> Iterator[PipStep]:
    """Yield a step for the wheels in `dependencies`, and then one for each sdist.

    pip runs the build backend of an sdist that it downloads, so its own dependencies come first.
    """
    wheel_lines = []
    sdist_steps = []
    for name, (version, file) in sorted(dependencies.items()):
        if not file:
            continue
        requirement = f"{name} @ {file.url}" if file.url else f"{name}=={version}"
        line = f"{requirement} --hash=sha256:{file.hashes[0]}"
        if file.is_sdist:
            step = _create_download_step(lock, [f"--no-binary {name}", line])
            sdist_steps.append(_add_constraints(step, lock, _collect_dependencies(lock, [name])))
        else:
            wheel_lines.append(line)
    if wheel_lines:
        yield _create_download_step(lock, wheel_lines)
    # An sdist has more dependencies than any sdist among them.
    yield from sorted(sdist_steps, key=lambda step: len(step.constraints))


def _create_download_step(lock: Lock, lines: Sequence[str]) -> PipStep:
    option_lines = [f"--index-url {lock.index_url}"] if lock.index_url else []
    return PipStep("download", "\n".join([*option_lines, *lines, ""]), True, (), {})
