"""Writes a report to the file that the user named."""

from __future__ import annotations

from pathlib import Path

from argus.capture.store import holder_of
from argus.model.errors import ArgusError, InputError


def save(file: Path, data: bytes, failure: type[ArgusError] = ArgusError) -> None:
    """In place, since the file may be a pipe or a device. `failure` is raised if the system refuses."""
    if capture := holder_of(file):
        raise InputError(f"{file} is a part of the capture {capture}, which would be lost. Name another file.")
    try:
        file.write_bytes(data)
    except OSError as error:
        raise failure(f"{file} can't be written: {error.strerror}.") from error
