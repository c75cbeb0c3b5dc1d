"""The conditions on the code, the module or the binary in which an error occurred."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.failing_packages import PackageFinder
from accelpick.doctor.log_scanner import SignatureMatch


class LocationConditions:
    """These conditions are about the packages that a message and its traceback name."""

    def __init__(
        self,
        context: DiagnosticContext,
        match: SignatureMatch,
        failing_packages: Sequence[str],
        finder: PackageFinder,
    ) -> None:
        self._context = context
        self._wheel_index = context.wheel_index
        self._match = match
        self._failing_packages = failing_packages
        self._finder = finder

    def get_predicates(self) -> dict[str, Callable[[], bool]]:
        """Return the function that evaluates each condition, by name."""
        return {
            "in-framework": self._is_binary_in_framework,
            "in-system": self._is_binary_in_system,
            "extension": self._is_in_known_extension,
            "beside-torch": self._is_beside_extensible_framework,
            "installed": self._is_module_installed,
            "names-package": lambda: bool(self._finder.list_named_packages(self._match.line)),
            "import-error": lambda: self._match.location.exception_class == "ImportError",
            "own-code": lambda: self._match.location.frame_module == "",
            "duplicated": self._is_module_duplicated,
            "own-library": self._is_library_of_failing_module,
            "incomplete": self._is_module_incomplete,
            "between-packages": lambda: bool(self._match.location.caller_module),
        }

    def _is_binary_in_framework(self) -> bool:
        module = self._match.location.binary_module
        if not module or not self._wheel_index.has_extensions(module):
            return False
        return "library" not in self._match.groups or self._failing_packages == [module]

    def _is_binary_in_system(self) -> bool:
        location = self._match.location
        path = location.provider_path or location.binary_path or ""
        is_library = path.rpartition("/")[2].startswith("lib")
        return path.startswith("/") and is_library and "-packages/" not in path

    def _is_in_known_extension(self) -> bool:
        for name in self._failing_packages[:1]:
            project = self._wheel_index.projects.get(name)
            if project and project.linked_framework:
                return self._wheel_index.has_extensions(project.linked_framework)
        return False

    def _is_beside_extensible_framework(self) -> bool:
        """Return True if torch is installed, and the error is not that of its own import."""
        is_extensible = self._wheel_index.has_extensions
        if not any(map(is_extensible, [*self._context.packages, *self._failing_packages])):
            return False
        return not self._is_binary_in_framework()

    def _is_module_installed(self) -> bool:
        module = self._match.groups.get("module", "")
        return module in self._match.location.modules or bool(self._finder.find_package(module))

    def _is_module_duplicated(self) -> bool:
        return len(self._finder.list_providers(self._match.groups.get("module", ""))) > 1

    def _is_library_of_failing_module(self) -> bool:
        """Return True if the missing library is one that the failing package would bundle."""
        location = self._match.location
        library = self._match.groups.get("library", "")
        if not location.binary_module:
            return False
        is_loaded_by_path = (location.binary_path or "").endswith(f"/{library}")
        return is_loaded_by_path or library.startswith(f"lib{location.binary_module}.")

    def _is_module_incomplete(self) -> bool:
        """Return True if a missing name is better explained by lost files than by the release."""
        match = self._match
        module = match.groups.get("module", "")
        if "(unknown location)" in match.line:  # The directory has no __init__.py.
            return True
        if f"module '{module}' has no attribute" not in match.line:
            return match.location.frame_module == module and "has no attribute" not in match.line
        # Uninstalling one substitute deletes the __init__.py that it shares with the others.
        package_name = self._finder.find_package(module) or ""
        return bool(self._wheel_index.get_substitute_group(package_name))
