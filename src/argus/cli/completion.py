"""Print the script that completes verbs and options in a shell."""

from __future__ import annotations

import argparse

from argus.model.errors import EXIT_DONE


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def execute(arguments: argparse.Namespace) -> int:
    import shtab

    # Where nothing else fits, bash then completes file names.
    print(shtab.complete(arguments.parser, arguments.shell).replace("-o bashdefault", "-o bashdefault -o default"))
    return EXIT_DONE
