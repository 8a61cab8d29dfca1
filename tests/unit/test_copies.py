"""Which route a launch takes, what a copy holds, and when it is trusted."""

import functools
import os
import random
import struct
from pathlib import Path

import compiled
import native
import numpy as np
import pytest
import triton
import triton.language as tl

import argus
from argus.binary import sharing, variables
from argus.binary.elf import Cubin
from argus.binary.kernel import kernels_of
from argus.binary.pointers import pointers
from argus.evidence.base import NotNow, Unavailable
from argus.languages.triton.internals import Call, compile_for, compile_like_a_launch, parameters
from argus.model.request import Request
from argus.runtime import copies, staging
from argus.runtime.offline import read_cubin
from argus.runtime.worker.trust import is_explained
from argus.target import protocol as p
from argus.target.memory import Extents, Shared, covering, merged, without
from argus.target.staging import DATA_AT, HEADER
from argus.variants.errors import Declined
from argus.variants.pool import BuildPool
from argus.variants.totals.splice import splice

MIB = 1 << 20


def probed(collector="probes"):
    runs = [run for run in argus.load("capture").runs if run.collector == collector and run.launches]
    return [(run.isolated, run.launches) for run in runs]


def said(kind):
    return " ".join(finding.message for finding in argus.load("capture").findings if finding.kind == kind)


def test_an_untrusted_copy_gives_way_to_probes_in_place(job):
    status, _, err = job("--signals time --region qk", "launches=9 untrusted_from=0")
    assert status == 0 and probed() == [(False, (2, 3))] and "it left other bytes" in said("copy_not_trusted")
    assert err.index("checking the copy of launch 1") < err.index("launch 2: probes, in place")


def test_each_copy_is_checked_and_one_that_fails_is_left_out(job):
    assert job("--signals time --region qk", "launches=4 untrusted_from=3")[0] == 0
    assert probed() == [(True, (1, 2))] and "launch 3 is left out" in said("copy_not_trusted")


@pytest.mark.parametrize(
    ("behaviour", "why"), [("untrusted_from=0", "it left other bytes"), ("never_lands", "had not ended")]
)
def test_without_a_trusted_copy_or_a_later_launch_there_is_no_number(job, behaviour, why):
    status, _, err = job("--signals time --region qk", f"launches=2 {behaviour}")
    assert status == 3 and not probed() and err.count("the program's output") == 1
    assert why in said("copy_not_trusted") + said("unavailable") and "no launch was left" in said("unavailable")


@pytest.mark.slow
def test_resume_forgets_the_copies_that_a_failed_program_left_unfinished(job):
    Path("fault-at-1").write_text("options['never_lands'] = 1")
    Path("fault-at-3").write_text("raise ValueError")
    assert job("--signals time --region qk", "launches=4")[0] == 3 and "had not ended" in said("not_run")
    assert job("--signals time --region qk --resume", "launches=4")[0] == 0 and probed() == [(True, (1, 2, 3))]


def test_runs_in_place_get_as_many_launches_as_they_need_when_the_gpu_allows(job):
    assert (
        job("--signals time,trace,waits,completion --region qk --region pv", "launches=30 shared busy_until=7")[0] == 0
    )
    launches = [n for each in ("probes", "trace", "waits", "completion") for _, some in probed(each) for n in some]
    assert len(probed("completion")) == 2 and sorted(launches) == list(range(8, 15))


def test_a_gpu_that_is_never_idle_is_named(job):
    assert job("--signals time --region qk", "launches=5 shared busy_until=99")[0] == 3
    assert "the GPU was never idle" in said("unavailable")


@pytest.mark.parametrize(
    ("mib", "available_mib", "sizes"),
    [
        (9000, 1 << 20, "needs 9,000 MiB, and without --save-launch one may have 8,192"),
        (40, 30, "81 MiB, and Argus may take 10"),
    ],
)
def test_a_copy_that_does_not_fit_has_both_sizes_and_runs_in_place(job, monkeypatch, mib, available_mib, sizes):
    monkeypatch.setattr(staging, "available_bytes", lambda: available_mib * MIB)
    assert job("--signals time --region qk", f"launches=2 mib={mib}")[0] == 0
    assert probed() == [(False, (1,))] and sizes in said("not_replayed")


def test_outputs_that_the_kernel_leaves_as_they_were_are_not_called_equal(job):
    assert job("--signals time --region qk", "launches=1 idle")[0] == 0
    (run,) = (run for run in argus.load("capture").runs if run.collector == "probes")
    assert run.disturbance.outputs == "not checked" and run.disturbance.slowdown == 1


