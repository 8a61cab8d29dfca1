"""What a parameter does to a kernel, which is all that the rules know of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping

from argus.model.errors import InputError, suggestion
from argus.tuning.space import Space, Value

TILE, STEP, STAGES, WARPS, CTAS, REGISTERS = "tile", "step", "stages", "warps", "ctas", "registers"
SPLIT, ORDER, BULK, SPECIALISE, SUBTILE = "split", "order", "bulk", "specialise", "subtile"
OVERLAP, PERSISTENT, STREAM, TRIM = "overlap", "persistent", "stream", "trim"
CLUSTER, OTHER = "cluster", "other"

# Conventional names, in lower case and without underscores. The first that fits counts.
_NAMES = {
    SUBTILE: r".*subtile.*",
    STREAM: r".*streamk.*",
    TRIM: r"trim(tiles?)?[mn]?",
    CLUSTER: r".*(cluster|multicast).*|numctas",
    PERSISTENT: r".*persist.*",
    SPLIT: r".*split.*",
    ORDER: r"group(size)?m?|.*swizzle.*|.*order",
    SPECIALISE: r".*speciali[sz]e.*|ws",
    OVERLAP: r".*(overlap|prefetch|pingpong).*",
    BULK: r"(use)?tma.*|.*descriptors?",
    STAGES: r"(num)?(stages|buffers|slots)",
    WARPS: r"(num)?warps",
    CTAS: r"(ctas|blocks)persm|occupancy",
    REGISTERS: r"maxnreg|(num)?regs",
    STEP: r"(b|block|blocksize|tile)k|r\d?block|.*unroll.*",
    TILE: r"b[cdmnqstvxy]|[xyz]?block.*|tile.*",
    OTHER: r".*",
}
KINDS = tuple(_NAMES)


def guessed(name: str) -> str:
    plain = name.lower().replace("_", "")
    return next(kind for kind, pattern in _NAMES.items() if re.fullmatch(pattern, plain, re.DOTALL))


class Parameters(Space):
    """A space with each parameter's kind: the one that `kinds` gives, or else a guess from its name."""

    def __init__(
        self,
        values: Mapping[str, Iterable[Value]],
        valid: Callable[..., object] | None = None,
        kinds: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(values, valid)
        for name, kind in (kinds := kinds or {}).items():
            self._check_name(name, "kinds")
            if kind not in KINDS:
                raise InputError(f'kinds["{name}"]: there is no kind "{kind}". {suggestion(str(kind), KINDS)}')
        self.kinds = tuple(kinds.get(name) or guessed(name) for name in self.names)
