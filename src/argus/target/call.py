"""A launch at which the program has stopped, whoever made it."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Protocol

from argus.target import protocol as p
from argus.target.memory import Range


class Call(Protocol):
    """`stream` is the program's. Replays run on `replay_stream`."""

    @property
    def function(self) -> int: ...

    @property
    def stream(self) -> int: ...

    @property
    def replay_stream(self) -> int: ...

    def code(self, tags: bool) -> p.Code: ...

    def load(self, image: bytes) -> tuple[int, int]:
        """Loads another binary of the kernel as its own was loaded: module and function."""

    def ranges(self) -> list[Range]:
        """The memory that it may change. Raises if others may be using some."""

    def contents(self) -> tuple[p.Arguments, list[p.Stretch]]:
        """What another process needs to make it. The first stretches are its `ranges`."""

    def standing_in(self, function: int, stream: int) -> AbstractContextManager[None]:
        """Around a launch of another binary, which has its own copy of each variable."""

    def replay(self, function: int) -> None: ...

    def proceed(self, function: int | None = None) -> None:
        """Makes the program's own launch, with another binary if one is given."""
