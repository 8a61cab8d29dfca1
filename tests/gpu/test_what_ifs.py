"""What-ifs of the examples run to their end on a copy, and the program's own results stay right."""

import sys

import pytest
import what_if_fixes
from harness import ROOT
from programs import measured

import argus

# The first target of each is a large part of its kernel's time.
TARGETS = {
    "attention": ("softmax", "qk", "pv", "load_kv", "store", "MUFU.EX2", "softmax+load_kv"),
    "gemm": ("mma", "load", "store"),
    "gluon_gemm": ("mma", "load", "store", "load+mma"),
    "layer_norm": ("normalise", "statistics"),
}


def test_without_a_target_regions_and_pairs_are_timed(cli, tmp_path):
    options = "-o", tmp_path / "capture", "--kernel", "attention", "--signals", "whatif"
    status, out, err = cli("run", *options, "--", sys.executable, ROOT / "examples/attention.py")
    assert status == 0 and "matches PyTorch" in err, out + err
    print(out)
    rows = argus.load(tmp_path / "capture").measurements
    shares = {m.context["what_if"]: m.value for m in rows if m.signal == "whatif.saving_share"}
    assert len(shares) == 13 and max(shares, key=shares.get).count("+") == 1


@pytest.mark.parametrize("name", TARGETS)
def test_every_target_gets_a_saving(cli, tmp_path, name):
    asked = [word for target in TARGETS[name] for word in ("--what-if", target)]
    options = "-o", tmp_path / "capture", "--kernel", name, "--signals", "compiler", *asked
    status, out, err = cli("run", *options, "--", sys.executable, ROOT / f"examples/{name}.py")
    assert status == 0 and "matches PyTorch" in err, out + err
    print(out)
    report = argus.load(tmp_path / "capture")
    shares = {m.context["what_if"]: m for m in report.measurements if m.signal == "whatif.saving_share"}
    assert set(shares) == set(TARGETS[name]) and 0 < shares[TARGETS[name][0]].low < 1
    first = {m.signal: m for m in report.measurements if m.context.get("what_if") == TARGETS[name][0]}
    assert all(1000 < first[f"whatif.{each}"].low < 2100 for each in ("clock", "clean_clock"))
    left = (1 - first["whatif.saving_share"].value) * first["whatif.clock"].value / first["whatif.clean_clock"].value
    assert first["whatif.saving_cycles_share"].value == pytest.approx(1 - left, abs=0.03)
    assert all(run.isolated for run in report.runs if run.collector == "whatif")


def test_cycles_are_the_time_at_the_clock(tmp_path):
    """A spin lasts a set number of cycles, so its time gives the clock without any reading between kernels."""
    program = """
        import torch, triton, triton.language as tl, argus
        from planted import spin

        @triton.jit
        def spinning(x_ptr, CYCLES):
            spin(CYCLES)
            with argus.region("work"):
                x = tl.load(x_ptr + tl.arange(0, 32))
                for _ in range(200):
                    for _step in tl.static_range(128):
                        x = x * 0.999 + 0.5
                tl.store(x_ptr + tl.arange(0, 32), x)

        x = torch.rand(32, device="cuda")
        for _ in range(4):
            spinning[(1,)](x, 2_000_000, num_warps=1)
        torch.cuda.synchronize()
    """
    ran = measured(tmp_path, "--kernel spinning --signals compiler --what-if work", program)
    found = {m["signal"].removeprefix("whatif."): m["value"] for m in ran.rows("whatif")}
    print(found, ran)
    assert not ran.findings("what_if_clocks") and not ran.findings("what_if_clock_differs")
    assert found["saving_cycles"] == pytest.approx(found["saving"] * found["clean_clock"] / 1e3, rel=0.05)
    assert found["saving_cycles_share"] == pytest.approx(found["saving_share"], abs=0.005)
    rest_ns = found["saving"] / found["saving_share"] - found["saving"]
    assert rest_ns * found["clock"] / 1e3 == pytest.approx(2_000_000, rel=0.02)


