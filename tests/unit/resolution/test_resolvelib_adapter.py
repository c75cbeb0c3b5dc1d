"""Each departure from resolvelib's stock search is needed for correctness or for scale."""

from pathlib import Path

import packages
import pytest
from resolvelib.resolvers import Resolution

from accelpick.resolution import solver
from accelpick.resolution.model import ProjectRequirement
from accelpick.resolution.resolvelib_adapter import IncrementalResolution

LOCAL = ("--no-index", "-f", ".")


class ResolutionWithStockCriteria(IncrementalResolution):
    def _find_known_match(self, criterion, requirement, parent):
        return None


class ResolutionWithStockCauses(IncrementalResolution):
    def _list_backjump_causes(self, criterion, failed_criteria):
        return self._extract_causes(failed_criteria)


def write_wheel(name, version, requires=()):
    filename, content = packages.create_wheel(name, str(version), requires)
    Path(filename).write_bytes(content)


@pytest.fixture
def measure_growth(pins, monkeypatch):
    """Return a function that measures the growth in requirement checks for 5x the packages."""
    calls = []
    is_satisfied_by = ProjectRequirement.is_satisfied_by

    def record_call(requirement, candidate):
        calls.append(requirement)
        return is_satisfied_by(requirement, candidate)

    def measure_factor(resolution_class, format_dependencies):
        monkeypatch.setattr(solver, "IncrementalResolution", resolution_class)
        call_counts = []
        for package_count in (20, 100):
            for number in range(package_count):
                write_wheel(f"p{number}", 1, format_dependencies(number))
            calls.clear()
            pins(*(f"p{number}" for number in range(package_count)), *LOCAL)
            call_counts.append(len(calls))
        return call_counts[1] / call_counts[0]

    monkeypatch.setattr(ProjectRequirement, "is_satisfied_by", record_call)
    return measure_factor


def test_stock_loop_is_quadratic_in_the_packages(measure_growth):
    assert measure_growth(IncrementalResolution, lambda _: []) < 6
    assert measure_growth(Resolution, lambda _: []) > 15


def test_stock_criteria_are_quadratic_in_the_dependants(measure_growth):
    write_wheel("common", 1000)

    def require_common(number):
        return [f"common>={number}"]

    assert measure_growth(IncrementalResolution, require_common) < 6
    assert measure_growth(ResolutionWithStockCriteria, require_common) > 12


def test_pinning_copies_no_state(pins, monkeypatch):
    """The stock search would keep a separate dict of criteria for each round."""
    criteria_by_round = []

    class RecordingResolution(IncrementalResolution):
        def _push_new_state(self):
            super()._push_new_state()
            criteria_by_round.append(self.state.criteria)

    monkeypatch.setattr(solver, "IncrementalResolution", RecordingResolution)
    for number in range(5):
        write_wheel(f"p{number}", 1)
    pins(*(f"p{number}" for number in range(5)), *LOCAL)
    assert len(criteria_by_round) > 5
    assert all(criteria is criteria_by_round[-1] for criteria in criteria_by_round[-6:])


def test_stock_causes_backjump_past_a_solution(cli, pins, monkeypatch):
    """`app` 2 needs `base` 2 only through two packages, and `plugin` excludes that."""
    write_wheel("app", 1)
    write_wheel("app", 2, ["tool==2"])
    write_wheel("tool", 2, ["lib==1"])
    write_wheel("lib", 1, ["base==2"])
    write_wheel("base", 1)
    write_wheel("base", 2)
    write_wheel("plugin", 2, ["base==1"])
    request = ("base", "plugin", "app", *LOCAL)
    assert pins(*request) == {"app": "1", "base": "1", "plugin": "2"}
    monkeypatch.setattr(solver, "IncrementalResolution", ResolutionWithStockCauses)
    assert cli("install", *request, "--dry-run", "--venv", "new").status == 1
