"""One layer of the plain megakernel, as an H100 ran it."""

from collections import Counter
from itertools import pairwise

import pftrace
import pytest
from edited import CAPTURES

import argus

CAPTURE = CAPTURES / "megakernel"
ROW_BYTES = 2 * 2048
DECLARED = {
    "qkv": (2048 + 2 * 256) * ROW_BYTES,
    "attention": 4 * 2 * 512 * 64 * 2,
    "out": 2048 * ROW_BYTES,
    "gate_up": 2 * 5632 * ROW_BYTES,
    "down": 5632 * ROW_BYTES,
    "head": 32000 * ROW_BYTES,
}


@pytest.fixture(scope="module")
def report():
    return argus.load(CAPTURE, argus.observe(signals="tasks"))


def values(report, signal):
    own = (m for m in report.measurements if m.signal == f"tasks.{signal}")
    return {m.region.partition("/")[2]: m.value for m in own}


def test_each_operator_has_its_tasks_and_bytes(report):
    assert values(report, "count") == dict.fromkeys(DECLARED, 132) | {"attention": 32, "": 5 * 132 + 32}
    assert values(report, "bytes") == DECLARED | {"": sum(DECLARED.values())}
    assert 2e12 < values(report, "bandwidth")["head"] < 3.35e12


def test_attention_leaves_the_other_sms_waiting_for_it(report):
    idle, waits = values(report, "idle_sms"), values(report, "wait")
    assert 132 - 32 <= idle["attention"] < 110 and idle["head"] < 20
    assert max(waits, key=waits.get) == "out/wait" and values(report, "critical")["out/wait"] < waits["out/wait"] / 2


def test_the_path_passes_through_every_operator_and_fills_the_launch(report):
    path, whole_ns = values(report, "critical"), values(report, "time")[""]
    (traced,) = (run for run in report.runs if run.collector == "trace")
    assert sum(path.values()) == whole_ns == pytest.approx(traced.duration_ns, rel=0.05)
    assert all(path[name] > 0 for name in DECLARED) and values(report, "handovers") == {"": 5}


def test_perfetto_draws_the_same_path(report, cli, tmp_path):
    assert cli("report", CAPTURE, "--signals", "tasks", "--format", "perfetto", "-o", tmp_path / "trace")[0] == 0
    lane = [each for each in pftrace.read((tmp_path / "trace").read_bytes()) if "critical path" in each.lane]
    assert all(first.end == second.start for first, second in pairwise(lane))
    drawn = Counter()
    for each in lane:
        drawn[each.name] += each.end - each.start
    assert drawn == {name: ns for name, ns in values(report, "critical").items() if ns}
