"""Where a capture goes when no folder is named."""

from __future__ import annotations

from pathlib import Path

CAPTURES = Path("argus-captures")


def existing(base: Path = Path(), folder: Path = CAPTURES) -> list[Path]:
    """Oldest first."""
    found = (entry for entry in (base / folder).glob("*") if entry.name.isdecimal())
    return sorted(found, key=lambda entry: int(entry.name))


def next_free(base: Path = Path(), folder: Path = CAPTURES) -> Path:
    return base / folder / str(max((int(entry.name) for entry in existing(base, folder)), default=0) + 1)


def located(word: str) -> Path:
    """A path, or else the number of a capture."""
    return CAPTURES / word if word.isdecimal() and not Path(word).exists() else Path(word)
