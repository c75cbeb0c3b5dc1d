"""Omitting the unused fields of a METADATA file does not change the other fields."""

from email.parser import HeaderParser

from hypothesis import given, settings
from hypothesis import strategies as st

from accelpick.index.metadata import parse_headers

LINES = ["Classifier: a", "License:", "Requires-Dist: b", " c", "\tRequires-Dist: d", "e", ": f"]
LINE_ENDINGS = ["\n", "\n", "\r\n", "\r", ""]


@settings(max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(LINES), st.sampled_from(LINE_ENDINGS))))
def test_requirements_equal_those_of_the_unfiltered_parser(lines):
    text = "".join(line + ending for line, ending in lines)
    expected = HeaderParser().parsestr(text).get_all("Requires-Dist")
    assert parse_headers(text.encode()).get_all("Requires-Dist") == expected
