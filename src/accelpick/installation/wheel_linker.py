"""Installing unpacked wheels by hard links, which is the default in place of pip or uv."""

from __future__ import annotations

import csv
import io
import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast, override

from installer.destinations import SchemeDictionaryDestination
from installer.records import InvalidRecordEntry, RecordEntry
from installer.scripts import Script
from installer.utils import Scheme, fix_shebang
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.binaries.errors import InvalidBinaryError
from accelpick.binaries.wheel_contents import UnpackedWheel, is_shared_member
from accelpick.errors import InstallerError
from accelpick.file_writing import create_file
from accelpick.index.cache import get_temporary_path
from accelpick.index.metadata import parse_headers
from accelpick.installation.entry_points import iter_script_entries
from accelpick.installation.schemes import (
    DATA_MEMBER_PATTERN,
    get_scheme_directories,
    list_pip_script_names,
)
from accelpick.machine.probe_runner import InterpreterFacts
from accelpick.threads import PriorityExecutor

if TYPE_CHECKING:
    from installer.scripts import LauncherKind

_INSTALLER_FILES = {"INSTALLER": b"accelpick\n", "REQUESTED": b""}
_COPY_SIZE = 1 << 20
_MIN_BATCH_LENGTH = 100
_MAX_THREADS = 4  # More would wait for the interpreter's lock.


