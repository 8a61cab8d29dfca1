"""Reads and writes a capture. Files are written first and the manifest last, each by an atomic rename."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from dataclasses import replace
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from argus.capture import folders, instructions
from argus.capture.manifest import FORMAT, MANIFEST, Manifest, build_file
from argus.model import limits
from argus.model.errors import ArgusError, InputError
from argus.model.findings import Finding
from argus.model.runs import Build


class _Header(msgspec.Struct):
    format: int


class _Signed(_Header):
    argus: str


def holder_of(file: Path) -> Path | None:
    """The capture, of any format, that an existing file is a part of. Other programs have a manifest.json too."""
    real = Path(os.path.realpath(file))
    for entry in (real, *real.parents) if os.path.isfile(real) else ():
        if entry.name in folders.ENTRIES:
            with contextlib.suppress(OSError, InputError, msgspec.DecodeError, UnicodeError, RecursionError):
                msgspec.json.decode(_manifest_text(entry.parent), type=_Signed)
                return entry.parent
    return None


def _inside(folder: Path, name: str) -> Path:
    path = folder / name
    if "\0" in name or not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise InputError(f"{folder} is damaged: {name} lies outside it.")
    return path


def _content(folder: Path, name: str, limit_bytes: int) -> bytes:
    """A pipe or a device might never end."""
    if not stat.S_ISREG((status := (path := _inside(folder, name)).stat()).st_mode):
        raise InputError(f"{folder} is damaged: {name} is no plain file.")
    limits.check_size(path, status.st_size, limit_bytes)
    return path.read_bytes()


def _manifest_text(folder: Path) -> bytes:
    return _content(folder, MANIFEST, limits.MANIFEST_BYTES).removeprefix(b"\xef\xbb\xbf")


class Capture:
    """A capture without a `folder` lives in memory."""

    def __init__(self, folder: Path | None, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self._memory: dict[str, bytes] = {}
        self._lock: folders.Lock | None = None

    @classmethod
    def create(cls, folder: Path | None, manifest: Manifest, *, force: bool = False) -> Capture:
        capture = cls(folder, manifest)
        if folder is None:
            return capture
        try:
            folder.mkdir(parents=True, exist_ok=True)
            capture._lock = folders.Lock(folder)
            cls._undo_replacing(folder)
            if (folder / MANIFEST).exists():
                if not force:
                    raise InputError(f"{folder} already holds a capture. Name another folder, or pass --force.")
                cls.open(folder)  # only what is really a capture is replaced
                folders.set_aside(folder)
            elif any(entry.name != f".{MANIFEST}.partial" for entry in folder.iterdir()):
                raise InputError(f"{folder} is not empty, and is no capture. Name a new folder.")
        except InputError:
            capture._release()
            raise
        except OSError as error:
            raise InputError(f"can't write a capture in {folder}: {error.strerror}. Name another folder.") from error
        capture.commit()
        return capture

    @classmethod
    def _undo_replacing(cls, folder: Path) -> None:
        """After a job with --force that was killed before it had any evidence."""
        if folders.has_replaced(folder) and not (
            (folder / MANIFEST).exists() and cls.open(folder).manifest.has_evidence
        ):
            folders.put_back(folder)

    @classmethod
    def reopen(cls, folder: Path) -> Capture:
        """To write more."""
        try:
            lock = folders.Lock(folder)
        except OSError as error:
            raise InputError(f"there is no capture to go on with in {folder}: {error.strerror}.") from error
        capture = cls.open(folder)
        capture._lock = lock
        return capture

    def _release(self) -> None:
        if self._lock:
            self._lock.release()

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
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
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
                    folders.remove_tables(self.folder)
                    folders.put_back(self.folder)
                folders.discard_replaced(self.folder)
                self.folder.rmdir()
        self._release()
        return self.manifest.has_evidence

    def read(self, name: str) -> bytes:
        if self.folder is None:
            return self._memory[name]
        try:
            return _content(self.folder, name, limits.FILE_BYTES)
        except OSError as error:
            raise InputError(
                f"{self.folder / name} can't be read: {error.strerror}. Copy the whole capture."
            ) from error

    def write(self, name: str, data: bytes) -> None:
        if self.folder is None:
            self._memory[name] = data
            return
        path = _inside(self.folder, name)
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
            _inside(self.folder, name).unlink(missing_ok=True)

    def remove_run(self, run: str) -> None:
        if self.folder is not None and run.isalnum():
            shutil.rmtree(_inside(self.folder, f"runs/{run}"), ignore_errors=True)

    def read_table(self, name: str) -> pa.Table:
        """On this thread: Arrow's own may still hold Python's bytes when the interpreter exits, and then abort."""
        try:
            file = pq.ParquetFile(pa.BufferReader(data := self.read(name)), page_checksum_verification=True)
            groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
            size_bytes, rows = sum(each.total_byte_size for each in groups), sum(each.num_rows for each in groups)
            limits.check_unpacking(f"{name} in {self.folder}", len(data), size_bytes, rows)
            return file.read(use_threads=False)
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
