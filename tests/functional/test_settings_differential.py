"""Over generated indexes and settings, accelpick selects what pip or uv selects."""

import json
import os
import random
import re
import subprocess
import sys
import venv
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import tomli_w
from helpers import NO_GPU

VERSIONS = ["1.0", "1.1", "2.0rc1", "2.0", "2.1", "3.0b1"]
SPECIFIERS = ["", "", "", ">=1.1", "<2", "<2.1", "!=2.0", ">=2.0rc1", ">=2", "~=1.0"]
# Each project has one dependant, so the best solution does not depend on the order of a search.
DEPENDENCIES = {
    "app": ["core", "util"],
    "core": ["base"],
    "tool": ["plugin"],
    "util": [],
    "base": [],
    "plugin": [],
}
NAMES = list(DEPENDENCIES)
AGES_IN_DAYS = [400, 200, 20, 3]
START_OF_DAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)


def format_timestamp(age_in_days):
    return (START_OF_DAY - timedelta(days=age_in_days)).strftime("%Y-%m-%dT%H:%M:%SZ")


class Scenario:
    """The releases, settings and requirements file that `seed` generates."""

    def __init__(self, seed, index, other_index):
        self.seed = seed
        self.random = random.Random(seed)
        self.index, self.other_index = index, other_index
        for name in NAMES:
            self._publish_releases(index, name, self.random.randint(3, 5))
            if self.random.random() < 0.5:
                self._publish_releases(other_index, name, self.random.randint(1, 2))
        self.requests = [
            self.create_requirement(name)
            for name in ("app", self.random.choice(["tool", "tool[x]"]))
        ]

    def _publish_releases(self, index, name, count):
        for version in self.random.sample(VERSIONS, count):
            # A release on both indexes has the same files, so that it is the same candidate.
            release_random = random.Random(f"{self.seed} {name} {version}")
            requires = [item + release_random.choice(SPECIFIERS) for item in DEPENDENCIES[name]]
            if name == "tool":
                marker = release_random.choice(["", " ; extra == 'x'", " ; os_name == 'nt'"])
                requires = [line + marker for line in requires]
            upload_time = format_timestamp(release_random.choice(AGES_IN_DAYS))
            formats = release_random.choices(["wheel", "sdist", "wheel sdist"], [10, 1, 2])[0]
            if "wheel" in formats:
                index.add(name, version, requires, upload_time=upload_time, sidecar=True)
            if "sdist" in formats:
                index.add_sdist(name, version, requires)["upload-time"] = upload_time

    def choose_name(self):
        return self.random.choice(NAMES)

    def create_requirement(self, name=None):
        return (name or self.choose_name()) + self.random.choice(SPECIFIERS)

    def create_selection(self):
        choices = [":all:", ":all:", ":none:", *NAMES]
        return ",".join(self.random.choices(choices, k=self.random.randint(1, 2)))

    def create_cutoff(self, *durations):
        timestamp = format_timestamp(self.random.choice([200, 100, 20, 10]))
        return self.random.choice([timestamp, timestamp[:10], "P7D", "P100D", *durations])

    def write_lines(self, filename, *lines):
        Path(filename).write_text("\n".join(lines))
        return filename

    def create_scope(self):
        package = {"name": self.random.choice(["app", "core", "tool"])}
        dependency = self.random.choice(DEPENDENCIES[package["name"]])
        if self.random.random() < 0.5:
            package["version"] = self.random.choice(VERSIONS)
        return package, dependency

    def create_pip_settings(self):
        factories = {
            "extra-index-url": lambda: self.other_index.url,
            "constraint": lambda: self.write_lines("c.txt", self.create_requirement()),
            "uploaded-prior-to": self.create_cutoff,
            "only-binary": self.create_selection,
            "no-binary": self.choose_name,
            "only-final": self.create_selection,
            "all-releases": self.create_selection,
            "prefer-binary": lambda: "true",
            "no-deps": lambda: self.random.choice(["yes", "no", "no"]),
            "require-hashes": lambda: self.random.choice(["1", "0", "0", "0"]),
            "use-deprecated": lambda: self.random.choice(["legacy-certs", "legacy-resolver"]),
        }
        keys = self.random.sample(list(factories), self.random.randint(1, 4))
        return {key: factories[key]() for key in keys}

    def create_file_options(self):
        flags = ["--only-binary", "--no-binary", "--only-final", "--all-releases"]
        options = []
        for flag in self.random.choices(flags, k=self.random.randint(0, 3)):
            value = self.create_selection()
            if flag == "--no-binary":  # Building every package would take pip too long.
                value = value.replace(":all:", ":none:")
            options.append(f"{flag} {value}")
        return options

    def _create_modifier(self, create_entry):
        if self.random.random() < 0.6:
            return [create_entry(self.choose_name())]
        package, dependency = self.create_scope()
        return [{"package": package, "dependencies": [create_entry(dependency)]}]

    def _create_metadata(self):
        package, dependency = self.create_scope()
        return [package | {"requires-dist": [self.create_requirement(dependency)]}]

    def _create_index(self):
        table = {"url": self.other_index.url}
        if self.random.random() < 0.4:
            table["exclude-newer"] = self.random.choice([False, self.create_cutoff()])
        if self.random.random() < 0.2:
            table["exclude-newer-package"] = {self.choose_name(): self.create_cutoff()}
        return [table]

    def create_uv_settings(self):
        choose = self.random.choice
        modes = ["allow", "disallow", "if-necessary", "explicit"]
        factories = {
            "constraint-dependencies": lambda: [self.create_requirement()],
            "override-dependencies": lambda: self._create_modifier(self.create_requirement),
            "exclude-dependencies": lambda: self._create_modifier(str),
            "dependency-metadata": self._create_metadata,
            "resolution": lambda: choose(["lowest", "lowest-direct", "highest"]),
            "prerelease": lambda: choose(modes),
            "prerelease-package": lambda: {self.choose_name(): choose(modes)},
            "exclude-newer": lambda: self.create_cutoff("1 week", "30 days", "PT240H"),
            "exclude-newer-package": lambda: {
                self.choose_name(): choose([False, self.create_cutoff("2 weeks")])
            },
            "no-build": lambda: choose([True, False]),
            "no-build-package": lambda: [self.choose_name()],
            "no-binary-package": lambda: [self.choose_name()],
            "pip": lambda: choose(
                [{"no-deps": True}, {"resolution": "lowest"}, {"only-binary": [":all:"]}]
            ),
        }
        keys = self.random.sample(list(factories), self.random.randint(1, 4))
        settings = {key: factories[key]() for key in keys}
        if self.random.random() < 0.5:
            settings["index"] = self._create_index()
            settings["index-strategy"] = choose(
                ["first-index", "unsafe-first-match", "unsafe-best-match"]
            )
        return settings


