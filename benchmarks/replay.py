"""This server replays the default index on loopback, as PyPI serves it.

Pages are gzipped JSON with a lifetime of ten minutes, every wheel has a `.metadata` file, and
files are served by range. A response that is not in the recording is recorded first. A path starts
with the latency of each response in milliseconds, as in /30/simple/jax/.

Usage: replay.py DIRECTORY. It prints its URL, and serves until it is killed.
"""

from __future__ import annotations

import asyncio
import gzip
import hashlib
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import remotezip
import requests

from accelpick.index.indexes import DEFAULT_INDEX_URL

JSON_CONTENT_TYPE = "application/vnd.pypi.simple.v1+json"
TIMEOUT_SECONDS = 120


def write_entry(path: Path, content: bytes) -> None:
    """Store `content` as the entry of a recording at `path`, atomically."""
    temporary_path = path.with_name(f"{path.name}.part")
    temporary_path.write_bytes(gzip.compress(content, 1))
    temporary_path.replace(path)


class Recording:
    """This class reads responses from `directory`, and stores those that it lacks."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._session = requests.Session()
        self._urls_by_filename: dict[str, str] = {}
        directory.mkdir(parents=True, exist_ok=True)

    def get_page(self, name: str, root_url: str) -> bytes:
        """Return the page of `name` with links under `root_url`, or b"" if it does not exist."""
        page_url = f"{DEFAULT_INDEX_URL}/{name}/"
        if not (body := self._read_or_record(f"{name}.json", partial(self._fetch_page, page_url))):
            return b""
        page = json.loads(body)
        for file in page["files"]:
            url = self._urls_by_filename[file["filename"]] = urljoin(page_url, file["url"])
            file["url"] = root_url + urlsplit(url).path
            file["core-metadata"] = file["data-dist-info-metadata"] = ".whl" in file["filename"]
        return json.dumps(page, separators=(",", ":"), sort_keys=True).encode()

    def get_metadata(self, filename: str) -> bytes:
        return self._read_or_record(f"{filename}.metadata", partial(self._fetch_metadata, filename))

    def get_range(self, filename: str, byte_range: str) -> tuple[str, bytes]:
        """Return the Content-Range header and the body for `byte_range` of `filename`."""
        fetch_range = partial(self._fetch_range, filename, byte_range)
        entry = self._read_or_record(f"{filename}.bytes{byte_range}", fetch_range)
        content_range, _, body = entry.partition(b"\n")
        return content_range.decode(), body

    def _read_or_record(self, entry_name: str, fetch_entry: Callable[[], bytes]) -> bytes:
        path = self._directory / entry_name
        if not path.exists():
            write_entry(path, fetch_entry())
        return gzip.decompress(path.read_bytes())

    def _fetch_page(self, url: str) -> bytes:
        headers = {"Accept": JSON_CONTENT_TYPE}
        response = self._session.get(url, headers=headers, timeout=TIMEOUT_SECONDS)
        if response.status_code == 404:
            return b""
        response.raise_for_status()
        return response.content

    def _fetch_metadata(self, filename: str) -> bytes:
        url = self._urls_by_filename[filename]
        with remotezip.RemoteZip(url, session=self._session, timeout=TIMEOUT_SECONDS) as wheel:
            names = [name for name in wheel.namelist() if name.endswith(".dist-info/METADATA")]
            return wheel.read(min(names, key=lambda member: member.count("/")))

    def _fetch_range(self, filename: str, byte_range: str) -> bytes:
        url = self._urls_by_filename[filename]
        headers = {"Range": f"bytes={byte_range}"}
        response = self._session.get(url, headers=headers, timeout=TIMEOUT_SECONDS)
        response.raise_for_status()
        size = len(response.content)
        content_range = response.headers.get("Content-Range", f"bytes 0-{size - 1}/{size}")
        return f"{content_range}\n".encode() + response.content


class ReplayServer:
    """This class serves `recording` over HTTP/1.1. `url` must be set before the first request."""

    def __init__(self, recording: Recording) -> None:
        self.url = ""
        self._recording = recording
        # The task is cached, so concurrent requests for one path record it once.
        self._get_response = cache(
            lambda *request: asyncio.create_task(asyncio.to_thread(self._build_response, *request))
        )

    async def serve_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            while True:
                request = (await reader.readuntil(b"\r\n\r\n")).decode()
                method, path = request.split()[:2]
                range_match = re.search(r"(?im)^range: bytes=([\d-]+)", request)
                response = self._get_response(path, range_match[1] if range_match else "")
                await asyncio.sleep(int(path.split("/")[1]) / 1000)
                head, body = await response
                if "if-none-match" in request.lower():  # A recording never changes.
                    head, body = head.replace(b"200 OK", b"304 Not Modified"), b""
                writer.write(head + body if method == "GET" else head)
                await writer.drain()
        except asyncio.IncompleteReadError, ConnectionError:
            pass
        finally:
            writer.close()

    def _build_response(self, path: str, byte_range: str) -> tuple[bytes, bytes]:
        """Return the head and the body of the response for `path`."""
        _, latency, kind, *_, name = path.rstrip("/").split("/")
        status = "200 OK"
        headers = ["Cache-Control: max-age=365000000, immutable, public", "Accept-Ranges: bytes"]
        if kind == "simple":
            headers = [f"Content-Type: {JSON_CONTENT_TYPE}", "Cache-Control: max-age=600, public"]
            if body := self._recording.get_page(name, f"{self.url}/{latency}"):
                body = gzip.compress(body, 6)
                headers.append("Content-Encoding: gzip")
            else:
                status = "404 Not Found"
        elif name.endswith(".metadata"):
            body = self._recording.get_metadata(name.removesuffix(".metadata"))
        else:
            content_range, body = self._recording.get_range(name, byte_range or "0-")
            if byte_range:
                status = "206 Partial Content"
                headers.append(f"Content-Range: {content_range}")
        etag = hashlib.sha256(name.encode()).hexdigest()
        headers += [f'ETag: "{etag}"', f"Content-Length: {len(body)}"]
        return "\r\n".join([f"HTTP/1.1 {status}", *headers, "", ""]).encode(), body


@contextmanager
def start_replay_server(directory: Path) -> Iterator[str]:
    """Serve the recording in `directory` from a child process, and yield the server's URL."""
    command = [sys.executable, __file__, str(directory)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


async def serve_recording(directory: Path) -> None:
    replay = ReplayServer(Recording(directory))
    server = await asyncio.start_server(replay.serve_connection, "127.0.0.1", backlog=1024)
    replay.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    print(replay.url, flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve_recording(Path(sys.argv[1])))
