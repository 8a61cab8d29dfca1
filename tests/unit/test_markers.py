import ast
import os
import re
import runpy
import subprocess
import sys
import textwrap
import threading

import compiled
import pytest
from compiled import built, from_source

import argus
from argus.languages.mark_option import parse_mark
from argus.languages.python.outline import Outline
from argus.languages.python.regionmap import RegionMap
from argus.languages.triton.dialect import TRITON
from argus.markers import api as markers
from argus.model.errors import InputError
from argus.model.sources import Frame, Source


class WithoutMarkers(ast.NodeTransformer):
    removed = 0

    def visit_With(self, node):
        self.generic_visit(node)
        self.removed += 1
        assert ast.unparse(node.items[0].context_expr).startswith("argus.region")
        return node.body

    def visit_Expr(self, node):
        return None if ast.unparse(node).startswith("argus.") else node


@pytest.mark.parametrize("name", compiled.EXAMPLES)
def test_marked_and_unmarked_kernels_have_identical_sass(name, tmp_path):
    file, kernel, *details = compiled.EXAMPLES[name]
    stripper = WithoutMarkers()
    plain = tmp_path / "plain.py"
    plain.write_text(ast.unparse(stripper.visit(ast.parse((compiled.ROOT / file).read_text()))))
    unmarked, marked = compiled.from_file(plain, kernel, *details), built(name)
    assert stripper.removed >= 4 and unmarked.compiled.cubin != marked.compiled.cubin
    assert [i.word for i in unmarked.kernel.instructions] == [i.word for i in marked.kernel.instructions]
    assert unmarked.kernel.code_hash == marked.kernel.code_hash


def test_the_example_of_a_task_compiles_at_its_start_with_its_regions():
    file = compiled.ROOT / "examples/optimize_matmul.py"
    (start,) = runpy.run_path(str(file))["task"].starts
    options = {name: start.pop(name) for name in ("num_warps", "num_stages")}
    kernel = compiled.from_file(file, "matmul", dict.fromkeys("abc", "*bf16"), start, options)
    assert set(kernel.regions_of("HGMMA")) == {"multiply"} and set(kernel.regions_of("STG.")) == {"store"}


def test_every_example_is_compiled_by_the_tests():
    examples = {path.stem for path in (compiled.ROOT / "examples").glob("*.py")}
    others = {"optimize_matmul", "cute_gemm", "helion_matmul", "inductor_block", "numba_matmul", "tilelang_gemm"}
    others |= {"pallas_matmul"}
    assert examples == {*compiled.EXAMPLES, *others}


def regions_by_name(body, imports="import argus; NAME = 'global'"):
    """The region of each `name = 0` in a function's body."""
    text = f"{imports}\n@jit\ndef kernel():\n" + "".join(f"    {line}\n" for line in body.strip("\n").split("\n"))
    outline = Outline(Source("k.py", text), TRITON)
    regions = RegionMap({"k.py": [outline]}, [], Frame("k.py", outline.functions[0].node.lineno))
    found = (node for node in ast.walk(outline.functions[0].node) if isinstance(node, ast.Assign))
    return {n.targets[0].id: min(regions.regions_of([Frame("k.py", n.lineno, n.col_offset)])) for n in found}


def test_regions_nest():
    body = """
a = 0
with argus.region("outer"):
    b = 0
    for _ in range(2):
        with argus.region("inner"), argus.region("most"):
            c = 0
    argus.begin("late")
    d = 0
    argus.end("late")
"""
    assert regions_by_name(body) == {"a": "(unmarked)", "b": "outer", "c": "outer/inner/most", "d": "outer/late"}


def test_markers_on_one_line_are_told_apart_by_column():
    assert regions_by_name('a = 0; argus.begin("w"); b = 0; argus.end("w"); c = 0') == {
        "a": "(unmarked)",
        "b": "w",
        "c": "(unmarked)",
    }


def test_an_end_before_an_early_return_holds_for_that_branch_only():
    body = """
argus.begin("w")
if done:
    a = 0
    argus.end("w")
    b = 0
    return
c = 0
argus.end("w")
d = 0
"""
    assert regions_by_name(body) == {"a": "w", "b": "(unmarked)", "c": "w", "d": "(unmarked)"}


