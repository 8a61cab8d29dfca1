"""Reads and writes a capture. Files are written first and the manifest last, each by an atomic rename."""

from __future__ import annotations

import contextlib
import os
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from argus.capture import instructions
from argus.capture.manifest import FORMAT, MANIFEST, Manifest, build_file
from argus.model.errors import ArgusError, InputError
from argus.model.findings import Finding
from argus.model.runs import Build

_ENTRIES = ("kernels", "sources", "runs", "raw", "launch", MANIFEST)
# Where a capture waits until the one that replaces it has evidence.
_REPLACED = ".replaced"


def _move(source: Path, destination: Path) -> None:
    for name in _ENTRIES:
        if (source / name).exists():
            (source / name).rename(destination / name)


class _Header(msgspec.Struct):
    format: int


class _Signed(_Header):
    argus: str


def holder_of(file: Path) -> Path | None:
    """The capture, of any format, that an existing file is a part of. Other programs have a manifest.json too."""
    real = Path(os.path.realpath(file))
    for entry in (real, *real.parents) if os.path.isfile(real) else ():
        if entry.name in _ENTRIES:
            with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeError):
                msgspec.json.decode(_manifest_text(entry.parent), type=_Signed)
                return entry.parent
    return None


def _manifest_text(folder: Path) -> bytes:
    return (folder / MANIFEST).read_bytes().removeprefix(b"\xef\xbb\xbf")


class Capture:
    """A capture without a `folder` lives in memory."""

    def __init__(self, folder: Path | None, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self._memory: dict[str, bytes] = {}

    @classmethod
    def create(cls, folder: Path | None, manifest: Manifest, *, force: bool = False) -> Capture:
        capture = cls(folder, manifest)
        if folder is None:
            return capture
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if (folder / MANIFEST).exists():
                if not force:
                    raise InputError(f"{folder} already holds a capture. Name another folder, or pass --force.")
                cls.open(folder)  # only what is really a capture is replaced
                shutil.rmtree(folder / _REPLACED, ignore_errors=True)
                (folder / _REPLACED).mkdir()
                _move(folder, folder / _REPLACED)
            elif any(folder.iterdir()):
                raise InputError(f"{folder} is not empty, and is no capture. Name a new folder.")
            (folder / MANIFEST).touch(exist_ok=False)  # of two jobs that start together, one gets the folder
        except OSError as error:
            raise InputError(f"can't write a capture in {folder}: {error.strerror}. Name another folder.") from error
        capture.commit()
        return capture

    @classmethod
    def open(cls, folder: Path) -> Capture:
        try:
            text = _manifest_text(folder)
        except OSError as error:
            problem = f"has no readable {MANIFEST}" if folder.exists() else "doesn't exist"
            raise InputError(f"{folder} {problem}. Give the folder that `argus run -o` wrote.") from error
        try:
            version = msgspec.json.decode(text, type=_Header).format
            if version != FORMAT:
                raise InputError(f"{folder} has format {version}, and this Argus reads {FORMAT}. Upgrade Argus.")
            manifest = msgspec.json.decode(text, type=Manifest)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InputError(f"{folder / MANIFEST} is damaged, or is not Argus's: {error}") from error
        dangling = {subject.build for subject in manifest.subjects.values()} - manifest.builds.keys()
        if dangling := dangling | {run.subject for run in manifest.runs.values()} - manifest.subjects.keys():
            raise InputError(f"{folder / MANIFEST} is damaged: it refers to {min(dangling)}, and doesn't describe it.")
        return cls(folder, manifest)

    def close(self) -> bool:
        """Whether it is kept. One without evidence gives way to the capture that it replaced, or to nothing."""
        if self.folder is not None:
            with contextlib.suppress(OSError):
                if not self.manifest.has_evidence:
                    self.remove(MANIFEST)
                    _move(self.folder / _REPLACED, self.folder)
                shutil.rmtree(self.folder / _REPLACED, ignore_errors=True)
                self.folder.rmdir()
        return self.manifest.has_evidence

    def _path(self, folder: Path, name: str) -> Path:
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{folder} is damaged: {name} lies outside it.")
        return path

    def read(self, name: str) -> bytes:
        if self.folder is None:
            return self._memory[name]
        try:
            return self._path(self.folder, name).read_bytes()
        except OSError as error:
            raise InputError(
                f"{self.folder / name} can't be read: {error.strerror}. Copy the whole capture."
            ) from error

    def write(self, name: str, data: bytes) -> None:
        if self.folder is None:
            self._memory[name] = data
            return
        path = self._path(self.folder, name)
        partial = path.with_name(f".{path.name}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise ArgusError(f"{path} can't be written: {error.strerror}. The runs before it are kept.") from error

    def remove(self, name: str) -> None:
        if self.folder is None:
            self._memory.pop(name, None)
        else:
            self._path(self.folder, name).unlink(missing_ok=True)

    def read_table(self, name: str) -> pa.Table:
        """On this thread: Arrow's own may still hold Python's bytes when the interpreter exits, and then abort."""
        try:
            return pq.ParquetFile(pa.BufferReader(self.read(name)), page_checksum_verification=True).read(
                use_threads=False
            )
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{name} in {self.folder} is damaged: {error}") from error

    def write_table(self, name: str, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        # A trace's columns rise slowly or repeat, and a dictionary of its times would only cost time.
        packing: dict[str, object] = {}
        if "start_ns" in table.schema.names:
            numbers = [field.name for field in table.schema if pa.types.is_integer(field.type)]
            others = [name for name in table.schema.names if name not in numbers]
            packing = {"use_dictionary": others, "column_encoding": dict.fromkeys(numbers, "DELTA_BINARY_PACKED")}
        pq.write_table(table, sink, compression="zstd", write_page_checksum=True, write_statistics=False, **packing)
        self.write(name, sink.getvalue().to_pybytes())

    def listing(self, build: str) -> list[instructions.Listed]:
        return instructions.from_table(self.read_table(build_file(build, instructions.FILE)))

    def build(self, name: str) -> Build:
        """With its warps' roles, also where the manifest has none: the listing then has one role for all."""
        build = self.manifest.builds[name]
        return build if build.warp_roles else replace(build, warp_roles=self.listing(name)[0].roles[:1])

    def note(self, finding: Finding) -> None:
        if finding not in self.manifest.findings:
            self.manifest.findings.append(finding)

    def commit(self) -> None:
        if self.folder is not None:
            self.write(MANIFEST, msgspec.json.encode(self.manifest) + b"\n")
