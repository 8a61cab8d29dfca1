"""Where the warps of a variant with totals write. Cycles are the emulator's."""

from dataclasses import replace

import pytest
from compiled import built
from emulator import Emulator

from argus.variants import windows
from argus.variants.totals import record
from argus.variants.totals.splice import splice

ADDRESS = 0x7F12_3456_7800


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(("name", "grid"), [("layer_norm", (16, 5, 3)), ("gemm", (100, 1, 1))])
def test_every_warp_writes_a_record_of_its_own_with_every_window(name, grid):
    kernel, shape = built(name).kernel, replace(built(name).shape, grid=grid)
    chosen = windows.choose(kernel, built(name).ownership.owners)
    patch = splice(kernel, chosen, chosen.names, shape, ADDRESS)
    buffer = Emulator(kernel, patch.image, shape, patch.buffer_bytes, ADDRESS, 3).launch()
    records = record.decode(buffer, shape, len(patch.columns))
    assert len(records.cta) == shape.warps and records.cycles.any(axis=0).all()
    assert (records.sm == records.cta % 3).all()
