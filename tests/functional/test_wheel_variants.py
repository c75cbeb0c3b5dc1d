"""A wheel variant (PEP 825) is never installed, and is explained where it is skipped."""

from pathlib import Path

import pytest
from helpers import NO_GPU
from packages import create_wheel

from accelpick.index.filenames import split_filename

DRY_RUN = ("--dry-run", "--venv", "env", *NO_GPU)


def create_variant(version, label, build_tag=""):
    _, data = create_wheel("demo", version)
    return f"demo-{version}-{build_tag}py3-none-any-{label}.whl", data


def publish_variant(index, *arguments):
    filename, data = create_variant(*arguments)
    index.list("/simple/demo/", f"/files/{filename}", data)


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        ("py3-none-any", ("py3-none-any", "")),
        ("1b-py3-none-any", ("py3-none-any", "")),
        ("py3-none-any-cu130", ("py3-none-any", "cu130")),
        ("1-py3-none-any-null", ("py3-none-any", "null")),
        ("py3-none-any-a-b", None),
        ("py3-none-any-", None),
    ],
)
def test_label_is_distinguished_from_the_build_tag(suffix, expected):
    parts = split_filename(f"demo-1.0-{suffix}.whl")
    assert (parts and (parts.tag, parts.variant_label)) == expected


@pytest.mark.parametrize("is_json", [True, False])
def test_variants_on_an_index_are_skipped_with_a_note(index, ok, is_json):
    index.json = is_json
    index.add("demo", "1.0")
    publish_variant(index, "2.0", "cu130", "9-")
    publish_variant(index, "2.0", "null")
    plan = ok("install", "demo", *DRY_RUN)
    assert plan["packages"][0]["version"] == "1.0"
    assert any("demo 2.0 has wheel variants (cu130, null)" in note for note in plan["notes"])
    assert not any("variants" in note for note in ok("install", "demo<2", *DRY_RUN)["notes"])


def test_lock_omits_the_hash_of_a_variant(index, ok):
    entry = index.add("demo", "1.0")
    index.list("/simple/demo/", "/files/demo-1.0-9-py3-none-any-cu130.whl", b"a variant")
    ok("lock", "demo", "-o", "lock.txt", *NO_GPU)
    text = Path("lock.txt").read_text()
    assert (text.count("--hash="), entry["hashes"]["sha256"] in text) == (1, True)


def test_refusal_names_the_variants_that_are_the_only_files(index, cli):
    filename, data = create_variant("1.0", "rocm7")
    Path("wheels").mkdir()
    Path("wheels", filename).write_bytes(data)
    result = cli("install", "demo", "-f", "wheels", *DRY_RUN)
    assert (result.status, "has wheel variants (rocm7)" in result.err) == (1, True), result.err
    result = cli("install", f"wheels/{filename}", *DRY_RUN)
    assert (result.status, "is a wheel variant" in result.err) == (2, True), result.err
