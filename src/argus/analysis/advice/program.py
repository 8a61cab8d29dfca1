"""Causes in how a PyTorch program uses the GPU. Each rule says how its change would alter a steady step."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from argus.analysis.steps.pacing import Pacing, Times
from argus.evidence.ranges import Range
from argus.evidence.timeline.intervals import Flags
from argus.model.sites import OPTIMISER, Site
from argus.model.units import counted, duration

# PyTorch's kernels that Inductor fuses.
_ELEMENTWISE = re.compile(r"\w*elementwise_kernel|CatArrayBatchedCopy|batch_norm_|fused_dropout_kernel")
_REDUCTION = re.compile(
    r"reduce_kernel\b|\w*layer_norm_\w*kernel|GammaBetaBackward|cunn_SoftMax|softmax_warp_|nll_loss_"
)
_PRODUCT = re.compile(r"gemm|fprop|dgrad|wgrad|convolve|scudnn")
_SCALAR_FP32 = re.compile(r"sgemm|scudnn|f32f32_f32f32_f32\w*ffma")
_WEIGHTS = re.compile(r"float16\[(\d+),(\d+)\]")
_ALIGNED = 8
_OLDER = re.compile(r"sm(7\d|8\d)_|cutlass_(7\d|8\d)_|ampere_|Flash_[fb]wd_kernel_traits|fmha_cutlass")
_HOPPER_OR_NEWER = re.compile(r"\bG?[HB][1-8]00\b")
# The part of its time that a kernel keeps after each change. docs/findings.md has the reasons.
_WITH_TF32, _WITH_WGMMA, _WHEN_ALIGNED = 0.14, 0.58, {1: 0.15, 2: 0.3, 4: 0.6}
_PASSES_AN_OPERATOR, _FUSED_PASSES, _FUSED_HOST = 2.5, 7, 0.3
# A streaming kernel reaches this part of DRAM's peak, and no kernel is shorter than this.
_STREAMING, _SHORTEST_NS = 0.85, 2000
# What a copy of one value or a wait costs the host at most, apart from the waiting.
_READING_NS = 15_000
_SHORTEST_PRODUCT_NS = 20_000
# A longer time between two calls is the host's own work, and not that of launching.
_LONG_HOST_NS = 200_000

# The measured use of the units, by kernel and unit.
Busy = Mapping[str, Mapping[str, Range]]


@dataclass(frozen=True)
class StepFacts:
    """`optimisers` are the classes whose steps it has."""

    pacing: Pacing
    gpu: str
    busy: Busy
    optimisers: tuple[str, ...]

    def launching(self, is_chosen: Callable[[str], object]) -> Flags:
        chosen = {name for name in set(self.pacing.kernels) if name and is_chosen(name)}
        return np.array([name in chosen for name in self.pacing.kernels], bool)

    def heaviest(self, weights: Times) -> tuple[Site, str]:
        """The site with the most weight over all of a model's layers, and its kernel."""
        totals: Counter[tuple[Site, str]] = Counter()
        for at in np.flatnonzero(weights).tolist():
            totals[self.pacing.sites[at].merged, self.pacing.kernels[at]] += weights[at]
        return max(totals, key=totals.__getitem__, default=(Site(), ""))


@dataclass(frozen=True)
class Change:
    """It is estimated to save `saving_ns` a step. It is about the `calls`, most of all those at the `site`."""

    cause: str
    site: Site
    calls: Flags
    saving_ns: float
    message: str
    suggestion: str


def _named(site: Site) -> str:
    return " ".join(filter(None, (site.operator, site.operands))) or "an unknown operator"


def _faster(
    step: StepFacts, cause: str, chosen: Flags, kept: Times | float, what: str, advice: str
) -> Iterator[Change]:
    if chosen.any():
        gpu_ns = step.pacing.gpu_ns
        site, kernel = step.heaviest(gpu_ns * chosen)
        message = f"{duration(float(gpu_ns[chosen].sum()))} a step go to {what}. Most is {_named(site)}, in {kernel}."
        saving_ns = step.pacing.saving_ns(gpu_ns=np.where(chosen, gpu_ns * kept, gpu_ns))
        yield Change(cause, site, chosen, saving_ns, message, advice)


def _is_scalar_fp32(kernel: str) -> bool:
    return bool(_PRODUCT.search(kernel) and _SCALAR_FP32.search(kernel)) and "tensorop" not in kernel


def fp32_products(step: StepFacts) -> Iterator[Change]:
    advice = (
        'If 10 bits of mantissa will do, call torch.set_float32_matmul_precision("high"), and leave '
        "torch.backends.cudnn.allow_tf32 on. Or use bfloat16."
    )
    chosen = step.launching(_is_scalar_fp32) & (step.pacing.gpu_ns >= _SHORTEST_PRODUCT_NS)
    yield from _faster(step, "fp32_products", chosen, _WITH_TF32, "float32 products off the tensor cores", advice)


