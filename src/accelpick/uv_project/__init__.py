"""`pick --write`: pinning the selected builds in a uv project or a script."""
