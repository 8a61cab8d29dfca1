import notebook as cells
import pytest

MEASURE = """
x = torch.rand(4096, 1024, device="cuda")
y = torch.empty_like(x)
report = argus.measure(lambda: softmax[(4096,)](x, y, 1024, BLOCK=1024))
report
"""


def test_a_kernel_in_a_cell_is_measured_and_again_after_an_edit():
    with cells.started() as notebook:
        for name in ("load", "fetch"):
            notebook.run(cells.KERNEL.replace('"load"', f'"{name}"'))
            assert f"<td>{name}</td>" in notebook.run(MEASURE)["text/html"]
            assert notebook.signal("time.cycles")[f"softmax/{name}"] > 0
            assert notebook.signal("sass.opcode.SHFL")["softmax/math/sum"] > 0
            assert not notebook.value("report.partial")
            assert notebook.value("(y - x.softmax(1)).abs().max().item()") == pytest.approx(0, abs=1e-6)
        measured = notebook.value("report.runs[0].code_hash")
        assert notebook.value("argus.inspect(softmax, x, y, 1024, BLOCK=1024).runs[0].code_hash") == measured
