"""Continues a text with a Llama checkpoint of Hugging Face's, greedily, one launch a token."""

import argparse
import sys
from collections.abc import Callable, Collection, Iterator, Sequence

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from . import build
from .decoder import Decoder, sms_of_the_gpu
from .shapes import Refused, Shape, shape_of
from .versions import STEPS, Version
from .weights import pack


def continued(decoder: Decoder, prompt: Sequence[int], most: int, ends: Collection[int]) -> Iterator[int]:
    decoder.start(torch.tensor(prompt, dtype=torch.int32))
    for position in range(len(prompt) - 1):
        decoder.step(position)
    for position in range(len(prompt) - 1, min(len(prompt) - 1 + most, decoder.weights.shape.context)):
        decoder.step(position, append=True)
        if (token := int(decoder.tokens[position + 1])) in ends:
            return
        yield token


def _for_the_gpu(shape: Shape, version: Version) -> tuple[str, Sequence[str], dict[str, object]]:
    return "cuda", build.nvcc(), build.constants(shape, version, sms_of_the_gpu())


def generate(arguments: argparse.Namespace, target: Callable[..., tuple[str, Sequence[str], dict[str, object]]]) -> str:
    """Refuses what it can before the weights are fetched."""
    try:
        shape = shape_of(AutoConfig.from_pretrained(arguments.checkpoint))
        device, compiler, defined = target(shape, STEPS[arguments.version])
        tokenizer = AutoTokenizer.from_pretrained(arguments.checkpoint)
        text = arguments.prompt
        if arguments.chat:
            messages = [{"role": "user", "content": text}]
            text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        prompt = tokenizer(text, add_special_tokens=not arguments.chat)["input_ids"]
        model, loading = AutoModelForCausalLM.from_pretrained(
            arguments.checkpoint, dtype=torch.bfloat16, output_loading_info=True
        )
    except Refused:
        raise
    except Exception as error:  # the hub, JSON, safetensors and transformers share no class of error
        raise Refused(f"{arguments.checkpoint} can't be loaded: {error}") from error
    if missing := sorted(loading["missing_keys"]):
        raise Refused(f"{arguments.checkpoint} lacks {len(missing)} of its weights, such as {missing[0]}.")
    decoder = Decoder(pack(model, device), build.build(compiler, defined))
    ends = model.generation_config.eos_token_id
    tokens = list(continued(decoder, prompt, arguments.tokens, ends if isinstance(ends, list) else [ends]))
    if len(prompt) + len(tokens) > shape.context:
        print(f"The context of {shape.context} tokens is full.", file=sys.stderr)
    # A tokenizer may spell a word's first token by what precedes it.
    return tokenizer.decode(tokens if arguments.chat else prompt + tokens, skip_special_tokens=True)


def main(words: Sequence[str] | None = None, target: Callable[..., tuple] = _for_the_gpu) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a name on the hub, or a folder")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=128, help="the most to add")
    parser.add_argument(
        "--chat", action="store_true", help="put the prompt in the model's template for a user's message"
    )
    parser.add_argument("--version", choices=STEPS, default=[*STEPS][-1], help="a step of the tutorial")
    arguments = parser.parse_args(words)
    if arguments.tokens < 1:
        parser.error("--tokens must be at least 1.")
    try:
        print(generate(arguments, target))
    except Refused as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
