"""Consecutive members of a remote wheel share Range requests."""

import io
import random
import zipfile

import remotezip

from accelpick.index import lazy_wheel
from accelpick.models.release import DistributionFile

MEMBER_COUNT = 200
MEMBER_SIZE = 20_000


def read_members(monkeypatch, numbers):
    """Read the members `numbers` of an archive by range, and return the size of each request."""
    generator = random.Random(0)
    contents = [generator.randbytes(MEMBER_SIZE) for _ in range(MEMBER_COUNT)]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, content in enumerate(contents):
            archive.writestr(str(number), content)
    data = buffer.getvalue()
    request_sizes = []

    def fetch_range(self, first, last):
        assert last < len(data)
        request_sizes.append(last + 1 - first)
        body = io.BytesIO(data[first : last + 1])
        return remotezip.PartialBuffer(body, first, request_sizes[-1], stream=False)

    monkeypatch.setattr(lazy_wheel._RangeFetcher, "_fetch_range", fetch_range)
    file = DistributionFile("a-1-py3-none-any.whl", "py3-none-any", size=len(data))
    with lazy_wheel.open_remote_archive(file, None) as archive:
        for number in numbers:
            assert archive.read(str(number)) == contents[number]
    return request_sizes


def test_consecutive_members_need_few_requests(monkeypatch):
    assert len(read_members(monkeypatch, range(MEMBER_COUNT))) < 12


def test_distant_members_are_not_read_ahead(monkeypatch):
    _, *request_sizes = read_members(monkeypatch, [0, 50, 20, 100])
    assert len(request_sizes) == 4
    assert max(request_sizes) < 1.1 * MEMBER_SIZE
