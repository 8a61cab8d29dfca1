"""Show a cubin's compiler evidence by region. Needs no GPU."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from argus.cli import options
from argus.model.errors import InputError
from argus.model.request import observe


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a cubin; the .ptx of the same name beside it is read too")
    options.add_selection(parser)
    options.add_marks(parser)
    parser.add_argument(
        "--source", action="append", default=[], type=Path, metavar="DIR", help="where sources have moved to"
    )
    parser.add_argument(
        "--sass", action="store_true", help="list every instruction with its region, and how that was decided"
    )
    options.add_format(parser, ("text", "json", "csv"))


def execute(arguments: argparse.Namespace) -> int:
    request = options.request_from(arguments)
    (observation,) = request.observations
    if observation.groups - {"compiler"}:
        raise InputError("a cubin has only `compiler` signals. The others need `argus run`.")
    if arguments.sass and arguments.format != "text":
        raise InputError("--sass is a text listing. Leave out --format.")
    signals = observation.signals or ("compiler",)
    observation = observe(arguments.region, signals=signals, scope=arguments.scope, kernel=arguments.kernel)
    request = replace(request, observations=(observation,))

    from argus.analysis.join import join
    from argus.reports import listing
    from argus.runtime.offline import read_cubin

    joined = join(read_cubin(arguments.file, request, arguments.source)[0])
    for section in joined.sections if arguments.sass else ():
        sys.stdout.write(listing.render(section) + "\n")
    return options.show(joined, arguments.format)
