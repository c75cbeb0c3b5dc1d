"""The packages that an error in a log is about, from the modules and binaries that it names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property

from packaging.utils import canonicalize_name

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.log_scanner import SignatureMatch
from accelpick.wheel_index.build_templates import matches_any_glob


class PackageFinder:
    """This class maps modules to the packages of `context`."""

    def __init__(self, context: DiagnosticContext) -> None:
        self._context = context

    def list_failing_packages(self, match: SignatureMatch) -> list[str]:
        """Return the packages that `match` names or passes through. The innermost is first."""
        names = map(self.find_package, self._iter_modules(match))
        return list(dict.fromkeys(filter(None, names)))

    def find_package(self, module: str) -> str | None:
        """Return the package that has the top-level `module`, or None if it is unknown.

        A name is never guessed, since a fix would then install an unrelated project.
        """
        owners = self._packages_by_module.get(module, [])
        if len(owners) == 1:
            return owners[0]
        context = self._context
        name = self._get_project_name(module)
        # A module such as flash_attn_2_cuda starts with the name of its project.
        words = name.split("-")
        prefixes = ["-".join(words[:count]) for count in range(len(words), 0, -1)]
        for prefix in prefixes:
            if prefix in context.packages:
                return prefix
            if variants := self._list_variants(prefix):
                return variants[0]
            # The package list in a bug report may be partial.
            if prefix in context.wheel_index.projects and not context.interpreter:
                return prefix
        return None

    def list_providers(self, module: str) -> list[str]:
        """Return the packages that each install their own copy of the top-level `module`."""
        if not self._context.interpreter:
            if patterns := self._context.wheel_index.signatures["module_providers"].get(module):
                return [name for name in self._context.packages if matches_any_glob(patterns, name)]
            return self._list_variants(self._get_project_name(module))
        packages = self._context.get_packages(self._packages_by_module.get(module, ()))
        return [item.name for item in packages if f"{module}/__init__.py" in item.record_paths]

    def list_named_packages(self, text: str) -> list[str]:
        """Return the packages whose names are words of `text`, outside any path."""
        words = re.findall(r"(?<![\w/\\.-])[\w-]+(?![\w/\\-])", text)
        return [name for name in map(canonicalize_name, words) if name in self._context.packages]

    def _iter_modules(self, match: SignatureMatch) -> Iterator[str]:
        location = match.location
        if "package" in match.groups:
            yield match.groups["package"]
        if "name" in match.groups and location.frame_module:
            yield location.frame_module  # The path in the message is that of the other package.
        if location.binary_module:
            yield location.binary_module
        elif location.binary_path:
            directory, _, filename = location.binary_path.rpartition("/")
            if not (directory and filename.startswith("lib")):  # That is a system library.
                yield re.sub(r"^lib|\..*", "", filename)
        yield from location.modules
        if "module" in match.groups:
            yield match.groups["module"]

    def _get_project_name(self, module: str) -> str:
        aliases = self._context.wheel_index.signatures["modules"]
        return canonicalize_name(aliases.get(module, module))

    def _list_variants(self, name: str) -> list[str]:
        """Return the packages that are variants of `name`, as spconv-cu120 is of spconv."""
        wheel_index = self._context.wheel_index
        pattern = rf"{re.escape(name)}-(?:{wheel_index.signatures['variants']['name_suffix']})"
        return [
            package_name
            for package_name in self._context.packages
            if re.fullmatch(pattern, package_name)
            or wheel_index.get_substitute_group(package_name) == name
        ]

    @cached_property
    def _packages_by_module(self) -> dict[str, list[str]]:
        """These are the packages that have files in each installed top-level module."""
        owners: dict[str, list[str]] = {}
        for package in self._context.packages.values():
            for module in {re.split(r"[/.]", path, maxsplit=1)[0] for path in package.record_paths}:
                owners.setdefault(module, []).append(package.name)
        return owners
