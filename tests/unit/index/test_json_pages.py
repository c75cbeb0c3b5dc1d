"""JSON pages that only the standard library's parser accepts are still read."""

import pytest

from accelpick.index.pages import parse_json_page

PAGE = r"""{"files": [{"filename": "a-1.tar.gz", "url": "a-1.tar.gz", "yanked": "REASON"}]}"""


@pytest.mark.parametrize(
    "body",
    [PAGE.encode("utf-8-sig"), PAGE.encode("utf-16"), PAGE.replace("REASON", r"\ud800").encode()],
)
def test_unusual_encoding_is_accepted(body):
    page, _ = parse_json_page(body, "https://index.example/a/")
    assert [file.filename for file in page.get_files("a", 0)] == ["a-1.tar.gz"]
