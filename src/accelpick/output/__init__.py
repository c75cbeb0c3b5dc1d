"""Formatting plans and machines. It reads no environment variables, files or PATH."""
