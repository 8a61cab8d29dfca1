"""Peak memory and time of `argus import`, report included, on a 1 GB trace of torch.profiler. Needs no GPU.

    python benchmarks/import_memory.py [TRACE]

The trace is grown from a real one, by default the recorded fixture: its events repeat, later and with new ids.
"""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from results_file import write_result

FIXTURE = Path(__file__).resolve().parent.parent / "tests/recorded/imports/torch.json.gz"
SIZE_BYTES = 10**9
SHIFTED = re.compile(r'(?:(?<="ts": )|(?<="correlation": ))([1-9]\d*)')


def grow(text, path):
    """Returns the kernels in the grown trace, their nanoseconds, and its events."""
    events = json.loads(text)["traceEvents"]
    first = text.index("[", text.index('"traceEvents"')) + 1
    last = json.JSONDecoder().raw_decode(text, first - 1)[1] - 1
    parts = SHIFTED.split(text[first:last])
    numbers, template = [int(part) for part in parts[1::2]], "%d".join(part.replace("%", "%%") for part in parts[::2])
    ends = [event["ts"] + event.get("dur", 0) for event in events if "ts" in event]
    ids = [event.get("args", {}).get("correlation", 0) for event in events]
    step = int(max(max(ends) - min(ends), *ids)) + 1000
    copies = -(-SIZE_BYTES // (last - first))
    with path.open("w") as file:
        file.write(text[:first])
        for copy in range(copies):
            file.write("," * bool(copy) + template % tuple(number + copy * step for number in numbers))
        file.write(text[last:])
    kernels = [event for event in events if event.get("cat") == "kernel"]
    return copies * len(kernels), copies * sum(round(1000 * kernel["dur"]) for kernel in kernels), copies * len(events)


def measure(path, kernels, time_ns, events):
    command = [sys.executable, "-m", "argus", "import", path, "-o", path.parent / "capture", "--force"]
    start = time.perf_counter()
    with subprocess.Popen([*command, "--format", "json"], stdout=subprocess.PIPE) as process:
        report = json.load(process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
    totals = [
        sum(m["value"] for m in report["measurements"] if m["signal"] == s) for s in ("gpu.kernels", "gpu.kernel_time")
    ]
    if status or totals != [kernels, time_ns]:
        raise SystemExit(f"{path.name}: status {status}, and {totals} instead of {[kernels, time_ns]}")
    return {
        "file_bytes": path.stat().st_size,
        "events": events,
        "kernels": kernels,
        "peak_bytes": usage.ru_maxrss * 1024,
        "wall_s": round(time.perf_counter() - start, 1),
        "cpu_s": round(usage.ru_utime + usage.ru_stime, 1),
    }


def without(text, *categories):
    """On one line, as `json.dump` writes it."""
    document = json.loads(text)
    document["traceEvents"] = [event for event in document["traceEvents"] if event.get("cat") not in categories]
    return json.dumps(document)


def main():
    source = Path(sys.argv[1]) if sys.argv[1:] else FIXTURE
    text = gzip.decompress(source.read_bytes()).decode() if source.suffix == ".gz" else source.read_text()
    forms = {
        "plain": text,
        "one_line_without_annotations": without(text, "user_annotation", "gpu_user_annotation"),
        "one_line_without_operators": without(text, "cpu_op", "fwdbwd"),
    }
    cases = {}
    with tempfile.TemporaryDirectory() as folder:
        path, packed = Path(folder, "trace.json"), Path(folder, "trace.json.gz")
        for name, form in forms.items():
            content = grow(form, path)
            cases[name] = measure(path, *content)
            if name == "plain":
                with path.open("rb") as plain, gzip.open(packed, "wb", compresslevel=1) as out:
                    shutil.copyfileobj(plain, out)
                cases["gzip"] = measure(packed, *content)
    peak_bytes = max(case["peak_bytes"] for case in cases.values())
    result = {"peak_bytes": peak_bytes, "grown_from": source.name, "cases": cases}
    write_result("import_memory", result, ("msgspec", "numpy", "pyarrow"), on_gpu=False)


if __name__ == "__main__":
    main()
