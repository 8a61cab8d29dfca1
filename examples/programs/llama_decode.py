"""Decode steps of a `transformers` Llama with random weights, whose norms are a marked Triton kernel.

argus run -- python examples/programs/llama_decode.py [--graph]
"""

import argparse

import torch
import triton
import triton.language as tl
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

import argus

CONTEXT = 256


@triton.jit
def rms_norm(x_ptr, weight_ptr, out_ptr, eps, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    with argus.region("mean_square"):
        x = tl.load(x_ptr + tl.program_id(0) * WIDTH + columns).to(tl.float32)
        scale = tl.rsqrt(tl.sum(x * x) / WIDTH + eps)
    with argus.region("scale"):
        y = (x * scale).to(out_ptr.dtype.element_ty) * tl.load(weight_ptr + columns)
        tl.store(out_ptr + tl.program_id(0) * WIDTH + columns, y)


def triton_norm(module):
    def forward(x):
        out, width = torch.empty_like(x), x.shape[-1]
        rms_norm[(x.numel() // width,)](x, module.weight, out, module.variance_epsilon, WIDTH=width)
        return out

    return forward


def make_model(layers):
    torch.manual_seed(0)
    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 32, "num_key_value_heads": 4}
    with torch.device("cuda"):
        model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=layers, **sizes)).bfloat16().eval()
    for layer in model.model.layers:
        layer.forward = argus.region("layer")(layer.forward)
        layer.self_attn.forward = argus.region("attention")(layer.self_attn.forward)
        layer.mlp.forward = argus.region("mlp")(layer.mlp.forward)
        for norm in (layer.input_layernorm, layer.post_attention_layernorm):
            norm.forward = triton_norm(norm)
    return model


def make_step(model, graph):
    """A function that decodes one token, after warming up."""
    cache = StaticCache(model.config, max_cache_len=CONTEXT)
    token, position = (torch.zeros(1, 1, dtype=torch.long, device="cuda") for _ in range(2))
    slots = torch.arange(CONTEXT, device="cuda")

    @torch.no_grad()
    def step():
        mask = (slots <= position)[None, None]
        logits = model(token, attention_mask=mask, position_ids=position, past_key_values=cache).logits
        with argus.region("sample"):
            torch.argmax(logits, -1, out=token)
            position.add_(1)

    for _ in range(3):
        step()
    if not graph:
        return step, token
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        step()
    captured.replay()
    return captured.replay, token


def decode(step, steps):
    for _ in range(steps):
        with argus.region("decode_step"):
            step()
    torch.cuda.synchronize()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--graph", action="store_true", help="replay each step as a CUDA graph")
    parser.add_argument("--layers", type=int, default=22)
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    step, token = make_step(make_model(arguments.layers), arguments.graph)
    torch.cuda.synchronize()
    argus.start()
    decode(step, arguments.steps)
    argus.stop()
    print("last token:", token.item())
