"""Reads Proton's `.hatchet` files: a tree of scopes and kernels, with totals and no times."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from argus.importers.files import File
from argus.importers.nesting import region_name
from argus.model.errors import InputError
from argus.model.findings import Finding
from argus.model.regions import AMBIGUOUS
from argus.model.summaries import Place, Summary
from argus.toolchain.demangle import label

_NODE = re.compile(r'\{\s*"(?:children|frame|metrics)"\s*:')
# A Python frame, or a sampled line: /path/file.py:40@function
_FRAME = re.compile(r"(?:.*/)?([^/]*:\d+)@(.*)")
# Half a pair is no character, and can't be stored.
_SURROGATES = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_DECODER = json.JSONDecoder(strict=False)
# Without their underscores and capitals, which differ between releases.
_KERNEL_METRICS = {"count": "gpu.kernels", "time (ns)": "gpu.kernel_time"}
_DERIVED = ("deviceid", "devicetype", "normalizedcycles", "numsamples", "numstalledsamples")
_CYCLES = "cycles"
_STALLED = "stalled_"


def is_tree(head: bytes) -> bool:
    return b'"metrics"' in head and re.search(rb'"frame"\s*:\s*\{\s*"(name|type)"', head) is not None


def frame_name(text: str) -> str:
    return region_name(f"{match[1]}@{match[2]}" if (match := _FRAME.fullmatch(text)) else text)


def _key(metric: str) -> str:
    return metric.lower().replace("_", "")


def _whole_subtrees(file: File, text: str) -> Iterator[Any]:
    """A node's name follows its children, so a damaged node leaves them without their path."""
    at = 0
    while match := _NODE.search(text, at):
        try:
            node, at = _DECODER.raw_decode(text, match.start())
        except (ValueError, RecursionError) as error:
            if isinstance(error, RecursionError):
                file.too_deep()
            at = match.end()
        else:
            yield node


class _Walk:
    def __init__(self, file: File) -> None:
        self._file = file
        self.totals = Counter[tuple[Place, str]]()
        self.unread: set[str] = set()
        self.outlasted: set[str] = set()

    def _parts(self, node: Any) -> tuple[str, dict[str, Any], list[Any]]:
        match node:
            case {"frame": {"name": str(name)}, "metrics": dict(metrics), "children": list(children)}:
                return name, metrics, children
            case {"frame": {"name": str(name)}, "metrics": dict(metrics)} if len(node) == 2:
                return name, metrics, []
        self._file.damaged("some of its nodes can't be read")
        below = node.get("children") if isinstance(node, dict) else None
        return AMBIGUOUS, {}, below if isinstance(below, list) else []

    def _numbers(self, metrics: dict[str, Any]) -> dict[str, int]:
        """Those that Proton itself counted. The others are the user's, such as `flops`."""
        numbers = {}
        for metric, value in metrics.items():
            if (key := _key(metric)) in (*_KERNEL_METRICS, _CYCLES) or metric.startswith(_STALLED):
                if isinstance(value, int | float) and 0 <= value < 2**56:
                    numbers[metric.lower() if metric.startswith(_STALLED) else key] = round(value)
                else:
                    self._file.damaged("some of its totals are no numbers")
            elif key not in _DERIVED:
                self.unread.add(metric)
        return numbers

    def _has_cycles(self, node: Any) -> bool:
        return _CYCLES in self._parts(node)[1]

    def host(self, node: Any, above: str) -> None:
        name, metrics, children = self._parts(node)
        numbers = self._numbers(metrics)
        if _CYCLES in numbers:
            self._scope(node, Place(above, "(unknown)"))
        elif numbers.get("time (ns)") or any(map(self._has_cycles, children)):
            place = Place(above, label(name) or "(unnamed)", device=_device(metrics))
            if numbers.get("time (ns)") and "count" not in numbers:
                self._file.damaged("some of its kernels have no count")
            self.totals.update(
                {(place, _KERNEL_METRICS[key]): numbers[key] for key in _KERNEL_METRICS if key in numbers}
            )
            self._samples(place, numbers)
            for child in children:
                line, its_metrics, _ = self._parts(child)
                if self._samples(place, self._numbers(its_metrics), line):
                    continue
                if self._has_cycles(child):
                    self._scope(child, place)
                else:
                    self.host(child, place.path)
        else:
            if "deviceid" in map(_key, metrics) and "time (ns)" not in numbers:
                self._file.damaged("some of its kernels have no time")
            own = "" if name == "ROOT" and above in ("", AMBIGUOUS) else name if name == AMBIGUOUS else frame_name(name)
            for child in children:
                self.host(child, "/".join(filter(None, (above, own))))

    def _samples(self, place: Place, numbers: dict[str, int], line: str = "") -> bool:
        """`num_samples` counts a sample twice if no warp issued in its cycle, so the reasons are summed instead."""
        reasons = {key.removeprefix(_STALLED): count for key, count in numbers.items() if key.startswith(_STALLED)}
        for reason, count in reasons.items():
            names = ["pc.samples", f"pc.stall.{reason.replace('no_instruction', 'no_instructions')}"]
            names += [f"pc.line.{match[1]}"] if (match := _FRAME.fullmatch(line)) else []
            self.totals.update({(place, name): count for name in names if count})
        return bool(reasons)

    def _scope(self, node: Any, above: Place) -> int:
        """Proton's cycles include those of the scopes within. Returns them."""
        name, metrics, children = self._parts(node)
        place = replace(above, inner=f"{above.inner}/{region_name(name)}".lstrip("/"), device=_device(metrics))
        cycles, within = self._numbers(metrics).get(_CYCLES, 0), sum(self._scope(child, place) for child in children)
        if within > cycles:
            self.outlasted.add(place.path)
        else:
            self.totals[place, "time.cycles"] += cycles - within
        return max(cycles, within)


