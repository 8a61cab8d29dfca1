"""From evidence to symptoms, and from symptoms to the kinds of change that may relieve them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from argus.analysis.advice.barriers import BARRIER_IMBALANCE
from argus.analysis.advice.latency import LOAD_LATENCY, STARVED_CONSUMER
from argus.analysis.advice.memory import BANK_CONFLICTS, SPILLS, UNCOALESCED
from argus.analysis.advice.tensor import IDLE_TENSOR_CORES
from argus.analysis.advice.waves import TAIL_WAVES
from argus.tuning.search import kinds as k
from argus.tuning.search.results import Evidence, Symptom, Window

PROLOGUE, EPILOGUE, OTHER_KERNELS = "prologue", "epilogue", "other_kernels"
PRODUCTS, BETWEEN_PRODUCTS = "products", "between_products"
# A warp that waits for a load while its products run may be waiting for those: probes can't tell.
LOADS_OR_PRODUCTS = "loads_or_products"
# The tail of a grid whose CTAs queue for the SMs, where their order matters.
LAST_CTAS = "last_ctas"
MORE, LESS = 1, -1
Change = tuple[str, int]

# How much of a symptom's share each change is believed to reach. These only order the search: timing decides.
REMEDIES: dict[str, dict[Change, float]] = {
    TAIL_WAVES: {
        (k.TRIM, MORE): 0.8,
        (k.STREAM, MORE): 1,
        (k.SPLIT, MORE): 0.4,
        (k.TILE, LESS): 0.2,
        (k.PERSISTENT, LESS): 0.5,
        (k.CTAS, MORE): 0.1,
        (k.STAGES, MORE): 0.3,
    },
    LAST_CTAS: {(k.ORDER, MORE): 1, (k.TILE, LESS): 0.2, (k.STREAM, MORE): 0.5, (k.TRIM, MORE): 0.5},
    LOAD_LATENCY: {
        (k.STAGES, MORE): 0.6,
        (k.BULK, MORE): 0.8,
        (k.SPECIALISE, MORE): 0.8,
        (k.CTAS, MORE): 0.3,
        (k.STEP, MORE): 0.3,
        (k.WARPS, MORE): 0.2,
        (k.OVERLAP, MORE): 0.3,
        (k.ORDER, MORE): 0.2,
        (k.CLUSTER, MORE): 0.1,
    },
    STARVED_CONSUMER: {
        (k.STAGES, MORE): 0.4,
        (k.STEP, MORE): 0.2,
        (k.ORDER, MORE): 0.1,
        (k.TILE, MORE): 0.2,
        (k.CLUSTER, MORE): 0.1,
    },
    SPILLS: {
        (k.TILE, LESS): 1,
        (k.WARPS, MORE): 1,
        (k.REGISTERS, MORE): 1,
        (k.SUBTILE, MORE): 0.5,
        (k.CTAS, LESS): 0.5,
    },
    PROLOGUE: {(k.PERSISTENT, MORE): 1, (k.CTAS, MORE): 0.2},
    EPILOGUE: {
        (k.OVERLAP, MORE): 0.7,
        (k.PERSISTENT, MORE): 0.7,
        (k.SPECIALISE, MORE): 0.5,
        (k.BULK, MORE): 0.5,
        (k.SUBTILE, MORE): 0.3,
        (k.CTAS, MORE): 0.3,
    },
    BETWEEN_PRODUCTS: {(k.SPECIALISE, MORE): 0.4, (k.STEP, MORE): 0.4, (k.OVERLAP, MORE): 0.1, (k.CTAS, MORE): 0.1},
    PRODUCTS: {(k.TILE, MORE): 0.05, (k.STEP, MORE): 0.05, (k.SPECIALISE, MORE): 0.05},
    LOADS_OR_PRODUCTS: {
        (k.BULK, MORE): 0.15,
        (k.SPECIALISE, MORE): 0.1,
        (k.STAGES, MORE): 0.1,
        (k.TILE, MORE): 0.05,
    },
    OTHER_KERNELS: {(k.SPLIT, LESS): 1},
    UNCOALESCED: {(k.BULK, MORE): 1, (k.STEP, MORE): 0.5, (k.TILE, MORE): 0.5},
    BANK_CONFLICTS: {(k.BULK, MORE): 0.5, (k.WARPS, LESS): 0.3, (k.SUBTILE, MORE): 0.3},
    BARRIER_IMBALANCE: {(k.WARPS, LESS): 1, (k.SPECIALISE, MORE): 0.5},
    IDLE_TENSOR_CORES: {(k.OVERLAP, MORE): 0.5, (k.SPECIALISE, MORE): 0.5, (k.TILE, MORE): 0.3, (k.CTAS, MORE): 0.3},
}
# A window is taken to be all spills, or all loads, where those are this part of its instructions.
_ALL_SPILLS, _ALL_LOADS = 0.2, 0.05
_WAITS = frozenset({LOAD_LATENCY, STARVED_CONSUMER, LOADS_OR_PRODUCTS})


def _activities(window: Window, evidence: Evidence) -> dict[str, float]:
    """The parts of a window's time."""
    if window.products or window.product_waits:
        return {PRODUCTS: 1}
    loads, is_overlapped = window.loads + window.load_waits, 2 * window.overlapped > window.instructions
    is_in_doubt = is_overlapped and window.saving is None
    waiting = STARVED_CONSUMER if evidence.has_producer else LOADS_OR_PRODUCTS if is_in_doubt else LOAD_LATENCY
    if not any(each.products for each in evidence.windows):
        return {waiting: 1} if loads else {}
    if window.stores:
        return {EPILOGUE: 1}
    if not is_overlapped and window.depth < max(each.depth for each in evidence.windows if each.products):
        return {PROLOGUE: 1}
    loading = min(loads / max(window.instructions, 1) / _ALL_LOADS, 1)
    return {waiting: loading, PRODUCTS if is_overlapped else BETWEEN_PRODUCTS: 1 - loading}


