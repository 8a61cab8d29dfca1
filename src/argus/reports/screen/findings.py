"""The screen's advice, and what it says of the evidence."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from argus.model.findings import Finding, Severity
from argus.model.units import counted
from argus.reports.screen.lines import BLANK, MOST_LINES, Line, Versions, wrapped
from argus.reports.table import STYLES
from argus.reports.wording import saving, short, short_path, to_decide

MOST_ADVICE = 3
_PATH_COLUMNS = 56
_MOST_NAMES = 2
_INDENT = "   "


def _shortened(finding: Finding, text: str) -> str:
    """Generated names and deep paths can be longer than the rest of a message."""
    if finding.region and len(finding.region) > _PATH_COLUMNS:
        text = text.replace(finding.region, short_path(finding.region, _PATH_COLUMNS))
    return text.replace(finding.kernel, short(finding.kernel, _PATH_COLUMNS)) if finding.kernel else text


def _advice(number: int, finding: Finding, width: int, *, is_whole: bool) -> list[Line]:
    advice = finding.advice
    assert advice

    def part(text: str, most: int) -> list[Line]:
        return wrapped(text, width, first=_INDENT, rest=_INDENT, most=most)

    lines = wrapped(f"{number}. {_shortened(finding, finding.message)}", width, rest=_INDENT, most=4 if is_whole else 2)
    lines[0] = Line(lines[0].text, STYLES["advice"])
    lines += part(f"Saves {advice.saves} {saving(advice)} ({advice.confidence}).", 2)
    if is_whole:
        lines += part(f"Try: {advice.suggestion}", 3)
        # A command that is cut or wrapped can't be pasted.
        settling = to_decide(advice, most_bytes=width - len(f"{_INDENT}To decide: "))
        lines += part(f"To decide: {settling}", 2) if settling else []
    return [BLANK, *lines]


def advice(findings: Sequence[Finding], width: int) -> Versions:
    """The first is always whole."""
    if not (advised := [finding for finding in findings if finding.advice]):
        return [[], [BLANK, Line("Argus has no advice from this evidence.", "dim")]]

    def version(count: int, whole: int) -> list[Line]:
        lines = [x for n, f in enumerate(advised[:count]) for x in _advice(n + 1, f, width, is_whole=n < whole)]
        if rest := advised[count:]:
            titles = ", ".join(dict.fromkeys(each.advice.title for each in rest if each.advice))
            lines += wrapped(f"{counted(len(rest), 'more finding')}: {titles}.", width, "dim", most=1)
        return lines

    return [version(1, 1), version(2, 1), version(MOST_ADVICE, 1), version(MOST_ADVICE, 2), version(*[MOST_ADVICE] * 2)]


def _once(findings: Iterable[Finding]) -> list[tuple[str, str]]:
    """Each kind and message. One that several kernels share is said once, for all of them."""
    kernels: dict[tuple[str, str], list[str]] = {}
    for finding in findings:
        text = finding.message.removeprefix(f"{finding.kernel}: ")
        own = kernels.setdefault((finding.kind, _shortened(finding, text)), [])
        own += [short(finding.kernel or "", _PATH_COLUMNS)] * (text != finding.message)
    found = []
    for (kind, text), own in kernels.items():
        names = list(dict.fromkeys(own))
        more = f" and {counted(len(names) - _MOST_NAMES, 'more kernel')}" * (len(names) > _MOST_NAMES)
        found.append((kind, f"{', '.join(names[:_MOST_NAMES])}{more}: " * bool(names) + text))
    return found


def _kinds(kinds: Iterable[str]) -> str:
    return ", ".join(kind.replace("_", " ") + f" ({n:,})" * (n > 1) for kind, n in Counter(kinds).items())


def caveats(findings: Sequence[Finding], severity: Severity, width: int) -> Versions:
    """At least their kinds, then one of each kind, and at best all."""
    every = _once(finding for finding in findings if finding.severity == severity)
    style, counts = STYLES[severity], Counter(kind for kind, _ in every)
    firsts = list({kind: (kind, text) for kind, text in reversed(every)}.values())
    firsts.sort(key=every.index)

    def version(shown: Sequence[tuple[str, str]], most: int) -> list[Line]:
        lines = [line for _, text in shown for line in wrapped(f"{severity}: {text}", width, style, most=most)]
        if rest := counts - Counter(kind for kind, _ in shown):
            text = f"{severity}: see --full for {rest.total():,}{' more' * bool(shown)}: {_kinds(rest.elements())}."
            lines += wrapped(text, width, style, most=1 if severity == "note" else 4)
        return lines

    choices = [(firsts[:0], 0), (firsts[:1], 2), (firsts[:2], 2), (firsts[:4], 2), (firsts, 2), (firsts, 4), (every, 0)]
    return [version(shown, most) for shown, most in choices if len(shown) < MOST_LINES]
