"""Rendering of docs/errors.md, which lists the causes of each known error message."""

from __future__ import annotations

from collections.abc import Iterator

from accelpick.wheel_index.model import WheelIndex
from accelpick.wheel_index.signatures import match_example
lazy from accelpick.wheel_index.tables.signatures import CauseRule, Signature, SignaturesTable

_NON_FAULT_CAUSES = ("harmless", "unrelated", "unclear")
_PAGE_HEADER = """\
# Error messages

One message can have several causes. This tells them apart, from the machine and the packages:

```sh
accelpick doctor --log error.txt
```

Add `--fix` where a package can repair it. [doctor](doctor.md) has the rest.
`accelpick index list --format errors` writes this page, from `wheel_index/signatures.toml`.
"""


def render_errors_page(wheel_index: WheelIndex) -> str:
    """Return the page as Markdown, with a section for each signature in `wheel_index`."""
    table = wheel_index.signatures
    failure_lines = ["## Failures"]
    unrelated_lines = ["## Messages that are no fault of the install"]
    for signature in table["signature"]:
        lines = unrelated_lines if _is_unrelated_to_installation(signature) else failure_lines
        lines.extend(_render_signature_section(signature, table))
    return "\n".join([_PAGE_HEADER, *failure_lines, "", *unrelated_lines, ""])


def _is_unrelated_to_installation(signature: Signature) -> bool:
    """Return True if the message of `signature` never indicates a broken installation."""
    if signature.get("suspects") or signature["causes"] == ["unclear"]:
        return False
    return all(entry.endswith(_NON_FAULT_CAUSES) for entry in signature["causes"])


def _render_signature_section(signature: Signature, table: SignaturesTable) -> list[str]:
    example = signature["example"].replace("`", "'")
    match = match_example(signature, table)
    meaning = signature["says"].format_map(match.groupdict() if match else {})
    lines = ["", f"### `{example}`", "", f"Meaning: {meaning}."]
    if list_items := list(_iter_cause_items(signature, table)):
        lines += ["", *list_items]
    return lines


def _iter_cause_items(signature: Signature, table: SignaturesTable) -> Iterator[str]:
    """Yield a Markdown list item for each cause of `signature`, and one for its suspects."""
    listed_causes = set()
    for entry in signature["causes"]:
        conditions, _, cause = entry.rpartition(": ")
        listed_causes.add(cause)
        qualifier = ""
        if len(signature["causes"]) > 1:
            descriptions = [table["conditions"].get(word, word) for word in conditions.split()]
            qualifier = f", {', '.join(descriptions) or 'otherwise'}"
        if cause == "harmless":
            yield f"- **Harmless**{qualifier}."
        elif cause not in _NON_FAULT_CAUSES:
            rule = table["cause"][cause]
            fix = _format_fix(signature, cause, rule)
            yield f"- **{rule['title']}** (`{cause}`){qualifier}: {fix}."
    suspects = [cause for cause in signature.get("suspects", ()) if cause not in listed_causes]
    if suspects:
        names = ", ".join(f"`{cause}`" for cause in suspects)
        yield f"- `accelpick doctor` also looks for {names}."


def _format_fix(signature: Signature, cause: str, rule: CauseRule) -> str:
    """Return the commands and advice of `signature` for `cause`, or else the default of `rule`."""
    steps = [f"`{command}`" for command in signature.get("fix", {}).get(cause, ())]
    if advice := signature.get("advice", {}).get(cause):
        steps.append(advice)
    if steps:
        return "; ".join(steps)
    if rule.get("by_package"):
        name = next(iter(signature.get("packages", ())), "PACKAGE")
        return f"`accelpick install {name}`, or `accelpick doctor --fix`"
    return rule["advice"]
