"""Spaces, tasks and the search, on made-up times."""

from collections import Counter
from random import Random

import pytest
import triton

import argus
from argus.model.errors import InputError
from argus.tuning.search import kinds
from argus.tuning.search.history import History
from argus.tuning.search.kinds import Parameters
from argus.tuning.search.results import Candidate, Evidence, Result, SearchStep, Timing, Window
from argus.tuning.search.search import Search

VALUES = {"BLOCK_M": [64, 128, 256], "num_stages": [2, 3, 4], "num_warps": [4, 8], "SPLIT_K": [1, 2], "TMA": [0, 1]}
START = {"BLOCK_M": 128, "num_stages": 3, "num_warps": 4, "SPLIT_K": 1, "TMA": 0}


def kernel(x):
    return x


def task(**options):
    return argus.Task(**{"kernel": kernel, "inputs": list, "reference": kernel, "space": VALUES} | options)


def step(number, choices, speedup, parent=None, evidence=None):
    result = Result("ok", "", Timing(1, speedup, speedup, speedup, speedup, 5), evidence) if speedup else Result("hung")
    return SearchStep(number, Candidate(choices), result, parent)


def offspring(space, steps, seed):
    return Search(space, steps).offspring(Random(seed), {space.point(each.candidate.choices) for each in steps})


def first_changes(steps, space=None):
    space, found = space or Parameters(VALUES), Counter()
    for seed in range(300):
        proposal = offspring(space, steps, seed)
        before = steps[proposal.parent].candidate.choices
        found.update(space.choices(proposal.point).items() - before.items())
    return found


@pytest.mark.parametrize(
    ("evidence", "changes"),
    [
        (Evidence("k", unused=0.6), {("num_stages", 4), ("SPLIT_K", 2)}),
        (Evidence("k", (Window("load", 0.9, 10, loads=2),)), {("num_stages", 4), ("TMA", 1)}),
        (Evidence("k", (Window("sum", 1.0, 100, spills=40),)), {("BLOCK_M", 64), ("num_warps", 8)}),
    ],
)
def test_evidence_steers_the_mutations(evidence, changes):
    found = first_changes([step(0, START, 1, evidence=evidence)])
    assert {change for change, _ in found.most_common(2)} == changes
    assert sum(found[change] for change in changes) > 0.8 * found.total()


@pytest.mark.parametrize(
    ("evidence", "change"),
    [
        (Evidence("k", unused=0.2, ctas=132, ctas_per_sm=1, sms=132), "STREAM_K"),
        (Evidence("k", unused=0.2, ctas=900, ctas_per_sm=2, sms=132), "ORDER"),
        (Evidence("k", (Window("q", 0.2, 9, loads=1), Window("dot", 0.8, 9, 4, depth=1))), "PERSISTENT"),
        (Evidence("k", (Window("q", 0.2, 9, loads=1, depth=1), Window("dot", 0.8, 9, 4, depth=1))), "TMA"),
    ],
)
def test_a_remedy_depends_on_where_the_time_is_lost(evidence, change):
    start = dict.fromkeys(["STREAM_K", "ORDER", "PERSISTENT", "TMA"], 0)
    found = first_changes([step(0, start, 1, evidence=evidence)], Parameters(dict.fromkeys(start, (0, 1))))
    assert found[change, 1] > 0.9 * found.total()


def test_a_slower_candidate_with_more_to_gain_breeds_more():
    steps = [step(0, START, 1, evidence=Evidence("k", unused=0.01))]
    steps.append(step(1, START | {"TMA": 1}, 0.95, evidence=Evidence("k", unused=0.3)))
    assert sum(offspring(Parameters(VALUES), steps, seed).parent for seed in range(100)) > 90


