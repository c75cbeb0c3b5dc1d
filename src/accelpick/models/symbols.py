"""Sets of symbol names, stored as checksums, because a framework exports tens of thousands."""

from __future__ import annotations

import base64
import struct
import sys
import zlib
from array import array
from collections.abc import Iterable, Sequence

# The CRC-32 of each name. An absent name matches one of 50,000 exports once in 85,000 times.
type SymbolSet = frozenset[int]


def hash_symbols(names: Iterable[bytes]) -> SymbolSet:
    """Return the set that represents the symbols `names`."""
    return frozenset(map(zlib.crc32, names))


def encode_symbols(symbols: Iterable[int]) -> str:
    """Return `symbols` as text. Equal sets give equal text."""
    checksums = sorted(symbols)
    return base64.b64encode(struct.pack(f"<{len(checksums)}I", *checksums)).decode()


def decode_symbols(text: str) -> SymbolSet:
    """Return the set for which `encode_symbols` returned `text`, or raise ValueError."""
    return frozenset(decode_checksums(text))


def decode_checksums(text: str) -> Sequence[int]:
    """Return the members of the set that `text` encodes, in 4 bytes each, or raise ValueError."""
    checksums = array("I", base64.b64decode(text, validate=True))
    if sys.byteorder == "big":
        checksums.byteswap()
    return checksums
