"""Two ranks that shared an H100, as scripts/record_ranks.py recorded them. Rank 1's delay is 50 ms a step."""

import re
from pathlib import Path

import pytest
from scripted import found

import argus

RANKS = Path(__file__).parent / "ranks"
CASES = {
    "cpu-even": None,
    "cpu-host": ("step/prepare", None),
    "cuda-even": None,
    "cuda-host": ("step/prepare", None),
    "cuda-gpu": ("step/compute", "spin_kernel"),
}


@pytest.mark.parametrize("case", CASES)
def test_only_a_planted_straggler_is_named(case, tmp_path, cli):
    assert cli("import", *sorted(RANKS.glob(f"{case}-*")), "-o", tmp_path)[0] == 0
    report = argus.load(tmp_path)
    assert any(m.signal == "comm.wait_time" for m in report.measurements)
    stragglers = found(report, "straggler")
    assert [(each.region, each.kernel) for each in stragglers] == [CASES[case]] * bool(CASES[case])
    for each in stragglers:
        assert each.message.startswith("rank 1 ")
        assert float(re.search(r"by ([\d.]+) ms", each.message)[1]) == pytest.approx(50, rel=0.1)
