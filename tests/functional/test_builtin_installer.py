"""The default installer links wheels from one unpacked copy, with the result of pip and uv."""

import csv
import errno
import hashlib
import io
import os
import platform
import shutil
import signal
import subprocess
import threading
import time
import zipfile
import zlib
from pathlib import Path

import packages
import pytest
from helpers import NO_GPU, get_installed_versions, run_plain_installer

from accelpick import file_writing
from accelpick.binaries import inflation
from accelpick.binaries.errors import InvalidBinaryError
from accelpick.binaries.wheel_contents import ArchivedWheel
from accelpick.installation import wheel_linker

FLAGS = ("--no-verify", *NO_GPU)
WHEEL_PATH = "/files/app-1-py3-none-any.whl"
FILES = {
    "app/__init__.py": "def main():\n    print('main')\n",
    "app/model.so": "weights",
    "app-1.data/purelib/app_pure.py": "",
    "app-1.data/platlib/app_native.bin": "native",
    "app-1.data/data/share/app/notes.txt": "notes",
    "app-1.data/headers/app.h": "int main();",
    "app-1.data/scripts/app-tool": "#!python\nimport sys\nprint(sys.prefix)\n",
    "app-1.dist-info/entry_points.txt": "[console_scripts]\nApp = app:main [x]\n[other]\na = b\n",
}


@pytest.fixture
def install(ok):
    return lambda venv, *arguments: ok("install", "app", "--venv", venv, *FLAGS, *arguments)


def get_site_directory(venv):
    (directory,) = Path(venv).glob("lib/*/site-packages")
    return directory


def list_recorded_paths(venv):
    record = get_site_directory(venv) / "app-1.dist-info/RECORD"
    paths = {row[0] for row in csv.reader(record.read_text().splitlines())}
    return {path for path in paths if not path.endswith((".json", ".pyc"))}


def rewrite_wheel(data, edit_members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    edit_members(members)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_files_are_those_of_other_installers_and_they_can_uninstall_them(index, install, installer):
    index.add("app", "1", files=FILES)
    install("env")
    assert run_plain_installer(installer, "app", venv="other").returncode == 0
    paths = list_recorded_paths("env")
    assert paths == list_recorded_paths("other")
    site_directory = get_site_directory("env")
    assert all((site_directory / path).is_file() for path in paths)
    index.add("app", "2")
    assert run_plain_installer(installer, "app==2").returncode == 0
    assert not any((site_directory / path).exists() for path in paths)


def test_scripts_run_in_a_directory_with_spaces_despite_an_irregular_plugin(index, install):
    name = "app-1.dist-info/entry_points.txt"
    index.add("app", "1", files=FILES | {name: FILES[name] + "theme = my-theme/static\n"})
    install("my env")
    outputs = [subprocess.check_output(f"my env/bin/{name}") for name in ("App", "app-tool")]
    assert outputs == [b"main\n", f"{Path('my env').absolute()}\n".encode()]


def test_cache_has_one_copy_that_serves_another_environment_offline(index, install, tmp_path):
    index.add("app", "1", files=FILES, sidecar=True)
    install("first")
    install("second", "--offline")
    assert index.paths.count(WHEEL_PATH) == 1
    assert (get_site_directory("second") / "app/model.so").stat().st_nlink == 3
    assert not [path for path in (tmp_path / "cache").rglob("*.whl") if path.is_file()]


def test_edited_text_file_changes_no_other_environment(index, install):
    files = dict.fromkeys(["app/__init__.py", "app/cacert.pem", "app/apprc"], "original")
    index.add("app", "1", files=files | {"app/weights.bin": bytes(1 << 20)})
    install("first")
    install("second", "--offline")
    for name in files:
        (get_site_directory("first") / name).write_text("edited")
    assert {name: (get_site_directory("second") / name).read_text() for name in files} == files
    assert (get_site_directory("second") / "app/weights.bin").stat().st_nlink == 3


def test_file_has_the_permissions_of_the_current_umask(index, install):
    index.add("app", "1", files=FILES)
    previous_umask = os.umask(0o077)
    try:
        install("private")
        os.umask(0o022)
        install("public")
    finally:
        os.umask(previous_umask)
    paths = [get_site_directory(venv) / "app/model.so" for venv in ("private", "public")]
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o600, 0o644]


