"""The digest for programs that optimise kernels: text of at most 2,000 bytes.

What is missing or doubtful gets its room first. Findings and numbers share the rest, and the end counts what had none.
"""

from __future__ import annotations

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from argus.analysis.join import Joined
from argus.evidence import registry
from argus.model.findings import Finding
from argus.model.printable import printable
from argus.model.units import counted
from argus.reports import heaviest, what_if_summary
from argus.reports.heaviest import Ranking
from argus.reports.wording import clipped, name, saved_shares, to_decide

MOST_BYTES = 2000
_DOUBTS = ("missing", "warning")
# Up to here every doubt has its own line. Beyond, those of a kind share one.
_EVERY_DOUBT_BYTES = 600
_LEFT_OUT_BYTES = 170
_NOTE_KINDS_BYTES = 160
_ADVICE_BYTES = 300
_FOLDER_BYTES = 80
# OpenEvolve blanks what follows these, which is our own text after a name such as `next_token`.
_LIKE_A_SECRET = re.compile(r"(?i)(token|password):(?=\s)")


def _text(lines: Iterable[str]) -> str:
    return _LIKE_A_SECRET.sub(r"\1 :", "".join(f"{printable(line)}\n" for line in lines if line))


def _bytes(lines: Iterable[str]) -> int:
    return len(_text(lines).encode())


def _message(finding: Finding) -> str:
    message = finding.message
    for long in filter(None, (finding.region, finding.kernel)):
        message = message.replace(long, name(long))
    return message


def _doubts(findings: Sequence[Finding], room_bytes: int) -> list[str]:
    """Every kind is named and counted. Where their messages can't all fit, the longest warnings lose theirs first."""
    doubts = [finding for finding in findings if finding.severity in _DOUBTS]
    if _bytes(lines := [f"{each.severity}: {_message(each)}" for each in doubts]) <= _EVERY_DOUBT_BYTES:
        return lines
    kinds: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in doubts:
        kinds[finding.severity, finding.kind].append(finding)
    told = {
        key: f"{key[0]}: {_message(first)}" + f" (+{len(rest)} more {name(key[1])})" * bool(rest)
        for key, (first, *rest) in kinds.items()
    }

    def named(severity: str) -> str:
        counts = [f"{name(k[1])} x{len(each)}" for k, each in kinds.items() if k[0] == severity and k not in told]
        return f"{severity}, see the full report: {', '.join(counts)}" if counts else ""

    while _bytes(lines := [*told.values(), *map(named, _DOUBTS)]) > room_bytes and told:
        del told[max(told, key=lambda key: (len(told[key]) > room_bytes, key[0] == "warning", len(told[key])))]
    # Argus's own kinds always fit. A later version's may not.
    return lines if _bytes(lines) <= room_bytes else [clipped(line, room_bytes // 3) for line in lines]


def _advice(finding: Finding) -> str:
    message, advice = clipped(_message(finding), _ADVICE_BYTES), finding.advice
    if advice is None:
        return message
    facts = [advice.confidence, f"saves {advice.saves} {saved_shares(advice)}"]
    facts += [name(advice.source)] if advice.source and advice.source not in message else []
    parts = [f"({', '.join(facts)}) {message}"]
    if advice.suggestion not in finding.message:
        parts.append(f"Try: {clipped(advice.suggestion, _ADVICE_BYTES)}")
    if run := to_decide(advice, _ADVICE_BYTES // 2):
        parts.append(f"To decide: {run}")
    return " ".join(parts)


def _note_kinds(notes: Sequence[Finding]) -> str:
    kinds = ", ".join(dict.fromkeys(note.kind for note in notes))
    return clipped(f"Notes left out: {kinds}.", _NOTE_KINDS_BYTES) * bool(notes)


def _heading(joined: Joined) -> str:
    gpus = ", ".join(dict.fromkeys(run.gpu for run in joined.runs if run.gpu))
    is_static = bool(joined.runs) and all(registry.is_static(run.collector) for run in joined.runs)
    where = name(gpus) or ("compiler evidence only, nothing was run" if is_static else "no GPU named")
    return f"Argus: {'PARTIAL' if joined.is_partial else 'complete'}; {where}. Bounds are [low, high]; * cuts a name."


def _how_to_go_on(joined: Joined) -> str:
    if joined.capture is None or joined.capture.folder is None:
        return 'More: the full report; in Python .findings, .measurements and .listing("sass", REGION).'
    folder = shlex.quote(str(joined.capture.folder))
    folder = folder if len(printable(folder).encode()) <= _FOLDER_BYTES else "DIR"
    code = "; code: argus inspect DIR --region NAME --ir ttgir|sass" * any(each.listing for each in joined.sections)
    return f"More: argus report {folder} [--region NAME] [--kernel NAME] [--scope S] [--format json]{code}"


def _fill(rankings: Sequence[tuple[Ranking, float, float]], room_bytes: int) -> list[str]:
    """Rows take turns: a ranking's first has the turn given, and each next one comes a step later."""
    turns = sorted(
        (first + step * row, index, row)
        for index, (ranking, first, step) in enumerate(rankings)
        for row in range(len(ranking.rows))
    )
    shown: list[list[str]] = [[] for _ in rankings]
    for _, index, row in turns:
        ranking = rankings[index][0]
        if (
            row == len(shown[index])
            and (cost := _bytes([ranking.title * (not row), f"- {ranking.rows[row]}"])) <= room_bytes
        ):
            shown[index].append(f"- {ranking.rows[row]}")
            room_bytes -= cost
    lines: list[str] = []
    left = Counter[str]()
    for (ranking, _, _), rows in zip(rankings, shown, strict=True):
        lines += [ranking.title, *rows] if rows else []
        left[ranking.noun] += len(ranking.rows) - len(rows)
    counts = "".join(f"{counted(number, noun)}, " for noun, number in left.items() if number)
    return [*lines, clipped(f"Left out: {counts}other signals.", _LEFT_OUT_BYTES - 1)]


def digest(joined: Joined, how_to_go_on: str | None = None) -> str:
    notes = [finding for finding in joined.findings if finding.severity == "note"]
    head, tail = _heading(joined), how_to_go_on or _how_to_go_on(joined)
    room_bytes = MOST_BYTES - _LEFT_OUT_BYTES - _bytes([head, tail]) - (_NOTE_KINDS_BYTES + 1) * bool(notes)
    doubts = _doubts(joined.findings, room_bytes)
    room_bytes -= _bytes(doubts)
    advice = [_advice(finding) for finding in joined.findings if finding.severity == "advice"]
    rankings = [
        (Ranking("Findings, by what a fix could save:", "finding", advice), 0.0, 2.5),
        (what_if_summary.ranking(joined), 0.25, 0.5),
        (heaviest.totals(joined), 0.5, 0.0),
        *((ranking, 1.0 + index, 1.0 + index / 2) for index, ranking in enumerate(heaviest.of_timeline(joined))),
        (heaviest.of_limits(joined), 0.9, 1.0),
        *((ranking, 1.0 + 2 * index, 0.7) for index, ranking in enumerate(heaviest.of_kernels(joined))),
        (Ranking("Notes:", "note", [_message(note) for note in notes]), 8.0, 2.0),
    ]
    *body, left_out = _fill(rankings, room_bytes)
    untold = [note for note in notes if f"- {_message(note)}" not in body]
    return _text([head, *doubts, *body, left_out, _note_kinds(untold), tail])


def render(joined: Joined, *, terminal: bool = False) -> str:
    return digest(joined)
