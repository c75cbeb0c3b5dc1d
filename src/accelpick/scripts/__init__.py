"""Standalone bootstrap scripts and Dockerfiles."""
