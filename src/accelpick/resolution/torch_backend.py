"""This module applies uv's `torch-backend`, which names a variant of torch, such as cu126."""

from __future__ import annotations

from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.resolution.backend_selection import BackendSelector
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.model import Candidate
from accelpick.wheel_index import rules

_KEY = "torch-backend"
_FAMILY_LEAD = "torch"


def _get_variant(context: ResolutionContext) -> str | None:
    """Return the variant to select. On macOS, every index of torch's has the same wheels."""
    variant = context.options.sources.torch_backend
    return None if variant == "auto" or context.machine.os == "macos" else variant


def _find_backend(variant: str, context: ResolutionContext) -> str | None:
    project = context.wheel_index.projects[_FAMILY_LEAD]
    backends = (
        build.backend
        for release in reversed(rules.list_known_versions(project))
        for build in rules.get_release_builds(project, release, context.machine.platform)
        if build.variant == variant
    )
    return next(backends, None)


def apply_torch_backend(context: ResolutionContext, selector: BackendSelector) -> None:
    """Give torch the backend of the setting, unless a flag or its installed build decides that."""
    variant = _get_variant(context)
    if not variant or selector.is_forced(_FAMILY_LEAD):
        return
    backend = None
    is_installed = _FAMILY_LEAD in context.environment.packages
    if is_installed and _FAMILY_LEAD not in context.request.upgrade_names:
        build = context.environment.get_installed_build(_FAMILY_LEAD)
        backend = build.backend if build else None  # uv too keeps the installed build.
    selector.configure_variant(_FAMILY_LEAD, variant, backend or _find_backend(variant, context))


def check_torch_backend(
    candidate: Candidate, context: ResolutionContext, selector: BackendSelector
) -> list[Incompatibility]:
    """Return why the setting excludes `candidate`, if it does."""
    variant = selector.configured_variants.get(candidate.name)
    if (
        not variant
        or candidate.installed
        or variant in (candidate.build.variant, candidate.backend)
    ):
        return []
    origin = context.options.sources.describe_setting(_KEY)
    reason = f"is not the {variant} build, which {origin} selects"
    return [Incompatibility(IncompatibilityKind.WHEEL, reason)]
