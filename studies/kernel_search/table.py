"""The study's files. The table has each candidate of each configuration, measured once."""

import lzma
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from argus.tuning.search.results import Evidence, Verdict
from argus.tuning.space import Point

DATA = Path(__file__).with_name("data")
# Once both spaces are replayed, this is before the names of the narrow one's arms.
NARROW = "narrow_"
# The guided arm, with the savings of what-ifs in its evidence.
WHAT_IFS = "what_ifs"


class Entry(msgspec.Struct, array_like=True):
    """`preparing_s` is the CPU's time to give its binary probes, and `probing_s` the time to run and read them."""

    configuration: str
    point: Point
    verdict: Verdict
    duration_ns: float = 0.0
    evidence: Evidence | None = None
    compiling_s: float = 0.0
    preparing_s: float = 0.0
    probing_s: float = 0.0


Table = dict[str, dict[Point, Entry]]


class Arm(msgspec.Struct):
    """`curve` is the mean logarithm of the table's speedup, by evaluations after the autotune list.

    `compiling_s` and the number `profiled` are running totals by the same. The rest is at the budget.
    """

    curve: list[float]
    winners: list[Point]
    profiles: float
    profiling_s: float
    compiling_s: list[float] = []
    profiled: list[float] = []


class Replayed(msgspec.Struct):
    """`starts` has the fastest of the autotune list, and `ceiling` the table's best speedup over the first of them."""

    starts: list[Point]
    best: Point
    ceiling: float
    arms: dict[str, Arm]


def encoded(entries: Iterable[Entry]) -> bytes:
    return b"".join(msgspec.json.encode(entry) + b"\n" for entry in entries)


def decoded(data: bytes) -> list[Entry]:
    """Without a last line that a kill tore."""
    return msgspec.json.Decoder(Entry).decode_lines(data[: data.rfind(b"\n") + 1])


def save(path: Path, entries: Iterable[Entry]) -> None:
    path.write_bytes(lzma.compress(encoded(entries), preset=3))


def load(path: Path) -> list[Entry]:
    return decoded(lzma.decompress(path.read_bytes()))


def indexed(entries: Iterable[Entry]) -> Table:
    table: Table = {}
    for entry in entries:
        table.setdefault(entry.configuration, {})[entry.point] = entry
    return table


def path_of(name: str, *, is_wide: bool) -> Path:
    """The wide space's files lie beside the narrow one's, and have only what those lack."""
    return DATA / (name.replace(".", ".wide.", 1) if is_wide else name)


def recorded(part: str, *, is_wide: bool = True) -> Table:
    """What has been measured of "studied" or "practice", which may be nothing."""
    paths = (path_of(f"{part}.jsonl.xz", is_wide=each) for each in sorted({False, is_wide}))
    return indexed(entry for path in paths if path.exists() for entry in load(path))


def what_ifs_path() -> Path:
    return DATA / "what_ifs.jsonl.xz"


def what_ifs() -> Table:
    """Entries of both parts whose evidence has savings too. They have no times."""
    return indexed(load(path)) if (path := what_ifs_path()).exists() else {}


def replays() -> dict[str, Replayed]:
    """Of the wide space if that has been replayed, with the narrow one's arms beside its own."""
    narrow = read_json(DATA / "replayed.json", dict[str, Replayed])
    path = path_of("replayed.json", is_wide=True)
    return joined(narrow, read_json(path, dict[str, Replayed])) if path.exists() else dict(narrow)


def joined(narrow: dict[str, Replayed], wide: dict[str, Replayed]) -> dict[str, Replayed]:
    """A configuration that `wide` lacks has only one space."""
    return {
        name: msgspec.structs.replace(
            each, arms=each.arms | {NARROW + arm: own for arm, own in narrow[name].arms.items()}
        )
        for name, each in (narrow | wide).items()
    }


def existing(path: Path) -> Path:
    if not path.exists():
        raise SystemExit(f"{path} is missing. The study's README lists the steps in their order.")
    return path


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".new").write_bytes(msgspec.json.encode(value) + b"\n")
    path.with_suffix(".new").replace(path)


def read_json(path: Path, kind: Any = Any) -> Any:
    return msgspec.json.decode(existing(path).read_bytes(), type=kind)
