"""Deciding whether a build runs on a machine, and explaining the result."""
