"""Times every winner afresh on the GPU, with the evaluator's own checks. Run it again to go on."""

import argparse
import contextlib
import multiprocessing
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
import torch

import argus
from argus.tuning.search.evaluation.drawn import DrawnData
from argus.tuning.search.evaluation.judge import Admitted, Judge
from argus.tuning.search.evaluation.outputs import Rejected
from argus.tuning.search.results import Timing
from argus.tuning.space import Point

from . import binaries, table
from .configurations import BY_NAME, choices_at, family, task_of
from .table import Replayed

ROUNDS = 21
BackEnds = Mapping[str, Callable[..., Any]]


class Retimed(msgspec.Struct):
    """All are against `start`, which is the fastest of the table's best starts. `noise` is the start against itself.

    A winner that was rejected has the reason in place of a timing. `library` makes its own choice among `back_ends`.
    """

    gpu: str
    start: Point
    noise: Timing
    library: Timing
    winners: list[tuple[Point, Timing | str]]
    back_ends: dict[str, Timing] = {}


def wanted(replayed: Replayed) -> list[Point]:
    return sorted({replayed.best, *(point for arm in replayed.arms.values() for point in arm.winners)})


def current(retimed: dict[str, Retimed], replayed: dict[str, Replayed]) -> dict[str, Retimed]:
    """Those that have the winners of these replays."""
    return {
        name: each for name, each in retimed.items() if [point for point, _ in each.winners] == wanted(replayed[name])
    }


def retime(task: argus.Task, starts: list[Point], winners: Iterable[Point], gpu: str, back_ends: BackEnds) -> Retimed:
    judge = Judge(DrawnData(task))

    def admitted(point: Point) -> Admitted:
        return judge.admit(judge.bind(task.kernel, choices_at(task.parameters, point)))

    rivals = {point: admitted(point) for point in starts}
    start = max(starts, key=lambda point: judge.race(rivals[point], rivals[starts[0]], ROUNDS).speedup)

    def timing(point: Point) -> Timing | str:
        try:
            return judge.race(admitted(point), rivals[start], ROUNDS)
        except Rejected as error:
            return f"{error.verdict}: {error}"

    def of_library(function: Callable[..., Any]) -> Timing:
        return judge.race(judge.admit(judge.bind(function, {})), rivals[start], ROUNDS)

    noise = judge.race(admitted(start), rivals[start], ROUNDS)
    found = Retimed(gpu, start, noise, of_library(task.reference), [(point, timing(point)) for point in winners])
    for name, function in back_ends.items():
        with contextlib.suppress(RuntimeError):  # it has no kernel for these inputs
            found.back_ends[name] = of_library(function)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3600, help="start no configuration after this long")
    parser.add_argument("--afresh", action="store_true", help="keep none of the earlier times")
    arguments = parser.parse_args()
    deadline_s, path = time.monotonic() + arguments.seconds, table.DATA / "retimed.json"
    replayed = table.replays()
    done = table.read_json(path, dict[str, Retimed]) if path.exists() and not arguments.afresh else {}
    done = current(done, replayed)
    tasks = {name: task_of(BY_NAME[name], is_wide=True) for name in replayed if name not in done}
    candidates = [
        (name, choices_at(task.parameters, point))
        for name, task in tasks.items()
        for point in (*replayed[name].starts, *wanted(replayed[name]))
    ]
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(binaries.precompile, {binaries.launches_of(*each)[0].binary: each for each in candidates}.values(), 1)
    for name, task in tasks.items():
        if time.monotonic() > deadline_s:
            raise SystemExit(f"{len(replayed) - len(done)} configurations are left. Run it again.")
        gpu, back_ends = torch.cuda.get_device_name(), family(BY_NAME[name]).BACK_ENDS
        done[name] = retime(task, replayed[name].starts, wanted(replayed[name]), gpu, back_ends)
        table.write_json(path, done)
        print(f"{name}: {len(done[name].winners)} winners", flush=True)


if __name__ == "__main__":
    main()
