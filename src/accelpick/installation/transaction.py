"""Applying a plan to an environment, under its lock and in a transaction."""

from __future__ import annotations

import json
import logging
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from packaging.version import Version

from accelpick.environment.build_record import BUILD_RECORD_FILE
from accelpick.environment.distributions import (
    InstalledDistribution,
    list_dist_info_distributions,
)
from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.environment.new_venv import INCOMPLETE_MARKER, create_venv_or_remove
from accelpick.environment.target import Interpreter, TargetEnvironment
from accelpick.errors import InstallerError
from accelpick.index.unpacked_wheels import UnpackedWheelCache
from accelpick.installation import installers
from accelpick.installation.affected_files import save_affected_files
from accelpick.installation.edited_files import has_edited_file
from accelpick.installation.installers import Installer, get_wheel_project_name
from accelpick.installation.interrupted_changes import get_transaction_root
from accelpick.installation.loader_files import install_loader_hooks
from accelpick.installation.loader_hook_factory import create_plan_hooks
from accelpick.installation.recorded_files import add_recorded_files
from accelpick.installation.wheel_linker import link_wheels
from accelpick.planning.plan import Package, PackageAction, Plan
from accelpick.progress import report_activity
from accelpick.resolution.model import Candidate
from accelpick.transactions.packages import get_pip_key
from accelpick.transactions.recovery import Change
from accelpick.transactions.transaction import LockedEnvironment, Transaction, lock_and_recover
from accelpick.wheel_index.model import WheelIndex

log = logging.getLogger("accelpick")

# The content of the files to add to a dist-info directory, by file name.
type _MetadataFiles = Mapping[str, bytes]


def _get_nonempty_files(distribution: InstalledDistribution) -> set[str]:
    """Return the recorded files, except empty ones such as the __init__.py of a namespace."""
    rows = distribution.iter_record_rows()
    return {row[0] for row in rows if len(row) == 3 and row[2] not in ("", "0")}


def find_packages_sharing_files(
    removed_names: Sequence[str], installed: Mapping[str, InstalledDistribution]
) -> set[str]:
    """Return the other `installed` packages that lose files if `removed_names` are uninstalled."""
    removed_files = {
        file for name in removed_names for file in _get_nonempty_files(installed[name])
    }
    if not removed_files:
        return set()
    other_names = installed.keys() - set(removed_names)
    return {name for name in other_names if removed_files & _get_nonempty_files(installed[name])}


def describe_change(plan: Plan, site_directories: Sequence[str] = ()) -> Change:
    """Return the result of `plan`, which has only Python distributions."""
    versions: dict[str, str | None] = dict.fromkeys(map(get_pip_key, plan.remove))
    for package in plan.changes:
        versions[get_pip_key(package.name)] = package.version
    return Change(versions, site_directories)


def apply_plan(
    plan: Plan,
    wheels: Sequence[Path],
    environment: TargetEnvironment,
    installer: Installer,
    unpacked_wheels: UnpackedWheelCache | None = None,
    outer_transaction: Transaction | None = None,
) -> Interpreter:
    """Apply `plan` with one of `wheels` for each change. Return the environment's interpreter.

    With `unpacked_wheels`, the wheels are linked from there, and `installer` only uninstalls.
    With `outer_transaction`, the caller holds the lock, and reverts the changes after a failure.
    """
    interpreter = environment.interpreter
    if outer_transaction:
        _change_packages(plan, wheels, interpreter, installer, unpacked_wheels, outer_transaction)
        return interpreter
    with lock_and_recover(get_transaction_root(environment)) as locked_environment:
        return _apply_locked_plan(
            plan, wheels, environment, installer, unpacked_wheels, locked_environment
        )


def _apply_locked_plan(
    plan: Plan,
    wheels: Sequence[Path],
    environment: TargetEnvironment,
    installer: Installer,
    unpacked_wheels: UnpackedWheelCache | None,
    locked_environment: LockedEnvironment,
) -> Interpreter:
    """Create the venv if it is absent or incomplete, and change its packages."""
    root = locked_environment.root
    marker = root / INCOMPLETE_MARKER
    interpreter = environment.interpreter
    is_new = False
    if environment.new_venv_directory:
        interpreter = Interpreter(
            environment.python_executable,
            base_interpreter=interpreter,
            wheel_index=interpreter.wheel_index,
        )
        # Another process may have created it while this one waited for the lock.
        is_new = not os.path.lexists(environment.python_executable)
    run_venv = partial(installers.create_venv, environment.interpreter, root)
    if is_new or marker.exists():
        log.info("Creating %s", root)
        if not any(package.name == "pip" for package in plan.changes):
            bundled_pip = environment.interpreter.python_info["pip_wheels"][-1:]
            wheels = [*wheels, *map(Path, bundled_pip)]
    with ExitStack() as stack:
        if is_new:
            stack.enter_context(create_venv_or_remove(root, run_venv))
        elif marker.exists():
            run_venv()
        change = describe_change(plan, interpreter.python_info["site_packages"])
        with locked_environment.open_transaction(change) as transaction:
            _change_packages(plan, wheels, interpreter, installer, unpacked_wheels, transaction)
    with suppress(OSError):  # The install is complete, and the next one removes the marker.
        marker.unlink()
    return interpreter