@pytest.fixture(scope="module")
def empty_python(tmp_path_factory):
    directory = tmp_path_factory.mktemp("empty")
    venv.create(directory, symlinks=os.name != "nt")
    return str(directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))


def resolve_with_pip():
    command = [sys.executable, "-m", "pip", "install", "--dry-run", "--ignore-installed", "-qq"]
    command += ["--no-cache-dir", "--no-build-isolation", "--disable-pip-version-check"]
    process = subprocess.run([*command, "--report", "-", "-r", "r.txt"], capture_output=True)
    if process.returncode:
        return None
    metadata = [row["metadata"] for row in json.loads(process.stdout)["install"]]
    return {row["name"]: row["version"] for row in metadata}


def resolve_with_uv(python):
    command = ["uv", "pip", "install", "--dry-run", "--no-cache", "--python", python, "-r", "r.txt"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert "Failed to parse" not in process.stderr
    if process.returncode:
        return None
    return dict(re.findall(r"^ \+ (\S+)==(\S+)", process.stderr, re.MULTILINE))


@pytest.fixture
def compare_with_installer(cli, index, other_index, empty_python, monkeypatch, record_property):
    """Return a function that generates a scenario, and asserts that accelpick agrees on it."""

    def configure_pip(scenario):
        settings = scenario.create_pip_settings()
        lines = ["[install]"]
        for key, value in settings.items():
            if scenario.random.random() < 0.5:
                monkeypatch.setenv(f"PIP_{key.upper().replace('-', '_')}", value)
            else:
                lines.append(f"{key} = {value}")
        monkeypatch.setenv("PIP_CONFIG_FILE", scenario.write_lines("pip.conf", *lines))
        scenario.write_lines("r.txt", *scenario.create_file_options(), *scenario.requests)
        return settings

    def configure_uv(scenario):
        settings = scenario.create_uv_settings()
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        table = dict(settings)
        for key in ("resolution", "prerelease", "exclude-newer", "index-strategy"):
            if key in table and scenario.random.random() < 0.3:
                monkeypatch.setenv(f"UV_{key.upper().replace('-', '_')}", table.pop(key))
        scenario.write_lines("uv.toml", tomli_w.dumps(table))
        scenario.write_lines("r.txt", *scenario.requests)
        return settings

    def compare_scenario(installer, seed):
        scenario = Scenario(seed, index, other_index)
        if installer == "uv":
            settings = configure_uv(scenario)
            expected = resolve_with_uv(empty_python)
        else:
            settings = configure_pip(scenario)
            expected = resolve_with_pip()
        flags = [] if installer == "uv-on-path" else ["--installer", installer]
        arguments = ["-r", "r.txt", "--dry-run", "--venv", "new", "--json", *flags, *NO_GPU]

        result = cli("install", *arguments)

        output = result.out + result.err
        is_refused = any(re.search(f"cannot apply .*{key}", output) for key in settings)
        if is_refused:
            record_property("outcome", "refused")
            return
        actual = None
        if result.status == 0:
            actual = {row["name"]: row["version"] for row in result.json["packages"]}
        assert actual == expected, f"{settings}\n{Path('r.txt').read_text()}\n{result.err}"
        record_property("outcome", "no solution" if expected is None else "equal")

    return compare_scenario


@pytest.mark.parametrize(
    ("installer", "seed"), [("uv-on-path", 1), *(("uv", seed) for seed in range(3))]
)
def test_pins_equal_those_of_the_installer(compare_with_installer, installer, seed):
    compare_with_installer(installer, seed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("installer", "seed"),
    [
        *(("pip", seed) for seed in range(100, 200)),
        *(("uv-on-path", seed) for seed in range(200, 250)),
        *(("uv", seed) for seed in range(1000, 1400)),
    ],
)
def test_pins_equal_those_of_the_installer_in_many_scenarios(
    compare_with_installer, installer, seed
):
    compare_with_installer(installer, seed)
