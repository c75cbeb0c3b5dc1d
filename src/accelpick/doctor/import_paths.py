"""An interpreter with all the packages that it can import, not only those of its environment."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from accelpick.environment.distributions import InstalledDistribution
from accelpick.environment.import_paths import ImportPaths, probe_import_paths
from accelpick.environment.target import Interpreter
from accelpick.prefixes import is_conda_prefix


class ImportPathInterpreter(Interpreter):
    """A copy of `interpreter` whose distributions are all those on its `sys.path`."""

    def __init__(self, interpreter: Interpreter) -> None:
        super().__init__(interpreter.executable, wheel_index=interpreter.wheel_index)
        # Copying the cached properties avoids a second probe of the machine.
        vars(self).update(vars(interpreter))
        self._interpreter = interpreter

    def probe_import_paths(self, *modules: str) -> ImportPaths:
        """Locate `modules`. On failure the result is empty, and the kernel checks report why."""
        return probe_import_paths(self.executable, modules)

    @cached_property
    def _import_paths(self) -> ImportPaths:
        return self.probe_import_paths()

    @property
    def conda_prefix(self) -> Path | None:
        """This is the interpreter's conda prefix, or its base's if it imports from there."""
        if prefix := super().conda_prefix:
            return prefix
        base_prefix = Path(self._import_paths.base_prefix)
        uses_base_packages = any(
            base_prefix in directory.parents and directory.name == "site-packages"
            for directory in map(Path, self._import_paths.search_path)
        )
        return base_prefix if uses_base_packages and is_conda_prefix(base_prefix) else None

    @cached_property
    def _importable_distributions(self) -> dict[str, InstalledDistribution]:
        own = self._interpreter.get_installed_distributions()
        get_group = self.wheel_index.get_substitute_group
        # A substitute shadows the others of its group, because they have the same modules.
        own_groups = set(filter(None, map(get_group, own)))
        inherited = {
            name: package
            for name, package in self.get_inherited_distributions().items()
            if package.precedes_environment or get_group(name) not in own_groups
        }
        # The environment's own take precedence, so `check_import_shadowing` finds hidden ones.
        return inherited | own

    def get_importable_distributions(self) -> dict[str, InstalledDistribution]:
        return self._importable_distributions

    def get_installed_distributions(self) -> dict[str, InstalledDistribution]:
        return self._importable_distributions
