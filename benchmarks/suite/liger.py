"""liger-kernel's cross entropy as it launches it, marked from outside. It turns its logits into their gradient."""

import importlib

import torch
from torch.nn import functional

from suite.case import Case
from suite.launches import intercept
from suite.marking import Syntax, calls, loops, split_after

_KERNEL = "liger_cross_entropy_kernel"


def _marks(function):
    syntax = Syntax(function)
    # A third loop only clears the rows of ignored tokens.
    first, second = (loop for loop in loops(syntax.node) if calls(loop, "load"))
    load, statistics = split_after(first.body, "load")
    reload, gradient = split_after(second.body, "load")
    return (
        syntax.mark("load", load),
        syntax.mark("statistics", statistics),
        syntax.mark("reload", reload),
        syntax.mark("gradient", gradient),
        syntax.mark("loss", [node for node in syntax.node.body if node.lineno > second.end_lineno]),
    )


def cross_entropy(tokens=2048, vocabulary=128256):
    module = importlib.import_module("liger_kernel.ops.cross_entropy")
    torch.manual_seed(0)
    original = torch.randn(tokens, vocabulary, device="cuda", dtype=torch.bfloat16)
    targets = torch.randint(vocabulary, (tokens,), device="cuda")
    tracked = original.clone().requires_grad_()
    logits = tracked.detach()
    settings = {"ignore_index": -100, "lse_square_scale": 0.0, "label_smoothing": 0.0, "reduction": "mean"}
    unused = {"weight": None, "softcap": None, "return_z_loss": False}
    launch, _ = intercept(module, _KERNEL, lambda: module.cross_entropy_forward(tracked, targets, **settings, **unused))

    def expected():
        exact = original.float().requires_grad_()
        losses = functional.cross_entropy(exact, targets, reduction="none") / tokens
        return torch.autograd.grad(losses.sum(), exact)[0], losses.detach()

    return Case(
        _KERNEL,
        launch.configured(X_ptr=logits),
        (logits, launch.arguments["loss_ptr"]),
        expected,
        atol=1e-12,
        marks=_marks(launch.function),
        reset=lambda: logits.copy_(original),
    )
