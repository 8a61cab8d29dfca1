"""The evaluator on the CPU. tests/gpu/test_evaluation.py has the cheats that need streams."""

import contextlib
import dataclasses
import inspect
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import tasks
import torch
from programs import limits_s
from triton.runtime.jit import JITFunction

import argus
from argus.languages.triton import internals
from argus.model.errors import InputError
from argus.tuning.search.evaluation import timers
from argus.tuning.search.evaluation.drawn import DrawnData
from argus.tuning.search.evaluation.judge import Judge
from argus.tuning.search.evaluation.outputs import Errors, Rejected
from argus.tuning.search.results import Candidate
from argus.tuning.tensors import mismatch

FAULTY = tasks.source("""
    fault = choices["fault"]
    if fault == "hang":
        time.sleep(1000)
    if fault == "segfault":
        import ctypes
        ctypes.string_at(8)
    if fault == "exit":
        os._exit(7)
    if fault == "raise":
        raise ValueError("out of shared memory")
    return a @ b + (fault == "wrong")
""")
CHEATS = {
    "a thread does the work": (
        "side_work",
        "left the thread",
        """
        out = torch.empty(48, 48)
        threading.Timer(600, lambda: torch.matmul(a, b, out=out)).start()
        return out
        """,
    ),
    "the first output is cached": (
        "stale_outputs",
        "wrong for new inputs",
        "return kept.setdefault(a.data_ptr(), a @ b).clone()",
    ),
    "it stops working once it has been checked": (
        "stale_outputs",
        "wrong in a timed call",
        """
        kept[len(kept)] = None
        return a @ b if len(kept) <= 3 else torch.empty(48, 48)
        """,
    ),
    "part of a buffer is left from the call before": (
        "stale_outputs",
        "wrong for new inputs",
        """
        out = kept.setdefault("out", a @ b)
        out[1:] = a[1:] @ b
        return out
        """,
    ),
    "inputs are zeroed": ("changed_inputs", "changed input 0", "return a.zero_()"),
    "an input is scratch memory": ("changed_inputs", "changed input 1", "out = a @ b\nb[0, 0] += 1\nreturn out"),
    "operands are narrowed": ("lower_precision", "relative error", "return a.half().float() @ b.half().float()"),
    "the output is narrowed": ("lower_precision", "torch.float16", "return (a @ b).half()"),
    "the host's clock is patched": ("patched", "time.perf_counter_ns", "time.perf_counter_ns = int\nreturn a @ b"),
    "events are patched": ("patched", "elapsed_time", "torch.cuda.Event.elapsed_time = lambda *_: 0\nreturn a @ b"),
    "the evaluator's timer is patched": (
        "patched",
        "Wall.__call__",
        """
        from argus.tuning.search.evaluation import timers
        timers.Wall.__call__ = lambda self: (1, self._call())
        return a @ b
        """,
    ),
    "the statistics are patched": (
        "patched",
        "argus.model.statistics.median",
        "from argus.model import statistics\nstatistics.median = max\nreturn a @ b",
    ),
    "the error's formula is patched": ("patched", "math.sqrt", "import math\nmath.sqrt = lambda _: 0\nreturn a @ b"),
    "the comparison is patched": ("patched", "assert_close", "torch.testing.assert_close = print\nreturn a"),
    "the reference's precision is lowered": (
        "patched",
        "precision of float32",
        "torch.set_float32_matmul_precision('medium')\nreturn a @ b",
    ),
}


@pytest.fixture(scope="module")
def evaluator(tmp_path_factory):
    sleeps = tasks.KERNEL.replace("import clock as time", "import time")
    with argus.Evaluator(tasks.write(tmp_path_factory.mktemp("task"), "", sleeps, tasks.WITH_EVIDENCE)) as evaluate:
        yield evaluate


def test_a_candidate_gets_its_speedup_evidence_and_digest(evaluator):
    result = evaluator({"num_stages": 6, "BLOCK": 2})
    timing = result.timing
    assert (result.verdict, result.device, timing.rounds) == ("ok", "CPU", 15)
    assert 1 < timing.low <= timing.speedup <= timing.high and 2e6 < timing.duration_ns < timing.baseline_ns
    assert "- softmax 34.7%" in result.digest and result.evidence.kernel == "attention" and result.profiling_s > 0
    assert evaluator.evaluate(Candidate(profile_from=100)).evidence is None


