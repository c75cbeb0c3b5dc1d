"""The matcher that scripts embed agrees with py-rattler."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelpick.conda.match_specs import matches_spec
from accelpick.conda.rattler_records import matches_conda_spec
from accelpick.models.conda_record import CondaRecord

releases = st.lists(st.sampled_from(["0", "1", "2", "10"]), min_size=1, max_size=3).map(".".join)
suffixes = st.sampled_from(["", "", "", "a0", ".0a0", "rc1", ".dev0", ".post1", "w"])
versions = st.builds(str.__add__, releases, suffixes)
constraints = st.one_of(
    st.builds(str.__add__, st.sampled_from(["<", "<=", ">", ">=", "==", "!=", ""]), versions),
    st.builds("{}{}.*".format, st.sampled_from(["", "!="]), releases),
)
conjunctions = st.lists(constraints, min_size=1, max_size=2).map(",".join)
version_specs = st.lists(conjunctions, min_size=1, max_size=2).map("|".join)


@settings(max_examples=200)
@given(version_specs, st.sampled_from(["*", "cuda*", "*_0", "cpu_0"]), versions)
def test_spec_matches_as_in_rattler(version_spec, build_pattern, version):
    spec = f"core {version_spec} {build_pattern}"
    record = CondaRecord(name="core", version=version, build="cpu_0", url="", digest="")
    assert matches_spec(spec, version, "cpu_0") == matches_conda_spec(spec, record)


@pytest.mark.parametrize(
    ("spec", "version", "expected"),
    [
        ("core", "1", True),
        ("core * *", "1", True),
        ("core>=1.2", "1.10", True),
        ("core >= 1.2, <2", "1.10", True),
        ("core ~=1.2", "2.0", False),
        ("core =1.2", "1.2.5", True),
        ("core 1.2*", "1.2.5", True),
        ("core >=1!164", "200", False),
        ("core[version='>=1']", "1", False),
    ],
)
def test_other_forms_of_spec(spec, version, expected):
    assert matches_spec(spec, version, "0") == expected
