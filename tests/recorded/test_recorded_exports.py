"""Perfetto exports of recorded captures."""

import shutil
from collections import Counter
from pathlib import Path

import pftrace
import pytest
from pftrace import notes, of
from renaming import renamed
from scripted import Script

import argus
from argus.capture.store import Capture

CAPTURES = Path(__file__).parent / "captures"
GEMM = CAPTURES / "gluon_gemm"


@pytest.fixture
def exported(cli, tmp_path):
    def run(folder, *words):
        status, out, err = cli("report", folder, "--format", "perfetto", "-o", tmp_path / "out.pftrace", *words)
        assert status == 0 and not out, err
        slices = pftrace.read((tmp_path / "out.pftrace").read_bytes())
        assert all(line.partition(": ")[2].removeprefix("note: ") in notes(slices) for line in err.splitlines())
        return slices, err

    return run


def rows(slices):
    return Counter((*s.lane[1:], s.args["region"], s.end - s.start, s.args["cycles"]) for s in of(slices, "warp"))


def test_each_record_is_a_slice_in_its_warps_lane(exported):
    slices, _ = exported(GEMM)
    assert rows(slices) == Counter(
        (
            *(f"SM {row['sm']}", f"CTA {row['cta']}", f"role {row['role']}", f"warp {row['warp']}"),
            *(row["region"], row["end_ns"] - row["start_ns"], row["cycles"]),
        )
        for row in argus.load(GEMM).trace().to_pylist()
    )
    lives = {each.lane: each for each in of(slices, "cta")}
    assert len(lives) == 132 and "132 of 132 CTAs" in of(slices, "launch")[0].name
    assert all(lives[s.lane[:3]].start <= s.start <= s.end <= lives[s.lane[:3]].end for s in of(slices, "warp"))


@pytest.mark.parametrize("words", ["--ctas=5", "--max-slices=9000", "--max-slices=1"])
def test_a_sample_keeps_whole_ctas_and_says_so(exported, words):
    whole, (slices, err) = rows(exported(GEMM)[0]), exported(GEMM, words)
    ctas = {each.name for each in of(slices, "cta")}
    assert rows(slices) == {key: count for key, count in whole.items() if key[1] in ctas}
    assert f"{132 - len(ctas)} of 132 traced CTAs left out" in err and 0 < len(ctas) < 10
    assert words != "--ctas=5" or ctas == {f"CTA {number}" for number in (0, 26, 52, 79, 105)}


def test_an_outer_region_spans_those_in_it_whatever_is_selected(exported, tmp_path):
    inner = ("wait_full", "mma", "release")
    folder = renamed(GEMM, tmp_path / "nested", {name: f"loop/{name}" for name in inner})
    slices = of(exported(folder, "--scope", "cta=0,warp=0")[0], "warp")
    (loop,) = (each for each in slices if each.name == "loop")
    children = [each for each in slices if each.parent is loop]
    assert [each.name for each in children] == [*inner] * 16
    assert (loop.start, loop.end) == (children[0].start, children[-1].end)
    assert loop.args["cycles"] == sum(each.args["cycles"] for each in children)
    chosen = of(exported(folder, "--scope", "cta=0,warp=0,occurrence=3", "--region", "mma")[0], "warp")
    assert [(each.start, each.end) for each in chosen] == [(each.start, each.end) for each in (loop, children[10])]


def test_a_trace_never_shares_the_timelines_clock(exported, tmp_path):
    capture, script = Capture.open(shutil.copytree(CAPTURES / "tiles", tmp_path / "both")), Script()
    script.launch("tiles", "", 0, 5, 900)
    script.add_to(capture)
    slices, err = exported(tmp_path / "both", "--signals", "timeline,trace")
    (kernel,), traced = of(slices, "gpu"), of(slices, "warp")
    assert kernel.end < min(each.start for each in traced) and of(slices, "call")[0].caused == [kernel]
    assert "another run" in err and "traced in run r2; its clock starts at 920,000 ns" in traced[0].lane[0]
    tags = Counter(each.args.get("tag.tile") for each in traced)
    assert tags == Counter(argus.load(CAPTURES / "tiles").trace()["tag.tile"].to_pylist())


def test_a_real_timeline_agrees_with_its_report(exported):
    slices, _ = exported(CAPTURES / "llama")
    measurements, kernels = argus.load(CAPTURES / "llama").measurements, of(slices, "gpu.kernel")
    assert len(kernels) == sum(m.value for m in measurements if m.signal == "gpu.kernels")
    assert sum(k.end - k.start for k in kernels) == sum(m.value for m in measurements if m.signal == "gpu.kernel_time")
    launched = [(call, work) for call in of(slices, "call") for work in call.caused]
    assert all(call.args["correlation"] == work.args["correlation"] for call, work in launched)
    assert len(launched) == len(of(slices, "gpu")) and len(of(slices, "pause")) == 1


def test_a_capture_without_records_in_time_says_how_to_get_them(cli, tmp_path):
    status, _, err = cli("report", CAPTURES / "throughput", "--format", "perfetto", "-o", tmp_path / "out")
    assert status == 2 and "--signals timeline,trace" in err and not (tmp_path / "out").exists()