def test_a_remedy_is_not_bought_with_a_change_that_undoes_it():
    space = Parameters(VALUES, lambda num_stages, TMA, **_: num_stages < 4 or not TMA)
    evidence = Evidence("k", (Window("load", 0.9, 10, loads=2),))
    found = first_changes([step(0, START | {"TMA": 1}, 1, evidence=evidence)], space)
    assert found.most_common(1)[0][0] == ("num_warps", 8) and found["TMA", 0] < 0.1 * found.total()


def test_without_evidence_every_change_is_tried():
    found = first_changes([step(0, START, 1)])
    assert len(found) == 7 and max(found.values()) < 2 * min(found.values())


def test_a_change_that_lost_time_is_tried_less():
    other = START | {"num_warps": 8}
    steps = [step(0, START, 1), step(1, START | {"TMA": 1}, 0.8, 0), step(2, other, 1.2, 0)]
    found = first_changes(steps)
    assert found["TMA", 1] < found["SPLIT_K", 2] / 3


def test_a_proposal_says_which_symptom_it_answers():
    evidence = Evidence("k", (Window("fetch", 0.9, 10, loads=2),))
    proposal = Search(Parameters(VALUES), [step(0, START, 1, evidence=evidence)]).propose(Random(0))
    assert proposal.why == "load latency in fetch: up to 90% of the time"


def proposed(space, steps, pending=()):
    proposal = Search(space, steps).propose(Random(0), pending)
    return proposal, dict(space.choices(proposal.point).items() - steps[proposal.parent].candidate.choices.items())


LOADS_AND_TAIL = Evidence("k", (Window("fetch", 0.3, 10, loads=2),), unused=0.4)


def test_a_plan_answers_several_symptoms_at_once_and_is_valid():
    steps = [step(0, START, 1, evidence=LOADS_AND_TAIL)]
    proposal, changed = proposed(Parameters(VALUES), steps)
    assert changed == {"num_stages": 4, "SPLIT_K": 2, "TMA": 1}
    assert proposal.why == "tail waves: up to 40% of the time; load latency in fetch: up to 18% of the time"
    assert proposed(Parameters(VALUES), steps, [proposal.point])[1] != changed
    space = Parameters(VALUES, lambda BLOCK_M, num_stages, **_: num_stages < 4 or BLOCK_M == 64)
    assert {"num_stages": 4, "BLOCK_M": 64}.items() <= proposed(space, steps)[1].items()


@pytest.mark.parametrize(("saving", "is_planned"), [(0.3, True), (0.01, False)])
def test_loads_that_are_worth_little_get_no_plan_however_long_warps_wait_for_them(saving, is_planned):
    evidence = Evidence("k", (Window("fetch", 0.9, 10, loads=2, saving=saving),))
    changed = proposed(Parameters(VALUES), [step(0, START, 1, evidence=evidence)])[1]
    assert (changed == {"num_stages": 4, "TMA": 1}) == is_planned


def test_a_leader_without_a_profile_has_that_of_the_most_similar_candidate():
    far = START | {"BLOCK_M": 64, "num_warps": 8}
    steps = [step(0, far, 0.5, evidence=Evidence("k", (Window("sum", 1.0, 100, spills=40),)))]
    steps += [step(1, START, 1, evidence=LOADS_AND_TAIL), step(2, START | {"TMA": 1}, 1.005, 1)]
    history = History(Parameters(VALUES), steps)
    assert [each.cause for each in history.symptoms(steps[2])] == ["tail_waves", "load_latency"]


def test_a_wrong_rule_leaves_turns_to_what_no_rule_suggests():
    """All that load latency calls for does nothing here, and only fewer warps gain."""
    space = Parameters({"num_stages": range(1, 9), "num_warps": [1, 2, 4, 8, 16, 32], "BLOCK_K": [16, 32, 64, 128]})
    start, found = {"num_stages": 2, "num_warps": 4, "BLOCK_K": 32}, 0
    for seed in range(20):
        steps = [step(0, start, 1, evidence=Evidence("k", (Window("fetch", 0.9, 10, loads=2),)))]
        for number in range(1, 33):
            proposal = Search(space, steps).propose(Random(f"{seed}:{number}"))
            choices = space.choices(proposal.point)
            steps.append(step(number, choices, 1.2 if choices["num_warps"] < 4 else 0.97, proposal.parent))
        found += any(each.result.speedup > 1 for each in steps)
    assert found >= 16


