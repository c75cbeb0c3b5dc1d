"""This module excludes a release that runs only because it lacks what its successors have."""

from __future__ import annotations

from packaging.version import Version

from accelpick.compatibility.check import IncompatibilityKind
from accelpick.models.usage import Usage
from accelpick.resolution.model import Candidate
from accelpick.resolution.scan_evaluation import ScanEvaluator
from accelpick.wheel_index import rules
from accelpick.wheel_index.model import WheelIndex


class SuccessorTracker:
    """This class compares each candidate of one project with the newer ones before it."""

    def __init__(self, scan_evaluator: ScanEvaluator, wheel_index: WheelIndex) -> None:
        self._scan_evaluator = scan_evaluator
        self._wheel_index = wheel_index
        # The newest version so far with each property.
        self._gpu_code_version: Version | None = None
        self._framework_version: Version | None = None
        self._incompatible_version: Version | None = None
        self._outdated_version: Version | None = None

    def add_candidate(self, candidate: Candidate) -> None:
        """Record `candidate`, which has been evaluated, whether or not it is compatible."""
        if not self._wheel_index.is_scanned_project(candidate.name):
            return
        version = candidate.version
        if self._has_essential_gpu_code(candidate):
            self._gpu_code_version = max(self._gpu_code_version or version, version)
        project = self._wheel_index.projects.get(candidate.name)
        is_optional = project and project.gpu_requirement == "optional"
        if candidate.scan and candidate.scan.framework and not is_optional:
            self._framework_version = max(self._framework_version or version, version)
        for incompatibility in candidate.compatibility.incompatibilities:
            if incompatibility.concerns_gpu:
                self._incompatible_version = max(self._incompatible_version or version, version)
            if incompatibility.kind is IncompatibilityKind.OLDER_GPU:
                self._outdated_version = max(self._outdated_version or version, version)

    def is_regression(self, candidate: Candidate) -> bool:
        """Return True if `candidate` lacks the GPU code or the extension of a newer release."""
        if _is_older(candidate, self._incompatible_version):
            project = self._wheel_index.projects.get(candidate.name)
            if project and rules.is_older_than_rules(project, candidate.version):
                return True
        needs_gpu_code = _is_older(candidate, self._gpu_code_version)
        needs_framework = _is_older(candidate, self._framework_version)
        # The scan of a vendor's wheel is only an estimate until its index has been queried.
        if not (needs_gpu_code or needs_framework) or candidate.is_unconfirmed:
            return False
        scan = candidate.scan
        if not scan:
            # If a release predates the GPU, the older ones are not worth a scan.
            is_outdated = _is_older(candidate, self._outdated_version)
            return is_outdated or not self._scan_evaluator.is_scannable(candidate)
        return (needs_gpu_code and not scan.gpu_code) or (needs_framework and not scan.framework)

    def _has_essential_gpu_code(self, candidate: Candidate) -> bool:
        if not (candidate.scan and candidate.scan.gpu_code):
            return False
        project = self._wheel_index.projects.get(candidate.name)
        if project and project.gpu_requirement in ("auxiliary", "optional"):
            return False
        return candidate.usage is Usage.GPU_REQUIRED


def _is_older(candidate: Candidate, version: Version | None) -> bool:
    return version is not None and candidate.version < version
