"""Several ranks: matching collectives, aligning clocks and naming the straggler."""

import random
import statistics

import pytest
from scripted import ALL_REDUCE, Script, found, reported, values

STEPS = 6


def job(delays, *, on="host", transfer=200, jitter=0, name=ALL_REDUCE, groups=None, fields=lambda _: {"clock": "a"}):
    """In each step a rank prepares for 1 ms, computes for 2 ms and meets its group. `delays(step)` lengthen a part."""
    chance, ranks = random.Random(1), range(len(delays(0)))
    scripts, free = [Script(rank=rank, pid=rank, **fields(rank)) for rank in ranks], [0 for _ in ranks]
    for step in range(STEPS):
        prepared = [free[r] + 1000 + delays(step)[r] * (on != "gpu") for r in ranks]
        arrived = [prepared[r] + 2005 + delays(step)[r] * (on == "gpu") + chance.randint(0, jitter) for r in ranks]
        for r, script in enumerate(scripts):
            group = next(group for group in groups or [ranks] if r in group)
            left = max(arrived[each] for each in group) + transfer + chance.randint(0, jitter)
            script.range("step", free[r], left + 5)
            script.range("step/prepare", free[r], prepared[r])
            if on == "cpu":
                script.call("collective", "step/reduce", arrived[r], left, name="all_reduce")
            else:
                script.launch("gemm", "step/compute", prepared[r], prepared[r] + 5, arrived[r])
                script.launch(name, "step/reduce", prepared[r] + 10, arrived[r], left)
                script.call("sync", "step", prepared[r] + 20, left + 5)
            free[r] = left + 5
    return scripts


def by_rank(report, signal, field="value"):
    ranks = {run.id: run.rank for run in report.runs}
    return values(report, signal, field, by=lambda m: ranks[m.run])


@pytest.mark.parametrize(
    ("on", "region", "kernel"),
    [("host", "step/prepare", None), ("cpu", "step/prepare", None), ("gpu", "step/compute", "gemm")],
)
def test_the_straggler_is_named_with_its_region(on, region, kernel):
    report = reported(*job(lambda _: (0, 0, 50_000, 0), on=on))
    (finding,) = found(report, "straggler")
    assert (finding.region, finding.kernel, finding.run) == (region, kernel, "t3") and not report.partial
    assert "rank 2 " in finding.message and "by 50.00 ms" in finding.message and region in finding.message
    assert by_rank(report, "comm.wait_time") == dict.fromkeys((0, 1, 3), STEPS * 50_000)
    assert by_rank(report, "comm.late_time") == {2: STEPS * 50_000}
    assert {path.removesuffix(f"/{ALL_REDUCE}") for path in values(report, "comm.wait_time")} == {"step/reduce"}


@pytest.mark.parametrize("on", ["host", "cpu"])
@pytest.mark.parametrize(
    "delays",
    [
        lambda _: (0, 0),
        lambda n: (0, 900_000 * (n == 0)),
        lambda n: (0, 50_000 * (n == 3)),
        lambda n: (9000 * (n % 2), 9000 * (1 - n % 2)),
    ],
    ids=["even", "late start", "one hiccup", "in turns"],
)
def test_even_ranks_have_no_straggler(delays, on):
    assert not found(reported(*job(delays, on=on, jitter=10)), "straggler")


@pytest.mark.parametrize("delays", [(0, 30), (40, 0, 10), (5, 5, 0, 90), (70, 70, 1, 20, 3)])
def test_waiting_is_for_the_last_and_lateness_is_behind_the_median(delays):
    report = reported(*job(lambda _: delays))
    late = {r: own - statistics.median(delays[:r] + delays[r + 1 :]) for r, own in enumerate(delays)}
    waits = {r: max(delays) - own for r, own in enumerate(delays)}
    for signal, expected in (("comm.late_time", late), ("comm.wait_time", waits)):
        assert by_rank(report, signal) == {r: STEPS * time for r, time in expected.items() if time > 0}


def test_ranks_that_take_turns_on_one_gpu():
    noisy = {"transfer": 8000, "jitter": 4000}
    assert not found(reported(*job(lambda _: (0, 2000), **noisy)), "straggler")
    (finding,) = found(reported(*job(lambda _: (0, 50_000), **noisy)), "straggler")
    assert finding.run == "t2" and finding.region == "step/prepare"


def test_clocks_are_aligned_by_the_ends_of_collectives():
    report = reported(*job(lambda _: (0, 50_000), jitter=20, fields=lambda rank: {"shift": rank * -7_000_000}))
    run = report.runs[1]
    assert abs(run.clock_offset_ns - 7_000_000_000) <= run.clock_uncertainty_ns < 250_000
    low, high = (by_rank(report, "comm.wait_time", field)[0] for field in ("low", "high"))
    assert STEPS * 49_000 < low < STEPS * 50_000 < high < STEPS * 51_000
    assert found(report, "straggler")[0].run == "t2"


@pytest.mark.parametrize("fields", [lambda _: {"clock": "a"}, lambda rank: {"shift": rank * 1e6}])
@pytest.mark.parametrize("how", [{"groups": [(0, 1), (2, 3)]}, {"name": "ncclDevKernel_SendRecv"}, {}])
def test_what_cannot_be_matched_is_refused(how, fields):
    scripts = job(lambda _: (0, 50_000, 0, 0), fields=fields, **how)
    if not how:
        scripts[0].launch(ALL_REDUCE, "", 900_000, 900_005, 900_100)
    report = reported(*scripts)
    assert found(report, "collectives_unmatched") and not found(report, "straggler")
    assert not values(report, "comm.wait_time") and values(report, "comm.exposed_time")


def test_bounded_recordings_are_trimmed_to_what_all_have():
    scripts = job(lambda _: (0, 50_000), fields=lambda _: {"clock": "a", "bounded": True})
    del scripts[0].activities[:2], scripts[1].activities[-2:]
    assert by_rank(reported(*scripts), "comm.wait_time") == {0: (STEPS - 2) * 50_000}


def test_one_process_with_two_devices():
    script = Script()
    for at in range(0, 50_000, 10_000):
        for device, length in enumerate((1000, 9000)):
            script.launch("gemm", "work", at + 5 * device, at + 20, at + length, device=device)
            script.launch(ALL_REDUCE, "reduce", at + 10 + 5 * device, at + length, at + 9500, device=device)
    (finding,) = found(reported(script), "straggler")
    assert "device 1" in finding.message and finding.kernel == "gemm"


def test_a_rank_that_argus_paused_is_no_straggler():
    first = job(lambda _: (0, 50_000))[1]
    pauses = [((r["start_ns"] - first.ranges[0]["start_ns"]) / 1000,) for r in first.ranges if "/" in r["region"]]
    pauses = [(start + 500, start + 50_500) for (start,) in pauses]
    report = reported(*job(lambda _: (0, 50_000), fields=lambda rank: {"clock": "a", "pauses": pauses * rank}))
    assert not found(report, "straggler") and not values(report, "comm.wait_time") and found(report, "paused")
    assert by_rank(report, "comm.time", "low").get(0, 0) <= STEPS * 200 < by_rank(report, "comm.time")[0]
    assert by_rank(report, "host.time", "low").get(0, 0) <= by_rank(report, "host.time")[1]


def test_successive_files_of_one_rank_are_not_matched_with_each_other():
    files = [job(lambda _: (0,), fields=lambda _, n=n: {"source": f"{n}.json", "shift": n * 1e6})[0] for n in range(2)]
    report = reported(*files)
    assert not report.findings and not values(report, "comm.wait_time", "high")
