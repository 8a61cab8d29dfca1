"""Launches on disk. A folder has a file for each, and their memory by content, so that equal inputs are kept once."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from argus.model.errors import ArgusError, InputError
from argus.model.launches import Launch
from argus.target import protocol as p
from argus.target.device import Device
from argus.toolchain.cuda import Gpu
from argus.toolchain.driver import Driver

FORMAT = 1
SUFFIX = ".launch.json"
# Where a capture keeps the launch that was saved with it.
IN_CAPTURE = "launch"
_MEMORY = "memory"
_CHUNK_BYTES = 8 << 20


class _Header(msgspec.Struct):
    format: int


class SavedLaunch(msgspec.Struct, frozen=True):
    launch: Launch
    build: str
    symbol: str
    gpu: Gpu
    triton: str
    code: p.Code
    arguments: p.Arguments
    memory: tuple[p.Stretch, ...]
    format: int = FORMAT


def _file(folder: Path, stretch: p.Stretch) -> Path:
    return folder / _MEMORY / f"{stretch.digest:016x}-{stretch.size_bytes}.bin"


def _chunks(driver: Driver, path: Path, flags: int, size_bytes: int) -> Iterator[tuple[int, int, int, int]]:
    """The file, a buffer, and each chunk's offset and size. The measured process has both, so nothing is sent."""
    file = driver.integer("open", os.fsencode(path) + b"\0", flags | os.O_CLOEXEC)
    if file < 0:
        raise ArgusError(f"{path} can't be opened")
    chunk = driver.allocate(_CHUNK_BYTES)
    try:
        for at in range(0, size_bytes, _CHUNK_BYTES):
            yield file, chunk, at, min(_CHUNK_BYTES, size_bytes - at)
    finally:
        driver.word("free", chunk)
        driver.word("close", file)


def write_memory(
    device: Device, stretches: Sequence[p.Stretch], folder: Path, limit_bytes: int
) -> tuple[p.Stretch, ...]:
    """The stretches with their digests. `limit_bytes` is for all the memory in the folder."""
    filled = [stretch for stretch in stretches if not stretch.is_blank]
    digests = dict(zip(filled, device.digests([stretch.range for stretch in filled], device.side_stream), strict=True))
    stretches = [msgspec.structs.replace(stretch, digest=digests.get(stretch, 0)) for stretch in stretches]
    new = {_file(folder, each): each for each in stretches if not each.is_blank and not _file(folder, each).exists()}
    partial = folder / _MEMORY / f".{os.getpid()}-{id(new)}.partial"
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        size_bytes = sum(stretch.size_bytes for stretch in new.values())
        if size_bytes + sum(file.stat().st_size for file in partial.parent.glob("*.bin")) > limit_bytes:
            raise ArgusError(f"its {size_bytes >> 20:,} MiB of memory go over the limit of {limit_bytes >> 20:,} MiB")
        for path, stretch in new.items():
            partial.write_bytes(b"")
            for file, chunk, at, size in _chunks(device.driver, partial, os.O_WRONLY, stretch.size_bytes):
                device.driver.call("cuMemcpyDtoH_v2", chunk, stretch.address + at, size)
                if device.driver.word("write", file, chunk, size) != size:
                    raise ArgusError(f"its memory can't be written to {folder}: the disk may be full")
            partial.replace(path)
    except OSError as error:
        raise ArgusError(f"its memory can't be written to {folder}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)
    return tuple(stretches)


def read_memory(device: Device, folder: Path, stretch: p.Stretch, address: int) -> None:
    path = _file(folder, stretch)
    for file, chunk, at, size in _chunks(device.driver, path, os.O_RDONLY, stretch.size_bytes):
        device.driver.word("read", file, chunk, size)  # the digest shows a short one
        device.driver.call("cuMemcpyHtoD_v2", address + at, chunk, size)
    device.driver.call("cuCtxSynchronize")
    if device.digests([(address, stretch.size_bytes)], device.side_stream) != (stretch.digest,):
        raise InputError(f"{path} is damaged. Save the launch again.")


def write(folder: Path, name: str, launch: SavedLaunch) -> None:
    try:
        (folder / f"{name}{SUFFIX}").write_bytes(msgspec.json.encode(launch))
    except OSError as error:
        raise ArgusError(f"it can't be written to {folder}: {error.strerror}") from error


def remove(folder: Path, name: str) -> None:
    """With the memory that no other launch has."""
    path = folder / f"{name}{SUFFIX}"
    if path.exists():
        own = {_file(folder, stretch) for stretch in _read(path).memory}
        path.unlink()
        kept = {_file(folder, each) for other in folder.glob(f"*{SUFFIX}") for each in _read(other).memory}
        for file in own - kept:
            file.unlink(missing_ok=True)


def _read(path: Path) -> SavedLaunch:
    try:
        text = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        if (version := msgspec.json.decode(text, type=_Header).format) != FORMAT:
            raise InputError(f"{path} has format {version}, and this Argus reads {FORMAT}. Upgrade Argus.")
        return msgspec.json.decode(text, type=SavedLaunch)
    except (OSError, msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{path} is damaged, or is not a saved launch: {error}") from error


def located(folder: Path) -> Path:
    """The folder of launches that a user means."""
    for place in (folder, folder / IN_CAPTURE):
        if any(place.glob(f"*{SUFFIX}")):
            return place
    problem = "holds no saved launch" if folder.exists() else "doesn't exist"
    raise InputError(f"{folder} {problem}. Give the folder that `argus run --save-launch` wrote.")


def read(folder: Path) -> list[SavedLaunch]:
    launches = [_read(path) for path in sorted(folder.glob(f"*{SUFFIX}"))]
    for launch in launches:
        if launch.code.assembler and not Path(launch.code.assembler[0]).name.startswith("ptxas"):
            raise InputError(f"{folder} is damaged: it names {launch.code.assembler[0]} as its assembler.")
        for stretch in (stretch for stretch in launch.memory if not stretch.is_blank):
            if not (path := _file(folder, stretch)).is_file() or path.stat().st_size != stretch.size_bytes:
                raise InputError(f"{path} is missing or cut short. Copy the whole folder, or save the launch again.")
    return launches
