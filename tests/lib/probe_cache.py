"""A cache of the probe's results for the host's interpreter and its venvs."""

import json
import os
import re
import site
import sys
from pathlib import Path

from accelpick.machine.probe_runner import run_probe

# The probe reads none of these. It reads HOME only to find the user site directory.
_IGNORED_VARIABLE_PATTERN = r"PIP_|UV_|ACCELPICK_|PYTEST_|CONDA_|MAMBA_|XDG_|HOME$|.*_proxy$"
# The probe reads these, but their values name no file that a test can change.
_KEY_VARIABLE_PATTERN = r"STUB|SLURM_|HSA_|.*_VISIBLE_DEVICES$"
_PREFIX_PLACEHOLDER = "<prefix>"


class ProbeCache:
    """The results of real probes, for reuse under the same variables and in equivalent venvs."""

    def __init__(self):
        self.read_only_directories = set()  # A variable with one of these values may be in a key.
        self._results = {}

    def run_probe(self, default_variables, python, hardware, while_waiting=None, **options):
        """Return `run_probe(python, hardware, **options)`, which is cached if that is safe.

        `while_waiting` only imports modules early, so it is not called.
        """
        variables_key = self._get_variables_key(default_variables)
        interpreter_key = _get_interpreter_key(Path(python))
        has_user_site = os.path.isdir(_get_user_site_directory())
        if variables_key is None or interpreter_key is None or has_user_site or "root" in options:
            return run_probe(python, hardware, **options)
        key = repr((variables_key, interpreter_key, hardware, options))
        prefix = json.dumps(str(Path(python).parents[1]))[1:-1]
        if key not in self._results:
            facts = run_probe(python, hardware, **options)
            if "done" not in facts:
                return facts
            self._results[key] = json.dumps(facts).replace(prefix, _PREFIX_PLACEHOLDER)
        return json.loads(self._results[key].replace(_PREFIX_PLACEHOLDER, prefix))

    def _get_variables_key(self, default_variables):
        """Return the changed variables that matter, or None if one can name a mutable file."""
        key = [default_variables.get("_PYTHON_SYSCONFIGDATA_PATH")]
        for name in sorted({name for name, _ in default_variables.items() ^ os.environ.items()}):
            value = os.environ.get(name)
            if re.match(_KEY_VARIABLE_PATTERN, name) or value in self.read_only_directories:
                key.append((name, value))
            elif not re.match(_IGNORED_VARIABLE_PATTERN, name):
                return None
        return key


def _get_user_site_directory():
    """Return the user site directory under the current HOME, which `site` does not reread."""
    relative_path = Path(site.getusersitepackages()).relative_to(site.getuserbase())
    return Path("~/.local").expanduser() / relative_path


def _get_interpreter_key(python):
    """Return what distinguishes the venv of `python` apart from its path.

    Return None unless it is the host's interpreter, or a venv of it that runs no start-up code.
    """
    if str(python) == sys.executable:
        return "host"
    prefix = python.parent.parent
    site_directory = prefix / "lib/python{}.{}/site-packages".format(*sys.version_info)
    config_path = prefix / "pyvenv.cfg"
    is_host_link = os.path.realpath(python) == os.path.realpath(sys.executable)
    is_canonical = os.path.realpath(python.parent) == str(prefix / "bin")
    if not (is_host_link and is_canonical):
        return None
    if not (os.path.isfile(config_path) and os.path.isdir(site_directory)):
        return None
    if any(re.search(r"\.(pth|start)$|customize", name) for name in os.listdir(site_directory)):
        return None
    config_lines = config_path.read_bytes().splitlines()
    return python.name, [line for line in config_lines if not line.startswith(b"command =")]
