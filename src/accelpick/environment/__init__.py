"""Target environments, their interpreters and their installed distributions."""
