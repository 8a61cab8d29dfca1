import sys

import phase_bytes
import pytest
from harness import ROOT

import argus


def test_each_phase_has_its_dram_bytes_within_ten_percent(ncu, tmp_path):
    report = phase_bytes.measure(tmp_path / "capture")
    for method in phase_bytes.ATTRIBUTIONS:
        judged = phase_bytes.judged(report, method, phase_bytes.FLOATS)
        assert judged["worst_error"] <= 0.1, judged
        assert all(phase["within_bounds"] for phase in judged["phases"].values()), judged
    assert any("samples" not in f.kind and "may spin on memory" in f.message for f in report.findings)


def test_a_gemms_operations_are_those_that_the_hardware_counts(cli, ncu, tmp_path):
    counter, capture = "sm__ops_path_tensor_src_bf16_dst_fp32.sum", tmp_path / "capture"
    command = [sys.executable, ROOT / "examples/gemm.py"]
    status, out, err = cli("run", "-o", capture, "--signals", f"throughput,{counter}", "--", *command)
    assert status == 0, out + err
    found = {(m.region, m.signal): m for m in argus.load(capture).measurements}
    assert found["gemm/mma", "throughput.ops.tensor_fp16"].value == found["gemm", counter].value == 3 * 2 * 4096**3
    assert found["gemm", "throughput.dram.read_bytes"].attribution == "kernel"
    busy = found["gemm", "throughput.pipe.tensor"].value
    assert found["gemm", "throughput.roofline"].value == pytest.approx(busy, rel=0.05)


def test_a_misspelt_metric_costs_no_run(cli, ncu, tmp_path):
    command = [sys.executable, "-c", f"open({str(tmp_path / 'ran')!r}, 'w')"]
    status, _, err = cli("run", "-o", tmp_path / "capture", "--signals", "dram__bytes_red.sum", "--", *command)
    assert status == 2 and 'Did you mean "dram__bytes_read.sum"' in err and not (tmp_path / "ran").exists()
