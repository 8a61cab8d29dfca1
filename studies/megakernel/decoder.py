"""The kernel with its memory. `step` is one launch, and nothing else."""

import ctypes
from pathlib import Path

import torch

from . import build
from .shapes import Refused
from .versions import FASTEST, Version
from .weights import Weights

_STAMPS = 255
_POINTERS = "weights", "angles", "cache", "board", "token", "next_token", "logits"


class _Step(ctypes.Structure):
    _fields_ = (*((name, ctypes.c_void_p) for name in _POINTERS), ("position", ctypes.c_int), ("stamp", ctypes.c_int))


def sms_of_the_gpu() -> int:
    if not torch.cuda.is_available():
        raise Refused("the kernel needs an H100 or H200, and PyTorch sees no GPU.")
    gpu = torch.cuda.get_device_properties()
    if (gpu.major, gpu.minor) != (9, 0):
        raise Refused(f"the kernel needs an H100 or H200, and this is a {gpu.name}.")
    return gpu.multi_processor_count


class Decoder:
    """`library` must have been built for the shape of the `weights`."""

    def __init__(self, weights: Weights, library: Path) -> None:
        self.weights, shape, self._library = weights, weights.shape, ctypes.CDLL(library)
        self._library.launch_step.restype = ctypes.c_char_p
        if self._size("weights_bytes") != weights.packed.nbytes:
            raise Refused(f"{library} was built for another shape.")
        with torch.device(weights.packed.device):
            sizes = shape.layers, shape.kv_heads, 2, shape.context, shape.head_dim
            self.cache = torch.zeros(sizes, dtype=torch.bfloat16)
            self.tokens = torch.zeros(shape.context + 1, dtype=torch.int32)
            self.predicted = torch.zeros(1, dtype=torch.int32)
            self.logits = torch.zeros(shape.vocabulary, dtype=torch.float32)
            self._board = torch.zeros(self._size("board_bytes"), dtype=torch.uint8)
        self._stamp = 0

    @classmethod
    def on_the_gpu(cls, weights: Weights, version: Version = FASTEST, *, tags: bool = False) -> "Decoder":
        defined = build.constants(weights.shape, version, sms_of_the_gpu())
        return cls(weights, build.build(build.nvcc(tags=tags), defined))

    def _size(self, name: str) -> int:
        return ctypes.c_size_t.in_dll(self._library, name).value

    def step(self, position: int, *, append: bool = False) -> None:
        """Reads `tokens[position]`, and writes `logits`. Their best goes to `predicted`, or is appended to `tokens`.

        It can't be captured in a graph, since each launch needs another stamp.
        """
        if not 0 <= position < self.weights.shape.context:
            raise Refused(f"position {position} is outside the context of {self.weights.shape.context} tokens.")
        token = self.tokens.data_ptr() + 4 * position
        memory = (each.data_ptr() for each in (self.weights.packed, self.weights.angles, self.cache, self._board))
        outputs = token + 4 if append else self.predicted.data_ptr(), self.logits.data_ptr()
        step = _Step(*memory, token, *outputs, position, self._stamp)
        stream = torch.cuda.current_stream().cuda_stream if self.tokens.is_cuda else None
        if error := self._library.launch_step(ctypes.byref(step), ctypes.c_void_p(stream)):
            raise RuntimeError(f"the launch failed: {error.decode()}. A wait that lasts two seconds ends it so.")
        self._stamp = (self._stamp + self.weights.shape.layers) % _STAMPS

    def start(self, tokens: torch.Tensor) -> None:
        shape = self.weights.shape
        if not 0 < len(tokens) <= shape.context:
            raise Refused(f"the text has {len(tokens)} tokens, and must have 1 to {shape.context}.")
        if not 0 <= tokens.min() <= tokens.max() < shape.vocabulary:
            raise Refused(f"the text has a token outside the model's vocabulary of {shape.vocabulary}.")
        self.tokens[: len(tokens)] = tokens

    def forced(self, tokens: torch.Tensor) -> torch.Tensor:
        """The logits after each of these tokens, from an empty cache."""
        self.start(tokens)
        logits = self.logits.new_empty(len(tokens), len(self.logits))
        for position, row in enumerate(logits):
            self.step(position)
            row.copy_(self.logits)
        return logits
