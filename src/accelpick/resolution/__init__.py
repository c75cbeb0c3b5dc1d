"""This package resolves requirements for a machine. Its entry point is `resolver.resolve_input`."""
