"""Serve the wheels of a directory as an index on the loopback interface, and print its URL.

Usage: wheel_server.py DIRECTORY MEGABYTES_PER_SECOND. The rate applies to each connection.
"""

from __future__ import annotations

import hashlib
import json
import re
import sys
import time
import zipfile
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from packaging.utils import parse_wheel_filename

BLOCK_SIZE = 1 << 20


def build_documents(directory: Path) -> dict[str, bytes]:
    """Return the project pages and the .metadata files, by the path of their URL."""
    documents = {}
    files_by_project = defaultdict(list)
    for wheel in directory.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            (metadata,) = zipfile.Path(archive).glob("*.dist-info/METADATA")
            documents[f"/{wheel.name}.metadata"] = metadata.read_bytes()
        with wheel.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        files_by_project[parse_wheel_filename(wheel.name)[0]].append(
            {
                "filename": wheel.name,
                "url": f"/{wheel.name}",
                "hashes": {"sha256": digest},
                "size": wheel.stat().st_size,
                "core-metadata": True,
            }
        )
    for project, files in files_by_project.items():
        page = {"meta": {"api-version": "1.1"}, "name": project, "files": files}
        documents[f"/simple/{project}/"] = json.dumps(page).encode()
    return documents


class WheelServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, directory: Path, bytes_per_second: float) -> None:
        super().__init__(("127.0.0.1", 0), WheelHandler)
        self.wheels = {f"/{wheel.name}": wheel for wheel in directory.glob("*.whl")}
        self.documents = build_documents(directory)
        self.bytes_per_second = bytes_per_second


class WheelHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: WheelServer

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        if wheel := self.server.wheels.get(self.path):
            self.send_wheel(wheel)
            return
        body = self.server.documents.get(self.path, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def send_wheel(self, wheel: Path) -> None:
        size = wheel.stat().st_size
        byte_range = range(size)
        match = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        self.send_response(206 if match else 200)
        if match:
            byte_range = byte_range[int(match[1]) : int(match[2] or size) + 1]
            self.send_header("Content-Range", f"bytes {byte_range[0]}-{byte_range[-1]}/{size}")
        self.send_header("Content-Length", str(len(byte_range)))
        self.end_headers()
        start_time = time.perf_counter()
        with wheel.open("rb") as file:
            for offset in byte_range[::BLOCK_SIZE]:
                end = min(offset + BLOCK_SIZE, byte_range.stop)
                self.connection.sendfile(file, offset, end - offset)
                due_time = start_time + (end - byte_range.start) / self.server.bytes_per_second
                time.sleep(max(0, due_time - time.perf_counter()))


if __name__ == "__main__":
    wheel_server = WheelServer(Path(sys.argv[1]), float(sys.argv[2]) * 1e6)
    print(f"http://127.0.0.1:{wheel_server.server_port}/simple", flush=True)
    wheel_server.serve_forever()
