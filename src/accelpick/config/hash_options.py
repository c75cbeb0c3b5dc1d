"""The hashes that --hash allows for a requirement.

A sha256 hash is stored as its hexadecimal digest, and any other as ALGORITHM:DIGEST.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
lazy import hashlib

from accelpick.errors import InputError
from accelpick.models.release import DistributionFile

_ALGORITHMS = ("sha256", "sha384", "sha512")  # The same as pip's.


def format_allowed_hash(algorithm: str, digest: str) -> str:
    return digest if algorithm == "sha256" else f"{algorithm}:{digest}"


def list_hash_algorithms(hashes: Collection[str]) -> list[str]:
    """Return the algorithms that occur in `hashes`."""
    return sorted({text.rpartition(":")[0] or "sha256" for text in hashes})


def is_listed_hash_rejected(file: DistributionFile, hashes: Collection[str]) -> bool:
    """Return True if the listed hashes of `file` show that it has none of `hashes`."""
    listed = dict(file.other_hashes) | ({"sha256": file.sha256} if file.sha256 else {})
    return all(
        algorithm in listed and format_allowed_hash(algorithm, listed[algorithm]) not in hashes
        for algorithm in list_hash_algorithms(hashes)
    )


def is_file_allowed(path: Path, sha256: str, hashes: Collection[str]) -> bool:
    """Return True if the file at `path`, whose digest is `sha256`, has one of `hashes`."""
    return sha256 in hashes or any(text in hashes for text in iter_other_digests(path, hashes))


def iter_other_digests(path: Path, hashes: Collection[str]) -> Iterator[str]:
    """Yield the digest of the file at `path` for each algorithm in `hashes` except sha256."""
    for algorithm in list_hash_algorithms(hashes):
        if algorithm != "sha256":
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, algorithm).hexdigest()
            yield format_allowed_hash(algorithm, digest)


def parse_hashes(values: Iterable[str]) -> frozenset[str]:
    """Return the hashes in the `values` of --hash."""
    hashes = set()
    for value in values:
        algorithm, _, digest = value.lower().rpartition(":")
        if algorithm and algorithm not in _ALGORITHMS:
            raise InputError(f"only {', '.join(_ALGORITHMS)} hashes can be checked")
        hashes.add(format_allowed_hash(algorithm or "sha256", digest))
    return frozenset(hashes)
