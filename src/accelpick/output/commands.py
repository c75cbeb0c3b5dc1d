"""A plan as commands for pip or uv."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace

from accelpick.config.options import Sources
from accelpick.output.setting_flags import iter_selection_flags, iter_setting_flags
from accelpick.output.shell import (
    format_command_line,
)
from accelpick.planning.plan import Plan, RequirementLine
from accelpick.redaction import find_placeholders
from accelpick.value_classes import value_class


@value_class
class _Installer:
    """The arguments that all commands for one installer and environment have in common."""

    is_uv: bool
    executable_arguments: Sequence[str]
    target_arguments: Sequence[str]
    source_arguments: Sequence[str]

    def build_install_command(self, *arguments: str) -> list[str]:
        return [
            *self.executable_arguments,
            "install",
            *self.target_arguments,
            *arguments,
            *self.source_arguments,
        ]

    def build_uninstall_command(self, names: Iterable[str]) -> list[str]:
        options = self.target_arguments if self.is_uv else ["-y"]
        return [*self.executable_arguments, "uninstall", *options, *names]


def describe_unset_variables(texts: Iterable[str], variable_names: Container[str]) -> list[str]:
    """Return a note for each placeholder in `texts` that is not among the set `variable_names`."""
    names = {match[1] for text in texts for match in find_placeholders(text)}
    return [
        f"a token in a URL is written as ${{{name}}}; set that variable to the token"
        for name in sorted(names)
        if name not in variable_names
    ]


def iter_source_flags(
    sources: Sources,
    *,
    redact_url: Callable[[str], str],
) -> Iterator[str]:
    """Yield the arguments that pass `sources` to pip or uv, with `redact_url` applied to values."""
    values_by_flag = {
        "--index-url": [sources.index_url] if sources.index_url else [],
        "--extra-index-url": sources.extra_index_urls,
        "--find-links": sources.find_links,
        "--constraint": sources.constraint_files,
    }
    for flag, values in values_by_flag.items():
        for value in values:
            yield from (flag, redact_url(value))
    yield from iter_selection_flags(sources, "only_binary", "no_binary")
    if sources.no_index:
        yield "--no-index"
    if sources.pre:
        yield "--pre"


def format_install_commands(
    plan: Plan,
    installer_name: str,
    sources: Sources,
    python: str | None = None,
    runner: Sequence[str] = (),
    *,
    redact_url: Callable[[str], str],
) -> list[str]:
    """Return the shell commands that apply `plan` with "pip" or "uv".

    `sources` has what the installer's own configuration lacks. `python` is an explicit target
    interpreter, and `runner` is a command that is required to run it, such as `conda run`.
    """
    if not plan.lines:
        return []
    source_arguments = list(iter_source_flags(sources, redact_url=redact_url))
    source_arguments += iter_setting_flags(sources, installer_name, redact_url=redact_url)
    source_arguments += _iter_format_flags(plan, sources)
    for link in plan.find_links:
        source_arguments += ["--find-links", link]
    if installer_name == "uv":
        # The plan was resolved over all indexes at once, as pip resolves.
        if sources.extra_index_urls and not (sources.first_index or sources.first_match):
            source_arguments += ["--index-strategy", "unsafe-best-match"]
        for line in plan.lines:
            for setting in line.config_settings:
                source_arguments.append(f"--config-settings-package={line.name}:{setting}")
        target_arguments = ["--python", python] if python else []
        if sources.install.break_system_packages:  # It is pip's setting, which uv does not read.
            target_arguments.append("--break-system-packages")
        installer = _Installer(True, ["uv", "pip"], target_arguments, source_arguments)
    else:
        pip_arguments = [*runner, python, "-m", "pip"] if python else ["pip"]
        installer = _Installer(False, pip_arguments, [], source_arguments)

    env = dict(plan.build_env)
    # Neither installer knows that a variable changes the wheel, so its cache must not be used.
    if env and plan.rebuilt and not installer.is_uv:
        env["PIP_NO_CACHE_DIR"] = "1"  # Unlike the flag, this applies to isolated builds too.
    windows = plan.machine.os == "windows"
    lines = []
    if plan.remove:
        command = installer.build_uninstall_command(plan.remove)
        lines.append(format_command_line(command, {}, windows=windows))
    for command in (
        *_list_shadowing_commands(plan, installer),
        *_list_extension_commands(plan, installer),
        *_list_configured_commands(plan, installer),
    ):
        lines.append(format_command_line(command, env, windows=windows))
    for command in _list_restoring_commands(plan, installer):
        lines.append(format_command_line(command, {}, windows=windows))
    return lines


def _list_restoring_commands(plan: Plan, installer: _Installer) -> list[list[str]]:
    """Return the commands that remove each generic project, and reinstall its substitute.

    The version of a substitute is unknown, so it is installed through the package that pins it.
    """
    if not plan.overwritten_substitutes:
        return []
    substitutes = list(plan.overwritten_substitutes.values())
    pins = [
        line.pin
        for line in plan.lines
        if line.index and set(substitutes).intersection(line.index.dependency_names)
    ]
    return [
        installer.build_uninstall_command([*plan.overwritten_substitutes, *substitutes]),
        installer.build_install_command(*pins),
    ]


def _iter_format_flags(plan: Plan, sources: Sources) -> Iterator[str]:
    """Yield the arguments for the formats that `plan` restricts, and `sources` does not."""
    for name in plan.no_binary:
        if name not in sources.no_binary:
            yield from ("--no-binary", name)
    for name in plan.only_binary:
        if name not in (*sources.only_binary, *sources.no_binary):
            yield from ("--only-binary", name)


def _list_requirement_arguments(lines: Iterable[RequirementLine]) -> list[str]:
    arguments = []
    for line in lines:
        if line.editable_directory:
            arguments.append("-e")
        arguments.append(line.pin)
    return arguments


def _list_build_commands(
    installer: _Installer, flags: Sequence[str], lines: Sequence[RequirementLine]
) -> list[list[str]]:
    """Return the commands that install `lines` with `flags`.

    pip gives --config-settings to every requirement of a command, so such a line has its own.
    """
    separate_lines = [line for line in lines if line.config_settings and not installer.is_uv]
    commands = []
    if pins := _list_requirement_arguments(line for line in lines if line not in separate_lines):
        commands.append(installer.build_install_command(*flags, *pins))
    for line in separate_lines:
        settings = [f"--config-settings={setting}" for setting in line.config_settings]
        arguments = dict.fromkeys([*flags, "--no-cache-dir"])
        pins = _list_requirement_arguments([line])
        commands.append(installer.build_install_command(*arguments, *settings, *pins))
    return commands


def _list_isolation_flags(plan: Plan, installer: _Installer) -> list[str]:
    """Return the flags for extensions given by path or URL, whose build backends run again."""
    names = [
        line.name
        for line in plan.lines
        if line.name in plan.extensions and (line.is_direct_url or line.editable_directory)
    ]
    if installer.is_uv:
        return [f"--no-build-isolation-package={name}" for name in names]
    return ["--no-build-isolation"] if names else []


def _list_shadowing_commands(plan: Plan, installer: _Installer) -> list[list[str]]:
    """Return pip's command for the packages that shadow inherited ones, except extensions.

    Without --ignore-installed, pip would accept an inherited build of the same version, and outside
    a venv it would uninstall the inherited package.
    """
    names = _get_shadowing_names(plan) - plan.extensions.keys()
    if installer.is_uv or not names:
        return []
    lines = [line for line in plan.lines if line.name in names]
    return _list_build_commands(installer, ["--ignore-installed", "--no-deps"], lines)


def _get_shadowing_names(plan: Plan) -> set[str]:
    return {package.name for package in plan.inherited_packages if package.replaces}


def _list_configured_commands(plan: Plan, installer: _Installer) -> list[list[str]]:
    """Return the final commands, with pip's builds that have --config-settings before them."""
    names = {line.name for line in plan.lines if line.config_settings}
    if installer.is_uv or not names:
        return _list_commands(plan, installer)
    unbuilt_names = names - plan.extensions.keys() - _get_shadowing_names(plan)
    unbuilt_lines = [line for line in plan.lines if line.name in unbuilt_names]
    remaining_plan = replace(
        plan,
        lines=[
            RequirementLine(line.text, line.installed_pin, line.name)
            if line.name in names
            else line
            for line in plan.lines
        ],
        rebuilt={name: pin for name, pin in plan.rebuilt.items() if name not in names},
    )
    return [
        *_list_build_commands(installer, ["--force-reinstall", "--no-deps"], unbuilt_lines),
        *_list_commands(remaining_plan, installer),
    ]


