"""Attention, forward, with shared key heads: the space, and the launch of each point in it."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from .attention_pipelined import attention
from .attention_specialised import specialised_attention
from .launches import Launch, fits, gluon_descriptor, gluon_registers

_ALL_REGISTERS = 255
SPACE = {
    "BLOCK_M": [64, 128],
    "BLOCK_N": [32, 64, 128],
    "num_stages": [2, 3, 4],
    "num_warps": [4, 8],
    "TMA": [False, True],
    "SPECIALISE": [0, 1, 2],  # consumers beside a producer
    "OVERLAP": [False, True],
    "ORDER": [0, 1, 2],  # head by head; the same from the last rows up; the last rows of all heads first
    "maxnreg": [128, 168, _ALL_REGISTERS],
}
KINDS = {"BLOCK_N": "step"}


@dataclass(frozen=True)
class Attention:
    name: str
    batch: int
    heads: int
    key_heads: int
    length: int
    width: int
    causal: bool

    def inputs(self, device: str = "cuda", dtype: torch.dtype = torch.bfloat16) -> list[Any]:
        sizes = ((self.batch, heads, self.length, self.width) for heads in (self.heads, self.key_heads, self.key_heads))
        return [*(torch.randn(size, device=device, dtype=dtype) for size in sizes), self.causal]

    def valid(self, **choices: Any) -> bool:
        m, n, stages, warps = (choices[name] for name in ("BLOCK_M", "BLOCK_N", "num_stages", "num_warps"))
        consumers, registers = choices["SPECIALISE"], choices["maxnreg"]
        if not fits(2 * self.width * (m + 2 * n * stages)) or (choices["ORDER"] == 1 and not self.causal):
            return False
        if consumers:
            return choices["TMA"] and m == 16 * warps * consumers and registers == _ALL_REGISTERS
        # A limit is of use only where it lets one more CTA onto the SM.
        is_limited = (warps, registers) in ((8, 128), (4, 168))
        has_room = fits(2 * self.width * (m + 2 * n * stages), 2 if warps == 8 else 3) and m == 16 * warps
        return not choices["OVERLAP"] and m >= 16 * warps and (registers == _ALL_REGISTERS or (is_limited and has_room))


def plan(q: Any, k: Any, v: Any, causal: bool, **choices: Any) -> tuple[list[Launch], torch.Tensor]:
    (batch, heads, length, width), out = q.shape, torch.empty_like(q)
    block_m, block_n, consumers = choices["BLOCK_M"], choices["BLOCK_N"], choices["SPECIALISE"]
    assert length % block_m == 0 and length % block_n == 0, "the kernels take whole tiles"
    tensors: Any = [each.view(-1, width) for each in (q, k, v, out)]
    rows = block_m // max(consumers, 1)
    blocks = [[each, width] for each in (rows, block_n, block_n, rows)]
    options = {"D": width, "CAUSAL": causal} | {name: choices[name] for name in ("BLOCK_M", "BLOCK_N", "num_warps")}
    if consumers:
        kernel, tensors = specialised_attention, map(gluon_descriptor, tensors, blocks)
        options |= {"STAGES": choices["num_stages"], "CONSUMERS": consumers, "OVERLAP": choices["OVERLAP"]}
        options["maxnreg"] = gluon_registers(consumers, choices["num_warps"])
    else:
        kernel, tensors = attention, map(TensorDescriptor.from_tensor, tensors, blocks) if choices["TMA"] else tensors
        options |= {"TMA": choices["TMA"], "num_stages": choices["num_stages"]}
        options |= {"maxnreg": choices["maxnreg"]} if choices["maxnreg"] != _ALL_REGISTERS else {}
    scale = math.log2(math.e) / math.sqrt(width)  # the kernels use exp2
    arguments = *tensors, scale, length, batch * heads, heads // k.shape[1], choices["ORDER"]
    return [Launch(kernel, batch * heads * length // block_m, arguments, options)], out


def launch(q: Any, k: Any, v: Any, causal: bool, **choices: Any) -> torch.Tensor:
    (only,), out = plan(q, k, v, causal, **choices)
    only.run()
    return out


def library(q: Any, k: Any, v: Any, causal: bool) -> torch.Tensor:
    """SDPA, with the backend that PyTorch chooses."""
    shares_keys = k.shape[1] != q.shape[1]
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=shares_keys)
