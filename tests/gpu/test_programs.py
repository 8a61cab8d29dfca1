"""Programs as people run them: graphs, torch.compile, libraries, servers, and saved launches."""

import shutil
import subprocess
import sys

import pytest
from programs import ROOT, argus_run, measured

from argus.cli.include_dir import FOLDER

BUMPS = """
import argus, torch
from counting import bump, bump_through_a_table
x = torch.zeros(1 << 16, device="cuda")
"""


def outputs(ran, *collectors):
    return {run["disturbance"]["outputs"] for collector in collectors for run in ran.runs(collector)}


def build(folder, *flags):
    nvcc = shutil.which("nvcc") or pytest.skip("needs nvcc on PATH")
    subprocess.run(
        [nvcc, "-arch=sm_90", *flags, f"-I{FOLDER}", ROOT / "tests/kernels/native.cu", "-o", folder / "native"],
        check=True,
    )
    return "./native"


def test_an_executable_takes_effect_once_and_its_timeline_has_none_of_argus(tmp_path, ncu):
    ran = argus_run(tmp_path, [], build(tmp_path, "-lineinfo"))
    assert ran.status == 0 and ran.err.count("sums 4084 4084, calls 1021: no error") == 1
    assert ran.by_region("gpu.kernels") == {"eager/chase": 1000, "replay/first/chase": 10, "replay/second/chase": 10}
    for signal in ("time.cycles", "executed.instructions"):
        assert {f"{host}/chase/add" for host in ("eager", "replay/first", "replay/second")} <= set(
            ran.by_region(signal)
        )
    assert outputs(ran, "probes", "ncu") == {"equal"}
    assert min(run["disturbance"]["outputs_bytes"] for run in ran.runs("probes")) > 16 << 20
    assert (ran.total("gpu.copies"), ran.total("gpu.memsets")) == (3, 0)


def test_a_build_without_line_information_is_told_the_flag(tmp_path):
    ran = argus_run(tmp_path, [], build(tmp_path))
    assert ran.status == 3 and "-lineinfo" in ran.findings("no_line_info")[0]["message"]
    assert ran.total("gpu.kernels") == 1020


def test_a_triton_kernel_in_a_graph_gets_every_signal(tmp_path, ncu):
    program = """
table = torch.tensor([x.data_ptr()], device="cuda")
def step():
    x.mul_(2)
    with argus.region("inner"):
        bump[(256,)](x)
        bump_through_a_table[(1,)](table)
step(); x.zero_()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    step()
argus.start()
for _ in range(6):
    with argus.region("replay"):
        graph.replay()
print("got", x[:2].tolist())
"""
    ran = measured(tmp_path, "--wait-for-start", BUMPS + program)
    assert ran.status == 0 and ran.err.count("got [126.0, 63.0]") == 1
    assert ran.total("gpu.kernels") == 18 and ran.by_region("gpu.kernels")["replay/inner/bump_through_a_table"] == 6
    for signal in ("time.cycles", "executed.instructions"):
        assert {"replay/inner/bump/write", "replay/inner/bump_through_a_table/add"} <= set(ran.by_region(signal))
    assert outputs(ran, "probes") == {"equal", "not checked"}


def test_a_replay_undoes_nothing_that_another_thread_writes_beside_it(tmp_path):
    program = """
import threading, time
beside, added, is_over = torch.zeros(4, device="cuda"), 0, False
assert abs(beside.data_ptr() - x.data_ptr()) < 2 << 20
bump[(256,)](x)
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    bump[(256,)](x)
def add():
    global added
    with torch.cuda.stream(torch.cuda.Stream()):
        while not is_over:
            beside.add_(1)
            added += 1
argus.start()
(thread := threading.Thread(target=add)).start()
for _ in range(4):
    time.sleep(0.1), graph.replay()
is_over = True
thread.join(), torch.cuda.synchronize()
print("kept", beside[0].item() == added > 100, x[0].item())
"""
    ran = measured(tmp_path, "--signals time --wait-for-start", BUMPS + program)
    assert ran.status == 0 and "kept True 5.0" in ran.err and outputs(ran, "probes") == {"equal"}


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_torch_compile_is_measured_with_a_marked_kernel_inside(tmp_path, mode):
    program = """
@torch.compile(fullgraph=True, mode=MODE)
def model(x):
    y = (x + 1).softmax(-1)
    bump[(256,)](y)
    return y
for _ in range(3):
    model(x)
argus.start()
with argus.region("step"):
    results = [model(x).clone() for _ in range(3)]
print("right", all(torch.allclose(y, x.softmax(-1) + 1) for y in results))
"""
    ran = measured(tmp_path, "--signals time,compiler --wait-for-start", f"{BUMPS}MODE = {mode!r}{program}")
    timed = set(ran.by_region("time.cycles"))
    assert ran.status == 0 and "right True" in ran.err and outputs(ran, "probes") == {"equal"}
    assert any(path.startswith("step/triton_") for path in timed) and any(path.endswith("/write") for path in timed)


