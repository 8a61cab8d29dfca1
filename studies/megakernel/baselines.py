"""PyTorch's ways to make one decode step after a cache of `tokens[:-1]`. Each gives a function that repeats it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu
from transformers import DynamicCache, StaticCache

# The step's logits and their argmax.
Step = Callable[[], tuple[torch.Tensor, torch.Tensor]]


@torch.no_grad()
def transformers_step(model: Any, tokens: torch.Tensor) -> Step:
    """Its static cache has no more positions than the step needs."""
    cached, cache = len(tokens) - 1, StaticCache(model.config, max_cache_len=len(tokens))
    model(tokens[None, :-1], past_key_values=cache)
    token, position = tokens[None, -1:], tokens.new_tensor([[cached]])
    mask = tokens.new_ones(1, 1, 1, len(tokens), dtype=torch.bool)
    # Each layer counts the tokens that it has, on the GPU. As views of one tensor they are set back by one kernel.
    lengths = tokens.new_zeros(len(cache.layers))
    for layer, length in zip(cache.layers, lengths, strict=True):
        layer.cumulative_length = length

    @torch.no_grad()
    def step() -> tuple[torch.Tensor, torch.Tensor]:
        lengths.fill_(cached)
        logits = model(token, attention_mask=mask, position_ids=position, past_key_values=cache).logits[0, 0]
        return logits, logits.argmax()

    return step


@torch.no_grad()
def fused_step(model: Any, tokens: torch.Tensor) -> Step:
    """One product for Q, K and V, one for the gate and its value, one RoPE, and residuals added by the products."""
    config, body, cache = model.config, model.model, DynamicCache(config=model.config)
    model(tokens[None], past_key_values=cache)
    heads, kv_heads, size = config.num_attention_heads, config.num_key_value_heads, config.head_dim
    cos, sin = (each[0, 0] for each in body.rotary_emb(body.norm.weight, tokens.new_tensor([[len(tokens) - 1]])))
    sin = torch.cat([-sin[: size // 2], sin[size // 2 :]])
    layers = []
    for layer, own in zip(body.layers, cache.layers, strict=True):
        attention, mlp = layer.self_attn, layer.mlp
        qkv = torch.cat([each.weight for each in (attention.q_proj, attention.k_proj, attention.v_proj)])
        gate_up = torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight])
        keys, values = own.keys.clone(), own.values.clone()
        keys[:, :, -1] = values[:, :, -1] = 0
        layers.append((layer, qkv, gate_up, keys, values))

    def normed(x: torch.Tensor, norm: Any) -> torch.Tensor:
        return rms_norm(x, x.shape[-1:], norm.weight, config.rms_norm_eps)

    @torch.no_grad()
    def step() -> tuple[torch.Tensor, torch.Tensor]:
        x = body.embed_tokens(tokens[-1:])
        for layer, qkv, gate_up, keys, values in layers:
            qk, v = linear(normed(x, layer.input_layernorm), qkv).view(1, -1, 1, size).split(heads + kv_heads, 1)
            q, k = torch.addcmul(qk * cos, qk.roll(size // 2, -1), sin).split(heads, 1)
            keys[:, :, -1:], values[:, :, -1:] = k, v
            attended = scaled_dot_product_attention(q, keys, values, enable_gqa=True)
            x.addmm_(attended.reshape(1, -1), layer.self_attn.o_proj.weight.T)
            gate, up = linear(normed(x, layer.post_attention_layernorm), gate_up).chunk(2, -1)
            x.addmm_(silu(gate) * up, layer.mlp.down_proj.weight.T)
        logits = linear(normed(x, body.norm), model.lm_head.weight)[0]
        return logits, logits.argmax()

    return step


def compiled(step: Step) -> Step:
    """Coordinate descent lets Inductor make its own kernels for products with one row, and fuse them."""
    return torch.compile(step, fullgraph=True, options={"coordinate_descent_tuning": True})


def in_a_graph(step: Step) -> Step:
    for _ in range(3):
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = step()

    def replay(_kept: Step = step) -> tuple[torch.Tensor, torch.Tensor]:
        graph.replay()
        return outputs

    return replay
