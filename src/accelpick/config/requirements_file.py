"""pip's requirements file format."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import NoReturn, override
from urllib.parse import urljoin, urlsplit
lazy import shlex

from accelpick import limits
from accelpick.config.options import Options, Sources
from accelpick.config.project_file import SETUPTOOLS_FILENAMES
from accelpick.config.requirements import (
    InputRequirement,
    parse_config_settings,
    parse_input_requirement,
)
from accelpick.config.selections import OPPOSITE_FIELDS, add_selections
from accelpick.errors import InputError
from accelpick.input_files import decode_text, read_input_file
from accelpick.redaction import expand_variables
from accelpick.urls import convert_to_url, get_local_path, is_relative_location, is_url
lazy from accelpick.config.hash_options import parse_hashes
lazy from accelpick.config.pylock_file import (
    parse_pylock_argument,
    read_pylock_requirements,
    read_remote_pylock_requirements,
)
lazy from accelpick.config.remote_files import fetch_remote_text
lazy from accelpick.config.script_metadata import has_metadata_block

# A local file's path, or a remote file's URL.
type _Location = Path | str

THIRD_PARTY_EXPLICIT_FILE_HINT = (
    "`accelpick sync` takes accelpick's own; for another, give -r the output of `conda env export`"
)


def is_environment_file(name: str) -> bool:
    """Return True if the file `name` is to be read as a conda environment.yml."""
    return name.lower().endswith((".yml", ".yaml"))


class IncludeDepthError(InputError):
    """Files include each other too deeply. The message is not prefixed with each of them."""


class _LineParser(argparse.ArgumentParser):
    """A parser for the options on one line, which raises InputError instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise InputError(message)


class _SelectionAction(argparse.Action):
    """Collects the options that select projects in one list, because their order matters."""

    @override
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        namespace.selections = [*namespace.selections, (self.dest, values)]


@cache
def build_option_parser() -> argparse.ArgumentParser:
    """Return the parser for the options that pip or uv accepts in a requirements file."""
    parser = _LineParser(add_help=False)
    parser.set_defaults(selections=[])
    parser.add_argument("-i", "--index-url", "--pypi-url")
    for names in (
        "-r --requirement",
        "-c --constraint",
        "-e --editable",
        "-f --find-links",
        "-C --config-settings",
        "--extra-index-url",
        "--trusted-host",
        "--hash",
        "--use-feature",  # Each feature is another implementation with the same result.
    ):
        parser.add_argument(*names.split(), action="append", default=[])
    for name in OPPOSITE_FIELDS:
        parser.add_argument(f"--{name.replace('_', '-')}", action=_SelectionAction)
    for name in ("no-index", "pre", "prefer-binary", "require-hashes", "no-require-hashes"):
        parser.add_argument(f"--{name}", action="store_true")
    return parser


def read_text(path: Path) -> str:
    """Return the content of the user's file at `path`, in the encoding that it appears to have."""
    return decode_text(read_input_file(path))


