"""A launch at which the program has stopped, whoever made it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from argus.model.launches import Shape
from argus.target import protocol as p


@dataclass(frozen=True)
class Call:
    """`storages` are those of its tensors, where it has typed arguments. `scratch` is what its launcher will allocate.

    `blocks` gives those of the program's allocator. `written` gives its Python call, or raises.
    """

    symbol: str
    function: int
    shape: Shape
    stream: int
    code: Callable[[bool], p.Code]
    arguments: Callable[[], p.Arguments]
    written: Callable[[], p.Written]
    storages: Sequence[p.Range] = ()
    scratch: Sequence[p.Range] = ()
    blocks: Callable[[], list[p.Range]] = list
