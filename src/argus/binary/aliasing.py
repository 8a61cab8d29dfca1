"""Which stores to shared and global memory a load may see. `definitions` answers that for local memory.

Global memory that is reached through one parameter is taken to be apart from that of another, as with `__restrict__`,
except between atomic and volatile accesses. So is a table of pointers from what they point to. `footprints` says what
is assumed of shared memory, besides that a word which is read just behind an mbarrier is no part of a tile.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, reduce

from argus.binary.definitions import Definitions
from argus.binary.footprints import Footprints
from argus.binary.graph import propagate, reachable
from argus.binary.kernel import Kernel
from argus.binary.origins import Origin, Origins
from argus.isa import opcodes as ops
from argus.isa.accesses import Access, Space, accesses, mbarrier_of
from argus.isa.effects import PREDICATES, depends_only_on_inputs_and_thread
from argus.isa.instruction import Instruction
from argus.isa.ranges import PARAMETERS_ADDRESSES, Constant, Range

_MOST_THREADS, _MOST_WARPS = 1024, 32
_POINTER_BYTES, _BESIDE_BYTES = 8, 16
# All that the tensor maps among the parameters describe.
_TENSORS = Origin(Constant(-1, None), False)


@dataclass(frozen=True)
class _Place:
    """Where an access may go. In global memory, empty `origins` mean anywhere."""

    shared: Range | None = None
    origins: frozenset[Origin] | None = None
    races: bool = False
    may_fetch_pointer: bool = False

    def may_see(self, store: _Place) -> bool:
        if self.shared and store.shared and self.shared.meets(store.shared):
            return True
        if self.origins is None or store.origins is None:
            return False
        tables = {Origin(each.constant, False) for each in store.origins if each.is_loaded and self.may_fetch_pointer}
        is_unknown = not self.origins or not store.origins
        return is_unknown or bool(self.origins & store.origins - tables) or (self.races and store.races)


def _stops_all(instruction: Instruction) -> bool:
    """`__syncthreads()`."""
    is_barrier = instruction.is_a(ops.BARRIER) and not instruction.is_a(ops.BARRIER_ARRIVAL)
    return is_barrier and instruction.operands == "0x0" and not instruction.guard


class Aliasing:
    """Sets of instructions are bit masks."""

    def __init__(self, kernel: Kernel, definitions: Definitions) -> None:
        self._kernel, self._definitions, self._code = kernel, definitions, kernel.instructions
        self._origins = Origins(definitions)
        self._seen: dict[_Place, int] = {}
        self._unfenced: dict[int, int] = {}
        self._before: dict[tuple[int, Access], int] = {}

    @cached_property
    def footprints(self) -> Footprints:
        block = self._kernel.block
        return Footprints(self._definitions, max(block) if block else self._kernel.most_threads or _MOST_THREADS)

    def stores_before(self, index: int, *, only_steering: bool = False) -> int:
        """Those whose data an instruction may read. All that steers it there is a tensor map."""
        found = 0
        for access in accesses(self._code[index]):
            if access.reads and (access.space is Space.TENSOR_MAP or not only_steering):
                if (index, access) not in self._before:
                    self._before[index, access] = self._seen_by(index, access)
                found |= self._before[index, access]
        return found

    def stores_ever_seen(self, index: int) -> int:
        """Those whose data it may read if they come at another time, or go to a neighbour's place."""
        seen = (self._ever_seen_by(index, access) for access in accesses(self._code[index]) if access.reads)
        return reduce(operator.or_, seen, 0)

    def may_reach_local_memory(self, index: int) -> bool:
        """Whether it is a generic access whose address doesn't surely come from a pointer to global memory."""
        generic = (access for access in accesses(self._code[index]) if access.space is Space.GENERIC)
        return any(not self._origins.of(index, access) for access in generic)

    def _ever_seen_by(self, index: int, access: Access) -> int:
        if not (place := self._place(index, access)):
            return 0
        if place not in self._seen:
            self._seen[place] = 0
            for other, stores in self._stores.items():
                self._seen[place] |= stores * place.may_see(other)
        return self._seen[place]

    def _seen_by(self, index: int, access: Access) -> int:
        found = 0 if self._code[index].is_a(ops.READS_UNCHANGING) else self._ever_seen_by(index, access)
        if not found or not (place := self._place(index, access)):
            return 0
        found &= ~self._too_late(index, place)
        found &= ~self._tile_stores if found and self._is_beside_mbarrier(index, access) else -1
        is_one_word = place.shared and place.shared.high - place.shared.low + 1 == access.size_bytes
        return found & self._since_broadcast(index, place) if found and is_one_word else found

    @cached_property
    def _tile_stores(self) -> int:
        return sum(1 << each.index for each in self._code if each.is_a(ops.TILE_STORE))

    def _is_beside_mbarrier(self, index: int, access: Access) -> bool:
        """cuBLAS's warp roles leave each other the next tile's number there, in rings whose bounds don't show.

        Triton's warps find their roles there, a byte each, at an address that they compute another way.
        """

        def bases(at: int, of: Access) -> set[str]:
            writers = (self._definitions.value(at, number).writers for number in of.registers or ())
            return {self._code[writer].text for each in writers for writer in each}

        if access.space is not Space.SHARED or not self._code[index].is_a(ops.SHARED_LOAD):
            return False
        own = self.footprints.of(index, access)
        is_a_warps_byte = access.size_bytes == 1 and own.high - own.low < _MOST_WARPS
        if is_a_warps_byte and any(0 <= own.low - at <= _BESIDE_BYTES for at in self.footprints.set_up):
            return True
        mbarriers = ((each.index, found) for each in self._code if (found := mbarrier_of(each)))
        return any(
            other.registers == access.registers
            and 0 < access.offset - other.offset <= _BESIDE_BYTES
            and bases(at, other) & bases(index, access)
            for at, other in mbarriers
        )

    def _place(self, index: int, access: Access) -> _Place | None:
        if access.space is Space.LOCAL:
            return None
        if access.space is Space.SHARED:
            return _Place(shared=self.footprints.of(index, access))
        origins, races = self._origins.of(index, access), self._code[index].is_a(ops.RACES)
        is_parameter = any(origins == {Origin(each, False)} for each in PARAMETERS_ADDRESSES)
        if access.space is Space.TENSOR_MAP and is_parameter:
            return None
        if access.space is Space.TENSOR:  # a map that the kernel could have made itself may describe any memory
            return _Place(origins=frozenset({_TENSORS} if is_parameter else ()))
        shared = Range(0, math.inf) if access.space is Space.GENERIC and not origins else None
        return _Place(shared, origins, races, not races and access.size_bytes == _POINTER_BYTES)

    @cached_property
    def _stores(self) -> dict[_Place, int]:
        found = defaultdict[_Place, int](int)
        for each in self._code:
            for access in accesses(each):
                if access.writes and (place := self._place(each.index, access)):
                    found[place] |= 1 << each.index
        return found

    @cached_property
    def _only_later(self) -> list[int]:
        """The stores and barriers that follow each instruction, and never precede it."""
        code, graph = self._code, self._kernel.flow.through_calls
        own = [(_stops_all(i) or any(access.writes for access in accesses(i))) << i.index for i in code]
        everywhere = range(len(code))
        earlier = propagate(graph.successors, dict.fromkeys(everywhere, 0), lambda at, seen: seen | own[at])
        later = propagate(graph.predecessors, dict.fromkeys(reversed(everywhere), 0), lambda at, seen: seen | own[at])
        return [later[at] & ~earlier[at] for at in everywhere]

    @cached_property
    def _barriers(self) -> int | None:
        """Those of the whole CTA. None if they are all that orders its threads, which pass each one together."""
        if any(i.is_a(ops.SIGNALS) or (i.is_a(ops.BARRIER) and not _stops_all(i)) for i in self._code):
            return sum(_stops_all(each) << each.index for each in self._code)
        return None

    def _too_late(self, load: int, place: _Place) -> int:
        """The stores that no thread can make before the load. With other signals, such a barrier must lie between."""
        later, successors = self._only_later[load], self._kernel.flow.through_calls.successors
        if self._barriers is None:
            return later
        if place.origins is not None:
            return 0
        if (between := later & self._barriers) not in self._unfenced:
            reached = reachable([0], lambda at: () if between >> at & 1 else successors[at])
            self._unfenced[between] = sum(1 << at for at in reached)
        return later & ~self._unfenced[between]

    def _since_broadcast(self, load: int, place: _Place) -> int:
        """A thread that its index chooses sets a word, and all read it after a barrier. No older store shows then.

        Returns the instructions since the barrier before that, or all if the load is no such broadcast.
        """
        code, predecessors = self._code, self._kernel.flow.through_calls.predecessors
        stretches, end = [], load
        for _ in range(2):
            stretch = reachable(predecessors[end], lambda at: () if code[at].is_a(ops.BARRIER) else predecessors[at])
            ends = [at for at in stretch if code[at].is_a(ops.BARRIER) or not predecessors[at]]
            if len(ends) != 1 or code[end := ends[0]].guard or code[end].is_a(ops.BARRIER_ARRIVAL):
                return -1
            stretches.append(stretch)
        both = stretches[0] | stretches[1]
        setters = [
            at for at in stretches[1] if self._stores.get(place, 0) >> at & 1 and code[at].is_a(ops.SHARED_STORE)
        ]
        deciding = [*setters, *(at for at in stretches[1] if code[at].is_a(ops.ENDS_STRAIGHT_CODE))]
        inputs = [w for at in deciding for w in self._definitions.writers(at, self._reads(at) & PREDICATES)]
        slice_ = reachable(inputs, lambda at: self._definitions.writers(at, self._reads(at)))
        is_sure = all(depends_only_on_inputs_and_thread(code[at]) for at in slice_)
        if not setters or not is_sure or any(code[at].is_a(ops.MBARRIER) for at in both):
            return -1
        return sum(1 << at for at in both)

    def _reads(self, index: int) -> int:
        return self._definitions.effects[index].reads
