"""The type of build_failures.toml."""

from typing import NotRequired, TypedDict


class BuildFailure(TypedDict):
    """The messages that one cause of a failed build produces, and its explanation."""

    id: str
    patterns: list[str]
    message: str
    advice: NotRequired[str]
    needs: NotRequired[str]
    decisive: NotRequired[bool]
    generic: NotRequired[bool]
    explains: NotRequired[str]


class BuildProvider(TypedDict):
    """Programs, headers and libraries, and the package of each package manager that has them."""

    names: list[str]
    packages: dict[str, str]


class BuildFailuresTable(TypedDict):
    """The contents of build_failures.toml."""

    failure: list[BuildFailure]
    provider: list[BuildProvider]
