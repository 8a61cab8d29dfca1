"""The kernels that probes are tuned and judged on, each at a realistic size, with its regions and its reference."""

import functools

from suite import inductor, liger, ours
from suite.case import Built, Case
from suite.launches import without_gpu

__all__ = ["NAMES", "NEED_GPU", "SHORT_LIVED", "TINY", "Built", "Case", "compiled", "load"]

_CASES = {
    "attention": ours.attention,
    "attention_255": ours.attention_at_255_registers,
    "gemm": ours.gemm,
    "gluon_gemm": ours.gluon_gemm,
    "layer_norm": ours.layer_norm,
    "layer_norm_one_pass": ours.layer_norm_in_one_pass,
    "gluon_softmax": ours.gluon_softmax,
    "tiny_gemv": ours.tiny_gemv,
    "liger_cross_entropy": liger.cross_entropy,
    "inductor_log_softmax": inductor.log_softmax,
}
NAMES = tuple(_CASES)
TINY, SHORT_LIVED = "tiny_gemv", "layer_norm_one_pass"
# Inductor generates and tunes its code for the GPU that it finds.
NEED_GPU = ("inductor_log_softmax",)


def load(name):
    return _CASES[name]()


@functools.cache
def compiled(name):
    """The kernel as an H100 would get it, with its ownership, made without a GPU."""
    if name in NEED_GPU:
        raise ValueError(f"{name} can't be compiled without a GPU. Use load(name).hold().")
    with without_gpu():
        case = load(name)
    return Built(case.step.compile(), case.step.grid, case.marks)
