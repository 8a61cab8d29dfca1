"""Runs OpenEvolve on the kernel's file, and evaluates its edits as any other candidate."""

from __future__ import annotations

import contextlib
import json
import re
import socketserver
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from argus.evidence.whatif import WHAT_IF
from argus.model import redaction
from argus.model.errors import ArgusError
from argus.runtime import sockets
from argus.runtime.supervisor import supervised
from argus.tuning.search import summary
from argus.tuning.search.evaluation.local import Pool
from argus.tuning.search.history import fastest
from argus.tuning.search.journal import Journal
from argus.tuning.search.llm import checkpoints, openevolve_scorer
from argus.tuning.search.llm.settings import Model, settings
from argus.tuning.search.loop import profiled
from argus.tuning.search.results import Result, SearchStep
from argus.tuning.search.task import Task

EDIT = "the model's edit"
_POLL_S = 0.2
_ASKED, _MOST_ASKED = re.compile(r"^[ \t]*# what-if: (\S+)", re.MULTILINE), 8


def _scored(result: Result) -> dict[str, object]:
    metrics = {"combined_score": result.speedup}
    artifacts = {"result": summary.verdict(result)} | ({"digest": result.digest} if result.digest else {})
    return {"metrics": metrics, "artifacts": artifacts}


class Evolution:
    """Edits keep the choices that were the best when the first edit was made."""

    def __init__(
        self, task: Task, source: str, pool: Pool, journal: Journal, show: Callable[[SearchStep], None]
    ) -> None:
        self._task, self._source, self._pool, self._journal, self._show = task, source, pool, journal, show
        self._folder = journal.folder.resolve() / "openevolve"
        edit = next((step for step in journal.steps if step.why == EDIT), None)
        self._root = journal.steps[edit.parent or 0] if edit else fastest(journal.steps)[0]
        self._error: ArgusError | None = None

    def _evaluate(self, source: str, signals: tuple[str, ...]) -> Result:
        known = [step for step in self._journal.steps if step.candidate.source == source]
        if source == self._source or known:
            return known[0].result if known else self._root.result
        what_ifs = tuple(_ASKED.findall(source)[:_MOST_ASKED])
        candidate = replace(
            self._root.candidate, source=source, signals=signals, profile_from=0, what_ifs=what_ifs, wants_digest=True
        )
        step = self._journal.add(candidate, self._pool.evaluate(candidate), self._root.number, EDIT)
        self._show(step)
        checkpoints.prune(self._folder)
        return step.result

    @contextlib.contextmanager
    def _serving(self, signals: tuple[str, ...]) -> Iterator[str]:
        evolution = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                try:
                    result = evolution._evaluate(self.rfile.read().decode(), signals)
                    self.wfile.write(json.dumps(_scored(result)).encode())
                except ArgusError as error:
                    evolution._error = error
                except ConnectionError:  # OpenEvolve was stopped
                    pass

        with tempfile.TemporaryDirectory(prefix="argus-") as scratch, sockets.address(Path(scratch, "socket")) as path:
            server = socketserver.ThreadingUnixStreamServer(address := str(path), Handler)
            server.daemon_threads = True
            threading.Thread(target=server.serve_forever, args=[_POLL_S], daemon=True).start()
            try:
                yield address
            finally:
                server.shutdown()
                server.server_close()

    def _command(self, config: str) -> list[str]:
        self._folder.mkdir(exist_ok=True)
        (program := self._folder / "initial.py").write_bytes(self._source.encode())
        words = [program, openevolve_scorer.__file__, "-c", config, "-o", self._folder]
        # In a process of its own, since it takes over the logging and the signals.
        return [sys.executable, "-P", "-m", "openevolve.cli", *map(str, words)]

    def _blank_logs(self, secrets: set[str]) -> None:
        for file in self._folder.rglob("*.log") if secrets else ():
            with file.open("r+b") as log:
                text = redaction.blanked(log.read(), secrets)
                log.seek(0)
                log.write(text)

    def run(self, model: Model, signals: tuple[str, ...], seed: int) -> None:
        last = next(reversed(checkpoints.whole(self._folder)), None)
        if (left := model.edits - (last.edits if last else 0)) <= 0:
            return
        if (signals := signals and (*signals, WHAT_IF)) and not self._root.candidate.wants_digest:
            self._root = profiled(self._root, self._pool, signals, wants_digest=True)
            self._journal.amend(self._root)
        own = settings(model, self._task, self._root.candidate.choices, self._source, self._pool.slots, seed)
        log_file = self._folder / "output.log"
        with contextlib.ExitStack() as stack:
            # The settings may hold a key, and the endpoint's address a password, so they stay out of the folder.
            config = stack.enter_context(tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="argus-"))
            print(json.dumps(own, ensure_ascii=False, default=str), file=config, flush=True)
            stack.callback(self._blank_logs, redaction.secrets_in([json.dumps(own["llm"], default=str)]))
            command = [*self._command(config.name), "-i", str(left)]
            command += ["--checkpoint", str(last.folder)] if last else []
            address, log = stack.enter_context(self._serving(signals)), stack.enter_context(log_file.open("ab"))
            variables = {openevolve_scorer.SOCKET_VARIABLE: address, "ENABLE_ARTIFACTS": "true"}
            process = stack.enter_context(
                supervised(command, variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            )
            while process.returncode is None and not self._error:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_S)
        if self._error:
            raise self._error
        if process.returncode:
            lines = log_file.read_text(errors="replace").strip().splitlines()
            reason = next((line for line in reversed(lines) if line.startswith("Error: ")), "".join(lines[-1:]))
            raise ArgusError(f"OpenEvolve failed: {reason.removeprefix('Error: ')}\nIts output is in {log_file}.")

    def with_parents(self, steps: list[SearchStep]) -> list[SearchStep]:
        """Only OpenEvolve knows which edit each one was made from."""
        last = next(reversed(checkpoints.whole(self._folder)), None)
        parents = last.parents() if last else {}
        numbers = {step.candidate.source: step.number for step in steps if step.why == EDIT}
        found = ((step, numbers.get(parents.get(step.candidate.source or ""))) for step in steps)
        return [step if parent is None else replace(step, parent=parent) for step, parent in found]
