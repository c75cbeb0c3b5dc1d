"""A build of a release, and its requirements. docs/wheel-index.md explains the keys."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, fields
from functools import cached_property
from typing import Any

from accelpick.strings import matches_glob, parse_version_tuple
from accelpick.value_classes import value_class

# The keys of a build that `check_compatibility` depends on, with their types, in the order in
# which locks store them.
COMPATIBILITY_FIELDS: Mapping[str, type] = {
    "variant": str,
    "backend": str,
    "cuda": str,
    "sass": str,
    "ptx": str,
    "gfx": str,
    "unrecorded": bool,
    "lowest": int,
    "highest": int,
    "ptx_from": int,
    "multi_gpu": bool,
    "nvcc": bool,
    "jetson": bool,
    "toolkit": str,
    "cpu": str,
    "cpu_feature": str,
    "glibc": str,
    "macos": str,
    "compiler": str,
    "ptxas": str,
    "jit": bool,
    "native_driver": bool,
    "libstdcxx": str,
    "jetpack": str,
    "kfd": bool,
}


@value_class(eq=False)
class VendorIndex:
    """A vendor's package index, and the only projects that may be downloaded from it."""

    url: str
    projects: Sequence[str]
    wheel_url: str | None = None
    is_flat: bool = False  # One page lists the files of all projects.
    has_project_pages: bool = True  # If False, each file is requested by its URL.
    aliases: Mapping[str, str] = field(default_factory=dict)
    requires_url_pin: bool = False  # Its wheels depend on URLs, so uv takes them only by URL.
    # If all its projects were compiled together, the build that they share.
    bundle: Build | None = None
    # Patterns for the packages of a vendor's SDK, which PyPI does not have.
    sdk_projects: Sequence[str] = ()
    sdk_major: int = 0  # It is where the vendor publishes this major version of the SDK.
    # Projects on PyPI that it serves only to a wheel that pins their local version.
    pinned_projects: Sequence[str] = ()

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> VendorIndex:
        """Create an instance from an `[indexes.NAME]` table of a family file."""
        return cls(
            url=values["url"],
            projects=values["projects"],
            wheel_url=values.get("wheel_url"),
            is_flat=values.get("flat", False),
            has_project_pages=values.get("listed", True),
            aliases=values.get("aliases", {}),
            requires_url_pin=values.get("by_url", False),
            bundle=values.get("bundle") or None,
            sdk_projects=values.get("sdk", ()),
            sdk_major=values.get("sdk_major", 0),
            pinned_projects=values.get("pinned", ()),
        )

    def serves_project(self, name: str) -> bool:
        """Return True if `name` matches one of `projects`, which may be globs."""
        return any(matches_glob(name, pattern) for pattern in self.projects)

    def serves_sdk_project(self, name: str) -> bool:
        """Return True if `name` is one of its `sdk_projects`."""
        return any(matches_glob(name, pattern) for pattern in self.sdk_projects)

    def get_project_url(self, project: str) -> str:
        """Return the URL of the page that lists the files of `project`."""
        return self.url if self.is_flat else f"{self.url}{project}/"


def _define_field[T](key: str, default: T) -> T:
    """Define a field of `Build` that family files and locks store under `key`."""
    return field(default=default, metadata={"key": key})


