"""The command that compiles an extension without build rules against the installed framework."""

from __future__ import annotations

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.package import DiagnosedPackage
from accelpick.doctor.repairs.resolver import RepairResolver
from accelpick.models.release import strip_local_version
from accelpick.output.commands import iter_source_flags
from accelpick.output.shell import format_command_line
from accelpick.redaction import redact_for_command
from accelpick.urls import get_local_path

_PIP_FLAGS = ("--force-reinstall", "--no-deps", "--no-build-isolation", "--no-cache-dir")
_UV_FLAGS = ("--reinstall", "--no-deps", "--no-build-isolation", "--no-cache")


def find_rebuild_command(
    context: DiagnosticContext, package: DiagnosedPackage, resolver: RepairResolver
) -> str | None:
    """Return the command that compiles `package` again, or None if it has no available source."""
    source_arguments = _list_source_arguments(context, package, resolver)
    if not source_arguments:
        return None
    python = context.interpreter.executable if context.interpreter else "python"
    if context.interpreter and "pip" not in context.packages:
        arguments = ["uv", "pip", "install", "--python", python, *_UV_FLAGS]
    else:
        arguments = [python, "-m", "pip", "install", *_PIP_FLAGS]
    is_windows = context.machine.os == "windows"
    return format_command_line([*arguments, *source_arguments], {}, windows=is_windows)


def _list_source_arguments(
    context: DiagnosticContext, package: DiagnosedPackage, resolver: RepairResolver
) -> list[str]:
    """Return the arguments that select the source from which `package` was, or can be, built."""
    origin = package.distribution.direct_url if package.distribution else {}
    url = str(origin.get("url", ""))
    if isinstance(vcs_info := origin.get("vcs_info"), dict):
        url = f"{vcs_info.get('vcs')}+{url}@{vcs_info.get('commit_id')}"
        if subdirectory := origin.get("subdirectory"):
            url += f"#subdirectory={subdirectory}"
        return [f"{package.name} @ {redact_for_command(url)}"]
    if isinstance(directory_info := origin.get("dir_info"), dict):
        directory = get_local_path(url)
        if not (directory and directory.is_dir()):
            return []
        return ["-e", str(directory)] if directory_info.get("editable") else [str(directory)]
    if not package.version or package.may_be_private:
        return []
    release = strip_local_version(package.version)
    if not resolver.has_sdist(package.name, release):
        return []
    source_flags = iter_source_flags(context.options.sources, redact_url=redact_for_command)
    return ["--no-binary", package.name, f"{package.name}=={release}", *source_flags]
