"""The study's steps, on made-up times."""

import functools
import math
import os
import subprocess
import sys
from random import Random

import msgspec
import pytest
import torch
from programs import ROOT

import argus
from argus.model.errors import InputError
from argus.toolchain.cuda import Gpu
from argus.tuning.search.history import PARENTS
from argus.tuning.search.loop import START
from argus.tuning.search.results import Candidate, Evidence, Result, SearchStep, Timing, Window
from argus.tuning.search.search import Search
from studies.kernel_search import arms, binaries, clock, configurations, record, replay, report, retime, table, what_ifs
from studies.kernel_search.check import Checked
from studies.kernel_search.configurations import BUDGET, BY_NAME, choices_at, point_of, task_of
from studies.kernel_search.kernels import gemm
from studies.kernel_search.table import Entry

pytestmark = pytest.mark.slow

NAMES = "flux-512px/1x1536", "flux-1024px/1x4608"
GEMM = "vit-b16/out/6304"
EVIDENCE = Evidence("k", (Window("load", 1.0, 10, loads=2),))


def made_up(name):
    random, points = Random(name), task_of(BY_NAME[name]).parameters.points()
    return {
        point: Entry(name, point, "ok", random.uniform(9e4, 2e5), EVIDENCE, 1, 2, 0.5)
        if random.random() < 0.9
        else Entry(name, point, "failed")
        for point in points
    }


class Watched(dict):
    def __init__(self, entries):
        super().__init__(entries)
        self.seen = []

    def __getitem__(self, point):
        self.seen.append(point)
        return super().__getitem__(point)


@pytest.mark.parametrize("arm", replay.ARMS)
def test_an_arm_sees_the_starts_and_its_budget_and_no_more(arm):
    task, entries, other = task_of(BY_NAME[NAMES[0]]), Watched(made_up(NAMES[0])), Evidence("other")
    steps = arms.run(arm, task, entries, [other], 12, seed=3)
    assert len(set(entries.seen)) == len(steps) == len(task.starts) + 12
    assert len(entries.seen) - len(steps) == (arm not in ("timing", "tpe"))  # for the best start's profile
    assert [step.candidate.choices for step in steps if step.why == START] == task.starts
    expected = {"guided": {EVIDENCE}, "what_ifs": {EVIDENCE}, "shuffled": {other}}.get(arm, set())
    assert {step.result.evidence for step in steps} - {None} == expected
    assert arms.run(arm, task, entries, [other], 6, seed=3) == steps[:-6]


def timing(speedup, spread=0.002):
    return Timing(1e5 / speedup, 1e5, speedup, speedup - spread, speedup + spread, 21)


def test_the_figures_are_of_fresh_times_and_of_the_better_blind_arm():
    def arm(rate, *winners):
        return table.Arm([rate * min(n, BUDGET) for n in range(3 * BUDGET)], [(each,) for each in winners], 5, 9)

    found = {
        "guided": arm(0.01, 1, 1, 2),
        "timing": arm(0.004, 0, 0, 0),
        "tpe": arm(0.003, 0, 0, 2),
        "shuffled": arm(0, 3, 3, 3),
    }
    replayed = dict.fromkeys(NAMES, table.Replayed([(0,)], (2,), 1.3, found))
    winners = [((0,), timing(1)), ((1,), timing(1.01)), ((2,), timing(1.331)), ((3,), "wrong: output 0")]
    retimed = {
        name: retime.Retimed("made up", (0,), timing(1, noise), timing(1.2), winners)
        for name, noise in zip(NAMES, (0.002, 0.02), strict=True)
    }
    result = report.figures(replayed, retimed, [])
    assert (result["improved"], result["blind_arm"], result["rejected_winners"]) == (1, "tpe", 2)
    assert result["blind_gain"] == pytest.approx(0.1) and result["gains"]["shuffled"] == 0
    assert result["guided_gain"] == pytest.approx(1.1 * 1.01 ** (2 / 3) - 1)
    assert result["evaluations_to_match_blind"] == math.ceil(BUDGET * 0.4)
    assert result["seconds_to_match_blind"] is result["blind_seconds"] is None
    # A blind search that does better in the narrow space is the one to beat.
    narrow = dict.fromkeys(NAMES, table.Replayed([(0,)], (2,), 1.3, found | {"timing": arm(0.008, 2, 2, 2)}))
    result = report.figures(table.joined(narrow, replayed), retimed, [])
    assert (result["blind_arm"], result["blind_gain"]) == ("narrow_timing", pytest.approx(0.331))
    assert result["evaluations_to_match_blind"] == math.ceil(BUDGET * 0.8)


