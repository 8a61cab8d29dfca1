"""Render a capture. Needs no GPU."""

from __future__ import annotations

import argparse
from pathlib import Path

from argus.cli import options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("capture", type=Path, metavar="DIR")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write here instead of to stdout")
    options.add_selection(parser)
    options.add_format(parser)


def execute(arguments: argparse.Namespace) -> int:
    view = options.request_from(arguments)

    from argus.analysis.join import join
    from argus.capture.store import Capture
    from argus.runtime.views import check_view

    capture = Capture.open(arguments.capture)
    selects = arguments.region or arguments.kernel or arguments.signals or arguments.scope
    return options.show(
        join(capture, check_view(capture, view) if selects else None), arguments.format, arguments.output
    )
