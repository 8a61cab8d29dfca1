"""The `argus` command. Verbs import what they need only when they run, so that `--help` is quick."""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from argus.cli import (
    completion,
    demo,
    diff,
    doctor,
    import_,
    include_dir,
    inspect,
    mcp,
    optimize,
    pgo,
    plan,
    report,
    run,
    signals,
    vendor,
)
from argus.model.errors import EXIT_BAD_INPUT, EXIT_DONE, ArgusError, suggestion
from argus.model.printable import printable
from argus.model.version import __version__

VERBS = {
    "run": run,
    "plan": plan,
    "inspect": inspect,
    "import": import_,
    "report": report,
    "diff": diff,
    "optimize": optimize,
    "pgo": pgo,
    "mcp": mcp,
    "doctor": doctor,
    "signals": signals,
    "demo": demo,
    "include-dir": include_dir,
    "vendor": vendor,
    "completion": completion,
}
_EXIT_INTERRUPTED = 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="argus", description="A region-centric GPU profiler.")
    parser.add_argument("--version", action="version", version=f"argus {__version__}")
    parser.set_defaults(parser=parser)
    verbs = parser.add_subparsers(dest="verb", metavar="VERB", required=True)
    for name, verb in VERBS.items():
        verb.configure(verbs.add_parser(name, help=verb.__doc__, description=verb.__doc__, allow_abbrev=False))
    return parser


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words and not words[0].startswith("-") and words[0] not in VERBS:
        print(f'argus: unknown verb "{words[0]}". {suggestion(words[0], VERBS)}', file=sys.stderr)
        return EXIT_BAD_INPUT
    command: list[str] = []
    if "--" in words and words[0] in ("run", "plan", "pgo"):
        words, command = words[: words.index("--")], words[words.index("--") + 1 :]
    arguments = _parser().parse_args(words)
    arguments.command = command
    if isinstance(sys.stdout, io.TextIOWrapper):
        # What a program reads is UTF-8 in every locale: an escape would spoil JSON, and change a name in CSV.
        is_for_people = getattr(arguments, "format", "text") in ("text", "brief")
        sys.stdout.reconfigure(encoding=None if is_for_people else "utf-8", errors="backslashreplace")
    previous = {
        number: signal.signal(number, _interrupt)
        for number in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) == signal.SIG_DFL
    }
    try:
        status: int = VERBS[arguments.verb].execute(arguments)
        sys.stdout.flush()
    except ArgusError as error:
        print("argus:", printable(str(error), keep="\n\t"), file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print(
            "argus: interrupted. A capture keeps the runs that had finished, and a search its steps.", file=sys.stderr
        )
        return _EXIT_INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_DONE
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return status
