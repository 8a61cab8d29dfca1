"""Reads the traces of torch.profiler, which its library Kineto writes."""

from __future__ import annotations

import functools
import re
import zlib
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from argus.importers import chrome
from argus.importers.calls import plain
from argus.importers.files import File
from argus.importers.nesting import ANNOTATION, LEAF, OPERATOR, region_name
from argus.importers.recording import COPY, KERNEL, MEMSET, UNKNOWN, Process, Recording, Rows
from argus.model.errors import InputError
from argus.model.findings import Finding
from argus.model.timeline import Timeline
from argus.toolchain.demangle import label

# Releases before torch 1.12 have the capitalised names, and no category for annotations.
_ACTIVITIES = {"kernel": KERNEL, "gpu_memcpy": COPY, "gpu_memset": MEMSET}
_ACTIVITIES |= {"Kernel": KERNEL, "Memcpy": COPY, "Memset": MEMSET}
_CALLS = ("cuda_runtime", "cuda_driver", "Runtime")
_OPERATORS = ("cpu_op", "Operator", "operator")
_ANNOTATIONS = ("user_annotation", "nvtx")
_UNREAD_ON_STREAMS = ("cuda_sync", "cuda_event", "gpu_user_annotation", "cuda_profiler_range", "overhead")
_BACKWARD = re.compile(r"autograd::engine::evaluate_function: (.*)|(\w+Backward\d*|torch::autograd::\w+)$")
_TORCHS_OWN = re.compile(
    r"ProfilerStep|Optimizer\.|enumerate\(DataLoader|(Distributed)?DataParallel\.|(nccl|gloo):|FSDP::|FullySharded"
    r"|Torch-Compiled Region|CompiledF|## Call CompiledFxGraph|.*\(dynamo_timed\)"
)
_VERSIONS = {"cupti_version": "cupti", "cuda_runtime_version": "cuda_runtime", "cuda_driver_version": "cuda_driver"}
_YEAR_2001_NS, _YEAR_2100_NS = 10**18, 41 * 10**17
_MOST_RANKS = 1 << 31


class _Arguments(msgspec.Struct, gc=False):
    correlation: int | str | None = None
    device: Any = None
    stream: Any = None
    bytes: int | float | str | None = None
    name: Any = None


class _Event(msgspec.Struct, gc=False):
    ph: str
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Decimal | None = None
    dur: Decimal | None = None
    args: _Arguments | None = None


def is_trace(head: bytes) -> bool:
    return re.search(rb'"(traceEvents|ph)"\s*:|^\s*\{\s*"schemaVersion".*"deviceProperties"', head, re.S) is not None


@functools.lru_cache(maxsize=1 << 12)
def _number(lane: float | str | None) -> int:
    """Old releases write a thread as "25738", and a stream as "stream 7"."""
    if lane is None:
        raise ValueError("no thread or stream")
    if not isinstance(lane, str):
        return (int(lane) + 2**63) % 2**64 - 2**63
    match = re.fullmatch(r"\D*(\d{1,18})\D*", lane)
    return int(match[1]) if match else zlib.crc32(lane.encode())


