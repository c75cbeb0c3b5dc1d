"""The import graph follows the table in docs/architecture.md, and has no cycle."""

import ast
import graphlib
from pathlib import Path

import pytest

import accelpick

PACKAGE_DIRECTORY = Path(accelpick.__file__).parent
LAYERS = [
    "cli", "api", "checking", "doctor", "remedies", "index_tools", "scripts", "conda", "uv_project",
    "installation", "lockfile", "output", "planning", "resolution", "transactions", "environment",
    "index", "binaries", "config", "network", "compatibility", "accelerators", "machine",
    "wheel_index", "models",
]  # fmt: skip


def get_module_name(path):
    parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def get_layer(module):
    """Return the position of `module` in LAYERS. Top-level modules are below all packages."""
    package = module.split(".")[1]
    return LAYERS.index(package) if package in LAYERS else len(LAYERS)


def iter_imported_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def syntax_trees():
    paths = PACKAGE_DIRECTORY.rglob("*.py")
    return {get_module_name(path): ast.parse(path.read_bytes()) for path in paths}


@pytest.fixture(scope="module")
def import_graph(syntax_trees):
    """The modules that each module imports, including lazily or only for type checking."""
    graph = {}
    for module, tree in syntax_trees.items():
        graph[module] = {
            name if name in syntax_trees else name.rpartition(".")[0]
            for name in iter_imported_names(tree)
            if name.startswith("accelpick.")
        }
    return graph


def test_every_package_has_a_layer():
    assert {path.parent.name for path in PACKAGE_DIRECTORY.glob("*/__init__.py")} == set(LAYERS)


def test_no_module_imports_a_higher_layer(import_graph):
    upward_imports = [
        f"{module} imports {imported}"
        for module, imports in import_graph.items()
        if module not in ("accelpick", "accelpick.__main__")
        for imported in imports - {"accelpick"}
        if get_layer(imported) < get_layer(module)
    ]
    assert upward_imports == []


def test_import_graph_has_no_cycle(import_graph):
    order = list(graphlib.TopologicalSorter(import_graph).static_order())
    assert order.index("accelpick.errors") < order.index("accelpick.cli.main")


def test_no_sequence_is_multiplied_by_a_condition(syntax_trees):
    """Write an `if` in place of `["--flag"] * enabled`."""
    locations = []
    for module, tree in syntax_trees.items():
        for node in ast.walk(tree):
            if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
                continue
            is_text = isinstance(node.left, ast.Constant) and isinstance(node.left.value, str)
            is_sequence = is_text or isinstance(node.left, ast.List | ast.Tuple | ast.JoinedStr)
            is_condition = isinstance(node.right, ast.Compare | ast.BoolOp | ast.UnaryOp) or (
                ast.unparse(node.right).startswith(("bool(", "any(", "all("))
            )
            is_count = isinstance(node.right, ast.Constant | ast.BinOp) or any(
                word in ast.unparse(node.right).lower() for word in ("count", "len(", "depth")
            )
            if is_condition or (is_sequence and not is_count):
                locations.append(f"{module}:{node.lineno}: {ast.unparse(node)}")
    assert locations == []
