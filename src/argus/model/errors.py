"""Argus's errors. A message says what happened, where, and what to do."""

from __future__ import annotations

from collections.abc import Iterable

EXIT_DONE = 0
EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_PARTIAL = 3


class ArgusError(Exception):
    """The root of every error that Argus raises on purpose."""

    exit_status = EXIT_FAILED


class InputError(ArgusError):
    """The request, or a file that it names, is wrong."""

    exit_status = EXIT_BAD_INPUT


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or lists them when none is near."""
    import difflib

    names = sorted(set(known))
    if nearest := difflib.get_close_matches(wrong, names, n=1, cutoff=0.6):
        return f'Did you mean "{nearest[0]}"?'
    if not names:
        return "There are none."
    return "There are: " + ", ".join(names[:12]) + (", ..." if len(names) > 12 else ".")
