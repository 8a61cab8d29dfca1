"""The one command for every GPU test and benchmark."""

import json

import numpy
import on_gpu
import results_file

from studies.overlap.settings import SETTINGS


def test_every_result_and_every_setting_has_a_part():
    results = [file.stem for file in (on_gpu.ROOT / "benchmarks/results").glob("*.json")]
    assert results and [name for name in results if not any(part.startswith(name) for part in on_gpu.PARTS)] == []
    assert sorted(" ".join(on_gpu.OVERLAPS.values()).split()) == sorted(SETTINGS)


def test_every_part_runs_a_module_or_a_file():
    assert all(first == "-m" or (on_gpu.ROOT / first).is_file() for first, *_ in on_gpu.PARTS.values())


def test_a_part_that_fails_or_outlasts_its_limit_is_not_ok(monkeypatch):
    assert [on_gpu.outcome(["-c", program]) for program in ("pass", "raise SystemExit(1)")] == ["ok", "failed"]
    monkeypatch.setattr(on_gpu, "LIMIT_S", 0.1)
    assert on_gpu.outcome(["-c", "import time; time.sleep(9999)"]) == "over its limit"


def test_what_a_part_lacks_is_named_before_any_runs(monkeypatch):
    assert set(on_gpu.NEEDS) <= set(on_gpu.PARTS)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(on_gpu, "NEEDS", {"scaling": ["json", "not_installed"]})
    assert on_gpu.obstacle(["start_up", "scaling"]).startswith("scaling needs not_installed.")
    assert "no GPU" in on_gpu.obstacle(["start_up", "accuracy"])
    assert on_gpu.obstacle(["start_up", "kernel_search_report"]) is None


def test_figures_are_kept_where_a_package_has_no_version(monkeypatch, tmp_path):
    monkeypatch.setattr(results_file, "RESULTS", tmp_path)
    results_file.write_result("corpus", {"passed": 3}, ("numpy", "not-installed"), on_gpu=False)
    written = json.loads((tmp_path / "corpus.json").read_text())
    assert written["passed"] == 3
    assert (written["versions"]["numpy"], written["versions"]["not-installed"]) == (numpy.__version__, None)
