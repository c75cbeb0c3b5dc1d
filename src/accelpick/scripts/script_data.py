"""Converting locks to the data of a script, which has no wheel index to consult."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from accelpick.index.cache import hash_text
from accelpick.installation.import_check_data import (
    create_load_failure_patterns,
    list_framework_modules,
)
from accelpick.installation.loader_hook_factory import create_loader_hooks
from accelpick.lockfile.compatibility import is_only_gpu_lock, sort_lock_names
from accelpick.lockfile.model import Lock
from accelpick.lockfile.pip_requirements import render_requirement_lines
from accelpick.lockfile.url_sanitizer import sanitize_url
from accelpick.machine.model import VENDOR_BY_BACKEND
from accelpick.models.release import DistributionFile
from accelpick.scripts.decision_trees import build_gpu_tree, build_host_trees
from accelpick.scripts.pip_steps import list_pip_steps
from accelpick.scripts.runtime.model import (
    GuardRules,
    ImportCheck,
    KernelCheck,
    PipWheel,
    ScriptData,
    ScriptLock,
)
from accelpick.wheel_index.conda_rules import get_conda_rule
from accelpick.wheel_index.cuda_libraries import has_shared_layout
from accelpick.wheel_index.model import Project, WheelIndex

# The tables of hardware.toml that the probe does not read.
_OMITTED_HARDWARE_KEYS = ("assumed", "landmarks")


def build_script_data(
    locks: Mapping[str, Lock], directory: Path, pip_files: Mapping[str, DistributionFile | None]
) -> ScriptData:
    """Return the data of a script in `directory` that installs one of `locks`.

    `pip_files` has a wheel of pip for each Python version, for an interpreter that has no pip.
    """
    wheel_index = next(iter(locks.values())).wheel_index
    script_locks = []
    for name in sort_lock_names(locks):
        lock = locks[name]
        pip_file = pip_files.get(lock.machine_requirements.python)
        is_only = is_only_gpu_lock(lock, locks)
        script_locks.append(_convert_lock(name, lock, directory, pip_file, is_only_gpu=is_only))
    hardware = {
        key: value
        for key, value in wheel_index.hardware.items()
        if key not in _OMITTED_HARDWARE_KEYS
    }
    return ScriptData(
        script_locks,
        _list_gpu_build_patterns(wheel_index),
        hardware,
        create_load_failure_patterns(wheel_index),
        _create_guard_rules(wheel_index),
    )


def _create_guard_rules(wheel_index: WheelIndex) -> GuardRules:
    linked_frameworks = {}
    component_names = []
    for name in sorted(wheel_index.projects):
        if wheel_index.get_project_role(name) in ("runtime", "part"):
            component_names.append(name)
        project = wheel_index.get_project(name)
        if project and (framework := project.linked_framework):
            linked_frameworks[name] = framework
    library_patterns = {
        framework: "|".join(filter(None, [patterns["libraries"], patterns.get("dlls")]))
        for framework, patterns in wheel_index.symbol_patterns.items()
    }
    return GuardRules(
        cuda_name_patterns=_list_cuda_name_patterns(wheel_index),
        component_names=component_names,
        linked_frameworks=linked_frameworks,
        library_patterns=library_patterns,
        generic_names=list(wheel_index.flavours["flavours"]),
        replaceable_names=wheel_index.conda["pip"]["replaceable"],
    )


def _list_cuda_name_patterns(wheel_index: WheelIndex) -> list[str]:
    patterns_by_major = wheel_index.cuda["major_by_name"]
    return [pattern for patterns in patterns_by_major.values() for pattern in patterns]


def _list_gpu_build_patterns(wheel_index: WheelIndex) -> list[str]:
    """Return patterns for NAME==VERSION that match a CUDA package or a GPU's local version."""
    patterns = [f"{pattern}==*" for pattern in _list_cuda_name_patterns(wheel_index)]
    local_versions = wheel_index.flavours["hardware"]["labels"]
    return patterns + [f"*+{version}" for version in local_versions if "cpu" not in version]


def _convert_lock(
    name: str, lock: Lock, directory: Path, pip_file: DistributionFile | None, *, is_only_gpu: bool
) -> ScriptLock:
    requirements = lock.machine_requirements
    lines = render_requirement_lines(lock, directory, with_config_settings=True)
    requirements_text = "\n".join([*lines, ""])
    pip_wheel = None
    if pip_file:
        pip_wheel = PipWheel(pip_file.filename, sanitize_url(pip_file.url), pip_file.sha256 or "")
    return ScriptLock(
        name=name,
        platform=requirements.platform,
        python=requirements.python,
        pip_steps=list_pip_steps(lock, directory),
        digest=hash_text(repr([requirements_text, sorted(lock.build_env.items())])),
        conda_lines=[record.explicit_line for record in lock.conda_records],
        conda_toolkit_names=lock.wheel_index.conda["toolkits"] if lock.conda_records else [],
        activation_variables=lock.activation_variables,
        pip_package_names=[entry.name for entry in lock.entries],
        versions=lock.versions,
        ambiguous_build_names=_list_ambiguous_build_names(lock),
        has_local_directories=any(
            entry.is_source_tree and (entry.url or "").startswith("file:") for entry in lock.entries
        ),
        conflict_patterns=_list_conflict_patterns(lock),
        side_by_side_library_patterns=lock.wheel_index.cuda["side_by_side"]["projects"],
        side_by_side_major_patterns=_list_side_by_side_major_patterns(lock),
        pip_wheel=pip_wheel,
        loader_hooks=create_loader_hooks(lock.shared_libraries, lock.wheel_index),
        framework_names=[
            package for group in requirements.framework_groups for package in group.packages
        ],
        kernel_checks=_list_kernel_checks(lock),
        import_checks=_list_import_checks(lock),
        excluded_gpu_kinds=requirements.excluded_gpu_kinds,
        gpu_vendors=sorted(VENDOR_BY_BACKEND[backend] for backend in requirements.gpu_backends),
        host_trees=build_host_trees(lock),
        gpu_tree=build_gpu_tree(lock),
        is_only_gpu_lock=is_only_gpu,
    )


