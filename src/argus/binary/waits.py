"""Whose work each wait is for. A warp that issues a load or a `wgmma` moves on, and pays at a wait somewhere else."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from argus.binary.flow import Flow
from argus.binary.graph import reachable
from argus.isa import opcodes as ops
from argus.isa.instruction import Instruction

_Test = Callable[[Instruction], bool]
# How many groups older than the ones left in flight are looked for.
_OLDER_GROUPS = 8
_GROUP_WAIT, _GROUPED_COPY = ops.TENSOR_WAIT | ops.COPY_WAIT, ops.ASYNC_COPY | ops.BULK_STORE
_BARRIER_WAIT, _NO_WORK = ops.BARRIER - ops.BARRIER_ARRIVAL, ops.BARRIER | ops.BRANCH | ops.NOP
_SLOW_TO_FINISH = ops.COPY_COMMIT | ops.TENSOR_MEMORY_LOAD | ops.TENSOR_MEMORY_STORE
_ADDRESS = re.compile(r"\[[^\]]*?(\+0x[0-9a-f]+)?\]")


def producers(flow: Flow) -> dict[int, set[int]]:
    """For each instruction that may wait for global memory, asynchronous work or other warps: what it may wait for."""
    found: dict[int, set[int]] = {}
    for instruction in flow.code[: flow.padding_start]:
        awaited = set(_through_scoreboards(flow, instruction))
        if instruction.is_a(_GROUP_WAIT):
            awaited |= _awaited_groups(flow, instruction, _OLDER_GROUPS)
        elif instruction.is_a(_BARRIER_WAIT):
            awaited |= _since_last_barrier(flow, instruction)
        elif instruction.is_a(ops.MBARRIER_WAIT):
            awaited |= _arrivals(flow, _offset(instruction))
        if awaited:
            found[instruction.index] = awaited
    return found


def under_tensor_cores(flow: Flow) -> dict[int, set[int]]:
    """For each instruction that may issue while the warp's own `wgmma` runs: those `wgmma`."""
    found: dict[int, set[int]] = {}

    def onward(index: int) -> Sequence[int]:
        return () if flow.code[index].drains_tensor_cores else flow.successors[index]

    for issuer in (instruction.index for instruction in flow.code if instruction.is_warpgroup_tensor):
        for index in reachable([issuer], onward):
            found.setdefault(index, set()).add(issuer)
    return found


def _back_from(flow: Flow, index: int, stops: _Test) -> set[int]:
    return reachable(flow.predecessors[index], lambda at: () if stops(flow.code[at]) else flow.predecessors[at])


def _through_scoreboards(flow: Flow, instruction: Instruction) -> Iterator[int]:
    for scoreboard in instruction.waits_scoreboards:

        def clears(earlier: Instruction, scoreboard: int = scoreboard) -> bool:
            return scoreboard in earlier.waits_scoreboards

        for setter in (flow.code[at] for at in _back_from(flow, instruction.index, clears)):
            if scoreboard in setter.sets_scoreboards:
                if setter.is_a(ops.MBARRIER_WAIT):
                    yield from _arrivals(flow, _offset(setter))
                elif setter.reaches_global_memory or setter.is_a(_SLOW_TO_FINISH):
                    yield setter.index


def _groups(flow: Flow, wait: Instruction, is_member: _Test, commits: _Test, depth: int) -> set[int]:
    """Groups finish in order. A wait leaves the newest N in flight, and an earlier wait has seen to the oldest."""
    newest, counter = wait.groups_left, wait.operands.partition(",")[0]

    def earlier(state: tuple[int, int, int]) -> Iterator[tuple[int, int, int]]:
        at, age, oldest = state
        for before in flow.predecessors[at]:
            instruction = flow.code[before]
            if instruction.opcode == wait.opcode and instruction.operands.startswith(counter):
                yield before, age, min(oldest, age + instruction.groups_left)
            elif (older := age + commits(instruction)) <= oldest:
                yield before, older, oldest

    states = reachable([(wait.index, 0, newest + depth)], earlier)
    return {at for at, age, _ in states if age > newest and is_member(flow.code[at])}


def finishing_last(flow: Flow, wait: Instruction) -> set[int]:
    """Of the groups that a wait is for, the newest, with which it ends. Empty if it waits for no groups."""
    return _awaited_groups(flow, wait, 1)


def _awaited_groups(flow: Flow, wait: Instruction, depth: int) -> set[int]:
    if wait.is_a(ops.TENSOR_WAIT):
        return _groups(flow, wait, lambda i: i.is_warpgroup_tensor, lambda i: i.commits_tensor_group, depth)
    if (scoreboard := wait.counted_scoreboard) is None:
        return set()

    def commits(instruction: Instruction) -> bool:
        return scoreboard in instruction.sets_scoreboards

    def is_member(instruction: Instruction) -> bool:
        return instruction.is_a(_GROUPED_COPY) or (commits(instruction) and instruction.reaches_global_memory)

    return _groups(flow, wait, is_member, commits, depth)


def _since_last_barrier(flow: Flow, barrier: Instruction) -> set[int]:
    """The others are late for whatever they do between two barriers. Loop control and padding hold nobody up."""
    between = _back_from(flow, barrier.index, lambda earlier: earlier.is_a(ops.BARRIER))
    if flow.has_roles:  # other roles meet it at barriers of their own
        name = barrier.operands.partition(",")[0]
        uses = (i for i in flow.code if i.is_a(ops.BARRIER) and i.operands.partition(",")[0] == name)
        own = flow.ahead_of(barrier.index) | flow.behind(barrier.index)
        for use in (use for use in uses if use.index not in own):
            between |= _back_from(flow, use.index, lambda earlier: earlier.is_a(ops.BARRIER))
    return {at for at in between if not flow.code[at].is_a(_NO_WORK)} or {barrier.index}


def _offset(instruction: Instruction) -> str | None:
    address = _ADDRESS.search(instruction.operands)
    return address[1] if address else None


@lru_cache(maxsize=64)
def _arrivals(flow: Flow, offset: str | None) -> frozenset[int]:
    """An mbarrier's address is computed at run time. Arrivals at the same offset are its own, if there are any.

    So may those be whose offset is no wait's, or that have none: a part of theirs is in the register.
    """
    arrivals = [i for i in flow.code if i.is_a(ops.MBARRIER_ARRIVAL)]
    copies = [i for i in flow.code if i.is_a(ops.DELIVERS_BYTES)]
    same = [arrival for arrival in arrivals if offset and _offset(arrival) == offset]
    awaited = {_offset(each) for each in flow.code if each.is_a(ops.MBARRIER_WAIT)} - {None}
    same += [arrival for arrival in arrivals if same and _offset(arrival) not in awaited]
    # An arrival that announces no bytes can't be waiting for a copy.
    only_threads = same and all(arrival.is_a(ops.THREAD_ARRIVAL) for arrival in same)
    found = (same or arrivals) + ([] if only_threads else copies)
    if any(each.is_a(ops.ASYNC_TENSOR_COMMIT) for each in found):
        found += [i for i in flow.code if i.is_a(ops.ASYNC_TENSOR)]
    return frozenset(instruction.index for instruction in found)
