"""The study's kernels on the CPU: in Triton's interpreter, in a stand-in for Gluon, and compiled for sm_90."""

import itertools
import os
import subprocess
import sys
import types
from dataclasses import replace

import compiled
import gluon_standin
import numpy as np
import pytest
import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver, interpreter
from what_ifs import case_of

from argus.binary.elf import Cubin
from argus.binary.kernel import kernel_named
from argus.model.regions import UNMARKED
from argus.tuning.search import rules
from argus.variants.totals import record
from argus.variants.what_if.variant import what_if
from argus.variants.windows import REST
from studies.kernel_search import binaries, check, what_ifs
from studies.kernel_search.configurations import ATTENTIONS, BY_NAME, GEMMS, PRACTICE, STUDIED, family, task_of
from studies.kernel_search.kernels import gemm
from studies.kernel_search.kernels.attention import Attention
from studies.kernel_search.kernels.gemm import Gemm
from studies.kernel_search.kernels.stream_k import flags, kept_steps
from studies.kernel_search.kernels.trimming import strips, trimmed_width

pytestmark = pytest.mark.slow

GEMM = Gemm("ragged", 328, 256, 512)
ADDRESS = 0x7F00_0000_0000


def choices_of(configuration, **options):
    first = task_of(BY_NAME["gpt2/qkv/8192" if configuration is GEMM else "gpt2/8x1024"]).starts[0]
    return [first | dict(zip(options, values, strict=True)) for values in itertools.product(*options.values())]


def assert_right(configuration, choices, dtype, run, sms=5):
    kernels, inputs = family(configuration), configuration.inputs("cpu", dtype)
    launches, out = kernels.plan(*inputs, **choices, sms=sms)
    out.fill_(torch.nan)
    run(launches, out)
    expected = kernels.library(*(each.float() if torch.is_tensor(each) else each for each in inputs))
    torch.testing.assert_close(out.float(), expected, rtol=5e-3, atol=5e-3, msg=lambda text: f"{choices}: {text}")


def attentions():
    return [Attention("small", 1, 4, 2, 256, 64, causal) for causal in (False, True)]


def interpreted():
    patch = interpreter._patch_lang_tensor

    def patch_for_new_numpy(tensor, scope):  # Triton 3.6 takes int() of an array, which NumPy 2.4 refuses
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    interpreter._patch_lang_tensor = patch_for_new_numpy
    gemms = choices_of(GEMM, TMA=[False, True], SUBTILE=[False, True], GROUP_M=[1, 2], SPLIT_K=[1, 4], BLOCK_K=[128])
    cases = [(GEMM, each) for each in gemms]
    for configuration in attentions():
        tiles = choices_of(configuration, BLOCK_M=[64], BLOCK_N=[128], TMA=[False, True], ORDER=[0, 2])
        cases += [(configuration, each) for each in tiles + choices_of(configuration, ORDER=[1])]
    for case in cases:
        assert_right(*case, torch.float16, lambda launches, _: [launch.run() for launch in launches])
    print(len(cases))


def test_the_pipelined_kernels_are_right():
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "26\n"), done.stderr


def in_the_standin(launches, out):
    gluon_standin.run(launches[0])
    for reduction in launches[1:]:
        out.copy_(reduction.arguments[0].view(reduction.options["SPLITS"], -1, out.shape[1]).sum(0)[: len(out)])


def test_the_specialised_gemm_is_right():
    options = {"BLOCK_M": [64], "SPECIALISE": [1, 2], "num_stages": [2, 5], "SUBTILE": [False, True]}
    for choices in choices_of(GEMM, **options, GROUP_M=[1, 4], SPLIT_K=[1, 4], BLOCK_K=[64, 128]):
        assert_right(GEMM, choices, torch.float32, in_the_standin)


@pytest.mark.parametrize(("sms", "kept"), [(5, 16), (7, 26), (11, 11), (13, 32), (20, 23), (40, 11)])
def test_stream_k_and_late_stores_are_right(sms, kept):
    deep = replace(GEMM, k=2048)
    assert kept_steps(12, sms, 32, 64) == kept
    options = {"OVERLAP": [False, True], "STREAM_K": [False, True]}
    for choices in choices_of(GEMM, BLOCK_M=[64], SPECIALISE=[1], SUBTILE=[True], **options):
        assert_right(deep, choices, torch.float32, in_the_standin, sms)
        assert not flags(sms, torch.device("cpu")).any()


@pytest.mark.parametrize("width", [48, 96, 144, 160, 192, 224])
def test_trimmed_tiles_are_right(width, monkeypatch):
    """N ends inside a strip or between two, and most last tiles have a strip that is wholly beyond it."""
    monkeypatch.setattr(gemm, "trimmed_width", lambda *_: width)
    cases = choices_of(GEMM, TRIM=[True], BLOCK_M=[64], SPECIALISE=[1, 2], SUBTILE=[False, True])
    for choices in (*cases, cases[1] | {"OVERLAP": True}):
        assert GEMM.width(choices) == width
        assert_right(replace(GEMM, m=136, k=256), choices, torch.float32, in_the_standin, sms=2)


