"""`RecordedRequest` round-trips the table of a lock."""

import pytest

from accelpick.lockfile.recorded_request import RecordedRequest


@pytest.mark.parametrize(
    "table",
    [
        {"requirements": ["a"], "retarget": True, "conda": ["b"], "folder": 2},
        {"conda": ["b"], "retarget": True, "shared": True, "mirrors": {"a.org": "b.org"}},
        {"unknown": {"a": 1}, "backends": 5, "extras": [], "pre": False, "groups": ["a", 1]},
    ],
)
def test_recorded_request_keeps_its_keys_and_their_order(table):
    assert list(RecordedRequest.from_table(table).to_table().items()) == list(table.items())