def test_each_arm_of_an_if_may_end_a_region():
    body = (
        'argus.begin("w")\nif c:\n    a = 0\n    argus.end("w")\n    b = 0\nelse:\n    c = 0\n    argus.end("w")\nd = 0'
    )
    assert regions_by_name(body) == {"a": "w", "b": "(unmarked)", "c": "w", "d": "(unmarked)"}


@pytest.mark.parametrize(("before", "after"), [("", ""), ('argus.begin("w")\n', 'argus.end("w")\n')])
def test_a_span_may_cross_iterations(before, after):
    loop = 'for i in range(4):\n    a = 0\n    argus.end("w")\n    b = 0\n    argus.begin("w")\n    c = 0\n'
    assert regions_by_name(f"{before}{loop}{after}d = 0") == {"a": "w", "b": "(unmarked)", "c": "w", "d": "(unmarked)"}


@pytest.mark.parametrize(
    ("imports", "marker"),
    [
        ("import argus as a", 'a.region("x")'),
        ("from argus import region as r", 'r(name="x")'),
        ("from library.names import stage", 'stage("x")'),
        ("from argus import *", 'region("x")'),
        ("import argus\nmark = argus.region\nNAME = tl.constexpr('x')", "mark(NAME)"),
        ("import triton.profiler.language as pl", 'pl.scope("x")'),
    ],
)
def test_markers_are_found_under_any_name(imports, marker):
    assert regions_by_name(f"with {marker}:\n    a = 0", imports) == {"a": "x"}


@pytest.mark.parametrize(("alias", "regions"), [("tl.exp", {"b"}), ("elsewhere.exp", {"b", "a/b"})])
def test_a_function_of_the_language_leads_to_no_helper_when_another_file_passes_it_on(alias, regions):
    text = """import argus; from .ops import power
@jit
def kernel():
    with argus.region("a"):
        power()
    helper()
@jit
def helper():
    with argus.region("b"):
        x = 0
"""
    files = {"k.py": text, "ops.py": f"import triton.language as tl, elsewhere\npower = {alias}\n"}
    found = RegionMap({name: [Outline(Source(name, own), TRITON)] for name, own in files.items()}, [], Frame("k.py", 3))
    assert found.regions_of([Frame("k.py", 10, 8)]) == regions and found.regions_calling({"exp"}) == {"a"}


def test_lookalikes_are_not_markers():
    body = '# argus.begin("x")\n"argus.end(\'y\')"\nwith other.region("z"):\n    a = 0'
    assert regions_by_name(body) == {"a": "(unmarked)"}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('argus.begin("w")', 'k.py:4: unbalanced markers: begin("w") has no end'),
        (
            'argus.begin("wait")\nargus.end("wiat")',
            'k.py:5: unbalanced markers: end("wiat") has no begin. Did you mean "wait"?',
        ),
        ('argus.begin("w")\nargus.begin("w")\nargus.end("w")', '"w" is still open from line 4'),
        ('argus.begin("w")\nargus.end("w")\nargus.end("w")', '"w" has already ended'),
        ('argus.region("w")', 'Write `with argus.region("w"):`'),
        ("NAME = 1\nwith argus.region(NAME):\n    pass", "use a string literal"),
        ("with argus.region(name):\n    pass", "use a string literal"),
        ('with argus.region("a/b"):\n    pass', "k.py:4: 'a/b' can't name a region"),
    ],
)
def test_a_wrong_marker_is_an_error_with_its_line(body, message):
    with pytest.raises(InputError) as error:
        regions_by_name(body)
    assert message in str(error.value)


SCOPED = """
    import triton.profiler.language as pl
    from triton.experimental import gluon
    from triton.experimental.gluon import language as gl
    @{language}.jit
    def kernel(x_ptr):
        with pl.scope("read"):
            x = {alias}.load(x_ptr)
        pl.enter_scope("write")
        {alias}.store(x_ptr, x + 1)
        pl.exit_scope("write")
"""


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(("language", "alias"), [("triton", "tl"), ("gluon", "gl")])
def test_protons_scopes_are_regions_and_leave_the_machine_code_alone(tmp_path, language, alias):
    source = SCOPED.format(language=language, alias=alias)
    kernel = from_source(tmp_path, source)
    assert (kernel.regions_of("LDG"), kernel.regions_of("STG")) == (["read"], ["write"])
    plain = re.sub(r" *pl\.e.*\n", "", source).replace('with pl.scope("read")', "if True")
    assert from_source(tmp_path, plain, file="plain.py").kernel.code_hash == kernel.kernel.code_hash


