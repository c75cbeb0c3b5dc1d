"""An import hook that defers the imports which libraries make and accelpick does not use.

It sets `__lazy_modules__` (PEP 810), so a deferred module is still imported on its first use.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import override

# By the importing module. Together these take twice as long as Python's start.
LAZY_MODULES_BY_IMPORTER = {
    "charset_normalizer": (
        "charset_normalizer.api",
        "charset_normalizer.legacy",
        "charset_normalizer.models",
        "charset_normalizer.utils",
    ),
    "elftools.construct.debug": ("pdb",),
    "elftools.elf.elffile": (
        "elftools.dwarf.dwarf_util",
        "elftools.dwarf.dwarfinfo",
        "elftools.ehabi.ehabiinfo",
    ),
    "http.cookiejar": ("calendar",),
    "idna": ("idna.core", "idna.idnadata"),
    "requests.utils": ("tempfile", "zipfile"),
    "urllib3.http2": ("importlib.metadata",),
}


class _LazyModulesLoader(SourceFileLoader):
    @override
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__lazy_modules__"] = LAZY_MODULES_BY_IMPORTER[self.name]
        super().exec_module(module)


class _LazyModulesFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in LAZY_MODULES_BY_IMPORTER:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _LazyModulesLoader(name, spec.loader.path)
        return spec


def defer_library_imports() -> None:
    """Install the hook. It affects the whole process, so only the command calls this."""
    sys.meta_path.insert(0, _LazyModulesFinder())
