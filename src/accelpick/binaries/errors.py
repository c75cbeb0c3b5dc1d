"""The errors of this package, in a separate module so that catching one imports no parser."""

import zlib
lazy import zipfile

# The exceptions that zipfile can raise for a corrupt archive.
CORRUPT_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    ValueError,
    OverflowError,
)


class InvalidBinaryError(Exception):
    """A compiled file or an archive is corrupt, truncated, or too large to read."""
