"""A package that `doctor` examines."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from accelpick.environment.distributions import InstalledDistribution
from accelpick.models.build import Build
from accelpick.urls import get_local_path
from accelpick.wheel_index.model import Project, WheelIndex

_SHARED_LIBRARY_SUFFIX = re.compile(r"\.so(\.\d+)*$")


@dataclass(frozen=True)
class DiagnosedPackage:
    """An installed or listed package, with its build if that can be determined."""

    name: str
    version: Version | None
    wheel_index: WheelIndex
    build: Build | None = None
    distribution: InstalledDistribution | None = None  # None for a package from a list.
    is_conda_package: bool = False
    is_build_unconfirmed: bool = False  # The actual build may differ from `build`.
    is_direct_reference: bool = False  # It is from a URL, a directory or a VCS.

    @property
    def project(self) -> Project | None:
        return self.wheel_index.get_project(self.name) or self.wheel_index.projects.get(self.name)

    @property
    def may_be_private(self) -> bool:
        """This is True if a project of the same name on an index may be unrelated."""
        return self.is_direct_reference and not self.project

    @property
    def family_lead(self) -> str | None:
        return self.project.family_lead if self.project else None

    @property
    def role(self) -> str | None:
        return self.project.role if self.project else None

    @property
    def is_framework(self) -> bool:
        return self.role in ("framework", "name")

    @property
    def backend(self) -> str | None:
        return self.build.backend if self.build else None

    @property
    def cuda_major(self) -> int | None:
        if self.build and self.build.cuda_major:
            return self.build.cuda_major
        return self.wheel_index.infer_cuda_major(self.name)

    @property
    def may_use_cuda(self) -> bool:
        """This is True if the build is for CUDA, or is unknown."""
        return not self.build or self.build.backend == "cuda"

    @property
    def has_known_targets(self) -> bool:
        """This is True if the GPU architectures that the build has code for are known."""
        return bool(self.build and (self.build.sass or self.build.gfx))

    @cached_property
    def record_paths(self) -> list[str]:
        """These are the paths of the package's files, as its RECORD lists them."""
        if not self.distribution:
            return []
        return [row[0] for row in self.distribution.iter_record_rows() if row]

    @cached_property
    def shared_libraries(self) -> list[Path]:
        """These are the paths of the package's ELF libraries, including its extension modules."""
        if not self.distribution:
            return []
        site_directory = self.distribution.metadata_path.parent
        paths = [
            site_directory / path
            for path in self.record_paths
            if ".so" in path and _SHARED_LIBRARY_SUFFIX.search(path)
        ]
        return paths or _list_unrecorded_libraries(self.distribution, bool(self.record_paths))

    def __str__(self) -> str:
        text = f"{self.name} {self.version}" if self.version else self.name
        variant = self.build.variant if self.build else None
        if not variant or variant in self.wheel_index.signatures["unsaid_variants"]:
            return text
        if self.version and self.version.local:
            return text
        return f"{text} ({variant})"


def _list_unrecorded_libraries(distribution: InstalledDistribution, has_record: bool) -> list[Path]:
    """Return the libraries of an editable `distribution`, or of one that has no RECORD."""
    roots = [] if has_record else [distribution.metadata_path.parent]
    direct_url = distribution.direct_url
    directory_info = direct_url.get("dir_info")
    if isinstance(directory_info, dict) and directory_info.get("editable"):
        if project_directory := get_local_path(str(direct_url.get("url"))):
            roots += [project_directory, project_directory / "src"]
    if not roots:
        return []
    try:
        modules = (distribution.metadata_path / "top_level.txt").read_text("utf-8").split()
    except OSError, ValueError:
        modules = [distribution.name.replace("-", "_")]
    return [
        path
        for root in roots
        for module in filter(str.isidentifier, modules)
        for path in sorted([*root.glob(f"{module}.*so"), *(root / module).rglob("*.so*")])
        if _SHARED_LIBRARY_SUFFIX.search(path.name)
    ]
