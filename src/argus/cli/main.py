"""The `argus` command. Verbs import what they need only when they run, so that `--help` is quick."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import functools
import gc
import io
import signal
import sys
from collections.abc import Iterator, Sequence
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
    options,
    pgo,
    plan,
    report,
    run,
    signals,
    streams,
    vendor,
)
from argus.model import redaction
from argus.model.errors import EXIT_BAD_INPUT, EXIT_FAILED, ArgusError, InputError, suggestion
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
# A report's rows live to the end. At Python's 700, a quarter of its time may go to searching them for cycles.
_OBJECTS_A_COLLECTION = 50_000


@functools.cache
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


class _NoPandas:
    """A None in `sys.modules` won't do: Arrow's compiled code takes it for the module."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the command line doesn't use pandas", name=name)


@contextlib.contextmanager
def _without_pandas(words: Sequence[str]) -> Iterator[None]:
    """Where pandas is installed, Arrow's first array imports it, which takes a fifth of a small report's time.

    The verbs that run a task file or a kernel in this process are left alone, since that code may want pandas.
    """
    if "pandas" in sys.modules or {"optimize", "demo"}.intersection(words[:1]):
        yield
        return
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # Status 1 of `diff` is its gate's.
    failed = EXIT_BAD_INPUT if words[:1] == ["diff"] else EXIT_FAILED
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)  # or Python's exit searches all that was imported for cycles
    previous = {
        number: signal.signal(number, _interrupt)
        for number in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) == signal.SIG_DFL
    }
    # A mark reads as an assignment, and may be named "key".
    unmarked = [word for before, word in zip(["", *words], words, strict=False) if before != "--mark"]
    with streams.guarded(redaction.secrets_in(unmarked)), _without_pandas(words):
        try:
            return _execute(words)
        except ArgusError as error:
            print("argus:", printable(str(error), keep="\n\t"), file=sys.stderr)
            return failed if isinstance(error, streams.OutputError) else error.exit_status
        except OSError as error:  # such as a full disk under the temporary folder
            options.progress(f"stopped{f' at {error.filename}' * bool(error.filename)}: {error.strerror or error}.")
            return failed
        except KeyboardInterrupt:
            options.progress("interrupted. A capture keeps the runs that had finished, and a search its steps.")
            return _EXIT_INTERRUPTED
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def _execute(words: list[str]) -> int:
    if words and not words[0].startswith("-") and words[0] not in VERBS:
        raise InputError(f'unknown verb "{words[0]}". {suggestion(words[0], VERBS)}')
    command: list[str] = []
    if "--" in words and words[0] in ("run", "plan", "inspect", "optimize", "pgo"):
        words, command = words[: words.index("--")], words[words.index("--") + 1 :]
    arguments = _parser().parse_args(words)
    arguments.command = command
    # What a program reads is UTF-8 in every locale: an escape would spoil JSON, and change a name in CSV.
    if isinstance(sys.stdout, io.TextIOWrapper) and getattr(arguments, "format", "text") not in ("text", "brief"):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    status: int = VERBS[arguments.verb].execute(arguments)
    return status
