"""A program for `argus run`: one decode step after 512 cached tokens, on seeded weights of TinyLlama's shapes."""

import argparse

import torch

import argus

from .decoder import Decoder
from .seeded import seeded_model, seeded_tokens
from .shapes import CACHED, TINYLLAMA
from .versions import STEPS
from .weights import pack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", choices=STEPS)
    parser.add_argument("--layers", type=int, default=TINYLLAMA["num_hidden_layers"])
    arguments = parser.parse_args()
    weights = pack(seeded_model("cuda", num_hidden_layers=arguments.layers), "cuda")
    torch.cuda.empty_cache()  # a replay saves all that the kernel's allocations hold
    decoder = Decoder.on_the_gpu(weights, STEPS[arguments.version], tags=True)
    decoder.forced(seeded_tokens(CACHED + 1, weights.shape.vocabulary))
    torch.cuda.synchronize()
    argus.start()
    decoder.step(CACHED)
    torch.cuda.synchronize()
    argus.stop()


if __name__ == "__main__":
    main()
