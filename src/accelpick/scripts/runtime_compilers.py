"""The Dockerfile instructions that install the compilers which a lock's packages run."""

from __future__ import annotations

import shlex

from accelpick.lockfile.model import Lock
from accelpick.output.shell import format_comment_lines


def render_compiler_instructions(lock: Lock) -> list[str]:
    """Return the instructions for `lock`, or none if no package compiles code at run time.

    They install nothing in a base image that has the compilers already.
    """
    locked_names = {entry.name for entry in lock.entries}
    locked_names.update(record.name for record in lock.conda_records)
    project_names: set[str] = set()
    programs: set[str] = set()
    packages: set[str] = set()
    for compiler in lock.wheel_index.containers["compilers"]:
        if names := [name for name in compiler["projects"] if name in locked_names]:
            project_names.update(names)
            programs.add(compiler["program"])
            packages.update(compiler["packages"])
    if not project_names:
        return []
    test = " && ".join(shlex.join(["command", "-v", program]) for program in sorted(programs))
    install = shlex.join(["apt-get", "install", "-y", "--no-install-recommends", *sorted(packages)])
    comment = f"A compiler is needed at run time, by {', '.join(sorted(project_names))}."
    lines = [
        *format_comment_lines([comment]),
        f"RUN {test} || (apt-get update && {install} && rm -rf /var/lib/apt/lists/*)",
    ]
    if lock.conda_records:
        lines = ["USER root", *lines, f"USER {lock.wheel_index.containers['conda']['user']}"]
    return [*lines, ""]
