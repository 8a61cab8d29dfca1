"""Writes benchmarks/results/megakernel.json, from one run on one H100 or H200. It takes about five minutes."""

import argparse
import functools
import itertools
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median
from typing import Any

import torch

from benchmarks.results_file import write_result

from . import accuracy, baselines, tracing
from .decoder import Decoder, sms_of_the_gpu
from .seeded import seeded_model
from .shapes import CACHED
from .versions import FASTEST, PLAIN, STEPS, Version
from .weights import Weights, pack

# All that the plain kernel can tune without a change to its code.
SEARCHED = [
    replace(PLAIN, threads=threads, ctas_per_sm=ctas, pairs_at_once=pairs)
    for threads, ctas, pairs in itertools.product([128, 256, 512], [1, 2, 3, 4], [1, 2, 4, 8])
    if threads * ctas <= 1024
]
_STEPS_AT_ONCE, _ROUNDS = 20, 9
# Sets of buffers that each build is timed on. One build's time differs by 2% between sets, more than its tags cost.
_PLACEMENTS = 9
# A baseline that is further than this from the kernel's logits computes something else.
_MOST_APART = 0.1


def times_ms(steps: Mapping[Any, Callable[[], object]], rounds: int = _ROUNDS) -> dict[Any, float]:
    """Medians of launches back to back, with the rivals in turn. The weights are forty times the size of L2."""
    found: dict[Any, list[float]] = {name: [] for name in steps}
    first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _, (name, step) in itertools.product(range(rounds), steps.items()):
        step()
        first.record()
        for _ in range(_STEPS_AT_ONCE):
            step()
        last.record()
        last.synchronize()
        found[name].append(first.elapsed_time(last) / _STEPS_AT_ONCE)
    return {name: median(each) for name, each in found.items()}


def filled(weights: Weights, builds: list[tuple[Version, bool]], tokens: torch.Tensor) -> list[Decoder]:
    """Each with the same cache."""
    with ThreadPoolExecutor() as threads:
        first, *others = threads.map(lambda each: Decoder.on_the_gpu(weights, each[0], tags=each[1]), builds)
    first.forced(tokens)
    for each in others:
        each.start(tokens)
        each.cache.copy_(first.cache)
    return [first, *others]


def best_of_the_search(weights: Weights, tokens: torch.Tensor) -> Version:
    decoders = filled(weights, [(version, False) for version in SEARCHED], tokens)
    found = times_ms({v: functools.partial(d.step, CACHED) for v, d in zip(SEARCHED, decoders, strict=True)}, 3)
    return min(found, key=found.__getitem__)


def rivals(model: Any, tokens: torch.Tensor, logits: torch.Tensor, *, compile_too: bool) -> dict[str, baselines.Step]:
    steps = {
        "transformers_graph": baselines.transformers_step(model, tokens),
        "fused_graph": baselines.fused_step(model, tokens),
    }
    if compile_too:
        steps["torch_compile"] = baselines.compiled(baselines.fused_step(model, tokens))
    steps = {name: baselines.in_a_graph(step) for name, step in steps.items()}
    for name, step in steps.items():
        if not (step()[0] - logits).norm() < _MOST_APART * logits.norm():
            raise SystemExit(f"{name} doesn't give the kernel's logits.")
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    parser.add_argument("--captures", type=Path, help="keep each step's capture in this folder")
    arguments = parser.parse_args()
    sms_of_the_gpu()
    model = seeded_model("cuda")
    weights, reference = pack(model, "cuda"), accuracy.Reference(model)
    checked, tokens = accuracy.check(model, Decoder.on_the_gpu, reference), reference.tokens[: CACHED + 1]
    searched = best_of_the_search(weights, tokens)
    builds = {name: (version, False) for name, version in (STEPS | {"searched": searched}).items()}
    builds["tagged"] = FASTEST, True
    placed = [dict(zip(builds, filled(weights, [*builds.values()], tokens), strict=True)) for _ in range(_PLACEMENTS)]
    steps: dict[Any, Callable[[], object]] = {
        (name, n): functools.partial(each[name].step, CACHED) for n, each in enumerate(placed) for name in builds
    }
    for step in steps.values():
        step()
    decoders, fastest, spare = placed[0], [*STEPS][-1], torch.empty_like(weights.packed)
    others = rivals(model, tokens, decoders[fastest].logits, compile_too=not arguments.no_compile)
    ms = times_ms(steps | others | {"copy": lambda: spare.copy_(weights.packed)})
    by_placement = {name: [ms.pop((name, n)) for n in range(_PLACEMENTS)] for name in builds}
    ms = {name: median(each) for name, each in by_placement.items()} | ms
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(arguments.captures or temporary).absolute()
        traced = {name: tracing.summary(tracing.run(name, folder / name)) for name in STEPS}
    copy_bytes_per_ms, read_bytes = 2 * spare.nbytes / ms["copy"], weights.shape.bytes_per_token(CACHED)
    result = {
        "weights": "seeded random, of TinyLlama-1.1B's shapes",
        "cached_tokens": CACHED,
        "ms_per_token": ms[fastest],
        **{f"speedup_over_{name}": ms[name] / ms[fastest] for name in others},
        "bandwidth_share": read_bytes / ms[fastest] / copy_bytes_per_ms,
        "bytes_per_token": read_bytes,
        "copy_bytes_per_s": copy_bytes_per_ms * 1e3,
        # Of the tags and the probes together.
        "tracing_slowdown": ms["tagged"] / ms[fastest] * traced[fastest]["slowdown"] - 1,
        "tracing_changes_no_logit": traced[fastest]["outputs"] == "equal"
        and torch.equal(decoders["tagged"].logits, decoders[fastest].logits),
        **checked,
        "ms": {name: round(each, 4) for name, each in ms.items() if name != "copy"},
        "ms_by_placement": {name: [round(value, 4) for value in each] for name, each in by_placement.items()},
        "search": {"candidates": len(SEARCHED), "best": asdict(searched)},
        "traced": traced,
    }
    write_result("megakernel", result, ("torch", "transformers"))


if __name__ == "__main__":
    main()
