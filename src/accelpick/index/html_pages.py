"""The parser for the HTML form of an index page."""

from __future__ import annotations

import re
from html.parser import HTMLParser
from typing import Any

from accelpick.index.filenames import get_url_filename

_STATUS_KEYS = {"pypi:project-status": "status", "pypi:project-status-reason": "reason"}


def _parse_anchor(attributes: dict[str, str | None]) -> dict[str, Any]:
    """Return a link as an entry of the JSON form. Its URL keeps the fragment with the hash."""
    url = (attributes.get("href") or "").strip()
    entry: dict[str, Any] = {
        "filename": get_url_filename(url.partition("#")[0]),
        "url": url,
        "requires-python": attributes.get("data-requires-python"),
        "yanked": attributes.get("data-yanked") or "data-yanked" in attributes,
        "upload-time": attributes.get("data-upload-time"),
    }
    for name in ("data-core-metadata", "data-dist-info-metadata"):
        if name in attributes:
            algorithm, separator, digest = (attributes[name] or "").partition("=")
            entry["core-metadata"] = {algorithm: digest} if separator else algorithm != "false"
            break
    return entry


class HtmlPage(HTMLParser):
    """The links of a page, and the markup that distinguishes a listing from a login page."""

    def __init__(self, body: bytes) -> None:
        super().__init__()
        self.entries: list[dict[str, Any]] = []
        self.base_url: str | None = None
        self.project_status: dict[str, str | None] = {}  # As in the JSON form.
        self._headings = {"title": "", "h1": ""}
        self._open_heading: str | None = None
        self._has_content = False
        self._has_password_field = False
        self._has_index_metadata = False
        self.feed(body.decode("utf-8-sig", errors="replace"))
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "a":
            self.entries.append(_parse_anchor(attributes))
        elif tag == "base":
            self.base_url = self.base_url or attributes.get("href")
        elif tag in self._headings and not self._headings[tag]:
            self._open_heading = tag
        elif tag in ("script", "form"):
            self._has_content = True
        elif tag == "input" and (attributes.get("type") or "").lower() == "password":
            self._has_password_field = True
        elif tag == "meta":
            self._parse_meta_tag(attributes)

    def _parse_meta_tag(self, attributes: dict[str, str | None]) -> None:
        name = attributes.get("name") or ""
        if name.startswith("pypi:"):
            self._has_index_metadata = True
        if name in _STATUS_KEYS:
            self.project_status[_STATUS_KEYS[name]] = attributes.get("content")
        if (attributes.get("http-equiv") or "").lower() == "refresh":
            self._has_content = True

    def handle_endtag(self, tag: str) -> None:
        if tag == self._open_heading:
            self._open_heading = None

    def handle_data(self, data: str) -> None:
        if self._open_heading:
            self._headings[self._open_heading] += data
        if not self._has_content and data.strip():
            self._has_content = True

    def require_listing(self, project: str | None) -> None:
        """Raise ValueError unless this page, with no file of `project`, is an empty listing."""
        # Without a project, the pattern for its name never matches.
        name = re.escape(project).replace(r"\-", "[-_.]+") if project else "(?!)"
        phrases = rf"links for {name}|simple index|index of|directory listing|{name}\s*$"
        heading_pattern = re.compile(rf"(.*:)?\s*({phrases})", re.IGNORECASE | re.DOTALL)
        has_heading = any(map(heading_pattern.match, self._headings.values()))
        is_listing = has_heading or self._has_index_metadata or not self._has_content
        if is_listing and not self._has_password_field:
            return
        message = "it lists no file of a package"
        if title := " ".join(self._headings["title"].split())[:80]:
            message += f', and its title is "{title}"'
        raise ValueError(message)


def is_complete_html(body: bytes) -> bool:
    """Return False if `body` ends inside a tag, or before its html element does."""
    text = body.rstrip().lower()
    if b"<html" in text:
        return b"</html" in text
    return text.rfind(b"<") <= text.rfind(b">")
