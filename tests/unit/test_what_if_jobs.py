"""`--what-if` on the command line and in Python. Times are the stand-in's: in proportion to a variant's code."""

import json
from itertools import combinations
from pathlib import Path

import compiled
import pytest
from what_ifs import case

import argus
from argus.model.errors import InputError


def values(report, signal):
    return {m.context["what_if"]: m for m in report.measurements if m.signal == signal}


def test_inspect_counts_what_goes_and_gives_the_reason_for_all_that_stays(cli, cubin):
    status, out, _ = cli("inspect", cubin, "--what-if", "load_kv", "--what-if", "qk+MUFU.EX2", "--format", "json")
    report = json.loads(out)
    assert status == 0 and [each["target"] for each in report["what_ifs"]] == ["load_kv", "qk+MUFU.EX2"]
    for each in report["what_ifs"]:
        own = {m["signal"]: m["value"] for m in report["measurements"] if m["context"] == {"what_if": each["target"]}}
        assert (own.pop("whatif.removed"), own.pop("whatif.kept")) == (len(each["removed"]), len(each["kept"]))
        reasons = [f"whatif.kept.{kept['reason']}" for kept in each["kept"]]
        assert own == {reason: reasons.count(reason) for reason in reasons} and each["declined"] is None
        assert all((kept["serves"] is not None) == (kept["reason"] == "address") for kept in each["kept"])


def test_inspect_as_text(cli, cubin):
    status, out, _ = cli("inspect", cubin, "--what-if", "load_kv", "--what-if", "BAR")
    rows = {
        line.split()[0]: line.split()
        for line in out.partition("What if")[2].partition("What stays")[0].splitlines()
        if line
    }
    assert status == 3 and rows["load_kv"][-1] == "verified" and rows["BAR"][-1] == "declined"
    assert "What stays of load_kv" in out and "LDGDEPBAR" in out and "by scope" not in out
    assert 'the what-if "BAR" is declined: it only waits or branches' in out


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--what-if", "sofmax"), 'Did you mean "softmax"?'),
        (("--what-if", "attention.py:1"), "attention.py:1 has no instructions"),
        (("--what-if", "qk", "--signals", "whatif.saving"), "need `argus run`"),
        (("--signals", "whatif"), "what a what-if removes and keeps"),
    ],
)
def test_bad_input(cli, cubin, options, said):
    status, out, err = cli("inspect", cubin, *options)
    assert (status, out) == (2, "") and said in err


def test_without_a_target_the_busiest_regions_and_their_pairs_are_taken(cubin):
    def taken(**selection):
        return list(
            values(argus.inspect(cubin, argus.observe(signals="whatif.removed", **selection)), "whatif.removed")
        )

    in_the_loop, found = {"load_kv", "qk", "softmax", "pv"}, taken()
    assert found.pop(1) == "fix:prefetched"
    assert set(found[:4]) == in_the_loop and set(found[4:6]) == {"load_q", "store"}
    assert {frozenset(each.split("+")) for each in found[6:]} == set(map(frozenset, combinations(in_the_loop, 2)))
    assert taken(region="qk") == ["qk"]


def test_a_kernel_with_local_memory_gets_no_what_if_unasked(tmp_path):
    (file := tmp_path / "steered.cubin").write_bytes(case("through_local").kernel.cubin.image)
    assert [run.collector for run in argus.inspect(file, argus.observe(kernel="through_local")).runs] == ["compiler"]


def test_in_python(cubin):
    report = argus.inspect(cubin, argus.observe(signals="sass.instructions"), what_if="softmax")
    (owned,) = (m for m in report.measurements if m.region == "attention/softmax")
    assert values(report, "whatif.removed")["softmax"].value == owned.value
    assert "softmax" in report.to_arrow()["context"].combine_chunks().field("what_if").to_pylist()
    with pytest.raises(InputError, match="a what-if's target is a string"):
        argus.inspect(cubin, what_if=7)


@pytest.mark.slow
def test_another_architecture_is_declined(tmp_path):
    file, *details = compiled.EXAMPLES["layer_norm"]
    cubin = compiled.from_file(compiled.ROOT / file, *details[:-1], {"sm": 80}).save(tmp_path)
    report = argus.inspect(cubin, what_if="normalise")
    assert report.partial and not report.measurements
    assert any(each.kind == "what_if_declined" and "sm_80" in each.message for each in report.findings)
    surveyed = argus.inspect(cubin, argus.observe(signals="whatif.removed"))
    assert [each.severity for each in surveyed.findings if each.kind == "what_if_declined"] == ["missing"]


