"""Sampling a program's own steps, and finding its operators."""

import subprocess
import sys
import textwrap

import pytest
from harness import ROOT
from programs import measured

import argus
from argus.analysis.verdicts import verdicts

PROGRAM = f"""
import sys
sys.path.insert(0, {str(ROOT / "examples")!r})
import attention, torch
from torch.nn.attention import SDPBackend, sdpa_kernel

q, k, v = attention.make_inputs()
layer = torch.nn.Linear(8192, 8192, bias=False).to(q)
x, stream = torch.randn(8192, 8192).to(q), torch.zeros(1 << 28, device="cuda")
for step in range(30):
    attention.launch(q, k, v)
    layer(x)
    stream.add_(1)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None])
assert (stream == 30).all()
"""


def shares(report, kernel, collector):
    runs = {run.id for run in report.runs if run.collector == collector}
    rows = [m for m in report.measurements if m.signal == "pc.samples" and m.run in runs and m.kernel == kernel]
    return {m.region.partition("/")[2]: m.value / sum(m.value for m in rows) for m in rows}


def test_a_step_is_sampled_into_every_kernel(cli, tmp_path):
    (program := tmp_path / "program.py").write_text(textwrap.dedent(PROGRAM))
    status, out, err = cli("run", "-o", tmp_path / "capture", "--", sys.executable, program)
    print(out)
    assert status == 0, out + err
    report = argus.load(tmp_path / "capture")
    inside, on_copies = (shares(report, "attention", collector) for collector in ("samples", "hardware"))
    print("largest difference from the copies", max(abs(inside[name] - on_copies[name]) for name in on_copies))
    assert inside == pytest.approx(on_copies, abs=0.03)
    found = verdicts(report.measurements)
    (gemm,), (add,), (cudnn,) = ([name for name in found if word in name] for word in ("nvjet", "_add", "cudnn"))
    assert found[gemm].unit == "tensor" and found[add].unit == "dram"
    assert min(found[gemm].busy.low, found[add].busy.low) > 0.7
    for kernel in (gemm, cudnn):
        print(regions := shares(report, kernel, "samples"))
        assert all(any(word in name for name in regions) for word in ("producer", "consumer", "main_loop", "epilogue"))
    (product,) = (m for m in report.measurements if m.signal == "operator.kernel_time" and m.kernel == gemm)
    assert product.region.startswith("forward/Linear/linear/") and product.context["line"] == "program.py:12"


# It holds the counters as another profiler would, until its input ends.
HOLDER = """
import sys
from argus.runtime.worker import pc_samples
from argus.runtime.worker.cupti import Cupti
from argus.toolchain import cuda, cupti
from argus.toolchain.driver import WORD, local
library = cupti.library(cuda.gpus()[0].driver)
local().call("cuCtxSetCurrent", context := local().call("cuDevicePrimaryCtxRetain", WORD, 0))
api = Cupti(str(library))
call = lambda name, *fields: api.call(f"PCSampling{name}", context, *fields)
call("Enable")
pc_samples._start(call, reasons := pc_samples._reasons(call), 20, 128 << 20, pc_samples._buffer(len(reasons), ""))
print("holding", flush=True)
sys.stdin.read()
"""


def test_a_program_is_unharmed_while_another_process_has_the_counters(tmp_path, monkeypatch):
    monkeypatch.setenv("MALLOC_PERTURB_", "165")
    program = """
        import torch
        x = torch.zeros(1 << 20, device="cuda")
        for _ in range(200):
            x.add_(1)
        later = [each(x).isfinite().all().item() for each in (torch.sin, torch.erf, torch.log, torch.tanh, torch.sqrt)]
        print("right", all(later) and (x == 200).all().item())
    """
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"holding\n"
        ran = measured(tmp_path, "", program)
    assert "right True" in ran.err and not ran.findings("program_failed") and ran.findings("step_not_sampled"), ran
