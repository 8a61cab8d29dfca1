"""A Llama with seeded random weights, scaled so that every part of it matters to the logits."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from .shapes import TINYLLAMA

# Over the root of a row's length. Scores get a deviation of 2.25, so a head attends to a few positions. With the usual
# 0.02 it would take the mean of all, and a broken RoPE would hardly show.
_SCALES = {"q_proj": 1.5, "k_proj": 1.5, "o_proj": 0.5, "down_proj": 0.5}


@torch.no_grad()
def seeded_model(device: str, **sizes: Any) -> Any:
    """In bfloat16. By default it has the shapes of TinyLlama-1.1B."""
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(LlamaConfig(**TINYLLAMA | sizes), dtype=torch.bfloat16).eval()
    random = torch.Generator(device).manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.dim() == 1:
            weight.uniform_(0.5, 1.5, generator=random)
        else:
            scale = _SCALES.get(name.split(".")[-2], 1) * weight.shape[1] ** -0.5
            weight.normal_(0, 1 if "embed" in name else scale, generator=random)
    return model.requires_grad_(False)


def seeded_tokens(count: int, vocabulary: int) -> torch.Tensor:
    return torch.randint(vocabulary, (count,), generator=torch.Generator().manual_seed(1))
