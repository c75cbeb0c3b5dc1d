"""The hashes that an index or a URL gives for a file, and their verification."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl
lazy import hashlib

from accelpick.models.release import DistributionFile, Hashes

CHUNK_SIZE = 1 << 20
# PyPI's name for BLAKE2b with a digest of 32 bytes.
_BLAKE2B_256 = "blake2b_256"
# A SHAKE digest has no fixed length.
ALGORITHMS = {_BLAKE2B_256, *hashlib.algorithms_guaranteed} - {"shake_128", "shake_256"}


def normalize_hashes(pairs: Iterable[tuple[str, str | None]]) -> Hashes:
    """Return the pairs of algorithm and digest that can be verified, in lower case."""
    hashes = {}  # The keys are unique and ordered.
    for algorithm, digest in pairs:
        if digest and algorithm.lower() in ALGORITHMS:
            hashes[algorithm.lower(), digest.lower()] = True
    return tuple(hashes)


def split_hashes(
    pairs: Iterable[tuple[str, str | None]], fragment: str = ""
) -> tuple[str | None, Hashes]:
    """Return the first sha256 in `pairs` and in a URL's `fragment`, and the other hashes."""
    hashes = normalize_hashes([*pairs, *parse_qsl(fragment)] if fragment else pairs)
    for position, (algorithm, digest) in enumerate(hashes):
        if algorithm == "sha256":
            return digest, hashes[:position] + hashes[position + 1 :]
    return None, hashes


def add_hashes(
    file: DistributionFile, pairs: Iterable[tuple[str, str | None]], fragment: str = ""
) -> DistributionFile:
    """Return `file` with the hashes in `pairs` and in a URL's `fragment`."""
    sha256, other_hashes = split_hashes(pairs, fragment)
    return file._replace(sha256=sha256, other_hashes=other_hashes)


def list_hashes(file: DistributionFile) -> Hashes:
    """Return every hash of `file` that can be verified."""
    return normalize_hashes([("sha256", file.sha256), *file.other_hashes])


class HashVerifier:
    """Computes sha256, and every other algorithm of `expected`, in one pass."""

    def __init__(self, expected: Hashes) -> None:
        self._expected = expected
        algorithms = {"sha256", *(algorithm for algorithm, _ in expected)}
        self._hashers = {algorithm: _create_hasher(algorithm) for algorithm in algorithms}

    def add_bytes(self, data: bytes | memoryview) -> None:
        for hasher in self._hashers.values():
            hasher.update(data)

    def add_file(self, path: Path) -> None:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_SIZE):
                self.add_bytes(chunk)

    @property
    def sha256(self) -> str:
        return str(self._hashers["sha256"].hexdigest())

    def find_mismatch(self) -> tuple[str, str] | None:
        """Return the algorithm and the actual digest of the first hash that does not match."""
        for algorithm, expected_digest in self._expected:
            actual_digest = self._hashers[algorithm].hexdigest()
            if actual_digest != expected_digest:
                return algorithm, actual_digest
        return None


def _create_hasher(algorithm: str) -> Any:
    if algorithm == _BLAKE2B_256:
        return hashlib.blake2b(digest_size=32)
    # A FIPS system rejects MD5 and SHA-1 without this argument.
    return hashlib.new(algorithm, usedforsecurity=False)
