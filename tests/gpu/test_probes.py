import os
import subprocess
import sys

import launches
import numpy as np
import planted
import pytest
import torch
from harness import Held
from launches import output_of

from argus.variants import resources, windows

BOTH = pytest.mark.parametrize("uniform", [False, True], ids=["vector", "uniform"])


def mean_cycles(probed):
    probed.run()
    probed.run()
    return dict(zip(probed.patch.columns, probed.records().cycles.mean(axis=0), strict=True))


@pytest.mark.parametrize("name", [*launches.EXAMPLES, *launches.HARD])
def test_probed_outputs_are_bit_identical(name):
    held = launches.hold(name)
    clean = output_of(held, held.run_clean)
    assert not torch.equal(clean, output_of(held, lambda: None))
    costs = np.random.default_rng(0).random((held.kernel.flow.body_end, 3)) * 40
    costs *= np.array(windows.frequencies(held.kernel))[: len(costs), None]
    for chosen in (held.windows, windows.cheapest(held.kernel, "abc", costs)):
        for uniform in (False, True):
            room = len(resources.free_uniform(held.kernel)) - 3
            probed = held.probed(chosen, timed=chosen.names[:room], uniform=uniform)
            assert torch.equal(output_of(held, probed.run), clean)
            records = probed.records()
            assert len(records.cta) == held.shape.warps
            lifetimes = records.cycles.sum(axis=1)
            assert lifetimes.min() > 50 and lifetimes.max() < 10_000_000


@BOTH
def test_planted_cycles_are_found_in_their_regions(uniform):
    out = torch.empty(128 * 8, device="cuda")
    probed = Held(lambda: planted.planted[(8,)](out, 40_000, 10_000, num_warps=4)).probed(uniform=uniform)
    probed.run()
    probed.run()
    records = probed.records()
    cycles = dict(zip(probed.patch.columns, records.cycles.T.astype(int), strict=True))
    first = records.warp == 0
    assert cycles["uneven"][first] == pytest.approx(40_000, rel=0.02)
    assert cycles["barrier"][~first] == pytest.approx(40_000, rel=0.02)
    assert cycles["even"] == pytest.approx(10_000, rel=0.02)
    assert cycles["uneven"][~first].max() < 500 and cycles["barrier"][first].max() < 500


def test_the_four_uniform_registers_that_ptxas_never_uses_are_enough(monkeypatch):
    monkeypatch.setattr(resources, "free_uniform", lambda _: [0, 1, 2, 3])
    out = torch.empty(128 * 8, device="cuda")
    held = Held(lambda: planted.planted[(8,)](out, 40_000, 10_000, num_warps=4))
    cycles = mean_cycles(held.probed(timed=["even"], uniform=True))
    assert cycles == pytest.approx({"even": 10_000, "(rest)": 40_000}, rel=0.02)
    held = launches.hold("attention")
    assert torch.equal(output_of(held, held.probed(timed=["qk"], uniform=True).run), output_of(held, held.run_clean))


def test_vector_and_uniform_probes_agree():
    held = launches.hold("attention")
    vector, uniform = (mean_cycles(held.probed(uniform=uniform)) for uniform in (False, True))
    for region in vector:
        assert uniform[region] / sum(uniform.values()) == pytest.approx(vector[region] / sum(vector.values()), abs=0.03)


@BOTH
def test_lanes_that_exit_early_do_not_cut_the_warp_short(uniform):
    cycles = mean_cycles(launches.hold("some_lanes_exit").probed(uniform=uniform))
    assert cycles["work"] > 2000 * 4  # dependent FMAs
    assert sum(cycles.values()) - cycles["work"] < 500


def test_compute_sanitizer_is_clean_on_the_probed_examples(sanitizer):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    # cuda-bindings asks the driver for entry points that it may not have, which counts as an API error.
    command = [sanitizer, "--report-api-errors", "no", "--error-exitcode", "9", sys.executable, launches.__file__]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ERROR SUMMARY: 0 errors" in done.stdout
    wrote = [line.split() for line in done.stdout.splitlines() if " wrote " in line]
    assert len(wrote) == 4 * len(launches.EXAMPLES) and all(words[2] == words[4] for words in wrote)
