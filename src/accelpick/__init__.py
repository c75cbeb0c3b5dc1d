"""Pick and install the accelerator builds that will really run on a machine."""

lazy from accelpick.api.bootstrap import bootstrap
lazy from accelpick.api.cache import cache_dir, clean_cache, prune_cache
lazy from accelpick.api.check import check
lazy from accelpick.api.detect import detect
lazy from accelpick.api.doctor import diagnose, repair
lazy from accelpick.api.download import download
lazy from accelpick.api.index import build_index, check_index, use_wheel_index
lazy from accelpick.api.inspect import inspect
lazy from accelpick.api.install import install, resolve
lazy from accelpick.api.lock import lock
lazy from accelpick.api.pick import pick
lazy from accelpick.api.sync import sync
lazy from accelpick.api.verify import verify
lazy from accelpick.api.why import why
lazy from accelpick.api.write_project import write_project
lazy from accelpick.checking.report import CheckReport
lazy from accelpick.config.options import Options, Sources
lazy from accelpick.doctor.model import Diagnosis, Finding
lazy from accelpick.environment.target import Target
lazy from accelpick.errors import AccelpickError, InputError, InstallerError, NetworkError, Refusal
lazy from accelpick.index.cache_pruning import PruneResult
lazy from accelpick.index_tools.inspection import Inspection
lazy from accelpick.installation.execution import Outcome
lazy from accelpick.installation.verification import Check
lazy from accelpick.installation.wheelhouse_download import Download
lazy from accelpick.lockfile.results import Locked, LockFile
lazy from accelpick.machine.describe import Description
lazy from accelpick.machine.model import Gpu, Machine
lazy from accelpick.planning.explanation import Explanation
lazy from accelpick.planning.plan import Package, Pick, Plan, Rejection
lazy from accelpick.remedy import Change, Remedy
lazy from accelpick.scripts.script_writer import Script
lazy from accelpick.uv_project.update import ProjectUpdate
lazy from accelpick.version import __version__ as __version__

__all__ = [
    "AccelpickError",
    "Change",
    "Check",
    "CheckReport",
    "Description",
    "Diagnosis",
    "Download",
    "Explanation",
    "Finding",
    "Gpu",
    "InputError",
    "Inspection",
    "InstallerError",
    "LockFile",
    "Locked",
    "Machine",
    "NetworkError",
    "Options",
    "Outcome",
    "Package",
    "Pick",
    "Plan",
    "ProjectUpdate",
    "PruneResult",
    "Refusal",
    "Rejection",
    "Remedy",
    "Script",
    "Sources",
    "Target",
    "bootstrap",
    "build_index",
    "cache_dir",
    "check",
    "check_index",
    "clean_cache",
    "detect",
    "diagnose",
    "download",
    "inspect",
    "install",
    "lock",
    "pick",
    "prune_cache",
    "repair",
    "resolve",
    "sync",
    "use_wheel_index",
    "verify",
    "why",
    "write_project",
]
