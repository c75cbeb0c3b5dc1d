"""The wordings that a signature in signatures.toml matches."""

from __future__ import annotations

import re

lazy from accelpick.wheel_index.tables.signatures import Signature, SignaturesTable, Wording

SUBJECT_PLACEHOLDER = "<subject>"


def list_wordings(signature: Signature, table: SignaturesTable) -> list[Wording]:
    """Return the wording of `signature`, and those of its forms with its subject inserted."""
    wordings: list[Wording] = []
    if "pattern" in signature:
        wordings.append({"words": signature["words"], "pattern": signature["pattern"]})
    for form in signature.get("forms", ()):
        wordings += list_form_wordings(form, signature["subject"], table)
    return wordings


def list_form_wordings(form: str, subject: str, table: SignaturesTable) -> list[Wording]:
    """Return the wordings of `form`, with the regular expression `subject` inserted."""
    return [
        {"words": item["words"], "pattern": item["pattern"].replace(SUBJECT_PLACEHOLDER, subject)}
        for item in table["forms"][form]
    ]


def match_example(signature: Signature, table: SignaturesTable) -> re.Match[str] | None:
    """Return the match of `signature` in its own example, or None if it has none."""
    example = signature["example"].replace("`", "'")
    for wording in list_wordings(signature, table):
        match = re.search(wording["pattern"], example, re.I)
        if match and any(word in example.lower() for word in wording["words"]):
            return match
    return None
