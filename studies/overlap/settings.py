"""The five settings. Each has its tensors, `build` for a step under some choices, and what plain PyTorch `expected`."""

import math
import zlib

import numpy as np
import torch

import argus
from studies.overlap.kernels import TILE_COLUMNS, TILE_ROWS
from studies.overlap.machines import MOST_CHUNKS
from studies.overlap.schedule import Schedule
from studies.overlap.tiles import ORDERS, table, walk

DEFAULT_CHUNKS = 4
_COMPUTE = "gemm", "experts", "layer"


class Setting:
    """`FULL` is M, N and K of the GEMM. The sharded one grows until every rank has a power of two of blocks."""

    FULL: tuple[int, int, int]
    SMALL = 128, 512, 256
    STAGES: tuple[str, ...]
    block_size = TILE_ROWS

    def __init__(self, link, *, small: bool = False) -> None:
        self.link, self.machine, self.shards, self._seed = link, link.machine, link.ranks, 0
        self.m, self.n, self.k = self.SMALL if small else self.FULL
        self.allocate()
        self.vary(0)

    def sharded(self, size: int) -> int:
        blocks = max(size / self.block_size / self.shards, DEFAULT_CHUNKS)
        self.shard_blocks = 1 << math.ceil(math.log2(blocks))
        return self.shards * self.shard_blocks * self.block_size

    def near(self, *shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=self.machine.dtype, device=self.machine.device)

    def drawn(self, name: str, rank: int) -> torch.Tensor:
        """Any rank's input, from the seed. Weights are scaled so that a product keeps its size."""
        generator = torch.Generator(self.machine.device).manual_seed(zlib.crc32(f"{name} {rank} {self._seed}".encode()))
        return self.near(*getattr(self, name).shape).normal_(0, self.k**-0.5 if name == "w" else 1, generator=generator)

    def vary(self, seed: int) -> None:
        self._seed = seed
        for name in "x", "w":
            getattr(self, name).copy_(self.drawn(name, self.link.rank))

    def of_all(self, name: str) -> torch.Tensor:
        return torch.stack([self.drawn(name, rank) for rank in range(self.link.ranks)]).float()

    def walk(self, schedule: Schedule, others: int):
        sizes = {"shards": self.shards, "shard_blocks": self.shard_blocks, "block_size": self.block_size}
        return walk(schedule.tile_order, schedule.chunks, others=others, **sizes)

    @property
    def space(self) -> dict[str, list]:
        """The first value of each is the default."""
        counts = (1 << power for power in range(min(self.shard_blocks, MOST_CHUNKS).bit_length()))
        chunks = [DEFAULT_CHUNKS, *(count for count in counts if count != DEFAULT_CHUNKS)]
        return {"chunks": chunks, "tile_order": list(ORDERS), **self.link.space}

    @property
    def tolerances(self) -> dict[str, float]:
        return {}

    def declared(self, name: str, profile: str):
        return argus.overlap(
            name,
            self.build,
            stages={stage: "compute" if stage in _COMPUTE else "transfer" for stage in self.STAGES},
            space=self.space,
            valid=self.link.valid,
            shapes=(self.m, self.n, self.k),
            vary=self.vary,
            profile=profile,
            **self.tolerances,
        )


