"""TileLang, compiled without a GPU."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from programs import argus_run
from watched import messages, owned, probed_in_ptx, python, saved, watched

from argus.binary.elf import Cubin
from argus.binary.kernel import code_hash
from argus.model.regions import AMBIGUOUS, UNMARKED
from argus.model.request import Request
from argus.runtime.compiling import prepared_from

ROOT = Path(__file__).parents[2]
FILES = ("examples/tilelang_gemm.py", "tests/kernels/tilelang_cases.py")
EXAMPLE = "import runpy; runpy.run_path('tilelang_gemm.py', run_name='__main__')"
# nvcc takes seconds, so of the cases only the CUDA is generated.
PLAIN = f"""{EXAMPLE}
import argus.markers.api, tilelang, tilelang_cases
with tilelang.tvm.target.Target(dict(kind="cuda", arch="sm_90a")) as target:
    open("cases.cu", "w").write(tilelang.lower(tilelang_cases.cases, target).kernel_source)
with argus.region("host"):
    print(argus.markers.api.host_path())
"""
# Another `out_idx` misses the cache of kernels in memory, and finds the same cubin.
WATCHED = f"""
import threading, tilelang, tilelang_cases, tilelang_gemm
from argus.languages.cuda.tilelang.internals import passes, tracing
(beside := threading.Thread(target=tilelang.compile, args=[tilelang_cases.cases])).start()
{EXAMPLE}
beside.join()
carry, passes.carry = passes.carry, None
open("after_pass_fault.cu", "w").write(tilelang.compile(tilelang_gemm.gemm, out_idx=[2]).get_kernel_source())
passes.carry, tracing.Trace._opening = carry, None
gemm = runpy.run_path("tilelang_gemm.py")["gemm"]
open("after_trace_fault.cu", "w").write(tilelang.compile(gemm, out_idx=[-1]).get_kernel_source())
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    shutil.which("nvcc") or pytest.skip("needs nvcc on PATH")
    return {"TILELANG_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}


@pytest.fixture(scope="module")
def plain(tmp_path_factory, cache):
    """Without markers and without Argus. It leaves the example's kernel in TileLang's cache."""
    folder = tmp_path_factory.mktemp("plain")
    example, cases = ((ROOT / file).read_text() for file in FILES)
    example = re.sub(r"argus\.(begin|end)\(.*", "pass", re.sub(r"with argus\.region.*", "if True:", example))
    (folder / "tilelang_gemm.py").write_text(example.replace("import argus", ""))
    (folder / "tilelang_cases.py").write_text(cases)
    out = python(folder, PLAIN, cache | {"TILELANG_DEFAULT_TARGET": '{"kind": "cuda", "arch": "sm_90a"}'})
    (cubin,) = Path(cache["TILELANG_CACHE_DIR"]).rglob("kernel.cubin")
    return Cubin(cubin.read_bytes()), (folder / "cases.cu").read_text(), out.splitlines()[-1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tilelang")
    for file in FILES:
        shutil.copy(ROOT / file, folder)
    return folder


@pytest.fixture(scope="module")
def kept(folder, cache, plain):
    return watched(folder, WATCHED, **cache)


@pytest.fixture(scope="module")
def kernels(kept):
    return {each.name: each for each in kept.compilations()}


def is_mostly_sure(ownership):
    return sum(owner.region == AMBIGUOUS for owner in ownership.owners) <= 0.03 * len(ownership.owners)


@pytest.mark.slow
def test_the_machine_code_is_that_of_the_unmarked_kernel_compiled_without_argus(kernels, plain):
    assert code_hash(Cubin(kernels["gemm_kernel"].cubin), "gemm_kernel") == code_hash(plain[0], "gemm_kernel")


@pytest.mark.slow
def test_markers_need_no_argus_around_them_and_are_not_the_hosts(kernels, plain):
    assert kernels["cases_kernel"].inputs.loaded[-1].text == plain[1] and plain[2] == "('host',)"


@pytest.mark.slow
def test_the_examples_pipelined_copies_and_products_are_in_their_regions(kernels):
    """One macro makes both copies, and B's tile takes two. The waits that TileLang adds are the loop's."""
    found, ownership = owned(kernels["gemm_kernel"])
    assert found["UTMALDG"] == {"load_a": 32, "load_b": 64} and found["STG"] == {"epilogue": 64}
    assert set(found["HGMMA"]) == set(found["WARPGROUP"]) == {"mma"}
    assert set(found["SYNCS.PHASECHK.TRANS64.TRYWAIT"]) == {UNMARKED}
    assert [region.location for region in ownership.regions][::3] == [
        "tilelang_gemm.py:29-30",
        "tilelang_gemm.py:35-37",
    ]
    assert is_mostly_sure(ownership) and not ownership.findings


@pytest.mark.slow
def test_the_stage_counter_of_a_loop_that_is_not_unrolled_is_the_loops(cache, tmp_path):
    example = (ROOT / FILES[0]).read_text()
    (tmp_path / "tilelang_gemm.py").write_text(example.replace("4096, 4096, 1024", "4096, 4096, 4096"))
    (kernel,) = watched(tmp_path, EXAMPLE, **cache).compilations()
    found, ownership = owned(kernel)
    assert found["UTMALDG"] == {"load_a": 4, "load_b": 8} and set(found["HGMMA"]) == {"mma"}
    assert set(found["UIMAD"]) <= {UNMARKED, "mma"} and found["UIMAD"][UNMARKED] > 20 and is_mostly_sure(ownership)


@pytest.mark.slow
def test_attentions_products_share_a_macro_and_marks_nest_with_markers(kernels, folder):
    cases = folder / "tilelang_cases.py"
    line = next(at for at, text in enumerate(cases.read_text().splitlines(), 1) if "T.exp2" in text)
    found, ownership = owned(kernels["cases_kernel"], f"gemm={cases}:product", f"exp={cases}:{line}")
    assert found["UTMALDG"] == found["SYNCS.ARRIVE.TRANS64"] == {"load_q": 1, "load_k": 8, "load_v": 8}
    assert found["HGMMA"] == {"qk/gemm": 4, "pv/gemm": 4} and found["STG"] == {"store": 16}
    assert found["MUFU"] == {"softmax/exp": 32} and found["SHFL"] == {"softmax/max": 4} and is_mostly_sure(ownership)


@pytest.mark.slow
def test_markers_are_followed_through_unrolled_loops_and_branches(kernels):
    found, ownership = owned(kernels["cases_kernel_1"])
    assert found["MUFU.SIN"] == {"stage0": 1, "stage1": 1} and found["MUFU.COS"] == {"maybe": 1}
    assert found["MUFU.LG2"] == {f"{UNMARKED}|maybe": 1}
    assert [region.path for region in ownership.regions] == ["stage0", "stage1", "maybe"]
    assert list(told := messages(ownership)) == ["unbalanced_markers", "tags_unrecorded", "marker_in_branch"]
    assert told["unbalanced_markers"] == 'tilelang_cases.py:65: region "early" is ended, and was not begun.'


@pytest.mark.slow
def test_a_fault_in_the_hooks_costs_only_the_regions(kept, kernels, folder):
    in_pass, in_trace = kept.problems()
    assert "lines were lost" in in_pass and "markers are not read" in in_trace and len(kept.compilations()) == 3
    texts = {(folder / f"after_{where}_fault.cu").read_text() for where in ("pass", "trace")}
    assert texts == {kernels["gemm_kernel"].inputs.loaded[-1].text}


@pytest.mark.slow
def test_without_the_generated_text_no_marker_is_read(cli, kernels, tmp_path):
    status, out, _ = cli("inspect", saved(kernels["cases_kernel_1"], tmp_path), "--kernel", "*_1", "--format", "json")
    (finding,) = json.loads(out)["findings"]
    assert status == 0 and finding["kind"] == "structural_regions" and "TileLang 0.1.16" in finding["message"]


@pytest.mark.slow
def test_argus_run_has_the_regions_of_a_kernel_from_the_cache(built, run, kernels, folder, cache, monkeypatch):
    """The driver is a stand-in, which runs no machine code."""
    kernel = kernels["cases_kernel_1"]
    registers = prepared_from(kernel, Request(())).kernel.registers
    for name, value in (cache | {"STANDIN_KERNEL": kernel.name, "STANDIN_REGISTERS": str(registers)}).items():
        monkeypatch.setenv(name, value)
    (folder / "build.py").write_text(
        "import tilelang, tilelang_cases; tilelang.contrib.nvcc.compile_cuda = None\n"
        "tilelang.compile(tilelang_cases.cases, target=dict(kind='cuda', arch='sm_90a'))"
    )
    build = f"env -u CUDA_HOME -u CUDA_PATH LD_LIBRARY_PATH= {sys.executable} build.py"
    script = f"{build} && {built}/program {saved(kernel, folder)}"
    ran = argus_run(folder, ["--signals", "sass.opcode.MUFU,ptx.opcode.sin"], "sh", "-c", script)
    rows = {(row["region"].rpartition("/")[2], row["signal"]) for row in ran.report["measurements"] if row["value"]}
    assert rows >= {(f"stage{at}", signal) for at in (0, 1) for signal in ("sass.opcode.MUFU", "ptx.opcode.sin")}


def test_an_unknown_release_is_left_alone_and_named(cli, tmp_path):
    (tmp_path / "tilelang.py").write_text("__version__ = '0.2.0'")
    (program := tmp_path / "program.py").write_text("import tilelang; print('went on')")
    status, _, err = cli("inspect", "--", sys.executable, program)
    assert status == 1 and "went on" in err and "found TileLang 0.2.0, and Argus supports 0.1.16" in err


@pytest.mark.slow
def test_the_example_takes_probes_in_its_ptx(kernels):
    compilation = kernels["gemm_kernel"]
    assert {region.path for region in owned(compilation)[1].regions} <= probed_in_ptx(compilation)
