"""Data for a page: deflated and in base 64, so that no name is ever markup. `assets/unpack.js` reads it."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Json = dict[str, Any]


def block(name: str, data: bytes) -> str:
    text = base64.b64encode(zlib.compress(data)).decode()
    return f'<script type="application/octet-stream" id="{name}">{text}</script>'


def columns(named: Mapping[str, Ints]) -> tuple[dict[str, int], bytes]:
    """How many bytes each column's numbers take, and those bytes.

    Signs go to the lowest bit. All first bytes come before all second bytes, which then mostly repeat.
    """
    widths, parts = {}, []
    for name, column in named.items():
        signed = column.astype(np.int64)
        folded = ((signed << 1) ^ (signed >> 63)).astype("<u8")
        widths[name] = (int(folded.max(initial=0)).bit_length() + 7) // 8
        parts.append(folded.view(np.uint8).reshape(-1, 8)[:, : widths[name]].T.tobytes())
    return widths, b"".join(parts)
