"""Readers of core metadata from local and remote wheels, and from source trees."""

from __future__ import annotations

import re
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path
lazy import zipfile

from packaging.utils import canonicalize_name

from accelpick import limits
from accelpick.errors import NetworkError
from accelpick.input_files import read_toml
from accelpick.models.hashes import HashVerifier
from accelpick.models.release import DistributionFile, DistributionMetadata, Hashes
from accelpick.redaction import describe_url
from accelpick.strings import parse_version_tuple
lazy from accelpick.binaries.errors import CORRUPT_ARCHIVE_ERRORS, InvalidBinaryError
lazy from accelpick.binaries.wheel_contents import ArchivedWheel
lazy from accelpick.index.lazy_wheel import open_remote_archive
lazy from accelpick.network.response import Response
lazy from accelpick.network.session import HttpSession

# From this version, a field of PKG-INFO that is not marked as Dynamic also holds for the wheel.
_STATIC_METADATA_VERSION = (2, 2)
_GPU_WORDS = (b"gpu", b"cuda", b"nvidia", b"rocm", b"torch")
_MIN_DESCRIPTION_SIZE = 200
# These are most of the lines of a file, and the parser is slow. Only whole fields are matched.
_UNUSED_FIELD = re.compile(
    r"\n(?:Classifier|Project-URL|License(?:-File)?):[^\r\n]*+(?:\n[ \t][^\r\n]*+)*+(?=\n|\Z)"
)


def parse_headers(data: bytes) -> Message:
    """Parse a METADATA, PKG-INFO or WHEEL file with pip's parser, omitting `_UNUSED_FIELD`."""
    # The description follows the first empty line, and can be most of the file.
    headers = data.partition(b"\n\n")[0].decode("utf-8-sig", errors="replace")
    return HeaderParser().parsestr(_UNUSED_FIELD.sub("", headers))


def _unfold_value(value: str) -> str:
    """Return `value` with its continuation lines joined."""
    return value.replace("\r", "").replace("\n", "").strip()


def _get_values(headers: Message, field: str) -> list[str]:
    # `get_all` would check each value for surrogates, which the decoding has replaced.
    field = field.lower()
    return [_unfold_value(value) for name, value in headers.raw_items() if name.lower() == field]


def _get_first_value(headers: Message, field: str) -> str | None:
    value = headers.get(field)
    return None if value is None else _unfold_value(value)


def parse_metadata(data: bytes) -> DistributionMetadata:
    """Parse a METADATA or PKG-INFO file. A missing name or version is an empty string."""
    headers = parse_headers(data)
    return DistributionMetadata(
        name=canonicalize_name(_get_first_value(headers, "Name") or ""),
        version=_get_first_value(headers, "Version") or "",
        requires=_get_values(headers, "Requires-Dist"),
        extras=[canonicalize_name(extra) for extra in _get_values(headers, "Provides-Extra")],
        requires_python=_get_first_value(headers, "Requires-Python"),
        mentions_gpu=_detect_gpu_mention(data),
    )


def _detect_gpu_mention(data: bytes) -> bool | None:
    """Return whether the metadata `data` names a GPU, or None if it has no description."""
    text = data.lower()
    if any(word in text for word in _GPU_WORDS):
        return True
    description = data.replace(b"\r", b"").partition(b"\n\n")[2]
    return False if len(description) >= _MIN_DESCRIPTION_SIZE else None


def _read_archive_metadata(archive: zipfile.ZipFile, filename: str) -> DistributionMetadata:
    """Return the metadata in `archive` of the project that the wheel's `filename` names."""
    project = canonicalize_name(filename.partition("-")[0])
    for member in archive.namelist():
        is_metadata = member.endswith(".dist-info/METADATA") and member.count("/") == 1
        if is_metadata and canonicalize_name(member).startswith(f"{project}-"):
            if archive.getinfo(member).file_size > limits.MAX_METADATA_SIZE:
                megabytes = limits.MAX_METADATA_SIZE >> 20
                raise zipfile.BadZipFile(f"its METADATA is over {megabytes} MB")
            return parse_metadata(ArchivedWheel(archive).read_file(member))
    raise zipfile.BadZipFile("it has no METADATA")