def _alignment(kernel: str, site: Site) -> int:
    """Of a GEMM's rows, in 16-bit elements. CUTLASS's kernels end in it, but a long name is cut before that."""
    if "cutlass_" not in kernel or "gemm" not in kernel or _is_scalar_fp32(kernel):
        return _ALIGNED
    if named := re.search(r"f16\w*_align(\d)", kernel):
        return int(named[1])
    sizes = [int(each) for shape in _WEIGHTS.findall(site.operands)[-1:] for each in shape]
    return math.gcd(_ALIGNED, *sizes) if sizes else 1 if "cutlass_75_tensorop_bf16" in kernel else _ALIGNED


def _alignments(step: StepFacts) -> list[int]:
    return list(map(_alignment, step.pacing.kernels, step.pacing.sites))


def unaligned_gemm(step: StepFacts) -> Iterator[Change]:
    shares = np.array([_WHEN_ALIGNED.get(each, 1) for each in _alignments(step)])
    chosen = (shares < 1) & (step.pacing.gpu_ns >= _SHORTEST_PRODUCT_NS)
    what = "products whose rows aren't multiples of 16 bytes, and so get slow kernels"
    advice = "Pad that dimension, such as a vocabulary's, to a multiple of 64."
    yield from _faster(step, "unaligned_gemm", chosen, shares, what, advice)


def older_kernel(step: StepFacts) -> Iterator[Change]:
    def is_older(name: str) -> bool:
        multiplies = _PRODUCT.search(name) or re.match(r"flash_\w+_(loop_\w*)?kernel<|flash_fwd_kernel|fmha", name)
        is_helper = "dot_do_o" in name or "convert" in name or "combine" in name
        return bool(_OLDER.search(name) and multiplies) and not (is_helper or _is_scalar_fp32(name))

    chosen = (
        step.launching(is_older)
        & (np.array(_alignments(step)) == _ALIGNED)
        & (step.pacing.gpu_ns >= _SHORTEST_PRODUCT_NS)
    )
    if _HOPPER_OR_NEWER.search(step.gpu) and chosen.any():
        advice = "Find a shape, layout or library release for which there is a kernel for this GPU."
        if not _PRODUCT.search(step.heaviest(step.pacing.gpu_ns * chosen)[1]):
            advice = "Run it under torch.nn.attention.sdpa_kernel(SDPBackend.CUDNN_ATTENTION), or use FlashAttention-3."
        what = "kernels written for an older GPU, whose `mma.sync` can't reach this one's peak"
        yield from _faster(step, "older_kernel", chosen, _WITH_WGMMA, what, advice)


def unfused_optimiser(step: StepFacts) -> Iterator[Change]:
    pacing = step.pacing
    chosen = np.array([site.phase == OPTIMISER for site in pacing.sites]) & step.launching(bool)
    launched = [(pacing.sites[at].operator, pacing.kernels[at]) for at in np.flatnonzero(chosen)]
    if len(set(launched)) < 3 or any("fused" in name.lower() for pair in launched for name in pair):
        return
    if not step.optimisers or not set(step.optimisers) <= {"Adam", "AdamW", "SGD", "Adagrad"}:
        advice = "Compile the update: step = torch.compile(optimiser.step)."
    else:
        advice = f"Make it with fused=True: torch.optim.{step.optimisers[0]}(parameters, ..., fused=True)."
    is_adaptive = any("sqrt" in operator for operator, _ in launched)
    operators = len(launched) / min(Counter(launched).values()) if "foreach" in launched[0][0] else len(set(launched))
    kept = min((_FUSED_PASSES if is_adaptive else 5) / (_PASSES_AN_OPERATOR * min(operators, 10)), 1)
    saving_ns = pacing.saving_ns(
        pacing.host_ns * np.where(chosen, _FUSED_HOST, 1), pacing.gpu_ns * np.where(chosen, kept, 1)
    )
    time_ns = float(pacing.gpu_ns[chosen].sum())
    message = (
        f"its {counted(len(launched), 'kernel')} take {duration(time_ns)} a step, {time_ns / pacing.gpu_ns.sum():.0%} "
        "of the GPU's work, and each passes over the parameters or their state again."
    )
    site = step.heaviest(pacing.gpu_ns * chosen)[0]
    yield Change("unfused_optimiser", Site(line=site.line), chosen, saving_ns, message, advice)


def _streamed_ns(step: StepFacts, at: int) -> float:
    """How long a kernel's bytes need. Without a measurement, that is taken to be all of its time."""
    busy = step.busy.get(step.pacing.kernels[at], {})
    share = max(busy["dram"].value, busy["l2"].value) / _STREAMING if "dram" in busy and "l2" in busy else 1
    return max(float(step.pacing.gpu_ns[at]) * min(share, 1), min(_SHORTEST_NS, float(step.pacing.gpu_ns[at])))


