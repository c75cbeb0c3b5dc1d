"""The inputs of import checks that come from the wheel index."""

from __future__ import annotations

from accelpick.installation.import_checks import SIGNATURE_CAUSES, LoadFailurePatterns
from accelpick.wheel_index.model import WheelIndex
from accelpick.wheel_index.signatures import list_form_wordings, list_wordings

_MISSING_LIBRARY_FORMS = ("missing-library", "unavailable-library")
_ANY_LIBRARY_PATTERN = r"[\w.+-]{1,80}?"


def create_load_failure_patterns(wheel_index: WheelIndex) -> LoadFailurePatterns:
    """Return the patterns of `wheel_index` that classify a failed import."""
    return LoadFailurePatterns(
        signatures={cause: _list_cause_patterns(cause, wheel_index) for cause in SIGNATURE_CAUSES},
        missing_library=[
            wording["pattern"]
            for form in _MISSING_LIBRARY_FORMS
            for wording in list_form_wordings(form, _ANY_LIBRARY_PATTERN, wheel_index.signatures)
        ],
        missing_gpu=wheel_index.signatures["missing_gpu"],
        driver_libraries=[
            glob
            for library in wheel_index.libraries["library"]
            if "driver" in library
            for glob in library["files"]
        ],
    )


def _list_cause_patterns(cause: str, wheel_index: WheelIndex) -> list[str]:
    """Return the patterns of the messages that show `cause` if no other condition holds."""
    table = wheel_index.signatures
    return [
        wording["pattern"]
        for signature in table["signature"]
        if signature["causes"][-1] == cause
        for wording in list_wordings(signature, table)
    ]


def list_framework_modules(framework: str | None, wheel_index: WheelIndex) -> list[str]:
    """Return the modules that load the libraries of the project `framework`."""
    frameworks = wheel_index.flavours["source_builds"]["frameworks"]
    return [module for module, name in frameworks.items() if name == framework]
