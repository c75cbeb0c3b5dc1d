"""The version bounds of a specifier include every release that matches it."""

from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from accelpick.models.versions import compute_version_bounds, iter_versions_within_bounds

_VERSIONS = "0.9 1.dev0 1a1 1 1+x 1.post1 1.0.1 1.1rc1 1.1 1.1.post1.dev0 1.10 2 1!0.5"
_RELEASES = sorted(map(Version, _VERSIONS.split()), reverse=True)
_specifier = st.builds(
    str.__add__,
    st.sampled_from(["<", "<=", ">", ">=", "==", "!=", "~="]),
    st.sampled_from(["1.0", "1.0.0", "1.1", "1.1rc1", "1.0.post1", "2.0", "1!0.1"]),
) | st.sampled_from(["==1.*", "==1.0.*", "===1.1", "==1+x"])


@given(st.lists(_specifier, max_size=3))
def test_version_bounds_exclude_no_matching_release(texts):
    specifier_set = SpecifierSet(",".join(texts))
    bounded_versions = iter_versions_within_bounds(
        _RELEASES, [compute_version_bounds(specifier_set)]
    )
    assert [*specifier_set.filter(bounded_versions, True)] == [
        *specifier_set.filter(_RELEASES, True)
    ]
