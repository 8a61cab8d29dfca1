"""The sizes of a Llama, and which of them the kernel can run."""

from dataclasses import dataclass
from typing import Any

TINYLLAMA = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
}
# The tokens in the cache, wherever the study takes a time.
CACHED = 512
MOST_CONTEXT = 2048
# Threads keep a whole vector in their registers, and a slot of the ring holds two whole rows.
MOST_WIDTH = 6144


class Refused(Exception):
    """The message is for the user."""


@dataclass(frozen=True)
class Shape:
    hidden: int
    inner: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    context: int
    epsilon: float

    def bytes_per_token(self, cached: int) -> int:
        """What a step must read: each weight but the other tokens' embeddings, and the cache."""
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        layer = self.hidden * (2 + 2 * queries + 2 * keys + 3 * self.inner) + 2 * keys * cached
        return 2 * (self.layers * layer + self.hidden * (2 + self.vocabulary))


def shape_of(config: Any) -> Shape:
    """Of a configuration of `transformers`. Raises `Refused`, with every reason."""
    if config.model_type != "llama":
        raise Refused(f'the kernel runs models of the type "llama", and this is "{config.model_type}".')
    widths = {
        "hidden size": config.hidden_size,
        "intermediate size": config.intermediate_size,
        "width of all heads": config.num_attention_heads * config.head_dim,
    }
    reasons = [
        f"its {name} is {width}, and must be a multiple of 8 up to {MOST_WIDTH}"
        for name, width in widths.items()
        if width % 8 or not 0 < width <= MOST_WIDTH
    ]
    rope = config.rope_parameters
    others = {
        f"its heads have {config.head_dim} values, and must have 64 or 128": config.head_dim not in (64, 128),
        "its key heads don't divide its heads": config.num_attention_heads % config.num_key_value_heads,
        f"its vocabulary has {config.vocab_size} tokens, and must have an even number": config.vocab_size % 2,
        f'its activation is "{config.hidden_act}", and must be "silu"': config.hidden_act not in ("silu", "swish"),
        "it has biases": config.attention_bias or config.mlp_bias,
        "it is quantised": getattr(config, "quantization_config", None),
        "its RoPE turns only part of a head": rope.get("partial_rotary_factor", 1) != 1,
        "its RoPE changes with the length of the text": rope["rope_type"] in ("dynamic", "longrope"),
    }
    if reasons := reasons + [reason for reason, holds in others.items() if holds]:
        raise Refused(f"the kernel can't run this model: {'; '.join(reasons)}.")
    return Shape(
        config.hidden_size,
        config.intermediate_size,
        config.num_hidden_layers,
        config.num_attention_heads,
        config.num_key_value_heads,
        config.head_dim,
        config.vocab_size,
        min(config.max_position_embeddings, MOST_CONTEXT),
        config.rms_norm_eps,
    )
