"""Loopback copies of the devpi servers that platform indexes run on: a fake, and the real one."""

import hashlib
import shutil
import socket
import subprocess
import time
from urllib.parse import quote

import packages
import pytest
import requests
from loopback import Server

_START_TIMEOUT_SECONDS = 120
_PASSWORD = "password"


class FakeDevpi(Server):
    """A fake with devpi's URLs for the index at `stage`, which is "user/index"."""

    def __init__(self, stage):
        super().__init__()
        self._stage = stage

    def add_wheel(self, name, version, requires=(), tag=packages.ANY, files=None, stage=None):
        """List a wheel. With `stage`, it is inherited from that index, such as "root/pypi"."""
        filename, data = packages.create_wheel(name, version, requires, tag, files)
        digest = hashlib.sha256(data).hexdigest()
        path = f"/{stage or self._stage}/+f/{digest[:3]}/{digest[3:16]}/{filename}"
        href = "../../../.." + quote(path, safe="/+")
        self.list(f"/{self._stage}/+simple/{name}/", path, data, href)


class RealDevpi:
    """A devpi-server process with the index at `stage`, and without a mirror of PyPI."""

    def __init__(self, stage, directory):
        if not shutil.which("devpi-server"):
            pytest.skip("needs devpi-server")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self.root = f"http://127.0.0.1:{port}"
        self._stage = stage
        self._auth = stage.partition("/")[0], _PASSWORD
        options = ["--serverdir", str(directory)]
        init_command = ["devpi-init", *options, "--no-root-pypi", "--root-passwd", _PASSWORD]
        subprocess.run(init_command, check=True, capture_output=True)
        self._process = subprocess.Popen(
            ["devpi-server", *options, "--offline-mode", "--host=127.0.0.1", f"--port={port}"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            self._wait_until_ready()
            self._put_json(self._auth[0], {"password": _PASSWORD})
            self._put_json(stage, {"bases": []})
        except BaseException:
            self.close()
            raise

    def _wait_until_ready(self):
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while True:
            try:
                return requests.get(f"{self.root}/+api", timeout=30)
            except requests.ConnectionError:
                if time.monotonic() > deadline or self._process.poll() is not None:
                    raise
                time.sleep(0.2)

    def _put_json(self, path, document):
        response = requests.put(f"{self.root}/{path}", json=document, auth=("root", _PASSWORD))
        response.raise_for_status()

    def add_wheel(self, name, version, requires=(), tag=packages.ANY, files=None):
        filename, data = packages.create_wheel(name, version, requires, tag, files)
        fields = {":action": "file_upload", "name": name, "version": version}
        response = requests.post(
            f"{self.root}/{self._stage}/",
            data=fields,
            files={"content": (filename, data)},
            auth=self._auth,
        )
        response.raise_for_status()

    def close(self):
        self._process.terminate()
        self._process.wait()