@pytest.mark.parametrize(
    ("change_file", "download_count"),
    [(lambda path: path.write_text("WEIGHTS"), 2), (Path.unlink, 2), (Path.touch, 1)],
    ids=["edited", "deleted", "touched"],
)
def test_damaged_cache_entry_is_replaced(index, install, tmp_path, change_file, download_count):
    index.add("app", "1", files=FILES, sidecar=True)
    install("first")
    (path,) = (tmp_path / "cache").rglob("model.so")
    change_file(path)
    install("second")
    install("third", "--offline")
    assert (get_site_directory("third") / "app/model.so").read_text() == "weights"
    assert index.paths.count(WHEEL_PATH) == download_count


@pytest.mark.parametrize("keeps_time", [False, True])
def test_damaged_pack_file_is_replaced(index, install, cli, tmp_path, keeps_time):
    index.add("app", "1", files=FILES, sidecar=True)
    install("first")
    (wheel_directory,) = (tmp_path / "cache").rglob("app-1-py3-none-any.whl")
    pack = wheel_directory.with_name("pack")
    status = pack.stat()
    pack.write_bytes(bytes(status.st_size))
    if keeps_time:  # As after a power failure.
        os.utime(pack, ns=(status.st_atime_ns, status.st_mtime_ns))
        result = cli("install", "app", "--venv", "second", *FLAGS)
        assert (result.status, "run the command again" in result.err) == (3, True)
    install("second")
    path = get_site_directory("second") / "app/__init__.py"
    assert (path.read_text(), index.paths.count(WHEEL_PATH)) == (FILES["app/__init__.py"], 2)


def test_each_file_of_several_batches_has_its_content_and_mode(index, install):
    contents = {f"app/part{number % 7}/file{number}.py": str(number) for number in range(300)}
    tool = zipfile.ZipInfo("app/tool")
    tool.external_attr = 0o755 << 16
    _, data = packages.create_wheel("app", "1", files=contents)
    data = rewrite_wheel(data, lambda members: members.update({tool: b"#!/bin/sh"}))
    index.list("/simple/app/", WHEEL_PATH, data)
    install("env")
    site_directory = get_site_directory("env")
    assert {name: (site_directory / name).read_text() for name in contents} == contents
    names = [*contents, "app/tool"]
    assert [name for name in names if os.access(site_directory / name, os.X_OK)] == ["app/tool"]


def test_file_of_two_wheels_in_one_install_is_that_of_the_last(index, install):
    names = [f"shared/file{number}.py" for number in range(150)]
    index.add("app", "1", files=dict.fromkeys(names, "app"))
    index.add("other", "1", files=dict.fromkeys(names, "other"))
    install("env", "other")
    assert {(get_site_directory("env") / name).read_text() for name in names} == {"other"}


def test_file_in_lib_and_in_lib64_is_that_of_the_last_wheel(index, install, monkeypatch):
    def link_with_lib64(paths, python, python_info, files):
        purelib = python_info["site_packages"][0]
        Path("lib64").symlink_to(purelib)
        python_info = python_info | {"site_packages": [purelib, str(Path("lib64").absolute())]}
        wheel_linker.link_wheels(paths, python, python_info, files)

    def run_in_reverse(_, tasks, **__):
        for task in reversed(tasks):
            task()

    index.add("app", "1", files={"shared.py": "app"})
    index.add("other", "1", files={"other-1.data/platlib/shared.py": "other"})
    monkeypatch.setattr("accelpick.installation.transaction.link_wheels", link_with_lib64)
    monkeypatch.setattr(wheel_linker.PriorityExecutor, "run_tasks", run_in_reverse)
    install("env", "other")
    assert (get_site_directory("env") / "shared.py").read_text() == "other"