def _change_packages(
    plan: Plan,
    wheels: Sequence[Path],
    interpreter: Interpreter,
    installer: Installer,
    unpacked_wheels: UnpackedWheelCache | None,
    transaction: Transaction,
) -> None:
    """Save the files that `plan` affects, and then uninstall and install."""
    python, python_info = interpreter.executable, interpreter.python_info
    installed = interpreter.get_installed_distributions()
    _require_environment_unchanged(plan, installed, interpreter.wheel_index)
    _require_removable(plan, installed)
    completed_names = {
        package.name
        for package in plan.changes
        if _is_already_installed(package, installed.get(package.name))
    }
    wheels = [wheel for wheel in wheels if get_wheel_project_name(wheel) not in completed_names]
    if unpacked_wheels:  # A built wheel and the bundled pip are still archives.
        wheels = [unpacked_wheels.unpack_local_wheel(wheel) for wheel in wheels]
    changed_names = {*plan.remove, *map(get_wheel_project_name, wheels)}
    old_distributions = [installed[name] for name in sorted(changed_names & installed.keys())]
    rollback_point = transaction.rollback_point
    try:
        delete_remains = save_affected_files(rollback_point, old_distributions, wheels, python_info)
    except OSError as error:
        message = f"cannot prepare a rollback in {rollback_point.root}: {error}"
        raise InstallerError(message) from None
    removed_first = plan.remove
    if _has_external_site_directory(interpreter):
        removed_first = [distribution.name for distribution in old_distributions]
        delete_remains()
    if "uv" in removed_first:  # It may be the installer, which has to run again afterwards.
        installer = installers.PipInstaller(interpreter)
    if plan.remove:
        log.info("Removing %s", ", ".join(plan.remove))
        installers.uninstall_packages(installer, python, plan.remove, transaction.lock_descriptor)
    if wheels:
        lock_descriptor = transaction.lock_descriptor
        metadata_files = {
            package.name: _get_extra_metadata_files(package)
            for package in plan.changes
            if package.name not in completed_names
        }
        with report_activity("Installing"):
            if unpacked_wheels:
                replaced = [item for item in old_distributions if item.name not in plan.remove]
                _uninstall_replaced(replaced, python, installer, lock_descriptor)
                files_by_wheel = {
                    wheel: metadata_files.get(get_wheel_project_name(wheel), {}) for wheel in wheels
                }
                link_wheels(wheels, python, python_info, files_by_wheel)
            else:
                _install_wheels(plan, wheels, python, installer, lock_descriptor, delete_remains)
                distributions = _list_distributions(interpreter)
                _reinstall_edited_wheels(wheels, distributions, python, installer, lock_descriptor)
                _add_metadata_files(distributions, metadata_files)
    install_loader_hooks(
        create_plan_hooks(plan, interpreter.wheel_index),
        python_info["site_packages"],
        interpreter.get_inherited_directories(),
        before_write=rollback_point.save_files,
    )


def _list_distributions(interpreter: Interpreter) -> list[InstalledDistribution]:
    """Return the .dist-info distributions that the environment of `interpreter` has now."""
    return [
        distribution
        for site_directory in dict.fromkeys(interpreter.python_info["site_packages"])
        for distribution in list_dist_info_distributions(Path(site_directory))
    ]


def _uninstall_replaced(
    distributions: Sequence[InstalledDistribution],
    python: str,
    installer: Installer,
    lock_descriptor: int,
) -> None:
    """Uninstall `distributions`, whose other versions are about to be linked."""
    names = []
    for distribution in distributions:
        path = distribution.metadata_path
        if path.suffix == ".dist-info" and not (path / "RECORD").exists():
            # Its files are unknown, so the new ones replace those of the same names.
            shutil.rmtree(path, ignore_errors=True)
        else:
            names.append(distribution.name)
    if names:
        installers.uninstall_packages(installer, python, names, lock_descriptor)


def _has_external_site_directory(interpreter: Interpreter) -> bool:
    """Return True if a symbolic link leads out of a venv.

    pip then uninstalls nothing, and uv leaves the scripts.
    """
    python_info = interpreter.python_info
    prefix = Path(python_info["prefix"]).resolve()
    directories = (Path(directory).resolve() for directory in python_info["site_packages"])
    return python_info["is_venv"] and not all(path.is_relative_to(prefix) for path in directories)


