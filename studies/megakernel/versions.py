"""The kernel's switches and parameters, and the tutorial's steps."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Version:
    """The first three change the kernel's structure. `splits` is the most parts of one head's attention."""

    prefetch: bool = False
    splits: int = 1
    stamps: bool = False
    threads: int = 256
    ctas_per_sm: int = 1
    pairs_at_once: int = 4
    slot_bytes: int = 24 << 10
    in_flight: int = 3
    scout: bool = False


PLAIN = Version()
_PREFETCH = replace(PLAIN, prefetch=True)
_SPLIT = replace(_PREFETCH, splits=4)
FASTEST = replace(_SPLIT, stamps=True)
STEPS = {"plain": PLAIN, "prefetch": _PREFETCH, "split": _SPLIT, "stamps": FASTEST}