def _list_commands(plan: Plan, installer: _Installer) -> list[list[str]]:
    """Return the commands that install all requirements, and reinstall `plan.rebuilt`."""
    command = installer.build_install_command(*_list_requirement_arguments(plan.lines))
    command += _list_isolation_flags(plan, installer)
    if plan.no_deps:
        command.append("--no-deps")
    installed_names = {*plan.extensions, *(() if installer.is_uv else _get_shadowing_names(plan))}
    rebuilt = {name: pin for name, pin in plan.rebuilt.items() if name not in installed_names}
    if not rebuilt:
        return [command]
    if not installer.is_uv:
        reinstall_arguments = ["--force-reinstall", "--no-deps", *rebuilt.values()]
        return [installer.build_install_command(*reinstall_arguments), command]
    if plan.build_env:
        command.append("--no-cache")
    for name in rebuilt:
        command += ["--reinstall-package", name]
    return [command]


def _list_extension_commands(plan: Plan, installer: _Installer) -> list[list[str]]:
    """Return the commands that install the frameworks and tools, then compile the extensions."""
    if not plan.extensions:
        return []
    prerequisites = [
        line.pin
        for line in plan.lines
        if line.name in plan.extended_frameworks or line.is_constraint
    ]
    extension_lines = [line for line in plan.lines if line.name in plan.extensions]
    build_flags = ["--no-build-isolation", "--no-deps"]
    if installer.is_uv:
        build_flags += ["--reinstall", "--no-cache"]
    else:
        build_flags += ["--force-reinstall", "--no-cache-dir"]
        if _get_shadowing_names(plan) >= plan.extensions.keys():
            build_flags.append("--ignore-installed")
    if plan.inherited_packages:
        # The frameworks' dependencies may be inherited, so the installer must not resolve them.
        pins = _list_requirement_arguments(
            line for line in plan.lines if line.name not in plan.extensions
        )
        argument_lists = [plan.build_tools, ["--no-deps", *pins] if pins else []]
    else:
        argument_lists = [[*prerequisites, *plan.build_tools]]
    commands = [installer.build_install_command(*items) for items in argument_lists if items]
    return [*commands, *_list_build_commands(installer, build_flags, extension_lines)]