def landed(lease, data):
    os.pwrite(lease.file, HEADER.pack(lease.staging.ticket, 0, 0, 0, 0).ljust(DATA_AT, b"\0") + data, lease.offset)
    return lease


def test_copies_move_to_the_temporary_folder_until_that_is_full_too(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "available_bytes", lambda: 3 * MIB)
    monkeypatch.setattr(staging, "_MOST_SPOOLED_BYTES", 2 * MIB)
    pool, context = staging.StagingPool(tmp_path), (1, 1)
    first = pool.lease(context, MIB)
    with pytest.raises(NotNow):
        pool.lease(context, MIB)
    leases = [landed(first, b"0"), *(landed(pool.lease(context, MIB), b"%d" % n) for n in (1, 2))]
    with pytest.raises(
        Unavailable, match=f"needs 1 MiB, .* take 0 MiB more of the host's memory and 0 MiB of {tmp_path}"
    ):
        pool.lease(context, MIB)
    assert [lease.read(DATA_AT, 1) for lease in leases] == [b"0", b"1", b"2"] and not os.listdir(tmp_path)
    leases[2].is_released = True
    assert not pool.lease(context, MIB).has_landed
    pool.close()


class Mappings:
    """A driver that knows only pieces of memory: start, size, reservation and kind."""

    def __init__(self, *pieces):
        self.pieces = pieces

    def attempt(self, name, *arguments):
        for start, size, reservation, kind in self.pieces:
            if 0 <= arguments[-1] - start < size:
                if name == "cuMemGetAddressRange_v2":
                    return None if kind == "unreadable" else [start, size]
                known = {2: 1 if kind == "host" else 2, 8: kind == "managed", 9: kind == "peer", 11: reservation}
                return [known[arguments[1]]]
        return None


BASE, PAGE = 1 << 40, 2 * MIB


def pages(*kinds):
    return Mappings(*((BASE + n * PAGE, PAGE, BASE, kind) for n, kind in enumerate(kinds) if kind))


def extents(driver, address, **known):
    (found := Extents(driver, 0, **known)).add(address)
    return [((start - BASE) / PAGE, size / PAGE) for start, size in found.found]


