"""A model of `transformers` as the kernel reads it: see `Weights` in kernel/layout.cuh."""

from dataclasses import dataclass
from typing import Any

import torch

from .shapes import Shape, shape_of


@dataclass(frozen=True)
class Weights:
    shape: Shape
    packed: torch.Tensor
    angles: torch.Tensor


def _in_pairs(rows: torch.Tensor, head_dim: int) -> torch.Tensor:
    """RoPE turns a head's values i and i + head_dim / 2 together. Scores don't depend on their order."""
    return rows.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2)


@torch.no_grad()
def pack(model: Any, device: str) -> Weights:
    shape, body = shape_of(model.config), model.model
    parts = [body.embed_tokens.weight, body.norm.weight, model.lm_head.weight]
    for layer in body.layers:
        attention, mlp = layer.self_attn, layer.mlp
        parts += [layer.input_layernorm.weight, layer.post_attention_layernorm.weight]
        parts += [_in_pairs(each.weight, shape.head_dim) for each in (attention.q_proj, attention.k_proj)]
        parts += [attention.v_proj.weight, attention.o_proj.weight]
        parts += [torch.stack([mlp.gate_proj.weight, mlp.up_proj.weight], 1), mlp.down_proj.weight]
    packed = torch.cat([part.to(device, torch.bfloat16).flatten() for part in parts])
    # A new one, because a cast of the model to 16 bits rounds its frequencies.
    turns = type(body.rotary_emb)(model.config)(torch.zeros(1), torch.arange(shape.context)[None])
    return Weights(shape, packed, torch.stack(turns, -1)[0, :, : shape.head_dim // 2].contiguous().to(device))
