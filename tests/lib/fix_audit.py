"""Audits the `accelpick install` commands that `doctor` prints for a package list."""

import re
import shlex
from pathlib import Path

import accelpick
from accelpick.cli.parser import parse_arguments
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import Repair
from accelpick.doctor.package_list_parser import parse_package_list
from accelpick.doctor.repairs.effects import Effect, RepairEffects
from accelpick.doctor.repairs.resolver import RepairResolver

OFFLINE = accelpick.Options(offline=True)


def list_install_commands(finding):
    """Return the install commands in the fix and in the advice of the JSON `finding`."""
    commands = [command for command in finding["fix"] if command.startswith("accelpick install")]
    return commands + re.findall(r"`(accelpick install [^`]*)`", finding["advice"] or "")


def diagnose_list(machine, versions, log=None):
    """Return the JSON findings for the packages in `versions`, whose values may be None."""
    Path("list.txt").write_text(format_list(versions))
    Path("log.txt").write_text(log or "")
    diagnosis = accelpick.diagnose(
        machine, OFFLINE, installed="list.txt", log="log.txt" if log else None
    )
    return [finding.to_json() for finding in diagnosis.findings]


def format_list(versions):
    return "".join(f"{n}=={v}\n" if v else f"{n}\n" for n, v in versions.items())


def get_listed_version(package):
    """Return the version of `package` with a label, which some of torch's Arm wheels lack."""
    if package.name in ("torchvision", "torchaudio") and "+" not in package.version:
        return f"{package.version}+{package.variant}"
    return package.version


def find_command_fault(command, finding, machine, versions, wheel_index):
    """Return why `command` is no fix for `finding`, or None.

    The checks of `doctor`, and not the criteria by which it selects a fix, judge the result.
    """
    args = parse_arguments(shlex.split(command)[1:])
    listed = parse_package_list(format_list(versions), wheel_index=wheel_index)
    context = DiagnosticContext(machine, OFFLINE, None, listed, wheel_index=wheel_index)
    families = [setting.partition("=")[0] for setting in args.backend or ()]
    repair = Repair(
        args.requirements, args.reinstall or (), args.upgrade, pypi_build_families=families
    )
    effects = RepairResolver(context).resolve_repair(repair)
    if not isinstance(effects, RepairEffects):
        return "does not resolve"
    packages = effects.packages.values()
    changes = [package for package in packages if package.is_changed]
    named_libraries = [p for p in effects.list_packages(Effect.IMPLIED) if p.name in command]
    has_hook = any(package.newly_hooked_libraries for package in packages)
    if not (changes or effects.removed_names or named_libraries or has_hook):
        return "changes nothing"
    if finding["cause"] == "cpu-build-on-gpu":
        if not any(package.backend not in (None, "cpu") for package in packages):
            return "gives a CPU build"
    if any(package.is_built_from_source for package in changes):
        return None  # A list cannot state the settings of a source build.
    repaired = {name: text for name, text in versions.items() if name not in effects.removed_names}
    repaired |= {p.name: get_listed_version(p) for p in packages if p.effect is not Effect.KEPT}
    for remaining in diagnose_list(machine, repaired):
        is_same_subject = remaining["packages"][:1] == finding["packages"][:1]
        if remaining["cause"] == finding["cause"] and is_same_subject:
            return f"leaves the finding: {remaining['message']}"
    return None
