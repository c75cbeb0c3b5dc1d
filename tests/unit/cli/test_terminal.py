"""Colour, wrapping and the status line, as a terminal and a pipe get them."""

import io
import random
import re
import time

import pytest

from accelpick.cli import output, status_line, terminal
from accelpick.cli.layout import measure_width
from accelpick.cli.style import Line, Span, Style, Table
from accelpick.progress import Activity, hide_progress, report_activity


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _default_terminal(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")


def render_lines(*blocks, width=40):
    return terminal.render_blocks(blocks, width=width, use_color=False).splitlines()


@pytest.mark.parametrize(
    ("stream_type", "variables", "mode", "expected"),
    [
        (FakeTerminal, {}, "auto", True),
        (io.StringIO, {}, "auto", False),
        (FakeTerminal, {"NO_COLOR": "1"}, "auto", False),
        (FakeTerminal, {"NO_COLOR": ""}, "auto", True),
        (FakeTerminal, {"TERM": "dumb"}, "auto", False),
        (io.StringIO, {"FORCE_COLOR": "1"}, "auto", True),
        (FakeTerminal, {"FORCE_COLOR": "1", "NO_COLOR": "1"}, "auto", False),
        (io.StringIO, {"NO_COLOR": "1"}, "always", True),
        (FakeTerminal, {"FORCE_COLOR": "1"}, "never", False),
    ],
)
def test_color_precedence(monkeypatch, stream_type, variables, mode, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    stream = stream_type()
    with terminal.open_color_scope(mode):
        terminal.write_blocks([Span("x", Style.ERROR)], stream)
    assert ("\x1b[" in stream.getvalue()) == expected


def test_output_for_programs_has_no_color(cli):
    arguments = ("pick", "torch", "--gpu", "h100", "--driver", "580.95", "--color=always")
    assert "\x1b[" in cli(*arguments).out
    assert "\x1b[" in cli(*arguments, "--frobnicate").err
    assert "\x1b" not in cli(*arguments, "--json").out + cli(*arguments, "-q").out


def compute_luminance(palette_index):
    if palette_index >= 232:
        channels = [8 + 10 * (palette_index - 232)] * 3
    else:
        levels = (0, 95, 135, 175, 215, 255)
        channels = [levels[(palette_index - 16) // divisor % 6] for divisor in (36, 6, 1)]
    linear = [((value / 255 + 0.055) / 1.055) ** 2.4 if value else 0 for value in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_each_color_has_contrast_on_white_and_on_black():
    colors = [style.value.partition("38;5;")[2] for style in Style if "38;5;" in style.value]
    for luminance in (compute_luminance(int(color)) for color in colors):
        assert min(1.05 / (luminance + 0.05), (luminance + 0.05) / 0.05) >= 3.5


def test_text_cannot_send_escape_sequences():
    text = "a\x1b]0;title\x07\x9b2J\r[bold]b"
    blocks = [text, Span(text, Style.COMMAND), Table([(text, Line(text))])]
    rendered = terminal.render_blocks(blocks, width=80, use_color=True)
    assert rendered.count("[bold]b") == 4
    assert re.sub(r"\x1b\[[\d;]+m|\n", "", rendered).isprintable()


@pytest.mark.parametrize(
    "command",
    [
        "accelpick install 'torch==2.14.1' --gpu v100 --driver 580.95",
        'BLIS_ARCH=generic uv pip install "blis==1.0"  --no-binary blis',
        "`conda install -c conda-forge libstdcxx-ng --name science`",
    ],
)
def test_command_is_not_wrapped(command):
    assert render_lines(f"this release is the newest one that runs here: {command}") == [
        "this release is the newest one that runs",
        "  here:",
        f"  {command}",
    ]


def test_table_wraps_its_widest_column_or_moves_its_last():
    reason = "has no code for the GPU of this machine"
    assert render_lines(Table([("torch", "", reason), ("日本", "", "b")])) == [
        "torch   has no code for the GPU of this",
        "        machine",
        "日本    b",
    ]
    assert render_lines(Table([("nvidia-cudnn-cu12", "9.10.2.21", reason)])) == [
        "nvidia-cudnn-cu12   9.10.2.21",
        "    has no code for the GPU of this",
        "    machine",
    ]
    assert render_lines(Table([("torch", reason)]), width=None) == [f"torch   {reason}"]


def test_wrapping_keeps_every_word_within_the_width():
    generator = random.Random(0)

    def create_cell():
        lengths = generator.choices(range(1, 20), k=generator.choice([0, 1, 1, 3, 12]))
        return " ".join("".join(generator.choices("ab界", k=length // 2 + 1)) for length in lengths)

    for _ in range(100):
        column_count = generator.randint(1, 5)
        rows = [[create_cell() for _ in range(column_count)] for _ in range(3)]
        width = generator.randint(40, 100)
        lines = render_lines(Table(rows, indent=2), width=width)
        assert all(measure_width([Span(line)]) <= width for line in lines)
        assert sorted(" ".join(lines).split()) == sorted(" ".join(map(" ".join, rows)).split())


def test_status_has_the_rate_and_the_remaining_time():
    activity = Activity(f"Downloading {'x' * 80}")
    activity.add_total_bytes(4_000_000_000)
    activity.add_completed_bytes(1_000_000_000)
    spans = status_line.format_status(activity, 0.0, 40e6, 79)
    text = terminal.render_spans(spans, use_color=False)
    assert text.endswith("...  [===         ] 1.0 GB/4.0 GB  40.0 MB/s  1m15s left")
    assert len(text) == 79


def wait_until(predicate):
    deadline = time.monotonic() + 10
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def get_screen_lines(stream):
    """Return the lines that a terminal shows. Each carriage return starts a whole new status."""
    lines = stream.getvalue().replace("\x1b[K", "").split("\n")
    return [line.rpartition("\r")[2] for line in lines]


@pytest.fixture
def _fast_status_line(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setattr(status_line, "REFRESH_INTERVAL_SECONDS", 0.001)
    monkeypatch.setattr(status_line, "DISPLAY_DELAY_SECONDS", 0)


@pytest.mark.usefixtures("_fast_status_line")
def test_status_line_is_erased_for_a_message_a_prompt_and_the_result(monkeypatch):
    monkeypatch.setattr("sys.stderr", stream := FakeTerminal())
    with status_line.display_progress(quiet=False):
        with report_activity("Resolving") as activity:
            activity.detail = "a\nb\x1b[2J"
            wait_until(lambda: get_screen_lines(stream)[-1].endswith("a b [2J"))
            output.print_to_stderr(["a message"])
            with report_activity("Scanning"):
                wait_until(lambda: "Scanning" in get_screen_lines(stream)[-1])
            with hide_progress():
                time.sleep(0.01)
                assert get_screen_lines(stream) == ["a message", ""]
            wait_until(lambda: "Resolving" in get_screen_lines(stream)[-1])
        assert get_screen_lines(stream) == ["a message", ""]


@pytest.mark.usefixtures("_fast_status_line")
@pytest.mark.parametrize(("stream_type", "quiet"), [(io.StringIO, False), (FakeTerminal, True)])
def test_pipe_and_quiet_terminal_get_no_progress(monkeypatch, stream_type, quiet):
    monkeypatch.setattr("sys.stderr", stream := stream_type())
    with status_line.display_progress(quiet=quiet), report_activity("Resolving"):
        time.sleep(0.02)
    assert stream.getvalue() == ""
