"""Who may write in a capture's folder, and where the capture waits that is being replaced."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
from pathlib import Path

from argus.capture.manifest import MANIFEST
from argus.model.errors import InputError

ENTRIES = ("kernels", "sources", "runs", "raw", "launch", MANIFEST)
_REPLACED = ".replaced"


class Lock:
    """It goes with the process, however that ends."""

    def __init__(self, folder: Path) -> None:
        self._descriptor: int | None = None
        self._descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another job is writing in {folder}. Wait for it, or name another folder.") from None
        except OSError:  # some network file systems have no locks
            pass

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    __del__ = release


def _move(source: Path, destination: Path, names: tuple[str, ...]) -> None:
    for name in names:
        if (source / name).exists():
            (source / name).rename(destination / name)


def set_aside(folder: Path) -> None:
    discard_replaced(folder)
    (folder / _REPLACED).mkdir()
    _move(folder, folder / _REPLACED, ENTRIES[::-1])


def has_replaced(folder: Path) -> bool:
    return (folder / _REPLACED / MANIFEST).exists()


def remove_tables(folder: Path) -> None:
    for name in ENTRIES[:-1]:
        shutil.rmtree(folder / name, ignore_errors=True)


def put_back(folder: Path) -> None:
    """In place of a capture without evidence. The manifest moves last, so that this can be done again after a kill."""
    for name in ENTRIES[:-1]:
        if (folder / _REPLACED / name).exists():
            shutil.rmtree(folder / name, ignore_errors=True)
    (folder / MANIFEST).unlink(missing_ok=True)
    _move(folder / _REPLACED, folder, ENTRIES)


def discard_replaced(folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        (folder / _REPLACED / MANIFEST).unlink()
    shutil.rmtree(folder / _REPLACED, ignore_errors=True)
