"""The benchmark's edits of the source still apply, and remove the work that their what-ifs do."""

import pytest
from native import nvcc
from what_if_cases import SUBJECTS, losses

pytestmark = pytest.mark.slow
HEAVY = ("LDG", "LDGSTS", "UTMALDG", "MUFU", "SHFL", "FMNMX")


@pytest.mark.parametrize("name", ["attention", "gluon_softmax", "rms_norm.cu", "liger_swiglu"])
def test_each_case_has_a_variant_and_an_edit_that_loses_no_other_heavy_work(name, tmp_path):
    if not SUBJECTS[name].file.exists():
        pytest.skip("liger-kernel is not installed: it is in the benchmarks extra")
    if name.endswith(".cu"):
        nvcc("--version")
    found = list(losses(SUBJECTS[name], tmp_path))
    assert len(found) == len(SUBJECTS[name].edits)
    for target, declined, deleted, lost in found:
        assert not declined and all(lost[each] <= deleted[each] for each in HEAVY), target


def test_there_are_enough_cases():
    assert len(SUBJECTS) >= 8 and sum(len(each.cases) + len(each.sums) for each in SUBJECTS.values()) >= 24
