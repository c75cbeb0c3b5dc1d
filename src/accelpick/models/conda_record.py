"""One build of a conda package, as a channel, an environment or a lock records it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import field
from urllib.parse import unquote

from accelpick.redaction import redact_secrets, strip_channel_credentials
from accelpick.value_classes import value_class
lazy from accelpick.models.conda_spec import parse_spec_name

_ARCHIVE_FILENAME_PATTERN = re.compile(
    r"([\w.+][\w.+-]*)-([\w.+!]+)-([\w.+]+)\.(?:conda|tar\.bz2)", re.ASCII
)


@value_class(public=True)
class CondaRecord:
    """A conda package. A lock stores only the fields that take part in comparisons."""

    name: str
    version: str
    build: str
    url: str = ""
    digest: str = ""  # A sha256, or an md5 if the channel publishes no sha256.
    size: int | None = field(default=None, compare=False)
    depends: Sequence[str] = field(default=(), compare=False)
    constrains: Sequence[str] = field(default=(), compare=False)
    # True if the package is installed and its files are unreliable, as after pip overwrites them.
    is_damaged: bool = field(default=False, compare=False)

    @classmethod
    def from_explicit_line(cls, line: str) -> CondaRecord | None:
        """Return the record for a `line` of an explicit file, or None if it is malformed."""
        url, _, digest = line.partition("#")
        match = _ARCHIVE_FILENAME_PATTERN.fullmatch(unquote(url.rpartition("/")[2]))
        if not (match and re.fullmatch(r"([\da-f]{32}){0,2}", digest) and "://" in url):
            return None
        return cls(name=match[1], version=match[2], build=match[3], url=url, digest=digest)

    @property
    def is_cpu_variant(self) -> bool:
        """True if the build string names the CPU."""
        return "cpu" in self.build

    @property
    def explicit_line(self) -> str:
        return f"{self.url}#{self.digest}" if self.digest else self.url

    @property
    def exact_spec(self) -> str:
        return f"{self.name}={self.version}={self.build}"

    @property
    def dependency_names(self) -> list[str]:
        return [parse_spec_name(spec) for spec in self.depends]

    @property
    def is_python_package(self) -> bool:
        """True if the package installs Python modules.

        A record from a lock has no dependencies, so its build string decides.
        """
        if self.depends:
            return "python" in self.dependency_names
        return bool(re.search(r"(?<![a-z])py(\d|h|_)", self.build)) and self.name != "python"

    def is_same_build(self, other: CondaRecord | None) -> bool:
        """Return True if `other` is this build, from any mirror, and neither is damaged."""
        if not other or other.exact_spec != self.exact_spec:
            return False
        if self.is_damaged or other.is_damaged:
            return False
        # A missing digest, or one of another algorithm, cannot be compared.
        return self.digest == other.digest or len(self.digest) != len(other.digest)


def redact_channel_url(url: str) -> str:
    """Return `url` without any secret."""
    return redact_secrets(strip_channel_credentials(url))
