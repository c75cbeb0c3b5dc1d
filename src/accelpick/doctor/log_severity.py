"""Whether a line of a log reports an error, a warning, or no failure at all."""

from __future__ import annotations

import re
from enum import IntEnum

from accelpick.doctor.error_location import EXCEPTION_PATTERN, TRACEBACK_HEADER

# Python, IPython, rich and pytest print the source code around a frame.
_SOURCE_LINE_PATTERN = re.compile(
    r"(?:^|\s)raise [\w.]+\(|(?:^|\s\s)(?:assert |except [\w.(])"
    r"""|^-+> *\d+ |^ +\d+ {5}|│ +(?:❱ +)?\d+ │|^ {8,}f?"[^"]*",?$"""
)
_TEST_RESULT_PATTERN = re.compile(r"(?:^|\s)(?:PASSED|SKIPPED|XFAIL)(?: [(\[]| +\[|$)")
_LEVEL = r"""(?:(?<![\w=/.-]){upper}\b|\[{lower}\]|level\w*"?[=:] ?"?(?i:{lower}))"""
_DEBUG_PATTERN = re.compile(_LEVEL.format(upper="DEBUG", lower="debug"))
_INFO_PATTERN = re.compile(_LEVEL.format(upper="INFO", lower="info") + r"|\bI\d{4} |: I ")
_WARNING_PATTERN = re.compile(
    _LEVEL.format(upper="WARN(?:ING)?", lower="warn(?:ing)?")
    + r"|(?i:warn(?:ing)?[:!(\]])|\bW\d{4} |: W |\[W\d*\b"
)
_ERROR_PATTERN = re.compile(r"\b(?:ERROR|FATAL|[Ee]rror:|Segmentation fault|core dumped|Killed)")
_RETRY_PATTERN = re.compile(r"(?i)[,;.] (?:retrying|trying|skipping)\b")
_ALTERNATIVE_PATTERN = re.compile(r"(?i)[,;.] (?:using|building|trying|skipping|falling back)\b")
_FAILURE_PATTERN = re.compile(r"(?i)failed|could not|unable to")


class Severity(IntEnum):
    """How much a line says about the failure of a program."""

    NONE = 0  # It is source code, a test that did not fail, or a record of a handled failure.
    WARNING = 1
    ERROR = 2


def classify_severity(preceding_text: str, line: str, message: str, next_line: str) -> Severity:
    """Return the severity of `message`, which is a part of `line`. No argument is normalized."""
    has_exception = bool(EXCEPTION_PATTERN.search(line))
    if _TEST_RESULT_PATTERN.search(line):
        return Severity.NONE
    if _SOURCE_LINE_PATTERN.search(line) and not has_exception:
        return Severity.NONE
    if _is_handled_exception(preceding_text, line, next_line):
        return Severity.NONE
    if has_exception and _ends_with_frame(preceding_text):
        return Severity.ERROR  # A logger may put its own level before each line of a traceback.
    prefix = line.partition(message.partition(" ")[0])[0]
    if _WARNING_PATTERN.search(prefix):
        return Severity.WARNING
    has_error = has_exception or _ERROR_PATTERN.search(line)
    if _DEBUG_PATTERN.search(prefix):
        return Severity.WARNING if has_error else Severity.NONE
    if has_error:
        return Severity.ERROR
    if _INFO_PATTERN.search(prefix):
        return Severity.NONE if _ALTERNATIVE_PATTERN.search(line) else Severity.WARNING
    return Severity.WARNING if _RETRY_PATTERN.search(line) else Severity.ERROR


def _ends_with_frame(text: str) -> bool:
    """Return True if the last lines of `text` are a frame, with its source line and its carets."""
    return any('File "' in line for line in text.rstrip().rsplit("\n", 3)[-3:])


def _is_handled_exception(preceding_text: str, line: str, next_line: str) -> bool:
    """Return True if `line` continues a DEBUG or INFO record of a failure, and another follows."""
    is_continued = re.match(r"[\w.]+(?:Error|Exception)[:(]", line) and _is_verbose_record(
        next_line
    )
    # A header needs no later record, because the traceback's last line is classified on its own.
    if not (is_continued or line.startswith(TRACEBACK_HEADER)):
        return False
    if _ends_with_frame(preceding_text):
        preceding_text = preceding_text.rpartition(TRACEBACK_HEADER)[0]
    record = preceding_text.rstrip().rpartition("\n")[2]
    return _is_verbose_record(record) and bool(_FAILURE_PATTERN.search(record))


def _is_verbose_record(line: str) -> bool:
    return bool(_DEBUG_PATTERN.search(line) or _INFO_PATTERN.search(line))
