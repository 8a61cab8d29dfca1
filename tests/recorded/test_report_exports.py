"""The exports of a `Report`."""

from pathlib import Path

import pftrace

import argus

LLAMA = Path(__file__).parent / "captures/llama"


def test_the_table_and_the_trace_hold_the_same_selection(tmp_path):
    report = argus.load(LLAMA, argus.observe(signals="timeline", scope="launch=0"))
    kernels = report.timeline().to_pandas().query("kind == 'kernel'")
    assert len(kernels) == sum(m.value for m in report.measurements if m.signal == "gpu.kernels") > 1
    (note,) = report.to_perfetto(tmp_path / "out")
    drawn = pftrace.of(pftrace.read((tmp_path / "out").read_bytes()), "gpu")
    assert [(k.name, k.start) for k in drawn] == list(zip(kernels.name, kernels.start_ns, strict=True))
    assert "only a selection" in note and "is cut at" in report.to_perfetto(tmp_path / "out", max_slices=3)[-1]
