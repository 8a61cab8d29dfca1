"""Writes benchmarks/results/kernel_search.json and the curves, from the study's files. Needs no GPU."""

import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import Any

from matplotlib.figure import Figure

from argus.tuning.search.results import Evidence, Timing
from benchmarks.results_file import write_result

from . import clock, table
from .check import Checked
from .configurations import BUDGET, BY_NAME, point_of
from .replay import gains
from .retime import Retimed, current
from .table import NARROW, WHAT_IFS, Replayed, Table

_LABELS = {
    "guided": "with evidence",
    WHAT_IFS: "with what-ifs too",
    "timing": "timing only",
    "tpe": "TPE",
    "shuffled": "with another kernel's evidence",
}


def _timings(replayed: Replayed, retimed: Retimed, arm: str) -> list[Timing]:
    """By seed. A winner that is rejected leaves the user with the start."""
    fresh, kept = dict(retimed.winners), Timing(retimed.noise.baseline_ns, retimed.noise.baseline_ns, 1, 1, 1, 0)
    return [each if isinstance(each := fresh[point], Timing) else kept for point in replayed.arms[arm].winners]


def _row(name: str, replayed: Replayed, retimed: Retimed) -> dict[str, Any]:
    guided = sorted(_timings(replayed, retimed, "guided"), key=lambda timing: timing.speedup)
    typical, best = guided[(len(guided) - 1) // 2], dict(retimed.winners)[replayed.best]
    noise = max(retimed.noise.high, 1 / retimed.noise.low)
    return {
        "name": name,
        "start_us": retimed.noise.baseline_ns / 1e3,
        "noise": noise - 1,
        "improved": typical.low > noise,
        **{arm: geometric_mean(each.speedup for each in _timings(replayed, retimed, arm)) for arm in replayed.arms},
        "table_best": best.speedup if isinstance(best, Timing) else 1.0,
        "library": max(each.speedup for each in (retimed.library, *retimed.back_ends.values())),
        "back_ends": {name: each.speedup for name, each in retimed.back_ends.items()},
        "library_name": "cuBLAS" if type(BY_NAME[name]).__name__ == "Gemm" else "SDPA",
    }


def figures(replayed: dict[str, Replayed], retimed: dict[str, Retimed], checked: list[Checked]) -> dict[str, Any]:
    """Gains are of the fresh times. The curves, and so the evaluations to catch up, are of the table's."""
    rows = [_row(name, each, retimed[name]) for name, each in replayed.items()]

    def gain(column: str, among: Iterable[dict[str, Any]] = rows) -> float:
        return geometric_mean(row[column] for row in among) - 1

    curves = {arm: gains(replayed, arm) for arm in next(iter(replayed.values())).arms}
    blind_arms = [arm for arm in curves if arm.removeprefix(NARROW) in ("timing", "tpe")]
    blind, to_match = max(blind_arms, key=gain), max(curves[arm][BUDGET] for arm in blind_arms)
    matched = next((n for n, each in enumerate(curves["guided"]) if each >= to_match), None)
    families = {name: [row for row in rows if row["library_name"] == name] for name in ("cuBLAS", "SDPA")}
    gemms = families["cuBLAS"]
    return {
        "configurations": len(rows),
        "budget": BUDGET,
        "seeds": len(next(iter(replayed.values())).arms["guided"].winners),
        "improved": sum(row["improved"] for row in rows),
        "guided_gain": gain("guided"),
        "blind_gain": gain(blind),
        "blind_arm": blind,
        "ratio": gain("guided") / gain(blind) if gain(blind) > 0 else None,
        "evaluations_to_match_blind": matched,
        "seconds_to_match_blind": clock.seconds(replayed, checked, "guided", matched),
        "blind_seconds": clock.seconds(replayed, checked, blind, BUDGET),
        "gemms_over_cublas": (1 + gain("guided", gemms)) / (1 + gain("library", gemms)) if gemms else None,
        "gains": {column: gain(column) for column in (*curves, "table_best")},
        "beside_libraries": {
            name: {column: gain(column, own) for column in ("library", "guided", blind)}
            for name, own in families.items()
            if own
        },
        "rejected_winners": sum(isinstance(each, str) for own in retimed.values() for _, each in own.winners),
        "curves": curves,
        "ceiling": math.expm1(fmean(math.log(each.ceiling) for each in replayed.values())),
        "by_configuration": rows,
    }


def _apart(a: Evidence, b: Evidence) -> float:
    """The largest difference in a region's share, or in the unused share."""
    shares = [{window.region: window.share for window in each.windows} | {"": each.unused} for each in (a, b)]
    return max(abs(shares[0].get(region, 0) - shares[1].get(region, 0)) for region in {*shares[0], *shares[1]})


def _usual(durations_s: Iterable[float]) -> float | None:
    """Of those that were measured."""
    return median(measured) if (measured := list(filter(None, durations_s))) else None


def costs(replayed: dict[str, Replayed], studied: Table, practice: Table, checked: list[Checked]) -> dict[str, Any]:
    """The table's way of probing is lighter than the product's, so both are given, with how far they disagree."""
    entries = [entry for own in studied.values() for entry in own.values()]
    probed = [entry for entry in entries if entry.evidence]
    pairs = []
    for each in checked:
        entry = practice[each.configuration].get(point_of(each.configuration, each.choices))
        pairs += [(each.result.evidence, entry.evidence)] if each.result.evidence and entry and entry.evidence else []
    profiles = fmean(each.arms["guided"].profiles for each in replayed.values())
    profile_s = median(each.result.profiling_s for each in checked if each.result.evidence)
    plain, with_what_ifs = [each.result for each in checked], [e.with_what_ifs for e in checked if e.with_what_ifs]
    return {
        "table": {"entries": len(entries), "with_evidence": len(probed), **Counter(e.verdict for e in entries)},
        "evidence_cost": {
            "profiles_per_search": profiles,
            "seconds_per_profile": profile_s,
            "gpu_seconds_per_profile": _usual(each.profiling_gpu_s for each in plain),
            "seconds_per_profile_with_what_ifs": _usual(each.profiling_s for each in with_what_ifs),
            "gpu_seconds_per_profile_with_what_ifs": _usual(each.profiling_gpu_s for each in with_what_ifs),
            "seconds_per_search": profiles * profile_s,
            "seconds_per_profile_in_the_table": median(entry.preparing_s + entry.probing_s for entry in probed),
            "seconds_per_compilation": median(entry.compiling_s for entry in probed),
            "largest_share_between_table_and_product": max((_apart(*pair) for pair in pairs), default=None),
        },
    }


def plot(result: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for arm, curve in result["curves"].items():
        name = arm.removeprefix(NARROW)
        label, width = (_LABELS[name], 1.5) if name == arm else (f"{_LABELS[name]}, narrow space", 0.7)
        axes.plot([100 * gain for gain in curve], ":" if name == "shuffled" else "-", label=label, linewidth=width)
    axes.axhline(100 * result["ceiling"], color="black", linestyle="--", label="the table's best")
    axes.axvline(BUDGET, color="grey", linewidth=0.8, label="the budget")
    axes.set(xlabel="evaluations after the autotune list", ylabel="geometric-mean gain in the table, %", xmargin=0)
    axes.set_title(f"{result['configurations']} configurations, {result['seeds']} seeds")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=130, metadata={"Software": None})


def rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: rounded(each) for key, each in value.items()}
    return [*map(rounded, value)] if isinstance(value, list) else round(value, 4) if isinstance(value, float) else value


def main() -> None:
    data = table.DATA
    replayed, checked = table.replays(), table.read_json(data / "checked.json", list[Checked])
    retimed = current(table.read_json(data / "retimed.json", dict[str, Retimed]), replayed)
    if missing := set(replayed) - set(retimed):
        raise SystemExit(f"the winners of {len(missing)} configurations haven't been timed afresh. Run `retime`.")
    is_wide = table.path_of("replayed.json", is_wide=True).exists()
    tables = table.recorded("studied", is_wide=is_wide), table.recorded("practice")
    result = figures(replayed, retimed, checked) | costs(replayed, *tables, checked)
    if is_wide and (data / "agreement.json").exists():
        result["second_recording"] = table.read_json(data / "agreement.json")
    result["measured_on"] = table.read_json(data / "machine.json") | {
        "retimed": sorted({e.gpu for e in retimed.values()})
    }
    plot(result, Path(__file__).with_name("curves.png"))
    write_result("kernel_search", rounded(result), ("optuna",), on_gpu=False)


if __name__ == "__main__":
    main()
