"""Reads the tables of an SQLite file without touching it, and steps over pages that are corrupt or cut off."""

from __future__ import annotations

import contextlib
import shutil
import sqlite3
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from argus.importers.files import File
from argus.model.errors import InputError

MAGIC = b"SQLite format 3\0"
_BATCH_ROWS = 4096
_LAST_ROW = 1 << 62
# A corrupt length can ask for more memory than there is, and an error's text can hold the corrupt bytes.
_CORRUPT = (sqlite3.DatabaseError, MemoryError, UnicodeError)


class Database:
    def __init__(self, file: File, connection: sqlite3.Connection) -> None:
        self._file, self._connection = file, connection
        self.tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}

    def rows(self, table: str, *columns: str) -> Iterator[Any]:
        """Nothing of a table that is absent, and None for a column that is."""
        if table not in self.tables:
            return
        try:
            present = {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}
        except _CORRUPT:
            self._file.damaged(f"its table {table} can't be read", 1)
            return
        is_sound = self._is_sound(table)
        listed = ", ".join(f'"{column}"' if column in present else "NULL" for column in columns)
        query = f"SELECT rowid, {listed} FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT ?"
        first, count, skipped = 0, _BATCH_ROWS, 0
        while first < _LAST_ROW:
            try:
                batch = self._connection.execute(query, (first, count)).fetchall()
            except _CORRUPT:
                if count == 1:  # row by row past a few pages, and then ever faster, since the rest may be gone
                    step = 1 + skipped // _BATCH_ROWS * (_BATCH_ROWS // 64)
                    first, skipped = first + step, skipped + step
                count = max(count // 8, 1)
                continue
            if not batch:
                break
            if skipped:
                self._file.damaged(f"its table {table} is corrupt", skipped)
            yield from (row[1:] for row in batch if row[0] >= first)
            first, count, skipped = max(batch[-1][0], first) + 1, min(2 * count, _BATCH_ROWS), 0
        if skipped or not is_sound:
            self._file.damaged(f"its table {table} is corrupt", 1)

    def _is_sound(self, table: str) -> bool:
        """A query can miss rows of a corrupt table without an error."""
        try:
            return bool(self._connection.execute(f"PRAGMA quick_check({table})").fetchone() == ("ok",))
        except _CORRUPT:
            return False


def _is_cut(path: Path) -> bool:
    with path.open("rb") as file:
        page_bytes, changes, pages, counted_at = struct.unpack(">16xH6xII60xI", file.read(96).ljust(96, b"\0"))
    return bool(changes == counted_at and path.stat().st_size < pages * (page_bytes if page_bytes != 1 else 1 << 16))


@contextlib.contextmanager
def opened(file: File) -> Iterator[Database]:
    """Even a read-only connection makes files beside a database with a write-ahead log. An immutable one doesn't."""
    with contextlib.ExitStack() as stack:
        path, mode = stack.enter_context(file.unpacked()).resolve(), "immutable=1"
        log = path.with_name(f"{path.name}-wal")
        try:
            if log.is_file() and log.stat().st_size:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="argus-"))
                shutil.copyfile(log, Path(folder, log.name))
                path, mode = shutil.copyfile(path, Path(folder, path.name)), "mode=ro"
            elif _is_cut(path):
                file.damaged("it is cut short", 1)
            connection = sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)
            stack.callback(connection.close)
            connection.text_factory = lambda data: data.decode(errors="replace")
            connection.execute("PRAGMA writable_schema = ON")  # else SQLite refuses all of a file that is cut short
            connection.execute("PRAGMA cell_size_check = ON")
            database = Database(file, connection)
        except (*_CORRUPT, OSError) as error:
            raise InputError(
                f"{file} is an SQLite file whose tables can't be listed ({error}). Export it again."
            ) from error
        yield database
