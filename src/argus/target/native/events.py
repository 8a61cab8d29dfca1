"""What the injected library tells the agent. The layouts are those of shim/shim.h and shim/modules.c."""

from __future__ import annotations

import ctypes
import struct
from enum import IntEnum, IntFlag

# The next one, CUPTI's id, the driver's handle, the name of its file, and the size of the image that follows.
MODULE = struct.Struct("<5Q")
_WORD = ctypes.c_uint64


class Kind(IntEnum):
    FUNCTION = 1
    LAUNCH = 2
    GRAPH = 3
    GRAPH_LAUNCH = 4
    GRAPH_CHANGED = 5
    GRAPH_DESTROYED = 6
    MUTED = 7
    LAUNCHED = 8
    START = 9
    END = 10


class Verdict(IntFlag):
    """`MUTE`: launches with this shape, stream and host region are only to be counted.

    `SUBSTITUTE`: another function or graph takes the launch's place. `FOLLOW`: `LAUNCHED` is wanted after it.
    `RETRY`: the agent is to be told again in a moment. `COPIED`: the function's launches are measured on copies.
    """

    WATCH = 1
    MUTE = 2
    SUBSTITUTE = 4
    FOLLOW = 8
    RETRY = 16
    COPIED = 32


class Event(ctypes.Structure):
    """The agent fills in the last three fields."""

    _fields_ = (
        *((name, _WORD) for name in ("kind", "name", "path", "handle", "graph", "stream")),
        ("grid", _WORD * 3),
        ("block", _WORD * 3),
        *((name, _WORD) for name in ("shared_bytes", "parameters", "extra", "attributes", "attribute_count")),
        *((name, _WORD) for name in ("cooperative", "muted", "autotuning", "thread", "failed", "unloads")),
        *((name, _WORD) for name in ("verdict", "substitute", "launches")),
    )
