"""Findings about a program's step, in written timelines whose answers are known."""

import pytest
from scripted import Script, found, reported, values

from argus.reports import operator_tables

SGEMM = "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_warpsize2x2x1_ffma_execute_kernel"


def steps(*kinds, count=10, **fields):
    """Each kind of step has calls: their kernel, the host's time before them, and the GPU's time. None waits."""
    script, host, gpu = Script(gpu="NVIDIA H100", **fields), 0, 0
    for calls in kinds * count:
        for line, (kernel, host_us, gpu_us) in enumerate(calls, 1):
            script.at("forward", f"Net.layers.{line}", "op", line=f"net.py:{line}")
            host += host_us
            if kernel is None:
                script.call("sync", "", host, host := max(host, gpu) + 3)
            else:
                script.launch(kernel, "", host, gpu := max(gpu, host + 5), gpu := gpu + gpu_us)
                host += 2
    return script


def advice(*kinds, **how):
    return {f.kind: f.advice for f in reported(steps(*kinds, **how)).findings if f.advice}


def test_a_faster_kernel_saves_its_time_where_the_gpu_sets_the_pace():
    (fp32,) = advice([(SGEMM, 8, 1000), ("other", 8, 1000)]).values()
    assert fp32.step_saving_ns == pytest.approx(860_000, rel=0.01) and fp32.source == "net.py:1"
    assert fp32.is_estimate and fp32.confidence == "likely" and fp32.evidence


def test_a_faster_kernel_saves_nothing_where_the_host_sets_the_pace():
    assert "fp32_products" not in advice([(SGEMM, 150, 100), ("other", 150, 100)])


def test_a_wait_costs_the_time_that_the_host_then_needs_to_get_ahead():
    found = advice([("a", 148, 10), ("b", 8, 500), (None, 1, 0)])["synchronising_call"]
    assert found.step_saving_ns == pytest.approx(160_000, rel=0.05) and found.source == "net.py:3"


def test_a_wait_before_which_the_host_is_behind_costs_nothing():
    assert "synchronising_call" not in advice([("a", 190, 5), ("b", 190, 5), (None, 10, 0)])


def test_a_run_of_small_kernels_would_take_as_long_as_its_longest():
    small = [(f"vectorized_elementwise_kernel<{n}>", 3, time_us) for n, time_us in enumerate((100, 200, 100))]
    fused = advice([*small, ("product", 3, 600)])["unfused_elementwise"]
    assert fused.step_saving_ns == pytest.approx(200_000, rel=0.01) and "wrap the Net in" in fused.suggestion
    assert "unfused_elementwise" not in advice([small[0], ("product", 3, 600), small[1], ("other", 3, 600)])


def test_a_fused_run_takes_in_a_softmax_whose_launch_stays():
    def saved_us(middle):
        small = [(name, 98, 1) for name in ("vectorized_elementwise_kernel<0>", middle, "elementwise_kernel<2>")]
        return advice([*small, ("product", 98, 1)])["unfused_elementwise"].step_saving_ns / 1e3

    assert saved_us("elementwise_kernel<1>") == pytest.approx(2 * 99, rel=0.01)
    assert saved_us("cunn_SoftMaxForward<4>") == pytest.approx(99, rel=0.01)


@pytest.mark.parametrize(
    ("gpu_us", "source", "recording_us"), [(1, None, 20), (35.8, None, 20), (50, None, 0), (1, "trace.json", 0)]
)
def test_recording_lengthens_only_a_step_that_argus_recorded_and_the_host_paces(gpu_us, source, recording_us):
    report = reported(steps([(f"kernel{n}", 38, gpu_us) for n in range(20)], count=30, source=source))
    assert report.steps[0].recording_ns == pytest.approx(recording_us * 1000, abs=1)
    assert ("Recording adds an estimated 20.00 us" in str(report)) == bool(recording_us)
    assert bool(found(report, "launch_bound")) == (gpu_us == 1)


def test_a_kernel_for_its_own_gpu_is_not_called_older():
    script = steps([("ampere_bf16_s16816gemm_bf16_128x128_ldg8", 8, 1000), ("other", 8, 100)])
    assert found(reported(script), "older_kernel")
    script.timeline = Script(gpu="NVIDIA A100-SXM4-80GB").timeline
    assert not found(reported(script), "older_kernel")


def test_a_servers_steps_are_grouped_by_kind_and_each_kind_is_judged():
    prefill, decode = (
        [("embed", 8, 20), (kernel, 8, time_us), ("pick", 8, 20)] for kernel, time_us in ((SGEMM, 4000), ("gemv", 400))
    )
    script = steps(*[decode] * 4, prefill, count=8)
    script.ranges += [
        {**script.calls[at], "region": "step", "end_ns": script.calls[at + 2]["end_ns"]} for at in range(0, 120, 3)
    ]
    report = reported(script)
    (step,) = report.steps
    assert [(k.steps, k.duration_ns, k.kernel) for k in step.kinds] == [(8, 4_040_000, SGEMM), (31, 440_000, "gemv")]
    assert found(report, "fp32_products")[0].advice.step_share == pytest.approx(
        8 * 3440 / (8 * 4040 + 31 * 440), rel=0.01
    )
    assert "a mean of 2 kinds" in str(report)


def test_operators_add_up_to_the_step():
    report = reported(steps([("a", 98, 10), ("b", 8, 50), ("c", 8, 20)]))
    (step,) = report.steps
    times, idle = (values(report, f"operator.{signal}") for signal in ("kernel_time", "idle_time"))
    assert times == {
        f"forward/Net.layers.*/op/{kernel}": time_us for kernel, time_us in zip("abc", (10, 50, 20), strict=True)
    }
    assert 1000 * sum(idle.values()) == step.parts_ns["gpu.idle_time"] and list(idle) == ["forward/Net.layers.*/op/a"]
    (tree,) = operator_tables.tree(report._joined)
    assert [(row[0], row[-1]) for row in tree.rows[:4]] == [
        ("forward", ""),
        ("  Net.layers.*", ""),
        ("    op", "net.py:1"),
        ("      a", ""),
    ]


def test_a_pause_costs_a_program_whose_gpu_stays_busy_only_one_step():
    script = Script(pauses=[(50, 2000)])
    for number in range(30):
        issued, start = (10 * number, 20 + 300 * number) if number < 5 else (1950 + 10 * number, 520 + 300 * number)
        script.launch("k", "", issued, start, start + 300)
    (step,) = reported(script).steps
    assert step.steady >= 24 and step.duration_ns == 300_000


def test_one_pass_through_a_model_has_no_step():
    (step,) = reported(steps([("a", 8, 100), ("b", 8, 100)] * 10, count=1)).steps
    assert not step.steady
