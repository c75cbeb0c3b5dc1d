"""The definitions of the flags that several commands share."""

from __future__ import annotations

from argparse import Action, ArgumentParser, BooleanOptionalAction
from collections.abc import Callable

from accelpick.cli.terminal import COLOR_MODES

# The `add_argument` method of a parser or of an argument group.
type AddArgument = Callable[..., Action]


def add_machine_arguments(parser: ArgumentParser) -> None:
    """Add the flags that describe a machine and select the target environment."""
    add = parser.add_argument_group("the machine (default: this one)").add_argument
    add(
        "--machine",
        metavar="FILE",
        action="append",
        help="`detect --json` output, pasted tool output, a Slurm or Kubernetes listing "
        "(FILE#NAME selects a partition or node), or aws:g5.xlarge; repeat for several",
    )
    add(
        "--gpu",
        metavar="NAME",
        action="append",
        help="a name or an architecture: v100, sm_86, gfx942, none",
    )
    add("--driver", metavar="VERSION", help="the NVIDIA driver, such as 580.95.05")
    add("--cuda-toolkit", metavar="VERSION", help="the system's nvcc, such as 12.8, or none")
    add("--rocm", metavar="VERSION", help="the system's ROCm, such as 7.2, or none")
    add("--jetpack", metavar="VERSION", help="a Jetson's JetPack, such as 6.2")
    add("--cpu", metavar="NAME", help="such as x86_64_v3 or power8")
    add("--platform", metavar="OS-ARCH", help="such as linux-aarch64 or macos-arm64")
    add("--python-version", metavar="VERSION", help="such as 3.12, or 3.14t")
    add = parser.add_argument_group("the environment (default: the active one)").add_argument
    add("--python", metavar="EXE", help="an interpreter")
    add("--venv", metavar="DIR", help="a virtual environment, which `install` creates if needed")
    add(
        "--system",
        action="store_true",
        default=None,
        help="the first Python on PATH outside a venv",
    )
    add("-n", "--name", help="a conda environment, which `install` creates if needed")
    add("-p", "--prefix", metavar="DIR", help="a conda environment, by its directory")


def add_backend_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        metavar="[PACKAGE=]NAME",
        action="append",
        help="force cpu, cuda, rocm, xpu, mps or tpu, for everything or for one package",
    )


def add_installer_argument(parser: ArgumentParser) -> None:
    help_text = "pip, uv or conda, which includes mamba (default: uv if it is on PATH, else pip)"
    parser.add_argument(
        "--installer", metavar="NAME", choices=("pip", "uv", "conda"), help=help_text
    )


def add_selection_arguments(add: AddArgument) -> None:
    """Add the flags that select the extras and groups of a pyproject.toml or a pylock.toml."""
    add("--extra", metavar="NAME", action="append", help="an extra of the project or the lock")
    add("--all-extras", dest="extra", action="append_const", const="*", help="every extra")
    add("--group", metavar="[FILE:]NAME", action="append", help="one of its dependency groups")
    add("--all-groups", dest="group", action="append_const", const="*", help="every group")


def add_request_arguments(parser: ArgumentParser, *, explain: bool = True) -> None:
    """Add the flags of a command that resolves requirements."""
    help_text = "such as jax, 'torch>=2.6' or ./dir (default: the current project)"
    parser.add_argument("requirements", metavar="REQ", nargs="*", help=help_text)
    add = parser.add_argument_group("the requirements").add_argument
    add(
        "-r",
        "--requirement",
        "--script",
        metavar="FILE",
        action="append",
        default=[],
        help="a requirements file, script, pyproject.toml, pylock.toml or environment.yml",
    )
    add(
        "-c",
        "--constraint",
        metavar="FILE",
        action="append",
        default=[],
        help="a file that limits versions",
    )
    add(
        "-e",
        "--editable",
        metavar="DIR",
        action="append",
        default=[],
        help="a directory, as editable",
    )
    add_selection_arguments(add)
    add("--no-sources", action="store_true", help="ignore [tool.uv.sources]")
    add("--retarget", action="store_true", help="keep pinned releases, but pick their builds again")
    if explain:
        help_text = "list the builds that were rejected"
        parser.add_argument("--explain", action="store_true", help=help_text)
    add_shared_arguments(parser)


def add_shared_arguments(parser: ArgumentParser) -> None:
    """Add the flags that every command accepts, although not every command has a use for them."""
    add_installer_argument(parser)
    add_backend_argument(parser)
    add_machine_arguments(parser)
    add = add_source_arguments(parser)
    add_release_arguments(add)
    add("--channel", metavar="NAME", action="append", help="a conda channel, ahead of the others")
    add(
        "--override-channels",
        action="store_true",
        default=None,
        help="use only the channels of --channel",
    )


def add_output_arguments(parser: ArgumentParser) -> None:
    """Add the flags that every command has."""
    help_text = "a directory that overlays the bundled data"
    parser.add_argument("--wheel-index", metavar="DIR", help=help_text)
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON")
    add("-q", "--quiet", action="store_true", help="print no progress or notes")
    help_text = "list every package, and show child processes"
    add("-v", "--verbose", action="store_true", help=help_text)
    add("--color", metavar="WHEN", choices=COLOR_MODES, help="auto (the default), always or never")


def add_pypi_only_argument(add: AddArgument) -> None:
    add("--pypi-only", action=BooleanOptionalAction, help="use no vendor index")


def add_release_arguments(add: AddArgument) -> None:
    """Add the flags that restrict which releases are considered."""
    add_pypi_only_argument(add)
    add("--allow-index", metavar="NAME", action="append", help="use this third party's index")
    add("--nightly", action=BooleanOptionalAction, help="use a nightly build if no release runs")
    add("--pre", action="store_true", default=None, help="allow pre-releases")
    add("--exclude-newer", metavar="DATE", help="ignore files uploaded after this date")


def add_source_arguments(parser: ArgumentParser) -> AddArgument:
    """Add the flags for indexes and the cache. Return the function that adds to their group."""
    add = parser.add_argument_group("indexes and the cache").add_argument
    add("-i", "--index-url", metavar="URL", help="use this index instead of the default one")
    add("--extra-index-url", metavar="URL", action="append", help="use this index as well")
    add("-f", "--find-links", metavar="URL", action="append", help="a page or a directory of files")
    add("--no-index", action="store_true", default=None, help="use only --find-links")
    add("--mirror", metavar="FROM=TO", action="append", help="redirect a vendor index or a channel")
    add("--offline", action=BooleanOptionalAction, help="use only the cache")
    add("--refresh", action="store_true", help="revalidate the cached index pages")
    add_cache_argument(add)
    return add


def add_cache_argument(add: AddArgument) -> None:
    add("--cache-dir", metavar="DIR", help="default: accelpick's directory in the user's cache")