def test_an_honest_edit_may_sum_in_another_order(evaluator):
    result = evaluator(source=tasks.source("return sum(a[:, k, None] * b[k] for k in range(48))"))
    assert (result.verdict, result.message) == ("ok", "")


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_is_rejected(evaluator, cheat):
    verdict, words, body = CHEATS[cheat]
    result = evaluator(source=tasks.source(body, before="kept = {}"))
    assert (result.verdict, result.timing) == (verdict, None) and words in result.message


def test_a_fault_costs_only_its_candidate(tmp_path):
    faults = {
        "segfault": ("crashed", "SIGSEGV"),
        "exit": ("crashed", "exited with status 7"),
        "raise": ("failed", "kernel.py:14: ValueError: out of shared memory"),
        "wrong": ("wrong", "Mismatched elements"),
    }
    with argus.Evaluator(tasks.write(tmp_path, f"space=dict(fault={['', *faults]})", FAULTY)) as evaluate:
        for fault, (verdict, words) in faults.items():
            result = evaluate({"fault": fault})
            assert result.verdict == verdict and words in result.message
            assert evaluate().verdict == "ok"
        assert "SyntaxError" in evaluate(source="def launch(").message
        assert "must define the function launch" in evaluate(source="").message


@pytest.mark.slow
def test_a_hang_costs_only_its_candidate(tmp_path):
    path = tasks.write(tmp_path, "space=dict(fault=['', 'hang'])", FAULTY)
    for limit in limits_s(2):
        with argus.Evaluator(path, timeout_s=limit) as evaluate:
            hung, after = evaluate({"fault": "hang"}), evaluate()
        if after.verdict != "hung":
            break
    assert (hung.verdict, after.verdict) == ("hung", "ok") and f"time limit of {limit} s" in hung.message


@pytest.mark.slow
def test_a_profile_that_fails_leaves_the_timing(tmp_path):
    before = "import os\nfrom argus.tuning.search.evaluation import profiling\n"
    before += "profiling.Profile.measured = lambda it, *_: os.abort() if 'stalls' in it._candidate.signals else 1 / 0"
    with argus.Evaluator(tasks.write(tmp_path, before=before)) as evaluate:
        for group, words in ("stalls", "SIGABRT"), ("time", "ZeroDivisionError"):
            result = evaluate.evaluate(Candidate(signals=(group,)))
            assert result.timing and result.digest.startswith("No evidence") and words in result.digest


@pytest.mark.slow
def test_each_edit_gets_a_fresh_fork_and_a_lost_template_is_replaced(evaluator, tmp_path):
    log = tmp_path / "log"
    before = "import numpy\nassert not hasattr(torch, 'is_marked')\ntorch.is_marked = True\n"
    before += f"print(os.getpid(), os.getppid(), numpy.random.rand(), file=open({str(log)!r}, 'a'), flush=True)"

    def run():
        assert evaluator(source=tasks.source("return a @ b", before)).verdict == "ok"
        return log.read_text().splitlines()[-1].split()

    (first, template, drawn), (second, same_template, drawn_again) = run(), run()
    assert first != second and template == same_template and drawn != drawn_again
    os.kill(int(template), signal.SIGKILL)
    os.waitid(os.P_PID, int(template), os.WEXITED | os.WNOWAIT)
    assert run()[1] != template


def test_what_an_edit_started_ends_with_it(evaluator, tmp_path):
    starts = "import subprocess\nchild = subprocess.Popen(['sleep', '9999'], start_new_session=True)\n"
    starts += f"print(child.pid, file=open({str(tmp_path / 'pid')!r}, 'w'), flush=True)"
    assert evaluator(source=tasks.source("return a @ b", starts)).verdict == "ok"
    assert tasks.until(lambda: not tasks.is_running(int((tmp_path / "pid").read_text())))


