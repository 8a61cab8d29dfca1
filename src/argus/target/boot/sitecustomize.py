"""Python runs this first in every process that `argus run` starts. It attaches the agent once Triton is imported.

It imports only the standard library: the process may never use Triton, and may not have Argus installed.
"""

from __future__ import annotations

import faulthandler
import importlib.machinery
import importlib.util
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))


class _Finder:
    """Last on the import path it supplies this Argus. First on it, it waits for Triton."""

    def __init__(self, name: str) -> None:
        self._name = name

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != self._name:
            return None
        if name == "argus":
            return importlib.machinery.PathFinder.find_spec(name, [os.path.dirname(_PACKAGE)])
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_attach(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    _attach()

            spec.loader.exec_module = execute_and_attach  # type: ignore[method-assign]
        return spec


def _attach() -> None:
    try:
        from argus.target.process import attach

        attach()
    except ImportError as error:
        print(f"argus: can't measure {sys.executable}: {error}. Install argus-gpu for that Python.", file=sys.stderr)


def _run_the_programs_own() -> None:
    others = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if os.environ.get("ARGUS_SOCKET"):
    sys.meta_path.insert(0, _Finder("triton"))
    sys.meta_path.append(_Finder("argus"))
    # Argus sends this at the time limit, so that a program that hangs shows where.
    faulthandler.register(signal.SIGUSR2, file=2, all_threads=True)
_run_the_programs_own()
