"""Replays every arm over the table, without a GPU. With --practice it only prints, for writing rules."""

import argparse
import functools
import math
import multiprocessing
from collections.abc import Callable, Iterable, Sequence
from random import Random
from statistics import fmean

import msgspec

from argus.model.errors import InputError
from argus.tuning.search.loop import START
from argus.tuning.search.results import Evidence, SearchStep
from argus.tuning.space import Point

from . import arms, binaries, table
from .configurations import BUDGET, BY_NAME, SEEDS, family, point_of, task_of
from .table import WHAT_IFS, Arm, Entry, Replayed, Table

ARMS = "guided", WHAT_IFS, "timing", "tpe", "shuffled"
# The curves go on beyond the budget, to show when the others catch up.
LONGEST = 3 * BUDGET
_RIVAL_STARTS, _OTHERS = 3, 500
_RECORD = "Run `python -m studies.kernel_search.record` on the GPU."


def _means(rows: Iterable[Iterable[float]]) -> list[float]:
    return [fmean(column) for column in zip(*rows, strict=True)]


def spent(
    run: Sequence[SearchStep], compiled: Callable[[SearchStep], tuple[str, float]]
) -> tuple[list[float], list[int]]:
    """Running totals after the starts, of seconds of compiling and of profiles. `compiled` gives a step's binary."""
    starts = [step for step in run if step.why == START]
    seen = {compiled(step)[0] for step in starts}
    compiling_s, profiles = [0.0], [sum(bool(step.result.profiling_s) for step in starts)]
    for step in run[len(starts) :]:
        binary, seconds = compiled(step)
        compiling_s.append(compiling_s[-1] + seconds * (binary not in seen))
        profiles.append(profiles[-1] + bool(step.result.profiling_s))
        seen.add(binary)
    return compiling_s, profiles


def replay_one(
    name: str,
    recorded: dict[Point, Entry],
    what_ifs: dict[Point, Entry],
    others: list[Evidence],
    names: Sequence[str],
    seeds: int,
    longest: int,
    is_wide: bool,
) -> Replayed:
    task, found = task_of(BY_NAME[name], is_wide=is_wide), {}
    space = task.parameters
    stored = {point: point_of(name, space.choices(point)) for point in space.points()}
    if lacking := set(stored.values()) - set(recorded):
        raise InputError(f"{len(lacking)} points of {name} haven't been measured. {_RECORD}")
    entries = {point: recorded[own] for point, own in stored.items()}
    with_savings = entries | {
        point: msgspec.structs.replace(entries[point], evidence=what_ifs[own].evidence)
        for point, own in stored.items()
        if own in what_ifs and what_ifs[own].evidence
    }
    timed = {point: entry.duration_ns for point, entry in entries.items() if entry.verdict == "ok"}
    starts = sorted((point for point in map(space.point, task.starts) if point in timed), key=timed.__getitem__)
    binary_at = functools.cache(lambda point: binaries.launches_of(name, space.choices(point))[0].binary)

    def compiled(step: SearchStep) -> tuple[str, float]:
        return binary_at(point := space.point(step.candidate.choices)), entries[point].compiling_s

    for arm in names:
        seen = with_savings if arm == WHAT_IFS else entries
        runs = [arms.run(arm, task, seen, others, longest, seed) for seed in range(seeds)]
        points = [[space.point(step.candidate.choices) for step in arms.curve(run, longest)] for run in runs]
        compiling_s, profiled = map(_means, zip(*(spent(run, compiled) for run in runs), strict=True))
        found[arm] = Arm(
            _means([math.log(timed[starts[0]] / timed[point]) for point in each] for each in points),
            [stored[each[BUDGET]] for each in points],
            profiled[BUDGET],
            fmean(sum(step.result.profiling_s for step in run[: len(task.starts) + BUDGET]) for run in runs),
            compiling_s,
            profiled,
        )
    best = min(timed, key=timed.__getitem__)
    return Replayed(
        [stored[each] for each in starts[:_RIVAL_STARTS]], stored[best], timed[starts[0]] / timed[best], found
    )


def replay(
    whole: Table, names: Sequence[str] = ARMS, seeds: int = SEEDS, longest: int = LONGEST, *, is_wide: bool = False
) -> dict[str, Replayed]:
    """The wide replay leaves out the kernels that have only one space."""
    saved = table.what_ifs()

    def others(name: str) -> list[Evidence]:
        alike = (own for other, own in whole.items() if other != name and type(BY_NAME[other]) is type(BY_NAME[name]))
        found = [entry.evidence for own in alike for entry in own.values() if entry.evidence]
        return Random(name).sample(found, min(len(found), _OTHERS))

    ordered = [name for name in BY_NAME if name in whole and (not is_wide or family(BY_NAME[name]).WIDENING)]
    with multiprocessing.get_context("fork").Pool() as pool:
        jobs = [
            (name, whole[name], saved.get(name, {}), others(name), names, seeds, longest, is_wide) for name in ordered
        ]
        return dict(zip(ordered, pool.starmap(replay_one, jobs, chunksize=1), strict=True))


def gains(replayed: dict[str, Replayed], arm: str) -> list[float]:
    """The geometric mean of the table's speedups, less 1, by evaluations."""
    return [*map(math.expm1, _means(each.arms[arm].curve for each in replayed.values()))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--practice", nargs="*", choices=ARMS, metavar="ARM", help="the other shapes; by default all arms"
    )
    parser.add_argument("--only", nargs="+", choices=ARMS, default=ARMS, metavar="ARM", help="the other arms stay")
    parser.add_argument("--wide", action="store_true", help="the GEMMs, in the space that has trimmed tiles")
    arguments = parser.parse_args()
    practice, is_wide = arguments.practice, arguments.wide
    part = "studied" if practice is None else "practice"
    table.existing(table.path_of(f"{part}.jsonl.xz", is_wide=False))
    if is_wide and not table.path_of(f"{part}.jsonl.xz", is_wide=True).exists():
        raise SystemExit(f"the wide space's own points haven't been measured. {_RECORD}")
    table.existing(table.what_ifs_path())
    whole, path = table.recorded(part, is_wide=is_wide), table.path_of("replayed.json", is_wide=is_wide)
    try:
        if practice is None:
            before = table.read_json(path, dict[str, Replayed]) if set(arguments.only) != set(ARMS) else {}
            replayed = replay(whole, arguments.only, is_wide=is_wide)
            for name, each in before.items():
                replayed[name].arms = each.arms | replayed[name].arms
            table.write_json(path, replayed)
        else:
            replayed = replay(whole, practice or ARMS, longest=BUDGET, is_wide=is_wide)
    except InputError as error:
        raise SystemExit(str(error)) from None
    for name, each in replayed.items():
        row = ", ".join(f"{arm} {math.expm1(own.curve[BUDGET]):.1%}" for arm, own in each.arms.items())
        print(f"{name}: {row}, ceiling {each.ceiling - 1:.1%}")
    for arm in practice or ARMS:
        curve = gains(replayed, arm)
        print(f"{arm}: {curve[BUDGET // 2]:.2%} with half the budget, {curve[BUDGET]:.2%} with all")


if __name__ == "__main__":
    main()