def test_the_search_results_each_valid_point_once_and_ends():
    space = Parameters(VALUES, lambda BLOCK_M, num_warps, **_: 32 * num_warps >= BLOCK_M)
    steps, random = [step(0, START, 1)], Random(0)
    while proposal := Search(space, steps).propose(random):
        speedup = random.choice([0, 0.5 + random.random()])
        steps.append(step(len(steps), space.choices(proposal.point), speedup, proposal.parent))
    assert sorted(space.point(each.candidate.choices) for each in steps) == list(space.points()) and len(steps) == 60


def test_a_change_brings_along_what_it_needs_to_be_valid():
    space = Parameters(VALUES, lambda BLOCK_M, num_warps, **_: 32 * num_warps >= BLOCK_M)
    (point,) = space.repaired(space.point(START | {"BLOCK_M": 256}), frozenset([0]))
    assert space.choices(point) == START | {"BLOCK_M": 256, "num_warps": 8}


def test_a_huge_space_is_never_listed():
    space = Parameters({f"p{n}": range(10) for n in range(12)})
    assert Search(space, [step(0, space.choices((0,) * 12), 0)]).propose(Random(0)).parent is None


def test_kinds_follow_conventional_names_unless_the_task_says():
    names = (
        "BLOCK_SIZE_M BK num_stages num_warps GROUP_SIZE_M SPLIT_K USE_TMA warp_specialize EPILOGUE_SUBTILE maxnreg x"
    )
    expected = "tile step stages warps order split bulk specialise subtile registers other"
    assert list(map(kinds.guessed, names.split())) == expected.split()
    assert Parameters({"BN": [1]}, kinds={"BN": "step"}).kinds == ("step",)


def test_a_set_has_one_order_in_every_process():
    assert Parameters({"a": set("zyxwvu"), "b": {16, 8}}).values == (tuple("uvwxyz"), (8, 16))


def test_an_autotune_list_gives_the_starts():
    configs = [triton.Config({"BLOCK_M": size}, num_warps=8) for size in (256, 64, 64)]
    made = task(
        space={"BLOCK_M": [256, 64], "num_warps": [4, 8]}, start=configs, valid=lambda BLOCK_M, **_: BLOCK_M < 99
    )
    assert made.starts == [{"BLOCK_M": 64, "num_warps": 8}] and task(space={}).starts == [{}]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"space": {"a": 3}}, "must be a list of values"),
        ({"space": {"a": []}}, "must be a list of values"),
        ({"space": {"a": [1, 1]}}, "a value twice"),
        ({"space": {"a": [(1, 2)]}}, "finite numbers, booleans"),
        ({"space": [1]}, "must map names"),
        ({"start": START | {"BLOCK_N": 1}}, 'Did you mean "BLOCK_M"'),
        ({"start": START | {"TMA": 2}}, "TMA=2"),
        ({"start": {}}, 'no value for "BLOCK_M"'),
        ({"start": 3}, "a dict or a triton.Config"),
        ({"valid": lambda **_: False}, "no valid start"),
        ({"valid": lambda TMA: True}, "end its own with"),
        ({"kinds": {"TMA": "bulky"}}, 'Did you mean "bulk"'),
        ({"rtol": 0.1}, "both rtol and atol"),
        ({"rtol": float("nan"), "atol": 0}, "rtol must be a number"),
        ({"inputs": [1]}, "`inputs` must be a function"),
        ({"kernel": lambda x: x}, "a named Python function"),
        ({"writes": 0}, "positions of the inputs"),
    ],
)
def test_a_bad_task_is_told_what_to_do(options, words):
    with pytest.raises(InputError, match=words):
        task(**options)
