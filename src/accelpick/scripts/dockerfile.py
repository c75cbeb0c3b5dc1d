"""Rendering a lock as a Dockerfile. An image build has no GPU, so nothing is probed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from accelpick.errors import InputError
from accelpick.installation.loader_hook_factory import create_loader_hooks
from accelpick.lockfile.formats.explicit import render_explicit_lines
from accelpick.lockfile.hardware_description import describe_hardware_requirements
from accelpick.lockfile.model import Lock
from accelpick.machine.model import Machine
from accelpick.output.shell import format_command_line, format_comment_lines
from accelpick.output.text import format_machines
from accelpick.redaction import VARIABLE_PATTERN
from accelpick.scripts.payload import render_loader_program, render_pip_program
from accelpick.scripts.pip_steps import list_pip_steps
from accelpick.scripts.runtime.build_index import LOCKED_BUILDS_VARIABLE
from accelpick.scripts.runtime.pip_step import PipStep
from accelpick.scripts.runtime_compilers import render_compiler_instructions
from accelpick.scripts.shells import SCRIPT_MARKER
from accelpick.wheel_index.model import WheelIndex

_REQUIREMENTS_PATH = "/opt/accelpick/requirements{}.txt"
_BUILD_CONSTRAINTS_PATH = "/opt/accelpick/build-pins{}.txt"
_DOWNLOADS_PATH = "/opt/accelpick/build-files"
_LOADER_PROGRAM_PATH = "/opt/accelpick/write_loader_hooks.py"
_PIP_PROGRAM_PATH = "/opt/accelpick/run_pip.py"
_CONDA_LOCK_PATH = "/opt/accelpick/conda.txt"
# An absolute path, or one in a parent directory: neither is in the build context.
_EXTERNAL_PATH_PATTERN = re.compile(r"file:(/|\.\.)[^\s#]*|(^|-e )\.\.\S*", re.MULTILINE)


def to_container_machine(machine: Machine, wheel_index: WheelIndex) -> Machine:
    """Return `machine` as it is in the image, which has its own libraries and no CUDA toolkit."""
    containers = wheel_index.containers
    if machine.os != "linux" or machine.arch not in containers["platforms"]:
        message = f"there is no Python image for {machine.platform}"
        raise InputError(message, "describe the server, with --machine or --platform linux-x86_64")
    if machine.python.endswith("t"):
        raise InputError("there is no official image of free-threaded Python", "write a .sh")
    machine = machine.with_libstdcxx(None)
    origins = {key: origin for key, origin in machine.origins.items() if key != "libc"}
    return replace(machine, libc=containers["libc"], cuda_toolkit=None, origins=origins)


def render_dockerfile(lock: Lock, directory: Path) -> str:
    """Return a Dockerfile that installs `lock`, with `directory` as its build context."""
    steps = list_pip_steps(lock, directory)
    requirement_lines = [line for step in steps for line in step.requirements.splitlines()]
    _require_reachable_sources(lock, requirement_lines)
    secret_names = sorted(set(VARIABLE_PATTERN.findall("\n".join(requirement_lines))))
    architecture = lock.machine_requirements.platform.partition("-")[2]
    docker_platform = lock.wheel_index.containers["platforms"][architecture]
    lines = [
        "# syntax=docker/dockerfile:1",
        SCRIPT_MARKER,
        *_render_header(lock, secret_names),
        "",
        f"ARG BASE_IMAGE={_select_base_image(lock)}",
        f"FROM --platform={docker_platform} ${{BASE_IMAGE}}",
        "",
        *render_compiler_instructions(lock),
    ]
    if lock.conda_records:
        lines += _render_conda_instructions(lock)
    if lock.entries or not lock.conda_records:
        lines += _render_pip_instructions(lock, steps, secret_names)
    if hooks := create_loader_hooks(lock.shared_libraries, lock.wheel_index):
        program_lines = render_loader_program(hooks).splitlines()
        lines += ["", *_render_copy_instruction(program_lines, _LOADER_PROGRAM_PATH)]
        lines.append(f"RUN python3 -I {_LOADER_PROGRAM_PATH}")
    lines += [_format_env_instruction(*item) for item in _collect_variables(lock).items()]
    return "\n".join(lines) + "\n"


def _require_reachable_sources(lock: Lock, requirement_lines: Sequence[str]) -> None:
    """Raise InputError if an image build could not fetch one of the packages of `lock`."""
    conda_urls = [record.url for record in lock.conda_records]
    if match := _EXTERNAL_PATH_PATTERN.search("\n".join([*requirement_lines, *conda_urls])):
        message = f"a Docker build cannot see {match[0].removeprefix('-e ')}"
        raise InputError(
            message, "give a relative path inside the Dockerfile's directory, or a URL"
        )
    if any(VARIABLE_PATTERN.search(url) for url in conda_urls):
        raise InputError("micromamba cannot expand a variable in a channel's URL", "write a .sh")


def _select_base_image(lock: Lock) -> str:
    containers = lock.wheel_index.containers
    if lock.conda_records:
        template = containers["conda"]["image"]
    elif any(entry.from_source for entry in lock.entries):
        template = containers["compiling"]
    else:
        template = containers["plain"]
    return str(template).format(python=lock.machine_requirements.python)


def _list_backends_with_run_settings(lock: Lock) -> list[str]:
    """Return the GPU backends of `lock` that need flags for `docker run`."""
    return sorted(
        lock.machine_requirements.gpu_backends & lock.wheel_index.containers["run"].keys()
    )


def _render_header(lock: Lock, secret_names: Sequence[str]) -> list[str]:
    lines = [f"Made for {line}" for line in format_machines(lock.machines)]
    lines.append(f"Needs {describe_hardware_requirements(lock)}")
    if secret_names:
        lines.append("Build it with: " + " ".join(f"--secret id={name}" for name in secret_names))
    for backend in _list_backends_with_run_settings(lock):
        flags = lock.wheel_index.containers["run"][backend]["flags"]
        lines.append(f"Run it with: docker run {flags} IMAGE")
    return format_comment_lines(lines)


def _render_conda_instructions(lock: Lock) -> list[str]:
    install_command = f"micromamba install --yes --name base --file {_CONDA_LOCK_PATH}"
    return [
        *_render_copy_instruction(render_explicit_lines(lock), _CONDA_LOCK_PATH),
        f"RUN {install_command} && micromamba clean --all --yes",
        f"ARG {lock.wheel_index.containers['conda']['activate']}",
        "",
    ]


def _render_pip_instructions(
    lock: Lock, steps: Sequence[PipStep], secret_names: Sequence[str]
) -> list[str]:
    lines = []
    commands = []
    pip_command = ["pip"]
    if any(LOCKED_BUILDS_VARIABLE in step.variables for step in steps):
        lines += _render_copy_instruction(render_pip_program().splitlines(), _PIP_PROGRAM_PATH)
        pip_command = ["python3", _PIP_PROGRAM_PATH]
    for number, step in enumerate(steps, 1):
        suffix = f"-{number}" if len(steps) > 1 else ""
        requirements_path = _REQUIREMENTS_PATH.format(suffix)
        constraints_path = _BUILD_CONSTRAINTS_PATH.format(suffix)
        lines += _render_copy_instruction(step.requirements.splitlines(), requirements_path)
        if constraints := step.list_constraints(f"file://{_DOWNLOADS_PATH}"):
            lines += _render_copy_instruction(constraints, constraints_path)
        command, *flags = step.list_arguments(_DOWNLOADS_PATH)
        arguments = [*pip_command, command, "--no-cache-dir", *flags, "-r", requirements_path]
        variables = step.get_variables(constraints_path)
        commands.append(format_command_line(arguments, variables, windows=False))
    if any(step.command == "download" for step in steps):
        commands.append(f"rm -r {_DOWNLOADS_PATH}")
    if lock.has_relative_paths:
        lines += ["WORKDIR /app", "COPY . ."]
    if not lock.conda_records:
        lines += [
            "",
            "RUN python3 -m venv /opt/venv",
            'ENV VIRTUAL_ENV=/opt/venv PATH="/opt/venv/bin:$PATH"',
        ]
    mounts = "".join(f"--mount=type=secret,id={name},env={name} " for name in secret_names)
    lines.append(f"RUN {mounts}{' && '.join(commands)}")
    return lines


def _render_copy_instruction(lines: Sequence[str], path: str) -> list[str]:
    """Return an instruction that writes `lines` to `path` in the image, from a here-document."""
    return [f"COPY <<'ACCELPICK_FILE' {path}", *lines, "ACCELPICK_FILE"]


def _collect_variables(lock: Lock) -> dict[str, str]:
    """Return the environment variables of the image."""
    variables = dict(lock.run_env)
    for backend in _list_backends_with_run_settings(lock):
        variables |= lock.wheel_index.containers["run"][backend].get("env", {})
    if lock.conda_records:
        variables |= lock.activation_variables
    return variables


def _format_env_instruction(name: str, value: str) -> str:
    if not (re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and re.fullmatch("[ -~]*", value)):
        message = f"a Dockerfile cannot set {name!r} to {value!r}"
        raise InputError(message, "set it with docker run -e")
    escaped_value = re.sub(r'["$\\]', r"\\\g<0>", value)
    return f'ENV {name}="{escaped_value}"'