def _iter_logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the first line number and the text of each logical line in `text`.

    Continuation lines are joined, comments are removed, and each ${VARIABLE} is expanded.
    """
    first_line_number = 0
    logical_line = ""
    for line_number, line in enumerate([*text.splitlines(), ""], 1):
        if not logical_line:
            first_line_number = line_number
        logical_line += re.sub(r"(^|\s)#.*", "", line).rstrip()
        if logical_line.endswith("\\"):
            logical_line = logical_line[:-1]
        elif logical_line:
            yield first_line_number, " ".join(expand_variables(logical_line).split())
            logical_line = ""


def _split_options(line: str) -> tuple[str, argparse.Namespace | None]:
    """Return the requirement on `line`, which may be empty, and its parsed options, if any."""
    match = re.search(r"(?:^| )(?=-[-a-zC])", line)
    if not match:
        return line, None
    option_text = line[match.end() :]
    if os.name == "nt":  # A backslash is a path separator there.
        option_text = option_text.replace("\\", "\\\\")
    try:
        arguments = shlex.split(option_text)
    except ValueError as error:
        raise InputError(str(error)) from None
    return line[: match.start()], build_option_parser().parse_args(arguments)


def is_remote_file(file: str) -> bool:
    return is_url(file) and not file.startswith("file:")


def _locate_included_file(name: str, parent: _Location) -> str:
    """Return the file that -r or -c `name` denotes in the file `parent`."""
    if isinstance(parent, Path):
        return name if is_url(name) else str(parent.parent / name)
    url = urljoin(parent, name)
    if not is_remote_file(url):
        raise InputError(f"a remote file cannot include the local file {name}")
    return url


@dataclass(eq=False, repr=False)
class RequirementCollector:
    """Requirements, constraints and index options, gathered from arguments and files."""

    requirements: list[InputRequirement] = field(default_factory=list)
    constraints: list[InputRequirement] = field(default_factory=list)
    sources: Sources = field(default_factory=Sources)
    # The pyproject.toml files, scripts and setup.py files, which the caller has to read.
    pyproject_paths: list[Path] = field(default_factory=list)
    requirement_files: list[Path] = field(default_factory=list)
    base_directory: Path | None = None  # For relative paths. The default is the current directory.
    options: Options = field(default_factory=Options)  # For the requests for remote files.
    # As in pip, -r in a constraints file gives requirements. In uv, it gives constraints.
    installs_nested_requirements: bool = False
    has_hash_options: bool = False
    # The extra indexes that precede an --index-url, which makes pip discard them.
    superseded_index_urls: Sequence[str] = ()
    _visited_files: set[tuple[_Location, bool]] = field(default_factory=set, init=False)

    def read_file(
        self, file: str, *, constraint: bool = False, parents: Sequence[_Location] = ()
    ) -> None:
        """Add the contents of `file`, as constraints if `constraint` is true.

        `parents` is the chain of files that includes it.
        """
        if "pylock." in file and (argument := parse_pylock_argument(file)):
            self.requirement_files.append(argument[0])
            self._add_requirements(read_pylock_requirements(*argument), constraint)
            return
        if "pylock." in file and is_remote_file(file):
            fetch_text = partial(fetch_remote_text, options=self.options)
            if (requirements := read_remote_pylock_requirements(file, fetch_text)) is not None:
                self._add_requirements(requirements, constraint)
                return
        path = file if is_remote_file(file) else get_local_path(file) or Path(file).expanduser()
        real_path = _resolve_location(path)
        if real_path in parents:
            raise InputError(f"{path} includes itself")
        if len(parents) > limits.MAX_INCLUDE_DEPTH:
            message = f"{parents[0]} includes files more than {limits.MAX_INCLUDE_DEPTH} deep"
            raise IncludeDepthError(message)
        if (real_path, constraint) in self._visited_files:
            return
        self._visited_files.add((real_path, constraint))
        if isinstance(path, Path):
            self._read_local_file(path, constraint, parents)
        elif urlsplit(convert_to_url(path)).path.endswith((".toml", ".py", ".yml", ".yaml")):
            raise InputError(f"{path} is not a local file", "download it first")
        else:
            text = fetch_remote_text(path, self.options)
            self.parse_content(text, path, constraint=constraint, parents=parents)

    def _read_local_file(self, path: Path, constraint: bool, parents: Sequence[_Location]) -> None:
        self.requirement_files.append(path)
        suffix = path.suffix.lower()
        is_project = suffix in (".toml", ".py", ".pyw") or path.name in SETUPTOOLS_FILENAMES
        text = ""
        if not (is_project or is_environment_file(path.name)):
            text = read_text(path)
            is_project = has_metadata_block(text)
        if is_project and not constraint:
            self.pyproject_paths.append(path)
        elif is_project or is_environment_file(path.name):
            raise InputError(f"{path} is not a requirements file", "give one in pip's format")
        else:
            self.parse_content(text, path, constraint=constraint, parents=parents)

    def parse_content(
        self,
        text: str,
        path: _Location,
        *,
        constraint: bool = False,
        parents: Sequence[_Location] = (),
    ) -> None:
        """Add the lines of `text`, which is the content of the requirements file at `path`."""
        for line_number, line in _iter_logical_lines(text):
            try:
                self._parse_line(line, constraint, path, [*parents, _resolve_location(path)])
            except IncludeDepthError:
                raise
            except InputError as error:
                raise InputError(f"{path}, line {line_number}: {error}", error.hint) from None

    def _add_requirements(self, requirements: Sequence[InputRequirement], constraint: bool) -> None:
        if constraint:
            self.constraints += requirements
        else:
            self.requirements += requirements

    def _parse_line(
        self, line: str, constraint: bool, path: _Location, parents: Sequence[_Location]
    ) -> None:
        """Add the logical `line` of the file at `path`."""
        if line == "@EXPLICIT":
            message = "this is conda's explicit file, not a request"
            raise InputError(message, THIRD_PARTY_EXPLICIT_FILE_HINT)
        text, options = _split_options(line)
        requirements = [parse_input_requirement(text, base=self.base_directory)] if text else []
        if options:
            hashes = parse_hashes(options.hash)
            self.has_hash_options |= bool(hashes and requirements)
            requirements = [replace(requirement, hashes=hashes) for requirement in requirements]
            requirements += [
                parse_input_requirement(location, editable=True, base=self.base_directory)
                for location in options.editable
            ]
            settings = parse_config_settings(options.config_settings)
            requirements = [replace(item, config_settings=settings) for item in requirements]
            self._read_included_files(options, constraint, path, parents)
            self._add_source_options(options, path)
        if constraint and not all(requirement.name for requirement in requirements):
            raise InputError("a constraint needs a name")
        self._add_requirements(requirements, constraint)

    def _add_source_options(self, options: argparse.Namespace, path: _Location) -> None:
        if not any(value for name, value in vars(options).items() if name != "hash"):
            return  # That is every line of a lock, and merging is slow.
        if options.index_url:
            self.superseded_index_urls = self.sources.extra_index_urls
        sources = _build_sources(options, path).merge_over(self.sources)
        # The indexes are in the order of the file, which decides between equal releases.
        extra_urls = dict.fromkeys([*self.sources.extra_index_urls, *options.extra_index_url])
        sources = replace(sources, extra_index_urls=tuple(extra_urls))
        self.sources = add_selections(sources, options.selections)

    def _read_included_files(
        self,
        options: argparse.Namespace,
        constraint: bool,
        path: _Location,
        parents: Sequence[_Location],
    ) -> None:
        """Read the files that -r and -c name in `options`, relative to `path`."""
        is_constraint_file = constraint and not self.installs_nested_requirements
        for name in options.requirement:
            file = _locate_included_file(name, path)
            self.read_file(file, constraint=is_constraint_file, parents=parents)
        for name in options.constraint:
            file = _locate_included_file(name, path)
            self.read_file(file, constraint=True, parents=parents)
            if not constraint:  # A printed command has to name it.
                self.sources = Sources(constraint_files=[file]).merge_over(self.sources)


def _resolve_location(location: _Location) -> _Location:
    return location.resolve() if isinstance(location, Path) else location


def _resolve_find_links_path(location: str, path: _Location) -> str:
    """Return `location` resolved against the file `path` if it exists there, as pip does."""
    if isinstance(path, Path) and not is_url(location) and is_relative_location(location):
        if (path.parent / location).exists():
            return os.path.relpath(path.parent / location)
    return location


def _build_sources(options: argparse.Namespace, path: _Location) -> Sources:
    """Return the `options` on one line of the file at `path`, except those whose order matters."""
    return Sources(
        index_url=options.index_url,
        find_links=[_resolve_find_links_path(link, path) for link in options.find_links],
        no_index=options.no_index,
        prefer_binary=options.prefer_binary,
        pre=options.pre,
        require_hashes=options.require_hashes,
        no_require_hashes=options.no_require_hashes,
        trusted_hosts=options.trusted_host,
    )
