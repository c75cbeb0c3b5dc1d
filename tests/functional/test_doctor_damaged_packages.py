"""`doctor` restores the lost binaries of any package, and keeps private names off the indexes."""

import json
import sys
from pathlib import Path

import pytest
from compiled import create_linked_library
from helpers import HOST_TAG, NO_GPU, get_installed_versions, on_linux_x86, run_plain_installer

pytestmark = on_linux_x86
FLAGS = ("--no-verify", "--installer", "uv", *NO_GPU)
SITE = Path("env/lib/python{}.{}/site-packages".format(*sys.version_info))
ABI3_TAG = f"cp38-abi3-{HOST_TAG.rpartition('-')[2]}"
MODULE_PATH = "app/_core.abi3.so"
LIBRARY_PATH = "app.libs/libblas-1a2b.so"
TEST_MODULE_PATH = "app/tests/_fixture.abi3.so"


def create_module(**options):
    return create_linked_library(exports=["PyInit__core"], **options)


@pytest.fixture
def list_findings(cli):
    return lambda *arguments: cli("doctor", *FLAGS, *arguments, "--json").json["findings"]


@pytest.mark.parametrize(
    ("path", "size"), [(LIBRARY_PATH, None), (MODULE_PATH, None), (MODULE_PATH, 100)]
)
def test_deleted_or_truncated_binary_is_restored(index, cli, list_findings, path, size):
    files = {
        MODULE_PATH: create_module(needs=["libblas-1a2b.so"]),
        LIBRARY_PATH: create_linked_library(),
        TEST_MODULE_PATH: create_linked_library(),
        "app/liblinker.so": b"INPUT(libblas-1a2b.so)",
    }
    index.add("app", "1.0", [], ABI3_TAG, files)
    run_plain_installer("uv", "app")
    index.add("app", "2.0")
    (SITE / TEST_MODULE_PATH).unlink()
    assert list_findings("--venv", "env") == []
    (SITE / path).unlink()
    if size:
        (SITE / path).write_bytes(files[path][:size])
    assert [item["cause"] for item in list_findings("--venv", "env")] == ["files-missing"]
    cli("doctor", *FLAGS, "--venv", "env", "--fix", "-y")
    assert (get_installed_versions(), (SITE / path).read_bytes()) == ({"app": "1.0"}, files[path])


def test_absent_dependency_that_has_the_library_is_installed(index, cli):
    index.add("runtime", "1.0", [], ABI3_TAG, {"runtime/libruntime.so.6": create_linked_library()})
    module = create_module(needs=["libruntime.so.6"])
    index.add("app", "1.0", ["runtime"], ABI3_TAG, {MODULE_PATH: module})
    run_plain_installer("uv", "app", "--no-deps")
    result = cli("doctor", *FLAGS, "--venv", "env", "--fix", "-y")
    assert get_installed_versions() == {"app": "1.0", "runtime": "1.0"}, result.out


@pytest.mark.parametrize("origin", ["archive_info", "vcs_info", "list"])
def test_package_from_a_url_is_not_looked_up(index, list_findings, origin):
    for version in ("1.26.4", "2.2.6"):
        index.add("numpy", version)
    module = create_module(strings=["numpy.core.multiarray", "_ARRAY_API"])
    index.add("secret", "1.0", ["numpy"], ABI3_TAG, {"secret/_core.abi3.so": module})
    run_plain_installer("uv", "secret")
    index.add("secret", "99.0")
    url = "https://example.invalid/secret-1.0-py3-none-any.whl"
    arguments = ["--venv", "env"]
    if origin == "list":
        Path("list.txt").write_text(f"numpy==2.2.6\nsecret @ {url}")
        Path("log.txt").write_text(
            f'  File "{SITE.absolute()}/secret/__init__.py", line 1, in <module>\n'
            "ImportError: numpy.core.multiarray failed to import"
        )
        arguments = ["--installed", "list.txt", "--log", "log.txt"]
    else:
        direct_url = json.dumps({"url": url, origin: {}})
        (SITE / "secret-1.0.dist-info/direct_url.json").write_text(direct_url)
    index.requests.clear()
    (finding,) = list_findings(*arguments)
    assert "secret" not in str(index.requests)
    assert finding["fix"][0].startswith('accelpick install "numpy<2"')


def test_unreadable_record_is_an_error_that_names_it(index, cli):
    index.add("app", "1.0")
    run_plain_installer("uv", "app")
    (SITE / "app-1.0.dist-info/RECORD").write_text("a" * 200_000)
    result = cli("doctor", *FLAGS, "--venv", "env")
    assert "app-1.0.dist-info/RECORD is damaged" in result.err
