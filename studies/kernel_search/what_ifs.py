"""Measures what each region is worth in the table's candidates that may become parents. Run it again to go on.

Those are the three best starts, and all that beat them. The savings are shares, so any GPU that the study runs on does.
"""

import functools
from collections import defaultdict
from dataclasses import replace
from statistics import median

import torch

from argus.model.launches import Shape
from argus.model.regions import UNMARKED
from argus.runtime.preparing import PreparedBuild
from argus.runtime.worker.replay import turns
from argus.tuning.search.history import PARENTS
from argus.tuning.space import Choices
from argus.variants.what_if import targets
from argus.variants.what_if.slow_paths import facts_without_slow_paths
from argus.variants.what_if.variant import control, what_if

from . import binaries, table
from .bench import Bench, launched
from .binaries import Built, Images
from .configurations import BY_NAME, choices_at, point_of, task_of
from .kernels import stream_k
from .kernels.launches import SMS
from .record import Jobs, Recording, missing, parser_of
from .table import Entry, Table

_ROUNDS = 5
_CONTROL = ()


def _deletions(prepared: PreparedBuild, _shape: Shape, _address: int) -> Images:
    kernel, facts = prepared.kernel, facts_without_slow_paths(prepared.kernel)
    code = targets.Code(kernel.instructions, prepared.ownership.owners, kernel.label)
    images: Images = {_CONTROL: control(facts)}
    for name in (name for name in prepared.windows.names if name != UNMARKED):
        if (target := targets.find(name, code)) and (image := what_if(facts, name, target).image):
            images[name,] = image
    return images


class WhatIfBench(Bench):
    """As a profile does, it times each variant with the caches that the variant itself has left."""

    build = staticmethod(functools.partial(binaries.build, variants=_deletions))

    def __init__(self, recorded: Table) -> None:
        super().__init__()
        self._recorded = recorded

    def measure(self, built: Built, name: str, choices: Choices) -> Entry:
        (call, *_), out = launched(name, choices)
        entry, probed = self._recorded[name][point_of(name, choices)], built.probed
        if probed and built.binary not in self._functions:
            self._functions[built.binary] = self._loaded(probed, call)
        if not (probed and entry.evidence and self._functions[built.binary]):
            return Entry(name, entry.point, "ok")
        functions, times_ns = dict(zip(probed.images, self._functions[built.binary], strict=True)), defaultdict(list)

        def time_ns(regions: tuple[str, ...]) -> float:
            duration_ns = self._device.time_ns(lambda: call.replay(functions[regions]), self._stream) - self._event_ns
            stream_k.flags(SMS, out.device).zero_()  # a variant may leave them raised
            return duration_ns

        for _, regions, duration_ns in turns(list(functions), _ROUNDS, time_ns):
            times_ns[regions].append(duration_ns)
        torch.cuda.synchronize()
        control_ns = median(times_ns.pop(_CONTROL))
        savings = {region: round(1 - median(own) / control_ns, 4) for (region,), own in times_ns.items()}
        windows = probed.code.with_savings(entry.evidence.windows, savings)
        return Entry(name, entry.point, "ok", evidence=replace(entry.evidence, windows=windows))


def jobs_of(recorded: Table, done: Table) -> Jobs:
    jobs: Jobs = {}
    for name, entries in recorded.items():
        task = task_of(BY_NAME[name], is_wide=True)
        starts = (entries[point_of(name, each)] for each in task.starts)
        best = sorted((each for each in starts if each.verdict == "ok"), key=lambda each: each.duration_ns)[:PARENTS]
        for entry in entries.values():
            if entry.evidence and (entry.duration_ns <= best[0].duration_ns or entry in best):
                choices = choices_at(task.parameters, entry.point)
                jobs.setdefault(binaries.launches_of(name, choices)[0].binary, []).append((name, choices))
    return missing(jobs, done)


def main() -> None:
    arguments, recorded = parser_of(__doc__).parse_args(), table.recorded("studied") | table.recorded("practice")
    if not (jobs := jobs_of(recorded, done := table.what_ifs())):
        print("Every candidate that may become a parent has its savings.")
        return
    print(f"{sum(map(len, jobs.values()))} candidates in {len(jobs)} binaries", flush=True)
    recording = Recording(arguments.scratch / "what-ifs", jobs, functools.partial(WhatIfBench, recorded))
    recording.run(arguments.processes, arguments.seconds)
    if left := recording.left():
        raise SystemExit(f"{len(left)} binaries are left. Run it again.")
    earlier = [entry for own in done.values() for entry in own.values()]
    entries = [entry for own in table.indexed(earlier + recording.entries()).values() for entry in own.values()]
    print(f"{sum(bool(each.evidence) for each in entries)} of {len(entries)} have savings")
    table.save(table.what_ifs_path(), entries)


if __name__ == "__main__":
    main()
