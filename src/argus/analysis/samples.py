"""Puts PC samples on the instruction that they are about."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from argus.analysis.counts import Values
from argus.binary.flow import reachable
from argus.capture.instructions import Listed

SAMPLES = "pc.samples"
# A sample has the address of the instruction that the warp will issue next. After these instructions it stalls for
# these reasons, by then a little further on, where the code may be another region's.
_CAUSES = {"pc.stall.barrier": ("BAR",)}
_MOST_STEPS = 8


def _cause(listing: Sequence[Listed], index: int, mnemonics: tuple[str, ...]) -> int | None:
    def earlier(state: tuple[int, int]) -> list[tuple[int, int]]:
        at, steps = state
        if steps == _MOST_STEPS or (steps and listing[at].instruction.mnemonic in mnemonics):
            return []
        return [(before, steps + 1) for before in listing[at].predecessors]

    found = {
        at for at, steps in reachable([(index, 0)], earlier) if steps and listing[at].instruction.mnemonic in mnemonics
    }
    return min(found) if len({(listing[at].owner.candidates, listing[at].windows) for at in found}) == 1 else None


def settled(listing: Sequence[Listed], counted: Mapping[str, Values]) -> dict[str, Values]:
    """Samples only move, so every total stays Nsight Compute's."""
    columns = {signal: values.copy() for signal, values in counted.items()}
    for signal, mnemonics in _CAUSES.items():
        if signal not in counted or SAMPLES not in counted:
            continue
        for index in map(int, counted[signal][:-1].nonzero()[0]):
            if (cause := _cause(listing, index, mnemonics)) is not None:
                for name in (signal, SAMPLES):
                    columns[name][index] -= counted[signal][index]
                    columns[name][cause] += counted[signal][index]
    return columns
