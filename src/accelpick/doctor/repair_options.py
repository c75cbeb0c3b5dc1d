"""The options of the `install` that repairs an environment, as values and as flags."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from accelpick.config.options import Options
from accelpick.doctor.model import Repair
from accelpick.environment.target import Target
from accelpick.machine.describe import Description
from accelpick.output.commands import iter_source_flags
from accelpick.output.shell import format_command_line
from accelpick.redaction import redact_for_command


def get_repair_options(repair: Repair, options: Options) -> Options:
    """Return `options` with the changes that installing `repair` needs."""
    installer = "conda" if repair.conda else options.installer
    return replace(
        options,
        reinstall=repair.reinstall,
        upgrade=repair.upgrade,
        installer=installer,
        backends=[*options.backends, *_list_backend_settings(repair)],
        pypi_only=options.pypi_only or bool(repair.pypi_build_families),
    )


def _list_backend_settings(repair: Repair) -> list[str]:
    """Return the settings that waive the GPU. With only PyPI, they still select its GPU build."""
    return [f"{lead}=cpu" for lead in repair.pypi_build_families]


def format_install_command(repair: Repair, flags: Sequence[str], *, windows: bool) -> str:
    """Return the `accelpick install` command for `repair`, which ends with `flags`."""
    arguments = ["accelpick", "install", *repair.requirements]
    if repair.upgrade:
        arguments.append("--upgrade")
    for name in repair.reinstall:
        arguments += ["--reinstall", name]
    arguments += flags
    for setting in _list_backend_settings(repair):
        arguments += ["--backend", setting]
    if repair.pypi_build_families and "--pypi-only" not in flags:
        arguments.append("--pypi-only")
    if repair.conda:  # It is last, so that it overrides an installer among `flags`.
        arguments += ["--installer", "conda"]
    return format_command_line(arguments, {}, windows=windows)


def list_repair_flags(
    description: Description, options: Options, target: Target, *, is_local: bool
) -> list[str]:
    """Return the flags of the `accelpick install` commands that `doctor` suggests.

    Unless `is_local`, the commands are for another machine, and so omit `description` and `target`.
    """
    flag_values = _list_local_flag_values(description, target) if is_local else []
    flag_values += [("--backend", backend) for backend in options.backends]
    flags = []
    for flag, value in flag_values:
        if value and value != "-":  # Standard input cannot be read again.
            flags += [flag, value]
    if is_local and target.system:
        flags.append("--system")
    if options.pypi_only:
        flags.append("--pypi-only")
    if options.nightly:
        flags.append("--nightly")
    for name in options.allowed_indexes:
        flags += ["--allow-index", name]
    flags += iter_source_flags(options.sources, redact_url=redact_for_command)
    for source, mirror in options.mirrors.items():
        flags += ["--mirror", redact_for_command(f"{source}={mirror}")]
    if options.exclude_newer:
        flags += ["--exclude-newer", options.exclude_newer]
    if options.installer in ("pip", "uv"):
        flags += ["--installer", options.installer]
    return flags


def _list_local_flag_values(
    description: Description, target: Target
) -> list[tuple[str, str | None]]:
    return [
        ("--python", target.python),
        ("--venv", target.venv),
        ("--prefix", target.prefix),
        ("--name", target.name),
        ("--machine", description.file),
        ("--driver", description.driver),
        ("--cuda-toolkit", description.cuda_toolkit),
        ("--rocm", description.rocm),
        ("--cpu", description.cpu),
        ("--jetpack", description.jetpack),
        *(("--gpu", gpu) for gpu in description.gpus),
    ]
