"""A launch that this process is about to make, for experiments on its memory where that lies."""

from __future__ import annotations

from argus.model.errors import ArgusError
from argus.runtime.worker.launch import LoadedLaunch


class OwnLaunch(LoadedLaunch):
    """Opened with the GPU idle, and with nothing `stored`: the only copy of its memory is the snapshot on the GPU."""

    def _load(self, share: float) -> None:
        given, memory = self.opened.arguments, self.opened.memory
        for blank in (each for each in memory if each.is_blank):
            self.fill([(address := self._allocate(blank.size_bytes), blank.size_bytes)], 0)
            given = given.redirected(blank.address, address)
        self._load_code(given)
        filled = [each for each in memory if not each.is_blank]
        self._snapshot = [self._allocate(each.size_bytes) for each in filled]
        for copy, each in zip(self._snapshot, filled, strict=True):
            self._driver.call("cuMemcpyDtoDAsync_v2", copy, *each.range, self.stream)
        self.restore(number for number, each in enumerate(filled) if each.variable)
        self.before = self.digests()

    def _upload_found(self) -> tuple[int, ...]:
        raise ArgusError("a variant wrote to the copy of the launch's memory")
