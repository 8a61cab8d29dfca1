"""Runs every GPU test and benchmark, part by part, and so rewrites benchmarks/results.

python scripts/on_gpu.py [PART...]      a part's name may be a glob, as in 'test-*'
"""

import argparse
import fnmatch
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

from argus.runtime.supervisor import Guard

ROOT = Path(__file__).resolve().parent.parent
LIMIT_S = 480
TIMED = "accuracy diff_noise others_kernels overhead phase_bytes step_fixes time_to_answer timeline_cost what_if"
OF_THE_HOST = (
    "architectures compiler_evidence cuda_ownership flash_attention html_report import_memory perfetto_export "
    "scaling splice_corpus start_up timeline_analysis trace_decoding what_if_corpus"
)
WITHOUT_A_GPU = {*OF_THE_HOST.split(), "kernel_search_report", "languages_build"}
OVERLAPS = {
    "gemms": "all_gather_gemm gemm_reduce_scatter gemm_all_reduce",
    "layers": "all_to_all_experts weight_prefetch",
}
# Each part's arguments for Python.
PARTS = {
    **{
        file.stem.replace("_", "-"): ["-m", "pytest", "-q", f"tests/gpu/{file.name}"]
        for file in sorted((ROOT / "tests/gpu").glob("test_*.py"))
    },
    **{name: [f"benchmarks/{name}.py"] for name in f"{TIMED} {OF_THE_HOST}".split()},
    "what_if_fixes": ["benchmarks/what_if.py", "fixes"],
    "what_if_corpus_gpu": ["benchmarks/what_if_corpus.py", "gpu"],
    "languages_build": ["benchmarks/languages.py", "build"],
    "languages": ["benchmarks/languages.py", "measure"],
    "harm": ["benchmarks/harm.py"],
    "findings": ["scripts/record_findings.py", "all"],
    # The search's table of every candidate takes longer than a part may: its README has the steps.
    "kernel_search_check": ["-m", "studies.kernel_search.check"],
    "kernel_search_retime": ["-m", "studies.kernel_search.retime", "--afresh"],
    "kernel_search_report": ["-m", "studies.kernel_search.report"],
    "megakernel": ["-m", "studies.megakernel.benchmark"],
    **{
        f"overlap_{part}": ["-m", "studies.overlap.benchmark", *(f"--setting={name}" for name in settings.split())]
        for part, settings in OVERLAPS.items()
    },
}
# Imports that a part would fail on, by their names on PyPI. Tests skip instead, and splice_corpus names its own.
NEEDS = {
    "flash_attention": ["flash_attn"],
    "languages_build": ["flash_attn", "tilelang"],
    "languages": ["helion", "jax", "numba_cuda"],
    "others_kernels": ["fla", "liger_kernel"],
    "overhead": ["liger_kernel"],
    "what_if": ["liger_kernel"],
    "time_to_answer": ["liger_kernel", "transformers"],
    "step_fixes": ["torchvision", "transformers"],
    "kernel_search_report": ["matplotlib", "optuna"],
    "megakernel": ["transformers"],
}


def obstacle(names: list[str]) -> str | None:
    """Found before the first part, so that a long run doesn't fail near its end."""
    for name in names:
        if missing := [package for package in NEEDS.get(name, ()) if not importlib.util.find_spec(package)]:
            return f"{name} needs {' and '.join(missing)}. Install that, or name other parts"
    if set(names) - WITHOUT_A_GPU and subprocess.run("nvidia-smi -L", shell=True).returncode:
        return "there is no GPU, so the tests would only skip"
    return None


def outcome(arguments: list[str]) -> str:
    with Guard() as guard:
        try:
            done = subprocess.run(
                [sys.executable, *arguments], cwd=ROOT, env=os.environ | guard.environment, timeout=LIMIT_S
            )
        except subprocess.TimeoutExpired:
            return "over its limit"
    return "failed" if done.returncode else "ok"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["*"], metavar="PART", help=", ".join(PARTS))
    patterns, rows = parser.parse_args().parts, []
    if unknown := [pattern for pattern in patterns if not fnmatch.filter(PARTS, pattern)]:
        parser.error(f"no part matches {unknown[0]}")
    names = list(dict.fromkeys(name for pattern in patterns for name in fnmatch.filter(PARTS, pattern)))
    if reason := obstacle(names):
        parser.error(reason)
    for name in names:
        started = time.monotonic()
        rows.append((name, outcome(PARTS[name]), time.monotonic() - started))
    print(*(f"{name:28}{seconds:5.0f} s  {verdict}" for name, verdict, seconds in rows), sep="\n")
    sys.exit(any(verdict != "ok" for _, verdict, _ in rows))


if __name__ == "__main__":
    main()