def test_a_role_of_a_closed_kernel_gets_a_saving(tmp_path):
    program = """
        import torch
        x = torch.rand(4096, 4096, device="cuda").bfloat16()
        print("same", all(torch.equal(x @ x, x @ x) for _ in range(3)))
    """
    ran = measured(tmp_path, "--kernel nvjet* --signals whatif", program)
    shares = {m["context"]["what_if"]: m["value"] for m in ran.rows("whatif.saving_share")}
    print(shares, ran)
    assert "same True" in ran.err and not ran.findings("what_if_failed")
    assert max(share for target, share in shares.items() if "main_loop" in target and "+" not in target) > 0.1


def shares_of(cli, folder, kernel, targets, command):
    asked = [word for target in targets for word in ("--what-if", target)]
    options = "-o", folder / "capture", "--kernel", kernel, "--signals", "whatif", "--scope", "launch=1", *asked
    status, out, err = cli("run", *options, "--", *command)
    assert status == 0, out + err
    rows = argus.load(folder / "capture").measurements
    print(shares := {m.context["what_if"]: m.value for m in rows if m.signal == "whatif.saving_share"})
    assert set(shares) == set(targets)
    return shares


# The real fix saves more than the least. Loads that nothing waits for must still take their time in DRAM.
@pytest.mark.parametrize(
    ("name", "fix", "least", "cheaper"),
    [
        ("uncoalesced_access", "fix:coalesced", 0.6, "LDG+STG"),
        ("bank_conflicts", "fix:conflict-free", 0.5, "LDG+LDS+STG"),
        ("padded_rings", "fix:conflict-free", 0.5, None),
        ("load_latency", "fix:prefetched", 0.6, "fix:cached"),
        ("spills", "fix:no-spills", 0.8, None),
        ("warp_barrier", "fix:no-barrier-wait", 0.4, None),
        ("tail_waves", "fix:whole-waves", 0.4, None),
    ],
)
def test_a_fix_saves_much_where_its_fault_is(cli, tmp_path, name, fix, least, cheaper):
    (source,) = (each for each in what_if_fixes.CASES if each.stem == name)
    command = [*what_if_fixes.compiled(source, tmp_path), "faulty"]
    shares = shares_of(cli, tmp_path, "faulty_*", [fix, *filter(None, [cheaper])], command)
    assert least < shares[fix] < (shares[cheaper] - 0.02 if cheaper else 1)


def test_prefetched_copies_still_read_all_their_bytes(tmp_path):
    """On an H100 the fixed kernel is bound by DRAM, so no variant that reads as much can be far ahead of it."""
    (source,) = (each for each in what_if_fixes.CASES if each.stem == "more_stages")
    found = what_if_fixes.measured(source, what_if_fixes.compiled(source, tmp_path), tmp_path)
    assert found["basis"] == "measured" and found["gain"] - 0.1 < found["stated"] < found["gain"] + 0.03


def test_whole_waves_leave_no_sm_with_two_ctas(cli, tmp_path):
    """One and a half waves take as long as two. All start at once, and some SMs get two of the first wave's CTAs."""
    (source,) = (each for each in what_if_fixes.CASES if each.stem == "tail_waves")
    (edited := tmp_path / source.name).write_text(source.read_text().replace("(ctas + 1)", "(ctas + ctas / 2)"))
    command = [*what_if_fixes.compiled(edited, tmp_path), "faulty"]
    shares = shares_of(cli, tmp_path, "faulty_*", ["fix:whole-waves"], command)
    assert shares["fix:whole-waves"] == pytest.approx(1 - 1.5 / 2, abs=0.05)


@pytest.mark.parametrize(
    ("name", "fixes"),
    [("gemm", "prefetched conflict-free no-barrier-wait"), ("layer_norm", "prefetched cached no-barrier-wait")],
)
def test_fixes_of_triton_kernels_run_to_their_end(cli, tmp_path, name, fixes):
    command = [sys.executable, ROOT / f"examples/{name}.py"]
    assert all(
        -0.5 < each < 1
        for each in shares_of(cli, tmp_path, name, [f"fix:{f}" for f in fixes.split()], command).values()
    )