def test_host_regions_nest_by_thread_and_survive_exceptions():
    seen = []

    @argus.region("inner")
    def inner():
        seen.append(markers.host_path())
        thread = threading.Thread(target=lambda: seen.append(markers.host_path()))
        thread.start()
        thread.join()
        raise KeyError

    argus.begin("outer")
    with pytest.raises(KeyError):
        inner()
    argus.end("outer")
    assert seen == [("outer", "inner"), ()] and markers.host_path() == ()


def test_a_stray_host_end_is_an_error_while_measuring(monkeypatch):
    monkeypatch.setattr(markers, "listeners", [object()])
    with pytest.raises(InputError, match="unbalanced"):
        argus.end("never begun")


def test_a_region_over_a_kernel_is_refused(tmp_path):
    with pytest.raises(InputError, match="would hide the kernel"):
        from_source(tmp_path, '@argus.region("x")\n@triton.jit\ndef kernel(x_ptr):\n    pass\n')


def test_markers_are_harmless_in_tritons_interpreter():
    program = (
        "import torch, layer_norm; x, w, b = torch.randn(3, 64), torch.rand(64), torch.rand(64); out = x * 0;"
        "layer_norm.layer_norm.fn[(4,)](x, w, b, out, 3, 64, 1e-5, BLOCK=32);"
        "print(torch.allclose(out, torch.nn.functional.layer_norm(x, (64,), w, b), atol=1e-5))"
    )
    # Triton 3.6's interpreter turns one-element arrays into integers, which NumPy 2.4 refuses.
    program = program.replace("3, 64, 1e-5", "3, tl.constexpr(64), 1e-5").replace(
        "import torch,", "import triton.language as tl, torch,"
    )
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=compiled.ROOT / "examples", env=environment, capture_output=True, text=True
    )
    assert done.stdout == "True\n", done.stderr


def test_importing_argus_loads_nothing_heavy():
    program = "import argus, sys; print(sorted({'torch', 'triton', 'pyarrow', 'cuda', 'numpy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_a_mark_names_lines_or_a_function():
    file = compiled.ROOT / "examples/layer_norm.py"
    mark = parse_mark(f"helper={file}:row_mean")
    assert mark == parse_mark(f"helper={file}:{mark.first_line}-{mark.last_line}")
    assert "return tl.sum(values, 0) / N" in file.read_text().splitlines()[mark.last_line - 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x={}", "NAME=FILE:FIRST-LAST"),
        ("x={}:9-3", "no range"),
        ("x={}:1-9999", "no range"),
        ("x={}:row_maen", 'Did you mean "row_mean"?'),
        ("x={}.gone:1-2", "can't be read"),
    ],
)
def test_a_wrong_mark_says_why(text, message):
    with pytest.raises(InputError) as error:
        parse_mark(text.format(compiled.ROOT / "examples/layer_norm.py"))
    assert message in str(error.value)


@pytest.mark.slow
def test_idle_markers_break_no_graph_of_torch_compile():
    program = """
        import argus, torch
        from argus.markers.api import host_path
        double = argus.region("decorated")(lambda x: x * 2)
        @torch.compile(fullgraph=True, backend="eager")
        def whole(x):
            argus.begin("first part")
            with argus.region("traced"):
                argus.tag("layer", 1)
                x = double(x) + 1
            argus.end("first part")
            return x
        made_outside = argus.region("outside")
        @torch.compile(backend="eager")
        def broken(x):
            with made_outside:
                return x + 1
        with torch._dynamo.config.patch(error_on_recompile=True):
            print(whole(torch.ones(1)).item(), end=" ")
            with argus.region("step"):
                print(whole(torch.ones(1)).item(), end=" ")
        print([broken(torch.ones(1)).item() for _ in range(3)], host_path())
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert done.stdout == "3.0 3.0 [2.0, 2.0, 2.0] ()\n", done.stderr


def test_a_tag_ends_with_its_region_also_when_regions_cross():
    argus.begin("a")
    argus.tag("x", 1)
    argus.begin("b")
    argus.tag("y", 2**31)
    assert markers.host_tags() == (("x", 1), ("y", -(2**31)))
    argus.end("a")
    assert (markers.host_path(), markers.host_tags()) == (("b",), (("y", -(2**31)),))
    argus.end("b")
    assert (markers.host_path(), markers.host_tags()) == ((), ())
