"""What recording the timeline adds to a launch on the host, beside torch.profiler.

The program launches tiny kernels as fast as it can, so its pace is the host's.

python benchmarks/timeline_cost.py
"""

import re
import subprocess
import sys
import tempfile

from results_file import write_result

PROGRAM = """
import contextlib, statistics, sys, time, torch
x = torch.zeros(8, device="cuda")
def each_us():
    started = time.perf_counter()
    for _ in range(5000):
        x.neg_()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / 5000 * 1e6
profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
with profile if sys.argv[1:] else contextlib.nullcontext():
    print("us", statistics.median(each_us() for _ in range(9)), file=sys.stderr)
"""

if __name__ == "__main__":
    program = [sys.executable, "-c", PROGRAM]
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            "plain_us": program,
            "argus_us": [sys.executable, "-m", "argus", "run", "-o", folder, "--signals", "timeline", "--", *program],
            "torch_profiler_us": [*program, "profiled"],
        }
        said = {
            name: subprocess.run(each, capture_output=True, text=True, check=True) for name, each in commands.items()
        }
    write_result(
        "timeline_cost",
        {name: round(float(re.search(r"^us (.*)", done.stderr, re.M)[1]), 2) for name, done in said.items()},
    )
