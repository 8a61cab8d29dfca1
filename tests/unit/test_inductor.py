"""Inductor's fused kernels, compiled without a GPU. A program takes seconds to start, so each compiles several."""

import re
import shutil

import pytest
from compiled import ROOT
from watched import owned, python, watched

from argus.languages.triton.fused.language import Inductor
from argus.model.regions import AMBIGUOUS

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples/inductor_block.py"
WITHOUT_A_GPU = (ROOT / "tests/kernels/inductor_without_gpu.py").read_text()
BLOCK = f"{WITHOUT_A_GPU}\nimport runpy\nrunpy.run_path({str(EXAMPLE)!r}, run_name='__main__')\n"
TRAINING = """
import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Embedding(64, 32), torch.nn.RMSNorm(32), torch.nn.GELU(), torch.nn.Linear(32, 64))
tokens = torch.arange(64)
loss = torch.compile(lambda: torch.nn.functional.cross_entropy(model(tokens).cumsum(0), tokens))()
loss.backward()
"""


def variables(folder):
    return {"CUDA_VISIBLE_DEVICES": "", "TORCHINDUCTOR_CACHE_DIR": str(folder / "generated")}


def generated(folder):
    texts = (file.read_text() for file in (folder / "generated").glob("*/*.py"))
    return sorted(
        text.rpartition("@triton.jit")[2] for text in texts if "@triton.jit" in text and "def call" not in text
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("inductor")


@pytest.fixture(scope="module")
def kernels(folder):
    kept = watched(folder, BLOCK + TRAINING, **variables(folder))
    assert not kept.problems()
    return kept.compilations()


def line_of(text):
    return next(number for number, line in enumerate(EXAMPLE.read_text().splitlines(), 1) if text in line)


def test_watching_leaves_the_generated_code_alone(kernels, folder, tmp_path):
    python(tmp_path, BLOCK + TRAINING, variables(tmp_path))
    assert generated(folder) == generated(tmp_path) and len(generated(folder)) > 4


def test_instructions_lead_to_the_models_operators_and_lines(kernels):
    found, ownership = owned(kernels[0])
    norm, tanh, softmax = (line_of(text) for text in ("self.norm(x)", "torch.tanh", "torch.softmax"))
    assert set(found["MUFU.RSQ"]) == {f"layer_norm@{norm}"}
    assert set(found["MUFU.EX2"]) == {f"tanh@{tanh}", f"softmax@{softmax}"}
    assert sum(owner.region == AMBIGUOUS for owner in ownership.owners) <= 0.03 * len(ownership.owners)
    assert {region.file for region in ownership.regions} == {EXAMPLE.name} and not ownership.findings


def test_a_helper_is_charged_to_each_mark_that_calls_it(kernels):
    first, second = line_of("gate(x) + residual"), line_of("x = self.norm") + 1
    found, _ = owned(kernels[0], f"first={EXAMPLE}:{first}", f"second={EXAMPLE}:{second}")
    assert found["MUFU.EX2"]["first"] == found["MUFU.EX2"]["second"] > 0


def test_backward_kernels_have_their_operators_too(kernels):
    ownerships = [owned(each)[1] for each in kernels[1:]]
    assert any(region.path.startswith("gelu_backward@") for each in ownerships for region in each.regions)
    assert [finding for each in ownerships for finding in each.findings] == []


def test_another_release_is_named_and_left_alone(tmp_path):
    kept = watched(tmp_path, "import torch; torch.__version__ = '2.99.0'\n" + BLOCK, **variables(tmp_path))
    assert re.search(r"found PyTorch 2\.99\.0, and Argus supports 2\.\d+ to", *kept.problems())
    assert all(region.path.startswith("loop@") for region in owned(*kept.compilations())[1].regions)


@pytest.mark.parametrize(("cache", "is_watched"), [("0", True), ("1", False)])
def test_a_measured_program_keeps_its_cache_of_graphs(monkeypatch, cache, is_watched):
    monkeypatch.setenv("TORCHINDUCTOR_FX_GRAPH_CACHE", cache)
    assert Inductor().needs_watching == is_watched


TAKING = """
import torch
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from argus.target import triton_call
run = CachingAutotuner.run
{without_a_gpu}

def precompile(tuner, *_, **__):
    def launcher(*_, stream):
        open(name + ".call", "wb").write(triton_call.written(name).pickled)

    name, launcher.config, launcher.store_cubin, launcher.cache_hash = tuner.fn.__name__, tuner.configs[0], False, ""
    tuner.launchers, tuner.fn.fn = [launcher], None

CachingAutotuner.run, CachingAutotuner.precompile = run, precompile
torch.compile(lambda x, y: (2 * x + 1, y.sum(1)))(torch.ones(3000), torch.ones(24, 3000))
"""
AGAIN = """
import glob, torch
from argus.target import pickling

def call_of(kind):
    (file,) = glob.glob(f"triton_{kind}_*.call")
    return pickling.loads(open(file, "rb").read(), lambda placed: torch.rand(placed.shape))
"""
RUNNING = """
x, y, _ = (call := call_of("poi")).arguments
for choices in {}, {"XBLOCK": 64}:
    y.zero_()
    call.launch(choices)
    torch.testing.assert_close(y, 2 * x + 1)
"""
COMPILING = """
import pytest
from argus.languages.triton.internals import compile_only
from argus.tuning.search.copied import launch, patch, space

compile_only(90)
(call := call_of("red")).launch({"R0_BLOCK": 512})
((kernels, *_),) = call.function.device_caches.values()
assert ["x512x" in each.asm["ttir"] for each in kernels.values()] == [True]
found, used = space.parameters_of(launch.CopiedLaunch("", 0, (1, 1, 1), [], b"", [], "", [], (), 32, False), call)
assert sorted(found.names) == ["R0_BLOCK", "XBLOCK", "num_warps"]
with pytest.raises(Exception, match="Inductor generated it"):
    patch.patch_for(call, used, used)
"""


def test_a_fused_kernels_launch_is_made_again_with_other_blocks(tmp_path):
    python(tmp_path, TAKING.format(without_a_gpu=WITHOUT_A_GPU), variables(tmp_path))
    shutil.rmtree(tmp_path / "generated")
    python(tmp_path, AGAIN + RUNNING, {"TRITON_INTERPRET": "1"})
    python(tmp_path, AGAIN + COMPILING, {"CUDA_VISIBLE_DEVICES": ""})
