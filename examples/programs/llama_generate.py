"""Greedy decoding with a cache, by a `transformers` Llama with random weights. It has no markers.

argus run -- python examples/programs/llama_generate.py --steps 20 [--graph]
"""

import sys

import torch
from steps import run_steps
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

torch.manual_seed(0)
torch.set_grad_enabled(False)
sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 4}
with torch.device("cuda"):
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=6, **sizes)).bfloat16().eval()
    prompt = torch.randint(model.config.vocab_size, (8, 128))
cache = StaticCache(model.config, max_cache_len=512)
token = model(prompt, past_key_values=cache).logits[:, -1:].argmax(-1)


def decode():
    token.copy_(model(token, past_key_values=cache).logits.argmax(-1))


if "--graph" in sys.argv:
    decode()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        decode()
    decode = graph.replay


def step():
    decode()
    return token[0, 0].item()


run_steps(step)
