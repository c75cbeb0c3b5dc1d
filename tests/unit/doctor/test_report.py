"""`redact_report_text` removes private data from a report."""

import pytest

from accelpick.doctor.report import redact_report_text

pytestmark = pytest.mark.wheel_index("fixed")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("from /scratch/ada/envs/x, and not", "from …, and not"),
        (
            r"C:\Users\Ada Byron\env\Lib\site-packages\torch\lib\c10.dll",
            "…/site-packages/torch/lib/c10.dll",
        ),
        (
            "export LD_LIBRARY_PATH=/home/ada/lib:/usr/local/cuda/lib64",
            "export LD_LIBRARY_PATH=…:/usr/local/cuda/lib64",
        ),
        ("at https://ada:pw@pypi.corp/simple or ada@login1", "at … or …"),
        ("on gpu7.cluster.example.org with API_KEY=abcdef123456", "on … with …"),
        (
            "--python t2/bin/python --machine node17.json, ../ada/lib/libx.so",
            "--python … --machine … …/libx.so",
        ),
        ("Driver/library version mismatch", "Driver/library version mismatch"),
        ("nvidia-cudnn-cu12==9.10.2.21 and C++/CUDA", "nvidia-cudnn-cu12==9.10.2.21 and C++/CUDA"),
    ],
)
def test_private_text_is_redacted(text, expected):
    assert redact_report_text(text) == expected