@pytest.mark.parametrize("sms", [2, 8, 20])
@pytest.mark.parametrize("group", [1, 4], ids=["sharing a", "sharing b"])
def test_pairs_of_ctas_are_right(sms, group, monkeypatch):
    monkeypatch.setattr(gemm, "trimmed_width", lambda *_: 144)
    (paired,) = choices_of(GEMM, MULTICAST=[True], BLOCK_M=[64], SPECIALISE=[1], SUBTILE=[True], GROUP_M=[group])
    for changes in {}, {"SPECIALISE": 2}, {"STREAM_K": True, "OVERLAP": True}, {"TRIM": True, "num_stages": 5}:
        assert_right(replace(GEMM, k=1024), paired | changes, torch.float32, in_the_standin, sms)


def test_a_tile_is_trimmed_to_fill_its_last_wave():
    assert strips(208) == [(0, 128), (128, 64), (192, 16)]
    # 11 rows of tiles leave room for 12 columns in a wave. 240 would be four strips.
    widths = {n: trimmed_width(11, n, 132, 256) for n in (12 * 160, 12 * 160 + 1, 12 * 240, 12 * 256, 24 * 144)}
    assert list(widths.values()) == [160, 176, 256, 256, 144]


@pytest.mark.parametrize("configuration", attentions(), ids=["full", "causal"])
def test_the_specialised_attention_is_right(configuration):
    options = {"SPECIALISE": [1, 2], "OVERLAP": [False, True], "num_stages": [2, 3], "ORDER": [0, 2]}
    cases = choices_of(configuration, **options, BLOCK_N=[32, 128])
    options = {"PERSISTENT": [False, True], "OVERLAP": [True], "ORDER": [2]}
    cases += choices_of(configuration, SPECIALISE=[2], **options)
    cases += choices_of(configuration, SPECIALISE=[3], BLOCK_M=[192], BLOCK_N=[64, 128], **options)
    for choices in cases + choices_of(configuration, SPECIALISE=[1], BLOCK_M=[64], BLOCK_N=[128], ORDER=[1]):
        assert_right(configuration, choices, torch.float32, in_the_standin, sms=2)


def test_there_are_44_configurations_and_practice_shares_no_shape_with_them():
    assert (len(GEMMS), len(ATTENTIONS), len(BY_NAME)) == (22, 22, 44 + len(PRACTICE))
    assert len({replace(each, name="") for each in (*STUDIED, *PRACTICE)}) == len(BY_NAME)
    assert sum(each.causal for each in ATTENTIONS) == 11


def test_no_autotune_list_has_lost_a_start():
    assert {len(task_of(each).starts) for each in GEMMS} == {64}
    assert {(each.width, len(task_of(each).starts)) for each in ATTENTIONS} == {(64, 54), (128, 48)}


def made_up_records(probed, ctas):
    """Every warp spends 100 cycles in each region."""
    regions, warps, found = (
        {name for columns in probed.images for name in columns} - {REST},
        probed.shape.warps_per_cta,
        {},
    )
    for columns in probed.images:
        words = found[columns] = np.full((ctas * warps, record.record_words(len(columns))), 100, "<u4")
        words[:, 0] = 1 + np.arange(ctas).repeat(warps) % 132
        words[:, len(columns)] += 100 * (len(regions) - len(columns))
        assert words.nbytes == probed.buffer_bytes(ctas, columns)
    return found


@pytest.mark.parametrize("name", check.CHECKED)
def test_each_structure_compiles_and_takes_probes(name):
    task = task_of(BY_NAME[name], is_wide=True)
    for choices in (task.starts[0] | changes for changes in check.CHECKED[name]):
        assert task.parameters.is_valid(task.parameters.point(choices))
        is_wide = any(map(choices.get, gemm.WIDENING))
        compiled.given(compiled.IS_OLDEST or not is_wide, "emits the PTX that the wide space amends")
        probed = binaries.build((name, choices), ADDRESS).probed
        evidence = probed.evidence(made_up_records(probed, 66), 66, 1.0)
        assert (evidence.has_producer, evidence.unused) == (bool(choices["SPECIALISE"]), 0.5)
        assert {rules.PRODUCTS, rules.EPILOGUE} <= {symptom.cause for symptom in rules.symptoms(evidence)}
        if is_wide:
            windows = {window.region: window for window in evidence.windows if window.instructions}
            optional = {"wait_turn", "next_tile", UNMARKED} | ({"exchange"} if choices["STREAM_K"] else set())
            assert set(windows) - optional == {"wait_full", "multiply", "store"}
            assert "next_tile" in windows
            assert not any(window.spills for window in evidence.windows)
            # Serialised products would each have a wait. A loop over K has one.
            assert windows["multiply"].product_waits == 1 + choices["OVERLAP"] + choices["STREAM_K"]


