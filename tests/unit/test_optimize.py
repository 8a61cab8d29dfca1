"""`argus optimize`, on the CPU."""

import contextlib
import json
import runpy
import subprocess
import sys
from dataclasses import replace

import pytest
import tasks
import torch

import argus
from argus.model.errors import InputError
from argus.tuning.search.journal import Journal
from argus.tuning.search.loading import forgetting_imports
from argus.tuning.search.loop import START, Loop
from argus.tuning.search.results import Candidate, Result, Timing


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_best_kernel_is_written_with_the_evidence_behind_each_step(cli, tmp_path):
    path = tasks.write(tmp_path / "own", before=tasks.WITH_EVIDENCE + "print('noise')")
    status, out, err = cli("optimize", path, "--workers", 2, "--format", "json")
    folder, result = tmp_path / "argus-optimized/task", json.loads(out)
    assert (status, result["choices"], result["evaluations"]) == (0, {"num_stages": 6, "BLOCK": 2}, 6)
    assert result["improved"] and result["timing"]["rounds"] == 41 and (folder / "result.json").read_text() == out
    assert "num_stages (stages), BLOCK (tile)" in err and "no sandbox" in err and err.count("argus: step ") == 6
    story = (folder / "steps.md").read_text()
    assert (
        story.count("## Step ") == story.count("- softmax 34.7%") == story.count("Symptoms:") == len(result["lineage"])
    )
    assert len(result["lineage"]) > 1 and not any(step["result"]["digest"] for step in result["lineage"])
    with forgetting_imports():
        sys.path.append(str(path.parent))
        best = runpy.run_path(folder / "best.py")
    assert best["CHOICES"] == result["choices"] and torch.equal(best["best"](torch.eye(2), torch.eye(2)), torch.eye(2))


@pytest.mark.slow
def test_a_killed_search_leaves_no_worker_and_goes_on(cli, tmp_path):
    hold, folder = tmp_path / "hold", tmp_path / "found"
    hangs = f"""
    if os.path.exists({str(hold)!r}) and open({str(folder / "journal.jsonl")!r}).read().count("\\n") > 3:
        open({str(hold)!r}, "w").write(str(os.getpid()))
        time.sleep(1000)
    return a @ b"""
    path = tasks.write(tmp_path / "own", kernel="import os\n" + tasks.KERNEL.replace("\n    return a @ b", hangs))
    hold.touch()
    words = ["optimize", str(path), "-o", str(folder), "--workers", "1", "--budget", "4"]
    with subprocess.Popen([sys.executable, "-m", "argus", *words], stderr=subprocess.DEVNULL) as search:
        try:
            worker = int(tasks.until(hold.read_text))
            assert cli(*words)[0] == 2
        finally:
            search.kill()
    tasks.until(lambda: not tasks.is_running(worker))
    hold.unlink()
    before = tasks.journal(folder)
    with (folder / "journal.jsonl").open("a") as file:
        file.write('{"number": 3, "candi')
    status, out, err = cli(*words)
    after = tasks.journal(folder)
    assert status == 0 and "going on after the 3 steps" in err and "is faster than the best start" in out
    assert after[:3] == before and len({str(step["candidate"]["choices"]) for step in after}) == len(after) == 5
    (tmp_path / "own/kernel.py").write_text(tasks.KERNEL)
    status, _, err = cli(*words)
    assert status == 2 and "before an edit" in err and tasks.journal(folder) == after


class Scripted:
    """Gives these speedups in turn, each with bounds of 2%."""

    slots = 1

    def __init__(self, *speedups):
        self.speedups, self.asked = iter(speedups), []

    def evaluate(self, candidate):
        self.asked.append(candidate)
        speedup = next(self.speedups)
        return Result(
            "ok", "", Timing(1, speedup, speedup, speedup - 0.02, speedup + 0.02, 5), digest="".join(candidate.signals)
        )


def kernel(x):
    return x


