"""The program that diff_noise.py captures: arithmetic with a cost to plant, a stream through memory, and attention.

It warms up, prints a line, measures itself when it has read one, and prints another.

python benchmarks/diff_program.py CAPTURE LENGTH
"""

import sys

import triton
import triton.language as tl
from planted_costs import chain

import argus

LENGTH, PLANTED_LENGTH = 200, 210
PLANTED = "step/chains/second"
ROUNDS, STEPS, BLOCK = 200, 8, 2048


@triton.jit
def chains(out_ptr, rounds, LENGTH: tl.constexpr):
    """One warp on each SM, and each instruction needs the one before, so a region's time follows its length."""
    x = tl.arange(0, 32).to(tl.float32) / 100
    for _ in range(rounds):
        with argus.region("first"):
            x = chain(x, 150)
        with argus.region("second"):
            x = chain(x, LENGTH)
        with argus.region("third"):
            x = chain(x, 100)
    tl.store(out_ptr + tl.program_id(0) * 32 + tl.arange(0, 32), x)


@triton.jit
def stream(x_ptr, out_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    with argus.region("reduce"):
        x = tl.load(x_ptr + at)
        total = tl.sum(x * x)
    with argus.region("scale"):
        tl.store(out_ptr + at, x * tl.rsqrt(total))


def main(capture, length):
    import torch
    from harness import example

    attention = example("attention")
    inputs, sms = attention.make_inputs(), torch.cuda.get_device_properties(0).multi_processor_count
    x, ends = torch.randn(8192 * BLOCK, device="cuda"), torch.zeros(sms * 32, device="cuda")
    out = torch.zeros_like(x)

    def steps():
        for _ in range(STEPS):
            with argus.region("step"):
                chains[(sms,)](ends, ROUNDS, length, num_warps=1)
                stream[(len(x) // BLOCK,)](x, out, BLOCK)
                attention.launch(*inputs)
                torch.cuda.synchronize()

    steps()
    measure = argus.measure  # loads the rest of Argus while the other processes start too
    print("ready", flush=True)
    if sys.stdin.readline():
        measure(steps, argus.observe(signals="compiler,time,timeline"), output=capture)
        print("done", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