@value_class(eq=False)
class Build:
    """One way to obtain a release, with its requirements on the machine and on other packages.

    A field's key in family files and locks is its name, unless `_define_field` gives another.
    """

    variant: str | None = None
    backend: str | None = None
    evidence: str = "inferred"
    confirmed: bool = True
    # Its requirements are unknown until its wheel is scanned.
    is_unscanned: bool = _define_field("unread", False)
    note: str | None = None

    # How it is obtained.
    index: VendorIndex | None = None
    has_local_version: bool = _define_field("labelled", True)
    local_version_in_filename: bool = _define_field("label_in_filename", False)
    tag: str | None = None
    python_versions: str = _define_field("pythons", "")
    extras: Sequence[str] = ()
    allows_sdist: bool = _define_field("sdist", False)
    # For a source build, the file that the sdist must contain.
    source_build_file: str | None = _define_field("compile", None)
    env: Mapping[str, str] = field(default_factory=dict)
    # The source build has this target even without `env`.
    is_default_target: bool = _define_field("by_default", False)
    # It is selected only if the user names it.
    is_opt_in: bool = _define_field("by_request", False)
    # One wheel contains this build and the other builds of the release.
    is_shared_wheel: bool = _define_field("shared", False)

    # Extras that select it if the user gives them, and that are not installed.
    selector_extras: Sequence[str] = _define_field("selected_by", ())
    # It is selected only if no release has another compatible build.
    is_last_resort: bool = _define_field("last_resort", False)

    # It requires the ROCm runtime as wheels.
    uses_sdk_wheels: bool = _define_field("sdk", False)
    # The targets that have a device wheel, and those whose wheel the publisher has not tested.
    device_targets: str = _define_field("devices", "")
    untested_targets: str = _define_field("untested", "")
    # The extra, or else the requirements, that install the device wheels of the target {target}.
    device_extra: str | None = None
    device_requirements: Sequence[str] = _define_field("device_requires", ())
    # By pattern over targets, the names of those device wheels.
    device_dependencies: Mapping[str, Sequence[str]] = field(
        default_factory=dict, metadata={"key": "device_brings"}
    )

    # Its requirements on the machine.
    cuda: str | None = None
    rocm: str | None = None
    sass: str = ""
    ptx: str = ""
    gfx: str = ""
    has_unknown_targets: bool = _define_field("unrecorded", False)
    min_capability: int | None = _define_field("lowest", None)
    max_capability: int | None = _define_field("highest", None)
    # From this compute capability, it needs kernels that it has only as PTX, whatever `sass` has.
    ptx_only_capability: int | None = _define_field("ptx_from", None)
    # The range of compute capabilities applies only to a machine with several GPUs.
    multi_gpu_only: bool = _define_field("multi_gpu", False)
    toolkit: str | None = None
    # The system's CUDA toolkit compiles it.
    requires_nvcc: bool = _define_field("nvcc", False)
    # It also runs on the JetPacks of its CUDA major.
    supports_jetson: bool = _define_field("jetson", False)
    # It links the libraries of this JetPack, or of a later one of the same major.
    jetpack: str | None = None
    # It bundles a ROCm runtime that reaches a GPU only through /dev/kfd, which WSL does not have.
    requires_kfd: bool = _define_field("kfd", False)
    cpu: str | None = None
    cpu_feature: str | None = None
    glibc: str | None = None
    macos: str | None = None
    libstdcxx: str | None = None  # The newest GLIBCXX symbol version that it uses: "3.4.30".
    # The driver compiles the PTX that `compiler` writes, so it must be at least as new.
    requires_driver_jit: bool = _define_field("jit", False)
    # The driver must be as new as `cuda`: an older one of the same major does not suffice.
    requires_native_driver: bool = _define_field("native_driver", False)

    # Its requirements on other packages.
    compiler: str | None = None
    ptxas: str | None = None  # The CUDA version of `compiler`, once a lock has pinned it.
    compatible_variants: str | None = _define_field("pairs", None)
    abi: str | None = None
    requires: Sequence[str] = ()
    cuda_library_requirements: Sequence[str] = _define_field("loads", ())
    expected_requirements: Sequence[str] = _define_field("expects", ())
    # The file names of the shared libraries that it loads and does not contain.
    shared_libraries: Sequence[str] = _define_field("libraries", ())
    # The package that replaces its code on a CPU that cannot run it.
    cpu_fallback_requirement: str | None = _define_field("fallback", None)
    vendor_dependencies: Sequence[str] = _define_field("brings", ())

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Build:
        """Create a build from `values`, which has the keys of family files and locks."""
        return cls(**{_FIELD_NAME_BY_KEY[key]: value for key, value in values.items()})

    def to_dict(self) -> dict[str, Any]:
        """Return the value of every field by its key. This is the inverse of `from_dict`."""
        return {key: getattr(self, name) for key, name in _FIELD_NAME_BY_KEY.items()}

    @cached_property
    def machine_requirements(self) -> tuple[tuple[str, Any], ...]:
        """The non-empty `COMPATIBILITY_FIELDS`. Builds with equal ones run on the same machines."""
        return tuple(
            (key, value)
            for key in COMPATIBILITY_FIELDS
            if (value := getattr(self, _FIELD_NAME_BY_KEY[key]))
        )

    @property
    def cuda_major(self) -> int | None:
        """The major version of the CUDA toolkit that compiled it."""
        return parse_version_tuple(self.cuda)[0] if self.cuda else None

    @property
    def local_version(self) -> str | None:
        """The variant, normalized as the local part of a version."""
        if not self.variant:
            return self.variant
        return self.variant.replace("_", ".").replace("-", ".").lower()


_FIELD_NAME_BY_KEY = {item.metadata.get("key", item.name): item.name for item in fields(Build)}
