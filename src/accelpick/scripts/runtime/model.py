"""The data that a script contains, and its conversion to and from Python literals.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from accelpick.installation.import_checks import LoadFailurePatterns
from accelpick.installation.loader_files import LoaderHook
from accelpick.scripts.runtime.decision_tree import Node, deserialize_tree, serialize_tree
from accelpick.scripts.runtime.pip_step import PipStep


@dataclass(frozen=True)
class PipWheel:
    """A wheel of pip, for a Python that has no recent one."""

    filename: str
    url: str
    sha256: str

    def to_data(self) -> dict[str, Any]:
        return {"filename": self.filename, "url": self.url, "sha256": self.sha256}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> PipWheel:
        return cls(data["filename"], data["url"], data["sha256"])


@dataclass(frozen=True)
class KernelCheck:
    """The code that verifies one installed framework."""

    title: str
    backend: str | None
    vendor: str | None  # Without a GPU of this vendor, the check runs on the CPU.
    code: str

    def to_data(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "backend": self.backend,
            "vendor": self.vendor,
            "code": self.code,
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> KernelCheck:
        return cls(data["title"], data["backend"], data["vendor"], data["code"])


@dataclass(frozen=True)
class ImportCheck:
    """An installed package that has no kernel check, and is verified by importing it."""

    title: str
    name: str
    vendor: str | None  # Without a GPU of this vendor, the import may fail for lack of a driver.
    modules: Sequence[str]  # If this is empty, the package's files determine them.
    prerequisites: Sequence[str]


@dataclass(frozen=True)
class GuardRules:
    """The facts with which a script finds the packages that a lock would break."""

    cuda_name_patterns: Sequence[str]
    component_names: Sequence[str]  # Their extras only group libraries that others require.
    linked_frameworks: Mapping[str, str]  # The framework that each known package is built against.
    library_patterns: Mapping[str, str]  # These match the names of each framework's libraries.
    generic_names: Sequence[str]  # A substitute satisfies a requirement on one of these.
    replaceable_names: Sequence[str]  # pip may replace these even if conda installed them.


@dataclass(frozen=True)
class ScriptLock:
    """A lock, with everything precomputed that would need the wheel index."""

    name: str
    platform: str
    python: str
    pip_steps: Sequence[PipStep]
    digest: str  # Of the requirements and the build variables.
    conda_lines: Sequence[str]  # As in an explicit file.
    conda_toolkit_names: Sequence[str]  # Any of these in a prefix indicates a CUDA build.
    activation_variables: Mapping[str, str]
    pip_package_names: Sequence[str | None]
    versions: Mapping[str, str]
    # The packages whose version does not identify their build, so that pip would accept any build.
    ambiguous_build_names: Sequence[str]
    has_local_directories: bool
    conflict_patterns: Sequence[str]  # The packages to remove, unless the lock contains them.
    # A library that matches a pattern of both lists shares no file with the lock's libraries.
    side_by_side_library_patterns: Sequence[str]
    side_by_side_major_patterns: Sequence[str]
    pip_wheel: PipWheel | None
    loader_hooks: Sequence[LoaderHook]
    framework_names: Sequence[str]
    kernel_checks: Sequence[KernelCheck]
    import_checks: Sequence[ImportCheck]
    excluded_gpu_kinds: Sequence[str]
    gpu_vendors: Sequence[str]
    host_trees: Sequence[Node]  # One for each field other than the GPU that can exclude the lock.
    gpu_tree: Node
    is_only_gpu_lock: bool  # A login node that selects it installs what its GPU nodes would.

    @property
    def is_conda(self) -> bool:
        return bool(self.conda_lines)

    @property
    def uses_pip(self) -> bool:
        """Return True unless this is a conda lock without pip packages."""
        return bool(self.pip_package_names) or not self.is_conda

    def to_data(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "platform": self.platform,
            "python": self.python,
            "pip_steps": [step._asdict() for step in self.pip_steps],
            "digest": self.digest,
            "conda": list(self.conda_lines),
            "toolkits": list(self.conda_toolkit_names),
            "variables": dict(self.activation_variables),
            "names": list(self.pip_package_names),
            "versions": dict(self.versions),
            "ambiguous_builds": list(self.ambiguous_build_names),
            "has_directories": self.has_local_directories,
            "conflicts": list(self.conflict_patterns),
            "side_by_side_libraries": list(self.side_by_side_library_patterns),
            "side_by_side_majors": list(self.side_by_side_major_patterns),
            "pip": self.pip_wheel.to_data() if self.pip_wheel else None,
            "loader_hooks": [hook.to_data() for hook in self.loader_hooks],
            "frameworks": list(self.framework_names),
            "checks": [check.to_data() for check in self.kernel_checks],
            "imports": [asdict(check) for check in self.import_checks],
            "left_out": list(self.excluded_gpu_kinds),
            "vendors": list(self.gpu_vendors),
            "host": [serialize_tree(tree) for tree in self.host_trees],
            "gpu": serialize_tree(self.gpu_tree),
            "only_gpu_lock": self.is_only_gpu_lock,
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> ScriptLock:
        return cls(
            name=data["name"],
            platform=data["platform"],
            python=data["python"],
            pip_steps=[PipStep(**step) for step in data["pip_steps"]],
            digest=data["digest"],
            conda_lines=data["conda"],
            conda_toolkit_names=data["toolkits"],
            activation_variables=data["variables"],
            pip_package_names=data["names"],
            versions=data["versions"],
            ambiguous_build_names=data["ambiguous_builds"],
            has_local_directories=data["has_directories"],
            conflict_patterns=data["conflicts"],
            side_by_side_library_patterns=data["side_by_side_libraries"],
            side_by_side_major_patterns=data["side_by_side_majors"],
            pip_wheel=PipWheel.from_data(data["pip"]) if data["pip"] else None,
            loader_hooks=[LoaderHook.from_data(hook) for hook in data["loader_hooks"]],
            framework_names=data["frameworks"],
            kernel_checks=[KernelCheck.from_data(check) for check in data["checks"]],
            import_checks=[ImportCheck(**check) for check in data["imports"]],
            excluded_gpu_kinds=data["left_out"],
            gpu_vendors=data["vendors"],
            host_trees=[deserialize_tree(tree) for tree in data["host"]],
            gpu_tree=deserialize_tree(data["gpu"]),
            is_only_gpu_lock=data["only_gpu_lock"],
        )


@dataclass(frozen=True)
class ScriptData:
    """Everything that a script contains other than code."""

    locks: Sequence[ScriptLock]  # In order of preference.
    gpu_build_patterns: Sequence[str]  # These match the NAME==VERSION of any GPU build.
    hardware: dict[str, Any]  # The parts of hardware.toml that the probe needs.
    load_failure_patterns: LoadFailurePatterns
    guard_rules: GuardRules

    def to_data(self) -> dict[str, Any]:
        return {
            "locks": [lock.to_data() for lock in self.locks],
            "gpu_builds": list(self.gpu_build_patterns),
            "hardware": self.hardware,
            "load_failures": asdict(self.load_failure_patterns),
            "guard_rules": asdict(self.guard_rules),
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> ScriptData:
        locks = [ScriptLock.from_data(lock) for lock in data["locks"]]
        patterns = LoadFailurePatterns(**data["load_failures"])
        guard_rules = GuardRules(**data["guard_rules"])
        return cls(locks, data["gpu_builds"], data["hardware"], patterns, guard_rules)
