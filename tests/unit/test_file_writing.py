"""Files are written completely, and large ones are passed to the disk in parts."""

import os
import queue

import pytest

from accelpick import file_writing
from accelpick.file_writing import Writeback, create_file


def test_partial_writes_are_continued(tmp_path, monkeypatch):
    write = os.write
    monkeypatch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:3]))
    create_file(str(tmp_path / "file"), [b"first chunk", b"", b"second"], is_executable=False)
    assert (tmp_path / "file").read_bytes() == b"first chunksecond"


def test_existing_file_is_replaced_without_changing_its_link(tmp_path):
    (tmp_path / "original").write_text("old")
    (tmp_path / "link").hardlink_to(tmp_path / "original")
    create_file(str(tmp_path / "link"), [b"new"], is_executable=False)
    assert [(tmp_path / name).read_text() for name in ("original", "link")] == ["old", "new"]


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="needs posix_fadvise")
@pytest.mark.parametrize(
    ("evict", "expected_ranges"),
    [(False, [(0, 10), (10, 10), (20, 10)]), (True, [(0, 10), (0, 20), (0, 30)])],
)
def test_only_a_large_file_is_flushed(tmp_path, monkeypatch, evict, expected_ranges):
    calls = queue.SimpleQueue()
    monkeypatch.setattr(file_writing, "WRITEBACK_SIZE", 10)
    monkeypatch.setattr(
        os, "posix_fadvise", lambda _, start, length, __: calls.put((start, length))
    )
    writeback = Writeback()
    for name, size in (("small", 9), ("large", 25)):
        (tmp_path / name).write_bytes(bytes(size))
        writeback.submit_file(str(tmp_path / name), size, evict=evict)
    assert [calls.get(timeout=30) for _ in expected_ranges] == expected_ranges
