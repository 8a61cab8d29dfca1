"""The kernel's switches and parameters, and the tutorial's steps."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Version:
    # The plain kernel's parameters.
    threads: int = 256
    ctas_per_sm: int = 1
    pairs_at_once: int = 4
    # Changes to its structure.
    splits: int = 1  # the most parts of one head's attention
    prefetch: bool = False
    in_flight: int = 9  # the most slots that are being copied at once
    stamps: bool = False


PLAIN = Version()
_CHANGES = {
    "split": {"splits": 4},
    "prefetch": {"prefetch": True},
    "throttle": {"in_flight": 2},
    "stamps": {"stamps": True},
}
STEPS = {"plain": PLAIN}
for _name, _change in _CHANGES.items():
    STEPS[_name] = replace([*STEPS.values()][-1], **_change)
FASTEST = STEPS["stamps"]