def test_the_clock_adds_measured_parts_or_says_nothing():
    def step(binary, why="", profiling_s=0):
        return SearchStep(0, Candidate({"binary": binary}), Result("ok", profiling_s=profiling_s), why=why)

    run = [step("a", START, 1), step("b"), step("a", profiling_s=1), step("b"), step("c")]
    compiling_s, profiled = replay.spent(run, lambda each: (each.candidate.choices["binary"], 2.0))
    assert (compiling_s, profiled) == ([0, 2, 2, 2, 4], [1, 1, 2, 2, 2])
    arms = {"guided": table.Arm([], [], 0, 0, compiling_s, profiled), "unclocked": table.Arm([], [], 0, 0)}
    replayed, result = {NAMES[0]: table.Replayed([], (), 1, arms)}, Result("ok", evidence=EVIDENCE, profiling_s=10)
    checked = [Checked(NAMES[1], {}, result, 0.25), Checked(GEMM, {}, result, 99)]
    assert clock.seconds(replayed, checked, "guided", 3) == 2 + (3 + 1) * 0.25 + 2 * 10
    assert clock.seconds(replayed, checked, "guided", None) is None
    assert clock.seconds(replayed, checked, "unclocked", 3) is None
    assert clock.seconds(replayed, [Checked(NAMES[1], {}, result)], "guided", 3) is None


def test_a_table_is_replayed_and_reported(tmp_path):
    table.save(tmp_path / "table", (entry for name in NAMES for entry in made_up(name).values()))
    whole = table.indexed(table.load(tmp_path / "table"))
    assert whole == {name: made_up(name) for name in NAMES}
    table.write_json(tmp_path / "replayed", replay.replay(whole, seeds=2, longest=BUDGET + 1))
    replayed, retimed = table.read_json(tmp_path / "replayed", dict[str, table.Replayed]), {}
    for name, each in replayed.items():
        start_ns = whole[name][each.starts[0]].duration_ns
        winners = [(point, timing(start_ns / whole[name][point].duration_ns)) for point in retime.wanted(each)]
        retimed[name] = retime.Retimed("made up", each.starts[0], timing(1), timing(1), winners)
    result = report.figures(replayed, retimed, [])
    assert 0 < replayed[NAMES[0]].arms["tpe"].compiling_s[BUDGET] < BUDGET
    for arm, curve in result["curves"].items():
        assert curve[0] == 0 and sorted(curve) == curve and curve[-1] <= result["ceiling"] + 1e-12
        assert result["gains"][arm] == pytest.approx(curve[BUDGET])
    choices = task_of(BY_NAME[NAMES[0]]).parameters.choices(replayed[NAMES[0]].best)
    other = Evidence("k", (Window("load", 0.9), Window("store", 0.1)))
    checked = [Checked(NAMES[0], choices, Result("ok", evidence=other, profiling_s=4, profiling_gpu_s=1))]
    cost = report.costs(replayed, whole, whole, checked)["evidence_cost"]
    assert cost["seconds_per_search"] == 4 * cost["profiles_per_search"] > 0
    assert (cost["gpu_seconds_per_profile"], cost["seconds_per_profile_with_what_ifs"]) == (1, None)
    assert cost["largest_share_between_table_and_product"] == pytest.approx(0.1)
    report.plot(result, tmp_path / "curves.png")
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def scaled(x, factor):
    return x * factor