class _Reader:
    def __init__(self) -> None:
        self.recording = Recording()
        self.operators = Rows("start", "end", "thread", "name", "role")
        self.pid: int | str | None = None
        self.devices: set[int] = set()
        self.is_annotated = False
        # Each thread's earliest operator or annotation: its start, its end negated, and whether it is not backward.
        self.earliest: dict[int, tuple[int, int, bool]] = {}
        self.handlers: dict[str | None, Callable[[_Event, str, int, int], None]] = {
            **dict.fromkeys(_ACTIVITIES, self._activity),
            **dict.fromkeys(_CALLS, self._call),
            **dict.fromkeys(_OPERATORS, self._operator),
            **dict.fromkeys(_ANNOTATIONS, self._annotation),
        }
        self._operator_named = functools.cache(self._name_operator)
        self._call_named = functools.cache(lambda name: self.recording.call_names[plain(name)])

    def read(self, trace: chrome.Trace[_Event]) -> None:
        handlers, nanoseconds = self.handlers, chrome.nanoseconds
        for batch in trace.batches():
            for event in self._needed(batch) if self.is_annotated else batch:
                if handler := handlers.get(event.cat):
                    try:
                        if event.ph == "X" and event.name is not None:
                            start = nanoseconds(event.ts)
                            handler(event, event.name, start, start + nanoseconds(event.dur))
                        elif event.dur is not None or event.ph not in "iIstf":
                            trace.reject()
                    except (ValueError, TypeError, OverflowError):
                        trace.reject()
                elif event.args and not self._passes(event, event.args):
                    trace.reject()

    def _needed(self, batch: list[_Event]) -> list[_Event]:
        """Most events are operators. Beside annotations, only a thread's earliest matters."""
        begun = {thread: Decimal(start) / 1000 for thread, (start, _, _) in self.earliest.items()}
        try:
            return [e for e in batch if e.cat != "cpu_op" or e.tid not in begun or e.ts <= begun[e.tid]]  # type: ignore[operator]
        except (TypeError, ArithmeticError):
            return batch

    def _passes(self, event: _Event, arguments: _Arguments) -> bool:
        """Whether an event of another category is harmless: work on a stream that isn't understood is a loss."""
        if event.name == "thread_name" and "pt_autograd" in str(arguments.name) and event.tid is not None:
            self.recording.workers.add(_number(event.tid))
        is_work = event.dur is not None and arguments.stream is not None and arguments.correlation is not None
        return not is_work or event.cat in _UNREAD_ON_STREAMS

    def _activity(self, event: _Event, name: str, start: int, end: int) -> None:
        kind, arguments = _ACTIVITIES[event.cat or ""], event.args or _Arguments()
        if arguments.stream is None and arguments.correlation is None:
            raise ValueError("not CUPTI's record")
        if kind == KERNEL:
            name = label(name) or "(unnamed)"
        else:
            name = "memset" if kind == MEMSET else name.removeprefix("Memcpy ").partition(" ")[0]
        device = _number(event.pid if arguments.device is None else arguments.device)
        stream = _number(event.tid if arguments.stream is None else arguments.stream)
        number = self.recording.activity_names[name]
        correlation, size = int(arguments.correlation or 0), int(arguments.bytes or 0)
        self.recording.activities.add(start, end, device, stream, kind, number, correlation, size, UNKNOWN)
        self.devices.add(device)

    def _call(self, event: _Event, name: str, start: int, end: int) -> None:
        correlation = int(event.args.correlation or 0) if event.args else 0
        self.recording.calls.add(start, end, _number(event.tid), self._call_named(name), correlation, False)
        self.pid = event.pid

    def _name_operator(self, name: str) -> tuple[int, int, bool]:
        if backward := _BACKWARD.match(name):
            name = backward[1] or backward[2]
        role = LEAF if backward or "::" in name else ANNOTATION if name.startswith("ProfilerStep#") else OPERATOR
        return self.recording.region_names[region_name(name)], role, not backward

    def _operator(self, event: _Event, name: str, start: int, end: int) -> None:
        thread, (number, role, is_forward) = _number(event.tid), self._operator_named(name)
        self.operators.add(start, end, thread, number, role)
        self._saw(thread, start, end, is_forward)
        self.pid = self.pid or event.pid

    def _annotation(self, event: _Event, name: str, start: int, end: int) -> None:
        thread = _number(event.tid)
        if name.startswith("gloo:"):  # it runs on a thread of Gloo's, for the one that asked
            self.recording.calls.add(start, end, thread, self._call_named(name), 0, False)
            self.recording.workers.add(thread)
            return
        self.recording.ranges.add(start, end, thread, self.recording.region_names[region_name(name)], ANNOTATION)
        self._saw(thread, start, end, True)
        self.is_annotated = self.is_annotated or not _TORCHS_OWN.match(name)

    def _saw(self, thread: int, start: int, end: int, is_forward: bool) -> None:
        if thread not in self.earliest or start <= self.earliest[thread][0]:
            self.earliest[thread] = min((start, -end, is_forward), self.earliest.get(thread, (start, 0, True)))


def read(file: File, findings: list[Finding]) -> list[Process]:
    trace, reader = chrome.Trace(file, _Event), _Reader()
    reader.read(trace)
    recording = reader.recording
    if not (reader.earliest or recording.calls or recording.activities):
        raise InputError(
            f"{file} has no event of torch.profiler or Proton{''.join(f': {each}' for each in file.damage[:1])}. "
            "Give a whole file that `export_chrome_trace` wrote."
        )
    if trace.documents > 1:
        raise InputError(f"{file} holds {trace.documents} traces, one after the other. Give each as a file of its own.")
    if trace.not_numbers:
        message = f"{file}: {trace.not_numbers:,} of its events hold NaN or infinity, which is read as absent."
        findings.append(Finding("not_a_number", "warning", message))
    if not reader.is_annotated and reader.operators and recording.activities:
        recording.ranges.extend(reader.operators)
        message = f"{file} has no `record_function` of your own, so torch's outermost operators are regions."
        findings.append(Finding("operators", "note", message))
    reader.operators.take()
    recording.workers |= {thread for thread, (_, _, is_forward) in reader.earliest.items() if not is_forward}

    about = trace.header("distributedInfo")
    ranks = [_whole(about.get(key), _MOST_RANKS) for key in ("rank", "world_size")] if isinstance(about, dict) else []
    base_ns, host = _whole(trace.header("baseTimeNanoseconds"), _YEAR_2100_NS), trace.header("host_name")
    first_ns = min((start for start, _, _ in reader.earliest.values()), default=0)
    if base_ns is None or first_ns > _YEAR_2001_NS:
        base_ns = 0
    timeline = Timeline(
        "",
        "kineto",
        pid=_number(reader.pid or 0),
        gpu=_gpu(trace, reader.devices),
        tools={tool: str(version) for key, tool in _VERSIONS.items() if (version := trace.header(key))},
        clock=f"wall clock of {host}" if host and base_ns + first_ns > _YEAR_2001_NS else "",
    )
    return [Process(timeline, recording.tables(base_ns), *ranks)]


def _whole(value: object, limit: int) -> int | None:
    try:
        number = msgspec.convert(value, int, strict=False)
    except msgspec.ValidationError:
        return None
    return number if 0 <= number < limit else None


def _gpu(trace: chrome.Trace[_Event], used: set[int]) -> str | None:
    devices = trace.header("deviceProperties")
    listed = [device for device in devices if isinstance(device, dict)] if isinstance(devices, list) else []
    return ", ".join(sorted({str(device.get("name")) for device in listed if device.get("id") in tuple(used)})) or None
