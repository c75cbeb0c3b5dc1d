"""The Python program inside a script: the embedded modules, their data, and a launcher."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from accelpick.installation.loader_files import LoaderHook
from accelpick.lockfile.model import Lock
from accelpick.models.release import DistributionFile
from accelpick.scripts.script_data import build_script_data

_LOADER_MODULES = (
    "installation/recorded_files.py",
    "installation/loader_hook.py",
    "installation/loader_libraries.py",
    "installation/loader_files.py",
)
# These keep to Python 3.8, ASCII and the standard library, and import only each other.
EMBEDDED_MODULES = (
    "redaction.py",
    "errors.py",
    "guards.py",
    "prefixes.py",
    "streams.py",
    "interruptions.py",
    "models/conda_spec.py",
    "machine/probe.py",
    "machine/probe_runner.py",
    "machine/pci.py",
    "machine/nvidia.py",
    "machine/amd.py",
    "machine/probe_parser.py",
    "installation/kernel_runner.py",
    "installation/kernels.py",
    *_LOADER_MODULES,
    "installation/import_checks.py",
    "environment/conda_prefix.py",
    "environment/environment_lock.py",
    "transactions/rollback_log.py",
    "transactions/rollback_point.py",
    "transactions/restoration.py",
    "transactions/packages.py",
    "transactions/recovery.py",
    "transactions/transaction.py",
    "conda/channel_settings.py",
    "conda/programs.py",
    "conda/match_specs.py",
    "conda/package_cache.py",
    "conda/transaction.py",
    "scripts/runtime/decision_tree.py",
    "scripts/runtime/pip_step.py",
    "scripts/runtime/model.py",
    "scripts/runtime/lock_selection.py",
    "scripts/runtime/console.py",
    "scripts/runtime/interpreter_selection.py",
    "scripts/runtime/installed_packages.py",
    "scripts/runtime/login_node.py",
    "scripts/runtime/build_index.py",
    "scripts/runtime/pip_runner.py",
    "scripts/runtime/requirement_checker.py",
    "scripts/runtime/target_pip.py",
    "scripts/runtime/broken_packages.py",
    "scripts/runtime/pip_install.py",
    "scripts/runtime/conda_channels.py",
    "scripts/runtime/conda_install.py",
    "scripts/runtime/lock_install.py",
    "scripts/runtime/verification.py",
    "scripts/runtime/program.py",
)
_LAUNCHER_SOURCE = """
import pathlib, sys, tempfile

with tempfile.TemporaryDirectory(prefix="accelpick-") as directory:
    for name, source in MODULES.items():
        path = pathlib.Path(directory, "accelpick", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name("__init__.py").touch()
        path.write_text(source)
    pathlib.Path(directory, "accelpick", "__init__.py").touch()
    sys.path.insert(0, directory)
"""
_SCRIPT_MAIN_SOURCE = """\
    from accelpick.interruptions import run_interruptibly

    def run_script():
        from accelpick.scripts.runtime.program import main

        return main(DATA, directory, *sys.argv[1:])

    sys.exit(run_interruptibly(run_script))
"""
_LOADER_MAIN_SOURCE = """\
    import sysconfig
    from accelpick.installation.loader_files import LoaderHook, install_loader_hooks

    hooks = [LoaderHook.from_data(hook) for hook in DATA]
    install_loader_hooks(hooks, map(sysconfig.get_path, ["purelib", "platlib"]))
"""
_INDENT = "  "
# A literal is written on one line if it is shorter than this, or nested at least this deeply.
_MAX_LITERAL_LENGTH = 100
_MAX_DEPTH = 5


def build_payload_data(
    locks: Mapping[str, Lock], directory: Path, pip_files: Mapping[str, DistributionFile | None]
) -> dict[str, Any]:
    """Return the result of `build_script_data` as Python literals, for `render_program`."""
    return build_script_data(locks, directory, pip_files).to_data()


def render_program(data: Mapping[str, Any]) -> str:
    """Return the ASCII source of a program that runs the embedded modules with `data`.

    Text from users occurs only in string literals on indented lines, so it cannot terminate the
    here-document that contains the program.
    """
    return _render_modules(data, EMBEDDED_MODULES) + _SCRIPT_MAIN_SOURCE


def render_loader_program(hooks: Sequence[LoaderHook]) -> str:
    """Return the ASCII source of a program that writes `hooks` into its own environment."""
    data = [hook.to_data() for hook in hooks]
    return _render_modules(data, _LOADER_MODULES) + _LOADER_MAIN_SOURCE


def render_pip_program() -> str:
    """Return the ASCII source of a program that runs pip, and gives its builds no index."""
    return _read_module("scripts/runtime/build_index.py")


def _read_module(name: str) -> str:
    return (Path(__file__).parents[1] / name).read_text(encoding="ascii")


def _render_modules(data: object, module_names: Sequence[str]) -> str:
    """Return source that defines DATA, and ends in a block in which the modules can be imported."""
    parts = [f"DATA = {_format_literal(data)}", "MODULES = {}"]
    for name in module_names:
        source = _read_module(name)
        assert "'''" not in source
        parts.append(f"MODULES[{name!r}] = r'''\n{source}'''")
    return "\n\n".join(parts) + "\n" + _LAUNCHER_SOURCE


def _format_literal(value: Any, depth: int = 0) -> str:
    """Return `value` as readable Python: text line by line, and containers item by item."""
    if isinstance(value, str) and "\n" in value:
        return _format_block("()", [ascii(line) for line in value.splitlines(keepends=True)], depth)
    literal = ascii(value)
    if len(literal) < _MAX_LITERAL_LENGTH or depth >= _MAX_DEPTH:
        return literal
    if isinstance(value, dict):
        lines = [f"{key!a}: {_format_literal(item, depth + 1)}," for key, item in value.items()]
        return _format_block("{}", lines, depth)
    if isinstance(value, list) and not all(isinstance(item, str) for item in value):
        return _format_block(
            "[]", [f"{_format_literal(item, depth + 1)}," for item in value], depth
        )
    return literal


def _format_block(brackets: str, lines: list[str], depth: int) -> str:
    """Return `lines` indented between the two characters of `brackets`."""
    indent = _INDENT * depth
    indented_lines = [indent + _INDENT + line for line in lines]
    return "\n".join([brackets[0], *indented_lines, indent + brackets[1]])
