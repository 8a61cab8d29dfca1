"""The rules of advice, on made-up evidence whose answers are known."""

import shlex
from dataclasses import replace

import numpy as np
import pytest
from scripted import ALL_REDUCE, Script, reported

from argus.analysis.advice.command import rerun
from argus.analysis.advice.evidence import KernelFacts, Saving, Waited
from argus.analysis.advice.kernels import candidates
from argus.analysis.advice.limits import TENSOR, limits
from argus.analysis.advice.tensor import idle_tensor_cores
from argus.analysis.advice.waves import unused_share
from argus.capture.instructions import Listed
from argus.capture.manifest import Manifest
from argus.cli.main import _parser
from argus.evidence.ranges import Range
from argus.isa.instruction import NO_SCOREBOARD, READ_SCOREBOARD, WAIT_MASK, WRITE_SCOREBOARD, Instruction
from argus.model.findings import Advice, Finding
from argus.model.launches import Shape
from argus.model.regions import Owner
from argus.model.request import Bounds, Request
from argus.model.sources import Mark
from argus.reports.text import layout

SMS, CYCLES = 132, 175_000  # of 100 us
WGMMA = "HGMMA.64x256x16.F32.BF16"
_COUNTERS = {
    "executed": "executed.instructions",
    "sectors": "memory.global.sectors",
    "ideal": "memory.global.ideal_sectors",
    "passes": "memory.shared.wavefronts",
    "ideal_passes": "memory.shared.ideal_wavefronts",
}


def op(opcode, region, sets=NO_SCOREBOARD, waits=None, role="all", executed=1000, **counts):
    word = WAIT_MASK.put(WRITE_SCOREBOARD.put(READ_SCOREBOARD.mask, sets), 0 if waits is None else 1 << waits)
    return opcode, region, word, role, counts | {"executed": executed}


def kernel(*code, ctas=SMS, **fields):
    """Straight code, an instruction to a line."""
    listing = [
        Listed(
            Instruction(n, word, "", opcode, "R0"),
            Owner((region,), "line table", f"k.cu:{n + 1}"),
            (region,),
            (n - 1,) if n else (),
            roles=(role,),
        )
        for n, (opcode, region, word, role, _) in enumerate(code)
    ]
    names = {*_COUNTERS, "long_scoreboard", *(name for *_, counts in code for name in counts)}
    columns = {
        _COUNTERS.get(name, f"pc.stall.{name}"): np.array([*(int(each[-1].get(name, 0)) for each in code), 0])
        for name in names
    }
    columns["pc.samples"] = sum(values for name, values in columns.items() if name.startswith("pc."))
    known = {"gpu": "NVIDIA H100 80GB HBM3", "sms": SMS, "ctas_per_sm": 1, "clock_hz": 1.75e9, "reached_bytes": 1 << 30}
    return KernelFacts(listing, 100_000, Shape((ctas, 1, 1), (256, 1, 1)), columns, **known | fields)


def causes(evidence):
    found = candidates(evidence)
    assert all(
        0 < candidate.share <= 1 and bool(candidate.needs) == (candidate.confidence == "undecided")
        for candidate in found
    )
    return [candidate.cause for candidate in found]


def loading(sectors=1e6, ideal=None, load="LDG.E", **fields):
    return kernel(
        op(load, "load", sets=0, sectors=sectors, ideal=ideal or sectors, selected=200),
        op("FADD", "use", waits=0, long_scoreboard=8000, selected=1800),
        **fields,
    )


def products(busy, **more):
    return op(WGMMA, "mma", executed=busy * SMS * CYCLES / 32, selected=100, **more)


