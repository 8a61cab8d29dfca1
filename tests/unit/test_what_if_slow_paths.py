"""A division's branch to its slow path keeps no work, unless its result steers."""

import pytest
from what_ifs import case

from argus.binary.elf import Cubin
from argus.binary.kernel import kernel_named
from argus.variants.what_if import slow_paths
from argus.variants.what_if.facts import Facts
from argus.variants.what_if.variant import control, what_if


def calls_reached(own, image):
    flow = kernel_named(Cubin(image), own.kernel.name).flow
    return sum(flow.code[at].mnemonic == "CALL" for at in flow.ahead_of(0))


def test_the_operands_of_divisions_and_roots_can_go():
    own = case("divided")
    made = what_if(own.facts, "tile", own.target("tile"))
    assert set(made.deletion.removed) >= set(own.indexes("LDG")) and calls_reached(own, own.kernel.cubin.image) == 5
    assert calls_reached(own, made.image) == calls_reached(own, control(own.facts)) == 0


def test_a_slow_path_stays_if_its_result_steers_even_by_way_of_another():
    own = case("through_a_quotient")
    assert what_if(own.facts, "index", own.target("index")).deletion.declined
    assert calls_reached(own, what_if(own.facts, "tile", own.target("tile")).image) == 2


def test_the_verifier_refuses_a_wrong_quotient_in_an_address():
    kernel = case("through_a_quotient").kernel
    (fault,) = slow_paths.faults(kernel, Facts(slow_paths.cut_off(kernel, slow_paths.find(kernel))))
    assert "`STG.E`" in fault and "is steered by" in fault


@pytest.mark.parametrize("name", ["divided", "through_global"])
def test_the_verifier_refuses_any_other_branch(name):
    kernel = case(name).kernel
    known = {path.branch for path in slow_paths.find(kernel)}
    other = next(i.index for i in kernel.instructions if i.is_plain_jump and i.is_conditional and i.index not in known)
    changed = slow_paths.cut_off(kernel, [slow_paths.SlowPath(other, other, 0)])
    assert any("was changed" in fault for fault in slow_paths.faults(kernel, Facts(changed)))
