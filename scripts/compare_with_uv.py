"""Resolve real requirement sets with accelpick and with uv, and print where the pins differ.

Both use the default index alone, the same target machine and the same cut-off date.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys

from accelpick import AccelpickError, Description, Options, Target, resolve

CUTOFF = "2027-01-01T00:00:00Z"
UV_PLATFORMS = {
    "linux-x86_64": "x86_64-manylinux_2_36",
    "linux-aarch64": "aarch64-manylinux_2_28",
    "macos-aarch64": "aarch64-apple-darwin",
    "windows-x86_64": "x86_64-pc-windows-msvc",
}
# Each case is a Python version, a platform, and space-separated requirements.
CASES = [
    ("3.12", "linux-x86_64", "requests[socks] httpx[http2] aiohttp"),
    ("3.12", "linux-x86_64", "django djangorestframework celery[redis] psycopg[binary]"),
    ("3.11", "linux-x86_64", "fastapi[standard] sqlalchemy[asyncio] alembic"),
    ("3.13", "linux-x86_64", "pandas[excel,parquet] matplotlib seaborn scikit-learn"),
    ("3.12", "linux-x86_64", "jupyterlab ipywidgets"),
    ("3.12", "windows-x86_64", "jupyter pytest click"),
    ("3.12", "macos-aarch64", "ipython polars pyarrow duckdb"),
    ("3.12", "linux-aarch64", "scipy scikit-image pillow h5py"),
    ("3.12", "linux-x86_64", "boto3 aiobotocore s3fs"),
    ("3.11", "linux-x86_64", "boto3 urllib3<1.26"),
    ("3.12", "linux-x86_64", "numpy numba"),
    ("3.10", "linux-x86_64", "numpy<2 pandas xarray dask[complete]"),
    ("3.9", "linux-x86_64", "flask flask-sqlalchemy gunicorn"),
    ("3.8", "linux-x86_64", "sphinx sphinx-rtd-theme myst-parser"),
    ("3.12", "linux-x86_64", "black mypy ruff pre-commit tox"),
    ("3.12", "linux-x86_64", "langchain langchain-openai langgraph"),
    ("3.12", "linux-x86_64", "google-cloud-storage google-cloud-bigquery grpcio-status"),
    ("3.12", "linux-x86_64", "opentelemetry-distro opentelemetry-instrumentation-flask"),
    ("3.11", "linux-x86_64", "fastapi starlette<=0.36.0"),
    ("3.12", "linux-x86_64", "streamlit plotly bokeh"),
    ("3.12", "linux-x86_64", "poetry twine"),
    ("3.11", "linux-x86_64", "docopt python-dateutil==2.8.* pydantic<2"),
    ("3.14", "linux-x86_64", "scrapy paramiko"),
    ("3.11", "linux-x86_64", "apache-airflow"),
]


def resolve_with_accelpick(python: str, platform: str, requirements: list[str]) -> dict[str, str]:
    """Return the version that accelpick pins for each package, or its message under "error"."""
    machine = Description(platform=platform, python_version=python, gpus=["none"])
    options = Options(exclude_newer=CUTOFF, installer="pip")
    try:
        plan = resolve(requirements, machine, options, Target(venv="never-created"))
    except AccelpickError as error:
        return {"error": error.message}
    return {package.name: package.version for package in plan.packages or ()}


def resolve_with_uv(python: str, platform: str, requirements: list[str]) -> dict[str, str]:
    """Return the version that uv pins for each package, or its stderr under "error"."""
    command = ["uv", "pip", "compile", "-", "--no-config", "--no-python-downloads"]
    command += ["--python-version", python, "--python-platform", UV_PLATFORMS[platform]]
    command += ["--exclude-newer", CUTOFF]
    result = subprocess.run(command, input="\n".join(requirements), capture_output=True, text=True)
    if result.returncode:
        return {"error": result.stderr}
    return dict(re.findall(r"(?m)^(\S+)==(\S+)", result.stdout))


def compare_pins(python: str, platform: str, requirements: str) -> bool:
    """Print the differences for one case, and return True if both tools give the same pins."""
    accelpick_pins = resolve_with_accelpick(python, platform, requirements.split())
    uv_pins = resolve_with_uv(python, platform, requirements.split())
    names = accelpick_pins.keys() | uv_pins.keys()
    if "error" in names:
        differences = ["error"]
    else:
        differences = sorted(n for n in names if accelpick_pins.get(n) != uv_pins.get(n))
    outcome = "DIFFERENT" if differences else "equal"
    print(f"{outcome}: {requirements} ({len(accelpick_pins)} packages)", flush=True)
    for name in differences:
        print(f"  {name}: accelpick {accelpick_pins.get(name)}, uv {uv_pins.get(name)}")
    return not differences


def main() -> int:
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        del os.environ[name]
    os.environ |= {"PIP_CONFIG_FILE": os.devnull, "MACOSX_DEPLOYMENT_TARGET": "14.0"}
    equal_count = sum(compare_pins(*case) for case in CASES)
    print(f"{equal_count}/{len(CASES)} equal")
    return 0 if equal_count == len(CASES) else 1


if __name__ == "__main__":
    sys.exit(main())
