"""The inputs of a command: requirements, settings, and the configuration of pip and uv."""
