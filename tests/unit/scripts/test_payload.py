"""The modules that a script embeds load on Python 3.8."""

import ast
from pathlib import Path

import accelpick
from accelpick.scripts.payload import EMBEDDED_MODULES

GENERIC_NAMES = {"dict", "list", "set", "tuple", "Callable", "Iterable", "Mapping", "Sequence"}


def test_no_embedded_module_subscripts_a_class_at_import():
    locations = []
    for name in EMBEDDED_MODULES:
        source = Path(accelpick.__file__).parent.joinpath(name).read_text()
        tree = ast.parse(source, feature_version=(3, 8))
        typing_names = {
            alias.name
            for node in tree.body
            if isinstance(node, ast.ImportFrom) and node.module == "typing"
            for alias in node.names
        }
        for statement in tree.body:
            for node in ast.walk(statement) if isinstance(statement, ast.Assign) else ():
                is_subscript = isinstance(node, ast.Subscript)
                if is_subscript and ast.unparse(node.value) in GENERIC_NAMES - typing_names:
                    locations.append(f"{name}:{node.lineno}")
    assert locations == []
