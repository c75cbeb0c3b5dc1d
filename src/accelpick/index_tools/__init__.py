"""Generating, validating and listing the wheel index."""
