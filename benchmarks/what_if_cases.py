"""The kernels of what_if.py, and for each target the edit that removes the same work from the source.

An edit must leave the compiler nothing else to drop. So it keeps a value that the work took in, or puts the work under
a condition that is never true. `python benchmarks/what_if_cases.py` needs no GPU: it sets the instructions that each
edit loses against those that the what-if deletes.
"""

import ctypes
import importlib.util
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from harness import ROOT, load_module
from suite.launches import Launch, intercept, without_gpu

from argus.binary.elf import Cubin
from argus.binary.kernel import kernels_of
from argus.cli.include_dir import FOLDER
from argus.toolchain.driver import WORD, local
from argus.toolchain.tools import find_all


@dataclass(frozen=True)
class Subject:
    """`launch` takes a version of the file, and gives what launches its kernel.

    Each case has pairs of old and new text. A case that is named `@TEXT` targets the line that holds that text.
    """

    file: Path
    kernel: str
    launch: Callable[[Path, str], Callable[[], object]]
    cases: dict[str, list[tuple[str, str]]]
    # Cases that remove two others' work.
    sums: list[tuple[str, str]] = field(default_factory=list)

    def _target(self, case):
        if not case.startswith("@"):
            return case
        lines = self.file.read_text().splitlines()
        return f"{self.file.name}:{next(n for n, line in enumerate(lines, 1) if case[1:] in line)}"

    @property
    def edits(self):
        """By target."""
        found = {self._target(case): edits for case, edits in self.cases.items()}
        return found | {"+".join(pair): found[pair[0]] + found[pair[1]] for pair in self.sums}

    def launches(self, folder):
        """The kernel's own under "", and each edit's under its target."""
        found = {"": self.launch(self.file, self.kernel)}
        for number, (target, edits) in enumerate(self.edits.items()):
            text = self.file.read_text()
            for old, new in edits:
                if old not in text:
                    raise ValueError(f"{self.file} no longer has {old!r}.")
                text = text.replace(old, new, 1)
            (path := Path(folder, f"{self.file.stem}_{number}{self.file.suffix}")).write_text(text)
            found[target] = self.launch(path, self.kernel)
        return found


def of_example(**settings):
    def launch(path, kernel):
        module = load_module(path)
        return intercept(module, kernel, lambda: module.launch(*module.make_inputs()))[0].configured(**settings)

    return launch


def rows(count, width=4096, dtype=torch.bfloat16):
    return [torch.randn(16384, width, device="cuda", dtype=dtype) for _ in range(count)]


def of_liger(values, **options):
    def launch(path, kernel):
        function = getattr(load_module(path), kernel)
        return Launch(function, (16384, 1, 1), dict(zip(function.arg_names, values(), strict=True)), options)

    return launch


def rms_norm_values():
    (y, x, weight), statistics = rows(3), torch.empty(16384, device="cuda")
    return y, 4096, x, 4096, weight, 4096, statistics, 1, 4096, 1e-6, 0.0, 0, True, 4096


class Native:
    """A kernel of CUDA C++ that takes matrices and their width, and has 256 threads for each row."""

    def __init__(self, path, tensors):
        self.tensors, self.function = tensors, None
        flags = "-O3", "-lineinfo", "-arch=sm_90", "-cubin", f"-I{FOLDER}"
        with tempfile.NamedTemporaryFile(suffix=".cubin") as out:
            subprocess.run([next(find_all("nvcc")).path, *flags, path, "-o", out.name], check=True)
            self.cubin = Path(out.name).read_bytes()

    def __call__(self):
        if not self.function:
            module = local().call("cuModuleLoadData", WORD, self.cubin)
            self.function = local().call("cuModuleGetFunction", WORD, module, self.symbol + b"\0")
        count, width = self.tensors[0].shape
        values = [ctypes.c_uint64(each) for each in (*(tensor.data_ptr() for tensor in self.tensors), width)]
        pointers = (ctypes.c_uint64 * len(values))(*map(ctypes.addressof, values))
        local().call("cuLaunchKernel", self.function, count, 1, 1, 256, 1, 1, 0, 0, bytes(pointers), 0)

    @property
    def symbol(self):
        return Cubin(self.cubin).kernels[0].name.encode()


def never(statement, condition):
    return statement, f"if {condition}: {statement}"


def liger_file(name):
    spec = importlib.util.find_spec("liger_kernel")
    return Path(spec.origin if spec else "liger_kernel/", "../ops", name).resolve()


_SOFTMAX = """new_max = tl.maximum(row_max, tl.max(scores, 1) * scale)
            weights = tl.exp2(scores * scale - new_max[:, None])
            shrink = tl.exp2(row_max - new_max)
            row_sum = row_sum * shrink + tl.sum(weights, 1)
            acc = acc * shrink[:, None]
            row_max = new_max"""
_LOADS = """a = tl.load(a_tile)
                b = tl.load(b_tile)
                a_tile += BK
                b_tile += BK * N"""
_COPIES = """mbarrier.expect(full.index(slot), a_desc.block_type.nbytes + b_desc.block_type.nbytes)
                async_load(a_desc, [row, k], full.index(slot), a_ring.index(slot))
                async_load(b_desc, [k, column], full.index(slot), b_ring.index(slot))"""
_PRODUCT = """issued = hopper.warpgroup_mma(a_ring.index(slot), b_ring.index(slot), acc, is_async=True)
                acc = hopper.warpgroup_mma_wait(1, deps=[issued])"""
