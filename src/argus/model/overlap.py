"""The choices of an overlap whose meaning Argus knows, and its figures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

StageKind = Literal["compute", "transfer"]
Chosen = Mapping[str, bool | int | float | str | None]

CHUNKS, COMPUTE_SMS, TILE_ORDER, ENGINE = "chunks", "compute_sms", "tile_order", "engine"
# These set how fast a piece is moved.
TRANSPORT = (ENGINE, "transfer_sms", "nccl_ctas")
# The host region around each recorded step.
STEP = "step"


def transport(choices: Chosen) -> tuple[object, ...]:
    return tuple(map(choices.get, TRANSPORT))


def spelled(choices: Chosen, beside: Chosen | None = None) -> str:
    """Those that differ from `beside`."""
    return " ".join(f"{name}={value}" for name, value in choices.items() if not beside or beside.get(name) != value)


@dataclass(frozen=True)
class Figure:
    """`runs` name its evidence. A `derived` one comes from several runs, or from the model."""

    signal: str
    value: float
    low: float
    high: float
    unit: Literal["ns", "ratio"]
    attribution: Literal["sampled", "derived"]
    runs: tuple[str, ...]
    stage: str | None = None
