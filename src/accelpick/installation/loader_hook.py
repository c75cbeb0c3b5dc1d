"""The part of accelpick's loader hook that a .pth file contains, for Python 3.8 and later."""

import os
import sys

# The dynamic loader reads this variable only when the process starts.
_library_path = os.environ.get("LD_LIBRARY_PATH", "")
_hooks_by_module: "dict[str, tuple[str, dict[str, list[str]]]]" = {}


class _LibraryFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        # The entry is absent during the search, which calls this method again.
        hook = _hooks_by_module.pop(name, None)
        if not hook:
            return None
        provider, paths_by_site = hook
        try:
            find_spec = __import__(provider).find_spec_with_libraries
            return find_spec((name, path, target), paths_by_site, _library_path)
        except ImportError:  # The provider was uninstalled.
            return None
        finally:
            _hooks_by_module[name] = hook


def register_libraries(site: str, provider: str, modules: "list[str]", paths: "list[str]") -> None:
    """Have the module `provider` load `paths` in `site` when one of `modules` is imported."""
    if _LibraryFinder not in sys.meta_path:  # type: ignore[comparison-overlap]
        sys.meta_path.insert(0, _LibraryFinder)  # type: ignore[arg-type]
    for module in modules:
        _, paths_by_site = _hooks_by_module.setdefault(module, (provider, {}))
        paths_by_site.setdefault(site, []).extend(paths)