_UNLOADED = "col_offsets.to(tl.int16).to(tl.bfloat16, bitcast=True)"
SUBJECTS = {
    "attention": Subject(
        ROOT / "examples/attention.py",
        "attention",
        of_example(),
        {
            "softmax": [
                (_SOFTMAX, "weights = scores"),
                ("row_sum = tl.zeros((BM,), tl.float32)", "row_sum = rows * scale"),
            ],
            "@new_max = tl": [("tl.maximum(row_max, tl.max(scores, 1) * scale)", "row_max + scale")],
            "@row_sum = row_sum": [("row_sum * shrink + tl.sum(weights, 1)", "row_sum + scale")],
            "@acc = acc * shrink": [("acc = acc * shrink[:, None]", "pass")],
            "store": [never("tl.store(out_ptr", "S < 0")],
        },
    ),
    "gemm": Subject(
        ROOT / "examples/gemm.py",
        "gemm",
        of_example(),
        {
            "load": [(_LOADS, "pass"), ("acc = tl.zeros", "a, b = tl.load(a_tile), tl.load(b_tile); acc = tl.zeros")],
            "store": [never("tl.store(c_ptr", "M < 0")],
        },
        [("load", "store")],
    ),
    "gluon_gemm": Subject(
        ROOT / "examples/gluon_gemm.py",
        "gluon_gemm",
        of_example(),
        {
            "load": [(_COPIES, "mbarrier.arrive(full.index(slot))")],
            "mma": [(_PRODUCT, "if M < 0: acc = hopper.warpgroup_mma(a_ring.index(slot), b_ring.index(slot), acc)")],
            "store": [never("c_tile.store(", "M < 0"), never("async_store(c_desc", "M < 0")],
        },
        [("load", "store")],
    ),
    "layer_norm": Subject(
        ROOT / "examples/layer_norm.py",
        "layer_norm",
        of_example(BLOCK=2048),
        {
            "mean": [("mean = row_mean(total, N)", "mean = eps")],
            "variance": [("variance = row_mean(total, N)", "variance = mean")],
            "normalise": [("N, BLOCK):\n            columns", "tl.minimum(M, 0), BLOCK):\n            columns")],
        },
    ),
    "gluon_softmax": Subject(
        ROOT / "examples/gluon_softmax.py",
        "softmax",
        of_example(),
        {
            "load": [("gl.load(x_ptr + offsets)", "offsets.to(gl.float32, bitcast=True)")],
            "max": [("x -= gl.max(x, 0)", "pass")],
        },
    ),
    "softmax.cu": Subject(
        ROOT / "examples/cuda/softmax.cu",
        "softmax",
        lambda path, _: Native(path, rows(2, 4000, torch.float32)),
        {
            "LDG": [("row[i] = input[i]", "row[i] = __int_as_float(i)")],
            "SHFL": [("__shfl_xor_sync(~0u, value, lanes)", "value * temperature")],
            "store": [("i < columns; i += THREADS) output", "i < -columns; i += THREADS) output")],
        },
    ),
    "rms_norm.cu": Subject(
        ROOT / "examples/cuda/rms_norm.cu",
        "rms_norm",
        lambda path, _: Native(path, rows(3)),
        {
            "squares": [
                ("i < columns; i += THREADS) squares", "i < -columns; i += THREADS) squares"),
                ("squares = 0", "squares = 1"),  # a zero would take the division's slow path
            ],
            "scale": [("i < columns; i += THREADS) y", "i < -columns; i += THREADS) y")],
        },
    ),
    "liger_swiglu": Subject(
        liger_file("swiglu.py"),
        "_swiglu_forward_kernel",
        of_liger(lambda: (*rows(3), 4096, 1.0, 4096, 4096), num_warps=8),
        {
            "@b_row = tl.load": [("tl.load(b_ptr + col_offsets, mask=mask, other=0)", _UNLOADED)],
            "@return x * tl.sigmoid": [("return x * tl.sigmoid(x)", "return x")],
        },
    ),
    "liger_rms_norm": Subject(
        liger_file("rms_norm.py"),
        "_rms_norm_forward_kernel",
        of_liger(rms_norm_values, num_warps=8),
        {
            "@mean_square = tl.sum": [("tl.sum(X_row * X_row, axis=0) / n_cols", "offset")],
            "@W_row = tl.load": [("tl.load(W_ptr + col_offsets, mask=mask, other=0)", _UNLOADED)],
        },
    ),
}


def cubin_of(launch):
    return launch.cubin if isinstance(launch, Native) else launch.compile().cubin


def opcodes(cubin):
    (kernel,) = kernels_of(Cubin(cubin))
    return {each.offset: each.mnemonic for each in kernel.instructions if each.mnemonic != "NOP"}


def losses(subject, folder):
    """For each target: why it is declined, the opcodes that the what-if deletes, and those that the edit loses."""
    with without_gpu():
        launches = subject.launches(folder)
    original = launches.pop("")
    (file := Path(folder, "kernel.cubin")).write_bytes(cubin_of(original))
    if not isinstance(original, Native):
        file.with_suffix(".ptx").write_text(original.compile().ptx)
    own = opcodes(file.read_bytes())
    asked = [word for target in launches for word in ("--what-if", target)]
    done = subprocess.run(
        [sys.executable, "-m", "argus", "inspect", file, *asked, "--format", "json"], stdout=subprocess.PIPE
    )
    for each in json.loads(done.stdout)["what_ifs"]:
        lost = Counter(own.values())
        lost.subtract(opcodes(cubin_of(launches[each["target"]])).values())
        yield each["target"], each["declined"], Counter(own[at] for at in each["removed"]), lost


if __name__ == "__main__":
    for name, subject in SUBJECTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            for target, declined, deleted, lost in losses(subject, scratch):
                print(f"{name} without {target}: {declined or 'verified'}")
                print("  deleted:", dict(deleted.most_common()), "\n  the edit loses:", dict((+lost).most_common()))
                print("  and gains:", dict((-lost).most_common()))
