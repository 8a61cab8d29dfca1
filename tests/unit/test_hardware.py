"""PC samples and counts of a copy, by the real worker on a stand-in that is built with CUPTI's headers."""

from collections import Counter
from unittest import mock

import pytest
from driven import WHOLE

from argus.model.metrics import DROPPED_SAMPLES
from argus.runtime.worker import pc_samples
from argus.runtime.worker.pc_samples import pace

ALL = "--signals stalls,instructions,memory --region eager"


def test_a_copy_is_sampled_and_counted_without_nsight_compute(run, monkeypatch):
    monkeypatch.setenv("STANDIN_SAMPLING", "yes")
    ran = run(ALL)
    (counted,) = ran.runs("hardware")
    assert ran.status == 0 and ran.err.count(WHOLE) == 1 and counted["launches"] == [1, 2, 3], ran
    assert counted["isolated"] and counted["disturbance"]["outputs"] == "equal"
    assert ran.total("executed.instructions") == 3 * 2 * len("smsp__sass_inst_executed")
    assert ran.total("memory.global.ideal_sectors") == 3 * 2 * len("smsp__sass_sectors_mem_global_ideal")
    assert ran.total("pc.samples") == ran.total("pc.stall.long_scoreboard") > 0 == ran.total("pc.samples") % 100


@pytest.mark.parametrize(("options", "workers"), [("", 1), (",timeline --rerun", 2)])
def test_counters_go_on_in_the_worker_before_them_unless_the_program_runs_between(
    run, monkeypatch, tmp_path, options, workers
):
    monkeypatch.setenv("STANDIN_SAMPLING", "yes")
    monkeypatch.setenv("STANDIN_EXCLUSIVE", str(tmp_path / "gpu"))
    monkeypatch.setenv("STANDIN_CONTEXTS", str(contexts := tmp_path / "contexts"))
    ran = run(f"--region eager --signals stalls{options}")
    assert ran.status == 0 and ran.total("pc.samples") > 0, ran
    assert len(set(contexts.read_text().split())) - ran.err.count(WHOLE) == workers


def test_each_kernel_gets_its_samples(run, built, monkeypatch):
    monkeypatch.setenv("STANDIN_SAMPLING", "yes")
    ran = run("--verbose --signals stalls --region eager", "reloading", built / "other.cubin")
    assert ran.status == 0 and [each["tasks"] for each in ran.runs("hardware")] == [["stalls"]] * 2, ran
    assert "hardware on copies (12 of 12" in ran.err


def test_instructions_are_counted_though_no_stalls_are_asked_for(run, monkeypatch):
    monkeypatch.setenv("STANDIN_SAMPLING", "yes")
    ran = run("--signals instructions --region eager")
    assert ran.status == 0 and [each["tasks"] for each in ran.runs("hardware")] == [["instructions"]], ran
    assert ran.total("executed.instructions") > 0 and not ran.by_region("pc.samples")


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("how", "kept", "said"),
    [
        ("denied", ["instructions", "memory"], "no stalls: this user may not read the GPU's counters"),
        ("uncounted", ["stalls"], "no instructions, memory: cuptiSassMetricsGetProperties failed"),
        ("denied,uncounted", None, "no stalls, instructions, memory: this user may not read the GPU's counters"),
    ],
)
def test_what_cupti_refuses_costs_nothing_else(run, monkeypatch, how, kept, said):
    monkeypatch.setenv("STANDIN_SAMPLING", how)
    ran = run(ALL)
    (gap,) = (each for each in ran.report["findings"] if each["severity"] == "missing")
    assert ran.status == 3 and said in gap["message"]
    assert [each["tasks"] for each in ran.runs("hardware")] == ([kept] if kept else [])


def test_a_kernels_launches_are_sampled_alike_unless_that_would_overflow():
    exponent, replays = first = pace(50_000, {})
    earlier = {"sample_interval_cycles": 2**exponent, "sample_passes": replays}
    assert pace(5000, earlier) == pace(1_000_000, earlier) == first != pace(1_000_000, {})
    assert pace(1e9, earlier) == pace(1e9, {}) == (21, 1)


@pytest.mark.parametrize(
    ("needed_mib", "tried_mib", "dropped"), [(1, [16], 0), (17, [16, 128], 0), (200, [16, 128], 1)]
)
def test_samples_that_overflow_the_small_buffer_are_taken_again(monkeypatch, needed_mib, tried_mib, dropped):
    sizes_mib = []

    def read(*_):
        return [sizes_mib[-1]], Counter({DROPPED_SAMPLES: int(sizes_mib[-1] < needed_mib)})

    monkeypatch.setattr(pc_samples, "_start", lambda _call, _reasons, _pace, size, _: sizes_mib.append(size >> 20))
    monkeypatch.setattr(pc_samples, "_read", read)
    counted = pc_samples.sample(mock.MagicMock(), mock.MagicMock(run=lambda _: 1e5), {})
    assert (sizes_mib, counted.facts[DROPPED_SAMPLES]) == (tried_mib, dropped)
