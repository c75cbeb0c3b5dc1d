"""A diagnosis as redacted Markdown for a public bug report, and the text that a terminal shares."""

from __future__ import annotations

import getpass
import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from accelpick.doctor.model import Diagnosis, Finding, LogSummary, UnexplainedError
from accelpick.errors import replace_control_characters
from accelpick.machine.model import Machine
from accelpick.models.conda_record import redact_channel_url

type Detail = tuple[str, str]  # A label, such as "fix", and its text.

_ABSOLUTE_PATH_PATTERN = re.compile(
    r"""(?:\b[A-Za-z]:[\\/]|\\\\|(?<![\w.+<>…/-])~?/)(?:[^\s'":;,()]| (?=[^\s'":;,()/\\]+[\\/]))+"""
)
_SYSTEM_PATH_PATTERN = re.compile(r"/(usr/(local/cuda|lib)|lib(64)?/|opt/(cuda|rocm))[\w./+-]*")
_RELATIVE_PATH_PATTERN = re.compile(
    r"(?<![\w./…+-])(?:\.\.?[/\\]|[\w.-]+[/\\](?=[\w.-]*[/\\.]\w))[\w./\\-]+"
)
_IDENTIFYING_ARGUMENT_PATTERN = re.compile(
    r"""(--(?:python|venv|prefix|name|machine|find-links)) ("[^"]*"|'[^']*'|\S+)"""
)
_SECRET_PATTERNS = (
    r"\w+://[^\s'\"]+",
    r"\b(hf_|gh[pousr]_|github_pat_|glpat-|sk-|pypi-|xox\w-|AKIA|eyJ)[\w.-]{8,}",
    r"(?i)\b\w*(token|secret|password|passwd|api_?key|bearer)\w*[=: ]+[^\s'\"]{6,}",
    r"[\w.+-]+@[\w.-]+",
    r"\b(?:10|172|192)(?:\.\d{1,3}){3}:\d+",
    r"\b(?:[a-z][\w-]*\.){2,}(?:com|org|net|edu|gov|io|local|internal|lan|cluster)\b",
)
_PUBLIC_FILENAME_PATTERN = re.compile(r"ptxas|nvcc|python[\d.]*|.+\.(so[.\d]*|dll|pyd|py)")


def format_diagnosis_markdown(diagnosis: Diagnosis, version: str) -> str:
    """Return `diagnosis` as redacted Markdown. `version` is that of accelpick."""
    lines = [f"## accelpick {version} doctor"]
    for title, body in _build_report_sections(diagnosis).items():
        if not body:
            continue
        lines += ["", f"### {title}", ""]
        # The text is indented, so that a log can neither end the block nor mention a user.
        for text in body:
            lines += [f"    {line}" for line in redact_report_text(text).splitlines()]
    return "\n".join(lines) + "\n"


def redact_report_text(text: str) -> str:
    """Return `text` without secrets, URLs, private paths, the hostname and the username."""
    text = _IDENTIFYING_ARGUMENT_PATTERN.sub(r"\1 …", text)
    for pattern in _SECRET_PATTERNS:
        text = re.sub(pattern, "…", redact_channel_url(text))
    text = _ABSOLUTE_PATH_PATTERN.sub(_redact_path, text)
    text = _RELATIVE_PATH_PATTERN.sub(_redact_path, text)
    hostname = socket.gethostname()
    names = [hostname, hostname.partition(".")[0]]
    with suppress(OSError, KeyError):  # The user in a container may have no name.
        names.append(getpass.getuser())
    for name in names:
        if len(name) > 2:
            text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", "…", text)
    return replace_control_characters(text)


def iter_finding_details(finding: Finding) -> Iterator[Detail]:
    yield from (("evidence", line) for line in finding.evidence)
    yield from (("fix", command) for command in finding.fix)
    if finding.advice:
        yield ("hint", finding.advice)


def _format_details(details: Iterable[Detail]) -> list[str]:
    return [f"{label}: {text}" for label, text in details]


def format_error_heading(error: UnexplainedError) -> str:
    origin = f" in {error.origin}" if error.origin else ""
    return f'"{error.kind}"{origin}, on line {error.line_number} of the log'


def iter_error_details(error: UnexplainedError) -> Iterator[Detail]:
    yield ("meaning", error.explanation)
    yield from (("ruled out", line) for line in error.ruled_out)
    if not error.ruled_out:
        yield "ruled out", "nothing, because no build of the packages involved could be examined"


def format_conclusion(log: LogSummary | None) -> str:
    """Return the last line of a diagnosis that has no finding and no unexplained error."""
    if log and log.has_unrelated_error:
        return "The error in the log is not a fault of the install."
    if log and not log.has_known_message:
        return "No error was recognized in the log, and no check found a fault."
    return "Nothing was found wrong."


def _format_machine_details(machine: Machine) -> Iterator[str]:
    yield str(machine)
    properties = {
        "libc": machine.libc,
        "os_version": machine.os_version,
        "cpu": machine.cpu,
        "cuda_toolkit": machine.cuda_toolkit,
        "rocm": machine.rocm,
    }
    yield from (f"{name}: {value}" for name, value in properties.items() if value)
    if machine.wsl:
        yield "WSL"


def _build_report_sections(diagnosis: Diagnosis) -> dict[str, Sequence[str]]:
    """Return the unredacted lines of each section of a report, by title."""
    sections: dict[str, Sequence[str]] = {
        "Machine": list(_format_machine_details(diagnosis.machine)),
        "Packages": [
            f"{name}=={version}" if version else name
            for name, version in diagnosis.packages.items()
        ],
    }
    for number, finding in enumerate(diagnosis.findings, 1):
        title = f"Finding {number}: {finding.cause}"
        sections[title] = [finding.message, *_format_details(iter_finding_details(finding))]
    if diagnosis.ok:
        sections["Findings"] = [format_conclusion(diagnosis.log)]
    sections["Unexplained errors"] = [
        line
        for error in diagnosis.unexplained
        for line in (format_error_heading(error), *_format_details(iter_error_details(error)))
    ]
    sections["Kernel checks"] = [str(check) for check in diagnosis.checks]
    sections["Notes"] = diagnosis.notes
    return sections


def _redact_path(match: re.Match[str]) -> str:
    """Return only the part of the path in `match` that is the same on every machine."""
    path = match[0].replace("\\", "/")
    if _SYSTEM_PATH_PATTERN.fullmatch(path):
        return path
    if package_match := re.search(r"/((?:site|dist)-packages(?:/.*)?)$", path):
        return f"…/{package_match[1]}"
    filename = path.rpartition("/")[2]
    return f"…/{filename}" if _PUBLIC_FILENAME_PATTERN.fullmatch(filename) else "…"
