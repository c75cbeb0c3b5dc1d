"""The packages and findings that a message in a log is about."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

from packaging.utils import canonicalize_name

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.failing_packages import PackageFinder
from accelpick.doctor.log_scanner import SignatureMatch
from accelpick.doctor.model import EXTENSION_MISMATCH_CAUSE, Finding
from accelpick.wheel_index.cuda_libraries import CudaLibrary, identify_cuda_library

# The loader reports these for one binary, which can be in any package.
_BINARY_CAUSES = ("old-glibc", "old-libstdcxx", "old-macos", "missing-library", "files-missing")


class MessageAttribution:
    """This class relates `match`, whose traceback has `failing_packages`, to `context`.

    The message is from the kernel check of `checked_package`, or else from the user's log.
    """

    def __init__(
        self,
        context: DiagnosticContext,
        match: SignatureMatch,
        failing_packages: Sequence[str],
        checked_package: str | None,
    ) -> None:
        self._context = context
        self._match = match
        self._checked_package = checked_package
        self._failing_packages = list(failing_packages)
        if checked_package and checked_package not in failing_packages:
            self._failing_packages.append(checked_package)

    @cached_property
    def frameworks(self) -> list[str]:
        """These are the frameworks that the message can be about. The most probable is first."""
        return self._find_frameworks([self._checked_package, *self._failing_packages])

    @property
    def libraries(self) -> Sequence[str]:
        """These are the file names of the libraries that the message reports as absent or old."""
        if "library" in self._match.groups:
            return [self._match.groups["library"]]
        return self._match.signature.get("libraries", ())

    def describe_failing_package(self) -> str | None:
        """Return the package that was checked, or else the one whose binary the message names."""
        if self._checked_package:
            return str(self._context.packages[self._checked_package])
        if not ("forms" in self._match.signature and self._failing_packages):
            return None
        if "module" in self._match.groups and len(self._failing_packages) == 1:
            return None
        name = self._failing_packages[0]
        return str(self._context.packages.get(name, name))

    def can_concern(self, finding: Finding) -> bool:
        """Return False if `finding` is only about other libraries or packages than the message."""
        context = self._context
        if finding.libraries and "library" in self._match.groups and not finding.inferred:
            return self._match.groups["library"] in finding.libraries
        if set(finding.packages[:1]).intersection(self._failing_packages):
            return True
        packages = context.get_packages(finding.packages)
        if packages and not packages[0].project and self._match.location.modules:
            return False
        names = [package.name for package in packages if package.family_lead]
        if not names:
            return True
        if not self.frameworks:
            # A fallback is too general to confirm a finding about a package that did not fail.
            return not (self._match.fallback_level and self._match.location.modules)
        return bool(self._get_related_leads(names) & self._get_related_leads(self.frameworks))

    def list_affected_packages(self, cause: str) -> list[str]:
        """Return the packages that the message implicates, as the only evidence of `cause`."""
        context = self._context
        match = self._match
        named_frameworks = self._find_frameworks([self._checked_package])
        if cause == EXTENSION_MISMATCH_CAUSE:
            # An extension in the wheel index precedes the nearest package in the traceback.
            named_packages = PackageFinder(context).list_named_packages(match.line)
            names = [*named_frameworks, *self._failing_packages, *named_packages]
            return self._find_extension_and_frameworks(names)
        if cause == "numpy-abi":
            extensions = [name for name in self._failing_packages if name != "numpy"]
            return [*extensions[:1], "numpy"]
        if library := identify_cuda_library(context.wheel_index, match.groups.get("library", "")):
            return self._find_library_users(library)[:1]
        if cause in _BINARY_CAUSES and self._failing_packages:
            return self._failing_packages[:1]
        if named_frameworks:
            return named_frameworks[:1]
        if match.signature.get("packages") or "package" in match.groups:
            return []
        candidates = self.frameworks
        if not match.location.modules and not candidates:
            candidates = context.cuda_framework_names
        if context.wheel_index.signatures["cause"][cause].get("inferred") == "libraries":
            return (self._failing_packages or candidates)[:1]
        if not match.location.modules and cause in (*_BINARY_CAUSES, "cpu-isa"):
            return []
        return self._list_unverified_packages([*self._failing_packages[:1], *candidates])[:1]

    def _list_unverified_packages(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that the targets of their builds do not rule out."""
        # Every traceback has a framework, so that does not implicate one whose targets are known.
        packages = self._context.get_packages(names)
        cleared_names = {package.name for package in packages if package.has_known_targets}
        return [
            package.name
            for package in packages
            if package.name not in cleared_names
            and (package.name in self._failing_packages or package.family_lead not in cleared_names)
        ]

    def _find_library_users(self, library: CudaLibrary) -> list[str]:
        """Return the packages that can be the one that loads `library`, the likeliest first."""
        context = self._context
        users = [
            name
            for name, package in context.scanned_packages.items()
            for filename in package.build.shared_libraries
            if identify_cuda_library(context.wheel_index, filename) == library
        ]
        if self._failing_packages:
            failing_users = [name for name in self._failing_packages if name in users]
            return [*failing_users, *self._failing_packages]
        # A framework that has wheels of its own libraries does not ask for another major of one.
        frameworks = [
            package.name
            for package in context.get_packages(context.cuda_framework_names)
            if not context.wheel_index.has_extensions(package.name)
            and package.cuda_major in (None, *library.cuda_majors)
        ]
        return [*users, *frameworks]

    def _get_related_leads(self, names: Iterable[str]) -> set[str]:
        """Return the family leads of `names`, and the frameworks that they extend."""
        leads = set()
        for name in names:
            project = self._context.wheel_index.projects.get(name)
            leads.add(project.family_lead if project and project.family_lead else name)
            if project and project.extended_framework:
                leads.add(project.extended_framework)
        return leads

    def _find_frameworks(self, extra_names: Sequence[str | None]) -> list[str]:
        """Return the frameworks that the message or `extra_names` refer to."""
        context = self._context
        match = self._match
        references = [match.groups.get("package"), *match.signature.get("packages", ())]
        names: list[str] = [canonicalize_name(name) for name in [*references, *extra_names] if name]
        frameworks = [
            package.name for name in names for package in context.frameworks if package.name == name
        ]
        for name in names:
            frameworks += [
                package.name for package in context.frameworks if package.family_lead == name
            ]
        if frameworks or context.interpreter:
            return list(dict.fromkeys(frameworks))
        # The package list in a bug report may be partial.
        return [name for name in names if context.has_family(name)][:1]

    def _find_extension_and_frameworks(self, names: Sequence[str]) -> list[str]:
        """Return the first of `names` that can be an extension, then the extensible frameworks."""
        context = self._context
        wheel_index = context.wheel_index
        frameworks = [
            package.name
            for package in context.frameworks
            if wheel_index.has_extensions(package.name)
        ]
        for name in names:
            if name in context.packages and not (
                wheel_index.has_extensions(name) or wheel_index.is_variant_dependency(name)
            ):
                return [name, *frameworks]
        return []
