"""Parsing the links, headings and commands of the manual's Markdown pages."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").rglob("*.md"))]


@dataclass(frozen=True)
class ConsoleStep:
    """A command that follows a `$ ` prompt, and the output that the page shows for it."""

    command: str
    output: str


@cache
def parse_page(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def get_links(page):
    """Return the target of each link in `page`."""
    children = (child for token in parse_page(page) for child in token.children or ())
    return [child.attrs["href"] for child in children if child.type == "link_open"]


def get_anchors(page):
    """Return the anchor that GitHub generates for each heading in `page`."""
    tokens = parse_page(page)
    headings = (tokens[i + 1] for i, token in enumerate(tokens) if token.type == "heading_open")
    titles = ("".join(child.content for child in heading.children) for heading in headings)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def get_code_blocks(page):
    """Return the language and the text of each code block in `page`, with continuations joined."""
    return [
        (token.info, token.content.replace("\\\n", " "))
        for token in parse_page(page)
        if token.type in ("fence", "code_block")
    ]


def get_console_steps(page):
    """Return the steps of every `console` block in `page`, in order."""
    steps = []
    for language, text in get_code_blocks(page):
        if language == "console":
            for step_text in re.split(r"(?m)^\$ ", text)[1:]:
                command, _, output = step_text.partition("\n")
                steps.append(ConsoleStep(command, output))
    return steps