class _Destination(SchemeDictionaryDestination):
    """Replaces an existing file instead of writing into it, because it may be a hard link."""

    def require_not_interpreter(self, target: Path) -> None:
        if target.exists() and target.samefile(self.interpreter):
            raise ValueError(f"it would replace the interpreter {target}")

    @override
    def write_to_fs(
        self, scheme: Scheme, path: str, stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        if os.path.isabs(path) or ".." in Path(path).parts:
            raise ValueError(f"{path} would be outside the environment")
        target = Path(self.scheme_dict[scheme], path)
        self.require_not_interpreter(target)
        target.unlink(missing_ok=True)
        # For an executable, the base class would clear the umask of all threads for a moment.
        record = super().write_to_fs(scheme, path, stream, is_executable=False)
        if is_executable:
            mode = target.stat().st_mode
            target.chmod(mode | (mode & 0o444) >> 2)
        return record


def link_wheels(
    paths: Sequence[Path],
    python: str,
    python_info: InterpreterFacts,
    metadata_files: Mapping[Path, Mapping[str, bytes]] | None = None,
) -> None:
    """Install the unpacked wheels at `paths` for `python`. Any older version must be uninstalled.

    `metadata_files` are added to each wheel's .dist-info directory, by file name.
    """
    linkers = {}
    owners = {}  # Of several wheels that have a file, the last one provides it.
    for path in paths:
        with _report_errors(path):
            linker = linkers[path] = _WheelLinker(UnpackedWheel(path), python, python_info)
        owners.update(dict.fromkeys(linker.package_files, linker))

    def install_batch(path: Path, targets: Sequence[str]) -> None:
        with _report_errors(path):
            linkers[path].install_package_files(targets)

    tasks = []
    for path, linker in linkers.items():
        targets = [target for target in linker.package_files if owners[target] is linker]
        tasks += [partial(install_batch, path, batch) for batch in _iter_batches(targets)]
    thread_count = min(os.process_cpu_count() or 1, _MAX_THREADS)
    # A rollback must not start while a thread still creates files.
    PriorityExecutor(thread_count).run_tasks(tasks, priority=0, wait_after_interruption=True)
    # With its metadata last, a package does not appear to be installed before it is.
    for path, linker in linkers.items():
        with _report_errors(path):
            linker.finish_installation((metadata_files or {}).get(path, {}))


@contextmanager
def _report_errors(path: Path) -> Iterator[None]:
    """Convert the errors of installing the wheel at `path` to InstallerError."""
    try:
        yield
    except OSError as error:
        raise InstallerError(f"installing {path.name} failed: {error}") from None
    except (ValueError, csv.Error, InvalidBinaryError, InvalidRecordEntry) as error:
        raise InstallerError(f"installing failed: {path.name} is invalid: {error}") from None


def _iter_batches(targets: Iterable[str]) -> Iterator[list[str]]:
    """Group `targets` by directory, because threads that write to one wait for each other."""
    targets_by_directory: dict[str, list[str]] = {}
    for target in targets:
        # On some file systems, names that differ only in case are the same.
        targets_by_directory.setdefault(target.rpartition("/")[0].lower(), []).append(target)
    batch: list[str] = []
    for directory_targets in targets_by_directory.values():
        batch += directory_targets
        if len(batch) >= _MIN_BATCH_LENGTH:
            yield batch
            batch = []
    if batch:
        yield batch


class _WheelLinker:
    def __init__(self, wheel: UnpackedWheel, python: str, python_info: InterpreterFacts) -> None:
        self._wheel = wheel
        self._python_info = python_info
        self._dist_info = _find_dist_info(wheel)
        self._root_scheme = _read_root_scheme(wheel, self._dist_info)
        project_name = wheel.path.name.partition("-")[0]
        directories = get_scheme_directories(project_name, python_info)
        self._directories = {scheme: paths[-1] for scheme, paths in directories.items()}
        launcher_kind = _get_launcher_kind(python_info)
        self._destination = _Destination(self._directories, python, launcher_kind)
        self._created_directories: set[str] = set()
        self._can_link = True
        self._new_file_access = _probe_new_file_access(self._directories[self._root_scheme])
        # The member for each scheme and path in it. As with pip and uv, one in .data has priority.
        names = sorted(wheel.list_names(), key=lambda name: ".data/" in name)
        self._members = {self._locate_member(name): name for name in names}
        for scheme, relative_path in self._members:
            if scheme == "data":  # This directory contains the others.
                self._destination.require_not_interpreter(
                    Path(self._directories[scheme], relative_path)
                )
        # A file must have one path for all wheels, although lib64 may be a link to lib.
        real_directories = {
            scheme: os.path.realpath(directory) for scheme, directory in self._directories.items()
        }
        # The members besides scripts and metadata, by the path at which they are installed.
        self.package_files = {
            f"{real_directories[scheme]}/{relative_path}": name
            for (scheme, relative_path), name in self._members.items()
            if scheme != "scripts" and not name.startswith(self._dist_info)
        }

    def install_package_files(self, targets: Iterable[str]) -> None:
        """Create `targets`, which are keys of `package_files`. Any thread may call this."""
        with self._wheel.open_pack() as pack:
            for target in targets:
                self._install_member(self.package_files[target], target, pack)

    def finish_installation(self, metadata_files: Mapping[str, bytes]) -> None:
        """Write the scripts and the metadata, and then RECORD."""
        record_path = f"{self._dist_info}/RECORD"
        installer_files = {
            f"{self._dist_info}/{name}": content
            for name, content in {**_INSTALLER_FILES, **metadata_files}.items()
        }
        record_file = io.StringIO(self._wheel.read_file(record_path).decode(), newline="")
        rows = {row[0]: row[1:3] for row in csv.reader(record_file) if len(row) >= 3}
        records = []
        with self._wheel.open_pack() as pack:
            for (scheme, relative_path), name in self._members.items():
                if name == record_path or name in installer_files:
                    continue
                if scheme == "scripts":
                    records.append((scheme, self._install_script(name, relative_path)))
                    continue
                if name.startswith(self._dist_info):
                    self._install_member(name, f"{self._directories[scheme]}/{relative_path}", pack)
                records.append((scheme, _create_record(relative_path, *rows.get(name, ("", "")))))
        records += [(Scheme("scripts"), record) for record in self._write_entry_points()]
        for name, content in installer_files.items():
            stream = io.BytesIO(content)
            record = self._destination.write_file(self._root_scheme, name, stream, False)
            records.append((self._root_scheme, record))
        records.append((self._root_scheme, RecordEntry(record_path, None, None)))
        # An entry point replaces a script of the same name.
        last_records = {(scheme, record.path): (scheme, record) for scheme, record in records}
        self._destination.finalize_installation(
            self._root_scheme, record_path, last_records.values()
        )

    def _locate_member(self, name: str) -> tuple[Scheme, str]:
        match = DATA_MEMBER_PATTERN.fullmatch(name)
        if not match:
            return self._root_scheme, name
        scheme = Scheme(match[1])
        if scheme not in self._directories:
            raise ValueError(f"{name} is not in a known subdirectory of .data")
        if self._directories[scheme] == self._directories[self._root_scheme]:
            scheme = self._root_scheme  # RECORD would otherwise have "./" before the path.
        return scheme, match[2]

    def _install_script(self, name: str, relative_path: str) -> RecordEntry:
        with (
            self._wheel.open_member(name) as file,
            fix_shebang(cast("BinaryIO", file), self._get_shebang()) as stream,
        ):
            return self._destination.write_to_fs(Scheme("scripts"), relative_path, stream, True)

    def _install_member(self, name: str, target: str, pack: BinaryIO) -> None:
        self._create_parent_directory(target)
        is_executable = self._wheel.is_executable(name)
        if self._wheel.is_packed(name):
            content = self._wheel.read_packed_member(name, pack)
            create_file(target, [content], is_executable=is_executable)
        else:
            self._link_or_copy(self._wheel.get_file_path(name), target, is_executable)

    def _create_parent_directory(self, target: str) -> None:
        directory = target.rpartition("/")[0]
        if directory not in self._created_directories:
            os.makedirs(directory, exist_ok=True)
            self._created_directories.add(directory)

    def _link_or_copy(self, source: str, target: str, is_executable: bool) -> None:
        status = os.stat(source)
        # A link keeps the owner and the mode of the cached file, which may differ from those here.
        has_same_access = _get_access(status) == self._new_file_access
        has_same_mode = os.name == "nt" or bool(status.st_mode & stat.S_IXUSR) == is_executable
        can_link = self._can_link and has_same_access and has_same_mode
        if can_link and is_shared_member(source, status.st_size):
            try:
                _replace_with_link(source, target)
                return
            except OSError:  # The cache is on another file system, or belongs to another user.
                self._can_link = False
        with open(source, "rb", buffering=0) as file:
            chunks = iter(partial(file.read, _COPY_SIZE), b"")
            create_file(target, chunks, is_executable=is_executable)

    def _get_shebang(self) -> str:
        """Return the text after "#!", which starts through sh if the path is long or has spaces."""
        python = self._destination.interpreter
        if os.name == "nt":
            return python
        _, script = Script("script", "module", "main", "console").generate(python, "posix")
        return script.decode().removeprefix("#!").partition("\n# -*- coding")[0]

    def _write_entry_points(self) -> Iterator[RecordEntry]:
        member_name = f"{self._dist_info}/entry_points.txt"
        if (self._root_scheme, member_name) not in self._members:
            return
        content = self._wheel.read_file(member_name).decode(errors="replace")
        for entry in iter_script_entries(content):
            module, function = entry.parse_reference()
            names = [entry.name]
            if entry.name == "pip":
                names = list_pip_script_names(self._python_info)
            elif module.startswith("pip.") and entry.name.startswith("pip3"):
                continue  # Those of an old wheel name the Python that built it.
            for name in names:
                yield self._destination.write_script(name, module, function, entry.section)


def _create_record(path: str, digest: str, size: str) -> RecordEntry:
    """Return the entry for `path`, whose row in the wheel's RECORD has `digest` and `size`."""
    try:
        return RecordEntry.from_elements(path, digest, size)
    except InvalidRecordEntry:  # pip and uv do not check these values either.
        return RecordEntry(path, None, None)


def _replace_with_link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        os.unlink(target)
        os.link(source, target)


def _get_access(status: os.stat_result) -> tuple[int, int, int]:
    """Return the owner, the group and the permissions to read and write in `status`."""
    return status.st_uid, status.st_gid, status.st_mode & 0o666


def _probe_new_file_access(directory: str) -> tuple[int, int, int]:
    """Return `_get_access` of a file that this process creates in `directory`."""
    os.makedirs(directory, exist_ok=True)
    path = get_temporary_path(Path(directory, "probe"))
    try:
        path.touch()
        return _get_access(path.stat())
    finally:
        path.unlink(missing_ok=True)


def _find_dist_info(wheel: UnpackedWheel) -> str:
    """Return the name of the .dist-info directory, which must agree with the wheel's file name."""
    member_names = wheel.list_names()
    top_level_names = {name.partition("/")[0] for name in member_names}
    names = [name for name in top_level_names if name.endswith(".dist-info")]
    if len(names) != 1:
        raise ValueError(f"it has {len(names)} .dist-info directories")
    for filename in ("METADATA", "WHEEL", "RECORD"):
        if f"{names[0]}/{filename}" not in member_names:
            raise ValueError(f"it has no {filename}")
    project_name, version, *_ = wheel.path.name.split("-")
    metadata = parse_headers(wheel.read_file(f"{names[0]}/METADATA"))
    declared_name, declared_version = metadata.get("Name", ""), metadata.get("Version", "")
    # Some vendors put a local version in the file name alone.
    versions = (Version(version), Version(Version(version).public))
    is_same_name = canonicalize_name(declared_name.strip()) == canonicalize_name(project_name)
    if not is_same_name or Version(declared_version) not in versions:
        raise ValueError(f"its METADATA is that of {declared_name} {declared_version}")
    return names[0]


def _read_root_scheme(wheel: UnpackedWheel, dist_info: str) -> Scheme:
    headers = parse_headers(wheel.read_file(f"{dist_info}/WHEEL"))
    format_version = headers.get("Wheel-Version", "").strip()
    if not format_version.startswith("1."):
        raise ValueError(f"its Wheel-Version is {format_version!r}, and only 1.x is supported")
    is_pure = headers.get("Root-Is-Purelib", "").strip().lower() == "true"
    return Scheme("purelib" if is_pure else "platlib")


def _get_launcher_kind(python_info: InterpreterFacts) -> LauncherKind:
    if os.name != "nt":
        return "posix"
    platform = python_info["build_platform"]
    return "win-ia32" if platform == "win32" else cast("LauncherKind", platform)
