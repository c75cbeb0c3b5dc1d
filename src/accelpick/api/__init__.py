"""The library: one module for each command, with the same name as in `accelpick.cli`."""
