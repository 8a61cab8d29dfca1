"""Where a capture goes when no folder is named."""

from __future__ import annotations

from pathlib import Path

from argus.model.errors import InputError

CAPTURES = Path("argus-captures")


def existing(base: Path = Path(), folder: Path = CAPTURES) -> list[Path]:
    """Oldest first."""
    found = (entry for entry in (base / folder).glob("*") if entry.name.isdecimal())
    return sorted(found, key=lambda entry: int(entry.name))


def next_free(base: Path = Path(), folder: Path = CAPTURES) -> Path:
    return base / folder / str(max((int(entry.name) for entry in existing(base, folder)), default=0) + 1)


def claimed(folder: Path = CAPTURES) -> Path:
    """The next free one, made. Of two jobs that start together, each gets its own."""
    while True:
        try:
            (found := next_free(folder=folder)).mkdir(parents=True)
            return found
        except FileExistsError:
            if not folder.is_dir():
                raise InputError(f"{folder} is no folder. Name one with -o.") from None
        except OSError as error:
            raise InputError(f"can't write in {folder}: {error.strerror}. Name another folder with -o.") from error


def located(word: str) -> Path:
    """A path, or else the number of a capture."""
    return CAPTURES / word if word.isdecimal() and not Path(word).exists() else Path(word)
