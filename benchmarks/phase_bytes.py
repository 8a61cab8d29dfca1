"""Each phase's DRAM bytes by `argus run --signals throughput`, against the bytes that it is written to move.

One kernel's phases overlap a little and can be cut. The other's are set apart by barriers across the grid, which
rule cuts out and let PM samples in. A phase's error is that of its reads plus that of its writes, over the bytes that
it moves. The phase that moves none is judged against the smallest of the others.

python benchmarks/phase_bytes.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import phased
from results_file import write_result

import argus

FLOATS = 1 << 28
ATTRIBUTIONS = {"cuts": "derived", "samples": "sampled"}


def judged(report, method, floats, launches=1):
    rows = {(m.region, m.signal): m for m in report.measurements}
    known = {phase: [size * launches for size in sizes] for phase, sizes in phased.known_bytes(floats).items()}
    smallest = min(filter(None, map(sum, known.values())))
    phases = {}
    for phase, sizes in known.items():
        found = [rows[f"{method}/phases/{phase}", f"throughput.dram.{way}_bytes"] for way in ("read", "write")]
        pairs = list(zip(found, sizes, strict=True))
        assert {m.attribution for m in found} == {ATTRIBUTIONS[method]}
        phases[phase] = {
            "known_bytes": sizes,
            "measured_bytes": [round(m.value) for m in found],
            "error": round(sum(abs(m.value - size) for m, size in pairs) / (sum(sizes) or smallest), 4),
            "within_bounds": all(m.low <= size <= m.high for m, size in pairs),
        }
    return {"worst_error": max(each["error"] for each in phases.values()), "phases": phases}


def measure(folder, floats=FLOATS):
    program = [sys.executable, "-c", f"import phased; phased.program({floats})"]
    command = [sys.executable, "-m", "argus", "run", "-o", folder, "--signals", "throughput", "--", *program]
    subprocess.run(command, cwd=Path(__file__).parent, check=True)
    return argus.load(folder)


def main(folder):
    report = measure(folder)
    methods = {method: judged(report, method, FLOATS) for method in ATTRIBUTIONS}
    phases = [each for method in methods.values() for each in method["phases"].values()]
    result = {
        "worst_error": max(each["error"] for each in phases),
        "within_bounds": all(each["within_bounds"] for each in phases),
        "dram_ceiling_bytes_per_s": round(next(m.value for m in report.measurements if "ceiling.dram" in m.signal)),
    }
    write_result("phase_bytes", result | methods)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve() if sys.argv[1:] else Path(scratch, "capture"))
