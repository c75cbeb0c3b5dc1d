"""Build a `Machine` from a description: a base machine, then flags, then defaults.

The base machine is a file, pasted tool output, an instance type, or else this host. A cluster's
listing has a base machine for each kind of node.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Any
lazy import shlex

from accelpick.errors import InputError
from accelpick.machine import input_reader, names
from accelpick.machine.builder import MachineBuilder, validate_field
from accelpick.machine.document import parse_machine_document
from accelpick.machine.drivers import (
    get_jetpack_info,
    infer_driver_version,
    normalize_jetpack_version,
)
from accelpick.machine.gpu_models import GpuCatalog, is_jetson
from accelpick.machine.model import (
    ASSUMED_ORIGIN,
    UNIDENTIFIED_NVIDIA_GPU,
    Gpu,
    Machine,
    Platform,
)
from accelpick.strings import parse_version_tuple
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex

_MAX_DISPLAYED_ERRORS = 10
_DRIVER_FIELDS = ("nvidia_driver", "cuda_driver", "driver_error")
_OS_DEPENDENT_FIELDS = (
    "libc", "libstdcxx", "os_version", "kernel", "wsl", "cuda_toolkit", "rocm", "jetpack",
)  # fmt: skip
_ARCH_DEPENDENT_FIELDS = ("cpu", "jetpack")


@value_class(public=True)
class Description:
    """The user's description of a machine. Anything that it omits is probed or assumed.

    `file` is the argument of `--machine`, and `values` is the contents of a machine file. `name`
    defaults to the name of the file.
    """

    file: str | None = None
    gpus: Sequence[str] = ()
    driver: str | None = None
    cpu: str | None = None
    platform: str | None = None
    python_version: str | None = None
    values: Mapping[str, Any] | None = None
    name: str = ""
    jetpack: str | None = None
    rocm: str | None = None  # The system's ROCm, or "none".
    cuda_toolkit: str | None = None  # The system's CUDA toolkit, or "none".
    # A diagnosis can be of a Python that is too old to install into.
    allows_old_python: bool = field(default=False, kw_only=True, repr=False, compare=False)


def derive_machine_name(source: str) -> str:
    """Return the default name of the machine for `source`, an argument of `--machine`."""
    return source if input_reader.is_instance_type(source) else Path(source).stem


def build_machines(
    description: Description,
    detect_host: Callable[[], Machine],
    *,
    wheel_index: WheelIndex,
) -> list[Machine]:
    """Return the machines for `description`. Only a cluster's listing can have several.

    `detect_host` is called only if the description has no base machine, or no Python version.
    """
    builders = _load_base_machines(description, detect_host, wheel_index)
    # If a listing leaves some GPUs unidentified, --gpu names those and preserves the others.
    unidentified_names = [name for name in builders if "gpus" in builders[name].field_errors]
    for name, builder in builders.items():
        if unidentified_names and name not in unidentified_names:
            _apply_flags(builder, replace(description, gpus=()), wheel_index)
        else:
            _apply_flags(builder, description, wheel_index)
        python = builder.values.get("python")
        if python and is_old_python(python) and not description.allows_old_python:
            builder.field_errors["python"] = InputError(
                f"Python {python} is older than 3.8", "name another with --python-version"
            )
    _raise_field_errors(builders, description)

    machines = []
    for name, builder in builders.items():
        if "python" not in builder.values:
            builder.set_field("python", detect_host().python, ASSUMED_ORIGIN)
        has_gpu_flag = builder.origins.get("gpus") == "--gpu"
        _apply_system_defaults(builder, wheel_index, has_gpu_flag=has_gpu_flag)
        _apply_driver_defaults(builder, wheel_index)
        if len(builders) == 1:
            name = description.name or name or derive_machine_name(description.file or "")
        machines.append(builder.to_machine(name))
    return machines


def is_old_python(version: str) -> bool:
    """Return True if accelpick cannot install into the Python `version`, such as "3.7"."""
    return parse_version_tuple(version.rstrip("t")) < (3, 8)


def _raise_field_errors(builders: Mapping[str, MachineBuilder], description: Description) -> None:
    """Raise one InputError that combines the `field_errors` of `builders`, if there are any."""
    errors = [error for builder in builders.values() for error in builder.field_errors.values()]
    if not errors:
        return
    messages = [error.message for error in errors[:_MAX_DISPLAYED_ERRORS]]
    if len(errors) > len(messages):
        messages.append(f"and {len(errors) - len(messages)} more")
    hints = list(dict.fromkeys(error.hint or "" for error in errors))
    if len(builders) > 1:
        hints.append("--gpu applies only to the nodes whose GPU is unidentified")
        hints.append(format_selector_hint(description.file))
    raise InputError("\n".join(messages), "\n".join(hints))


def format_selector_hint(source: str | None, name: str = "NAME") -> str:
    """Return the hint for selecting the nodes called `name` from the listing in `source`."""
    if not source or source == "-":
        return f"save the listing, and select a partition, pool or node with --machine FILE#{name}"
    path, _ = input_reader.split_node_selector(source)
    return f"select a partition, pool or node with --machine {shlex.quote(f'{path}#{name}')}"


def build_machine_from_values(
    values: Mapping[str, Any], name: str = "", *, wheel_index: WheelIndex
) -> Machine:
    """Return the machine for the machine-file `values`, without probing this host."""

    def reject_missing_python() -> Machine:
        raise InputError('"python" is missing')

    return build_machines(
        Description(values=values, name=name), reject_missing_python, wheel_index=wheel_index
    )[0]


def _load_base_machines(
    description: Description, detect_host: Callable[[], Machine], wheel_index: WheelIndex
) -> dict[str, MachineBuilder]:
    if description.file:
        return input_reader.read_machine_source(description.file, wheel_index)
    if description.values is None:
        return {"": MachineBuilder(detect_host())}
    origin = description.name or "its description"
    try:
        return {"": parse_machine_document(dict(description.values), origin, wheel_index)}
    except InputError as error:
        label = f"the machine {description.name}".strip()
        raise InputError(f"in {label}, {error}", error.hint) from None


def _apply_flags(
    builder: MachineBuilder, description: Description, wheel_index: WheelIndex
) -> None:
    """Override the fields of `builder` with those that `description` sets individually."""
    catalog = GpuCatalog(wheel_index)
    gpus = tuple(gpu for option in description.gpus for gpu in catalog.parse_gpu_option(option))
    _apply_platform(builder, description, catalog.infer_platform(gpus), wheel_index)
    if description.gpus:
        builder.set_field("gpus", gpus, "--gpu")
        builder.drop_fields("driver_error")
    if description.jetpack:
        jetpack = _parse_jetpack_option(description.jetpack, wheel_index)
        builder.drop_fields(*_DRIVER_FIELDS)
        builder.set_field("jetpack", jetpack, "--jetpack")
        if description.gpus or builder.gpus:
            _require_jetson_gpus(builder.gpus, wheel_index)
        else:
            builder.set_field("gpus", (catalog.infer_jetson_gpu(jetpack),), "--jetpack")
    if description.driver:
        driver = validate_field("nvidia_driver", description.driver, "--driver")
        builder.drop_fields(*_DRIVER_FIELDS)
        builder.set_field("nvidia_driver", driver, "--driver")
    _apply_toolkit_flag(builder, "rocm", description.rocm, "--rocm")
    _apply_toolkit_flag(builder, "cuda_toolkit", description.cuda_toolkit, "--cuda-toolkit")
    if description.cpu:
        cpu = names.normalize_cpu_name(description.cpu, builder.values["arch"], wheel_index)
        builder.set_field("cpu", cpu, "--cpu")
    if description.python_version:
        python = validate_field("python", description.python_version, "--python-version")
        builder.set_python(python, "--python-version")


def _apply_toolkit_flag(builder: MachineBuilder, key: str, version: str | None, flag: str) -> None:
    """Set the field `key` to `version`, the value of `flag`. "none" removes the field."""
    if not version:
        return
    if version.strip().lower() == "none":
        builder.drop_fields(key)
    else:
        builder.set_field(key, validate_field(key, version, flag), flag)


def _apply_platform(
    builder: MachineBuilder,
    description: Description,
    gpu_platform: Platform | None,
    wheel_index: WheelIndex,
) -> None:
    """Apply `--platform`, or else the platform that `--jetpack` or `--gpu` implies.

    `gpu_platform` is the only platform on which the GPUs of `--gpu` exist, if there is one.
    """
    is_host = not (description.file or description.values)
    if description.platform:
        platform = _parse_platform_option(description.platform, wheel_index)
        _change_platform(builder, platform, "--platform", is_host=is_host)
        return
    implied_platform = Platform("linux", "aarch64") if description.jetpack else gpu_platform
    if implied_platform is None:
        return
    if implied_platform.os == "macos" and builder.values["os"] == "macos":
        return  # An x86_64 Python on Apple silicon runs under Rosetta, so the arch stays.
    if is_host or not builder.is_explicit("arch"):
        origin = "--gpu" if description.gpus else "--jetpack"
        _change_platform(builder, implied_platform, origin, is_host=is_host)


def _parse_platform_option(option: str, wheel_index: WheelIndex) -> Platform:
    os_name, separator, arch = option.partition("-")
    if not separator:
        raise InputError(f"--platform {option} is not OS-ARCH", "try linux-x86_64")
    return Platform(
        names.normalize_os_name(os_name, wheel_index=wheel_index),
        names.normalize_arch_name(arch, wheel_index=wheel_index),
    )


def _change_platform(
    builder: MachineBuilder, platform: Platform, origin: str, *, is_host: bool
) -> None:
    """Set the OS and the CPU family, and drop the fields that do not apply to `platform`."""
    os_changed = builder.values.get("os") != platform.os
    arch_changed = builder.values.get("arch") != platform.arch
    if os_changed or arch_changed:
        if is_host:
            # Apart from its Python version, this host says nothing about another platform.
            keys = [*builder.values, *builder.notes]
            builder.drop_fields(*(key for key in keys if key not in ("python", "python_full")))
        else:
            _drop_platform_dependent_fields(builder, platform)
    if not builder.is_explicit("os"):
        builder.set_field("os", platform.os, origin)
    if not builder.is_explicit("arch"):
        builder.set_field("arch", platform.arch, origin)


def _drop_platform_dependent_fields(builder: MachineBuilder, platform: Platform) -> None:
    """Drop what a move to `platform` invalidates. GPUs stay, except on a move to or from macOS."""
    if builder.values["os"] != platform.os:
        if "macos" in (builder.values["os"], platform.os):
            had_explicit_gpus = bool(builder.gpus) and builder.is_explicit("gpus")
            builder.drop_fields("gpus", *_DRIVER_FIELDS)
            if had_explicit_gpus:
                builder.notes["gpus"] = f"its GPU does not exist on {platform.os}"
        builder.drop_fields("os", *_OS_DEPENDENT_FIELDS)
    if builder.values["arch"] != platform.arch:
        builder.drop_fields("arch", *_ARCH_DEPENDENT_FIELDS)
    for key in _DRIVER_FIELDS:
        if key in builder.values and not builder.is_explicit(key):
            builder.drop_fields(key)


def _parse_jetpack_option(option: str, wheel_index: WheelIndex) -> str:
    """Return the JetPack version for `option`, which may be a Jetson Linux release such as R36."""
    version = validate_field("jetpack", option.lstrip("rR"), "--jetpack")
    jetpack = normalize_jetpack_version(version, wheel_index=wheel_index)
    releases = wheel_index.hardware["jetson"]["jetpacks"]
    supported_majors = {parse_version_tuple(release)[0] for release in releases}
    if parse_version_tuple(jetpack)[0] not in supported_majors:
        hint = "write it like 6.2, or for a newer one give its --driver instead"
        raise InputError(f"{version} is not a JetPack that accelpick knows", hint)
    return jetpack


def _require_jetson_gpus(gpus: Sequence[Gpu], wheel_index: WheelIndex) -> None:
    for gpu in gpus:
        if not is_jetson(gpu, wheel_index=wheel_index):
            raise InputError(f"{gpu} is not a Jetson's GPU", "leave out --jetpack")


def _apply_system_defaults(
    builder: MachineBuilder, wheel_index: WheelIndex, *, has_gpu_flag: bool
) -> None:
    """Assume the C library, the macOS version, a Mac's GPU and the CPU, where they are not set."""
    defaults = wheel_index.hardware["assumed"]
    os_name = builder.values["os"]
    arch = builder.values["arch"]
    if os_name == "linux":
        libc = defaults["libc_by_cpu"].get(builder.values.get("cpu") or "", defaults["libc"])
        builder.set_default("libc", libc)
    if os_name == "macos":
        builder.set_default("os_version", defaults["macos"])
        if arch == "aarch64" and not has_gpu_flag:
            builder.set_default("gpus", (Gpu("apple", "Apple silicon"),))
        if arch == "x86_64" and any(gpu.vendor == "apple" for gpu in builder.gpus):
            builder.set_default("cpu", wheel_index.hardware["apple"]["rosetta_cpu"])
    builder.set_default("cpu", defaults["cpu"].get(arch))