def test_every_load_and_release_of_a_pair_is_amended_and_a_longer_step_is_refused():
    compiled.given(compiled.IS_OLDEST, "emits the PTX that the wide space amends")
    name = "phi3-mini/qkv/3072"
    choices = task_of(BY_NAME[name], is_wide=True).starts[0] | check.CHECKED[name][0]
    ptx = binaries.launches_of(name, choices)[0].compile().ptx
    # One operand of the two, in either order of tiles.
    assert (ptx.count("complete_tx::bytes"), ptx.count("multicast::cluster")) == (4, 2)
    assert ptx.count("mapa.") == ptx.count("wgmma.wait_group") == 4 and ".reqnctapercluster 2" in ptx
    assert not binaries.build((name, choices | {"BLOCK_K": 128, "num_stages": 2}), ADDRESS).runs


@pytest.mark.parametrize(("name", "products"), [("opt-1.3b/down/5000", "multiply"), ("sd2.1/2x2304", "qk")])
def test_the_byte_that_gives_a_warp_its_role_keeps_no_work_in_a_what_if(name, products):
    choices = task_of(BY_NAME[name], is_wide=True).starts[0] | check.CHECKED[name][-1]
    built = compiled.Built(binaries.launches_of(name, choices)[0].compile())
    own = case_of(built.kernel, built.ownership)
    compiled.given(own.indexes("LDS.U8"), "keeps a warp's role in a byte of shared memory")
    for region in "load", products, "store":
        assert not what_if(own.facts, region, own.target(region)).deletion.declined
    assert own.selection("LDS.U8").kept.keys() >= set(own.indexes("LDS.U8"))


def test_what_a_producers_loads_are_worth_replaces_the_consumers_wait():
    name = "opt-1.3b/down/5000"
    candidate = name, task_of(BY_NAME[name], is_wide=True).starts[0] | check.CHECKED[name][-1]
    probed, deleted = binaries.build(candidate, ADDRESS).probed, what_ifs.WhatIfBench.build(candidate, ADDRESS).probed
    compiled.given(("load",) in deleted.images, "lets a producer's loads be deleted")
    assert {(), ("multiply",), ("store",)} <= deleted.images.keys() and ("wait_full",) not in deleted.images
    by_shares = probed.evidence(made_up_records(probed, 66), 66, 1.0)
    consumers = [window for window in by_shares.windows if window.instructions]
    measured = replace(by_shares, windows=deleted.code.with_savings(consumers, {"load": 0.03}))
    before, after = (
        next(each for each in rules.symptoms(one) if each.cause == "starved_consumer") for one in (by_shares, measured)
    )
    assert (before.region, after.region, after.share) == ("wait_full", "load", pytest.approx(0.03, rel=0.3))


def test_a_kernel_without_spare_registers_is_probed_in_several_runs():
    choices = task_of(BY_NAME["llama3-8b/1x2048"]).starts[0] | {"BLOCK_N": 128, "num_warps": 4}
    probed = binaries.build(("llama3-8b/1x2048", choices), ADDRESS).probed
    records = made_up_records(probed, 132)
    evidence = probed.evidence(records, 132, 1.0)
    assert len(records) > 1 and [window.share for window in evidence.windows] == [1 / 8] * 8
    assert "spills" in [symptom.cause for symptom in rules.symptoms(evidence)]
    next(iter(records.values()))[7, 0] = 0
    assert probed.evidence(records, 132, 1.0) is None


@pytest.mark.parametrize(
    ("names", "changes"),
    [
        (("gpt2/qkv/8192", "vit-l16/qkv/12608"), {"GROUP_M": 1}),
        (("gpt2/qkv/8192", "llama3-8b/down/128"), {"TMA": True, "SPECIALISE": 1}),
        (("gpt2/8x1024", "tinyllama/4x2048"), {"TMA": True, "ORDER": 1}),
    ],
)
def test_one_compilation_and_one_verified_patch_serve_every_shape(names, changes, monkeypatch):
    choices = task_of(BY_NAME[names[0]]).starts[0] | changes
    first, second = (binaries.build((name, choices), ADDRESS) for name in names)
    assert (first.binary, first.probed.images) == (second.binary, second.probed.images)
    # A launch must find that very compilation in Triton's cache.
    target = GPUTarget("cuda", 90, 32)
    absent = types.SimpleNamespace(get_current_device=int, get_current_stream=int, get_current_target=lambda: target)
    monkeypatch.setattr(driver, "_active", absent)
    (launch,) = binaries.launches_of(names[1], choices)
    jitted = launch.kernel.warmup(*launch.arguments, grid=(1,), **launch.options)
    assert jitted.hash == launch.compile().kernel.hash
    assert kernel_named(Cubin(jitted.asm["cubin"]), jitted.name).code_hash == first.probed.code_hash


if __name__ == "__main__":
    interpreted()
