"""`argus diff` on captures from separate processes: how often it cries wolf, and whether it finds a planted 5%.

Each capture of the plain program is compared with the one before, and with all others. Each one with a planted cost is
compared with the plain one before it. Processes start together, and then take turns with the GPU.

python benchmarks/diff_noise.py [--captures DIR] [--seconds 300]
python benchmarks/diff_noise.py --captures DIR --again    # judges kept captures, without a GPU
"""

import argparse
import contextlib
import functools
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import diff_program as program
from results_file import write_result

import argus

# 21 plain captures give 20 comparisons. The planted ones lie among them, in case time runs out.
NAMES = [f"{n:02}-{'planted' if n % 6 == 2 else 'plain'}" for n in range(25)]
THRESHOLD = 0.03


@functools.cache
def compared(before, after):
    found = argus.diff(before, after)
    gate = found.gate(THRESHOLD).outcome
    differences = [f"{row.verdict}: {row.region} {row.signal}" for row in found.differences]
    summary = {"captures": [before.name, after.name], "judged": sum(row.is_judged for row in found.changes)}
    return found, summary | {"gate": gate, "differences": differences}


def planted_case(before, after):
    found, summary = compared(before, after)
    row = next((row for row in found.changes if row.region == program.PLANTED and row.is_judged), None)
    others = [each for each in found.differences if each is not row and each.signal.startswith("time.")]
    figures = {name: row and getattr(row, name) for name in ("change", "low", "high")}
    return summary | figures | {"found": bool(row and row.verdict == "slower"), "other_regions": len(others)}


def figures(captures):
    plain = [each for each in captures if each.name.endswith("plain")]
    successive = [compared(*pair) for pair in itertools.pairwise(plain)]
    others = [compared(*pair) for pair in itertools.combinations(plain, 2)]
    largest = {}
    for row in (row for found, _ in others for row in found.changes if row.is_judged and row.change is not None):
        name = f"{row.region} {row.signal}"
        largest[name] = max(largest.get(name, 0), round(abs(row.change), 4))

    def quiet(comparisons):
        return sum(bool(summary["judged"]) and not summary["differences"] for _, summary in comparisons)

    return {
        "same_program": {"comparisons": len(successive), "quiet": quiet(successive)},
        "all_pairs": {"comparisons": len(others), "quiet": quiet(others)},
        "largest_change": largest,
        "not_passed": [summary for _, summary in successive if summary["differences"] or summary["gate"] != "passed"],
        "planted": [
            planted_case(before, after)
            for before, after in itertools.pairwise(captures)
            if before in plain and after not in plain
        ],
    }


def start(capture):
    length = program.LENGTH if capture.name.endswith("plain") else program.PLANTED_LENGTH
    command = [sys.executable, program.__file__, str(capture), str(length)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def record(folders, deadline):
    """Yields each capture when it is whole."""
    with contextlib.ExitStack() as stack:
        waiting = {folder: stack.enter_context(start(folder)) for folder in folders}
        if not all(process.stdout.readline() for process in waiting.values()):
            sys.exit("the program failed to start.")
        for folder, process in waiting.items():
            if time.monotonic() > deadline:
                return
            print("go", file=process.stdin, flush=True)
            if not process.stdout.readline():
                sys.exit(f"measuring {folder.name} failed.")
            yield folder


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--captures", type=Path, help="keep the captures here, and go on from those that it has")
    parser.add_argument("--seconds", type=float, default=300, help="start no measurement after this long")
    parser.add_argument("--again", action="store_true", help="only judge the captures that were kept")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [(arguments.captures or Path(scratch)) / name for name in NAMES]
        done = [folder for folder in folders if folder.exists()]
        if arguments.again and len(done) < 2:
            parser.error("--again needs --captures, with two captures or more")
        wanted = [] if arguments.again else [folder for folder in folders if folder not in done]
        done += record(wanted, time.monotonic() + arguments.seconds)
        result = figures(done)
        measured_on = next(({"gpu": run.gpu, **run.tools} for run in argus.load(done[0]).runs if run.gpu), None)
        write_result("diff_noise", result | {"measured_on": measured_on}, on_gpu=not arguments.again)


if __name__ == "__main__":
    main()