@pytest.mark.slow
def test_the_plan_has_the_named_targets_or_else_a_survey(cli, cubin):
    def tasks(*options):
        (plan,) = json.loads(cli("plan", cubin, *options, "--format", "json")[1])["plans"]
        return [task for run in plan["runs"] if run["collector"] == "whatif" for task in run["tasks"]]

    assert len(tasks()) == 13 and "fix:prefetched" in tasks() == tasks("--signals", "whatif")
    assert tasks("--signals", "time") == []
    assert tasks("--what-if", "qk", "--what-if", "pv") == ["qk", "pv"]


def test_a_default_run_times_what_its_budget_allows_on_one_launch(job):
    _, out, _ = job("", "launches=4 rounds=3")
    report = argus.load("capture")
    ((region, saving),) = values(report, "whatif.saving_share").items()
    assert [run.launches for run in report.runs if run.collector == "whatif"] == [(1,)]
    assert saving.value > 0.05 and list(values(report, "whatif.clock")) == [region]
    assert any(line.split()[:1] == [region] and f"{saving.value:.1%}" in line for line in out.splitlines())
    (left,) = (each for each in report.findings if each.kind.startswith("what_if"))
    assert left.severity == "note" and "12 of its 13 what-ifs found no time" in left.message


@pytest.mark.slow
@pytest.mark.parametrize("behaviour", ["faults_below=1", "shared"])
def test_a_report_is_whole_without_the_what_ifs_that_nobody_asked_for(job, behaviour):
    job("", f"launches=8 {behaviour}")
    said = [each for each in argus.load("capture").findings if "what-if" in each.message]
    assert said and {each.severity for each in said} == {"note"}


@pytest.mark.slow
def test_a_run_times_each_target_beside_a_control(job, cli):
    status, out, _ = job("--signals compiler --what-if softmax --what-if store", "launches=2 variants_gain_ns=500")
    report = argus.load("capture")
    saving, share, control = (values(report, f"whatif.{name}") for name in ("saving", "saving_share", "control"))
    assert status == 0 and 20_000 < saving["softmax"].value < saving["store"].value < 50_000
    assert share["store"].value == pytest.approx(saving["store"].value / 100_000)
    assert control["store"].value == pytest.approx(0.005)
    assert saving["store"].high - saving["store"].value == pytest.approx(500, abs=21)
    (run,) = (run for run in report.runs if run.id == saving["store"].run)
    assert run.isolated and run.variant == "without store" and run.disturbance.outputs == "not checked"
    assert "Savings don't add up" in out and f"{share['store'].value:.1%}" in out
    (finding,) = (each for each in report.findings if each.advice and each.region == "attention/store")
    assert finding.advice.cause == "costly_work" and finding.advice.kernel_share == share["store"].value
    assert saving["store"] in finding.advice.evidence
    screen = cli("report", "capture")[1]
    assert "What if it cost nothing?" in screen and len(screen.splitlines()) <= 45
    assert "attention without store" in report.brief()
    for name in ("text", "brief", "csv", "html"):
        assert cli("report", "capture", "--format", name, "-o", f"report.{name}")[0] == 0
    assert cli("diff", "capture", "capture")[0] == 0
    before = sorted(Path("capture").rglob("*"))
    assert "What stays of qk" in cli("inspect", "capture", "--what-if", "qk")[1]
    assert sorted(Path("capture").rglob("*")) == before
    next(Path("capture/runs").glob("*/deletions.json")).write_text('[{"target": "x", "removed": [99999]}]')
    assert "damaged" in {finding.kind for finding in argus.load("capture").findings}


@pytest.mark.slow
def test_a_diff_shows_the_savings_that_changed(job, cli):
    for name, behaviour in {"before": "", "after": "whatif_speed=0.5"}.items():
        assert job("--signals whatif --region qk --region store", f"launches=2 {behaviour}")[0] == 0
        Path("capture").rename(name)
    was, now = (values(argus.load(name), "whatif.saving_share") for name in ("before", "after"))
    rows = {line.split()[0]: line for line in cli("diff", "before", "after")[1].splitlines() if line}
    assert f"whatif.saving_share {was['qk'].value:.0%} -> {now['qk'].value:.0%}" in rows["attention/qk"]
    assert "whatif.saving_share(qk+store)" in rows["attention"] and "whatif" not in cli("diff", "after", "after")[1]


