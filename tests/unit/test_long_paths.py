"""The cache adds about 140 characters to the paths of a wheel, which Windows limits to 260."""

import pytest

from accelpick.long_paths import add_extended_prefix


@pytest.mark.parametrize(
    ("path", "expected_path"),
    [
        (r"C:\Users\me\cache", r"\\?\C:\Users\me\cache"),
        (r"\\server\share\cache", r"\\?\UNC\server\share\cache"),
        (r"\\?\C:\cache", r"\\?\C:\cache"),
    ],
)
def test_windows_path_gets_the_extended_prefix_once(path, expected_path):
    assert add_extended_prefix(path) == expected_path