def _device(metrics: dict[str, Any]) -> int | None:
    found = next((str(value) for metric, value in metrics.items() if _key(metric) == "deviceid"), "")
    return int(found) if re.fullmatch(r"[0-9]{1,9}", found) else None


def _gpu(devices: Any) -> str | None:
    match devices:
        case [{"CUDA": dict(listed)}]:
            known = (device for device in listed.values() if isinstance(device, dict))
            return ", ".join(sorted({f"sm_{d.get('arch')} with {d.get('num_sms')} SMs" for d in known})) or None
    return None


def read(file: File, findings: list[Finding]) -> tuple[Summary, Counter[tuple[Place, str]]]:
    data = b"".join(file.text())
    if (text := data.decode(errors="replace")).encode() != data:
        file.damaged("it has bytes that are not UTF-8, so names may be off")
    text = _SURROGATES.sub(lambda match: match[1] or "?", text)
    walk, devices = _Walk(file), []
    try:
        root, *devices = _DECODER.decode(text)
        trees = [(root, "")]
    except (ValueError, TypeError, RecursionError):
        trees = [
            (node, "" if '"ROOT"' in json.dumps(node.get("frame")) else AMBIGUOUS)
            for node in _whole_subtrees(file, text)
        ]
        file.damaged(f"its tree is broken or cut short, and branches that lost their path are under {AMBIGUOUS}")
    try:
        for tree, above in trees:
            walk.host(tree, above)
    except RecursionError:
        file.damaged("its tree is too deep")
    if not walk.totals:
        why = f"{file.damage[0]}. Copy it again" if file.damage else "no kernel ran between `start` and `finalize`"
        raise InputError(f"{file} is a tree of Proton's with no kernel that can be read: {why}.")
    if walk.unread:
        message = f"{file}: its metrics {', '.join(sorted(walk.unread))} aren't imported. `proton-viewer` shows them."
        findings.append(Finding("metrics_unread", "note", message))
    if walk.outlasted:
        message = (
            f"{file}: {', '.join(sorted(walk.outlasted))} has fewer cycles than the scopes within it, so its own are "
            "left out. Proton's buffer may have overflowed: raise its `buffer_size`."
        )
        findings.append(Finding("scope_outlasted", "missing", message))
    signals = tuple(sorted({signal for _, signal in walk.totals}))
    return Summary("", "proton", str(file), signals, "time.cycles" in signals, _gpu(devices)), walk.totals