def test_tensor_cores_are_judged_by_their_own_gpus_peak():
    def busy(opcode, **gpu):
        return limits(kernel(op(opcode, "mma", executed=SMS * CYCLES / 20, selected=100), **gpu)).busy[TENSOR]

    fp32 = "HMMA.16816.F32"
    assert busy(fp32, sm=80, gpu="NVIDIA A100-SXM4-80GB").value == pytest.approx(0.1)
    assert busy(fp32, sm=89, gpu="NVIDIA L40S").value == pytest.approx(0.2)
    assert busy(fp32, sm=89, gpu="NVIDIA GeForce RTX 4090").value == pytest.approx(0.4)
    assert busy("HMMA.16816.F16", sm=89, gpu="NVIDIA GeForce RTX 4090").value == pytest.approx(0.2)
    unknown = busy("UTCHMMA", sm=100, gpu="NVIDIA B200")
    assert (unknown.low, unknown.high) == (0, 1)


def saves(target, removed, share):
    return Saving(target, np.array(removed, bool), share * 100_000, Range(share, share - 0.01, share + 0.01))


def test_a_cause_saves_no_more_than_deleting_its_work_did():
    (estimated,) = candidates(loading())
    (measured,) = candidates(loading(savings=[saves("load", [1, 0], 0.3)]))
    assert estimated.share > 0.7 and (measured.cause, measured.share) == ("load_latency", pytest.approx(0.31))
    assert measured.message.endswith(
        '"load" the kernel takes 30.00 us less: 30.0% (29.0% to 31.0%), measured on a copy.'
    )


def test_a_cause_states_what_the_model_of_its_fix_saved():
    savings = [saves("fix:prefetched", [1, 0], 0.6), saves("load", [1, 0], 0.9), saves("fix:cached", [1, 0], 0.8)]
    (found,) = candidates(loading(savings=savings))
    assert (found.cause, found.share, found.what_if, found.confidence) == (
        "load_latency",
        0.6,
        "fix:prefetched",
        "sure",
    )
    assert "no wait for them the kernel takes 60.00 us less: 60.0% (59.0% to 61.0%), measured" in found.message


def test_a_cause_whose_fix_gains_nothing_is_dropped_and_its_work_may_still_be_costly():
    (found,) = candidates(loading(savings=[saves("fix:prefetched", [1, 0], 0.02), saves("load", [1, 0], 0.9)]))
    assert found.cause == "costly_work"


def test_a_fix_of_other_instructions_leaves_a_cause_as_it_was():
    assert candidates(loading(savings=[saves("fix:prefetched@use", [0, 1], 0.02)])) == candidates(loading())


@pytest.mark.parametrize(("cause", "fix"), [("uncoalesced_access", "coalesced"), ("bank_conflicts", "conflict-free")])
def test_a_fix_shows_its_cause_only_where_there_are_no_counters_to_deny_it(cause, fix):
    counted = kernel(op("LDG", "load", selected=10), savings=[saves(f"fix:{fix}", [1], 0.5)])
    (found,) = candidates(replace(counted, columns={}))
    assert (found.cause, found.region, found.share) == (cause, "load", 0.5) and not candidates(counted)
    assert not candidates(replace(counted, columns={}, savings=[saves(f"fix:{fix}", [1], 0.01)]))


def test_a_measured_fix_counts_though_another_unit_seems_to_be_near_its_limit():
    code = op(
        "LDS", "read", executed=3 * SMS * CYCLES, passes=SMS * CYCLES / 2, ideal_passes=SMS * CYCLES / 20, selected=500
    )
    assert not candidates(kernel(code))
    (found,) = candidates(kernel(code, savings=[saves("fix:conflict-free", [1], 0.2)]))
    assert (found.cause, found.share) == ("bank_conflicts", 0.2)


