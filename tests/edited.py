"""Copies of recorded captures with a known change written into them."""

import shutil
from dataclasses import replace

import compiled
import pyarrow as pa

from argus.capture import instructions
from argus.capture.manifest import build_file, visit_file
from argus.capture.store import Capture

ATTENTION = compiled.ROOT / "src/argus/cli/tour/capture"
CAPTURES = compiled.ROOT / "tests/recorded/captures"


class Edited:
    def __init__(self, folder, source=ATTENTION):
        self.folder = shutil.copytree(source, folder)
        self.capture = Capture.open(folder)
        self.manifest = self.capture.manifest

    def __fspath__(self):
        self.capture.commit()
        return str(self.folder)

    __str__ = __fspath__

    def _each(self, table, change):
        table.update({name: change(value) for name, value in table.items()})
        return self

    def runs(self, **fields):
        return self._each(self.manifest.runs, lambda run: replace(run, **fields))

    def visits(self, collector, change):
        def edit(run):
            return replace(run, visits=tuple(change(run, visit) for visit in run.visits))

        return self._each(self.manifest.runs, lambda run: edit(run) if run.collector == collector else run)

    def builds(self, **fields):
        return self._each(self.manifest.builds, lambda build: replace(build, **fields))

    def subjects(self, change):
        return self._each(self.manifest.subjects, change)

    def named(self, kernel):
        return self.builds(kernel=kernel).subjects(lambda subject: replace(subject, kernel=kernel))

    def without(self, collector):
        self.manifest.runs = {name: run for name, run in self.manifest.runs.items() if run.collector != collector}
        return self

    def duration(self, factor):
        def scaled(_, visit):
            return replace(visit, durations_ns=tuple(each * factor for each in visit.durations_ns))

        return self.visits("reference", scaled)

    def cycles(self, **factors):
        """Scales the windows of some regions, or with `every` of all, in the table and in each replay."""

        def scaled(run, visit):
            table = self.capture.read_table(name := visit_file(run.id, visit.launch))
            columns = {each: table[each].to_numpy().astype("i8") for each in table.column_names}
            totals = [list(replay) for replay in visit.totals]
            for number, region in enumerate(run.variant.columns):
                old = columns[f"cycles_{number}"]
                new = columns[f"cycles_{number}"] = (old * factors.get(region, factors.get("every", 1))).astype("i8")
                for replay in totals:
                    replay[number] = replay[number] * int(new.sum()) // max(int(old.sum()), 1)
            self.capture.write_table(name, pa.table(columns))
            return replace(visit, totals=tuple(map(tuple, totals)))

        return self.visits("probes", scaled)

    def listing(self, change):
        for build in self.manifest.builds:
            rows = [change(row) for row in self.capture.listing(build)]
            self.capture.write_table(build_file(build, instructions.FILE), instructions.to_table(rows))
        return self