def test_a_winner_that_is_wrong_gets_no_time():
    task = argus.Task(scaled, lambda: torch.randn(99), torch.clone, space={"factor": [1, 2]})
    found = retime.retime(task, [(0,)], [(0,), (1,)], "CPU", {})
    assert found.winners[0][1].rounds == retime.ROUNDS and found.winners[1][1].startswith("wrong: ")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_back_end_of_sdpa_that_has_a_kernel_is_timed():
    shape = configurations.Attention("small", 1, 2, 2, 32, 64, True)
    library = configurations.attention.library
    task = argus.Task(library, lambda: shape.inputs("cpu", torch.float32), library)
    found = retime.retime(task, [()], [], "CPU", configurations.attention.BACK_ENDS)
    assert list(found.back_ends) == ["FLASH_ATTENTION"]


def build(candidate, address):
    return binaries.Built(binaries.launches_of(*candidate)[0].binary, True, "with probes")


class CrashingBench:
    gpu, address, build = Gpu("made up", 90, "0", 132), 0, staticmethod(build)

    def measure(self, built, name, choices):
        if built.binary == self.fatal or (built.binary == self.fatal_with_probes and built.probed):
            os._exit(1)
        return Entry(name, task_of(BY_NAME[name]).parameters.point(choices), "ok", 1.0)


def test_a_crash_costs_the_recording_one_binary(tmp_path, monkeypatch):
    jobs = dict(list(record.jobs_of((BY_NAME[NAMES[0]],), {}).items())[:5])
    monkeypatch.setattr(CrashingBench, "fatal", list(jobs)[2], raising=False)
    monkeypatch.setattr(CrashingBench, "fatal_with_probes", list(jobs)[3], raising=False)
    (tmp_path / "entries").write_text('["torn')
    recording = record.Recording(tmp_path, jobs, CrashingBench)
    recording.run(1, 100)
    assert [entry.verdict for entry in recording.entries()] == ["ok"] * 4 + ["crashed"] * 2 + ["ok"] * 4
    assert not recording.left()


@pytest.fixture
def narrow_table(tmp_path, monkeypatch):
    """Of a part of one GEMM's space, since listing all of it takes seconds."""
    few = {"BLOCK_M": [128], "BLOCK_K": [64], "num_stages": [3, 4], "SPLIT_K": [1], "CTAS_PER_SM": [1], "GROUP_M": [8]}
    monkeypatch.setattr(gemm, "SPACE", gemm.SPACE | few)
    starts = [each for each in configurations._gemm_list() if all(each[name] in own for name, own in few.items())]
    monkeypatch.setattr(configurations, "_gemm_list", lambda: starts)
    monkeypatch.setattr(configurations, "_space", functools.cache(configurations._space.__wrapped__))
    monkeypatch.setattr(table, "DATA", tmp_path)
    table.save(tmp_path / "practice.jsonl.xz", made_up(GEMM).values())
    return table.recorded("practice")


