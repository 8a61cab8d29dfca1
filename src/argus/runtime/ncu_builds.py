"""Finds the regions of the kernels in an Nsight Compute report, from its cubins and what lies on this disk."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from argus.binary.elf import Cubin
from argus.binary.kernel import kernel_named
from argus.binary.sources import compiled_stamps
from argus.capture.store import Capture
from argus.importers.ncu_file import Module
from argus.model.findings import Finding
from argus.model.sources import IRS, Mark, Source
from argus.runtime.preparing import Prepared, prepare


def _source(path: str, content: bytes) -> Source:
    return Source(path, content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n"))


class Builds:
    def __init__(self, capture: Capture, folders: Sequence[Path]) -> None:
        self._capture, self._folders = capture, folders
        self._marks = capture.manifest.request.marks
        self._known: dict[str, Prepared] = {}

    def prepare(self, module: Module, symbol: str) -> Prepared:
        build = hashlib.sha256(module.image + symbol.encode()).hexdigest()[:16]
        if build not in self._known:
            kernel = kernel_named(Cubin(module.image, "the report's cubin"), symbol)
            # Nsight Compute copies a source when it profiles, which may be after an edit.
            sizes = {path: size for path, (_, size) in compiled_stamps(kernel.cubin).items() if size}
            files = module.sources.items()
            sources = [_source(path, text) for path, text in files if sizes.get(path, len(text)) == len(text)]
            manifest = self._capture.manifest
            marks = tuple(dict.fromkeys(each for mark in self._marks for each in self._moved(mark, sources)))
            request = replace(manifest.request, marks=marks)
            manifest.request = replace(request, marks=tuple(dict.fromkeys((*manifest.request.marks, *marks))))
            stages = self._beside_cubin(module.image, symbol)
            ptx = stages.pop("ptx", None)
            self._known[build] = prepare(build, kernel, ptx, request, loaded=sources, folders=self._folders, irs=stages)
        return self._known[build]

    def _moved(self, mark: Mark, sources: Sequence[Source]) -> list[Mark]:
        """A mark is made in a file here, and the report has its own copy, under the path that was compiled."""
        try:
            here = _source(mark.path, Path(mark.path).read_bytes())
        except OSError:  # it was moved for an earlier report
            return [mark]
        if same := [source for source in sources if source.text.rstrip() == here.text.rstrip()]:
            return [mark, *(replace(mark, path=os.path.realpath(source.path)) for source in same)]
        if any(PureWindowsPath(source.path).name == here.name for source in sources):
            message = (
                f"--mark {mark.name}: {mark.path} isn't the {here.name} that was profiled, so its lines may be "
                "others. Mark the report's own copy, which is in the capture's folder `sources`."
            )
            self._capture.note(Finding("source_changed", "missing", message))
            return []
        return [mark]

    def _beside_cubin(self, image: bytes, symbol: str) -> dict[str, str]:
        """A report has no IR, and its PTX has lost the inline chains. Triton's cache has both, beside the cubin."""
        home = Path(os.environ.get("TRITON_HOME") or Path.home())
        cache = Path(os.environ.get("TRITON_CACHE_DIR") or home / ".triton/cache")
        cached = f"*/{glob.escape(symbol)}.cubin"
        for folder, pattern in [*((f, p) for f in self._folders for p in ("*.cubin", cached)), (cache, cached)]:
            with contextlib.suppress(OSError, ValueError):
                for path in folder.glob(pattern):
                    if path.stat().st_size == len(image) and path.read_bytes() == image:
                        files = {name: path.with_suffix(f".{name}") for name in ("ptx", *IRS)}
                        if files["ptx"].is_file():
                            return {n: f.read_text("utf-8-sig", "replace") for n, f in files.items() if f.is_file()}
        return {}
