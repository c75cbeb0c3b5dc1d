"""The shortcuts for glob patterns agree with `fnmatchcase`."""

from fnmatch import fnmatchcase

from hypothesis import given
from hypothesis import strategies as st

from accelpick.strings import matches_any_pattern, matches_glob

PARTS = st.sampled_from(["a", "b", "*", "?", "[ab]", "[!a]", "[*]", "["])


@given(st.text("ab*[", max_size=4), st.lists(st.lists(PARTS, max_size=4).map("".join), max_size=5))
def test_patterns_match_as_in_fnmatchcase(name, patterns):
    expected = [fnmatchcase(name, pattern) for pattern in patterns]
    assert [matches_glob(name, pattern) for pattern in patterns] == expected
    assert matches_any_pattern(name, patterns) == any(expected)