def test_only_the_wide_points_and_a_sample_are_recorded_and_then_both_spaces_replay(
    narrow_table, tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "argv", ["replay", "--wide", "--practice"])
    with pytest.raises(SystemExit, match=r"own points haven't been measured. Run .*record"):
        replay.main()
    with pytest.raises(InputError, match=rf"\d+ points of {GEMM} haven't been measured"):
        replay.replay(narrow_table, is_wide=True)

    wanted = [choices for job in record.jobs_of((BY_NAME[GEMM],), narrow_table).values() for _, choices in job]
    new = [Entry(GEMM, point_of(GEMM, each), "ok", 5e4) for each in wanted if each["TRIM"] or each["MULTICAST"]]
    again = [narrow_table[GEMM][point_of(GEMM, each)] for each in wanted if not (each["TRIM"] or each["MULTICAST"])]
    assert new and 0 < len(again) < len(narrow_table[GEMM]) / 2
    before = (tmp_path / "practice.jsonl.xz").read_bytes()

    def save(**changes):
        record.save(new + [msgspec.structs.replace(each, **changes) for each in again], narrow_table, {}, 0.02)

    with pytest.raises(SystemExit, match="times as long"):
        save(duration_ns=3e5)
    with pytest.raises(SystemExit, match="ok in the table, and now wrong"):
        save(verdict="wrong")
    assert table.recorded("practice") == narrow_table
    save()
    assert table.read_json(tmp_path / "agreement.json")["entries"] == len(again)
    assert (tmp_path / "practice.jsonl.xz").read_bytes() == before
    assert table.recorded("practice", is_wide=False) == narrow_table
    whole = table.recorded("practice")
    assert not record.jobs_of((BY_NAME[GEMM],), whole)

    space = task_of(BY_NAME[GEMM], is_wide=True).parameters
    for is_wide in False, True:
        found = replay.replay(whole, ["guided"], 1, BUDGET, is_wide=is_wide)[GEMM]
        assert found.best in whole[GEMM] and any(map(choices_at(space, found.best).get, gemm.WIDENING)) == is_wide


def test_only_one_arm_reads_savings_and_only_what_may_be_a_parent_gets_them(narrow_table, monkeypatch):
    entries = narrow_table[GEMM]
    start = entries[replay.replay(narrow_table, ["timing"], 1, BUDGET)[GEMM].starts[0]]
    wanted = {point_of(name, each) for job in what_ifs.jobs_of(narrow_table, {}).values() for name, each in job}
    faster = {point for point, each in entries.items() if each.evidence and each.duration_ns <= start.duration_ns}
    assert faster <= wanted and len(wanted - faster) == PARENTS - 1
    saved = Evidence("k", (Window("load", 1.0, 10, loads=2, saving=0.1),))
    table.save(table.what_ifs_path(), [Entry(GEMM, point, "ok", evidence=saved) for point in wanted])
    assert not what_ifs.jobs_of(narrow_table, table.what_ifs())
    seen, run = {}, arms.run

    def noting(arm, *rest):
        steps = run(arm, *rest)
        seen[arm] = {step.result.evidence for step in steps} - {None}
        return steps

    monkeypatch.setattr(arms, "run", noting)
    replay.replay_one(GEMM, entries, table.what_ifs()[GEMM], [], ["guided", table.WHAT_IFS], 1, BUDGET, False)
    assert saved in seen[table.WHAT_IFS] and seen["guided"] == {EVIDENCE}


def test_another_gpu_adds_nothing_to_a_table(tmp_path, capfd):
    earlier = {"gpu": {"name": "H100"}, "triton": "3.6.0"}
    jobs = {"binary": [(NAMES[0], task_of(BY_NAME[NAMES[0]]).starts[0])]}
    recording = record.Recording(tmp_path, jobs, CrashingBench, earlier)
    with pytest.raises(SystemExit):
        recording.run(1, 100)
    assert "the table is of H100 with Triton 3.6.0, and this machine has made up" in capfd.readouterr().err
    assert not recording.entries()


def test_a_badly_filled_wave_makes_the_search_trim_its_tile(narrow_table):
    task = task_of(BY_NAME[GEMM], is_wide=True)

    def trimmed(unused):
        evidence = Evidence("k", (Window("multiply", 1.0, 10, products=4),), unused=unused)
        start = next(each for each in task.starts if each["BLOCK_N"] == 256 and each["num_stages"] == 4 and each["TMA"])
        parent = SearchStep(0, Candidate(start), Result("ok", timing=timing(1), evidence=evidence))
        search, pending = Search(task.parameters, [parent]), []
        for seed in range(3):
            pending.append(search.propose(Random(seed), pending).point)
        return any(task.parameters.choices(point)["TRIM"] for point in pending)

    assert trimmed(0.3) and not trimmed(0)


def test_the_steps_on_the_gpu_need_no_extras():
    code = "import sys; sys.modules.update(optuna=None, matplotlib=None)\n"
    code += "from studies.kernel_search import check, record, retime, what_ifs"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
