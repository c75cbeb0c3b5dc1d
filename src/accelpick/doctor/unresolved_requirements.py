"""The diagnosis of a log in which pip found no distribution for a requirement."""

from __future__ import annotations

import re

from packaging.utils import canonicalize_name

from accelpick.compatibility import messages
from accelpick.compatibility.check import check_gpu_presence
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.fixes import try_resolve_offline
from accelpick.doctor.model import Finding, Repair
from accelpick.doctor.package_list_parser import parse_requirement_name
from accelpick.errors import AccelpickError

_UNAVAILABLE_CAUSE = "unavailable"
# The causes of resolver errors that are reported as `_UNAVAILABLE_CAUSE`.
_UNAVAILABLE_BUILD_CAUSES = ("conflict", "bad-input", "no-record")


def diagnose_unresolved_requirement(
    context: DiagnosticContext, requirement: str, evidence: str
) -> Finding | None:
    """Return why pip found no build for `requirement`, which pip does not report."""
    name = canonicalize_name(parse_requirement_name(requirement))
    if not context.has_family(name):
        return None
    result = try_resolve_offline(context, [requirement])
    if not isinstance(result, AccelpickError):
        message = f"{requirement} exists, but not on the index that pip looked at"
        return Finding(
            _UNAVAILABLE_CAUSE, message, [evidence], [name], repair=Repair([requirement])
        )
    missing_gpu = check_gpu_presence("cuda", context.machine)
    if "+cu" in requirement and missing_gpu:
        cause = messages.get_incompatibility_cause(missing_gpu)
        message = f"{requirement} {messages.format_incompatibility(missing_gpu, context.machine)}"
    else:
        cause = _UNAVAILABLE_CAUSE if result.cause in _UNAVAILABLE_BUILD_CAUSES else result.cause
        message = ": ".join(result.message.splitlines()[:2]).rstrip(".")
    repair = None
    without_local_version = re.sub(r"\+[^,]*", "", requirement)
    for alternative in (without_local_version, name):
        if not isinstance(try_resolve_offline(context, [alternative]), AccelpickError):
            repair = Repair([alternative])
            break
    return Finding(
        cause, message, [evidence], [name], repair=repair, observed=cause != _UNAVAILABLE_CAUSE
    )
