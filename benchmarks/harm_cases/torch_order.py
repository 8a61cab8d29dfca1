"""Triton launches that wait, print, or meet a graph."""

import ctypes
import os
import re
import tempfile
import time

import numpy as np
import torch
import triton
import triton.language as tl
from checking import (
    BLOCKS,
    CELLS,
    LAUNCHES,
    STEPS,
    advance,
    advance_by_tensor,
    advance_cells,
    after_all_launches,
    as_tensor,
    as_words,
    expect,
    expect_words,
    on_gpu,
    run_case,
    seeds,
)
from triton.language.extra.cuda import globaltimer

import argus

WARP = 32


@triton.jit(do_not_specialize=["step"])
def advance_when_answered(state_ptr, started_ptr, answered_ptr, seen_ptr, step):
    with argus.region("wait"):
        tl.atomic_xchg(started_ptr, step)
        start_ns = globaltimer()
        seen = tl.load(answered_ptr, volatile=True)
        while (seen != step) & (globaltimer() - start_ns < 5_000_000_000):
            seen = tl.load(answered_ptr, volatile=True)
        tl.store(seen_ptr, tl.load(answered_ptr, volatile=True))
    advance_cells(state_ptr + tl.arange(0, 32), step)


@triton.jit(do_not_specialize=["step"])
def advance_printing(state_ptr, step):
    lanes = tl.arange(0, 32)
    advance_cells(state_ptr + lanes, step)
    with argus.region("print"):
        tl.device_print("device says", (step - 1) * 32 + lanes)


def volatile_poll():
    """The kernel says that it has started, and polls for an answer that a copy on another stream brings."""
    state, started, answered, seen = on_gpu(seeds(WARP)), on_gpu([0]), on_gpu([0]), on_gpu([0])
    letter, waiting, answering = as_tensor([0]).pin_memory(), torch.cuda.Stream(), torch.cuda.Stream()
    for step in STEPS:
        with torch.cuda.stream(waiting):
            advance_when_answered[(1,)](state, started, answered, seen, step, num_warps=1)
        deadline = time.monotonic() + 30
        with torch.cuda.stream(answering):
            while int(letter[0]) != step:
                expect(time.monotonic() < deadline, f"launch {step} never said that it had started")
                letter.copy_(started, non_blocking=True)
                answering.synchronize()
            answered.copy_(letter, non_blocking=True)
        expect(as_words(seen)[0] == step, f"launch {step} never saw its answer")
    expect_words(state, after_all_launches(seeds(WARP)))


def steps_beside_poll():
    """A loop of a library's kernels, which Argus would sample, runs while another kernel waits for its end."""
    state, started, answered, seen = on_gpu(seeds(WARP)), on_gpu([0]), on_gpu([0]), on_gpu([0])
    waiting, answering, count = torch.cuda.Stream(), torch.cuda.Stream(), on_gpu([0]).add_(1).sub_(1)
    torch.cuda.synchronize()
    for step in STEPS:
        with torch.cuda.stream(waiting):
            advance_when_answered[(1,)](state, started, answered, seen, step, num_warps=1)
        with torch.cuda.stream(answering):
            for _ in range(50):
                count.add_(1)
            answered.add_(1)
        expect(as_words(seen)[0] == step, f"launch {step} never saw its answer")
    expect_words(count, np.array([50 * LAUNCHES]), "the count")
    expect_words(state, after_all_launches(seeds(WARP)))


def launch_beside_capture():
    """All launches but the first are made while another stream is being captured."""
    state, counts = on_gpu(seeds()), on_gpu(np.zeros(CELLS))
    running, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    advance[(BLOCKS,)](state, 1)
    counts.add_(1)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, capture_error_mode="relaxed"):
        for step in STEPS[1:]:
            counts.add_(1)
            with torch.cuda.stream(running):
                advance[(BLOCKS,)](state, step)
    graph.replay()
    expect_words(counts, np.full(CELLS, LAUNCHES), "the graph's count")
    expect_words(state, after_all_launches(seeds()))


def graph_replays():
    """A step is run once, captured, and replayed, as a server decodes."""
    state, number, graph = on_gpu(seeds()), on_gpu([0]), torch.cuda.CUDAGraph()

    def step():
        number.add_(1)
        advance_by_tensor[(BLOCKS,)](state, number)

    step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        step()
    for _ in STEPS[1:]:
        graph.replay()
    expect_words(state, after_all_launches(seeds()))


def triton_print():
    """The program keeps its kernel's lines to itself, so any that reaches the terminal is another process's."""
    state, terminal = on_gpu(seeds(WARP)), os.dup(1)
    with tempfile.TemporaryFile() as caught:
        os.dup2(caught.fileno(), 1)
        try:
            for step in STEPS:
                advance_printing[(1,)](state, step, num_warps=1)
            torch.cuda.synchronize()
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(terminal, 1)
        caught.seek(0)
        printed = sorted(map(int, re.findall(rb"device says: (\d+)", caught.read())))
    expect(printed == list(range(LAUNCHES * WARP)), f"{len(printed)} lines in place of {LAUNCHES * WARP}, each once")
    expect_words(state, after_all_launches(seeds(WARP)))


if __name__ == "__main__":
    run_case(volatile_poll, steps_beside_poll, launch_beside_capture, graph_replays, triton_print)
