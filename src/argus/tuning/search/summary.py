"""Words a search: each step as it ends, and the winner with the evidence behind each step that led to it."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from argus.model.units import counted, duration
from argus.reports.saving import save
from argus.tuning.search import rules
from argus.tuning.search.journal import FORMAT
from argus.tuning.search.loop import START, Outcome
from argus.tuning.search.results import Evidence, Result, SearchStep, Timing
from argus.tuning.search.task import Task
from argus.tuning.space import Choices

BEST, STEPS, RESULT = "best.py", "steps.md", "result.json"


@dataclass(frozen=True)
class Winner:
    """How the user gets it: in `files` by name, which `text` tells of. `fields` go into the JSON."""

    files: Mapping[str, bytes]
    text: str
    fields: Mapping[str, object] = field(default_factory=dict)


def settings(choices: Choices) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in choices.items())


def _change(step: SearchStep, steps: Sequence[SearchStep]) -> str:
    if step.candidate.source is not None:
        return "edited source"
    before = {} if step.parent is None else steps[step.parent].candidate.choices
    changed = {name: value for name, value in step.candidate.choices.items() if before.get(name, ...) != value}
    return settings(changed) or "as it is"


def timed(timing: Timing) -> str:
    return f"{duration(timing.duration_ns)}, {timing.speedup:.3f}x [{timing.low:.3f}, {timing.high:.3f}]"


def verdict(result: Result) -> str:
    return timed(result.timing) if result.timing else f"{result.verdict.replace('_', ' ')}: {result.message}"


def line(step: SearchStep, steps: Sequence[SearchStep]) -> str:
    origin = "" if step.parent is None else f"step {step.parent} with "
    is_best = step.result.speedup > max((each.result.speedup for each in steps[: step.number]), default=0)
    ending = verdict(step.result).splitlines()[0] + " *" * is_best
    return f"step {step.number}: {origin}{_change(step, steps)} ({step.why}): {ending}"


def lineage(outcome: Outcome) -> list[SearchStep]:
    found = [outcome.best]
    while (parent := found[0].parent) is not None and parent < found[0].number:
        found.insert(0, outcome.steps[parent])
    return found


def _headline(outcome: Outcome) -> Iterator[str]:
    best, timing = outcome.best, outcome.timing
    if timing:
        yield f"Step {best.number} is faster than the best start ({duration(timing.baseline_ns)}): {timed(timing)}."
    else:
        yield f"Nothing beat the best start, step {best.number}, by more than noise."
    edited = ", and edited source" * (best.candidate.source is not None)
    yield f"Choices: {settings(best.candidate.choices) or 'none'}{edited}."
    results = [step.result for step in outcome.steps]
    verdicts = Counter(result.verdict.replace("_", " ") for result in results)
    devices = ", ".join(sorted({result.device for result in results} - {""}))
    starts, profiling_s = sum(step.why == START for step in outcome.steps), sum(each.profiling_s for each in results)
    yield (
        f"{counted(starts, 'start')} and {counted(len(results) - starts, 'candidate')} on {devices}: "
        f"{', '.join(f'{count} {name}' for name, count in verdicts.most_common())}. Profiling took {profiling_s:.0f} s."
    )


def text(outcome: Outcome, winner: Winner, folder: Path) -> str:
    path = [f"  {line(step, outcome.steps).removesuffix(' *')}" for step in lineage(outcome)]
    files = f"{winner.text}\nThe evidence behind each step is in {folder / STEPS}."
    return "\n".join(
        [*_headline(outcome), "", "How it was found, timed against the first start:", *path, "", files, ""]
    )


def as_json(outcome: Outcome, winner: Winner) -> str:
    fields = {"format": FORMAT, "improved": bool(outcome.timing), "timing": outcome.timing}
    found = fields | {"choices": outcome.best.candidate.choices, "start": outcome.start, "lineage": lineage(outcome)}
    found |= {"evaluations": len(outcome.steps), **winner.fields}
    return msgspec.json.format(msgspec.json.encode(found)).decode() + "\n"


def _fenced(content: str, language: str = "") -> str:
    return f"~~~~{language}\n{content.rstrip()}\n~~~~"


def _told(evidence: Evidence) -> Iterator[str]:
    yield f"In {evidence.kernel}, by share of the working warps' cycles:"
    for window in sorted(evidence.windows, key=lambda each: -each.share):
        saving = "" if window.saving is None else f"; without it the kernel saves {window.saving:.1%}"
        yield f"- {window.region} {window.share:.1%}{saving}"
    yield "Symptoms:"
    yield from (f"- {rules.worded(symptom)}" for symptom in rules.symptoms(evidence))


def _story(outcome: Outcome, original: str) -> Iterator[str]:
    yield "# The steps to the best kernel"
    yield "\n".join(_headline(outcome))
    yield "Each step was timed against the first start. One without evidence used that of the most similar step."
    before = original
    for step in lineage(outcome):
        yield f"## Step {step.number}: {_change(step, outcome.steps)}"
        yield f"Why: {step.why}.\nResult: {verdict(step.result)}"
        if (source := step.candidate.source) is not None:
            edit = difflib.unified_diff(before.splitlines(), source.splitlines(), "before", "after", lineterm="")
            yield _fenced("\n".join(edit), "diff")
            before = source
        if step.result.digest:
            yield _fenced(step.result.digest)
        elif step.result.evidence:
            yield _fenced("\n".join(_told(step.result.evidence)))


def as_module(outcome: Outcome, task: Task, original: str, folder: Path) -> Winner:
    """`original` is the text of the file that defines the kernel."""
    candidate = outcome.best.candidate
    best = (
        f"{(candidate.source or original).rstrip()}\n\n\nCHOICES = {candidate.choices!r}\n\n\n"
        f"def best(*inputs, kernel={task.kernel.__name__}):\n    return kernel(*inputs, **CHOICES)\n"
    )
    return Winner({BEST: best.encode()}, f"The kernel is in {folder / BEST}.")


def write(outcome: Outcome, winner: Winner, folder: Path, original: str = "") -> None:
    texts = {STEPS: "\n\n".join(_story(outcome, original)) + "\n", RESULT: as_json(outcome, winner)}
    for name, content in ({name: text.encode() for name, text in texts.items()} | dict(winner.files)).items():
        save(folder / name, content)
