"""The description of an error in a log for which no cause was found."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from accelpick.doctor.aspects import list_passed_aspects
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.log_scanner import MAX_QUOTE_LENGTH, SignatureMatch
from accelpick.doctor.model import Finding, UnexplainedError
from accelpick.errors import replace_control_characters
from accelpick.redaction import redact_secrets

_MAX_PACKAGE_COUNT = 4


def create_unexplained_error(
    context: DiagnosticContext,
    match: SignatureMatch,
    failing_packages: Sequence[str],
    explanation: str,
    findings: Sequence[Finding],
) -> UnexplainedError:
    """Return what is known of the error `match`, whose traceback has `failing_packages`."""
    location = match.location
    package = None
    if location.frame_module == "":
        origin = "the program's own code"
    elif failing_packages:
        package = failing_packages[0]
        origin = str(context.packages.get(package, package))
    elif location.modules:
        origin = f"the module {location.modules[0]}"
    else:
        origin = None
    return UnexplainedError(
        match.line_number,
        match.groups.get("kind") or location.exception_class or match.matched_text.rstrip(":"),
        replace_control_characters(redact_secrets(match.line))[:MAX_QUOTE_LENGTH],
        package,
        origin,
        explanation,
        list(_iter_passed_checks(context, failing_packages, findings)),
    )


def _iter_passed_checks(
    context: DiagnosticContext, failing_packages: Sequence[str], findings: Sequence[Finding]
) -> Iterator[str]:
    """Yield what was examined without a fault, for the failing packages and the frameworks."""
    names = dict.fromkeys([*failing_packages, *(package.name for package in context.frameworks)])
    for name in list(names)[:_MAX_PACKAGE_COUNT]:
        if aspects := list_passed_aspects(context, name, findings):
            yield f"for {context.packages[name]}, {', '.join(item.value for item in aspects)}"
