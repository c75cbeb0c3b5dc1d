"""Show where the cache is, remove its old entries, or empty it."""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
lazy from datetime import timedelta

from accelpick.cli import flags, output
from accelpick.errors import InputError
from accelpick.wording import format_count
lazy from accelpick.api.cache import DEFAULT_MAX_AGE, cache_dir, clean_cache, prune_cache
lazy from accelpick.output.text import format_size

EXAMPLES = {
    "Print the directory of the cache": "accelpick cache dir",
    "Remove what has been unused for a week": "accelpick cache prune --older-than 7d",
    "Empty it": "accelpick cache clean",
}
_HOURS_BY_UNIT = {"h": 1, "d": 24, "": 24, "w": 7 * 24}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    help_text = "dir prints its directory; prune removes old and unusable entries; clean, all"
    add("action", choices=("dir", "prune", "clean"), help=help_text)
    help_text = "prune what has been unused this long: 12h, 7d, 4w (default: 30d)"
    add("--older-than", metavar="AGE", help=help_text)
    add("--dry-run", action="store_true", help="only say what prune would remove")
    flags.add_cache_argument(add)


def _parse_age(text: str) -> timedelta:
    match = re.fullmatch(r"([0-9]{1,6}) ?([hdw]?)", text)
    if not match:
        hint = "give a whole number of hours, days or weeks, such as 12h, 7d or 4w"
        raise InputError(f"--older-than cannot be {text!r}", hint)
    return timedelta(hours=int(match[1]) * _HOURS_BY_UNIT[match[2]])


def _run_prune(args: Namespace) -> dict[str, object]:
    """Prune the cache, and return the keys that this adds to the JSON output."""
    age = DEFAULT_MAX_AGE if args.older_than is None else _parse_age(args.older_than)
    result = prune_cache(args.cache_dir, older_than=age, dry_run=args.dry_run)
    if not args.json:
        verb = "Would remove" if args.dry_run else "Removed"
        files = f"{format_count(result.file_count, 'file')} ({format_size(result.freed_bytes)})"
        output.log_lines([f"{verb} {files} from {cache_dir(args.cache_dir)}"])
        if result.in_use_count:
            kept = format_count(result.in_use_count, "old file")
            output.log_notes([f"kept {kept}, because another process may be using the cache"])
    return {
        "freed": result.freed_bytes,
        "removed": result.file_count,
        "in_use": result.in_use_count,
        "dry_run": args.dry_run,
    }


def run(args: Namespace) -> int:
    directory = cache_dir(args.cache_dir)
    document: dict[str, object] = {"schema": 1, "dir": str(directory)}
    if args.action == "prune":
        document |= _run_prune(args)
    elif args.dry_run or args.older_than is not None:
        raise InputError("--older-than and --dry-run apply only to `accelpick cache prune`")
    elif args.action == "clean":
        freed_bytes = clean_cache(args.cache_dir)
        document["freed"] = freed_bytes
        if not args.json:
            output.log_lines([f"Removed {format_size(freed_bytes)} from {directory}"])
    elif not args.json:
        print(directory)
    if args.json:
        output.print_json(document)
    return 0
