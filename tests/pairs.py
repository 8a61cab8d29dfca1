"""The faulty and fixed programs of examples/findings, and what their recorded captures must show."""

import json
from pathlib import Path
from statistics import median

import argus

ROOT = Path(__file__).resolve().parent.parent
RECORDED = ROOT / "tests/recorded/findings"
RESULTS = ROOT / "benchmarks/results/findings.json"
IN_CUDA = ("load_latency", "uncoalesced_access", "bank_conflicts", "spills", "barrier_imbalance", "tail_waves")
OF_A_STEP = (
    *("synchronising_call", "unfused_optimiser", "unfused_elementwise", "fp32_products"),
    *("unaligned_gemm", "older_kernel", "slow_data_loader", "host_bound"),
)
OF_THE_TIMELINE = ("launch_bound", "exposed_communication", *OF_A_STEP)
CAUSES = (*IN_CUDA, "idle_tensor_cores", "starved_consumer", *OF_THE_TIMELINE)


def results():
    return json.loads(RESULTS.read_text())["pairs"] if RESULTS.exists() else {}


def capture_of(cause, which):
    """Two kernels share a capture. A timeline is judged whole, so each version has its own."""
    return RECORDED / (f"{cause}-{which}" if cause in OF_THE_TIMELINE else cause)


def report_of(cause, which):
    view = [] if cause in OF_THE_TIMELINE else [argus.observe(kernel=f"{which}_*")]
    return argus.load(capture_of(cause, which), *view)


def advice(cause, which):
    return [finding for finding in report_of(cause, which).findings if finding.advice]


def problems(cause, times):
    """Empty if the cause is first in the faulty version and absent from the fixed one, which is faster.

    A kernel must gain no more than the finding allowed, and a step within a quarter of its estimate. Other shares of a
    timeline are of more than what the pair times.
    """
    faulty, fixed = ([finding.advice.cause for finding in advice(cause, which)] for which in ("faulty", "fixed"))
    found = []
    if faulty[:1] != [cause]:
        found.append(f"the faulty version's findings are: {', '.join(faulty) or 'none'}")
    needed = "gpu.kernels" if cause in OF_THE_TIMELINE else "pc.samples"
    if not any(m.signal == needed and m.value for m in report_of(cause, "fixed").measurements):
        found.append(f"the fixed version has no {needed}, so nothing could be found in it")
    if cause in fixed:
        found.append("the fixed version has it too")
    if sorted(times["fixed_us"])[-2] >= min(times["faulty_us"]):
        found.append("the fixed version isn't clearly faster")
    saved = 1 - median(times["fixed_us"]) / median(times["faulty_us"])
    for finding in advice(cause, "faulty")[:1]:
        if (most := finding.advice.kernel_share) and saved > most:
            found.append(f"the fix saves {saved:.0%}, where the finding allows {most:.0%}")
        if finding.advice.is_estimate and abs(saved / finding.advice.step_share - 1) > 0.25:
            found.append(f"the fix saves {saved:.0%}, where the finding estimates {finding.advice.step_share:.0%}")
    return found
