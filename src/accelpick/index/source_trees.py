"""Source trees, which are unpacked from an archive, checked out with git, or already on disk."""

from __future__ import annotations

import os
import subprocess
import tarfile
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from accelpick import limits
from accelpick.binaries.errors import CORRUPT_ARCHIVE_ERRORS
from accelpick.errors import InputError, InstallerError, NetworkError
from accelpick.index.cache import hash_text
from accelpick.network.credentials import parse_url_credentials
from accelpick.progress import hide_progress
from accelpick.redaction import redact_secrets, strip_credentials
from accelpick.urls import get_url_origin

DISK_BLOCK_SIZE = 4096  # The minimum space that a file occupies.
_BUILD_FILES = ("pyproject.toml", "setup.py")
_PROJECT_FILES = (*_BUILD_FILES, "setup.cfg")
_GIT_CREDENTIAL_HELPER = (
    '!f() { printf "username=%s\\npassword=%s\\n" "$ACCELPICK_USER" "$ACCELPICK_PASSWORD"; }; f'
)


def unpack_source_archive(archive: Path, directory: Path) -> Path:
    """Unpack `archive` into `directory`, within the size limit, and return the project's root."""
    unpacked_size = 0

    def add_member_size(size: int) -> None:
        nonlocal unpacked_size
        unpacked_size += max(size, DISK_BLOCK_SIZE)
        if unpacked_size > limits.MAX_UNPACKED_SDIST_SIZE:
            raise ValueError(f"it would take over {limits.MAX_UNPACKED_SDIST_SIZE >> 30} GB")

    def filter_member(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo:
        add_member_size(member.size)
        # This rejects a member outside the directory. zipfile sanitizes paths by itself.
        return tarfile.data_filter(member, path)

    try:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zip_file:
                for member in zip_file.infolist():
                    add_member_size(member.file_size)
                zip_file.extractall(directory)
        else:
            with tarfile.open(archive) as tar_file:
                tar_file.extractall(directory, filter=filter_member)
    except (OSError, tarfile.TarError, *CORRUPT_ARCHIVE_ERRORS) as error:
        raise NetworkError(f"cannot unpack {archive.name}: {error}") from None
    entries = list(directory.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else directory


def split_git_url(url: str) -> tuple[str, str | None]:
    """Return the repository URL and any revision of a `url` like `git+https://host/repo@rev`."""
    parts = urlsplit(url.removeprefix("git+"))
    prefix = f"{parts.scheme}://{parts.netloc}"
    if "@" not in parts.path:
        return prefix + parts.path, None
    path, _, revision = parts.path.rpartition("@")
    return prefix + path, revision


def _get_git_credential_variables(repository_url: str) -> dict[str, str]:
    """Return the variables that give git the credentials in `repository_url`, for its origin only.

    They must not stay in the URL, which git passes to its child processes as an argument.
    """
    if not repository_url.startswith("http"):
        return {}
    credentials = parse_url_credentials(repository_url)
    if not credentials:
        return {}
    variables = {"ACCELPICK_USER": credentials.username, "ACCELPICK_PASSWORD": credentials.password}
    setting_count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    key = f"credential.{get_url_origin(repository_url)}.helper"
    # The empty value disables the user's helpers, which would store the password.
    for helper in ("", _GIT_CREDENTIAL_HELPER):
        variables[f"GIT_CONFIG_KEY_{setting_count}"] = key
        variables[f"GIT_CONFIG_VALUE_{setting_count}"] = helper
        setting_count += 1
    return variables | {"GIT_CONFIG_COUNT": str(setting_count)}


def _list_refspecs(revision: str | None) -> list[str]:
    """Return the refspecs to fetch so that `revision`, or else the default branch, is available."""
    if not revision:
        return ["+HEAD:refs/heads/default"]
    refspecs = ["+refs/heads/*:refs/heads/*"]
    if revision.startswith("refs/"):
        refspecs.append(f"+{revision}:{revision}")
    return refspecs


@hide_progress()  # git may ask for a password.
def _run_git(url: str, directory: Path, *arguments: str) -> str:
    """Return the output of git in `directory`, which is a checkout of `url`."""
    env = os.environ | _get_git_credential_variables(split_git_url(url)[0])
    try:
        result = subprocess.run(["git", *arguments], cwd=directory, env=env, capture_output=True)
    except FileNotFoundError:
        raise InstallerError(f"{url} needs git, which is not on PATH") from None
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip()
        raise NetworkError(f"git cannot fetch {url}\n{reason}")
    return result.stdout.decode().strip()


def write_git_bundle(url: str, checkout_directory: Path, path: Path) -> None:
    """Write the history and the tags of a checkout of `url` to the absolute `path`."""
    _run_git(url, checkout_directory, "bundle", "create", "--quiet", str(path), "HEAD", "--tags")


def check_out_git_url(
    url: str, directory: Path, commit: str | None = None, bundle: Path | None = None
) -> str:
    """Check out `commit`, or else the revision of `url`, in `directory`, and return its hash.

    If there is a `bundle` from `write_git_bundle`, the repository is not contacted.
    """
    repository_url, revision = split_git_url(url)
    run_git = partial(_run_git, url, directory)
    if revision and revision.startswith("-"):
        raise InputError(f"{revision!r} is not a git revision")
    run_git("init", "--quiet")
    run_git("remote", "add", "origin", strip_credentials(repository_url))
    # Many projects compute their version from the full history and its tags.
    source = [str(bundle), "HEAD"] if bundle else ["origin", *_list_refspecs(revision)]
    run_git("fetch", "--quiet", "--tags", "--update-head-ok", *source)
    run_git("checkout", "--quiet", "--force", "--detach", commit or revision or "default", "--")
    if (directory / ".gitmodules").is_file():
        run_git("submodule", "update", "--quiet", "--init", "--recursive")
    return run_git("rev-parse", "HEAD")


def require_python_project(tree: Path, location: str) -> None:
    """Raise InputError, which names the tree as `location`, if `tree` cannot be built."""
    if not any((tree / name).is_file() for name in _BUILD_FILES):
        raise InputError(
            f"{redact_secrets(location)} is not a Python project: "
            "it has no pyproject.toml or setup.py"
        )


def _iter_source_files(tree: Path) -> Iterator[Path]:
    """Yield the files in `tree` in a stable order, except build output and virtual environments."""
    for directory, subdirectories, filenames in os.walk(tree):
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if not name.startswith(".")
            and not name.endswith((".egg-info", "__pycache__"))
            and not (directory == str(tree) and name in ("build", "dist"))
            and not os.path.exists(os.path.join(directory, name, "pyvenv.cfg"))
        )
        for filename in sorted(filenames):
            yield Path(directory, filename)


def compute_tree_fingerprint(tree: Path, *, editable: bool) -> str:
    """Return a digest that changes whenever installing `tree` again could give another result."""
    files = [tree / name for name in _PROJECT_FILES]
    if not editable:
        files += _iter_source_files(tree)
    file_states = []
    for file in filter(Path.is_file, files):
        stat = file.stat()
        file_states.append((str(file), stat.st_size, stat.st_mtime_ns))
    return hash_text(repr((editable, file_states)))
