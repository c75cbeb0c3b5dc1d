"""Comparing the files of an environment before and after a command."""

from pathlib import Path


def read_tree(directory="env"):
    """Return the mode and the content of each file, link and directory."""
    tree = {}
    for path in Path(directory).rglob("*"):
        if path.match("pip/__pycache__") or path.match("pip/__pycache__/*"):
            continue  # Python writes it whenever pip is imported.
        content = None
        if path.is_symlink():
            content = path.readlink()
        elif path.is_file():
            content = path.read_bytes()
        tree[str(path)] = (path.lstat().st_mode, content)
    return tree


def list_differences(before, after):
    return sorted({path for path, _ in before.items() ^ after.items()})
