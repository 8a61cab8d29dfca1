"""A program's launch as a task: its call, its parameters, the judgement of its outputs, and the patch.

Triton's launch is replaced by a function of PyTorch's on the CPU, which follows the grid and `BLOCK`.
"""

import random
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import triton
from triton.runtime.jit import JITFunction

from argus.languages.triton.internals import Compiled, calls
from argus.model.errors import ArgusError, InputError
from argus.target import pickling
from argus.tuning.search import loading
from argus.tuning.search.copied.data import CopiedData
from argus.tuning.search.copied.launch import CopiedLaunch, Memory
from argus.tuning.search.copied.patch import patch_for
from argus.tuning.search.copied.task import CopiedTask
from argus.tuning.search.copied.tolerance import difference
from argus.tuning.search.evaluation.judge import Judge
from argus.tuning.search.evaluation.outputs import Rejected

HEAD = """\
import torch, triton
import triton.language as tl
from triton.language import constexpr

# Größe
x, y = torch.rand(300)[44:], torch.zeros(256)
grid = lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)
def clear(named): named["y"].zero_()
def prune(configs, named, **_): return [each for each in configs if each.kwargs["BLOCK"] < named["n"]]
LISTED = [triton.Config({"BLOCK": size, "MODE": "a"}, num_warps=2, pre_hook=clear) for size in (64, 128)]
"""
KERNEL = """\
@triton.jit
def scale(x, y, n, BLOCK: constexpr, MODE: tl.constexpr = "a", BLOCK_K: tl.constexpr = 16, BLOCK_D: tl.constexpr = 64):
    steps = n // BLOCK_K
    for k in range(steps):
        pass
"""
CALL = "scale[grid](x, y, 256, 64)"
TUNED = {"decorator": "@triton.autotune(LISTED, ['n'], prune_configs_by={'early_config_prune': prune})\n"}
TUNED["call"] = "scale.cache[256, 'torch.float32', 'torch.float32'] = LISTED[1]; scale[grid](x, y, 256)"