def unfused_elementwise(step: StepFacts) -> Iterator[Change]:
    """One kernel in place of a run would move the bytes of the run's largest. It, and each reduction, is a launch of
    the run's mean cost."""
    pacing, reduces = step.pacing, step.launching(_REDUCTION.match)
    is_small = (step.launching(_ELEMENTWISE.match) | reduces) & [each.phase != OPTIMISER for each in pacing.sites]
    working = np.flatnonzero(step.launching(bool) | pacing.waits).tolist()
    host_ns, gpu_ns, chosen, runs = pacing.host_ns.copy(), pacing.gpu_ns.copy(), np.zeros(len(is_small), bool), 0
    for phase, calls in groupby(working, lambda at: pacing.sites[at].phase if is_small[at] else None):
        if phase is not None and len(run := list(calls)) > 1:
            host_ns[run] = host_ns[run].mean() * np.append(True, reduces[run[1:]])
            gpu_ns[run], chosen[run], runs = 0, True, runs + 1
            gpu_ns[run[0]] = max(_streamed_ns(step, at) for at in run)
    if runs:
        site = step.heaviest(pacing.gpu_ns * chosen)[0]
        message = (
            f"{chosen.sum():,} small kernels follow each other in {counted(runs, 'run')}, and take "
            f"{duration(float(pacing.gpu_ns[chosen].sum()))} a step. The heaviest is {_named(site)}."
        )
        root = f"the {site.module.partition('.')[0]}" if site.module else "that function"
        advice = f"Fuse them: wrap {root} in torch.compile."
        yield Change("unfused_elementwise", site, chosen, pacing.saving_ns(host_ns, gpu_ns), message, advice)


def synchronising_call(step: StepFacts) -> Iterator[Change]:
    """A wait has no site of its own. It has that of the copy that it is for, or else of the call before it."""
    pacing = step.pacing
    if not pacing.waits.any():
        return
    known = np.array([bool(site.phase) for site in pacing.sites])
    blamed = np.maximum.accumulate(np.where(known, np.arange(len(known)), -1))[pacing.waits]
    blamed = np.unique(np.where(blamed < 0, np.flatnonzero(known).max(initial=0), blamed))
    chosen = np.isin(np.arange(len(known)), blamed)
    site, kernel = step.heaviest(chosen.astype(np.float64))
    often = "once" if len(blamed) == 1 else f"{len(blamed):,} times"
    message = (
        f"the host waits for the GPU {often} a step, and the GPU then waits for the host. "
        f"{'That is' if len(blamed) == 1 else 'Most often that is'} {'after' if kernel else 'in'} {_named(site)}."
    )
    advice = (
        "Keep those values on the GPU, and read them together or less often. Copy from and to pinned memory, with "
        "non_blocking=True."
    )
    is_gone = pacing.waits | (chosen & ~step.launching(bool))
    own_ns = np.where(is_gone, np.maximum(pacing.host_ns - _READING_NS, 0), pacing.host_ns)
    saving_ns = pacing.saving_ns(own_ns, waits=np.zeros(len(known), bool))
    yield Change("synchronising_call", site, chosen, saving_ns, message, advice)


def slow_data_loader(step: StepFacts) -> Iterator[Change]:
    pacing = step.pacing
    if (chosen := pacing.loading_ns > 0).any():
        message = f"the host spends {duration(float(pacing.loading_ns.sum()))} a step getting the next batch."
        advice = "Give the DataLoader more num_workers, and pin_memory=True. Or prepare the samples beforehand."
        saving_ns = pacing.saving_ns(host_ns=pacing.host_ns - pacing.loading_ns)
        site = Site(line=step.heaviest(pacing.loading_ns)[0].line)
        yield Change("slow_data_loader", site, chosen, saving_ns, message, advice)


def host_bound(step: StepFacts) -> Iterator[Change]:
    pacing = step.pacing
    own_ns = pacing.host_ns - pacing.loading_ns
    if (chosen := own_ns > _LONG_HOST_NS).any():
        site = step.heaviest(own_ns * chosen)[0]
        message = (
            f"the host works for {duration(float(own_ns[chosen].sum()))} a step in "
            f"{counted(int(chosen.sum()), 'stretch', 'stretches')} without a call to the GPU. "
            f"The longest comes before {_named(site)}."
        )
        advice = (
            "Shorten that code, or run it while the GPU has work queued. A CUDA graph skips it, if it only launches."
        )
        saving_ns = pacing.saving_ns(host_ns=pacing.host_ns - own_ns * chosen)
        yield Change("host_bound", site, chosen, saving_ns, message, advice)


RULES = (
    fp32_products,
    unaligned_gemm,
    older_kernel,
    unfused_optimiser,
    unfused_elementwise,
    synchronising_call,
    slow_data_loader,
    host_bound,
)
