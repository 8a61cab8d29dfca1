"""Saves launches with their memory: for Nsight Compute, which then needs no second start, and for the user."""

from __future__ import annotations

import shutil
from pathlib import Path

import msgspec

from argus.capture.manifest import source_file
from argus.capture.store import Capture
from argus.collectors.base import Unavailable, Work, ask
from argus.model.errors import ArgusError
from argus.model.launches import Launch, LaunchKey
from argus.model.sources import Source
from argus.target import protocol as p
from argus.target import saved

# Beyond this, starting the program again is about as quick.
UNASKED_BYTES = 8 << 30
_DISK_SHARE = 0.8
_BY_HANDLE = ("TEX", "TLD", "TXD", "TXQ", "TMML", "SULD", "SUST", "SUATOM", "SURED")


class Saver:
    """`failures` has the reason for each launch that isn't saved."""

    def __init__(self, capture: Capture, folder: Path, limit_bytes: int | None = None) -> None:
        self._capture, self.folder, self._limit_bytes = capture, folder, limit_bytes
        self.launches: dict[LaunchKey, tuple[str, Launch]] = {}
        self.failures: dict[LaunchKey, str] = {}

    def visit(self, work: Work, reached: p.Reached, site: p.Site) -> None:
        launch = reached.launch
        try:
            if work.communicates:
                raise Unavailable("it may wait for another GPU")
            if any(each.mnemonic.startswith(_BY_HANDLE) for each in work.kernel.instructions):
                raise Unavailable("it uses textures or surfaces, which only its own process has")
            self.folder.mkdir(parents=True, exist_ok=True)
            room_bytes = int(shutil.disk_usage(self.folder).free * _DISK_SHARE)
            contents = ask(site, p.Save(str(self.folder), min(room_bytes, self._limit_bytes or room_bytes)), p.Saved)
            code = ask(site, p.Describe(), p.Code)
            # The memory behind its pointers is saved too, and its sources may be gone when it runs again.
            code = msgspec.structs.replace(code, makes_pointers=False, sources=code.sources or self._sources(work))
            details = work.kernel.name, reached.gpu, reached.triton, code, contents.arguments, contents.memory
            saved.write(
                self.folder, f"{work.subject}-{launch.index}", saved.SavedLaunch(launch, reached.build, *details)
            )
            self.launches[launch.key] = work.subject, launch
        except (ArgusError, OSError) as error:
            self.failures[launch.key] = str(error)

    def _sources(self, work: Work) -> tuple[Source, ...]:
        manifest = self._capture.manifest
        hashes = manifest.builds[manifest.subjects[work.subject].build].sources
        return tuple(Source(path, self._capture.read(source_file(name)).decode()) for path, name in hashes.items())

    def drop(self, launch: Launch) -> None:
        self.failures.pop(launch.key, None)
        if known := self.launches.pop(launch.key, None):
            saved.remove(self.folder, f"{known[0]}-{launch.index}")
