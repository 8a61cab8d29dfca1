"""A candidate's profile in the evaluator's own worker, over the stand-in driver."""

import os
import types

import pytest
from programs import ROOT

import argus
from argus.tuning.search.results import Candidate

# The kernel reads `WEIGHTS`, which no evaluation sets afresh, and the host then adds `BIAS`, which is no argument.
TASK = """\
import os

import torch
import triton
import triton.language as tl
from standin_triton import cuda, on_gpu

import argus
from argus.toolchain import allocator
from argus.tuning import gpu
from argus.tuning.search.evaluation import drawn, profiling

open("starts", "a").write("x")
WEIGHTS, BIAS, DOUBLED = on_gpu(torch.arange(256.0)), on_gpu(torch.ones(1)), on_gpu(torch.zeros(256))
os.environ["STANDIN_STRAY"] = str(BIAS.data_ptr())
allocator.blocks = lambda: [(each.data_ptr(), each.nbytes) for each in (WEIGHTS, BIAS, DOUBLED)]
drawn.DrawnData.on_gpu = property(lambda _: True, lambda *_: None)
gpu.idle = torch.cuda.synchronize = cuda.cuCtxSynchronize
torch.cuda.get_device_name = lambda: "stand-in"
os.sched_getaffinity = lambda _: range({cores})
job = profiling.run_function
profiling.run_function = lambda *given, **named: (open("copied", "a").write("x"), job(*given, **named))


@triton.jit
def twice(values, doubled, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    with argus.region("load"):
        loaded = tl.load({source}, at < count)
    with argus.region("store"):
        tl.store(doubled + at, 2 * loaded, at < count)


def launch(x, BLOCK):
    try:
        twice[(256 // BLOCK,)](WEIGHTS, DOUBLED, 256, BLOCK)
    except Exception:
        pass
    return x + DOUBLED + BIAS


{more}
task = argus.Task(
    launch, lambda: [torch.rand(256)], lambda x: x + 2 * torch.arange(256.0) + 1, space=dict(BLOCK=[128]), graph=False
)
"""
FOR_THE_RULES = Candidate(signals=("compiler", "time", "whatif"), wants_digest=False)


@pytest.fixture
def evaluator(run, tmp_path, monkeypatch):
    def evaluator(variants="", cores=1, source="values + at", more=""):
        (tmp_path / "task.py").write_text(TASK.format(cores=cores, source=source, more=more))
        monkeypatch.setenv("STANDIN_VARIANTS", variants)
        return argus.Evaluator(tmp_path / "task.py")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    monkeypatch.setenv("STANDIN_TIMED", "1")
    monkeypatch.setenv("STANDIN_RECORDS", "1")
    return evaluator


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("cores", [1, 4])
def test_what_ifs_that_spoil_their_memory_run_in_the_worker_and_leave_it_as_it_was(evaluator, tmp_path, cores):
    with evaluator(cores=cores) as evaluate:
        first, second = evaluate.evaluate(FOR_THE_RULES), evaluate()
    assert (first.verdict, second.verdict, first.digest) == ("ok", "ok", "")
    savings = {window.region: window.saving for window in first.evidence.windows}
    assert savings["load"] == savings["store"] == pytest.approx(0.25, abs=0.01)
    assert (first.evidence.kernel, first.evidence.ctas) == ("twice", 2)
    assert 0 < first.profiling_gpu_s < first.profiling_s
    assert "- load " in second.digest and "1 of 1 launch measured" in second.digest and "PARTIAL" not in second.digest
    assert (tmp_path / "starts").read_text() == "x" and not (tmp_path / "copied").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variants", "words"),
    [("fault", "faulted with CUDA_ERROR_ILLEGAL_ADDRESS"), ("hang", "stopped after 3 s"), ("stray", "no argument")],
)
def test_a_variant_that_does_harm_costs_its_worker_and_no_verdict(evaluator, tmp_path, variants, words):
    with evaluator(variants) as evaluate:
        harmed, after = (evaluate.evaluate(FOR_THE_RULES) for _ in range(2))
    assert harmed.timing and words in harmed.digest
    assert (after.verdict, after.digest) == ("ok", "") and after.evidence.windows
    assert (tmp_path / "starts").read_text() == "xx"


@pytest.mark.slow
def test_a_kernel_that_loads_addresses_has_all_tensors_restored(evaluator, tmp_path):
    source = "tl.load(values.to(tl.pointer_type(tl.int64))).to(tl.pointer_type(tl.float32)) + at"
    with evaluator("all-stray", source=source) as evaluate:
        results = [evaluate.evaluate(Candidate(wants_digest=False)) for _ in range(2)]
    assert all(each.timing and "gave other outputs" in each.digest for each in results)
    assert (tmp_path / "starts").read_text() == "x" and not (tmp_path / "copied").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("signals", "more"), [("time", "allocator.blocks = list"), ("time,timeline", "")])
def test_what_the_worker_cant_measure_itself_is_measured_on_a_copy(evaluator, tmp_path, signals, more):
    with evaluator(more=more) as evaluate:
        result = evaluate.evaluate(Candidate(signals=tuple(signals.split(","))))
        assert result.evidence.windows and (tmp_path / "copied").read_text() == "x"
        assert evaluate.evaluate(Candidate(signals=())).verdict == "ok"


@pytest.mark.slow
def test_the_study_times_both_kinds_of_profile(evaluator, tmp_path, monkeypatch):
    from studies.kernel_search import check, table

    evaluator().close()
    monkeypatch.setattr(check, "_TASK", (tmp_path / "task.py").read_text())
    monkeypatch.setattr(check, "CHECKED", {"vit-b16/out/6304": [{}]})
    monkeypatch.setattr(check, "task_of", lambda *_, **__: types.SimpleNamespace(starts=[{"BLOCK": 128}]))
    monkeypatch.setattr(table, "DATA", tmp_path)
    check.main()
    (found,) = table.read_json(tmp_path / "checked.json", list[check.Checked])
    for result, has_savings in (found.result, False), (found.with_what_ifs, True):
        assert 0 < result.profiling_gpu_s < result.profiling_s and found.evaluating_s > 0
        assert any(window.saving for window in result.evidence.windows) == has_savings
