"""The parts that the five schedules are made of. Whatever is waited for is issued first."""

import contextlib

import argus


class Schedule:
    """With `serial`, everything runs on the main stream."""

    def __init__(self, link, directions: int, *, chunks: int, tile_order: str, serial: bool = False, **choices) -> None:
        self.chunks, self.tile_order, self.machine = chunks, tile_order, link.machine
        self.movers = link.movers(directions, **choices)
        self._sms = choices.get("compute_sms", 0)
        lanes = (link.machine.lane(number % link.lanes, choices.get("priority")) for number in range(directions))
        self.lanes = [link.machine.main() if serial else lane for lane in lanes]

    def cut(self, *tensors, axis: int = 0) -> list[tuple]:
        return list(zip(*(tensor.chunk(self.chunks, axis) for tensor in tensors), strict=True))

    def gemm(self, stage: str, table):
        return argus.region(stage)(self.machine.gemm(table, self._sms))

    @contextlib.contextmanager
    def step(self):
        machine, main = self.machine, self.machine.main()
        machine.counters.zero_()
        begun = machine.mark(main)
        for lane in self.lanes:
            machine.follow(lane, begun)
        yield
        for lane in self.lanes:
            machine.follow(main, machine.mark(lane))

    def bring(self, stage: str, move, pairs, before: int = 0) -> None:
        """Tiles may start as soon as their chunk is there. `before` pieces have come in this step."""
        with self.machine.on(lane := self.lanes[0]):
            for count, pair in enumerate(pairs, before + 1):
                with argus.region(stage):
                    move(*pair)
                self.machine.announce(lane, count)

    def send(self, stage: str, move, pairs, tiles: int, *, marked: bool = False) -> list:
        """Each chunk leaves as soon as its share of the `tiles` is done."""
        marks = []
        with self.machine.on(lane := self.lanes[-1]):
            for chunk, pair in enumerate(pairs):
                self.machine.await_tiles(lane, chunk, tiles // self.chunks)
                with argus.region(stage):
                    move(*pair)
                marks += [self.machine.mark(lane)] if marked else []
        return marks

    def bring_back(self, stage: str, move, pairs, marks) -> None:
        with self.machine.on(lane := self.lanes[0]):
            for mark, pair in zip(marks, pairs, strict=True):
                self.machine.follow(lane, mark)
                with argus.region(stage):
                    move(*pair)
