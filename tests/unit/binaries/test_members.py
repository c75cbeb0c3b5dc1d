"""Reading the members of a damaged archive."""

import zipfile

import pytest

from accelpick.binaries.errors import InvalidBinaryError
from accelpick.binaries.members import list_archive_members, open_local_archive, open_member


def test_archive_that_ends_inside_a_member_is_reported_with_a_reason(tmp_path):
    path = tmp_path / "package.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("core.so", bytes(100_000))

    with open_local_archive(path) as archive:
        (member,) = list_archive_members(archive)
        with path.open("r+b") as file:
            file.truncate(1000)
        with pytest.raises(InvalidBinaryError) as raised, open_member(member) as stream:
            stream.read(member.size)

    assert str(raised.value) == "core.so is damaged (it is truncated)"