def _parts(evidence: Evidence) -> Iterator[Symptom]:
    """As shares of the kernel's time. What a region was measured to be worth replaces where its warps were.

    What the loads are worth also replaces the waits for them, wherever those are.
    """
    measured = (each for each in evidence.windows if each.saving is not None and each.loads)
    are_loads_measured = any(_WAITS.intersection(_activities(each, evidence)) for each in measured)
    yield Symptom(LAST_CTAS if evidence.ctas > evidence.sms * evidence.ctas_per_sm > 0 else TAIL_WAVES, evidence.unused)
    for window in evidence.windows:
        share = window.share * (1 - evidence.unused) if window.saving is None else max(window.saving, 0)
        spilling = min(window.spills / max(window.instructions, 1) / _ALL_SPILLS, 1)
        yield Symptom(SPILLS, share * spilling, window.region)
        for cause, part in _activities(window, evidence).items():
            if not (are_loads_measured and window.saving is None and cause in _WAITS):
                yield Symptom(cause, share * (1 - spilling) * part, window.region)


def symptoms(evidence: Evidence) -> list[Symptom]:
    """One for each cause, the greatest first. A report's finding replaces what the windows only suggest."""
    found: dict[str, Symptom] = {}
    for part in sorted(_parts(evidence), key=lambda each: -each.share):
        first = found.get(part.cause, Symptom(part.cause, 0, part.region))
        found[part.cause] = Symptom(part.cause, first.share + part.share, first.region)
    found |= {finding.cause: finding for finding in evidence.findings}
    scaled = [Symptom(each.cause, each.share * evidence.kernel_share, each.region) for each in found.values()]
    scaled.append(Symptom(OTHER_KERNELS, 1 - evidence.kernel_share))
    return sorted((each for each in scaled if each.share > 0), key=lambda each: -each.share)


def worded(symptom: Symptom) -> str:
    place = f" in {symptom.region}" if symptom.region else ""
    return f"{symptom.cause.replace('_', ' ')}{place}: up to {symptom.share:.0%} of the time"


def promise(found: Sequence[Symptom], change: Change) -> tuple[float, Symptom | None]:
    """The share of the time that a change may reach, and the symptom that speaks most for it."""
    parts = [(each.share * REMEDIES.get(each.cause, {}).get(change, 0), each) for each in found]
    most, reason = max(parts, key=lambda part: part[0], default=(0, None))
    return sum(part for part, _ in parts), reason if most else None