def _install_wheels(
    plan: Plan,
    wheels: Sequence[Path],
    python: str,
    installer: Installer,
    lock_descriptor: int,
    before_retry: Callable[[], None],
) -> None:
    """Install `wheels`, and leave the inherited packages that they shadow as they are."""
    shadowing_wheels = []
    if installer.shadowing_flags:
        names = {package.name for package in plan.changes if package.is_inherited}
        shadowing_wheels = [wheel for wheel in wheels if get_wheel_project_name(wheel) in names]
    if shadowing_wheels:
        flags = installer.shadowing_flags
        installers.install_wheels(installer, python, shadowing_wheels, lock_descriptor, flags)
    if other_wheels := [wheel for wheel in wheels if wheel not in shadowing_wheels]:
        installers.install_wheels(
            installer, python, other_wheels, lock_descriptor, (), before_retry
        )


def _reinstall_edited_wheels(
    wheels: Sequence[Path],
    distributions: Sequence[InstalledDistribution],
    python: str,
    installer: Installer,
    lock_descriptor: int,
) -> None:
    """Install again, without the installer's cache, each of `wheels` that was edited there."""
    flags = installer.no_cache_flags
    if not flags:
        return
    edited_wheels = []
    for wheel in wheels:
        name = get_wheel_project_name(wheel)
        if any(has_edited_file(item) for item in distributions if item.name == name):
            log.info("The cached files of %s have changed; unpacking it again", name)
            edited_wheels.append(wheel)
    if edited_wheels:
        installers.install_wheels(installer, python, edited_wheels, lock_descriptor, flags)


def _require_removable(plan: Plan, installed: Mapping[str, InstalledDistribution]) -> None:
    """Refuse to change a package from distutils, which neither pip nor uv can uninstall."""
    for name in (*plan.remove, *(package.name for package in plan.changes)):
        if name not in installed:
            continue
        path, version = installed[name].metadata_path, installed[name].version
        if path.suffix == ".egg-info" and path.is_file():
            raise InstallerError(
                f"{name} {version} cannot be replaced: distutils did not record its files",
                f"delete its files and {path}, or use another environment",
            )


def _is_already_installed(package: Package, distribution: InstalledDistribution | None) -> bool:
    """Return True if another process has made this change, and so may be using the package."""
    is_reinstall = package.action != PackageAction.INSTALL and package.replaces == package.version
    if is_reinstall or package.direct or not distribution:
        return False
    is_same_version = str(distribution.version) == package.version
    return is_same_version and distribution.build_record == package.record


def _has_changed(package: Package, distribution: InstalledDistribution | None) -> bool:
    """Return True if `distribution` is neither what `package` replaces nor what it installs."""
    if not distribution:
        return package.action == PackageAction.KEEP
    expected_versions = {Version(package.version), Version(package.replaces or package.version)}
    return expected_versions.isdisjoint({distribution.version, distribution.full_version})


def _require_environment_unchanged(
    plan: Plan, installed: Mapping[str, InstalledDistribution], wheel_index: WheelIndex
) -> None:
    """Raise an `InstallerError` if another process has invalidated `plan` since it was made."""
    packages = [
        package
        for package in plan.packages or ()
        if not (package.is_inherited and package.action == PackageAction.KEEP)
    ]
    names = [p.name for p in packages if _has_changed(p, installed.get(p.name))]
    if not names:
        candidates = {}
        for package in packages:
            retained = installed[package.name] if package.action == PackageAction.KEEP else None
            version = Version(package.version)
            candidates[package.name] = Candidate(package.name, version, installed=retained)
        environment = InstalledEnvironment(installed, plan.machine, wheel_index=wheel_index)
        names = environment.find_unplanned_conflicts(candidates, plan.remove)
    if names:
        message = f"another install has changed {', '.join(names)} since this one began"
        raise InstallerError(message, "run the command again")


def _get_extra_metadata_files(package: Package) -> _MetadataFiles:
    files: dict[str, Mapping[str, object]] = {}
    if package.record:
        files[BUILD_RECORD_FILE] = package.record
    if package.direct:
        files["direct_url.json"] = package.direct.direct_url_info
    return {name: json.dumps(content).encode() for name, content in files.items()}


def _add_metadata_files(
    distributions: Sequence[InstalledDistribution], files_by_name: Mapping[str, _MetadataFiles]
) -> None:
    for distribution in distributions:
        if files := files_by_name.get(distribution.name):
            dist_info = distribution.metadata_path
            contents = {f"{dist_info.name}/{name}": content for name, content in files.items()}
            add_recorded_files(dist_info, contents)
