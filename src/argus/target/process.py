"""Attaches to a process that `argus run` started, for the rest of its life, as it imports what Argus knows."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NoReturn

from argus.model.errors import ArgusError
from argus.target.host import LIBRARY_VARIABLE, LOGS_VARIABLE, SITES_VARIABLE, Host
from argus.toolchain import frameworks

if TYPE_CHECKING:
    from argus.target.protocol import Event, LaunchHandle

BOOT_FOLDER = Path(__file__).with_name("boot")
WAITING_VARIABLE = "ARGUS_WAITING"
_hooks = contextlib.ExitStack()


class _ProcessLink:
    """A forked child gets a connection of its own. If Argus has gone, the program goes on unmeasured."""

    def __init__(self, path: str) -> None:
        from argus.target.channel import SocketLink

        self._connect, self._pid = functools.partial(SocketLink, path), os.getpid()
        self.link = self._connect()

    def send(self, event: Event, handle: LaunchHandle | None = None) -> bool:
        with contextlib.suppress(ConnectionError, FileNotFoundError):
            if self._pid != os.getpid():
                self.link, self._pid = self._connect(), os.getpid()
            return self.link.send(event, handle)
        return False


@functools.cache
def _host() -> Host:
    logs = os.environ.get(LOGS_VARIABLE)
    waiting = os.environ.get(WAITING_VARIABLE) == "1"
    host = Host(os.environ.get(LIBRARY_VARIABLE), Path(logs) if logs else None, waiting=waiting)
    _hooks.enter_context(host.listening())
    leave = os._exit

    def finish_and_leave(status: int) -> NoReturn:  # a forked worker ends so, and runs no exit handler
        host.shim.argus_finish()
        leave(status)

    os._exit = finish_and_leave
    return host


def imported(module: ModuleType) -> None:
    host = _host()
    if module.__name__ in frameworks.PATCHES:
        _hooks.enter_context(frameworks.hooked(module, host))
    if module.__name__ == "torch" and os.environ.get(SITES_VARIABLE) == "1":
        from argus.target import sites

        with contextlib.suppress(AttributeError):
            sites.attach(host.shim, module)
    if module.__name__ == "triton":
        attach()


def attach() -> None:
    from argus.target.agent import Agent
    from argus.target.protocol import SOCKET_VARIABLE, Broken

    try:
        link = _ProcessLink(os.environ[SOCKET_VARIABLE])
    except (OSError, KeyError):
        return
    stack, pid = contextlib.ExitStack(), os.getpid()
    agent = Agent(link, link.link.settings, _host())
    os.register_at_fork(after_in_child=agent.forget_parent)
    try:
        stack.enter_context(agent.attached())
    except ArgusError as error:
        link.send(Broken(str(error)))

    @atexit.register
    def detach() -> None:
        if os.getpid() == pid:
            stack.close()