@pytest.mark.parametrize(("last", "winner"), [(1.05, 3), (1.01, 1)])
def test_the_winner_is_timed_afresh_against_the_best_start(tmp_path, last, winner):
    task = argus.Task(kernel, list, kernel, space={"a": range(9)}, start=[{"a": 0}, {"a": 4}])
    pool, journal = Scripted(1, 1.1, 1.5, 1.3, 0.9, *(0.99, 1.1), last), Journal(tmp_path / "found", "task")
    loop = Loop(task, pool, journal, ("time",), lambda _: None)
    loop.search(3, 0)
    outcome = loop.confirm()
    journal.close()
    assert (outcome.start.number, outcome.best.number) == (1, winner)
    assert (outcome.timing and outcome.timing.speedup) == (1.05 if winner == 3 else None)
    assert [each.profile_from for each in pool.asked[:5]] == pytest.approx([0, 1.01, 1.111, 1.515, 1.515])
    assert [each.baseline for each in pool.asked[:5]] == [{"a": 0}] * 5
    with pytest.raises(InputError, match="first start has changed"):
        Loop(replace(task, start={"a": 4}), pool, journal, (), lambda _: None).search(9, 0)
    assert [(each.baseline, each.signals) for each in pool.asked[5:]] == [({"a": 4}, ())] * 3


def test_of_many_starts_only_the_best_is_profiled_and_the_journal_keeps_that(tmp_path):
    task = argus.Task(kernel, list, kernel, space={"a": range(9)}, start=[{"a": each} for each in range(5)])
    pool = Scripted(1, 1.1, 1.2, 1.3, 0.9, *[7] * 3)
    for _ in range(2):
        with contextlib.closing(Journal(tmp_path / "found", "task")) as journal:
            Loop(task, pool, journal, ("time",), lambda _: None).search(0, 0)
        assert [each.choices["a"] for each in pool.asked if each.signals] == [3]
        assert [step.result.digest for step in journal.steps] == ["", "", "", "time", ""]
        assert [step.result.speedup for step in journal.steps] == [1, 1.1, 1.2, 1.3, 0.9]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text.replace('"hung"', '"hu'), ":2 is damaged"),
        (lambda text: text.replace('{"number":1', ' \n{"number":5'), ":4 is damaged"),
        (lambda text: text.replace('"parent":0', '"parent":7'), ":3 is damaged"),
        (lambda text: text.replace('"format":1', '"format":2'), "has format 2"),
        (lambda text: "[]\n" + text, ":1 is damaged"),
    ],
)
def test_a_damaged_journal_is_refused_and_kept(tmp_path, damage, words):
    journal = Journal(tmp_path, "task")
    journal.add(Candidate(), Result("hung"), None, START)
    journal.add(Candidate(), Result("wrong"), 0, "a random change")
    journal.close()
    file = tmp_path / "journal.jsonl"
    file.write_text(text := damage(file.read_text()))
    with pytest.raises(InputError, match=words):
        Journal(tmp_path, "task")
    assert file.read_text() == text


@pytest.mark.parametrize(
    ("task", "options", "words"),
    [
        (None, "", "is no file"),
        ("x = 1", "", "must set `task = argus.Task(...)`"),
        ("\n1 / 0", "", "bad.py:2: ZeroDivisionError"),
        ("def", "", "SyntaxError"),
        ("import argus\nargus.Task(1, 2, 3)", "", "bad.py:2: a task's kernel is"),
        ("", "--signals stals", 'Did you mean "stalls"'),
        ("", "--llm some", "--api-base"),
        ("", "--llm some --api-base nowhere", "is a URL"),
        ("", "--edits 3", "need --llm"),
        ("", "--budget -1", "is not a count"),
        ("", "--workers 0", "at least 1"),
        ("", "--ray auto --gpus 2", "leave out --gpus"),
        ("", "-o own", "has other files"),
    ],
)
def test_bad_input_gets_a_clear_error(cli, tmp_path, task, options, words):
    path = tasks.write(tmp_path / "own") if task == "" else tmp_path / "bad.py"
    if task:
        path.write_text(task)
    status, out, err = cli("optimize", path, *options.split())
    assert (status, out) == (2, "") and words in err and not (tmp_path / "argus-optimized").exists()


def test_another_programs_journal_is_left_alone(tmp_path):
    (tmp_path / "journal.jsonl").write_text('{"loss": 1}')
    with pytest.raises(InputError, match="is not the journal of a search"):
        Journal(tmp_path, "task")
    assert (tmp_path / "journal.jsonl").read_text() == '{"loss": 1}'