class GatherGemm(Setting):
    """Each rank has some rows of X, and multiplies all of them by its weights."""

    FULL = 16384, 16384, 4096
    STAGES = "gather", "gemm"

    def allocate(self) -> None:
        self.m = self.sharded(self.m)
        self.x, self.w = self.link.far(self.m // self.shards, self.k), self.near(self.n, self.k)
        self.gathered, self.y = self.near(self.m, self.k), self.near(self.m, self.n)

    def build(self, **choices):
        schedule = Schedule(self.link, 1, **choices)
        at, pairs = self.walk(schedule, self.n // TILE_COLUMNS), schedule.cut(self.gathered, self.x)
        gemm = schedule.gemm("gemm", table(at.packed, at.other, at.whole, at.other, awaits=at.chunk))

        def step():
            with schedule.step():
                schedule.bring("gather", schedule.movers.all_gather, pairs)
                gemm(self.gathered, self.w, self.y)
            return self.y

        return step

    def expected(self):
        return self.of_all("x").view(self.m, self.k) @ self.w.float().T


class _Summing(Setting):
    """Each rank has a slice of K, and so a partial product."""

    def allocate(self) -> None:
        self.m = self.sharded(self.m)
        self.x, self.w, self.partial = self.near(self.m, self.k), self.near(self.n, self.k), self.near(self.m, self.n)

    @property
    def tolerances(self) -> dict[str, float]:
        """The order in which over two ranks are summed depends on the chunks."""
        rounding = 4 * self.link.ranks * torch.finfo(self.machine.dtype).eps
        return {"rtol": rounding, "atol": rounding} if self.link.ranks > 2 else {}

    def gemm(self, schedule: Schedule):
        at = self.walk(schedule, self.n // TILE_COLUMNS)
        return schedule.gemm("gemm", table(at.whole, at.other, at.packed, at.other, signals=at.chunk)), len(at.chunk)

    def expected(self):
        return (self.of_all("x") @ self.of_all("w").mT).sum(0)


class GemmScatter(_Summing):
    FULL = 16384, 4096, 14336
    STAGES = "gemm", "scatter"

    def allocate(self) -> None:
        super().allocate()
        self.y = self.link.far(self.m // self.shards, self.n)

    def build(self, **choices):
        schedule = Schedule(self.link, 1, **choices)
        (gemm, tiles), pairs = self.gemm(schedule), schedule.cut(self.y, self.partial)

        def step():
            with schedule.step():
                gemm(self.x, self.w, self.partial)
                schedule.send("scatter", schedule.movers.reduce_scatter, pairs, tiles)
            return self.y

        return step

    def expected(self):
        return super().expected().chunk(self.shards)[self.link.rank]


class GemmReduce(_Summing):
    """Over PCIe an all-reduce is its two halves: each chunk goes to the host, and comes back."""

    FULL = 8192, 4096, 22528

    def allocate(self) -> None:
        self.shards, self._halves = 1, self.link.lanes == 2
        super().allocate()
        self.STAGES = ("gemm", "scatter", "gather") if self._halves else ("gemm", "reduce")
        self.y = self.near(self.m, self.n) if self._halves else self.partial
        self.hosted = self.link.far(self.m, self.n) if self._halves else self.partial

    def build(self, **choices):
        schedule = Schedule(self.link, self.link.lanes, **choices)
        (gemm, tiles), movers = self.gemm(schedule), schedule.movers
        out, back = schedule.cut(self.hosted, self.partial), schedule.cut(self.y, self.hosted)

        def step():
            with schedule.step():
                gemm(self.x, self.w, self.partial)
                if self._halves:
                    marks = schedule.send("scatter", movers.reduce_scatter, out, tiles, marked=True)
                    schedule.bring_back("gather", movers.all_gather, back, marks)
                else:
                    schedule.send("reduce", movers.all_reduce, out, tiles)
            return self.y

        return step


class Experts(Setting):
    """Each rank sends every rank as many tokens, which that rank's experts share unevenly, and gets them back."""

    FULL = 4096, 20480, 20480
    SHARES = 0.4, 0.3, 0.2, 0.1
    STAGES = "dispatch", "experts", "combine"

    def allocate(self) -> None:
        self.m = self.sharded(self.m)
        tokens = self.shards, self.m // self.shards
        self.x, self.y = self.link.far(*tokens, self.k), self.link.far(*tokens, self.n)
        self.received, self.results = self.near(*tokens, self.k), self.near(*tokens, self.n)
        self.w = self.near(len(self.SHARES), self.n, self.k)
        self.expert = np.searchsorted(np.cumsum(self.SHARES), (np.arange(self.shard_blocks) + 0.5) / self.shard_blocks)

    def build(self, **choices):
        schedule, columns = Schedule(self.link, 2, **choices), self.n // TILE_COLUMNS
        at, move = self.walk(schedule, columns), schedule.movers.all_to_all
        weights = self.expert[at.whole % self.shard_blocks] * columns + at.other
        gemm = schedule.gemm("experts", table(at.whole, weights, at.whole, at.other, awaits=at.chunk, signals=at.chunk))
        inward, outward = schedule.cut(self.received, self.x, axis=1), schedule.cut(self.y, self.results, axis=1)

        def step():
            with schedule.step():
                schedule.bring("dispatch", move, inward)
                gemm(self.received, self.w, self.results)
                schedule.send("combine", move, outward, len(at.chunk))
            return self.y

        return step

    def expected(self):
        tokens = self.drawn("x", self.link.rank).float().unflatten(1, (-1, TILE_ROWS))
        return torch.stack(
            [
                torch.cat([block @ w[expert].float().T for block, expert in zip(own, self.expert, strict=True)])
                for own, w in zip(tokens, (self.drawn("w", rank) for rank in range(self.shards)), strict=True)
            ]
        )


class Prefetch(Setting):
    """Each rank has some rows of every layer's weights. They are gathered into two buffers, one layer ahead."""

    FULL = 16384, 4096, 4096
    LAYERS = 6
    STAGES = "fetch", "layer"
    block_size = TILE_COLUMNS

    def allocate(self) -> None:
        self.n = self.k = self.sharded(self.n)
        self.x, self.w = self.near(self.m, self.k), self.link.far(self.LAYERS, self.n // self.shards, self.k)
        self.ring, self.hidden = self.near(2, self.n, self.k), self.near(2, self.m, self.n)

    def build(self, **choices):
        schedule, machine, layers = Schedule(self.link, 1, **choices), self.machine, range(self.LAYERS)
        at = self.walk(schedule, self.m // TILE_ROWS)
        firsts = [layer * schedule.chunks for layer in layers]
        tables = (table(at.other, at.packed, at.other, at.whole, awaits=first + at.chunk) for first in firsts)
        gemms = [schedule.gemm("layer", each) for each in tables]
        ring, values = list(self.ring), [self.x, *(self.hidden[layer % 2] for layer in layers)]
        pairs = [schedule.cut(ring[layer % 2], self.w[layer]) for layer in layers]

        def step():
            with schedule.step():
                finished = []
                for layer in layers:
                    if layer >= 2:
                        machine.follow(schedule.lanes[0], finished[layer - 2])
                    schedule.bring("fetch", schedule.movers.all_gather, pairs[layer], firsts[layer])
                    gemms[layer](values[layer], ring[layer % 2], values[layer + 1])
                    finished.append(machine.mark(machine.main()))
            return values[-1]

        return step

    def expected(self):
        values = self.x
        for weights in self.of_all("w").transpose(0, 1):
            values = (values.float() @ weights.reshape(self.n, self.k).T).to(values.dtype)
        return values.float()


SETTINGS = {
    "all_gather_gemm": GatherGemm,
    "gemm_reduce_scatter": GemmScatter,
    "gemm_all_reduce": GemmReduce,
    "all_to_all_experts": Experts,
    "weight_prefetch": Prefetch,
}
