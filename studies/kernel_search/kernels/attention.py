"""Attention, forward, with shared key heads: the space, and the launch of each point in it."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import triton
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton.tools.tensor_descriptor import TensorDescriptor

from .attention_pipelined import attention
from .attention_specialised import specialised_attention
from .launches import SMS, Launch, fits, gluon_descriptor, gluon_registers

_ALL_REGISTERS = 255
SPACE = {
    "BLOCK_M": [64, 128, 192],
    "BLOCK_N": [32, 64, 128],
    "num_stages": [2, 3, 4],
    "num_warps": [4, 8],
    "TMA": [False, True],
    "SPECIALISE": [0, 1, 2, 3],  # consumers beside a producer
    "OVERLAP": [False, True],
    "ORDER": [0, 1, 2],  # head by head; the same from the last rows up; the last rows of all heads first
    "maxnreg": [128, 168, _ALL_REGISTERS],
    "PERSISTENT": [False, True],
}
WIDENING: dict[str, list[Any]] = {}
KINDS = {"BLOCK_N": "step"}


def _shared_bytes(width: int, choices: dict[str, Any]) -> int:
    rows: int = choices["BLOCK_M"] * (1 + choices["PERSISTENT"]) + 2 * choices["BLOCK_N"] * choices["num_stages"]
    return 2 * width * rows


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
        m, n, warps = (choices[name] for name in ("BLOCK_M", "BLOCK_N", "num_warps"))
        consumers, registers = choices["SPECIALISE"], choices["maxnreg"]
        if not fits(_shared_bytes(self.width, choices)) or (choices["ORDER"] == 1 and not self.causal):
            return False
        if consumers:
            return (
                choices["TMA"]
                and m == 16 * warps * consumers
                and registers == _ALL_REGISTERS
                and n >= 64
                and (consumers < 3 or n * self.width < 128 * 128)  # three have 160 registers each
            )
        if m == 192 or choices["OVERLAP"] or choices["PERSISTENT"]:
            return False
        # A limit is of use only where it lets one more CTA onto the SM.
        is_limited = (warps, registers) in ((8, 128), (4, 168))
        has_room = fits(_shared_bytes(self.width, choices), 2 if warps == 8 else 3) and m == 16 * warps
        return m >= 16 * warps and (registers == _ALL_REGISTERS or (is_limited and has_room))


def plan(q: Any, k: Any, v: Any, causal: bool, sms: int = SMS, **choices: Any) -> tuple[list[Launch], torch.Tensor]:
    (batch, heads, length, width), out = q.shape, torch.empty_like(q)
    block_m, block_n, consumers = choices["BLOCK_M"], choices["BLOCK_N"], choices["SPECIALISE"]
    tensors: Any = [each.view(-1, width) for each in (q, k, v, out)]
    rows, ctas = block_m // max(consumers, 1), batch * heads * triton.cdiv(length, block_m)
    assert length % rows == 0 and length % block_n == 0, "each consumer takes whole tiles"
    blocks = [[each, width] for each in (rows, block_n, block_n, rows)]
    options = {"D": width, "CAUSAL": causal} | {name: choices[name] for name in ("BLOCK_M", "BLOCK_N", "num_warps")}
    if consumers:
        kernel, tensors = specialised_attention, map(gluon_descriptor, tensors, blocks)
        options |= {"STAGES": choices["num_stages"], "CONSUMERS": consumers}
        options |= {name: choices[name] for name in ("OVERLAP", "PERSISTENT")}
        options["maxnreg"] = gluon_registers(consumers, choices["num_warps"])
        if choices["PERSISTENT"]:
            ctas = min(ctas, sms * (2 if block_m == 64 and fits(_shared_bytes(width, choices), 2) else 1))
    else:
        kernel, tensors = attention, map(TensorDescriptor.from_tensor, tensors, blocks) if choices["TMA"] else tensors
        options |= {"TMA": choices["TMA"], "num_stages": choices["num_stages"]}
        options |= {"maxnreg": choices["maxnreg"]} if choices["maxnreg"] != _ALL_REGISTERS else {}
    scale = math.log2(math.e) / math.sqrt(width)  # the kernels use exp2
    arguments = *tensors, scale, length, batch * heads, heads // k.shape[1], choices["ORDER"]
    return [Launch(kernel, ctas, arguments, options)], out


def launch(q: Any, k: Any, v: Any, causal: bool, **choices: Any) -> torch.Tensor:
    (only,), out = plan(q, k, v, causal, **choices)
    only.run()
    return out


def library(q: Any, k: Any, v: Any, causal: bool) -> torch.Tensor:
    """SDPA, with the backend that PyTorch chooses."""
    shares_keys = k.shape[1] != q.shape[1]
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=shares_keys)


BACK_ENDS = {
    each.name: sdpa_kernel(each)(library)
    for each in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION)
}