@pytest.mark.slow
def test_a_variant_that_faults_costs_only_its_own_answer(job):
    assert job("--signals time --what-if store --what-if softmax", "launches=3 faults_below=0.7")[0] == 3
    report = argus.load("capture")
    (failure,) = (finding for finding in report.findings if finding.severity == "missing")
    assert '"store" has no time' in failure.message and "an illegal address" in failure.message
    assert list(values(report, "whatif.saving")) == ["softmax"] and any(
        m.signal == "time.share" for m in report.measurements
    )


@pytest.mark.slow
@pytest.mark.parametrize("behaviour", ["shared", "untrusted_from=0"])
def test_a_launch_that_has_no_good_copy_gets_no_what_if(job, behaviour):
    status, out, _ = job("--signals time --what-if softmax", f"launches=8 {behaviour}")
    assert status == 3 and "a what-if runs only on a copy" in out
    assert "whatif" not in {run.collector for run in argus.load("capture").runs}


@pytest.mark.slow
def test_a_run_says_what_is_wrong_with_its_targets(job):
    status, out, _ = job("--signals compiler --what-if sofmax")
    assert status == 3 and 'Did you mean "softmax"?' in out


@pytest.mark.slow
def test_the_tensor_cores_products_are_no_costly_work(job):
    job("--signals compiler --what-if softmax --what-if qk+store", "launches=2")
    report = argus.load("capture")
    assert values(report, "whatif.saving_share")["qk+store"].low > 0.1
    assert [each.region for each in report.findings if each.kind == "costly_work"] == ["attention/softmax"]


def test_inspect_builds_a_fix(cli, cubin):
    status, out, _ = cli("inspect", cubin, "--what-if", "fix:prefetched", "--what-if", "fix:whole-waves")
    rows = {line.split()[0]: line.split()[-1] for line in out.splitlines() if line.strip().startswith("fix:")}
    assert status == 3 and rows == {"fix:prefetched": "verified", "fix:whole-waves": "declined"}


@pytest.mark.slow
def test_whole_waves_are_those_of_the_launchs_gpu_and_their_time_is_scaled(job, cli):
    """The stand-in has four SMs. With no speed, each variant takes the kernel's time."""
    status, out, _ = job("--signals compiler --what-if fix:whole-waves", "launches=2 ctas=5 whatif_speed=0")
    report = argus.load("capture")
    (share,) = values(report, "whatif.saving_share").values()
    assert status == 0 and share.value == pytest.approx(-0.25) and "fix:whole-waves" in out
    assert "attention with fix:whole-waves" in report.brief()


@pytest.mark.slow
@pytest.mark.parametrize(("ctas", "has_saving"), [(4, True), (5, False)])
def test_a_variant_may_lose_only_places_that_the_grid_leaves_empty(job, ctas, has_saving):
    """Each of the stand-in's four SMs fits one CTA of a variant."""
    _, out, _ = job("--signals compiler --what-if fix:prefetched", f"launches=2 ctas={ctas} clean_fits=3")
    assert bool(values(argus.load("capture"), "whatif.saving")) == has_saving == ("another number" not in out)


@pytest.mark.slow
def test_only_prefetched_copies_are_launched_with_a_carveout(job):
    """Each percent of it gains the stand-in 100 ns, and a CTA of 128 KiB needs 57."""
    options = "launches=2 whatif_speed=0 carveout_gain_ns=100"
    job("--signals compiler --what-if fix:prefetched --what-if store", options)
    savings = {name: each.value for name, each in values(argus.load("capture"), "whatif.saving").items()}
    assert savings == {"fix:prefetched": 5700, "store": 0}


@pytest.mark.slow
def test_a_finding_states_the_measured_saving_of_its_fix(job, cli):
    job("--signals compiler --what-if fix:whole-waves", "launches=2 ctas=5 whatif_speed=0 variants_gain_ns=48000")
    (advice,) = (each.advice for each in argus.load("capture").findings if each.advice)
    assert (advice.cause, advice.is_measured, advice.kernel_share) == ("tail_waves", True, pytest.approx(0.35))
    assert "Saves a measured" in cli("report", "capture")[1]
