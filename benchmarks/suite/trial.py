"""What the overhead benchmark does with one kernel, in three stages. Only `time` needs the GPU to itself."""

import contextlib
import sys
import traceback
from statistics import median

import torch
from harness import Probed, interleaved_us

import argus
import suite
from argus.variants.errors import Declined
from suite import proton
from suite.marking import checked_regions

ROUNDS = 60
# The rounds are cut into this many stretches. How far their slowdowns differ shows what the figures can resolve.
_STRETCHES = 3


class ContextLost(Exception):
    """A fault in one of Proton's modes has left this process unable to launch anything."""


def _reason(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"


class Trial:
    """Each stage adds to `figures`. A variant of Argus that can't be made is named in its `errors`."""

    def __init__(self, name, folder, proton_failures):
        self.name, self.folder = name, folder
        self.figures = {"errors": {}, "proton_failures": dict(proton_failures)}
        self.variants, self.rivals = {}, {}

    @contextlib.contextmanager
    def _attempt(self, what):
        try:
            yield
        except Exception as error:
            print(f"{self.name}, {what}: {traceback.format_exc()}", file=sys.stderr)
            self.figures["errors"][what] = _reason(error)
            torch.cuda.synchronize()  # raises after a fault, which no later launch survives

    def prepare(self):
        self.case = suite.load(self.name)
        self.case.check()
        torch.cuda.empty_cache()
        held = self.held = self.case.hold()
        pairs = zip(held.owners, held.windows.labels, strict=False)
        self.figures |= {
            "regions": checked_regions(held.kernel, held.ownership),
            "instructions": len(held.windows.labels),
            "foreign_instructions": {"time": sum(not owner.may_be(label) for owner, label in pairs)},
            "registers": {"clean": held.kernel.registers},
        }
        self._prepare_proton()
        for kind in ("vector", "uniform"):
            with self._attempt(f"{kind}_time"):
                self._prepare_time(kind)
        with self._attempt("ptx_trace"):
            self.variants["ptx_trace"] = held.traced(ptx=True)
        interleaved_us(self.case.kernel, {"clean": held.run_clean}, 1)  # CUPTI is slow to start

    def _prepare_time(self, kind):
        """The splicer may decline one kind of probe, as long as Argus picks the other."""
        try:
            self.variants[f"{kind}_time"] = self.held.probed(uniform=kind == "uniform")
        except Declined as error:
            self.figures.setdefault("declined", {})[f"{kind}_time"] = str(error)

    def _prepare_proton(self):
        compiled, failures = self.held.call.compiled, self.figures["proton_failures"]
        scoped = proton.with_scopes(compiled.kernel.src.fn, self.case.marks, self.folder)
        for mode in [mode for mode in proton.MODES if mode not in failures]:
            try:
                self.rivals[mode] = proton.launcher(self.held.call, proton.instrumented(compiled, scoped, mode))
            except Exception as error:
                failures[mode] = _reason(error)
                try:
                    torch.cuda.synchronize()
                except RuntimeError:
                    raise ContextLost from error

    def time(self):
        probed = {}
        with self._attempt("time"):
            probed["time"] = self._time_variant()
        with self._attempt("trace"):
            probed["trace"] = self.variants["trace"] = self.held.traced()
        if "ptx_trace" in self.variants:
            probed["ptx_trace"] = self.variants["ptx_trace"]
        runs = {"clean": self.held.run_clean, **{name: variant.run for name, variant in probed.items()}, **self.rivals}
        contenders = {name: self._after_reset(run) for name, run in runs.items()}
        times = interleaved_us(self.case.kernel, contenders, ROUNDS, lead_ins=1)
        clean_us = median(times["clean"])
        self.figures |= {
            "clean_us": round(clean_us, 3),
            "slowdowns": {name: round(median(times[name]) / clean_us, 4) for name in probed},
            "slowdown_ranges": {name: _range(times[name], times["clean"]) for name in probed},
            "added_us": {name: round(median(times[name]) - clean_us, 3) for name in probed},
            "proton_slowdowns": {mode: round(median(times[mode]) / clean_us, 4) for mode in self.rivals},
        }
        self._describe(probed)

    def _time_variant(self):
        """Argus picks the kind of probe from replays of its own. The figures come from other launches, and CUPTI."""
        marks = [f"{mark.name}={mark.path}:{mark.first_line}-{mark.last_line}" for mark in self.case.marks]
        self.case.reset()
        report = argus.measure(self.case.step, argus.observe(signals="time"), marks=marks, max_overhead=0.99)
        runs = [run for run in report.runs if run.collector in ("probes", "trace")]
        if len(runs) != 1:
            raise RuntimeError(f"all regions take {len(runs)} runs, not one: {[f.message for f in report.findings]}")
        (run,) = runs
        self.figures["probes"] = {"time": f"{run.collector}: {run.variant}"}
        if run.collector == "trace":  # there are no registers for so many totals
            return self.held.traced(ptx=run.variant.startswith("another binary"))
        return self.variants["uniform_time" if run.variant.startswith("uniform") else "vector_time"]

    def _after_reset(self, run):
        def contender():
            self.case.reset()
            torch.cuda.synchronize()
            run()

        return contender

    def _describe(self, probed):
        for name, variant in probed.items():
            if isinstance(variant, Probed):
                self.figures["registers"][name] = variant.patch.registers
                if lost := self.held.shape.warps - len(variant.records().cta):
                    self.figures["errors"][name] = f"{lost} warps wrote no record"
                continue
            self.figures["foreign_instructions"][name] = variant.foreign_instructions
            self.figures["registers"][name] = variant.variant.registers
            self.figures.setdefault("probes", {}).setdefault(name, variant.probes)
            tracing = variant.slices().tracing
            self.figures.setdefault("records", {})[name] = tracing.records
            if tracing.dropped or tracing.lost_warps or tracing.traced_ctas < self.held.shape.ctas:
                self.figures["errors"][name] = f"the trace isn't whole: {tracing}"

    def compare(self):
        identical = self.figures["bit_identical"] = {}
        if not self.case.deterministic:
            return
        with self._attempt("other variants"):
            self.variants |= dict(self.held.other_variants())
        clean = self.case.outputs_of(self.held.run_clean)
        for name, run in {"clean": self.held.run_clean, **{n: v.run for n, v in self.variants.items()}}.items():
            with self._attempt(f"outputs of {name}"):
                pairs = zip(clean, self.case.outputs_of(run), strict=True)
                identical[name] = all(torch.equal(a.view(torch.uint8), b.view(torch.uint8)) for a, b in pairs)


def _range(times_us, clean_us):
    size = len(clean_us) // _STRETCHES
    ratios = [median(times_us[at : at + size]) / median(clean_us[at : at + size]) for at in range(0, ROUNDS, size)]
    return [round(min(ratios), 4), round(max(ratios), 4)]