def test_record_has_one_correct_row_for_each_path(index, install):
    files = {
        "app-1.data/purelib/app/__init__.py": "has priority",
        "app-1.data/scripts/App": "is replaced by the entry point",
        "app/line\u2028separator.txt": "text",
    }
    index.add("app", "1", files=files | FILES)
    install("env")
    site_directory = get_site_directory("env")
    assert (site_directory / "app/__init__.py").read_text() == "has priority"
    with (site_directory / "app-1.dist-info/RECORD").open() as record:
        rows = [row for row in csv.reader(record) if not row[0].endswith("RECORD")]
    actual_sizes = [str((site_directory / row[0]).stat().st_size) for row in rows]
    assert [row[2] for row in rows] == actual_sizes


def test_chmod_in_one_environment_does_not_reach_a_later_one(index, install, monkeypatch):
    tool = zipfile.ZipInfo("app/tool")
    tool.external_attr = 0o755 << 16
    _, data = packages.create_wheel("app", "1", files=FILES)
    data = rewrite_wheel(data, lambda members: members.update({tool: bytes(1 << 20)}))
    index.list("/simple/app/", WHEEL_PATH, data)
    install("first")
    names = ["app/tool", "app/model.so"]
    for name in names:
        path = get_site_directory("first") / name
        path.chmod(path.stat().st_mode ^ 0o111)
    monkeypatch.delattr(os, "umask")  # It cannot be read without a change for other threads.
    install("second")
    site_directory = get_site_directory("second")
    assert [name for name in names if os.access(site_directory / name, os.X_OK)] == ["app/tool"]


def test_file_stays_in_the_page_cache_only_if_it_will_be_scanned(
    index, install, monkeypatch, tmp_path
):
    evictions = []

    def record_file(_, path, size, *, evict):
        if path.endswith("core.so"):
            evictions.append(evict)

    monkeypatch.setattr(file_writing.Writeback, "submit_file", record_file)
    tag = f"py3-none-linux_{platform.machine()}"
    index.add("app", "1", files={"core.so": "code"}, tag=tag, sidecar=True)
    install("first")
    (unpacked_directory,) = (tmp_path / "cache").rglob("unpacked-*")
    shutil.rmtree(unpacked_directory)
    install("second")  # The scan is still cached.
    assert evictions == [False, True]


def test_files_are_copied_from_another_file_system(index, install, monkeypatch):
    def refuse_link(*_, **__):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    index.add("app", "1", files=FILES)
    monkeypatch.setattr(os, "link", refuse_link)
    install("env")
    path = get_site_directory("env") / "app/model.so"
    assert (path.read_text(), path.stat().st_nlink) == ("weights", 1)


def test_full_disk_before_the_first_change_names_the_environment(index, cli, monkeypatch):
    def refuse_write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    index.add("app", "1")
    monkeypatch.setattr("accelpick.transactions.rollback_point.append_records", refuse_write)
    result = cli("install", "app", "--venv", "env", *FLAGS)
    assert (result.status, f"rollback in {Path('env').resolve()}" in result.err) == (3, True)


def test_rollback_after_an_interruption_waits_for_the_linking_threads(
    index, install, cli, monkeypatch
):
    has_written = threading.Event()

    def interrupt_and_create_file(*arguments, **options):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.3)
        file_writing.create_file(*arguments, **options)
        has_written.set()

    index.add("app", "1")
    index.add("other", "1")
    install("env")
    monkeypatch.setattr(wheel_linker, "create_file", interrupt_and_create_file)
    assert cli("install", "other", "--venv", "env", *FLAGS).status == 130
    assert has_written.wait(30)
    assert not (get_site_directory("env") / "other.py").exists()


