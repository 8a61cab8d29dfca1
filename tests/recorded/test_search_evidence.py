"""The symptoms that the optimiser reads from captures that were recorded on a GPU."""

from dataclasses import replace

import pairs
import pytest
from edited import ATTENTION, CAPTURES

from argus.capture.store import Capture
from argus.tuning.search import evidence, rules


def symptoms(folder):
    found = evidence.of_capture(Capture.open(folder))
    assert sum(window.share for window in found.windows) == pytest.approx(1, abs=1e-3)
    return rules.symptoms(found)


def from_probes_alone(folder):
    capture = Capture.open(folder)
    for name in [name for name, run in capture.manifest.runs.items() if run.collector == "hardware"]:
        del capture.manifest.runs[name]
    return rules.symptoms(evidence.of_capture(capture))


@pytest.mark.parametrize("cause", ["load_latency", "spills", "tail_waves", "starved_consumer"])
def test_probes_alone_show_the_planted_cause(cause):
    # The capture also has the fixed kernel.
    first = next(each for each in from_probes_alone(pairs.RECORDED / cause) if each.cause != rules.OTHER_KERNELS)
    assert first.cause == cause


@pytest.mark.parametrize("cause", ["uncoalesced_access", "bank_conflicts", "barrier_imbalance"])
def test_findings_from_counters_have_remedies(cause):
    assert cause in rules.REMEDIES and cause in [each.cause for each in symptoms(pairs.RECORDED / cause)[:2]]


def by_shares(found):
    return replace(found, windows=tuple(replace(window, saving=None) for window in found.windows))


def test_attention_spends_a_third_between_its_products():
    listed = rules.symptoms(by_shares(evidence.of_capture(Capture.open(ATTENTION))))
    (found,) = (each for each in listed if each.cause == rules.BETWEEN_PRODUCTS)
    assert (found.region, found.share) == ("softmax", pytest.approx(0.33, abs=0.02))


def test_a_gemm_at_the_tensor_cores_limit_is_not_said_to_wait_for_loads():
    found = {each.cause: each.share for each in symptoms(CAPTURES / "gemm")}
    assert found[rules.LOADS_OR_PRODUCTS] > 0.7 and "load_latency" not in found


def test_a_trace_shows_the_unused_sms_where_there_are_no_totals():
    capture = Capture.open(CAPTURES / "gluon_gemm")
    from_totals, runs = evidence.of_capture(capture).unused, capture.manifest.runs
    for name in [name for name, run in runs.items() if run.collector == "probes"]:
        del runs[name]
    assert from_totals > 0.02 and evidence.of_capture(capture).unused == pytest.approx(from_totals, abs=0.01)


def test_a_measured_saving_replaces_a_regions_share():
    found = evidence.of_capture(Capture.open(ATTENTION))
    measured, guessed = ({each.cause: each.share for each in rules.symptoms(one)} for one in (found, by_shares(found)))
    assert measured[rules.LOAD_LATENCY] == pytest.approx(0.128, abs=0.01) and guessed[rules.LOADS_OR_PRODUCTS] > 0.2
    assert rules.LOADS_OR_PRODUCTS not in measured
    assert measured[rules.EPILOGUE] > 2 * guessed[rules.EPILOGUE]
