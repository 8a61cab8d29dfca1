"""Runs a faulty and a fixed version of one computation.

python NAME.py                          checks that they agree, and prints their times
argus run -- python NAME.py faulty      or fixed, or both
"""

import argparse
import json
import time

import torch


def time_us(run):
    torch.cuda.synchronize()
    start = time.perf_counter()
    run()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6


def chosen():
    parser = argparse.ArgumentParser()
    parser.add_argument("which", nargs="?", choices=["faulty", "fixed", "both"])
    return parser.parse_args().which


def timed(faulty, fixed, repeats=11):
    torch.testing.assert_close(faulty(), fixed(), atol=0.5, rtol=2e-2)
    slow, fast = zip(*((time_us(faulty), time_us(fixed)) for _ in range(repeats)), strict=True)
    return json.dumps({"faulty_us": slow, "fixed_us": fast})


def run_pair(faulty, fixed):
    if (which := chosen()) is None:
        print(timed(faulty, fixed))
        return
    for run in 2 * {"faulty": [faulty], "fixed": [fixed], "both": [faulty, fixed]}[which]:
        run()
    torch.cuda.synchronize()


def run_steps(faulty, fixed, steps=12):
    """For a program's step, whose results aren't compared. It is timed several in a row, as a program runs it."""

    def many(step):
        def run():
            for _ in range(steps):
                step()

        return run

    if which := chosen():
        return time_us(many({"faulty": faulty, "fixed": fixed}[which]))
    times = [[time_us(many(step)) / steps for step in (faulty, fixed)] for _ in range(6)]
    slow, fast = zip(*times[1:], strict=True)
    print(json.dumps({"faulty_us": slow, "fixed_us": fast}))
