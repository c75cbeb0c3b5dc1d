"""The conditions that compare a message with the CUDA libraries and the driver."""

from __future__ import annotations

from collections.abc import Callable

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.log_scanner import SignatureMatch
from accelpick.machine import drivers
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.cuda_libraries import (
    CudaLibrary,
    get_library_project,
    identify_cuda_library,
)


class CudaVersionConditions:
    """These conditions are about the versions of CUDA that are present."""

    def __init__(self, context: DiagnosticContext, match: SignatureMatch) -> None:
        self._context = context
        self._wheel_index = context.wheel_index
        self._match = match

    def get_predicates(self) -> dict[str, Callable[[], bool]]:
        """Return the function that evaluates each condition, by name."""
        return {
            "other-major": self._has_other_library_major,
            "driver-ptx": self._is_ptx_limit_of_driver,
            "newest-driver": self._has_newest_driver,
        }

    def _has_other_library_major(self) -> bool:
        """Return True if the machine has another major release of the missing CUDA library."""
        library = identify_cuda_library(self._wheel_index, self._match.groups.get("library", ""))
        if not library:
            return True  # The library is from a CUDA that is too old to have wheels.
        if library.library in self._wheel_index.cuda["libraries"]["own_major"]:
            versions = self._list_provided_library_majors(library)
            return bool(versions) and library.version not in versions
        majors = self._list_installed_cuda_majors()
        return bool(majors) and not majors <= library.cuda_majors

    def _get_driver_cuda_version(self) -> tuple[int, ...]:
        return drivers.get_native_cuda_version(self._context.machine, wheel_index=self._wheel_index)

    def _list_provided_library_majors(self, library: CudaLibrary) -> set[str]:
        """Return the majors of the wheels of `library` that are installed or required."""
        context = self._context
        names = {
            get_library_project(library.library, int(major), self._wheel_index)
            for major in self._wheel_index.cuda["libraries"]["wheels"]
        }
        packages = context.get_packages(filter(None, names))
        if majors := {str(package.version.major) for package in packages if package.version}:
            return majors
        return {
            specifier.version.partition(".")[0]
            for framework in context.frameworks
            for requirement in context.get_requirements(framework)
            if requirement.name in names
            for specifier in requirement.specifier
            if specifier.operator in ("==", ">=")
        }

    def _list_installed_cuda_majors(self) -> set[int]:
        """Return the CUDA majors of the libraries that are present, or else that of the driver."""
        context = self._context
        machine = context.machine
        majors = {
            package.cuda_major
            for package in context.packages.values()
            if package.cuda_major
            and (package.role == "runtime" or self._wheel_index.has_extensions(package.name))
        }
        if machine.cuda_toolkit and not majors:
            majors.add(parse_version_tuple(machine.cuda_toolkit)[0])
        if machine.nvidia_driver and not majors:
            majors.update(self._get_driver_cuda_version()[:1])
        return majors

    def _is_ptx_limit_of_driver(self) -> bool:
        """Return True if the newest PTX that the message reports is that of the driver."""
        if "ptx input" in self._match.line:  # A ptxas program names a file instead.
            return True
        driver_version = self._get_driver_cuda_version()
        supported_versions = [
            parse_version_tuple(ptx_version)
            for ptx_version, toolkit in self._wheel_index.cuda["ptx_isa"].items()
            if parse_version_tuple(toolkit) <= driver_version
        ]
        reported_version = parse_version_tuple(self._match.groups.get("ptx", "0"))
        # ptxas reports the same version if the toolkit is the driver's own.
        return reported_version == max(supported_versions, default=()) and (
            ".ptx" not in self._match.line
        )

    def _has_newest_driver(self) -> bool:
        newest_major = max(map(int, self._wheel_index.cuda["libraries"]["wheels"]))
        return self._get_driver_cuda_version() >= (newest_major,)