def _apply_driver_defaults(builder: MachineBuilder, wheel_index: WheelIndex) -> None:
    """Make the NVIDIA GPUs and the driver's fields consistent, where only one of them is set."""
    nvidia_gpus = [gpu for gpu in builder.gpus if gpu.vendor == "nvidia"]
    if not nvidia_gpus:
        if "driver_error" in builder.values:
            gpus = (*builder.gpus, UNIDENTIFIED_NVIDIA_GPU)
            builder.set_field("gpus", gpus, builder.origins["driver_error"])
        return
    if not any(key in builder.values for key in _DRIVER_FIELDS):
        _infer_driver(builder, nvidia_gpus, wheel_index)
    if any(gpu.arch is None for gpu in nvidia_gpus):
        builder.set_default("driver_error", "the GPU's compute capability is unknown")


def _infer_driver(
    builder: MachineBuilder, nvidia_gpus: Sequence[Gpu], wheel_index: WheelIndex
) -> None:
    """Set a Jetson's CUDA version from its JetPack, or else assume a driver for `nvidia_gpus`."""
    first_gpu = nvidia_gpus[0]
    assumed_jetpacks = wheel_index.hardware["jetson"]["assumed"]
    builder.set_default("jetpack", assumed_jetpacks.get(first_gpu.arch or ""))
    jetpack = builder.values.get("jetpack")
    if jetpack and is_jetson(first_gpu, wheel_index=wheel_index):
        origin = f"JetPack {jetpack}" if builder.is_explicit("jetpack") else ASSUMED_ORIGIN
        jetpack_info = get_jetpack_info(jetpack, wheel_index=wheel_index)
        builder.set_field("cuda_driver", jetpack_info["cuda"], origin)
    else:
        is_windows_driver = builder.values["os"] == "windows" or builder.values.get("wsl", False)
        platform = f"{builder.values['os']}-{builder.values['arch']}"
        driver = infer_driver_version(
            nvidia_gpus, platform=platform, windows=is_windows_driver, wheel_index=wheel_index
        )
        builder.set_default("nvidia_driver", driver)
