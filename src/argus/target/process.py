"""Attaches the agent to a process that `argus run` started, for the rest of its life."""

from __future__ import annotations

import atexit
import contextlib
import os
from pathlib import Path

from argus.model.errors import ArgusError
from argus.target.agent import Agent
from argus.target.channel import SocketLink
from argus.target.protocol import SOCKET_VARIABLE, Broken, Event, Site

BOOT_FOLDER = Path(__file__).with_name("boot")


class _ProcessLink:
    """A forked child gets a connection of its own. If Argus has gone, the program goes on unmeasured."""

    def __init__(self, path: str) -> None:
        self._path, self._pid = path, os.getpid()
        self.link = SocketLink(path)

    def send(self, event: Event, site: Site | None = None) -> None:
        with contextlib.suppress(ConnectionError, FileNotFoundError):
            if self._pid != os.getpid():
                self.link, self._pid = SocketLink(self._path), os.getpid()
            self.link.send(event, site)


def attach() -> None:
    try:
        link = _ProcessLink(os.environ[SOCKET_VARIABLE])
    except (OSError, KeyError):
        return
    stack, pid = contextlib.ExitStack(), os.getpid()
    try:
        stack.enter_context(Agent(link, link.link.settings).attached())
    except ArgusError as error:
        link.send(Broken(str(error)))

    @atexit.register
    def detach() -> None:
        if os.getpid() == pid:
            stack.close()
