"""`a @ b.T`, as a linear layer computes it: the space, and the launches of each point in it."""

from dataclasses import dataclass
from typing import Any

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from . import stream_k
from .gemm_pipelined import add_parts, gemm
from .gemm_specialised import specialised_gemm
from .launches import SMS, Launch, fits, gluon_descriptor, gluon_registers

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
KINDS: dict[str, str] = {}
_ADDED_AT_ONCE = 2048


@dataclass(frozen=True)
class Gemm:
    name: str
    m: int
    n: int
    k: int

    def inputs(self, device: str = "cuda", dtype: torch.dtype = torch.bfloat16) -> list[torch.Tensor]:
        sizes = (self.m, self.k), (self.n, self.k)
        return [torch.empty(size, device=device, dtype=dtype).normal_(std=self.k**-0.25) for size in sizes]

    def valid(self, **choices: Any) -> bool:
        m, n, k, stages = (choices[name] for name in ("BLOCK_M", "BLOCK_N", "BLOCK_K", "num_stages"))
        warps, consumers, splits, ctas = (choices[n] for n in ("num_warps", "SPECIALISE", "SPLIT_K", "CTAS_PER_SM"))
        tiles, accumulators = triton.cdiv(self.m, m) * (self.n // n), m * n // (32 * warps)
        stored = m * n * (4 if splits > 1 else 2) // (1 + choices["SUBTILE"])
        # With pointers, Triton changes the tile's layout a piece at a time.
        stored = stored * max(consumers, 1) if choices["TMA"] or splits > 1 else min(stored, 32 << 10)
        shared = 2 * (m + n) * k * stages + stored
        is_plain = consumers == ctas == splits == 1
        return (
            32 <= accumulators <= 128
            and fits(shared, ctas)
            and m >= 16 * warps
            and (not consumers or (choices["TMA"] and consumers * warps <= 8))
            # ptxas wants one `wgmma` to fit under maxnreg.
            and (n < 256 or not consumers or gluon_registers(consumers, warps) > 128)
            and (ctas == 1 or (tiles * splits > SMS and m * n <= 128 * 128 and consumers * warps <= 4))
            and (splits == 1 or (choices["SUBTILE"] and tiles * splits <= 4 * SMS and self.k // k % splits == 0))
            and (not choices["OVERLAP"] or (is_plain and choices["SUBTILE"] and tiles > SMS))
            and (
                not choices["STREAM_K"] or (is_plain and stream_k.kept_steps(tiles, SMS, self.k // k, k) < self.k // k)
            )
        )


def plan(a: torch.Tensor, b: torch.Tensor, sms: int = SMS, **choices: Any) -> tuple[list[Launch], torch.Tensor]:
    (m, k), n = a.shape, b.shape[0]
    block_m, block_n, block_k, splits = (choices[name] for name in ("BLOCK_M", "BLOCK_N", "BLOCK_K", "SPLIT_K"))
    assert n % block_n == 0 and k % (block_k * splits) == 0 and m * n % _ADDED_AT_ONCE == 0, "only M may be ragged"
    tiles_m, out = triton.cdiv(m, block_m), a.new_empty(m, n)
    c = out if splits == 1 else a.new_empty(splits * tiles_m * block_m, n, dtype=torch.float32)
    blocks = [block_m, block_k], [block_n, block_k], [block_m, block_n // (1 + choices["SUBTILE"])]
    options = {name: choices[name] for name in ("BLOCK_M", "BLOCK_N", "BLOCK_K", "SUBTILE", "num_warps")}
    options["PARTIAL"] = splits > 1
    tiles = tiles_m * (n // block_n)
    sizes: tuple[Any, ...] = m, n, k, choices["GROUP_M"], splits
    ctas = sms if choices["STREAM_K"] else min(tiles * splits, sms * choices["CTAS_PER_SM"])
    if consumers := choices["SPECIALISE"]:
        parts = a.new_empty(sms * block_m * block_n if choices["STREAM_K"] else 1, dtype=torch.float32)
        sizes += stream_k.kept_steps(tiles, sms, k // block_k, block_k), parts, stream_k.flags(sms, a.device)
        options |= {"OVERLAP": choices["OVERLAP"], "STREAM_K": choices["STREAM_K"]}
        kernel, tensors = specialised_gemm, map(gluon_descriptor, (a, b, c), blocks)
        options |= {"STAGES": choices["num_stages"], "CONSUMERS": consumers}
        options["maxnreg"] = gluon_registers(consumers, choices["num_warps"])
    else:
        kernel, tensors = gemm, map(TensorDescriptor.from_tensor, (a, b, c), blocks) if choices["TMA"] else (a, b, c)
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
