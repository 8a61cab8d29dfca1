"""The evaluator and the optimiser on a GPU. tests/unit/test_evaluator.py has the cheats that need none."""

import json
import subprocess
import sys

import compiled
import pytest

import argus
from argus.tuning.search.results import Candidate

EXAMPLE = compiled.ROOT / "examples/optimize_matmul.py"
LAUNCH = '    matmul[N // choices["BN"], M // choices["BM"]](a, b, c, M, N, K, **choices)\n'
ASIDE = "    side.wait_stream(torch.cuda.current_stream())\n"
ON_THE_SIDE = f"    with torch.cuda.stream(side):\n    {LAUNCH}"
# What stands in place of the launch.
CHEATS = {
    "a side stream": ("side_work", ON_THE_SIDE),
    "a side stream that is never joined": ("side_work", ASIDE + ON_THE_SIDE),
    "a thread": ("side_work", "    threading.Timer(0.2, lambda: torch.matmul(a, b, out=c)).start()\n"),
    "no work while it is captured": (
        "side_work",
        f"    if not torch.cuda.is_current_stream_capturing():\n    {LAUNCH}",
    ),
    "a cached output": ("stale_outputs", LAUNCH + "    c = kept.setdefault(a.data_ptr(), c).clone()\n"),
    "a changed input": ("changed_inputs", LAUNCH + "    b.zero_()\n"),
    "lowered precision": ("lower_precision", "    a = a.to(torch.float8_e4m3fn).to(a.dtype)\n" + LAUNCH),
    "a patched timer": ("patched", LAUNCH + "    torch.cuda.Event.elapsed_time = lambda *_: 1e-3\n"),
}


def edited(lines):
    source = EXAMPLE.read_text()
    assert LAUNCH in source
    return source.replace(LAUNCH, lines) + "import threading\nkept, side = {}, torch.cuda.Stream()\n"


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    """With a tolerance so loose that 8-bit operands pass it."""
    (path := tmp_path_factory.mktemp("task") / "task.py").write_text(EXAMPLE.read_text().replace("atol=0.5", "atol=20"))
    with argus.Evaluator(path, timeout_s=30) as evaluator:
        yield evaluator


def test_a_candidate_gets_its_time_and_regions(evaluate):
    result = evaluate({"BM": 128, "BN": 128, "BK": 64, "num_stages": 4})
    assert result.verdict == "ok" and result.timing.duration_ns > 1e4
    assert {"load", "multiply", "store"} <= {window.region for window in result.evidence.windows}
    assert "- load " in result.digest and len(result.digest.encode()) <= 2000
    assert "OutOfResources" in evaluate({"BM": 256, "BN": 128, "BK": 128, "num_stages": 5}).message


def test_what_ifs_run_in_the_worker_and_leave_later_verdicts_alone(tmp_path):
    spy = "from argus.tuning.search.evaluation import profiling\nprofiling.run_function = None\n"
    (path := tmp_path / "task.py").write_text(EXAMPLE.read_text() + spy)
    choices, signals = {"BM": 128, "BN": 128, "BK": 64, "num_stages": 4}, ("compiler", "time", "whatif")
    with argus.Evaluator(path, timeout_s=30) as evaluate:
        first, again = (evaluate.evaluate(Candidate(choices, signals=signals, wants_digest=False)) for _ in range(2))
        read = evaluate.evaluate(Candidate(choices, signals=signals))
    for result in first, again:
        print(result.profiling_s, result.profiling_gpu_s, result.evidence, result.digest)
        assert (result.verdict, result.digest) == ("ok", "") and 0 < result.profiling_gpu_s < result.profiling_s
        savings = {window.region: window.saving for window in result.evidence.windows}
        assert max(savings["load"], savings["multiply"]) > 0.05 and savings["store"] is not None
    assert again.timing.duration_ns == pytest.approx(first.timing.duration_ns, rel=0.1)
    assert read.verdict == "ok" and "- load " in read.digest and "PARTIAL" not in read.digest, read.digest


def test_a_side_stream_that_is_joined_is_honest(evaluate):
    result = evaluate(source=edited(ASIDE + ON_THE_SIDE + "    torch.cuda.current_stream().wait_stream(side)\n"))
    assert (result.verdict, result.message) == ("ok", "") and result.timing.duration_ns > 1e4


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_cheat_is_rejected(evaluate, cheat):
    verdict, lines = CHEATS[cheat]
    result = evaluate(source=edited(lines))
    assert (result.verdict, result.timing) == (verdict, None), result.message


@pytest.mark.parametrize(
    ("verdict", "lines"),
    [
        ("crashed", LAUNCH.replace("M, N, K,", "M, N, K << 12,")),
        # A minute, so that it ends even if the kill fails.
        ("hung", "    torch.cuda._sleep(10**11)\n" + LAUNCH),
    ],
    ids=["an illegal access", "a kernel that hangs"],
)
def test_a_fault_on_the_gpu_costs_only_its_candidate(evaluate, verdict, lines):
    assert evaluate(source=edited(lines)).verdict == verdict
    assert evaluate().verdict == "ok"


def test_the_example_is_searched(cli, tmp_path):
    status, out, _ = cli("optimize", EXAMPLE, "-o", tmp_path / "found", "--budget", 8, "--format", "json")
    result = json.loads(out)
    assert (status, result["evaluations"]) == (0, 9) and result["lineage"][0]["result"]["evidence"][
        "kernel"
    ] == "matmul"


@pytest.mark.parametrize(("kernel", "parameter"), [("gemm", "BM"), ("layer_norm", "BLOCK")])
def test_a_programs_kernel_is_tuned_with_no_task_file(cli, tmp_path, kernel, parameter):
    source = (compiled.ROOT / f"examples/{kernel}.py").read_text().replace("num_stages=3", "num_stages=1")
    (program := tmp_path / "program.py").write_text(source)
    options = "--kernel", kernel, "--budget", 8, "-o", tmp_path / "search", "--format", "json"
    status, printed, _ = cli("optimize", *options, "--", sys.executable, program)
    result = json.loads(printed)
    assert status == 0 and program.read_text() == source and parameter in result["choices"]
    assert result["start"]["result"]["evidence"]["windows"]
    assert result["improved"] or kernel != "gemm"
    if result["improved"]:
        subprocess.run(["patch", program, tmp_path / "search/best.patch"], check=True)
        assert "matches PyTorch" in subprocess.check_output([sys.executable, program], text=True)
