"""What `time` and `trace` of all regions in one run cost the suite's kernels, beside Proton on the same regions.

python benchmarks/overhead.py [NAME...]

The result file is written only when every kernel of the suite has all its figures.
"""

import argparse
import json
import sys
from statistics import geometric_mean

import suite
from results_file import write_result
from suite.trial import ROUNDS
from suite.workers import run_trials

# Below this, both profilers are as good as free, and their order is noise.
PROTON_MATTERS_ABOVE = 1.02


def proton_best(figures):
    return min(figures.get("proton_slowdowns", {}).values(), default=None)


def overheads(kernels):
    """Fractions of the clean time."""
    slowdowns = {name: [figures["slowdowns"][name] for figures in kernels] for name in ("time", "trace", "ptx_trace")}
    slowdowns["proton"] = list(map(proton_best, kernels))
    result = {f"{name}_geomean": round(geometric_mean(each) - 1, 4) for name, each in slowdowns.items() if each}
    return result | {f"{name}_worst": round(max(slowdowns[name]) - 1, 4) for name in ("time", "trace") if kernels}


def summary(kernels):
    """The keys `all_*` cover every kernel. The others leave out the tiny one, whose cost is mostly fixed, and the
    second layer norm is in a mean of its own.

    Proton changes a kernel's occupancy, which can make it faster. The last mean leaves such kernels out.
    """
    large = {name: figures for name, figures in kernels.items() if name != suite.TINY}
    usual = [figures for name, figures in large.items() if name != suite.SHORT_LIVED]
    result = {f"all_{key}": value for key, value in overheads(list(kernels.values())).items()} | overheads(usual)
    result |= {
        "with_short_lived_warps": overheads(list(large.values())),
        "where_proton_is_slower_than_clean": overheads([figures for figures in usual if proton_best(figures) > 1]),
    }
    if suite.TINY in kernels:
        result |= {f"tiny_{name}_us": kernels[suite.TINY]["added_us"][name] for name in ("time", "trace")}
    return result | {
        "trace_beats_proton": all(
            figures["slowdowns"]["trace"] < proton_best(figures)
            for figures in kernels.values()
            if proton_best(figures) > PROTON_MATTERS_ABOVE
        ),
        "bit_identical": all(same for figures in kernels.values() for same in figures["bit_identical"].values()),
        "launches": ROUNDS,
    }


def table(kernels):
    def row(name, figures):
        slowdowns = [*map(figures.get("slowdowns", {}).get, ("time", "trace", "ptx_trace")), proton_best(figures)]
        identical = figures.get("bit_identical")
        notes = [f"{variant} differs" for variant, same in (identical or {}).items() if not same]
        notes += [f"{what} failed" for what in figures["errors"]]
        cells = ["-" if slowdown is None else f"{slowdown - 1:.2%}" for slowdown in slowdowns]
        return name, figures.get("clean_us", "-"), *cells, ", ".join(notes)

    rows = [("kernel", "clean us", "time", "trace", "PTX trace", "Proton", ""), *map(row, kernels, kernels.values())]
    return "\n".join("{:<22}{:>10}{:>10}{:>10}{:>10}{:>10}  {}".format(*cells).rstrip() for cells in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(suite.NAMES))
    names = list(dict.fromkeys(parser.parse_args().names or suite.NAMES))
    if unknown := [name for name in names if name not in suite.NAMES]:
        parser.error(f"the suite has no {unknown[0]}. It has {', '.join(suite.NAMES)}.")
    kernels = run_trials(names)
    whole = {name: figures for name, figures in kernels.items() if not figures["errors"] and proton_best(figures)}
    if len(whole) == len(suite.NAMES):
        write_result("overhead", {**summary(whole), "kernels": kernels}, ("triton", "torch", "liger-kernel"))
    else:
        for name, figures in kernels.items():
            print(name, json.dumps(figures))
        print(f"No result file: {len(whole)} of the suite's {len(suite.NAMES)} kernels have all their figures.")
    print(table(kernels))
    if whole:
        print(f"Over {len(whole)} kernels: {json.dumps(summary(whole))}")
    return 0 if len(whole) == len(names) and summary(whole)["bit_identical"] else 1


if __name__ == "__main__":
    sys.exit(main())
