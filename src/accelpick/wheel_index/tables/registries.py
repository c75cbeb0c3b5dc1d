"""The type of registries.toml."""

from typing import TypedDict


class RegistriesTable(TypedDict):
    """The contents of registries.toml."""

    token_urls: list[str]
    identifier_urls: list[str]
