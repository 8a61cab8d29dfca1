"""What-ifs that model a fix: what they change, what they leave, and what their verifier refuses."""

import re
from dataclasses import replace

import native
import numpy as np
import pairs
import pyarrow.parquet as pq
import pytest
import what_if_fixes
from compiled import ROOT, built
from what_ifs import WASTEFUL, case

from argus.binary.elf import Cubin
from argus.binary.kernel import kernel_named
from argus.isa import opcodes as ops
from argus.isa.instruction import READ_SCOREBOARD, STALL, WAIT_MASK
from argus.isa.lanes import WORD, computed, operands_of
from argus.isa.sm90 import encoding as op
from argus.model.launches import Shape
from argus.model.what_ifs import Fix, Reason, fix_of
from argus.variants.fixes import variant as builder
from argus.variants.fixes.edits import edits_for
from argus.variants.fixes.targets import Launched
from argus.variants.fixes.verify import verify
from argus.variants.what_if import targets

LANES = np.arange(32)


def own(name):
    return case(name, WASTEFUL) if name in ("columns", "rows", "tile", "linked") else case(name)


def launched(name, grid=(140, 1, 1)):
    return Launched(own(name).kernel, Shape(grid, own(name).kernel.block or (256, 1, 1)), 132)


def made(name, target, **launch):
    return builder.fixed(fix_of(target), own(name).facts, launched(name, **launch), target, own(name).target(target))


def code_of(name, target, **launch):
    variant = made(name, target, **launch)
    assert not variant.deletion.declined
    return kernel_named(Cubin(variant.image), own(name).kernel.name).instructions


def test_the_code_and_the_grid_suggest_fixes():
    def suggested(name, ctas):
        return {fix.value.removeprefix("fix:") for fix in launched(name, (ctas, 1, 1)).suggested()}

    assert suggested("columns", 132) == {"coalesced", "prefetched"}
    assert suggested("tile", 100) == {"conflict-free", "prefetched", "no-barrier-wait"}
    assert suggested("rows", 140) == {"whole-waves"} and suggested("rows", 260) == set()


def new_addresses(code, access, addresses, runs):
    """Runs the disassembled instructions before a coalesced access, in a warp whose registers otherwise hold junk."""
    start = max(each.index for each in code[: access.index] if "SR_LANEID" in each.text)
    pair = int(operands_of(code[start + 1])[2][1:])
    values = {f"R{pair}": addresses & WORD, f"R{pair + 1}": addresses >> 32, "SR_LANEID": LANES, "RZ": 0 * LANES}

    def value(text):
        return int(text, 16) + 0 * LANES if "0x" in text else values.get(text, 0xBAD * LANES)

    for each in code[start : access.index]:
        parts = operands_of(each)
        if each.opcode == "SHFL.IDX":
            values[parts[1]] = value(parts[2])[value(parts[3]) % 32]
        elif each.opcode == "VOTE.ANY":
            assert parts[2] == (access.guard[1:] or "PT")
            values[parts[0]] = int(runs @ (1 << LANES)) + 0 * LANES
        elif each.opcode == "SHF.R.W.U32":
            values[parts[0]] = value(parts[1]) >> value(parts[2]) % 32
        elif each.opcode == "SGXT.W":
            values[parts[0]] = value(parts[1]) % 2 * WORD
        elif each.opcode == "IMAD.WIDE":
            high = f"R{int(parts[0][1:]) + 1}"
            total = value(parts[1]) * value(parts[2]) + value(parts[0]) + (value(high) << 32)
            values |= {parts[0]: total & WORD, high: total >> 32}
        else:
            values |= computed(each, value) or pytest.fail(each.text)
    pair = int(re.search(r"R(\d+)\.64\]", access.operands)[1])
    return (values[f"R{pair}"] + (values[f"R{pair + 1}"] << 32))[runs]


