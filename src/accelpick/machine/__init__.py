"""Detect this host, or build a `Machine` from a description of another one."""