def twice(x, y, covered, **_):
    y[:covered] = 2 * x[:covered]


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """Runs a program, and gives the task of its one launch."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def copied(call=CALL, decorator="", kernel=twice, unread="y", saved=str.encode, tolerance=None, others=()):
        def run(function, *arguments, grid, warmup, **keywords):
            named = dict(zip(function.arg_names, arguments, strict=False)) | keywords
            storages = [torch.empty(0, dtype=torch.uint8).set_(named[name].untyped_storage()) for name in "xy"]
            if is_first := not taken:
                metadata = SimpleNamespace(**{"num_warps": 4, "num_stages": 3, "maxnreg": None} | keywords)
                compiled = Compiled(SimpleNamespace(src=SimpleNamespace(fn=function), metadata=metadata))
                taken["pickled"] = pickling.dumps(calls.written_call(sys._getframe(), compiled))
                before = torch.cat(storages)
            kernel(covered=(grid(named) if callable(grid) else grid)[0] * named["BLOCK"], **named)
            if is_first:
                (tmp_path / "memory").write_bytes(torch.cat([before, *storages]).numpy().tobytes())
                places = zip(storages, (0, len(storages[0])), strict=True)
                taken["memory"] = [Memory(each.data_ptr(), len(each), at, at + len(before)) for each, at in places]
                taken["memory"] += others
                taken["unread"] = [(named[name].data_ptr(), named[name].nbytes) for name in unread]

        taken, facts = {}, {"registers": 90, "is_pipelined": False, "tolerance": tolerance, "import_path": []}
        monkeypatch.setattr(JITFunction, "run", run)
        (tmp_path / "program.py").write_bytes(saved(f"{HEAD}{decorator}{KERNEL}{call}\n"))
        with loading.forgetting_imports():
            loading.run_as_module(tmp_path / "program.py", "program")
        return CopiedTask(CopiedLaunch("scale", 0, (4, 1, 1), [], file=str(tmp_path / "memory"), **taken, **facts))

    return copied


def verdicts(task, *blocks):
    judge, found = Judge(CopiedData(task.launch, task.copied, task.used)), []
    for block in blocks:
        try:
            judge.admit(judge.bind(None, task.used | {"BLOCK": block}))
            found.append("ok")
        except Rejected as error:
            found.append(error.verdict)
            judge = Judge(CopiedData(task.launch, task.copied, task.used))
    return found


def space(task):
    return dict(zip(task.parameters.names, task.parameters.values, strict=True))


def test_sizes_that_the_grid_or_a_loop_follows_may_change_and_limits_that_bind(copied):
    task = copied()
    assert task.used == {"BLOCK": 64, "BLOCK_K": 16, "num_warps": 4, "maxnreg": None}
    assert space(task)["BLOCK"] == (16, 32, 64, 128, 256) and space(task)["maxnreg"] == (48, 64, 80, None)
    valid = [task.parameters.choices(point) for point in task.parameters.points()]
    assert max(each["BLOCK"] / each["num_warps"] for each in valid) == 4 * 64 / 4
    assert "BLOCK" not in space(copied("scale[(4,)](x, y, 256, 64)"))
    assert "program" not in sys.modules


def test_a_register_limit_is_tried_only_where_it_may_bind(copied):
    task = copied(**TUNED)
    valid = [task.parameters.choices(point) for point in task.parameters.points()]
    limits = {(each["num_warps"], each["maxnreg"]) for each in valid if each["BLOCK"] == 128}
    assert task.launch.registers == 90 and {(2, 80), (2, None), (1, 168), (4, None)} <= limits
    assert limits.isdisjoint({(2, 96), (2, 168), (4, 128)})


def test_an_autotuners_list_is_widened_and_its_pruning_and_hook_are_kept(copied):
    def adding(x, y, covered, **_):
        y[:covered] += x[:covered]

    task = copied(**TUNED, kernel=adding)
    assert task.used == {"BLOCK": 128, "num_warps": 2, "maxnreg": None} and space(task)["BLOCK"] == (32, 64, 128, 256)
    assert {task.parameters.choices(point)["BLOCK"] for point in task.parameters.points()} == {32, 64, 128}
    assert verdicts(task, 32, 128) == ["ok", "ok"]
    assert task.fingerprint == copied(TUNED["call"].replace("[1]", "[0]"), TUNED["decorator"]).fingerprint
    assert task.fingerprint != copied(**TUNED, tolerance=0.1).fingerprint


def test_heuristics_follow_the_candidate(copied):
    def by_mode(x, y, covered, MODE, BLOCK, **_):
        y[:covered] = 2 * x[:covered] + (MODE != BLOCK)

    task = copied(decorator="@triton.heuristics({'MODE': lambda named: named['BLOCK']})\n", kernel=by_mode)
    assert verdicts(task, 16, 256) == ["ok", "ok"]


@pytest.mark.parametrize("unread", ["y", "xy", ""])
def test_an_output_that_was_right_already_doesnt_pass_a_grid_that_is_too_small(copied, unread):
    task = copied("y.copy_(2 * x); scale[lambda _: (4,)](x, y, 256, 64)", unread=unread)
    assert verdicts(task, 128, 32) == ["ok", "wrong"]


def test_an_output_that_is_added_to_keeps_what_it_held(copied):
    def adding(x, y, covered, **_):
        y[:covered] += x[:covered] * 1e-5

    task = copied("y.fill_(1); scale[(4,)](x, y, 256, 64)", kernel=adding)
    assert verdicts(task, 128, 32) == ["ok", "wrong"]


@pytest.mark.parametrize(("name", "at"), [("x", 0), ("x", -1), ("y", 256)])
def test_a_store_outside_the_outputs_is_seen(copied, name, at):
    def straying(BLOCK, **named):
        twice(**named)
        if BLOCK == 32:
            named[name].as_strided((1,), (1,), named[name].storage_offset() + at).fill_(7)

    assert verdicts(copied(kernel=straying), 32, 64) == ["changed_inputs", "ok"]


def test_a_launch_whose_outputs_prove_nothing_is_refused(copied):
    with pytest.raises(InputError, match="one value everywhere"):
        verdicts(copied(f"x.zero_(); {CALL}"))


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ({"others": [Memory(1 << 40, 8, 0, 0)]}, "addresses that are no tensors"),
        ({"call": "scale.run(x, y, 256, 64, grid=grid, warmup=False)"}, r"isn't launched as `kernel\[grid\]"),
        ({"call": "z = bytes(65 << 20); scale[lambda _: (4, len(z))](x, y, 256, 64)"}, "over 64 MiB"),
        ({"call": "z = iter(i for i in ()); scale[lambda _: (4, z)](x, y, 256, 64)"}, "pickle 'generator'"),
        ({"call": "z = x.untyped_storage(); scale[lambda _: (4, z)](x, y, 256, 64)"}, "would wait for the GPU"),
        (
            {
                "decorator": "@triton.heuristics(dict.fromkeys(['num_warps', 'maxnreg', 'BLOCK_K'], lambda _: 4))\n",
                "call": "scale[(4,)](x, y, 256, 64)",
            },
            "nothing to tune",
        ),
    ],
)
def test_a_launch_that_cant_be_tuned_says_why(copied, program, message):
    with pytest.raises(ArgusError, match=message):
        copied(**program)


def test_a_grid_may_read_autograds_context_and_the_shapes_of_other_tensors(copied):
    context = "ctx = torch.autograd.function.FunctionCtx(); ctx.other = torch.ones(256)"
    task = copied(f"{context}; scale[lambda meta: (len(ctx.other) // meta['BLOCK'],)](x, y, 256, 64)")
    assert verdicts(task, 32) == ["ok"] and task.call.function.fn.__globals__["constexpr"] is triton.language.constexpr


def test_a_kernel_that_was_edited_meanwhile_is_refused(copied, tmp_path):
    task = copied()
    (tmp_path / "program.py").write_text(HEAD + KERNEL.replace("pass", "return"))
    with pytest.raises(ArgusError, match=r"program\.py has changed"):
        CopiedTask(task.launch)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.float8_e4m3fn])
def test_another_order_of_summation_passes_and_a_lost_term_doesnt(dtype):
    for seed in range(10):
        terms, at = torch.randn(2000, 64, generator=torch.Generator().manual_seed(seed)), random.Random(seed).randrange
        terms = terms.double() if dtype == torch.float64 else terms
        wanted, before = terms.sum(1).to(dtype), torch.full((2000,), 0.01).to(dtype)
        assert difference(terms.flip(1).cumsum(1)[:, -1].to(dtype), wanted, before, None) is None
        assert "relative error" in difference(terms[:, 1:].sum(1).to(dtype), wanted, before, None)
        for wrong in (100, torch.nan):
            (one_off := terms.sum(1))[at(2000)] = wrong
            assert difference(one_off.to(dtype), wanted, before, None)


def test_integers_and_a_tolerance_of_zero_need_the_same_bits():
    values = torch.tensor([1000, 2000])
    assert difference(values + 1, values, values * 0, 0.5) == "2 of its 2 elements differ"
    near, values = values.float().nextafter(torch.tensor(0.0)), values.float()
    assert difference(near, values, values * 0, 0) and not difference(near, values, values * 0, None)


def patched(task, folder, **choices):
    patch = patch_for(task.call, task.used, task.used | choices)
    (folder / "best.patch").write_bytes(patch.text.encode(patch.encoding))
    subprocess.run(["patch", "--binary", "--fuzz=0", patch.file, "best.patch"], check=True)
    return (folder / "program.py").read_bytes()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.rstrip().encode("utf-8-sig"),
        lambda text: f"# coding: latin-1\n\f{text}".encode("latin-1"),
    ],
)
@pytest.mark.parametrize(
    ("call", "edited"),
    [
        ("'ß'; scale[grid](x, y, 256, 2 * 32,)", "'ß'; scale[grid](x, y, 256, 128, num_warps=8,)"),
        (
            "scale[grid](\n*(x, y), 256,\nnum_warps=(4),  # ß\nBLOCK=64)",
            "scale[grid](\n*(x, y), 256,\nnum_warps=(8),  # ß\nBLOCK=128)",
        ),
    ],
)
def test_a_patch_changes_only_the_call(copied, tmp_path, saved, call, edited):
    task = copied(call, saved=saved)
    assert patched(task, tmp_path, BLOCK=128, num_warps=8) == saved(f"{HEAD}{KERNEL}{edited}\n")


@pytest.mark.parametrize(
    ("listed", "edited"),
    [
        ("LISTED", "[NEW, *LISTED]"),
        ("[\n    *LISTED,\n]", "[\n    NEW,\n    *LISTED,\n]"),
        ("None or LISTED", "[NEW, *(None or LISTED)]"),
    ],
)
def test_a_patch_adds_to_the_autotuners_list(copied, tmp_path, listed, edited):
    decorator = "@triton.autotune(key=['n'], configs={})\n".format
    new = "triton.Config({'BLOCK': 32, 'MODE': 'a'}, num_warps=2, num_stages=3, maxnreg=96, pre_hook=clear)"
    text = patched(copied(TUNED["call"], decorator(listed)), tmp_path, BLOCK=32, maxnreg=96).decode()
    assert text == f"{HEAD}{decorator(edited.replace('NEW', new))}{KERNEL}{TUNED['call']}\n"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("scale[grid](x, y, 256, **{'BLOCK': 64})", r"gets BLOCK from `\*`"),
        ("f = scale[grid]; f(x, y, 256, 64)", "isn't"),
    ],
)
def test_a_call_with_no_place_for_a_choice_gets_no_patch(copied, tmp_path, call, message):
    with pytest.raises(ArgusError, match=f"program.py gets no patch: .*{message}"):
        patched(copied(call), tmp_path, BLOCK=32)
