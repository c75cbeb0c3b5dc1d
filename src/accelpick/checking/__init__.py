"""Checking the pinned packages of any tool against machines."""
