"""Search for a kernel's fastest parameters, steered by region evidence. It is no security sandbox."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from argus.cli import options
from argus.cli.progress import Display
from argus.evidence.requests import observe
from argus.model.errors import EXIT_DONE, EXIT_PARTIAL, ArgusError, InputError
from argus.model.printable import printable
from argus.model.request import Bounds
from argus.toolchain import cuda

if TYPE_CHECKING:
    from argus.tuning.search.evaluation.local import Evaluator, Pool
    from argus.tuning.search.journal import Journal
    from argus.tuning.search.llm.settings import Model
    from argus.tuning.search.loading import Loaded
    from argus.tuning.search.loop import Outcome, Searched
    from argus.tuning.search.results import SearchStep
    from argus.tuning.search.summary import Winner

    Show = Callable[[SearchStep], None]

FOLDER = Path("argus-optimized")
_MOST_WORKERS = 4
_OF_A_COMMAND = "kernel", "launch", "stop_after", "tolerance"
_OF_A_TASK = "ray", "llm", "api_base", "edits", "llm_config"


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 9:
        raise argparse.ArgumentTypeError(f'"{text}" is not a count')
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "argus optimize [options] (--kernel NAME -- COMMAND | TASK)"
    add = parser.add_argument
    add("task", nargs="?", type=Path, metavar="TASK", help="a Python file that sets `task = argus.Task(...)`")
    add("--kernel", metavar="NAME", help="the Triton kernel of the command's to tune, on a copy of one launch")
    add("--launch", type=_count, metavar="N", help="which of its launches, without the autotuner's (0)")
    add("--stop-after", type=_count, metavar="N", help="end the command after N launches of it")
    add("--tolerance", type=options.fraction, metavar="P%", help="relative error of outputs (by their type)")
    add("-o", "--output", type=Path, metavar="DIR", help=f"a search that is there goes on ({FOLDER}/NAME)")
    add("--budget", type=_count, default=32, metavar="N", help="candidates after the starts, in all runs together (32)")
    add("--seed", type=_count, default=0, metavar="N", help="of the search's random choices (0)")
    evidence = parser.add_mutually_exclusive_group().add_argument
    evidence("--signals", action="append", metavar="A,B", help="evidence beyond compiler and time, such as stalls")
    evidence("--timing-only", action="store_true", help="profile nothing")
    add("--timeout", type=options.seconds, default=120, metavar="SECONDS", help="for each candidate; 0 is none (120)")
    add("--workers", type=_count, metavar="N", help=f"processes that compile for each GPU (up to {_MOST_WORKERS})")
    add("--gpus", type=_count, metavar="N", help="use this many of this machine's GPUs (1)")
    add("--ray", metavar="ADDRESS", help="use the GPUs of a Ray cluster: its address, or auto")
    add("--llm", metavar="MODEL", help="then let this model edit the kernel's file, through OpenEvolve")
    add("--api-base", metavar="URL", help="its OpenAI-compatible endpoint; the key is in OPENAI_API_KEY")
    add("--edits", type=_count, metavar="N", help="edits to ask for, in all runs together (20)")
    add("--llm-config", type=Path, metavar="FILE", help="more settings for OpenEvolve, as YAML")
    options.add_format(parser, ("text", "json"))


def _model(arguments: argparse.Namespace) -> Model | None:
    from argus.tuning.search.llm.settings import Model

    if not arguments.llm:
        if arguments.api_base or arguments.edits is not None or arguments.llm_config:
            raise InputError("--api-base, --edits and --llm-config need --llm MODEL.")
        return None
    if not arguments.api_base:
        raise InputError("--llm sends the kernel's source to a model, so name its endpoint with --api-base.")
    return Model(
        arguments.llm, arguments.api_base, 20 if arguments.edits is None else arguments.edits, arguments.llm_config
    )


def _evaluator(arguments: argparse.Namespace, path: Path) -> Evaluator:
    from argus.tuning.search.evaluation.local import Evaluator

    gpus = 1 if arguments.gpus is None else arguments.gpus
    workers = max(min(len(os.sched_getaffinity(0)) // (2 * max(gpus, 1)), _MOST_WORKERS), 1)
    workers = workers if arguments.workers is None else arguments.workers
    return Evaluator(path, workers=workers, gpus=gpus, timeout_s=arguments.timeout)


def _loaded(arguments: argparse.Namespace) -> tuple[Loaded, Pool]:
    """Local workers import PyTorch while this process does."""
    from argus.tuning.search import loading
    from argus.tuning.search.evaluation.cluster import Cluster

    if arguments.ray and (arguments.gpus is not None or arguments.workers is not None):
        raise InputError("--ray uses every GPU of the cluster, with one worker each: leave out --gpus and --workers.")
    with contextlib.ExitStack() as on_error:
        local = None if arguments.ray else on_error.enter_context(_evaluator(arguments, arguments.task.resolve()))
        with loading.forgetting_imports():
            loaded = loading.load(arguments.task)
        if local:
            local.start()
        on_error.pop_all()
    return loaded, local or Cluster(loaded, arguments.ray, arguments.timeout)


def _signals(arguments: argparse.Namespace) -> tuple[str, ...]:
    from argus.tuning.search.results import DEFAULT_SIGNALS

    asked = observe(signals=arguments.signals).signals
    return () if arguments.timing_only else tuple(dict.fromkeys([*DEFAULT_SIGNALS, *asked]))


@contextlib.contextmanager
def _journal(task: Searched, pool: Pool, folder: Path, fingerprint: str) -> Iterator[tuple[Journal, Show]]:
    from argus.tuning.search import summary
    from argus.tuning.search.history import fastest
    from argus.tuning.search.journal import Journal

    def show(step: SearchStep) -> None:
        options.progress(summary.line(step, journal.steps))

    with contextlib.closing(pool), contextlib.closing(Journal(folder, fingerprint)) as journal:
        kinds = ", ".join(map("{} ({})".format, task.parameters.names, task.parameters.kinds))
        options.progress(f"parameters: {kinds or 'none'}. Candidates run with your rights, in no sandbox")
        if journal.steps:
            options.progress(f"going on after the {len(journal.steps)} steps in {folder}")
        try:
            yield journal, show
        except KeyboardInterrupt:
            for best in fastest(journal.steps)[:1]:
                choices, verdict = summary.settings(best.candidate.choices), summary.verdict(best.result)
                options.progress(f"the best so far, not timed afresh, is step {best.number}: {choices}: {verdict}")
            raise
        finally:
            pool.close()  # its threads write to the journal


def _print(outcome: Outcome, winner: Winner, folder: Path, arguments: argparse.Namespace) -> None:
    from argus.tuning.search import summary

    if arguments.format == "json":
        sys.stdout.write(summary.as_json(outcome, winner))
    else:
        sys.stdout.write(printable(summary.text(outcome, winner, folder), keep="\n\t"))


def _search_task(arguments: argparse.Namespace) -> int:
    from argus.tuning.search import summary
    from argus.tuning.search.llm.evolution import Evolution
    from argus.tuning.search.loop import Loop

    signals, model, status = _signals(arguments), _model(arguments), EXIT_DONE
    folder = arguments.output or FOLDER / arguments.task.stem
    loaded, pool = _loaded(arguments)
    task, source = loaded.task, loaded.source
    with _journal(task, pool, folder, loaded.fingerprint) as (journal, show):
        loop = Loop(task, pool, journal, signals, show)
        loop.search(arguments.budget, arguments.seed)
        evolution = Evolution(task, source, pool, journal, show)
        try:
            if model:
                evolution.run(model, signals, arguments.seed)
        except ArgusError as error:  # what was found until then still stands
            options.progress(str(error))
            status = EXIT_PARTIAL
        options.progress("timing the best afresh")
        outcome = loop.confirm()
        steps = evolution.with_parents(journal.steps)
        outcome = replace(outcome, steps=steps, best=steps[outcome.best.number])
        summary.write(outcome, winner := summary.as_module(outcome, task, source, folder), folder, source)
    _print(outcome, winner, folder, arguments)
    return status


def _search_launch(arguments: argparse.Namespace) -> int:
    from argus.runtime import job
    from argus.tuning.search import summary
    from argus.tuning.search.copied import taking
    from argus.tuning.search.loop import Loop

    signals, index, bounds = _signals(arguments), arguments.launch or 0, Bounds(count=arguments.stop_after)
    if bounds.count is not None and bounds.count <= index:
        raise InputError(f"--stop-after {bounds.count} would end the command before launch {index}, counted from 0.")
    job.check_command(arguments.command)
    cuda.gpus()
    with contextlib.ExitStack() as stack:
        path = stack.enter_context(taking.place())
        pool = stack.enter_context(_evaluator(arguments, path))
        with Display() as progress:
            wanted = arguments.kernel, index, bounds, arguments.tolerance
            launch = stack.enter_context(taking.taken(arguments.command, *wanted, path, progress))
        pool.start()

        from argus.tuning.search.copied.task import CopiedTask
        from argus.tuning.search.copied.winner import as_patch

        task, folder = CopiedTask(launch), arguments.output or FOLDER / launch.kernel
        options.progress(f"tuning launch {index} of {launch.kernel}, whose grid is {'x'.join(map(str, launch.grid))}")
        journal, show = stack.enter_context(_journal(task, pool, folder, task.fingerprint))
        if journal.steps:  # the autotuner may have chosen otherwise then
            task.starts = [journal.steps[0].candidate.choices]
        loop = Loop(task, pool, journal, signals, show)
        loop.search(arguments.budget, arguments.seed)
        options.progress("timing the best afresh")
        outcome = loop.confirm()
        summary.write(outcome, winner := as_patch(outcome, task, folder), folder)
    _print(outcome, winner, folder, arguments)
    return EXIT_DONE


def execute(arguments: argparse.Namespace) -> int:
    if bool(arguments.task) == bool(arguments.command) or (arguments.command and not arguments.kernel):
        raise InputError("give `--kernel NAME -- COMMAND`, or else a task file.")
    others, needed = (_OF_A_COMMAND, "a command") if arguments.task else (_OF_A_TASK, "a task file")
    if wrong := next((name for name in others if vars(arguments)[name] is not None), None):
        raise InputError(f"--{wrong.replace('_', '-')} needs {needed}.")
    return _search_task(arguments) if arguments.task else _search_launch(arguments)
