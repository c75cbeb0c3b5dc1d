"""A plan lists its picks first, and summarizes only the ordinary wheels that it adds."""

from dataclasses import replace

import pytest

from accelpick import Description, pick
from accelpick.cli.plan_text import format_changes
from accelpick.cli.terminal import render_blocks
from accelpick.models.release import DistributionFile
from accelpick.planning.plan import Package, PackageAction


def create_package(name, version="1", *, replaces=None, tag="py3-none-any", size=1000):
    action = PackageAction.REPLACE if replaces else PackageAction.INSTALL
    return Package(name, version, action, replaces, DistributionFile(name, tag, size=size))


@pytest.fixture
def plan():
    packages = [
        *(create_package(name) for name in "abc"),
        create_package("large", size=5000),
        create_package("numpy", "1.26", replaces="2.1"),
        create_package("source", tag=""),
        create_package("torch", "2.1+cpu", replaces="2.1+cu126"),
    ]
    return replace(pick(["torch"], Description(gpus=["none"])), packages=packages, remove=["old"])


def render_rows(plan, *, verbose):
    text = render_blocks(format_changes(plan, verbose=verbose), width=None, use_color=False)
    return [" ".join(line.split()) for line in text.splitlines() if line]


def test_only_ordinary_additions_are_summarized(plan):
    assert render_rows(plan, verbose=False) == [
        "- old conflicts with these",
        "~ torch 2.1+cpu 1.0 kB replaces 2.1+cu126",
        "~ numpy 1.26 1.0 kB replaces 2.1, a downgrade",
        "+ source 1 1.0 kB built from source",
        "+ 4 other packages, 8.0 kB: large, a, b and 1 more (-v lists them)",
        "7 packages to install, 11.0 kB.",
    ]


def test_verbose_plan_lists_every_package(plan):
    names = [row.split()[1] for row in render_rows(plan, verbose=True)[:-1]]
    assert names == ["old", "torch", "a", "b", "c", "large", "numpy", "source"]
