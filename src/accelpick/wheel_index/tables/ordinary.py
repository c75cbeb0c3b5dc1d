"""The type of ordinary.toml."""

from typing import TypedDict

from accelpick.wheel_index.tables.formats import DottedVersion, IsoDate


class OrdinaryTable(TypedDict):
    """The contents of ordinary.toml."""

    numpy_2_date: IsoDate
    numpy_1_python: DottedVersion
    projects: list[str]
