"""Converting parsed flags and the user's settings to the arguments of the library."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from copy import copy
from pathlib import Path
lazy from dataclasses import replace

from accelpick.errors import InputError
lazy from accelpick.config.build_settings import ALL_PROJECTS
lazy from accelpick.config.options import Options, Sources
lazy from accelpick.config.settings import load_settings
lazy from accelpick.environment.target import Target
lazy from accelpick.machine.describe import Description
lazy from accelpick.machine.input_reader import find_machine_files
lazy from accelpick.wheel_index.default import get_default_wheel_index

_TARGET_FLAGS = ("python", "venv", "system", "name", "prefix")


def count_target_flags(args: Namespace) -> int:
    """Return how many of the flags that select the target environment are set in `args`."""
    return sum(1 for name in _TARGET_FLAGS if getattr(args, name, None))


def apply_settings(args: Namespace) -> None:
    """Fill in the flags that the command line omitted from the settings.

    This adds `args.named_machines`, the machines that the settings define, and
    `args.command_line`, a copy of `args` without the settings.
    """
    settings = {key.replace("-", "_"): value for key, value in load_settings().items()}
    args.named_machines = settings.pop("machines", {})
    args.command_line = copy(args)
    if "machine" in settings:
        settings["machine"] = [settings["machine"]]
    # These flags select one environment together, so they are not mixed with the settings.
    if count_target_flags(args):
        settings = {key: value for key, value in settings.items() if key not in _TARGET_FLAGS}
    # --channel selects conda. A channel in the settings applies only if conda is selected.
    if getattr(args, "channel", None) and not args.installer:
        args.installer = "conda"
    for key, value in settings.items():
        if hasattr(args, key) and getattr(args, key) is None:
            setattr(args, key, value)


def _expand_machine_flags(args: Namespace) -> list[Description]:
    """Return a description for each name, file, or file of a directory that --machine gives."""
    descriptions: list[Description] = []
    for value in args.machine or ():
        if value in args.named_machines:
            descriptions.append(args.named_machines[value])
        elif value != "-" and Path(value).is_dir():
            paths = find_machine_files(Path(value), wheel_index=get_default_wheel_index())
            descriptions += [Description(str(path)) for path in paths]
        else:
            descriptions.append(Description(value))
    return descriptions


def build_machine_descriptions(args: Namespace, *, fleet: bool = False) -> list[Description]:
    """Return the described machines, each with flags such as --driver applied to it.

    With `fleet`, the machines in the settings are used unless the command line has --machine.
    """
    if fleet and args.named_machines and not args.command_line.machine:
        descriptions: list[Description] = list(args.named_machines.values())
    else:
        descriptions = _expand_machine_flags(args) or [Description()]
    fields = {
        "gpus": args.gpu,
        "driver": args.driver,
        "cuda_toolkit": args.cuda_toolkit,
        "rocm": args.rocm,
        "jetpack": args.jetpack,
        "cpu": args.cpu,
        "platform": args.platform,
        "python_version": args.python_version,
    }
    overrides = {key: value for key, value in fields.items() if value}
    return [replace(description, **overrides) for description in descriptions]


def build_target(args: Namespace) -> Target:
    """Return the target environment that the flags select."""
    if (args.name or args.prefix) and count_target_flags(args) > 1:
        hint = "leave out the others; --python-version sets a new environment's Python"
        raise InputError("-n and -p each name the whole target", hint)
    return Target(args.python, args.venv, bool(args.system), args.prefix, args.name)


def _parse_mirrors(values: Sequence[str]) -> dict[str, str]:
    """Return the mirror of each URL, from `values` of the form FROM=TO."""
    mirrors = {}
    for value in values:
        source, _, mirror = value.partition("=")
        if not (source and mirror):
            raise InputError("--mirror takes FROM=TO", "give the vendor's URL, =, and the mirror's")
        mirrors[source] = mirror
    return mirrors


def build_options(args: Namespace) -> Options:
    """Return the options that the flags give. A flag that the command lacks has its default."""
    flags = vars(args)
    return Options(
        requirement_files=flags.get("requirement", ()),
        editables=flags.get("editable", ()),
        sources=Sources(
            index_url=args.index_url,
            extra_index_urls=args.extra_index_url or (),
            find_links=args.find_links or (),
            no_index=bool(args.no_index),
            constraint_files=flags.get("constraint", ()),
            pre=bool(flags.get("pre")),
            no_sources=[ALL_PROJECTS] if flags.get("no_sources") else (),
        ),
        backends=flags.get("backend") or (),
        pypi_only=bool(flags.get("pypi_only")),
        allowed_indexes=flags.get("allow_index") or (),
        nightly=bool(flags.get("nightly")),
        mirrors=_parse_mirrors(args.mirror or ()),
        exclude_newer=flags.get("exclude_newer"),
        upgrade=flags.get("upgrade", False),
        upgrade_packages=flags.get("upgrade_package") or (),
        extras=flags.get("extra") or (),
        groups=flags.get("group") or (),
        retarget=flags.get("retarget", False),
        installer=flags.get("installer"),
        offline=bool(args.offline),
        refresh=args.refresh,
        cache_dir=args.cache_dir,
        reinstall=flags.get("reinstall") or (),
        channels=flags.get("channel") or (),
        override_channels=bool(flags.get("override_channels")),
    )