def test_shared_file_is_replaced_without_changing_the_cache(index, install, ok):
    index.add("app", "1", files={"shared.so": "app"})
    index.add("other", "1", files={"shared.so": "other"})
    install("first")
    ok("install", "other", "--venv", "first", *FLAGS)
    install("second", "--offline")
    contents = [
        (get_site_directory(venv) / "shared.so").read_text() for venv in ("first", "second")
    ]
    assert contents == ["other", "app"]


def test_required_hash_is_checked_against_an_unpacked_wheel(index, install, cli):
    index.add("app", "1")
    install("first")
    digest = hashlib.sha512(index.files[WHEEL_PATH]).hexdigest()
    statuses = []
    for position, value in enumerate(["0" * 128, digest]):
        Path("requirements.txt").write_text(f"app==1 --hash=sha512:{value}")
        statuses.append(cli("install", "-r", "requirements.txt", "--venv", position, *FLAGS).status)
    offline_result = cli("install", "-r", "requirements.txt", "--venv", "env", "--offline", *FLAGS)
    assert [*statuses, offline_result.status] == [3, 0, 0]


@pytest.mark.parametrize(
    ("compression", "has_isal"),
    [
        (zipfile.ZIP_DEFLATED, inflation.HAS_ISAL),
        (zipfile.ZIP_DEFLATED, False),
        (zipfile.ZIP_BZIP2, inflation.HAS_ISAL),
        (zipfile.ZIP_ZSTANDARD, inflation.HAS_ISAL),
    ],
)
def test_compressed_members_are_unpacked(index, install, monkeypatch, compression, has_isal):
    if not has_isal:
        monkeypatch.setattr(inflation, "HAS_ISAL", False)
        monkeypatch.setattr(inflation, "zlib", zlib)
    contents = {"empty.bin": b"", "zeros.bin": bytes(3 << 20), "noise.bin": os.urandom(600_000)}
    _, data = packages.create_wheel("app", "1", files=contents)
    index.list("/simple/app/", WHEEL_PATH, rewrite_wheel(data, len, compression))
    install("env")
    assert {name: (get_site_directory("env") / name).read_bytes() for name in contents} == contents


@pytest.mark.parametrize(
    ("member", "content", "expected_message"),
    [
        ("../../escaped", b"", "outside the environment"),
        ("/escaped", b"", "outside the environment"),
        ("app.py/file", b"", "both a file and a directory"),
        ("app.py/directory/file", b"", "both a file and a directory"),
        ("app-2.data/scripts/python3", b"", "would replace the interpreter"),
        ("app-2.data/data/bin/python", b"", "would replace the interpreter"),
        ("app-2.data/unknown/file", b"", "known subdirectory"),
        ("other-1.dist-info/METADATA", b"", "2 .dist-info directories"),
        ("app-2.dist-info/WHEEL", b"Wheel-Version: 2.0", "Wheel-Version"),
        ("app-2.dist-info/METADATA", b"Name: app\nVersion: 3", "that of app 3"),
        ("app-2.dist-info/entry_points.txt", b"[console_scripts]\n../a = b:c", "outside"),
        ("app-2.dist-info/entry_points.txt", b"[console_scripts]\na = b", "names no function"),
        ("app-2.dist-info/entry_points.txt", b"[console_scripts]\na", "invalid"),
    ],
)
def test_invalid_wheel_leaves_the_environment_unchanged(
    index, install, cli, tmp_path, member, content, expected_message
):
    index.add("app", "1")
    install("env")
    filename, data = packages.create_wheel("app", "2")
    invalid_data = rewrite_wheel(data, lambda members: members.update({member: content}))
    index.list("/simple/app/", f"/files/{filename}", invalid_data)["core-metadata"] = True
    index.files[f"/files/{filename}.metadata"] = packages.format_metadata("app", "2").encode()
    result = cli("install", "app==2", "--venv", "env", "--refresh", *FLAGS)
    assert (result.status, expected_message in result.err) == (3, True), result.err
    assert get_installed_versions() == {"app": "1"}
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize(
    "compression",
    [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD],
)
def test_damaged_data_of_each_compression_method_is_reported(compression):
    _, data = packages.create_wheel("app", "1", files={"a": str(list(range(1000)))})
    data = rewrite_wheel(data, len, compression)
    archive = zipfile.ZipFile(io.BytesIO(data[:42] + b"\xff" * 30 + data[72:]))
    with pytest.raises(InvalidBinaryError, match="its member a is damaged"):
        ArchivedWheel(archive).read_file("a")


