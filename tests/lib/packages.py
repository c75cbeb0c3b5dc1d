"""Small real wheels and source projects."""

import base64
import hashlib
import inspect
import io
import re
import tarfile
import zipfile

ANY = "py3-none-any"


def format_metadata(name, version, requires=(), python=None):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    if python:
        lines.append(f"Requires-Python: {python}")
    extras = {e for line in requires for e in re.findall(r"extra == '(.+?)'", line)}
    lines += [f"Provides-Extra: {extra}" for extra in sorted(extras)]
    return "\n".join([*lines, *(f"Requires-Dist: {line}" for line in requires), "", ""])


def create_wheel(name, version, requires=(), tag="py3-none-any", files=None, python=None):
    """Return the filename and the content of a wheel."""
    stem = f"{name.replace('-', '_')}-{version}"
    members = dict(files or {f"{name.replace('-', '_')}.py": f"VERSION = {version!r}\n"})
    members[f"{stem}.dist-info/METADATA"] = format_metadata(name, version, requires, python)
    members[f"{stem}.dist-info/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    members = {path: d if isinstance(d, bytes) else d.encode() for path, d in members.items()}
    record = f"{stem}.dist-info/RECORD,,\n"
    for path, data in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        record += f"{path},sha256={digest},{len(data)}\n"
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in {**members, f"{stem}.dist-info/RECORD": record}.items():
            archive.writestr(zipfile.ZipInfo(path), data)
    return f"{stem}-{tag}.whl", buffer.getvalue()


_BACKEND = """
import base64, hashlib, io, os, re, zipfile
{helpers}

def _write_wheel(directory, files):
    filename, data = create_wheel({name!r}, {version!r}, {requires!r}, {tag!r}, files)
    with open(os.path.join(directory, filename), "wb") as file:
        file.write(data)
    return filename

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    for module in {imports!r}:
        __import__(module)
    with open("module.py") as file:
        text = file.read() + "BLIS_ARCH = %r\\n" % os.environ.get("BLIS_ARCH")
    return _write_wheel(wheel_directory, {{{name!r} + ".py": text}})

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    return _write_wheel(wheel_directory, {{{name!r} + ".pth": os.getcwd() + "\\n"}})
"""


def create_project_files(name, version, requires=(), build_requires=(), tag=ANY, module=""):
    """Return the files of a project with dynamic metadata, whose build records BLIS_ARCH."""
    helpers = inspect.getsource(format_metadata) + "\n" + inspect.getsource(create_wheel)
    values = {"name": name, "version": version, "requires": list(requires), "tag": tag}
    return {
        "pyproject.toml": (
            f"[build-system]\nrequires = {list(build_requires)!r}\n"
            'build-backend = "backend"\nbackend-path = ["."]\n'
        ),
        "backend.py": _BACKEND.format(helpers=helpers, imports=list(build_requires), **values),
        "module.py": module,
    }


def write_project(directory, *args, **options):
    directory.mkdir(parents=True, exist_ok=True)
    for path, text in create_project_files(*args, **options).items():
        (directory / path).write_text(text)
    return directory


def create_sdist(name, version, files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return f"{name}-{version}.tar.gz", buffer.getvalue()