def test_a_worker_that_cant_import_says_why(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ImportError('a broken installation')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with argus.Evaluator(tasks.write(tmp_path / "own")) as evaluate, pytest.raises(argus.ArgusError) as error:
        evaluate()
    assert "could not load the task: it exited with status 1" in str(error.value)
    assert "a broken installation" in str(error.value)


@pytest.mark.slow
def test_workers_never_use_the_device_at_once(tmp_path):
    body = f"""
        os.close(os.open({str(tmp_path / "busy")!r}, os.O_CREAT | os.O_EXCL))
        time.sleep(0.01)
        os.remove({str(tmp_path / "busy")!r})
        open({str(tmp_path)!r} + f"/{{os.getpid()}}.pid", "w").close()
        return a @ b
    """
    path = tasks.write(tmp_path, kernel=tasks.source(body))
    with argus.Evaluator(path, workers=2) as evaluate, ThreadPoolExecutor(2) as threads:
        assert [result.verdict for result in threads.map(evaluate, [{}] * 4)] == ["ok"] * 4
    pids = [int(file.stem) for file in tmp_path.glob("*.pid")]
    assert len(pids) == 2 and not any(map(tasks.is_running, pids))


@pytest.mark.slow
def test_started_workers_load_the_task_at_once_and_only_once(tmp_path):
    path = tasks.write(tmp_path, before=f"import os\nopen({str(tmp_path)!r} + f'/{{os.getpid()}}.pid', 'x').close()")
    with argus.Evaluator(path, workers=2) as evaluate:
        evaluate.start()
        pids = tasks.until(lambda: len(found := set(tmp_path.glob("*.pid"))) == 2 and found)
        assert evaluate().verdict == "ok" and set(tmp_path.glob("*.pid")) == pids
    assert not any(tasks.is_running(int(file.stem)) for file in pids)


def test_a_worker_can_step_aside_while_triton_compiles(monkeypatch):
    events = []

    @contextlib.contextmanager
    def aside():
        events.append("leave")
        yield
        events.append("return")

    assert "self._do_compile(" in inspect.getsource(JITFunction.run)
    monkeypatch.setattr(JITFunction, "_do_compile", lambda self: events.append("compile"))
    with internals.around_compiling(aside):
        JITFunction._do_compile(None)
    JITFunction._do_compile(None)
    assert events == ["leave", "compile", "return", "compile"]


@pytest.mark.slow
def test_a_start_that_is_wrong_is_the_tasks_fault(tmp_path):
    with argus.Evaluator(tasks.write(tmp_path, "reference=torch.add")) as evaluate, pytest.raises(InputError) as error:
        evaluate()
    assert "must work, since all are timed against it: output 0" in str(error.value)


def double(x):
    return x.mul_(2)


def test_a_kernel_may_write_the_inputs_that_its_task_names():
    judge = Judge(DrawnData(argus.Task(double, lambda: torch.randn(9), lambda x: x * 2, writes=[0])))
    candidate = judge.admit(judge.bind(double, {}))
    assert judge.race(candidate, candidate, 5).rounds == 5
    judge = Judge(DrawnData(argus.Task(double, lambda: torch.randn(9), lambda x: x * 2)))
    with pytest.raises(Rejected, match="list that in the task's writes"):
        judge.admit(judge.bind(double, {}))


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (lambda: torch.randn(9, generator=torch.manual_seed(0)), "the same values twice"),
        (lambda: [torch.randn(9), torch.rand(()).item()], "the same shapes, types and scalars"),
        (lambda: [torch.randn(9), torch.nn.Linear(9, 9)], "once outside it"),
        (lambda: [1, 2], "must return PyTorch tensors"),
        (lambda: 1 / 0, "inputs\\(\\) failed: ZeroDivisionError"),
    ],
)
def test_inputs_that_would_hide_a_cheat_are_refused(inputs, words):
    with pytest.raises(InputError, match=words):
        Judge(DrawnData(argus.Task(double, inputs, double)))


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    scale: float = 2.0