def test_only_what_is_mapped_and_readable_is_copied():
    driver = pages("own", "own", None, "own", "unreadable", "own")
    assert extents(driver, BASE + PAGE + 8) == [(0, 2)] and extents(driver, BASE + 2 * PAGE) == []
    assert extents(driver, BASE, storages=[(BASE, 7 * PAGE)]) == [(0, 2), (3, 1), (5, 1)]
    assert extents(driver, BASE + PAGE, blocks=lambda: [(BASE + PAGE // 2, PAGE)]) == [(0.5, 1)]


def test_two_sizes_are_no_pointer_into_the_probes_buffer():
    (word,) = p.Arguments(struct.pack("<2i", 384, 8192), (0, 4), b"", {}).words
    assert word - p.BUFFER_ADDRESS == 384
    assert extents(Mappings((p.BUFFER_ADDRESS, PAGE, p.BUFFER_ADDRESS, "own")), word) == []


def test_only_a_whole_parameter_is_redirected():
    word = struct.pack("<Q", p.SCRATCH_ADDRESS)
    given = p.Arguments(word + word, (0, 4, 8), b"", {})
    assert given.redirected(p.SCRATCH_ADDRESS, BASE).words == [p.SCRATCH_ADDRESS, BASE]


@pytest.mark.parametrize("kind", ["host", "managed", "peer"])
@pytest.mark.parametrize("storages", [[], [(BASE, 3 * PAGE)]])
def test_every_piece_of_joined_memory_must_be_the_gpus_own(kind, storages):
    with pytest.raises(Shared):
        extents(pages("own", "own", kind), BASE, storages=storages)


def test_ranges_agree_with_sets_of_addresses():
    def addresses(ranges):
        return {at for start, size in ranges for at in range(start, start + size)}

    chance = random.Random(0)
    for _ in range(300):
        some, holes = ([(chance.randrange(60), chance.randint(1, 12)) for _ in range(4)] for _ in range(2))
        assert addresses(without(some, holes)) == addresses(some) - addresses(holes)
        assert sum(size for _, size in merged(some)) == len(addresses(some))
        assert {at // 8 for at in addresses(covering(some, 8))} == {at // 8 for at in addresses(some)}


def test_only_chance_explains_a_difference():
    before, ours, other = (
        np.zeros(1000, np.uint32),
        np.arange(1000, dtype=np.uint32),
        np.arange(1, 1001, dtype=np.uint32),
    )
    flickering = ours.copy()
    flickering[:3] += 1
    assert not is_explained(before, other, [ours, ours], may_vary=False)
    assert is_explained(before, other, [ours, ours[::-1]], may_vary=False)
    assert not is_explained(before, other, [ours, flickering], may_vary=False)
    assert is_explained(before, other, [ours, ours], may_vary=True)
    assert not is_explained(before, other, [before, before], may_vary=True)
    assert not is_explained(before, other, [ours * (ours < 500), ours * (ours < 500)], may_vary=True)


@triton.jit
def polling(flag_ptr, out_ptr):
    while tl.load(flag_ptr, volatile=True) == 0:
        pass
    tl.store(out_ptr, 1)


@triton.jit
def mixed(out_ptr, pair, absent, flag, large, half: tl.float16, brain: tl.bfloat16, single):
    tl.store(out_ptr, tl.load(pair[0]) * pair[1] + flag + large + half + brain.to(tl.float32) + single)


def test_a_volatile_poll_talks_and_the_examples_do_not():
    (kernel,) = kernels_of(Cubin(compile_for(polling, {"flag_ptr": "*i32", "out_ptr": "*i32"}, {}).cubin))
    assert "polls" in sharing.why_not_copied(kernel)
    assert not any(sharing.why_not_copied(compiled.built(name).kernel) for name in compiled.EXAMPLES)


def test_tritons_arguments_are_packed_as_its_launcher_does():
    torch = pytest.importorskip("torch")
    out, x = torch.zeros(2, 4)
    arguments = out, (x, -2), None, True, 1 << 40, 0.5, 2.0, 0.25
    call = Call(compile_like_a_launch(mixed, arguments, {}, 90), print, (1, 1, 1, *[0] * 6, *arguments))
    expected = struct.pack("<QQi?qeHfQQ", out.data_ptr(), x.data_ptr(), -2, True, 1 << 40, 0.5, 0x4000, 0.25, 7, 0)
    assert b"".join(parameters.parameters(call, [7, 0], [8, 8, 4, 1, 8, 2, 2, 4, 8, 8])) == expected
    with pytest.raises(argus.ArgusError, match="form that Argus doesn't know"):
        parameters.parameters(call, [7, 0], [8, 8])


def test_only_memory_that_no_load_goes_through_is_overwritten(cubin):
    (prepared,) = read_cubin(cubin, Request())[1]
    q, k, v, out = (BASE + n * 1024 for n in (0, 1, 3, 2))
    arguments = p.Arguments(struct.pack("<4Q", q, k, v, out), (), b"", {})
    copy = copies.Copy("s1", None, "", None, arguments, (p.Stretch(BASE, 4096), p.Stretch(2 * BASE, 64)))
    assert copies.possible_outputs(prepared, copy) == ((out, 1024), (2 * BASE, 64))


def test_pointers_from_memory_are_seen_and_variables_are_bound():
    module = native.module(native.ROOT / "tests/kernels/native.cu")
    assert pointers(module.kernels["chase"]).are_loaded and not pointers(compiled.built("gemm").kernel).are_loaded
    bound = Cubin(variables.bound(module.cubin, {"calls": BASE}))
    assert bound.data(".nv.constant4") == struct.pack("<Q", BASE) and not bound.data(".rela.nv.constant4")
    assert bound.data(".text._Z5chasePPi") == module.cubin.data(".text._Z5chasePPi")
    with pytest.raises(argus.ArgusError, match="can't share its variable calls"):
        variables.bound(module.cubin, {})


def test_a_variant_is_the_same_from_another_process_and_is_built_once(cubin):
    (prepared,) = read_cubin(cubin, Request())[1]
    make = functools.partial(splice, prepared.kernel, prepared.windows, ["qk"], prepared.shape, p.BUFFER_ADDRESS)
    builder = BuildPool(2)
    builder.ahead("variant", make)
    builder.ahead(
        "declined", functools.partial(exec, "from argus.variants.errors import Declined; raise Declined('no')")
    )
    for future in builder._ahead.values():
        future.result()
    assert builder.get("variant", pytest.fail) == make() and builder.get("variant", pytest.fail)
    with pytest.raises(Declined):
        builder.get("declined", pytest.fail)
    builder.close()
