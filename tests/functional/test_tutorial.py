"""The commands of docs/tutorial.md run against PyPI, and print what the page shows."""

import re
import shlex

import pytest
from helpers import on_linux_x86
from manual import REPOSITORY_ROOT, get_console_steps

import accelpick

# The date of the page's output. Later releases would change its version numbers.
TUTORIAL_DATE = "2027-01-05"
# The page says that these commands exit with status 1, and they alone show this finding.
FINDING_PREFIX = "cpu-build-on-gpu:"
# Printed commands repeat the test's settings and this host's indexes, which the page does not use.
SETTING_FLAG_PATTERN = re.compile(
    r" --pypi-only| --(exclude-newer|(extra-)?index-url|find-links|index-strategy|trusted-host) \S+"
)


def build_output_pattern(shown_output):
    """Return a regular expression for `shown_output`, in which a `…` line matches any lines."""
    lines = shown_output.splitlines()
    return "".join(r"(?:.*\n)*?" if line == "…" else re.escape(line) + "\n" for line in lines)


@on_linux_x86
@pytest.mark.pypi
@pytest.mark.slow
def test_commands_print_the_shown_output(cli, monkeypatch):
    if accelpick.detect().gpus:
        pytest.skip("the tutorial shows a machine without a GPU")
    monkeypatch.setenv("ACCELPICK_EXCLUDE_NEWER", TUTORIAL_DATE)
    monkeypatch.setenv("ACCELPICK_PYPI_ONLY", "1")
    steps = get_console_steps(REPOSITORY_ROOT / "docs/tutorial.md")
    assert steps

    for step in steps:
        program, *arguments = shlex.split(step.command)
        assert program == "accelpick"
        result = cli(*arguments)
        transcript = f"$ {step.command}\n{result.out}{result.err}"
        expected_status = 1 if FINDING_PREFIX in step.output else 0
        assert result.status == expected_status, transcript
        output = SETTING_FLAG_PATTERN.sub("", result.out)
        assert re.fullmatch(build_output_pattern(step.output), output), transcript
