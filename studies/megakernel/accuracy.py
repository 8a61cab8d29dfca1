"""The kernel's logits against those of `transformers`, and the proof that this check can fail."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from .decoder import Decoder
from .seeded import seeded_tokens
from .weights import Weights, pack

# Of the error that `transformers` itself makes in bfloat16.
MOST_ERROR = 1.5
# The positions whose logits are compared. One at position n has n tokens in the cache.
PLACES = {"64_steps": range(64), "context_1": [1], "context_512": [512], "context_2047": [2047]}


class Reference:
    """The model's logits for one seeded text, in float32, and how far its own bfloat16 lies from those."""

    @torch.no_grad()
    def __init__(self, model: Any, places: dict[str, Any] = PLACES) -> None:
        self._places = {name: list(positions) for name, positions in places.items()}
        self.tokens = seeded_tokens(1 + max(map(max, places.values())), model.config.vocab_size).to(model.device)
        self._exact = copy.deepcopy(model).float()(self.tokens[None]).logits[0]
        self.own_errors = self._errors(model(self.tokens[None]).logits[0])

    def _errors(self, logits: torch.Tensor) -> dict[str, torch.Tensor]:
        """By position: the norm of the difference, over the norm of the logits."""
        errors = (logits.float() - self._exact).norm(dim=1) / self._exact.norm(dim=1)
        return {name: errors[positions].nan_to_num(torch.inf) for name, positions in self._places.items()}

    def ratios(self, logits: torch.Tensor) -> dict[str, float]:
        """The error over that of `transformers`, at the position where that is worst."""
        return {name: (each / self.own_errors[name]).max().item() for name, each in self._errors(logits).items()}


@torch.no_grad()
def _changed(model: Any, name: str, change: Callable[[torch.Tensor], torch.Tensor]) -> Weights:
    weight = model.model.layers[len(model.model.layers) // 2].get_submodule(name).weight
    kept = weight.clone()
    weight.copy_(change(kept))
    try:
        return pack(model, model.device)
    finally:
        weight.copy_(kept)


def broken(model: Any) -> Iterator[tuple[str, Weights]]:
    """Weights with which a sound kernel computes what a faulty one would."""
    sound, head_dim = pack(model, model.device), model.config.head_dim
    yield "one layer's MLP is skipped", _changed(model, "mlp.down_proj", torch.zeros_like)
    yield "one layer takes the mean of its values", _changed(model, "self_attn.q_proj", torch.zeros_like)
    yield "one layer's heads take the wrong values", _changed(model, "self_attn.v_proj", lambda w: w.roll(head_dim, 0))
    yield "RoPE is skipped", replace(sound, angles=sound.angles[:1].expand_as(sound.angles).contiguous())
    yield "RoPE turns backwards", replace(sound, angles=sound.angles * sound.angles.new_tensor([1, -1]))


def check(model: Any, decoder_of: Callable[[Weights], Decoder], reference: Reference) -> dict[str, Any]:
    def ratios(weights: Weights) -> dict[str, float]:
        return reference.ratios(decoder_of(weights).forced(reference.tokens))

    sound, faults = ratios(pack(model, model.device)), {name: ratios(weights) for name, weights in broken(model)}
    return {
        "logits_match": max(sound.values()) <= MOST_ERROR,
        "error_over_transformers": sound,
        "error_of_transformers": {name: each.max().item() for name, each in reference.own_errors.items()},
        "faults_are_caught": all(min(each.values()) > MOST_ERROR for each in faults.values()),
        "error_with_a_fault": faults,
    }
