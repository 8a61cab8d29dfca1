"""A launch of every example and hard kernel. Run as a script, it runs each with probes, for compute-sanitizer."""

import hard
import torch
from harness import Held, example

EXAMPLES = {"attention": (4, 512), "gemm": (1024,), "layer_norm": (512, 8192), "gluon_softmax": (512,)}
HARD = ("division", "outlined", "asserting", "some_lanes_exit", "specialised")


def hold(name):
    if name in EXAMPLES:
        module = example(name)
        inputs = module.make_inputs(*EXAMPLES[name])
        return Held(lambda: module.launch(*inputs))
    x, y, out, counts = (torch.rand(1 << 16, device="cuda") + 0.5 for _ in range(4))
    x[::7], x[::5] = 1e-40, 3e5  # these take division's and sine's slow paths, in some lanes
    ctas, arguments, options = {
        "division": (512, (x, y, out), {"BLOCK": 128}),
        "outlined": (64, (x, out), {}),
        "asserting": (1, (x, out), {"BLOCK": 128}),
        "some_lanes_exit": (1, (x, out, 2000), {"num_warps": 1}),
        "specialised": (8, (y, out, counts, 64), {"BLOCK": 128, "maxnreg": 128}),
    }[name]

    def step():
        getattr(hard, name)[(ctas,)](*arguments, **options)
        return out

    return Held(step)


if __name__ == "__main__":
    for name in EXAMPLES:
        held = hold(name)
        for uniform in (False, True):
            probed = held.probed(uniform=uniform)
            probed.run()
            print(name, "wrote", len(probed.records().cta), "of", held.shape.warps)
