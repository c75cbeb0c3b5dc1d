"""Package indexes on the loopback interface, that reproduce the behaviour of real ones."""

import hashlib
import html
import io
import json
import re
import socket
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import packages


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server.owner
        path = unquote(self.path)
        server.requests.append((path, dict(self.headers)))
        if fault := server.pop_fault(path):
            self.close_connection = True
            return fault(self, *self._create_response(server, path))
        return self.send_full_response(*self._create_response(server, path))

    def _create_response(self, server, path):
        if server.password and self.headers["Authorization"] != server.password:
            status, headers, body = 401, {"WWW-Authenticate": 'Basic realm="index"'}, b""
        elif path in server.statuses:
            status, headers, body = server.statuses[path], {}, b""
        elif path in server.files:
            status, headers, body = self._create_file_response(server.files[path], server.ranges)
        else:
            status, headers, body = server.create_page_response(path, self.headers)
        return status, headers, body

    def send_full_response(self, status, headers, body):
        """Send a response, omitting each header whose value is None."""
        server, path = self.server.owner, unquote(self.path)
        self.send_response(status)
        connection_headers = {"Connection": "close"} if self.close_connection else {}
        for key, value in {"Content-Length": len(body), **connection_headers, **headers}.items():
            if value is not None:
                self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            server.sent[path] = server.sent.get(path, 0) + len(body)
            self.wfile.write(body)

    do_HEAD = do_GET

    def _create_file_response(self, data, ranges):
        match = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if not (match and ranges):
            return 200, {}, data
        start = int(match[1]) if match[1] else max(0, len(data) - int(match[2]))
        end = min(int(match[2]) if match[1] and match[2] else len(data), len(data) - 1)
        return 206, {"Content-Range": f"bytes {start}-{end}/{len(data)}"}, data[start : end + 1]


class _QuietServer(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Ignore the error: clients close the connection after a partial read."""


class Server:
    not_found_status = 404

    def __init__(self, tls=None):
        # Maps a path to an iterator of functions that handle its next requests. Each function
        # receives the handler, and the status, headers and body of the normal response.
        self.faults = {}
        self.files, self.statuses, self.entries = {}, {}, {}
        self.requests, self.sent, self.page_headers = [], {}, {}
        self.ranges, self.json, self.password = True, False, None
        self._server = _QuietServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        if tls:
            self._server.socket = tls.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        scheme = "https" if tls else "http"
        self.root = f"{scheme}://127.0.0.1:{self._server.server_port}"
        self._is_closed = False
        self._thread = threading.Thread(target=self._serve_until_closed, daemon=True)
        self._thread.start()

    def _serve_until_closed(self):
        """Block on each request. `serve_forever` would poll, which costs CPU time or latency."""
        while not self._is_closed:
            self._server.handle_request()

    def pop_fault(self, path):
        return next(self.faults.get(path, iter(())), None)

    def close(self):
        if self._is_closed:
            return
        self._is_closed = True
        with socket.socket() as connection:  # It unblocks the thread.
            connection.connect(self._server.server_address)
        self._thread.join()
        self._server.server_close()

    @property
    def paths(self):
        return [path for path, _ in self.requests]

    def list(self, page, path, data, href=None, sidecar=False, **fields):
        """Serve a file, and link to it from a page."""
        self.files[path] = data
        if sidecar:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                member = next(n for n in archive.namelist() if n.endswith("/METADATA"))
                self.files[path + ".metadata"] = archive.read(member)
        entry = {
            "filename": path.rpartition("/")[2],
            "url": href or quote(path),
            "hashes": {"sha256": hashlib.sha256(data).hexdigest()},
            "size": len(data),
            "core-metadata": sidecar,
        }
        entry |= {key.replace("_", "-"): value for key, value in fields.items()}
        self.entries.setdefault(page, []).append(entry)
        return entry

    def create_page_response(self, path, request_headers):
        if path not in self.entries:
            return self.not_found_status, {}, b""
        if self.json:
            content_type, body = (
                "application/vnd.pypi.simple.v1+json",
                json.dumps({"files": self.entries[path]}),
            )
        else:
            content_type, body = "text/html", "\n".join(map(_format_anchor, self.entries[path]))
        etag = hashlib.sha256(body.encode()).hexdigest()
        headers = {"Content-Type": content_type, "ETag": etag, **self.page_headers}
        return (
            (304, headers, b"")
            if request_headers["If-None-Match"] == etag
            else (200, headers, body.encode())
        )


def _format_anchor(entry):
    digest = "".join(f"#{algorithm}={value}" for algorithm, value in entry["hashes"].items())
    attributes = {"href": entry["url"] + digest}
    for key in ("requires-python", "yanked", "upload-time", "core-metadata"):
        if entry.get(key):
            attributes[f"data-{key}"] = "true" if entry[key] is True else entry[key]
    text = " ".join(f'{key}="{html.escape(value)}"' for key, value in attributes.items())
    return f"<a {text}>{entry['filename']}</a><br/>"


class Index(Server):
    """A fake of the default package index."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.json = True
        self.url = f"{self.root}/simple"

    def add(self, name, version, requires=(), tag=packages.ANY, files=None, python=None, **fields):
        filename, data = packages.create_wheel(name, version, requires, tag, files, python)
        fields.setdefault("requires_python", python)
        return self.list(f"/simple/{name}/", f"/files/{filename}", data, **fields)

    def add_sdist(self, name, version, *args, extra_files=None, **options):
        files = packages.create_project_files(name, version, *args, **options) | (extra_files or {})
        filename, data = packages.create_sdist(name, version, files)
        return self.list(f"/simple/{name}/", f"/files/{filename}", data)


class TorchIndex(Server):
    """A fake of torch's vendor index.

    It serves HTML, returns 403 for a missing path, writes %2B in links, keeps files on a second
    host, reports storage dates as upload times, and lists the parent directory's files under
    every variant.
    """

    not_found_status = 403

    def __init__(self):
        super().__init__()
        self.mirror = f"https://download.pytorch.org={self.root}"

    def add(self, variant, name, version, requires=(), tag=packages.ANY, directory=None, **fields):
        filename, data = packages.create_wheel(
            name, version, requires, tag, fields.pop("files", None)
        )
        path = f"/whl/{variant + '/' if directory is None else directory}{filename}"
        href = quote(path)
        if name.startswith("torch"):
            href = f"https://download-r2.pytorch.org{href}"
        page = f"/whl/{variant}/{name}/"
        return self.list(page, path, data, href, upload_time="2030-01-01T00:00:00Z", **fields)
