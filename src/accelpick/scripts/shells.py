"""The sh or PowerShell wrapper of a script, which only finds a Python to run the program with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from accelpick.lockfile.compatibility import sort_lock_names
from accelpick.lockfile.hardware_description import describe_hardware_requirements
from accelpick.lockfile.model import Lock
from accelpick.output.shell import format_comment_lines
from accelpick.output.text import format_machines

SCRIPT_MARKER = "# Written by accelpick bootstrap."
_PYTHON_VERSION_CHECK = "import sys; sys.exit(sys.version_info < (3, 8))"
_MISSING_PYTHON_MESSAGE = "error: this script needs Python 3.8 or later on PATH, or named in PYTHON"

_POSIX_TEMPLATE = """\
#!/bin/sh
{header}
set -eu

bootstrap() {{
    exec "$python" -I - "$0" "$@" <<'ACCELPICK_PROGRAM'
{program}ACCELPICK_PROGRAM
}}

for python in "${{PYTHON:-python3}}" {python_names} python; do
    if "$python" -c '{version_check}' </dev/null 2>/dev/null; then
        bootstrap "$@"
    fi
done
echo '{missing_python_message}' >&2
exit 2
"""

_POWERSHELL_TEMPLATE = """\
{header}

$program = @'
{program}'@

# Windows PowerShell would take pip's progress, on stderr, for a failure.
$ErrorActionPreference = 'Continue'
foreach ($name in @($env:PYTHON, 'python3', {python_names}, 'python', 'py')) {{
    if (-not $name) {{ continue }}
    $python, $null = Get-Command $name -CommandType Application -ErrorAction Ignore
    if (-not $python) {{ continue }}
    & $python -c '{version_check}' 2>$null
    if ($LASTEXITCODE -ne 0) {{ continue }}
    $file = [IO.Path]::GetTempFileName()
    try {{
        [IO.File]::WriteAllText($file, $program)
        & $python -I $file $(if ($PSCommandPath) {{ $PSCommandPath }} else {{ 'bootstrap' }}) @args
    }} finally {{
        Remove-Item -LiteralPath $file
    }}
    exit $LASTEXITCODE
}}
[Console]::Error.WriteLine('{missing_python_message}')
exit 2
"""


def render_script(locks: Mapping[str, Lock], program: str, *, windows: bool) -> str:
    """Return a script that runs the Python source `program`, with a header that lists `locks`."""
    python_names = sorted({f"python{lock.machine_requirements.python}" for lock in locks.values()})
    if windows:
        template = _POWERSHELL_TEMPLATE
        python_list = ", ".join(f"'{name}'" for name in python_names)
    else:
        template = _POSIX_TEMPLATE
        python_list = " ".join(python_names)
    return template.format(
        header="\n".join([SCRIPT_MARKER, *format_comment_lines(_iter_header_lines(locks))]),
        program=program,
        python_names=python_list,
        version_check=_PYTHON_VERSION_CHECK,
        missing_python_message=_MISSING_PYTHON_MESSAGE,
    )


def _iter_header_lines(locks: Mapping[str, Lock]) -> Iterator[str]:
    yield "It installs the lock that fits this machine into ./.venv, and runs a kernel."
    tools = "a Python"
    if any(lock.conda_records for lock in locks.values()):
        tools += " and conda, mamba or micromamba"
    yield f"It needs only {tools}, and is safe to run again. --help lists its options."
    for name in sort_lock_names(locks):
        yield ""
        yield name
        for line in format_machines(locks[name].machines):
            yield f"  made for {line}"
        yield f"  needs {describe_hardware_requirements(locks[name])}"
