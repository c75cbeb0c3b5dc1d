"""The type of products.toml."""

from typing import TypedDict

from accelpick.wheel_index.tables.formats import Regex


class ProductLimits(TypedDict):
    """Exceptions to the matching of GPU model names."""

    suffixes: list[str]
    unserved: Regex
    with_arm: list[str]


class ProductsTable(TypedDict):
    """The contents of products.toml."""

    brands: dict[str, list[str]]
    models: dict[str, list[str]]
    misnomers: dict[str, str]
    series: dict[str, Regex]
    limits: ProductLimits
