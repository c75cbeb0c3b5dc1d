"""Writing small locks in the formats of uv, Poetry and pixi, and reading `check`'s report."""

from pathlib import Path

import tomli_w
import yaml

LINUX_312 = "cp312-cp312-manylinux_2_28_x86_64"
PYPI = {"registry": "https://pypi.org/simple"}


def format_wheel_name(name, version, tag=LINUX_312):
    return f"{name.replace('-', '_')}-{version}-{tag}.whl"


def create_uv_package(name, version, dependencies=(), tag=LINUX_312, **fields):
    """Return a package of uv.lock. Each of `dependencies` is a name or a table."""
    return {
        "name": name,
        "version": version,
        "source": PYPI,
        "dependencies": [{"name": d} if isinstance(d, str) else d for d in dependencies],
        "wheels": [{"url": f"http://127.0.0.1:9/{format_wheel_name(name, version, tag)}"}],
        **fields,
    }


def create_uv_member(dependencies=(), name="demo", directory=".", **fields):
    source = {"virtual": directory}
    return create_uv_package(name, "0.1", dependencies, source=source, wheels=[], **fields)


def write_uv_lock(*packages, python=">=3.12", **fields):
    document = {"version": 1, "requires-python": python, **fields, "package": packages}
    Path("uv.lock").write_text(tomli_w.dumps(document))


def write_flat_uv_lock(versions, **fields):
    """Write a lock whose project requires each of `versions`, which are by name."""
    packages = [create_uv_package(name, version) for name, version in versions.items()]
    write_uv_lock(create_uv_member(versions), *packages, **fields)


def create_poetry_package(name, version, **fields):
    files = [{"file": format_wheel_name(name, version)}]
    return {"name": name, "version": version, "files": files, **fields}


def write_poetry_lock(*packages, version="2.1", metadata=None, **fields):
    header = {"lock-version": version, "python-versions": "^3.12", "content-hash": "0"}
    document = {"package": packages, **fields, "metadata": header | (metadata or {})}
    Path("poetry.lock").write_text(tomli_w.dumps(document))


def write_pixi_lock(environments, version=6):
    """Write a lock for linux-64. Each environment has archive stems, with their dependencies."""
    packages, tables = {}, {}
    for name, stems in environments.items():
        references = []
        for stem, depends in {"python-3.12.4-h0_cpython": [], **stems}.items():
            url = f"http://127.0.0.1:9/conda-forge/linux-64/{stem}.conda"
            location = {"conda": url} if version >= 6 else {"kind": "conda", "url": url}
            packages[url] = location | {"depends": depends}
            references.append({"conda": url})
        tables[name] = {"channels": [], "packages": {"linux-64": references}}
    document = {"version": version, "environments": tables, "packages": list(packages.values())}
    Path("pixi.lock").write_text(yaml.safe_dump(document, sort_keys=False))


def list_findings(result):
    """Return the name and the cause of each finding, after checking the exit status."""
    findings = [(item["name"], item["cause"]) for item in result.json["findings"]]
    assert result.status == int(bool(findings))
    return findings
