"""The type of containers.toml."""

from typing import NotRequired, TypedDict


class CondaImage(TypedDict):
    """The base image for conda packages, the argument that activates it, and its user."""

    image: str
    activate: str
    user: str


class RunOptions(TypedDict):
    """The flags and environment variables that give a container access to a GPU."""

    flags: str
    env: NotRequired[dict[str, str]]


class RuntimeCompiler(TypedDict):
    """The `program` that `projects` run when they are used, and the Debian `packages` for it."""

    projects: list[str]
    program: str
    packages: list[str]


class ContainersTable(TypedDict):
    """The contents of containers.toml."""

    plain: str
    compiling: str
    libc: str
    conda: CondaImage
    platforms: dict[str, str]
    run: dict[str, RunOptions]
    compilers: list[RuntimeCompiler]
