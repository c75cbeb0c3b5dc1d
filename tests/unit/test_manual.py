"""The manual's relative links resolve, and the commands in its code blocks parse."""

import re
import shlex
from itertools import takewhile
from urllib.parse import urlsplit

import pytest
from manual import PAGES, REPOSITORY_ROOT, get_anchors, get_code_blocks, get_links

from accelpick.cli.parser import parse_arguments
from accelpick.errors import InputError

SHELL_OPERATOR_CHARACTERS = set("|&;<>()")
# In a `console` block, every other line is output that may mention accelpick in prose.
CONSOLE_COMMAND_LINE = re.compile(r"\$ |\s*(?:fix|hint): accelpick ")
INVOCATION = re.compile(r"(?:^|[ (]|bin/)accelpick (?=[a-z])(.*)")


def get_page_name(page):
    return page.relative_to(REPOSITORY_ROOT).as_posix()


def find_broken_links(page):
    broken_links = []
    for link in get_links(page):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = (page.parent / url.path).resolve() if url.path else page
        if not target.exists() or (url.fragment and url.fragment not in get_anchors(target)):
            broken_links.append(link)
    return broken_links


def iter_argument_lists(page):
    """Yield the arguments of each accelpick command in the code blocks of `page`."""
    for language, text in get_code_blocks(page):
        if language == "python":
            continue
        for line in text.splitlines():
            if language == "console" and not CONSOLE_COMMAND_LINE.match(line):
                continue
            while match := INVOCATION.search(line):
                line = match[1]
                lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
                lexer.whitespace_split = True
                yield list(takewhile(lambda word: set(word) - SHELL_OPERATOR_CHARACTERS, lexer))


def find_invalid_commands(page):
    invalid_commands = []
    for arguments in iter_argument_lists(page):
        try:
            parse_arguments(arguments)
        except InputError:
            invalid_commands.append(shlex.join(arguments))
    return invalid_commands


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY_ROOT / "CHANGELOG.md"], ids=get_page_name)
def test_relative_links_resolve(page):
    assert find_broken_links(page) == []


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_commands_parse(page):
    assert find_invalid_commands(page) == []


def test_readme_links_to_every_page():
    readme, *other_pages = PAGES
    assert {get_page_name(page) for page in other_pages} - set(get_links(readme)) == set()


def test_missing_page_and_missing_anchor_are_reported(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# conda's `pick`\n[a](#condas-pick) [b](page.md#absent) [c](absent.md)\n")
    assert find_broken_links(page) == ["page.md#absent", "absent.md"]


def test_unknown_flag_and_unknown_command_are_reported(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "    accelpick detect --json > node.json && accelpick pick 'jax>=0.4' --absent\n\n"
        "```console\n$ accelpick absent\nnote: accelpick found nothing\n```\n"
    )
    assert find_invalid_commands(page) == ["pick 'jax>=0.4' --absent", "absent"]