def test_whole_waves_speak_for_a_thin_last_wave_only():
    def found(ctas, share):
        code = op("FADD", "work", selected=10)
        return [
            each.share
            for each in candidates(
                kernel(code, ctas=ctas, reached_bytes=1, savings=[saves("fix:whole-waves", [0], share)])
            )
        ]

    assert found(SMS + 1, 0.3) == [0.3] and found(SMS + 1, 0.01) == [] and found(SMS // 2, 0.01) == [0.5]


@pytest.mark.parametrize(("saved", "is_stated"), [(0.7, True), (0.01, False)])
def test_warps_that_are_always_late_stay_a_finding_though_the_barrier_costs_nothing(saved, is_stated):
    code = op("FFMA", "refine", executed=100, selected=200), op("BAR.SYNC", "read", barrier=1000), op("LDS", "read")
    (found,) = candidates(kernel(*code, reached_bytes=1, savings=[saves("fix:no-barrier-wait", [0, 1, 0], saved)]))
    assert found.cause == "barrier_imbalance" and found.share > 0.5 and (found.share == saved) == is_stated
    assert ("gains only 1.0%" in found.message) != is_stated


def test_a_cause_whose_what_if_gains_nothing_is_dropped():
    assert causes(loading(savings=[saves("load", [1, 0], 0.0)])) == []


def test_the_what_if_of_other_work_leaves_a_cause_as_it_was():
    assert candidates(loading(savings=[saves("use", [0, 1], 0.02)])) == candidates(loading())


def test_a_large_saving_needs_no_known_cause():
    cause, costly = candidates(loading(savings=[saves("use", [0, 1], 0.4)]))
    assert cause.cause == "load_latency"
    assert (costly.cause, costly.region, costly.source, costly.share) == ("costly_work", "use", "k.cu:2", 0.4)


def test_a_saving_in_several_regions_is_the_kernels():
    code = op("FADD", "one", selected=10), op("FMUL", "other", selected=10)
    (costly,) = candidates(kernel(*code, savings=[saves("one+other", [1, 1], 0.4)]))
    assert (costly.region, costly.source, costly.also) == ("", None, ("one", "other"))


@pytest.mark.parametrize(("alone", "found"), [(0.02, ["one+other"]), (0.19, ["one", "other"])])
def test_a_pair_is_a_finding_if_its_parts_hide_each_other(alone, found):
    code = op("FADD", "one", selected=10), op("FMUL", "other", selected=10)
    savings = [saves("one", [1, 0], alone), saves("other", [0, 1], alone), saves("one+other", [1, 1], 0.4)]
    costly = candidates(kernel(*code, savings=savings))
    assert [each.what_if for each in costly] == found
    assert ("Alone they save 2.0% and 2.0%" in costly[0].message) == (len(found) == 1)


def test_latency_is_charged_to_the_load_and_not_to_its_use():
    (candidate,) = candidates(loading())
    assert (candidate.cause, candidate.region, candidate.source, candidate.confidence) == (
        "load_latency",
        "load",
        "k.cu:1",
        "sure",
    )
    assert 0.8 < candidate.share < 0.83


def test_a_kernel_at_the_memory_roofline_is_not_latency_bound():
    assert causes(loading(sectors=8e6)) == []
    assert causes(loading(dram_share=Range(0.9, 0.8, 0.9))) == []


def test_traffic_that_caches_may_have_served_leaves_it_undecided():
    (candidate,) = candidates(loading(sectors=8e6, reached_bytes=1 << 20))
    assert (candidate.confidence, candidate.needs) == ("undecided", ("throughput",))
    (candidate,) = candidates(loading(sectors=8e6, dram_share=Range(0.5, 0.4, 0.5)))
    assert candidate.confidence == "sure" and candidate.share == pytest.approx(0.6), "DRAM's own time can't be saved"


def test_an_unknown_gpu_is_never_sure():
    assert candidates(loading(gpu="NVIDIA X1"))[0].confidence == "undecided"


def test_uncoalesced_loads_are_not_called_latency():
    (candidate,) = candidates(loading(sectors=4e6, ideal=5e5))
    assert (candidate.cause, candidate.region, candidate.confidence) == ("uncoalesced_access", "load", "sure")
    assert "loads touch 8.0 times" in candidate.message


def test_a_little_excess_does_not_hide_latency():
    assert causes(loading(sectors=1.05e6, ideal=1e6)) == ["load_latency"]


def test_uncoalesced_stores_that_nobody_waits_for_are_negligible():
    assert causes(kernel(op("FFMA", "work", wait=9900), op("STG.E", "store", sectors=8e3, ideal=1e3, wait=100))) == []


def test_waits_for_local_memory_are_spills():
    (candidate,) = candidates(loading(sectors=0, load="LDL", has_spills=True))
    assert (candidate.cause, candidate.confidence) == ("spills", "sure") and "spilled" in candidate.message
    assert "stack array" in candidates(loading(sectors=0, load="LDL"))[0].message
    assert causes(kernel(op("STL", "setup", wait=50), op("FFMA", "work", wait=9950), has_spills=True)) == []


def test_bank_conflicts_explain_the_loads_that_queue_behind_them():
    conflicting = op("LDS", "read", passes=0.6 * SMS * CYCLES, ideal_passes=0.6 * SMS * CYCLES / 32, mio_throttle=1000)
    loads = op("LDG.E", "load", sets=0, sectors=1e6, ideal=1e6), op("STS", "load", waits=0, long_scoreboard=3000)
    (first, *_) = candidates(kernel(*loads, conflicting))
    assert (first.cause, first.region) == ("bank_conflicts", "read") and "32.0 times" in first.message
    assert causes(kernel(op("LDS", "read", passes=32e3, ideal_passes=1e3, wait=1000))) == []


def pipeline(busy, producer_waits):
    return kernel(
        op("SYNCS.PHASECHK.TRANS64", "wait_empty", sets=1, role="producer"),
        op("BRA", "wait_empty", waits=1, role="producer", long_scoreboard=producer_waits),
        op("UTMALDG.2D", "load", role="producer", wait=1000 - producer_waits),
        op("SYNCS.PHASECHK.TRANS64", "wait_full", sets=0, role="consumer"),
        op("BRA", "wait_full", waits=0, role="consumer", long_scoreboard=5000),
        products(busy, role="consumer", wait=2900),
        op("BAR.SYNC", "(unmarked)", role="(idle)", barrier=3000),
        reached_bytes=1 << 24,
    )


def test_a_starved_consumer_is_told_why():
    (shallow,), (slow,) = candidates(pipeline(0.35, 950)), candidates(pipeline(0.35, 50))
    assert (shallow.cause, shallow.region, slow.cause) == ("starved_consumer", "wait_full", "starved_consumer")
    assert "more stages" in shallow.suggestion and '"load"' in slow.suggestion


def test_a_tensor_bound_gemm_is_not_starved_however_long_it_waits():
    assert causes(pipeline(0.8, 950)) == []


def test_idle_tensor_cores_name_what_runs_instead():
    (candidate,) = candidates(kernel(products(0.4), op("MUFU.EX2", "softmax", wait=5000)))
    assert (candidate.cause, candidate.region) == ("idle_tensor_cores", "softmax") and 0.6 <= candidate.share < 0.65


def test_tensor_cores_that_wait_for_loads_are_not_told_to_overlap_other_work():
    loop = op("LDG.E", "loop", sets=0), op("STS", "loop", waits=0, long_scoreboard=8000), op("IMAD", "loop", wait=1000)
    starved = kernel(*loop, products(0.15))
    (candidate,) = idle_tensor_cores(starved, limits(starved))
    assert "waiting for data here" in candidate.message and "num_stages" in candidate.suggestion


def test_scalar_products_are_a_fault_only_of_a_dot():
    scalar = kernel(op("FFMA", "dot", executed=3 * SMS * CYCLES, selected=5000))
    assert causes(scalar) == [] and causes(replace(scalar, has_dot=True)) == ["idle_tensor_cores"]


def test_a_barrier_blames_the_work_of_the_few():
    (candidate,) = candidates(
        kernel(op("FFMA", "serial", executed=125, wait=1000), op("BAR.SYNC", "sync", barrier=7000))
    )
    assert (candidate.cause, candidate.region, candidate.confidence) == ("barrier_imbalance", "serial", "sure")


def test_warps_that_loads_bring_late_to_a_barrier_are_not_imbalanced():
    loads = op("LDG.E", "load", sets=0, sectors=1e6, ideal=1e6), op("STS", "load", waits=0, long_scoreboard=4000)
    (candidate,) = candidates(kernel(*loads, op("BAR.SYNC", "sync", barrier=5000)))
    assert candidate.cause == "load_latency" and candidate.share > 0.99, "the barrier's wait would go with it"


@pytest.mark.parametrize(("ctas", "share"), [(33, 0.75), (133, 131 / 264), (132, None), (264, None), (1321, None)])
def test_tail_waves(ctas, share):
    found = candidates(kernel(op("FFMA", "work", wait=5000), ctas=ctas))
    assert [(candidate.cause, candidate.share) for candidate in found] == (
        [("tail_waves", pytest.approx(share))] if share else []
    )


def test_measured_lives_overrule_the_grid():
    work = op("FFMA", "work", wait=5000)
    assert causes(kernel(work, ctas=133, unused=0.05)) == []
    assert "unequal" in candidates(kernel(work, unused=0.7))[0].message
    assert unused_share(np.array([0, 0, 1, 2, 3]), np.array([20, 20, 10, 10, 10]), 4, 2) == pytest.approx(3 / 8)
    assert unused_share(np.arange(9) % 4, np.full(9, 10), 4, 2) == pytest.approx(7 / 16)
    assert unused_share(np.arange(16) % 4, np.full(16, 10), 4, 2) == 0


def test_short_kernels_and_few_samples_give_nothing():
    assert causes(replace(loading(sectors=10), duration_ns=3000)) == []
    assert causes(kernel(op("LDG.E", "load", sets=0), op("FADD", "use", waits=0, long_scoreboard=20))) == []


def test_probes_alone_ask_for_counters():
    waited = {"scoreboard": Waited(Range(0.6, 0.4, 0.7), "use", "load")}
    (candidate,) = candidates(replace(loading(), columns={}, waited=waited))
    assert (candidate.region, candidate.confidence, candidate.share) == (
        "load",
        "undecided",
        0.7,
    ) and "memory" in candidate.needs


def advice_of(*scripts, **asked):
    report = reported(*scripts, signals="timeline", **asked)
    assert not report.partial
    return [finding for finding in report.findings if finding.advice]


def launches(period, length, count=300):
    script = Script()
    for n in range(count):
        script.launch("small", "step/mlp", n * period, n * period + 4, n * period + 4 + length)
    script.range("step/mlp", 0, count * period)
    return script


def test_a_gpu_that_waits_for_launches():
    (finding,) = advice_of(launches(20, 2))
    assert (finding.kind, finding.region, finding.advice.confidence) == ("launch_bound", "step/mlp", "sure")
    assert finding.advice.saving_ns == 299 * 18_000 and finding.advice.evidence


def test_a_long_start_up_hides_no_cause_and_dilutes_no_saving():
    script = launches(20, 2)
    script.launch("fill", "", -5e6, -5e6 + 4, -5e6 + 6)
    (finding,) = advice_of(script)
    assert (finding.kind, finding.advice.step_saving_ns) == ("launch_bound", 17_000)  # 1 us is the recording's
    assert finding.advice.step_share == 17 / 19
    assert finding.advice.saving_share < 0.002


def test_long_kernels_slow_hosts_and_graphs_are_not_launch_bound():
    graph = Script()
    call = graph.call("graph", "step", 0, 3000)
    for n in range(300):
        graph.work("small", "step", 10 * n, 10 * n + 2, call)
    assert not advice_of(launches(100, 99)) and not advice_of(launches(5000, 2)) and not advice_of(graph)


@pytest.mark.parametrize("is_hidden", [False, True])
def test_communication_counts_where_nothing_hides_it(is_hidden):
    script = Script()
    for at in range(0, 10_000, 1000):
        script.launch("gemm", "compute", at, at + 4, at + (1000 if is_hidden else 600))
        script.launch(ALL_REDUCE, "exchange", at + 10, at + 600, at + 1000, stream=8)
    found = [(f.kind, f.region, f.advice.saving_ns, f.advice.confidence) for f in advice_of(script)]
    assert found == ([] if is_hidden else [("exposed_communication", "exchange", 4e6, "undecided")])


def test_the_deciding_line_is_the_captures_own_command():
    request = Request(marks=(Mark("a b", "/x y/k.cu", 3, 9),), bounds=Bounds(True, 10.0, 20, "step"))
    manifest = Manifest(command=("python", "my file.py", "--x=$HOME"), request=request)
    words = shlex.split(rerun(manifest, ["stalls", "throughput"], "k<int[2]>"))
    arguments = _parser().parse_args(words[1:-4])
    assert words[-4:] == ["--", *manifest.command] and arguments.kernel == ["k<int[[]2]>"]
    assert (arguments.mark, arguments.duration, arguments.stop_after) == (["a b=/x y/k.cu:3-9"], 10, (20, "step"))
    assert rerun(Manifest(), ["stalls"]) is None


def test_the_full_text_begins_with_all_the_advice():
    advice = Advice("spills", "k.cu:1", 2000, 0.2, "undecided", (), "Do this.", "argus run -- x", needs=("stalls",))
    findings = [Finding("spills", "advice", f"[bold]number {n}", advice=advice) for n in range(5)]
    text = layout([], [*findings, Finding("other", "note", "a note")])
    assert text.startswith("1. [bold]number 0\n   Saves at most 2.00 us over all launches, 20%")
    assert "To decide: argus run -- x" in text
    assert "5. [bold]number 4" in text and text.endswith("note: a note\n")


def exchanges(regions, stream=8, **fields):
    """Ten steps, in which each region's collective runs alone for so many microseconds."""
    script = Script(**fields)
    for at in range(0, 10_000, 1000):
        script.launch("gemm", "compute", at, at + 4, now := at + 400)
        for region, length in regions.items():
            script.launch(ALL_REDUCE, region, at + 10, now, now := now + length, stream=stream)
        script.launch("gemm", "compute", at + 20, now, at + 1000)
    return script


@pytest.mark.parametrize(
    ("regions", "region", "saving_us"),
    [
        ({"step/forward": 200, "step/backward": 150, "step/update": 100}, "step/forward", 2000),
        ({f"step/layer{n}": 50 for n in range(8)} | {"log": 20}, "step", 4000),
        ({f"layer{n}": 50 for n in range(8)}, None, 4000),
    ],
)
def test_a_region_is_given_only_its_own_exposed_communication(regions, region, saving_us):
    (finding,) = advice_of(exchanges(regions))
    assert (finding.region, finding.advice.saving_ns) == (region, saving_us * 1000)
    assert f"for {saving_us / 1000:.2f} ms" in finding.message
    assert finding.advice.step_share == pytest.approx(saving_us / 10_000, rel=0.005)  # less the recording
    assert ("Other regions have" in finding.message) == bool(region)


def test_a_region_is_given_only_its_own_gaps():
    script = Script()
    for n in range(300):
        script.launch("small", "early" if n <= 200 else "late", 20 * n, 20 * n + 4, 20 * n + 6)
    script.range("early", 0, 4006)
    script.range("late", 4006, 6000)
    (finding,) = advice_of(script)
    assert (finding.region, finding.advice.saving_ns) == ("early", 200 * 18_000)


def test_findings_are_of_what_the_scope_selects():
    def found(scope):
        ranks = exchanges({"first": 500}, dropped=3), exchanges({"second": 300}, stream=9, rank=1, shift=10**6)
        report = reported(*ranks, signals="timeline", scope=scope)
        return [f.region for f in report.findings if f.advice], any("rank 0" in f.message for f in report.findings)

    assert found("rank") == found("rank=0") == (["first"], True)
    assert found("rank=1") == (["second"], False)
    assert (found("stream=9")[0], found("stream=7")[0]) == (["second"], [])
    beside = launches(20, 2)
    beside.launch("long", "step/mlp", 0, 4, 5, stream=8)
    assert advice_of(beside, scope="stream=7") and not advice_of(beside, scope="stream=8")


def test_no_estimate_of_a_unit_passes_its_limit():
    overworked = kernel(op("LDG.E", "load", sectors=1e8, ideal=1e8, passes=1e9, selected=200), products(1.3))
    busy = limits(overworked).busy
    assert all(0 <= each.low <= each.value <= each.high <= 1 for each in busy.values())
    assert busy["DRAM"].value == busy["the tensor cores"].value == 1
