"""A diff begins with the net change of the step, and what made it."""

import json

import pairs
import pytest
from edited import Edited
from scripted import ALL_REDUCE, Script, stored

import argus

QUICK = ("bank_conflicts", *pairs.OF_THE_TIMELINE)


def of_pair(cause, first="faulty", second="fixed"):
    named = () if cause in pairs.OF_THE_TIMELINE else ("--pair", f"{first}_*", f"{second}_*")
    return "diff", pairs.capture_of(cause, first), pairs.capture_of(cause, second), *named


@pytest.mark.parametrize("cause", [pytest.param(c, marks=[pytest.mark.slow] * (c not in QUICK)) for c in pairs.CAUSES])
def test_the_first_20_lines_name_the_cause_that_was_fixed(cli, cause):
    lines = cli(*of_pair(cause))[1].splitlines()[:20]
    gone = next(line for line in lines if line.startswith("No longer found: "))
    (fixed,) = (each.advice for each in pairs.advice(cause, "faulty")[:1] if each.kind == cause)
    assert (
        gone.startswith((f"No longer found: {fixed.title} ", f"No longer found: {fixed.title}.")) and " -" in lines[1]
    )


def test_exposed_communication_is_most_of_its_pairs_change(cli):
    out = cli(*of_pair("exposed_communication"))[1]
    assert "exposed communication fell from 302.3 ms to 10.04 ms" in out and "from 1.21 s to 38.31 ms" in out
    assert out.splitlines()[1].startswith("Untested: the step went from 541.8 ms to 283.3 ms")
    assert "only 1 steady step" in out and "32 -> 1 launches" in out


def test_launches_that_a_graph_hid_fail_the_gate_when_they_come_back(cli):
    status, out, err = cli(*of_pair("launch_bound", "fixed", "faulty"), "--fail-if-slower", "3%", "--format", "json")
    summary = json.loads(out)["summary"]
    assert (status, summary["basis"], summary["net"]["verdict"]) == (1, "step", "slower") and "the step +" in err
    assert [each["kind"] for each in summary["new"]] == ["launch_bound"] and not summary["gone"]
    assert [part["signal"] for part in summary["parts"] if part["verdict"] != "same"] == ["gpu.idle_time"]
    for side in ("before", "after"):
        assert sum(part[side] for part in summary["parts"]) == pytest.approx(summary["net"][side])


def test_a_cause_that_the_second_capture_could_not_show_is_not_called_gone(tmp_path):
    source = pairs.capture_of("bank_conflicts", "faulty")
    found = argus.diff(source, Edited(tmp_path / "copy", source).without("ncu"), pair=("faulty_*", "faulty_*"))
    assert found.summary.gone == () and found.summary.net.verdict == "same"


def program(folder, kernels, count=20, host_us=100, **fields):
    """Unmarked steps of kernels with their microseconds, after 5 s of start-up."""
    script, now = Script(**fields), 5e6
    script.launch("fill", "", 0, 5, 10)
    for step in range(count):
        now += host_us + step % 3
        for name, length in kernels:
            script.launch(name, "", now - 4, now, now := now + length)
    return stored(folder, script, signals="timeline").folder


def test_the_parts_of_unmarked_steps_have_their_written_times(tmp_path):
    before = program(tmp_path / "a", [("gemm", 500), ("add", 50), (ALL_REDUCE, 300)], host_us=400)
    after = program(tmp_path / "b", [("gemm", 600), ("add", 50), (ALL_REDUCE, 30)], count=50)
    summary = argus.diff(before, after).summary
    assert (summary.steps, summary.net.verdict) == ((20, 50), "faster")
    assert [round(part.difference / 1000) for part in summary.parts] == [100, -300, -270, 0]
    assert [(row.region, round(row.difference / 1000)) for row in summary.places] == [
        ("(unmarked)", -300),
        (ALL_REDUCE, -270),
        ("gemm", 100),
    ]


def test_a_step_is_not_set_against_a_part_of_one(tmp_path):
    before = program(tmp_path / "a", [("gemm", 500), ("gemm", 500), ("add", 50)], host_us=5)
    found = argus.diff(before, program(tmp_path / "b", [("gemm", 500), ("gemm", 500)], host_us=5))
    assert (found.summary.basis, found.summary.net.verdict) == ("timeline", "unknown")
    assert "no repeating steps that correspond" in str(found)


def test_a_timeline_that_lost_records_gives_no_verdict_on_the_step(tmp_path):
    kernels = [("gemm", 500), ("add", 50)]
    found = argus.diff(program(tmp_path / "a", kernels), program(tmp_path / "b", kernels, host_us=900, dropped=40))
    assert found.summary.net.verdict == "unknown" and "a capture is partial" in found.summary.net.note


def test_a_selection_leaves_the_whole_step_out_of_the_gate(tmp_path):
    kernels = [("gemm", 500), ("add", 50)]
    sides = program(tmp_path / "a", kernels), program(tmp_path / "b", kernels, host_us=900)
    assert [argus.diff(*sides, kernel=each).gate(0.03).outcome for each in (None, "gemm")] == ["failed", "passed"]