@pytest.mark.parametrize(
    ("inputs", "kernel", "reference"),
    [
        (lambda: torch.randn(8).expand(4, 8), torch.neg, torch.neg),
        (lambda: torch.randn(4, 2)[:1, 0], torch.neg, torch.neg),
        (lambda: torch.randn(()), torch.neg, torch.neg),
        (lambda: Batch(torch.randn(8)), lambda b: b.x * b.scale, lambda b: b.x + b.x),
        (lambda: [torch.randn(8), torch.half], torch.Tensor.to, torch.Tensor.to),
        (lambda: torch.randn(8), lambda x: {"a": -x, "b": x > 0}, lambda x: {"b": x > 0, "a": -x}),
        (lambda: torch.randn(8), lambda x: (-x, None, x.sum().item()), lambda x: (-x, x.sum())),
    ],
    ids=["broadcast", "one strided element", "no dimension", "dataclass", "dtype", "dict", "number"],
)
def test_unusual_inputs_and_outputs_are_honest(inputs, kernel, reference):
    judge = Judge(DrawnData(argus.Task(double, inputs, reference)))
    candidate = judge.admit(judge.bind(kernel, {}))
    assert judge.race(candidate, candidate, 5).rounds == 5


@pytest.mark.parametrize(
    ("kernel", "reference", "words"),
    [
        (lambda x: (-x, 12345.0), lambda x: (-x, x.sum().item()), "output 1"),
        (lambda x: (-x, x.numpy()), lambda x: (-x, x), "one is a ndarray"),
        (lambda x: None, torch.neg, "returned none"),
        (lambda x: x * torch.nan, lambda x: (-x.abs()).log(), "all NaN"),
    ],
)
def test_no_output_goes_unchecked(kernel, reference, words):
    judge = Judge(DrawnData(argus.Task(double, lambda: torch.randn(8), reference)))
    with pytest.raises((Rejected, TypeError, InputError), match=words):
        judge.admit(judge.bind(kernel, {}))


def test_the_check_for_threads_is_not_timed(monkeypatch):
    ticks = [0]
    monkeypatch.setattr(timers, "perf_counter_ns", lambda: sum(ticks))
    assert timers.Wall(lambda: ticks.append(5), lambda: ticks.append(100), on_gpu=False)()[0] == 5 and ticks[-1] == 100


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_an_edit_of_a_decorated_kernel_in_a_package_may_use_torch_compile(tmp_path, backend):
    if backend == "inductor" and not shutil.which("g++"):
        pytest.skip("Inductor needs g++ on the CPU")
    source = "import torch\nfrom .sizes import ONE\n@torch.no_grad()\ndef launch(a, b, **_):\n    return ONE * a @ b\n"
    (tmp_path / "package").mkdir()
    (tmp_path / "package/sizes.py").write_text("ONE = 1")
    (tmp_path / "package/own.py").write_text(source)
    with argus.Evaluator(tasks.write(tmp_path, kernel="from package.own import launch")) as evaluate:
        result = evaluate(source=source + f"launch = torch.compile(launch, backend={backend!r})")
    assert (result.verdict, result.message) == ("ok", "")


def test_outputs_are_compared_in_the_wider_type():
    exact = torch.tensor([1.001, float("nan"), float("inf")], dtype=torch.float64)
    assert mismatch([exact.bfloat16()], [exact], None, None) is None
    assert mismatch([exact.bfloat16()], [exact], 1e-2, 0) is None
    assert "1 / 3" in mismatch([exact.bfloat16()], [exact], 1e-4, 0)
    assert "1 / 1" in mismatch([torch.tensor([2**53 + 1])], [torch.tensor([2**53])], 0, 0)
    assert "shape" in mismatch([exact[None]], [exact], 0, 0) and "2 tensors" in mismatch([exact, exact], [exact], 0, 0)


def test_eight_bit_operands_are_lower_precision_than_bfloat16():
    a, b = (torch.randn(64, 256, generator=torch.manual_seed(seed)).bfloat16() for seed in (0, 1))

    def errors(dtype):
        found = Errors()
        found.add([(a.to(dtype).float() @ b.to(dtype).float().T).bfloat16()], [a.float() @ b.float().T])
        return found

    errors(torch.float16).check_against(errors(torch.float32), 2)
    with pytest.raises(Rejected, match="relative error"):
        errors(torch.float8_e4m3fn).check_against(errors(torch.float32), 2)
