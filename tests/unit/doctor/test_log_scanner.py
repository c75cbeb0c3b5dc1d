"""`scan_log` finds the error signatures in a log."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelpick.doctor import log_chunks, log_scanner
from accelpick.wheel_index.default import get_default_wheel_index
from accelpick.wheel_index.model import WheelIndex

NO_KERNEL_IMAGE_ERROR = (
    "RuntimeError: CUDA error: no kernel image is available for execution on the device"
)
pytestmark = pytest.mark.wheel_index("fixed")


@pytest.mark.parametrize(
    "signature", WheelIndex().signatures["signature"], ids=lambda row: row["example"][:40]
)
def test_each_example_matches_only_its_signature(signature, wheel_index):
    assert [
        match.signature
        for match in log_scanner.scan_log(
            io.BytesIO(signature["example"].encode()), wheel_index=wheel_index
        )
    ] == [signature]


@given(st.integers(0, 400), st.sampled_from(["utf-8", "utf-16"]), st.sampled_from(["\n", "\r\n"]))
def test_signature_matches_across_chunk_boundaries(line_count, encoding, newline):
    lines = [
        *(f"step {n} █ {'gfx' * n}"[:70] for n in range(line_count)),
        f"\x1b[31m{NO_KERNEL_IMAGE_ERROR}\x1b[0m",
        "done",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_chunks, "CHUNK_SIZE", 2500)
        (match,) = log_scanner.scan_log(
            io.BytesIO(newline.join(lines).encode(encoding)), wheel_index=get_default_wheel_index()
        )
    assert (match.matched_text, match.line_number) == (
        "no kernel image is available",
        line_count + 1,
    )


def test_signature_matches_after_many_lines_with_its_keyword(wheel_index):
    unrelated_lines = [
        f"ptxas info: {''.join(chr(ord('g') + int(d)) for d in str(n))} registers"
        for n in range(2000)
    ]
    (match,) = log_scanner.scan_log(
        io.BytesIO("\n".join([*unrelated_lines, "Couldn't invoke ptxas --version"]).encode()),
        wheel_index=wheel_index,
    )
    assert match.line_number == 2001


def test_matched_text_omits_text_skipped_by_the_pattern(wheel_index):
    (match,) = log_scanner.scan_log(
        io.BytesIO(b"Ignoring visible gpu device on node17 for ada at 10.1.2.3: gfx1103"),
        wheel_index=wheel_index,
    )
    assert match.matched_text == "Ignoring visible gpu device … gfx1103"


@given(st.integers(0, 6000))
def test_chunk_boundary_does_not_split_a_line_into_another_error(prefix_size):
    log = f"{'x' * prefix_size}\nRuntimeError: CUDA error: out of memory\n{'y ' * 3000}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_chunks, "CHUNK_SIZE", 700)
        matches = log_scanner.scan_log(
            io.BytesIO(log.encode()), wheel_index=get_default_wheel_index()
        )
    assert [(match.signature["causes"], match.line_number) for match in matches] == [
        (["unrelated"], 2)
    ]
