"""Training steps of a `transformers` Llama with random weights. It has no markers.

argus run -- python examples/programs/llama_train.py [--liger] [--compile]
"""

import argparse
import os

import torch
from steps import run_steps
from transformers import LlamaConfig, LlamaForCausalLM

parser = argparse.ArgumentParser()
parser.add_argument("--liger", action="store_true", help="uses liger-kernel's Triton kernels")
parser.add_argument("--compile", action="store_true", help="uses torch.compile")
parser.add_argument("--fused", action="store_true", help="uses the fused optimiser")
options, _ = parser.parse_known_args()
if options.liger:
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    apply_liger_kernel_to_llama()

torch.manual_seed(0)
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
torch.use_deterministic_algorithms(True)  # so that two runs can be compared bit by bit
torch.utils.deterministic.fill_uninitialized_memory = False
sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 4}
with torch.device("cuda"):
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, use_cache=False, **sizes)).bfloat16()
    tokens = torch.randint(model.config.vocab_size, (4, 1024))
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=options.fused or None)
forward = torch.compile(model) if options.compile else model


def step():
    loss = forward(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    return loss.item()


run_steps(step)