def test_coalesced_accesses_to_a_tiles_columns_take_its_rows():
    code = code_of("columns", "fix:coalesced")
    store = next(each for each in code if each.is_a(ops.GLOBAL_STORE))
    tile = (7 << 32) - (1 << 16) + 4096 * LANES[:, None] + 4 * LANES
    rows = [new_addresses(code, store, column, LANES >= 0) for column in tile.T]
    assert np.array_equal(rows, tile)


def test_a_coalesced_access_stays_in_a_block_that_a_lane_which_runs_it_touched():
    code, random = code_of("columns", "fix:coalesced"), np.random.default_rng(0)
    (load,) = (each for each in code if each.is_a(ops.GLOBAL_LOAD) and each.guard)
    assert any("-0xc]" in each.text and each.guard for each in own("columns").kernel.instructions)
    for _ in range(50):
        addresses = (random.integers(1, 1 << 12, 32) << 32) + 4 * random.integers(-40, 40, 32)
        runs = random.random(32) < 0.5
        assert set(new_addresses(code, load, addresses, runs) // 128) <= set((addresses[runs] - 12) // 128)


def test_conflicting_accesses_all_read_the_start_of_the_ctas_shared_memory():
    code = code_of("tile", "fix:conflict-free")
    shared = [each for each in code if each.is_a(ops.SHARED_ACCESS)]
    assert [each.opcode for each in shared] == ["LDS", "LDSM.16.MT88.4", "LDS.64", "LDS.S16"]
    assert {each.operands.partition(", ")[2] for each in shared} == {f"[{code[1].operands.partition(',')[0]}]"}
    assert [each.operands.startswith("RZ") for each in shared] == [True, False, True, False]


def test_whole_waves_leave_out_the_last_ctas_and_scale_the_time():
    grid = 7, 5, 32  # eight CTAs fit an SM, so a wave is 1,056
    start = "; ".join(each.text for each in code_of("rows", "fix:whole-waves", grid=grid)[:7])
    assert "R2, R3, 0x5, R2; IMAD R0, R2, 0x7, R0; ISETP.GE.U32.AND P0, PT, R0, 0x420, PT; @P0 EXIT" in start
    variant = made("rows", "fix:whole-waves", grid=grid)
    assert (variant.scale, variant.grid) == (1120 / 1056, None)


def test_where_all_ctas_start_at_once_whole_waves_are_a_smaller_grid():
    """The first 132 CTAs of the recorded launch lie on 124 SMs, so the exit of the others would leave two on some."""
    records = pq.read_table(ROOT / "tests/recorded/findings/barrier_imbalance/runs/r2/launch-1.parquet").to_pylist()
    assert len({each["sm"] for each in records if each["cta"] < 132}) == 124
    for grid, smaller in {(200, 1, 1): (132, 1, 1), (16, 9, 1): (16, 8, 1)}.items():
        variant = made("rows", "fix:whole-waves", grid=grid)
        assert (variant.grid, variant.scale) == (smaller, np.prod(grid) / np.prod(smaller))
        assert f"R0, {np.prod(grid):#x}, PT" in code_of("rows", "fix:whole-waves", grid=grid)[5].text
    assert "none has about 132 CTAs" in made("rows", "fix:whole-waves", grid=(7, 5, 4)).deletion.declined


def test_a_kernel_that_reads_its_grids_size_keeps_that_grid():
    kernel = built("gluon_gemm").kernel
    assert Launched(kernel, built("gluon_gemm").shape, 132).reads_its_grid
    assert not launched("rows").reads_its_grid


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("name", "target", "text", "count"),
    [
        ("columns", "fix:prefetched", "LDG.E.CONSTANT RZ, ", 2),
        ("columns", "fix:coalesced@sum", "SR_LANEID", 2),
        ("rows", "fix:cached", "LDS.128", 2),
        ("tile", "fix:no-barrier-wait", "0x0, 0x20", 1),
        ("gemm", "fix:prefetched", "DEPBAR.LE SB0, 0xa", 1),
        ("gemm", "fix:prefetched", "LDGSTS", 0),
    ],
)
def test_what_a_fix_becomes(name, target, text, count):
    assert sum(text in each.text for each in code_of(name, target)) == count


