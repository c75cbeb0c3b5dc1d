"""Rendering conda's environment.yml format."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping

from accelpick.output.shell import format_comment_lines
from accelpick.planning.plan import Plan


def _format_scalar(text: str) -> str:
    """Return `text` as a YAML scalar, which is quoted unless it can only be read as a string."""
    is_plain = re.fullmatch(r"[A-Za-z_][\w.=+/-]*", text, re.ASCII)
    is_keyword = re.fullmatch("(?i)y|n|yes|no|on|off|true|false|null", text)
    return text if is_plain and not is_keyword else json.dumps(text)


def _format_list_items(items: Iterable[str], indent: str = "  ") -> list[str]:
    return [f"{indent}- {_format_scalar(item)}" for item in items]


def render_environment_document(
    channels: Iterable[str],
    conda_specs: Iterable[str],
    pip_lines: Iterable[str],
    variables: Mapping[str, str],
) -> list[str]:
    """Return the lines of an environment.yml."""
    lines = ["channels:", *_format_list_items(channels)]
    lines += ["dependencies:", *_format_list_items(conda_specs)]
    if pip_items := _format_list_items(pip_lines, indent="      "):
        lines += ["  - pip:", *pip_items]
    if variables:
        lines.append("variables:")
        for name, value in variables.items():
            lines.append(f"  {_format_scalar(name)}: {json.dumps(value)}")
    return lines


def render_plan(plan: Plan) -> str:
    """Return an environment.yml that pins only what decides whether the packages run."""
    pip_lines = []
    if plan.pip:
        pip_lines += [f"--find-links {link}" for link in plan.pip.find_links]
        for line in plan.pip.lines:
            pip_lines.append(f"-e {line.pin}" if line.editable_directory else line.pin)
    comments = [f"For {plan.machine}."]
    if plan.env:
        assignments = " ".join(f"{name}={value}" for name, value in plan.env.items())
        comments.append(f"Create it with these set: {assignments}")
    body = render_environment_document(plan.channels, plan.requirements, pip_lines, plan.variables)
    return "\n".join([*format_comment_lines(comments), *body, ""])
