"""Rewrite the `needs` table of wheel_index/stacks.toml, from the newest releases on the index."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import partial

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from accelpick import AccelpickError, Machine, Options, Target
from accelpick.compatibility.files import select_best_file
from accelpick.environment.target import locate_environment
from accelpick.installation.context import apply_installer_configuration
from accelpick.installation.session import Session
from accelpick.machine.markers import MarkerEvaluator
from accelpick.redaction import open_redaction_scope
from accelpick.threads import map_parallel
from accelpick.wheel_index.model import WheelIndex

MAX_CONCURRENT_REQUESTS = 16
MACHINE = Machine("linux", "x86_64", "3.12", "glibc 2.39")


def fetch_requirements(name: str, session: Session) -> list[Requirement]:
    """Return the requirements of the newest final release of `name` with a readable wheel."""
    listing = session.repository.indexes.get_listing(name)
    for version in listing:
        if version.is_prerelease:
            continue
        wheels = [file for file in listing[version] if file.tag and not file.yanked]
        if wheel := select_best_file(wheels, MACHINE):
            with suppress(AccelpickError):
                lines = session.repository.get_wheel_metadata(wheel).requires
                return list(MarkerEvaluator(MACHINE).get_applicable_requirements(lines))
    return []


def fetch_dependency_names(name: str, session: Session, wheel_index: WheelIndex) -> list[str]:
    """Return the dependencies of `name`, except those that vary with its build.

    The family file of `name` describes those more precisely.
    """
    requirements = fetch_requirements(name, session)
    names = {canonicalize_name(requirement.name) for requirement in requirements}
    if wheel_index.get_project_role(name) not in (None, "runtime"):
        names = {name for name in names if not wheel_index.get_project_role(name)}
    return sorted(names)


def fetch_dependency_graph(wheel_index: WheelIndex) -> dict[str, list[str]]:
    """Return the dependencies of every project that is reachable from `wheel_index`."""
    environment = locate_environment(Target(), wheel_index=wheel_index)
    options = apply_installer_configuration(Options(), environment)
    graph: dict[str, list[str]] = {}
    pending = {*wheel_index.projects, *wheel_index.stacks["also"]}
    with Session(options, environment.interpreter, wheel_index=wheel_index) as session:
        fetch = partial(fetch_dependency_names, session=session, wheel_index=wheel_index)
        while names := sorted(pending - graph.keys()):
            results = map_parallel(fetch, names, MAX_CONCURRENT_REQUESTS)
            graph.update(zip(names, results, strict=True))
            pending = {dependency for name in names for dependency in graph[name]}
    return graph


@open_redaction_scope()
def main() -> None:
    wheel_index = WheelIndex()
    graph = fetch_dependency_graph(wheel_index)
    lines = [
        f"{name} = {json.dumps(' '.join(dependencies))}\n"
        for name, dependencies in sorted(graph.items())
        if dependencies
    ]
    path = wheel_index.bundled_directory / "stacks.toml"
    header = path.read_text().partition("[needs]\n")[0]
    path.write_text("".join([header, "[needs]\n", *lines]))


if __name__ == "__main__":
    main()
