"""A `pip` package that runs the host's pip, whose bytecode is cached, with a faster start-up.

The tests marked `pypi` or `real_pip` run pip and ensurepip without it.
"""

import sys
from pathlib import Path

import packages
import pip

_HOST_DIRECTORY = Path(pip.__file__).parent
# Garbage collection takes a fifth of an install. So does pip's preloading of modules, which
# protects it only from a package that replaces one of its own imports.
_STARTUP_SOURCE = """
import atexit, contextlib, gc, sys
gc.disable()
atexit.register(gc.freeze)
if "install" in sys.argv:
    from pip._internal.commands import install
    install._eagerly_import_modules = install._reify_lazy_imports = lambda module_names: None
    install._prevent_further_imports = lambda **options: contextlib.nullcontext()
"""
INIT_SOURCE = (
    Path(pip.__file__).read_text()
    + f"__path__, __file__ = {pip.__path__!r}, {pip.__file__!r}\n"
    + _STARTUP_SOURCE
)
_RUNNER_SOURCE = f"""
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, runpy
spec = importlib.util.spec_from_file_location("pip", {pip.__file__!r})
sys.modules["pip"] = importlib.util.module_from_spec(spec)
exec({INIT_SOURCE!r}, vars(sys.modules["pip"]))
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
# Other versions of Python read the same variable, so it loads the interpreter's own module first.
_SYSCONFIG_SOURCE = """
import importlib, sys
build_time_vars = importlib.import_module({module_name!r}).build_time_vars
if sys.hexversion == {hexversion}:
    build_time_vars = build_time_vars | {{"WHEEL_PKG_DIR": {directory!r}}}
"""


def build_pip_command(python):
    """Return the equivalent of `pip --python PYTHON`, without the process that only starts it."""
    return [str(python), "-c", _RUNNER_SOURCE]


def write_bundled_wheel(directory):
    """Write the shim as a wheel, and return the variables with which ensurepip bundles that wheel.

    They set WHEEL_PKG_DIR, as a Linux distribution does, and apply even under `python -I`.
    """
    files = {
        "pip/__init__.py": INIT_SOURCE,
        "pip/__main__.py": (_HOST_DIRECTORY / "__main__.py").read_text(),
        f"pip-{pip.__version__}.dist-info/entry_points.txt": (
            "[console_scripts]\npip = pip._internal.cli.main:main\n"
        ),
    }
    filename, content = packages.create_wheel("pip", pip.__version__, files=files)
    (directory / filename).write_bytes(content)
    # Python 3.14 and later fail without their module, whose name differs if they are free-threaded.
    for abi_flags in ("", "t"):
        multiarch = getattr(sys.implementation, "_multiarch", "")
        module_name = f"_sysconfigdata_{abi_flags}_{sys.platform}_{multiarch}"
        source = _SYSCONFIG_SOURCE.format(
            module_name=module_name, hexversion=sys.hexversion, directory=str(directory)
        )
        (directory / f"{module_name}.py").write_text(source)
    return {"_PYTHON_SYSCONFIGDATA_PATH": str(directory)}
