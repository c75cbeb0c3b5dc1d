"""The entry point: it runs one command, and prints any error as a message."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from accelpick.cli import arguments, output
from accelpick.cli.parser import COMMANDS, parse_arguments
from accelpick.cli.shared_flags import move_command_first
from accelpick.cli.status_line import display_progress
from accelpick.cli.terminal import find_color_mode, open_color_scope
from accelpick.errors import (
    AccelpickError,
    InputError,
    InstallerError,
    LockMismatchError,
)
from accelpick.interruptions import report_interruption
from accelpick.redaction import open_redaction_scope
lazy from accelpick.api.index import use_wheel_index
lazy from accelpick.cli.remedies import add_machine_flags, add_remedy_commands
lazy from accelpick.wheel_index.default import get_default_wheel_index


def _run_command(argv: Sequence[str]) -> int:
    argv = move_command_first(argv, COMMANDS)
    args = parse_arguments(argv)
    if not args:
        return 0
    output.configure_logging(verbose=args.verbose, quiet=args.quiet)
    output.log_notes(
        f"{flag} has no effect on {args.command}" for flag in dict.fromkeys(args.ignored_flags)
    )
    arguments.apply_settings(args)
    if args.command != "index" and (
        args.wheel_index or get_default_wheel_index().overlay_directory
    ):
        use_wheel_index(args.wheel_index)
    try:
        with display_progress(quiet=args.quiet):
            status: int = args.run(args)
    except LockMismatchError as error:
        raise add_machine_flags(error, argv) from None
    except AccelpickError as error:
        if not error.remedies:
            raise
        raise add_remedy_commands(error, args, argv) from None
    return status


def _run_and_report_errors(argv: Sequence[str]) -> int:
    try:
        status = _run_command(argv)
        sys.stdout.flush()
        return status
    except AccelpickError as error:
        failure = error
    except OSError as error:
        failure = InputError(str(error))
    except UnicodeEncodeError as error:
        message = f"{error.object[:200]!a} is not valid {error.encoding}, which is required here"
        failure = InputError(message, "rename that path, or use another")
    except MemoryError:
        failure = InstallerError("out of memory", "raise the limit, which `ulimit -v` shows")
    except KeyboardInterrupt:
        return report_interruption()
    output.print_error(failure, as_json="--json" in argv)
    return failure.status


@open_redaction_scope()
def main(argv: Sequence[str]) -> int:
    """Run the command in `argv`, and return its exit status."""
    with open_color_scope(find_color_mode(argv)):
        return _run_and_report_errors(argv)
