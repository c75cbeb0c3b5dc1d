"""Over generated channels and settings, accelpick selects what conda does, or names a setting."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest
from helpers import NO_GPU, on_linux_x86

pytestmark = [on_linux_x86, pytest.mark.parametrize("program", ["conda"], indirect=True)]
CHANNELS = ["red", "green", "blue"]
NAMES = ["alpha", "beta", "gamma", "delta"]
# From lowest to highest priority.
FILES = ["home/.config/conda/condarc.d/site.yml", "home/.conda/condarc", "home/.condarc"]
DEFAULT_SEEDS = [3, 18]
SEED_COUNT = 120


def publish_packages(channel, generator):
    """Publish each release in some channels, with dependencies on the later names."""
    for name in CHANNELS:
        channel.add_python(to=name)
    for index, name in enumerate(NAMES):
        dependencies = [item for item in NAMES[index + 1 :] if generator.random() < 0.4]
        for version in "123":
            for channel_name in generator.sample(CHANNELS, generator.randint(1, 2)):
                channel.add(name, version, depends=dependencies, to=channel_name)


def generate_list(generator, key, items):
    lines = [f"{key}:{generator.choice(['', '', '', ' #!final'])}"]
    for item in generator.sample(items, generator.randint(1, min(2, len(items)))):
        lines.append(f"  - {item}{generator.choice(['', '', '', ' #!top', ' #!bottom'])}")
    return "\n".join(lines)


def generate_settings(generator, root):
    """Return the text of each parameter that one file sets, by name."""
    channels = [generator.choice([name, f"{root}/{name}"]) for name in CHANNELS]
    pins = [f"{name}{generator.choice(['<3', '=1', '>=2'])}" for name in NAMES]
    final = generator.choice(["", " #!final"])
    priority = generator.choice(["strict", "flexible", "disabled"])
    options = [
        (0.6, generate_list(generator, "channels", channels)),
        (0.2, generate_list(generator, "pinned_packages", pins)),
        (0.1, generate_list(generator, "create_default_packages", NAMES)),
        (0.04, generate_list(generator, "disallowed_packages", pins)),
        (0.03, generate_list(generator, "denylist_channels", channels)),
        (0.04, generate_list(generator, "allowlist_channels", channels)),
        (0.4, f"channel_priority: {priority}{final}"),
        (0.1, f"add_pip_as_python_dependency: false{final}"),
        (0.05, f"override_channels_enabled: false{final}"),
        (0.05, f"ignore_pinned: true{final}"),
        (0.01, "deps_modifier: no_deps"),
    ]
    texts = [text for probability, text in options if generator.random() < probability]
    return {text.partition(":")[0]: text for text in texts}


def write_settings(generator, root):
    """Write the settings files, and return the names of the parameters that they set."""
    names = set()
    for path in map(Path, FILES):
        settings = generate_settings(generator, root)
        if str(path) == FILES[0]:  # Without channels, the programs have different defaults.
            settings.setdefault("channels", "channels: [red]")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write("".join(f"{text}\n" for text in settings.values()))
        names |= settings.keys()
    return names


def solve_with_conda(program, arguments):
    """Return the channel and version of each package that conda would install, or None."""
    command = [program, "create", "--dry-run", "--json", "-p", "./env", "python", *arguments]
    # Without the garbage collection that `channel` disables, libmamba crashes at exit.
    env = os.environ | {"PYTHONNOUSERSITE": "1"}
    process = subprocess.run(command, capture_output=True, env=env)
    if process.returncode:
        assert "exception_name" in json.loads(process.stdout), process.stderr
        return None
    records = json.loads(process.stdout)["actions"]["LINK"]
    return {r["name"]: (r["base_url"].rpartition("/")[2], r["version"]) for r in records}


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(seed, marks=() if seed in DEFAULT_SEEDS else pytest.mark.slow)
        for seed in range(SEED_COUNT)
    ],
)
def test_pins_equal_those_of_conda(channel, program, cli, monkeypatch, record_property, seed):
    generator = random.Random(seed)
    monkeypatch.delenv("XDG_CONFIG_HOME")
    publish_packages(channel, generator)
    setting_names = write_settings(generator, channel.root)
    if generator.random() < 0.15:
        monkeypatch.setenv("CONDA_CHANNELS", generator.choice(CHANNELS))
    arguments = generator.sample(NAMES, generator.randint(1, 2))
    if generator.random() < 0.4:
        arguments += ["--channel", generator.choice(CHANNELS)]
        if generator.random() < 0.3:
            arguments.append("--override-channels")

    result = cli("install", *arguments, "-p", "env", "--dry-run", "--json", "--no-index", *NO_GPU)
    expected = solve_with_conda(program, arguments)

    if result.status:
        message = result.json["error"]["message"]
        names_setting = any(f"{name} in " in message for name in setting_names)
        record_property("outcome", f"refused: {names_setting=}, conda solves: {bool(expected)}")
        assert names_setting or expected is None, message
        return
    packages = result.json["packages"]
    actual = {item["name"]: (item["url"].split("/")[-3], item["version"]) for item in packages}
    assert expected is not None
    for solution in (actual, expected):  # Every channel has the same Python and pip.
        for name in solution.keys() & {"python", "pip"}:
            solution[name] = solution[name][1]
    record_property("outcome", "equal")
    assert actual == expected
