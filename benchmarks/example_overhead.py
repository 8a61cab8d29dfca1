"""What timing all regions in one run costs the example kernels, beside Proton on the same regions.

python benchmarks/example_overhead.py
"""

import tempfile
from pathlib import Path
from statistics import median

import triton.profiler as proton
import triton.profiler.language as proton_language
from harness import ROOT, Held, example, interleaved_us, load_module
from results_file import write_result

import argus

ROUNDS_PER_MODE = 15
PROTON_MODES = {
    "default": {},
    "clock32_time_shift": {"optimizations": "clock32,time_shift"},
    "one_warp_a_group": {"optimizations": "clock32", "sampling_strategy": "selective", "sampling_options": "0,4"},
}


def with_proton_scopes(name, mode, folder):
    source = (ROOT / "examples" / f"{name}.py").read_text()
    path = folder / f"{name}_{mode}.py"
    path.write_text(
        source.replace("import argus", "import triton.profiler.language as pl").replace("argus.region", "pl.scope")
    )
    return load_module(path)


def measure(name, folder):
    module = example(name)
    inputs = module.make_inputs()
    held = Held(lambda: module.launch(*inputs))
    # Argus picks the kind of probe from replays of its own. The figures below come from other launches, and from CUPTI.
    report = argus.measure(lambda: module.launch(*inputs), argus.observe(signals="time"), max_overhead=0.99)
    (kind,) = (run.variant for run in report.runs if run.collector == "probes")
    probed = held.probed(uniform=kind.startswith("uniform"))
    clean_us, argus_us, proton_slowdowns = [], [], {}
    for mode, options in PROTON_MODES.items():
        proton.start(str(folder / f"{name}_{mode}"), backend="instrumentation", mode=proton.mode.Default(**options))
        try:
            rival = with_proton_scopes(name, mode, folder)
            contenders = {"clean": held.run_clean, "argus": probed.run, "proton": lambda m=rival: m.launch(*inputs)}
            for warm_up in contenders.values():
                warm_up()
            times = interleaved_us(name, contenders, ROUNDS_PER_MODE)
        finally:
            proton.finalize()
        clean_us += times["clean"]
        argus_us += times["argus"]
        proton_slowdowns[mode] = round(median(times["proton"]) / median(times["clean"]), 4)
    labels = held.windows.labels
    assert len(probed.records().cta) == held.shape.warps
    return {
        "slowdown": round(median(argus_us) / median(clean_us), 4),
        "proton_slowdowns": proton_slowdowns,
        "probes": kind,
        "clean_us": round(median(clean_us), 2),
        "windows_timed": list(probed.patch.columns),
        "instructions": len(labels),
        "foreign_instructions": sum(not owner.may_be(label) for owner, label in zip(held.owners, labels, strict=False)),
        "registers": [held.kernel.registers, probed.patch.registers],
    }


def main():
    proton_language.enable_semantic("triton")
    with tempfile.TemporaryDirectory() as folder:
        kernels = {name: measure(name, Path(folder)) for name in ("attention", "gemm")}
    result = {f"{name}_slowdown": figures["slowdown"] for name, figures in kernels.items()}
    result |= {
        f"proton_{name}_slowdown": min(figures["proton_slowdowns"].values()) for name, figures in kernels.items()
    }
    write_result("example_overhead", {**result, "launches": ROUNDS_PER_MODE * len(PROTON_MODES), "kernels": kernels})


if __name__ == "__main__":
    main()