def read_local_wheel_metadata(path: Path) -> DistributionMetadata:
    """Return the metadata of the wheel at `path`. Raise NetworkError if it is unreadable."""
    try:
        if path.is_dir():  # It is unpacked.
            metadata_path = next(path.glob("*.dist-info/METADATA"), path / "METADATA")
            return parse_metadata(metadata_path.read_bytes())
        with zipfile.ZipFile(path) as archive:
            return _read_archive_metadata(archive, path.name)
    except (OSError, InvalidBinaryError, *CORRUPT_ARCHIVE_ERRORS) as error:
        raise NetworkError(f"cannot read the wheel {path}: {error}") from None


def fetch_metadata_file(
    file: DistributionFile, session: HttpSession
) -> DistributionMetadata | None:
    """Return the content of the index's `.metadata` file for `file`, if it has a usable one."""
    hashes = file.metadata_file_hashes
    if hashes is None:
        return None
    base_url, separator, query = file.url.partition("?")
    return session.send_request(
        f"{base_url}.metadata{separator}{query}",
        lambda response: _read_metadata_response(response, hashes),
        {"Accept-Encoding": "gzip"},
    )


def _read_metadata_response(response: Response, hashes: Hashes) -> DistributionMetadata | None:
    if response.status in (403, 404):  # A mirror can advertise the file without serving it.
        return None
    response.require_success()
    if not (response.is_framed or hashes):  # A truncation would drop requirements undetected.
        return None
    body = response.read_body(limits.MAX_METADATA_SIZE)
    data = response.decompress_body(body, limits.MAX_METADATA_SIZE)
    verifier = HashVerifier(hashes)
    verifier.add_bytes(data)
    if verifier.find_mismatch():
        return None
    metadata = parse_metadata(data)
    return metadata if metadata.name and metadata.version else None


def fetch_remote_wheel_metadata(
    file: DistributionFile, session: HttpSession
) -> DistributionMetadata:
    """Read the metadata of the wheel `file` by Range, or raise RangeRequestUnsupportedError."""
    try:
        with open_remote_archive(file, session) as archive:
            return _read_archive_metadata(archive, file.filename)
    except InvalidBinaryError as error:
        raise NetworkError(f"cannot read the wheel {describe_url(file.url)}: {error}") from None


def read_static_metadata(tree: Path, *, sdist: bool) -> DistributionMetadata | None:
    """Return the metadata of the wheel that `tree` builds, or None if only a build can give it.

    PKG-INFO is used only if `tree` is an unpacked `sdist`.
    """
    if sdist and (tree / "PKG-INFO").is_file():
        data = (tree / "PKG-INFO").read_bytes()
        if _has_static_requirements(parse_headers(data)):
            return parse_metadata(data)
    return _read_pyproject_metadata(tree / "pyproject.toml")


def read_static_project_name(tree: Path, *, sdist: bool) -> str:
    """Return the name of the project in `tree`, or "" if only its build backend can give it."""
    if sdist and (tree / "PKG-INFO").is_file():
        return parse_metadata((tree / "PKG-INFO").read_bytes()).name
    path = tree / "pyproject.toml"
    project = read_toml(path).get("project") if path.is_file() else None
    return canonicalize_name(str(project.get("name", ""))) if isinstance(project, dict) else ""


def _has_static_requirements(headers: Message) -> bool:
    metadata_version = _get_first_value(headers, "Metadata-Version") or ""
    if not re.fullmatch(r"\d+\.\d+", metadata_version):
        return False
    if parse_version_tuple(metadata_version) < _STATIC_METADATA_VERSION:
        return False
    return "requires-dist" not in {field.lower() for field in _get_values(headers, "Dynamic")}


def _read_pyproject_metadata(path: Path) -> DistributionMetadata | None:
    """Return the `project` table of `path`, unless its version or requirements are dynamic."""
    project = read_toml(path).get("project", {}) if path.is_file() else {}
    dynamic_fields = {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ()))
    if dynamic_fields or not {"name", "version"} <= project.keys():
        return None
    requires = list(project.get("dependencies", ()))
    requirements_by_extra = project.get("optional-dependencies", {})
    for extra, requirements in requirements_by_extra.items():
        requires += [_add_extra_marker(requirement, extra) for requirement in requirements]
    return DistributionMetadata(
        name=canonicalize_name(project["name"]),
        version=project["version"],
        requires=requires,
        extras=list(map(canonicalize_name, requirements_by_extra)),
        requires_python=project.get("requires-python"),
    )


def _add_extra_marker(requirement: str, extra: str) -> str:
    specification, _, marker = requirement.partition(";")
    condition = f"({marker}) and " if marker else ""
    return f'{specification} ; {condition}extra == "{extra}"'