@pytest.mark.parametrize(("shared_kb", "ctas", "percent"), [(32, 132, 29), (32, 1000, 58), (200, 132, 89)])
def test_prefetched_copies_leave_l1_the_shared_memory_that_no_cta_needs(shared_kb, ctas, percent):
    """Its registers let four CTAs of 64 threads onto an SM."""
    gemm, small = own("gemm"), Shape((ctas, 1, 1), (64, 1, 1), shared_kb << 10)
    target = gemm.target("fix:prefetched")
    variant = builder.fixed(Fix.PREFETCHED, gemm.facts, launched := Launched(gemm.kernel, small, 132), "", target)
    assert launched.carveout_percent == percent and variant.wants_l1 and not made("columns", "fix:prefetched").wants_l1


def test_spills_are_deleted():
    assert made("through_local", "fix:no-spills").deletion == replace(
        builder.what_if(own("through_local").facts, "", own("through_local").target("LDL+STL")).deletion,
        target="fix:no-spills",
    )


def test_a_store_stays_if_it_could_land_on_what_steers():
    kept = {
        own("linked").kernel.instructions[each.index].mnemonic: each
        for each in made("linked", "fix:coalesced").deletion.kept
    }
    assert kept["STG"].reason is Reason.ADDRESS


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize(
    ("name", "target", "grid", "why"),
    [
        ("rows", "fix:coalesced", 140, "no global access that may be uncoalesced"),
        ("rows", "fix:whole-waves", 264, "whole waves already"),
        ("rows", "fix:whole-waves", 100, "more CTAs than the GPU's 132 SMs"),
        ("rows", "fix:no-spills", 140, "no local memory"),
        ("through_a_flag", "fix:whole-waves", 140, "`BRA` at"),
        ("multicast", "fix:whole-waves", 140, "the other CTAs of its cluster"),
        ("through_shared", "fix:no-barrier-wait", 140, "`STG.E` at"),
        ("gluon_gemm", "fix:no-barrier-wait", 140, "warps that keep in step"),
        ("gluon_gemm", "fix:prefetched", 140, "this fix can't change"),
        ("through_async_copy", "fix:prefetched", 140, "computes the address"),
    ],
)
def test_declined(name, target, grid, why):
    variant = made(name, target, grid=(grid, 1, 1))
    assert why in variant.deletion.declined and not variant.image


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("fix:coalesce", "The fixes are: fix:coalesced, "),
        ("coalesced", 'Did you mean "fix:coalesced"?'),
        ("fix:coalesced@sun", 'Did you mean "sum"?'),
        ("fix:coalesced@", "lacks a target"),
        ("fix:whole-waves@sum", 'Leave out "@sum"'),
        ("fix:cached+sum", "Time each by itself"),
        ("sum+fix:cached", "Time each by itself"),
    ],
)
def test_a_wrong_name_is_explained(target, said):
    assert own("columns").target(target) is None and said in targets.why_not_found(target, [own("columns").code])


def before_first(at, change):
    def edit(edits):
        run = edits.before[min(edits.before)]
        run[at] = change(run[at])

    return edit


def first_word(change):
    def edit(edits):
        edits.words[min(edits.words)] = change(edits.words[min(edits.words)])

    return edit


def in_prologue(at, change):
    return lambda edits: edits.prologue.__setitem__(at, change(edits.prologue[at]))


def lane_in_stack_pointer(edits):
    run = edits.before[min(edits.before)]
    run[0], run[7], run[-1] = op.DESTINATION.put(run[0], 1), op.SOURCE_C.put(run[7], 1), op.SOURCE_A.put(run[-1], 1)


