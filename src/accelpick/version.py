"""The version of accelpick."""

__version__ = "0.7.0"
