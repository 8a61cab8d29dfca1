"""`argus pgo` against the default, the serial schedule, the timeline alone, and a sweep of every combination.

Over PCIe it writes benchmarks/results/overlap.json, in about five minutes. With --ranks it writes overlap_ranks.json.
"""

import argparse
import json
import math
import random
import sys
import tempfile
from pathlib import Path
from statistics import fmean, median

from argus.cli.options import progress
from argus.optimize.overlap import planning, summary, verdict
from argus.optimize.overlap.messages import Contest, Task
from argus.optimize.overlap.program import Program, answers_in
from argus.optimize.overlap.tuning import BASELINE, Tuning
from argus.toolchain import cuda
from benchmarks.results_file import write_result

_BATCH, _SWEEP_ROUNDS, _SWEEP_STEPS = 12, 2, 4
_FINALISTS, _FINAL_ROUNDS = 8, 15


def tuned(command, folder: Path, *, traced: bool):
    program = Program([*command, "--profile", str(folder / "profile.json")], folder, math.inf)
    (tuning := Tuning(program, progress, traced=traced)).run()
    outcomes = list(tuning.outcomes.values())
    (folder / "result.json").write_bytes(summary.as_json(outcomes))
    print(summary.text(outcomes, folder), file=sys.stderr)
    return program, tuning.outcomes


def rounds_of(answers) -> list[list]:
    return [verdict.slowest(ranks) for ranks in zip(*(answer.contests for answer in answers), strict=True)]


def swept(program: Program, declared: dict) -> dict:
    """Each setting's combinations, fastest first, and the steps that this took."""
    tasks = {}
    for key, each in declared.items():
        points = random.Random(0).sample(each.points, len(each.points))
        batches = (points[first : first + _BATCH] for first in range(0, len(points), _BATCH))
        tasks[key] = Task([Contest(batch, _SWEEP_ROUNDS, _SWEEP_STEPS) for batch in batches])
    found = {}
    for key, answers in program.ask("sweep", tasks).items():
        contests = zip(tasks[key].contests, rounds_of(answers), strict=True)
        times = [
            (fmean(each.step_ns), choices)
            for contest, timed in contests
            for choices, each in zip(contest.entrants, timed, strict=True)
        ]
        found[key] = [choices for _, choices in sorted(times, key=lambda pair: pair[0])], answers[0].steps
    return found


def chosen(outcome):
    return outcome.verdict.winner or outcome.verdict.current


def measure(command, folder: Path) -> dict:
    program, joined = tuned(command, folder / "joined", traced=True)
    _, timeline = tuned(command, folder / "timeline_only", traced=False)
    declared = {key: answers[0].declared for key, answers in answers_in(program.folder / BASELINE).items()}
    progress("the sweep")
    sweep, finals = swept(program, declared), {}
    for key, each in declared.items():
        serial = each.current | {"chunks": 1, "serial": True}
        named = [each.current, serial, chosen(joined[key]).choices, chosen(timeline[key]).choices]
        entrants = [*named, *sweep[key][0][:_FINALISTS]]
        distinct = list({json.dumps(choices): choices for choices in entrants}.values())
        steps = planning.steps_for(joined[key].verdict.current.step_ns)
        finals[key] = entrants, Contest(distinct, _FINAL_ROUNDS, steps, checked=True)
    progress("all finalists afresh, in turn")
    answers, settings = program.ask("final", {key: Task([contest]) for key, (_, contest) in finals.items()}), {}
    for key, (entrants, contest) in finals.items():
        (timed,) = rounds_of(answers[key])
        default, serial, own, plain, *best = (median(timed[contest.entrants.index(e)].step_ns) for e in entrants)
        best_ns, best_choices = min(zip(best, entrants[4:], strict=True), key=lambda pair: pair[0])
        figures = {(f.signal, f.stage): f.value for f in joined[key].before.figures}
        settings[key] = {
            "shapes": declared[key].conditions.shapes,
            "ms": {
                name: round(ns / 1e6, 4)
                for name, ns in {
                    "serial": serial,
                    "default": default,
                    "pgo": own,
                    "timeline_only": plain,
                    "sweep": best_ns,
                }.items()
            },
            "predicted_ms": round(chosen(joined[key]).predicted_ns / 1e6, 4),
            "gain": default / own - 1,
            "gain_over_serial": serial / own - 1,
            "gap_to_sweep": own / best_ns - 1,
            "model_error": abs(chosen(joined[key]).predicted_ns / own - 1),
            "timeline_only": {
                "gain": default / plain - 1,
                "gap_to_sweep": plain / best_ns - 1,
                "model_error": abs(chosen(timeline[key]).predicted_ns / plain - 1),
                "runs": timeline[key].runs,
            },
            "runs": joined[key].runs,
            "sweep_runs": len(declared[key].points),
            "steps": joined[key].steps,
            "sweep_steps": sweep[key][1],
            "results_equal": not any(each.fault for each in timed),
            "evidence_is_whole": not summary.is_partial(joined[key]),
            "choices": {
                "default": entrants[0],
                "pgo": entrants[2],
                "timeline_only": entrants[3],
                "sweep": best_choices,
            },
            "default": {" ".join(filter(None, name)): round(value, 4) for name, value in figures.items()},
        }
    return summed(settings)


def summed(settings: dict) -> dict:
    """A gap and an error are those of the worst setting."""
    every, plain = settings.values(), [each["timeline_only"] for each in settings.values()]
    return {
        "mean_gain": fmean(each["gain"] for each in every),
        "least_gain": min(each["gain"] for each in every),
        "mean_gain_over_serial": fmean(each["gain_over_serial"] for each in every),
        "gap_to_sweep": max(each["gap_to_sweep"] for each in every),
        "share_of_sweep_runs": max(each["runs"] / each["sweep_runs"] for each in every),
        "model_error": max(each["model_error"] for each in every),
        "results_equal": all(each["results_equal"] for each in every),
        "timeline_only": {
            "mean_gain": fmean(each["gain"] for each in plain),
            **{name: max(each[name] for each in plain) for name in ("gap_to_sweep", "model_error")},
        },
        "settings": settings,
    }


def command_for(ranks: int | None, *options: str) -> list[str]:
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks else []
    return [sys.executable, *launcher, "-m", "studies.overlap.run", *options]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, help="use NCCL between this many GPUs, in place of PCIe")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder for the evidence")
    arguments = parser.parse_args()
    if (gpus := len(cuda.gpus())) < (arguments.ranks or 1):
        parser.error(f"ranks that share a GPU take turns on it, so their speed means nothing. There are {gpus} GPUs")
    with tempfile.TemporaryDirectory() as scratch:
        result = measure(command_for(arguments.ranks), arguments.keep or Path(scratch))
    link = f"NCCL between {arguments.ranks} GPUs" if arguments.ranks else "PCIe, between one GPU and pinned host memory"
    write_result("overlap_ranks" if arguments.ranks else "overlap", {"link": link, **result})


if __name__ == "__main__":
    main()