UNSAFE = "isn't known to be safe"
BROKEN = {
    "a wider block": ("columns", Fix.COALESCED, before_first(-2, lambda w: op.IMMEDIATE.put(w, -4096)), UNSAFE),
    "any lane": ("columns", Fix.COALESCED, before_first(7, lambda w: op.scheduled(op.nop(), 6)), UNSAFE),
    "no stall": ("columns", Fix.COALESCED, before_first(-1, lambda w: STALL.put(w, 1)), "stall cycles"),
    "no wait": ("columns", Fix.COALESCED, before_first(3, lambda w: WAIT_MASK.put(w, 0)), "may still be using"),
    "a live register": ("columns", Fix.COALESCED, lane_in_stack_pointer, "isn't free"),
    "an unread address": ("columns", Fix.COALESCED, lambda edits: edits.after.clear(), UNSAFE),
    "more registers": ("columns", Fix.COALESCED, lambda edits: setattr(edits, "registers", 40), "its registers"),
    "an offset": ("tile", Fix.CONFLICT_FREE, first_word(lambda w: w | 1 << 60), UNSAFE),
    "no base": ("tile", Fix.CONFLICT_FREE, lambda edits: edits.prologue.pop(), "doesn't start as"),
    "an early base": ("tile", Fix.CONFLICT_FREE, in_prologue(0, lambda w: STALL.put(w, 1)), "stall cycles"),
    "an unguarded load": ("columns", Fix.PREFETCHED, first_word(lambda w: READ_SCOREBOARD.put(w, 7)), UNSAFE),
    "a load where a copy read nothing": ("gemm", Fix.PREFETCHED, first_word(lambda w: w ^ 8 << 12), UNSAFE),
    "a load beside what a copy read": ("gemm", Fix.PREFETCHED, first_word(lambda w: w ^ 1 << 50), UNSAFE),
    "a late copy": ("gemm", Fix.PREFETCHED, lambda edits: edits.words.pop(min(edits.words)), "a copy that stays"),
    "half a CTA": ("tile", Fix.NO_BARRIER_WAIT, first_word(lambda w: w | 1 << 48), UNSAFE),
    "some threads exit": ("rows", Fix.WHOLE_WAVES, in_prologue(0, lambda w: w ^ 4 << 72), "doesn't start as"),
}


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("how", BROKEN)
def test_the_verifier_refuses_a_broken_variant(monkeypatch, how):
    name, fix, edit, fault = BROKEN[how]

    def broken(*arguments):
        edit(edits := edits_for(*arguments))
        return edits

    assert made(name, fix.value).image
    monkeypatch.setattr(builder, "edits_for", broken)
    variant = made(name, fix.value)
    assert fault in variant.deletion.declined and not variant.image


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fix", "text"),
    [
        ("linked", Fix.COALESCED, "STG"),
        ("through_shuffle", Fix.PREFETCHED, "LDG"),
        ("through_shuffle", Fix.CACHED, "LDG"),
        ("through_shared", Fix.CONFLICT_FREE, "STS"),
    ],
)
def test_the_verifier_refuses_a_change_to_what_steers(name, fix, text):
    built = builder.built(fix, own(name).facts, launched(name), frozenset(own(name).indexes(text)))
    assert "is steered by" in verify(fix, own(name).facts, *built)[0]


@pytest.mark.slow
def test_the_benchmark_judges_a_recorded_pair():
    times = pairs.results()["bank_conflicts"]
    found = what_if_fixes.judged("bank_conflicts", times, pairs.capture_of("bank_conflicts", "both"))
    assert (found["basis"], found["afterwards"]) == ("ceiling", "gone")
    assert found["error"] == pytest.approx(times["saves_at_most"] - (1 - 1 / times["speedup"]), abs=0.005)
    missed = what_if_fixes.judged("spills", times, pairs.capture_of("bank_conflicts", "both"))
    summary = what_if_fixes.summary({"one": found, "other": missed}, {})
    assert (summary["fixes"], summary["worst_fix_error"], summary["of_fixes"]["gone_or_smaller"]) == (
        2,
        found["gain"],
        1,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", [each for each in what_if_fixes.CASES if each.suffix == ".cu"], ids=lambda each: each.stem
)
def test_each_program_of_the_benchmark_builds(source, tmp_path):
    native.nvcc("--version")
    assert what_if_fixes.compiled(source, tmp_path)[0].exists()