def _list_ambiguous_build_names(lock: Lock) -> list[str]:
    """Return the packages of `lock` that have other builds of the same version."""
    names = []
    for entry in lock.entries:
        if not entry.name:
            continue
        is_unmarked_url = entry.url and not entry.has_local_version
        has_build_group = lock.machine_requirements.find_build_group(entry.name)
        if is_unmarked_url or (entry.from_source and has_build_group):
            names.append(entry.name)
    return names


def _list_conflict_patterns(lock: Lock) -> list[str]:
    """Return patterns for the packages that conflict with `lock`, unless it contains them."""
    wheel_index = lock.wheel_index
    names = {entry.name or "" for entry in lock.entries}
    # A scanned wheel can have any CUDA major beside that of the frameworks.
    pip_groups = [
        group
        for group in lock.machine_requirements.build_groups
        if group.packages.keys() & names and group not in lock.scanned_groups
    ]
    patterns = []
    # The packages of other CUDA majors.
    cuda_majors = {group.build.cuda_major for group in pip_groups} - {None}
    for major, name_patterns in wheel_index.cuda["major_by_name"].items():
        if cuda_majors and int(major) not in cuda_majors:
            patterns += name_patterns
    # The substitutes of the lock's packages.
    substitute_groups = {wheel_index.get_substitute_group(name) for name in names}
    for group_name, substitutes in wheel_index.flavours["flavours"].items():
        if group_name in substitute_groups:
            patterns += [group_name, *substitutes]
    # The other parts of the lock's frameworks, such as the plugins for other backends.
    family_leads = {group.family_lead for group in pip_groups if group.family_lead}
    for name, project in wheel_index.projects.items():
        if project.role == "part" and project.family_lead in family_leads:
            patterns.append(name)
    return patterns


def _list_side_by_side_major_patterns(lock: Lock) -> list[str]:
    """Return the name patterns of the CUDA majors whose directory layout `lock` does not use."""
    wheel_index = lock.wheel_index
    majors = {wheel_index.infer_cuda_major(name) for name in lock.versions}
    majors |= {group.build.cuda_major for group in lock.machine_requirements.framework_groups}
    uses_shared_layout = any(has_shared_layout(major, wheel_index) for major in majors if major)
    return [
        pattern
        for major, patterns in wheel_index.cuda["major_by_name"].items()
        if not (uses_shared_layout and has_shared_layout(int(major), wheel_index))
        for pattern in patterns
    ]


def _list_kernel_checks(lock: Lock) -> list[KernelCheck]:
    checks = []
    for group in [*lock.machine_requirements.framework_groups, *lock.scanned_groups]:
        backend = group.build.backend
        vendor = VENDOR_BY_BACKEND.get(backend or "") if group.must_use_gpu else None
        for name, version in group.packages.items():
            project = _find_checked_project(lock, name)
            if project and project.kernel_check:
                checks.append(
                    KernelCheck(f"{name} {version}", backend, vendor, project.kernel_check)
                )
    return checks


def _list_import_checks(lock: Lock) -> list[ImportCheck]:
    """Return the scanned packages without a kernel check that have GPU code or link a framework."""
    wheel_index = lock.wheel_index
    checks = []
    for name in sorted({*lock.versions, *lock.extended_frameworks}):
        project = wheel_index.projects.get(name)
        if not wheel_index.is_scanned_project(name) or (project and project.kernel_check):
            continue
        group = lock.machine_requirements.find_build_group(name)
        backend = group.build.backend if group else None
        framework = lock.extended_frameworks.get(name)
        modules = list(project.modules) if project else []
        if backend or framework or modules:
            vendor = VENDOR_BY_BACKEND.get(backend or "") if group and group.must_use_gpu else None
            title = f"{name} {lock.versions.get(name, '')}".strip()
            prerequisites = list_framework_modules(framework, wheel_index)
            checks.append(ImportCheck(title, name, vendor, modules, prerequisites))
    return checks


def _find_checked_project(lock: Lock, name: str) -> Project | None:
    """Return the project whose kernel check applies to the package `name` of `lock`."""
    wheel_index = lock.wheel_index
    if any(record.name == name for record in lock.conda_records):
        return wheel_index.projects.get(
            str(get_conda_rule(name, wheel_index=wheel_index).get("project"))
        )
    project = wheel_index.projects.get(name)
    if project and (project.role == "scanned" or wheel_index.get_project(name)):
        return project
    return None
