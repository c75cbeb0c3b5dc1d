"""The request that a lock records, which is stored as its `inputs` table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import Any

from accelpick.value_classes import value_class

# For each stored key, in the order of writing: its attribute, and the type of its TOML value.
_ATTRIBUTE_BY_KEY: Mapping[str, tuple[str, type]] = {
    "requirements": ("requirements", list),
    "editables": ("editables", list),
    "requirement-files": ("requirement_files", list),
    "constraint-files": ("constraint_files", list),
    "constraints": ("constraints", list),
    "groups": ("groups", list),
    "extras": ("extras", list),
    "backends": ("backends", list),
    "pypi-only": ("pypi_only", bool),
    "allow-index": ("allowed_indexes", list),
    "nightly": ("nightly", bool),
    "exclude-newer": ("exclude_newer", str),
    "retarget": ("retarget", bool),
    "no-index": ("no_index", bool),
    "no-sources": ("no_sources", list),
    "pre": ("pre", bool),
    "only-binary": ("only_binary", list),
    "no-binary": ("no_binary", list),
    "prefer-binary": ("prefer_binary", bool),
    "index-url": ("index_url", str),
    "extra-index-urls": ("extra_index_urls", list),
    "find-links": ("find_links", list),
    "mirrors": ("mirrors", dict),
    "wheel-index": ("wheel_index_path", str),
    "requested": ("expanded_requirements", list),
    "conda": ("conda_specs", list),
    "conda-requested": ("expanded_conda_specs", list),
    "channels": ("channels", list),
    "override-channels": ("override_channels", bool),
    "shared": ("is_shared", bool),
    "machines-from-settings": ("has_machines_from_settings", bool),
    "folder": ("directory_lock_count", int),
}
_REQUIREMENT_KEYS = frozenset(
    {"requirements", "editables", "requested", "conda", "conda-requested"}
)


@value_class(public=True)
class RecordedRequest:
    """The arguments from which a lock can be created again.

    Paths are relative to the lock's directory, and URLs contain no secrets. The attributes without
    a comment are those of `Options` and `Sources`.
    """

    requirements: tuple[str, ...] = ()
    editables: tuple[str, ...] = ()
    requirement_files: tuple[str, ...] = ()
    constraint_files: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    pypi_only: bool = False
    nightly: bool = False
    allowed_indexes: tuple[str, ...] = ()
    exclude_newer: str | None = None
    retarget: bool = False
    no_index: bool = False
    no_sources: tuple[str, ...] = ()
    pre: bool = False
    only_binary: tuple[str, ...] = ()
    no_binary: tuple[str, ...] = ()
    prefer_binary: bool = False
    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    mirrors: Mapping[str, str] = field(default_factory=dict)
    channels: tuple[str, ...] = ()
    override_channels: bool = False

    wheel_index_path: str | None = None  # The overlay whose rules were applied.
    conda_specs: tuple[str, ...] = ()  # The requirement arguments that are for conda.
    # All requirements, including those read from files, so that a change to a file is detected.
    expanded_requirements: tuple[str, ...] = ()
    expanded_conda_specs: tuple[str, ...] = ()
    is_shared: bool = False  # One lock has to run on all the machines.
    has_machines_from_settings: bool = False  # The lock follows later changes to the settings.
    directory_lock_count: int = 0  # The number of locks in its directory; 0 for a single file.

    # Stored values that no attribute represents: unknown keys, empty values and invalid values.
    unparsed_values: Mapping[str, Any] = field(default_factory=dict)
    # The keys to write first, so that a stored table keeps its order.
    key_order: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> RecordedRequest:
        """Return the request that `table` stores, such that `to_table` reproduces `table`.

        An invalid value is not an error here, because most commands do not need the request.
        """
        attributes: dict[str, Any] = {}
        unparsed_values = {}
        for key, value in table.items():
            if value and key in _ATTRIBUTE_BY_KEY and _has_valid_type(key, value):
                attribute, _ = _ATTRIBUTE_BY_KEY[key]
                attributes[attribute] = tuple(value) if isinstance(value, list) else value
            else:
                unparsed_values[key] = value
        return cls(**attributes, unparsed_values=unparsed_values, key_order=tuple(table))

    def to_table(self) -> dict[str, Any]:
        """Return the stored form, which omits the attributes that are empty."""
        table = dict(self.unparsed_values)
        for key, (attribute, _) in _ATTRIBUTE_BY_KEY.items():
            if value := getattr(self, attribute):
                table[key] = list(value) if isinstance(value, tuple) else value
        return {key: table[key] for key in (*self.key_order, *table) if key in table}

    @property
    def invalid_values(self) -> dict[str, Any]:
        """Return the stored values that have the wrong type for their key."""
        return {
            key: value
            for key, value in self.unparsed_values.items()
            if key in _ATTRIBUTE_BY_KEY and not _has_valid_type(key, value)
        }

    def has_same_requirements(self, other: RecordedRequest) -> bool:
        """Return True if `other` requests the same packages, whatever its options are."""
        return _REQUIREMENT_KEYS.isdisjoint(self.list_changed_keys(other))

    def list_changed_keys(self, other: RecordedRequest) -> list[str]:
        """Return the stored keys, sorted, whose values differ in `other`."""
        table = self.to_table()
        other_table = other.to_table()
        keys = table.keys() | other_table.keys()
        return sorted(key for key in keys if table.get(key) != other_table.get(key))


def _has_valid_type(key: str, value: object) -> bool:
    _, expected_type = _ATTRIBUTE_BY_KEY[key]
    if not isinstance(value, expected_type):
        return False
    if isinstance(value, list):
        return all(isinstance(item, str) for item in value)
    if isinstance(value, dict):
        return all(isinstance(item, str) for item in value.values())
    return True