def test_member_with_a_wrong_checksum_is_refused(index, cli):
    _, data = packages.create_wheel("app", "1", files=FILES)
    index.list("/simple/app/", WHEEL_PATH, data.replace(b"weights", b"WEIGHTS"))
    result = cli("install", "app", "--venv", "env", *FLAGS)
    assert (result.status, "app/model.so is damaged" in result.err) == (3, True)


@pytest.mark.parametrize("member", ["app/__init__.py", "app/model.so"], ids=["packed", "linked"])
def test_damaged_deflate_stream_leaves_the_environment_unchanged(index, install, cli, member):
    index.add("app", "1")
    install("env")
    content = b"".join(b"%d\n" % number for number in range(1000))
    filename, data = packages.create_wheel("app", "2", files={member: content})
    data = rewrite_wheel(data, len)
    stream = zlib.compress(content, wbits=-zlib.MAX_WBITS)
    assert stream in data
    damaged_data = data.replace(stream, stream[:500] + bytes(len(stream) - 500))
    index.list("/simple/app/", f"/files/{filename}", damaged_data)
    result = cli("install", "app==2", "--venv", "env", "--refresh", *FLAGS)
    assert (result.status, f"{member} is damaged" in result.err) == (3, True), result.err
    assert get_installed_versions() == {"app": "1"}


@pytest.mark.parametrize(
    ("arguments", "variable", "expected_installer"),
    [
        ((), None, "accelpick"),
        (("--installer", "pip"), None, "pip"),
        (("--installer", "uv"), None, "uv"),
        ((), "UV_COMPILE_BYTECODE", "uv"),
    ],
)
def test_named_installer_writes_the_files(
    index, install, monkeypatch, arguments, variable, expected_installer
):
    if variable:
        monkeypatch.setenv(variable, "1")
    index.add("app", "1")
    install("env", *arguments)
    path = get_site_directory("env") / "app-1.dist-info/INSTALLER"
    assert path.read_text().strip() == expected_installer


def test_pruning_removes_unused_wheels_and_leaves_environments_intact(index, install, ok, tmp_path):
    index.add("app", "1", files=FILES)
    install("env")
    manifests = list((tmp_path / "cache").rglob("manifest.json"))
    for manifest in manifests:
        os.utime(manifest, (0, 0))
    ok("install", "app", "--reinstall", "app", "--venv", "env", *FLAGS)
    ok("cache", "prune")
    (remaining_manifest,) = filter(Path.exists, manifests)  # Only pip's wheel was not used again.
    assert (remaining_manifest.parent / "app-1-py3-none-any.whl/app/model.so").exists()
    ok("cache", "clean")
    assert not remaining_manifest.parent.exists()
    assert (get_site_directory("env") / "app/model.so").read_text() == "weights"


@pytest.mark.parametrize("source", ["index", "path"])
def test_damaged_zstandard_metadata_is_reported(index, cli, source):
    filename, data = packages.create_wheel("app", "1")
    frame_magic = b"\x28\xb5\x2f\xfd"
    data = rewrite_wheel(data, len, zipfile.ZIP_ZSTANDARD).replace(frame_magic, bytes(4))
    index.list("/simple/app/", WHEEL_PATH, data)
    Path(filename).write_bytes(data)
    requirement = "app" if source == "index" else f"./{filename}"
    result = cli("install", requirement, "--venv", "env", "--dry-run", *FLAGS)
    assert (result.status != 0, "METADATA is damaged" in result.err) == (True, True), result.err