def test_measure_finds_an_extension_that_is_already_loaded(tmp_path):
    pytest.importorskip("ninja", reason="PyTorch builds extensions with ninja")
    program = """
import argus, torch, torch_extension
launch, (x, y) = torch_extension.build(), torch.randn(2, 64, 4096, device="cuda", dtype=torch.bfloat16)
step = lambda: launch(x.data_ptr(), x.data_ptr(), y.data_ptr(), *x.shape, 0)
step()
report = argus.measure(step, argus.observe(signals="time,timeline"))
print(sorted(m.region for m in report.measurements if m.signal in ("time.cycles", "gpu.kernels")), report.findings)
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    step(), torch.cuda.synchronize()
print("afterwards", sum(event.device_type.name == "CUDA" for event in profile.events()))
"""
    out = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT / "examples/cuda", text=True)
    assert (
        "'rms_norm<__nv_bfloat16>'," in out and "'rms_norm<__nv_bfloat16>/squares'" in out and "afterwards 1" in out
    ), out


def test_a_library_kernel_is_looked_into_only_by_name(tmp_path, ncu):
    program = """
        import argus, torch
        x = torch.rand(2048, 2048, device="cuda").bfloat16()
        x @ x
        argus.start()
        x @ x, x @ x
    """
    ran = measured(tmp_path, "", program)
    (row,) = ran.rows("gpu.kernel_time")
    assert ran.status == 0 and row["attribution"] == "kernel" and not ran.runs("probes")
    named = measured(
        tmp_path, ["--kernel", row["kernel"], "--signals=instructions", "--wait-for-start"], program, capture="named"
    )
    assert named.status == 0 and named.total("executed.opcode.HGMMA") > 0 and outputs(named, "ncu") == {"equal"}


def test_one_kernel_among_100_000_launches_gets_every_default_signal_from_one_start(tmp_path, ncu):
    program = """
print("started")
for _ in range(50_000):
    bump[(256,)](x)
    x.neg_()
print("sum", x.sum().item())
"""
    ran = measured(tmp_path, "--kernel bump", BUMPS + program)
    assert ran.status == 0 and ran.err.count("started\n") == 1 and "sum 0.0" in ran.err.replace("-0.0", "0.0")
    for signal in (
        "sass.instructions",
        "time.cycles",
        "wait.cycles",
        "pc.samples",
        "executed.instructions",
        "memory.global.sectors",
    ):
        assert ran.rows(signal, "bump")
    assert ran.total("gpu.kernels") == 50_000 and all(run["isolated"] for run in ran.runs("ncu"))


@pytest.mark.parametrize(
    ("bound", "fewest", "most"),
    [("--stop-after 30", 30, 30), ("--stop-after request:7", 14, 14), ("--duration 1", 20, 2000)],
)
def test_a_server_that_never_ends_is_bounded(tmp_path, bound, fewest, most):
    program = """
import time
while True:
    with argus.region("request"):
        bump[(256,)](x), bump[(256,)](x)
    time.sleep(0.002)
"""
    ran = measured(
        tmp_path, [*f"--kernel bump --signals time,timeline {bound}".split(), "--between=echo reset"], BUMPS + program
    )
    assert ran.status == 0 and fewest <= ran.total("gpu.kernels") <= most and ran.err.count("reset\n") == 1
    assert ran.total("time.cycles", "request/bump") > 0


def test_children_are_measured_however_they_start_and_end(tmp_path):
    program = """
        import multiprocessing, argus
        def work(name):
            import torch
            from counting import bump
            x = torch.empty(256, device="cuda")
            with argus.region(name):
                bump[(1,)](x)
        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                child = multiprocessing.get_context(method).Process(target=work, args=(method,))
                child.start(), child.join()
    """
    ran = measured(tmp_path, "--signals time,timeline --once", program)
    assert ran.status == 0 and ran.by_region("gpu.kernels") == {"fork/bump": 1, "spawn/bump": 1}
    assert ran.total("time.cycles", "fork") > 0 < ran.total("time.cycles", "spawn")


def test_the_programs_own_profiler_keeps_working(tmp_path):
    program = """
bump[(256,)](x)
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    x.sin(), torch.cuda.synchronize()
print("it saw", sum(event.device_type.name == "CUDA" for event in profile.events()))
"""
    ran = measured(tmp_path, "--signals time", BUMPS + program)
    assert (
        ran.status == 0 and "it saw 1" in ran.err and "torch.profiler" in ran.findings("other_profiler")[0]["message"]
    )


def test_a_saved_launch_is_measured_alone_though_the_program_filled_the_gpu(tmp_path, ncu):
    program = """
import gluon_gemm
inputs = gluon_gemm.make_inputs(1024)
free, total = torch.cuda.mem_get_info()
taken = torch.empty(max(free - int(total * SHARE), 0), dtype=torch.uint8, device="cuda")
gluon_gemm.launch(*inputs)
"""
    ran = measured(tmp_path, "--save-launch", BUMPS + "SHARE = 0.04" + program)
    assert ran.status == 0 and outputs(ran, "probes", "ncu") == {"equal"}
    (tmp_path / "program.py").unlink()
    alone = argus_run(tmp_path, ["--from", "capture"], capture="alone")
    assert alone.status == 0 and outputs(alone, "probes", "ncu") == {"equal"}
    assert all(run["isolated"] for run in alone.report["runs"] if run["gpu"])
    assert set(alone.by_region("time.cycles")) == set(ran.by_region("time.cycles"))
    assert alone.total("executed.opcode.HGMMA") == ran.total("executed.opcode.HGMMA") > 0
