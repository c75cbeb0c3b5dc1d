"""The `WheelIndex` value, and the agreement of its types with the bundled files."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError
from typing import get_args, get_origin, get_type_hints, is_typeddict

import pytest
from packaging.version import Version

from accelpick.index_tools.validators import derive_validator
from accelpick.models.binary_info import BinaryInfo
from accelpick.models.build import COMPATIBILITY_FIELDS, Build
from accelpick.wheel_index import rules
from accelpick.wheel_index.default import get_default_wheel_index
from accelpick.wheel_index.tables.build_failures import BuildFailuresTable
from accelpick.wheel_index.tables.clouds import CloudsTable
from accelpick.wheel_index.tables.clusters import ClustersTable
from accelpick.wheel_index.tables.conda import CondaTable
from accelpick.wheel_index.tables.containers import ContainersTable
from accelpick.wheel_index.tables.cuda import CudaTable
from accelpick.wheel_index.tables.family import BuildValues, CompatibilityValues, Family
from accelpick.wheel_index.tables.flavours import FlavoursTable
from accelpick.wheel_index.tables.generated import BinaryInfoRecord
from accelpick.wheel_index.tables.hardware import HardwareTable
from accelpick.wheel_index.tables.libraries import LibrariesTable
from accelpick.wheel_index.tables.ordinary import OrdinaryTable
from accelpick.wheel_index.tables.platform_indexes import PlatformIndexesTable
from accelpick.wheel_index.tables.products import ProductsTable
from accelpick.wheel_index.tables.registries import RegistriesTable
from accelpick.wheel_index.tables.signatures import SignaturesTable
from accelpick.wheel_index.tables.stacks import StacksTable

TYPE_BY_TABLE_NAME = {
    "build_failures": BuildFailuresTable,
    "clouds": CloudsTable,
    "clusters": ClustersTable,
    "conda": CondaTable,
    "containers": ContainersTable,
    "cuda": CudaTable,
    "flavours": FlavoursTable,
    "hardware": HardwareTable,
    "ordinary": OrdinaryTable,
    "libraries": LibrariesTable,
    "platform_indexes": PlatformIndexesTable,
    "products": ProductsTable,
    "registries": RegistriesTable,
    "signatures": SignaturesTable,
    "stacks": StacksTable,
}


def create_overlay(directory, *, baseline, macos, removed_version, runtime_name):
    files = {
        "cuda.toml": f'baseline = "{baseline}"\n[major_by_name]\n"11" = ["{runtime_name}"]',
        "families/torch.toml": f'[[amend]]\nprojects = ["torch"]\nrows = [{{ macos = "{macos}" }}]',
        "generated/torch.json": json.dumps({"releases": {removed_version: None}}),
    }
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    return directory


def get_required_macos_versions(wheel_index):
    torch = wheel_index.get_project("torch")
    builds = rules.get_release_builds(torch, Version("2.12.1"), "linux-x86_64")
    return {build.macos for build in builds}


def iter_missing_keys(value, annotation):
    """Yield each required key of a TypedDict in `annotation` that `value` lacks."""
    annotation = getattr(annotation, "__value__", annotation)
    if is_typeddict(annotation):
        yield from annotation.__required_keys__ - value.keys()
        hints = get_type_hints(annotation)
        for key, item in value.items():
            yield from iter_missing_keys(item, hints[key])
    elif get_origin(annotation) in (dict, list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_missing_keys(item, get_args(annotation)[-1])


def test_indexes_with_different_overlays_are_independent(wheel_index, tmp_path):
    first = wheel_index.with_overlay(
        create_overlay(
            tmp_path / "first",
            baseline="1.0",
            macos="1",
            removed_version="2.10.0",
            runtime_name="a",
        )
    )
    second = wheel_index.with_overlay(
        create_overlay(
            tmp_path / "second",
            baseline="2.0",
            macos="2",
            removed_version="2.11.0",
            runtime_name="b",
        )
    )
    indexes = (first, second, wheel_index)

    assert [index.cuda["baseline"] for index in indexes] == ["1.0", "2.0", "12.0"]
    assert [index.get_project_role("a") for index in indexes] == ["runtime", None, None]
    assert [index.get_project_role("b") for index in indexes] == [None, "runtime", None]
    assert [get_required_macos_versions(index) for index in indexes] == [{"1"}, {"2"}, {None}]
    records = [index.get_release_records("torch") for index in indexes]
    assert [Version("2.10.0") in releases for releases in records] == [False, True, True]
    assert [Version("2.11.0") in releases for releases in records] == [True, False, True]
    assert get_default_wheel_index() is wheel_index


def test_index_is_immutable(wheel_index):
    for attribute in ("overlay_directory", "cuda"):
        with pytest.raises(FrozenInstanceError):
            setattr(wheel_index, attribute, None)


def test_threads_receive_the_same_project_instance(wheel_index):
    unloaded_index = wheel_index.with_overlay(None)
    with ThreadPoolExecutor(4) as executor:
        projects = set(executor.map(unloaded_index.get_project, ["torch"] * 4))
    assert projects == {unloaded_index.projects["torch"]}


@pytest.mark.wheel_index("bundled")
def test_bundled_files_match_their_types(wheel_index):
    names = {path.stem for path in wheel_index.bundled_directory.glob("*.toml")}
    assert names == TYPE_BY_TABLE_NAME.keys()
    cases = [(wheel_index.load_table(name), TYPE_BY_TABLE_NAME[name]) for name in names]
    cases += [(family, Family) for family in wheel_index.families.values()]
    for table, annotation in cases:
        assert list(derive_validator(annotation)(table, "")) == []
        assert list(iter_missing_keys(table, annotation)) == []


def test_build_keys_are_those_of_family_files():
    assert Build().to_dict().keys() == {*get_type_hints(BuildValues), "unread"}
    assert {*COMPATIBILITY_FIELDS, "evidence"} == get_type_hints(CompatibilityValues).keys()


def test_binary_info_round_trips_every_stored_key():
    record = {key: key for key in get_type_hints(BinaryInfoRecord)}
    assert list(BinaryInfo.from_json(record).to_json().items()) == list(record.items())
