"""`a @ b.T`, as a linear layer computes it: the space, and the launches of each point in it."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from . import stream_k
from .gemm_pipelined import add_parts, gemm
from .gemm_specialised import specialised_gemm
from .launches import SMS, Launch, fits, gluon_descriptor, gluon_registers
from .trimming import MOST_STRIPS, strips, trimmed_width, waves_cost

SPACE = {
    "BLOCK_M": [64, 128, 256],
    "BLOCK_N": [64, 128, 256],
    "BLOCK_K": [64, 128],
    "num_stages": [2, 3, 4, 5, 6],
    "num_warps": [4, 8],
    "TMA": [False, True],
    "SPECIALISE": [0, 1, 2],  # consumers beside a producer
    "SUBTILE": [False, True],
    "GROUP_M": [1, 8],
    "SPLIT_K": [1, 2, 4],
    "CTAS_PER_SM": [1, 2],
    "OVERLAP": [False, True],
    "STREAM_K": [False, True],
}
# What the wide space adds. With their first values, a point is one of the narrow space.
WIDENING = {"TRIM": [False, True], "MULTICAST": [False, True]}
KINDS: dict[str, str] = {}
_ADDED_AT_ONCE = 2048


def _stored_columns(width: int, is_subtiled: bool) -> list[int]:
    """By strip. A subtile halves only the widest."""
    return [size // 2 if is_subtiled and not first else size for first, size in strips(width)]


@dataclass(frozen=True)
class Gemm:
    name: str
    m: int
    n: int
    k: int

    def inputs(self, device: str = "cuda", dtype: torch.dtype = torch.bfloat16) -> list[torch.Tensor]:
        made = [torch.empty(rows, self.k, device=device, dtype=dtype) for rows in (self.m, self.n)]
        # The first draw on the meta device costs a process seconds of imports.
        return made if device == "meta" else [each.normal_(std=self.k**-0.25) for each in made]

    def width(self, choices: dict[str, Any], sms: int = SMS) -> int:
        block_n: int = choices["BLOCK_N"]
        if not choices.get("TRIM"):
            return block_n
        return trimmed_width(triton.cdiv(self.m, choices["BLOCK_M"]), self.n, sms, block_n)

    def _is_worth_trimming(self, width: int, accumulators: int, choices: dict[str, Any]) -> bool:
        """The width is chosen for one whole tile an SM at a time, so no other remedy for the last wave goes with it."""
        cost = functools.partial(waves_cost, triton.cdiv(self.m, choices["BLOCK_M"]), self.n, SMS)
        # A consumer has 216 registers if it is the only warpgroup, and otherwise 232. It needs 40 beside its tile.
        most_registers = 176 if choices["SPECIALISE"] * choices["num_warps"] == 4 else 192
        return (
            not choices["STREAM_K"]
            and all(cost(width) < cost(other) for other in SPACE["BLOCK_N"])
            # An overlapped store keeps half as many registers again.
            and accumulators * (1.5 if choices["OVERLAP"] else 1) <= most_registers
        )

    def _has_pairs(self, choices: dict[str, Any]) -> bool:
        """Whether each tile has a neighbour that is next in their order, and that shares an operand."""
        side, size = (self.n, choices["BLOCK_N"]) if choices["GROUP_M"] == 1 else (self.m, choices["BLOCK_M"])
        return bool(triton.cdiv(side, size) % 2 == 0)

    def _may_widen(self, width: int, accumulators: int, choices: dict[str, Any]) -> bool:
        return bool(
            choices["SPECIALISE"]
            and choices["SPLIT_K"] == choices["CTAS_PER_SM"] == 1
            and choices["BLOCK_K"] == 64
            # On the practice shapes, no best point has under four stages, and multicast gives trimmed tiles nothing.
            and choices["num_stages"] > 3
            and choices["TRIM"] != choices["MULTICAST"]
            and (self._is_worth_trimming(width, accumulators, choices) if choices["TRIM"] else self._has_pairs(choices))
        )

    def valid(self, **choices: Any) -> bool:
        m, n, k, stages = choices["BLOCK_M"], self.width(choices), choices["BLOCK_K"], choices["num_stages"]
        warps, consumers, splits, ctas = (choices[n] for n in ("num_warps", "SPECIALISE", "SPLIT_K", "CTAS_PER_SM"))
        tiles, accumulators = triton.cdiv(self.m, m) * triton.cdiv(self.n, n), m * n // (32 * warps)
        stored = m * sum(_stored_columns(n, choices["SUBTILE"])) * (4 if splits > 1 else 2)
        # With pointers, Triton changes the tile's layout a piece at a time.
        stored = stored * max(consumers, 1) if choices["TMA"] or splits > 1 else min(stored, 32 << 10)
        shared = 2 * (m + n) * k * stages + stored
        is_plain = consumers == ctas == splits == 1
        return (
            (choices.get("TRIM") or 32 <= accumulators <= 128)
            and (not any(map(choices.get, WIDENING)) or self._may_widen(n, accumulators, choices))
            and fits(shared, ctas)
            and m >= 16 * warps
            and (not consumers or (choices["TMA"] and consumers * warps <= 8))
            # ptxas wants one `wgmma` to fit under maxnreg.
            and (n <= 192 or not consumers or gluon_registers(consumers, warps) > 128)
            and (ctas == 1 or (tiles * splits > SMS and m * n <= 128 * 128 and consumers * warps <= 4))
            and (splits == 1 or (choices["SUBTILE"] and tiles * splits <= 4 * SMS and self.k // k % splits == 0))
            and (not choices["OVERLAP"] or (is_plain and choices["SUBTILE"] and tiles > SMS))
            and (
                not choices["STREAM_K"] or (is_plain and stream_k.kept_steps(tiles, SMS, self.k // k, k) < self.k // k)
            )
        )


def plan(a: torch.Tensor, b: torch.Tensor, sms: int = SMS, **choices: Any) -> tuple[list[Launch], torch.Tensor]:
    (m, k), n = a.shape, b.shape[0]
    block_m, block_k, splits = (choices[name] for name in ("BLOCK_M", "BLOCK_K", "SPLIT_K"))
    block_n = Gemm("", m, n, k).width(choices, sms)
    assert n % choices["BLOCK_N"] == 0 and k % (block_k * splits) == 0 and m * n % _ADDED_AT_ONCE == 0
    tiles_m, out = triton.cdiv(m, block_m), a.new_empty(m, n)
    c = out if splits == 1 else a.new_empty(splits * tiles_m * block_m, n, dtype=torch.float32)
    blocks = [(a, [block_m, block_k])]
    for (first, size), stored in zip(strips(block_n), _stored_columns(block_n, choices["SUBTILE"]), strict=True):
        blocks += (b[first:], [size, block_k]), (c[:, first:], [block_m, stored])
    options = {name: choices[name] for name in ("BLOCK_M", "BLOCK_N", "BLOCK_K", "SUBTILE", "num_warps")}
    options |= {"BLOCK_N": block_n, "PARTIAL": splits > 1}
    tiles = tiles_m * triton.cdiv(n, block_n)
    sizes: tuple[Any, ...] = m, n, k, choices["GROUP_M"], splits
    ctas = sms if choices["STREAM_K"] else min(tiles * splits, sms * choices["CTAS_PER_SM"])
    if consumers := choices["SPECIALISE"]:
        parts = a.new_empty(sms * block_m * block_n if choices["STREAM_K"] else 1, dtype=torch.float32)
        sizes += stream_k.kept_steps(tiles, sms, k // block_k, block_k), parts, stream_k.flags(sms, a.device)
        options |= {"OVERLAP": choices["OVERLAP"], "STREAM_K": choices["STREAM_K"]}
        options["MULTICAST"] = choices.get("MULTICAST", False)
        kernel, tensors = specialised_gemm, [gluon_descriptor(*each) for each in blocks]
        tensors += [None] * (1 + 2 * MOST_STRIPS - len(tensors))
        options |= {"STAGES": choices["num_stages"], "CONSUMERS": consumers}
        options["maxnreg"] = gluon_registers(consumers, choices["num_warps"])
    else:
        kernel, tensors = (
            gemm,
            [TensorDescriptor.from_tensor(*each) for each in blocks] if choices["TMA"] else [a, b, c],
        )
        options |= {"TMA": choices["TMA"], "num_stages": choices["num_stages"]}
    launches = [Launch(kernel, ctas, (*tensors, *sizes), options)]
    if splits > 1:
        constants = {"SPLITS": splits, "BLOCK": _ADDED_AT_ONCE}
        launches.append(Launch(add_parts, m * n // _ADDED_AT_ONCE, (c, out, c.numel() // splits), constants))
    return launches, out


def launch(a: torch.Tensor, b: torch.Tensor, **choices: Any) -> torch.Tensor:
    launches, out = plan(a, b, **choices)
    for each in launches:
        each.run()
    return out


def library(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """cuBLAS."""
    return torch.nn.functional.linear(a, b)


BACK_ENDS: dict[str, Any] = {}
