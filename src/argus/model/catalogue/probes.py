"""Signals from probes in the kernel."""

from __future__ import annotations

from argus.model.catalogue.base import Group, Signal

_PROBE_SCOPES = ("kernel", "rank", "device", "stream", "launch", "sm", "cta", "warp", "role", "occurrence", "tag")

GROUPS = (
    Group(
        "time",
        "spliced probes",
        _PROBE_SCOPES,
        (
            Signal("time.cycles", "cycles", "SM cycles in the region's windows, summed over warps and launches"),
            Signal("time.share", "fraction", "those cycles, over all the cycles that the warps lived"),
            Signal("time.warps", "warps", "warps that entered the region's windows"),
            Signal("time.mean", "cycles", "cycles of such a warp: the mean"),
            Signal("time.p5", "cycles", "the 5th percentile over those warps"),
            Signal("time.median", "cycles", "the median"),
            Signal("time.p95", "cycles", "the 95th percentile"),
            Signal("time.slowest_cta", "cycles", "the mean of such warps in the CTA where it is highest"),
            Signal("time.imbalance", "ratio", "that, over the mean of all"),
        ),
    ),
    Group(
        "trace",
        "probes that write a record at each change of region",
        _PROBE_SCOPES,
        (
            Signal("trace.entries", "entries", "times that a warp entered the region and ran code of its own"),
            Signal("trace.mean", "cycles", "cycles in the region's windows, of one such occurrence: the mean"),
            Signal("trace.p5", "cycles", "the 5th percentile over those occurrences"),
            Signal("trace.median", "cycles", "the median"),
            Signal("trace.p95", "cycles", "the 95th percentile"),
            Signal("trace.max", "cycles", "the longest"),
            Signal("trace.start", "ns", "the first entry, from the start of the launch's first warp"),
            Signal("trace.end", "ns", "the last exit, likewise"),
        ),
        "no",
    ),
    Group(
        "tasks",
        "a trace of a kernel that tags its tasks and their waits",
        ("kernel", "rank", "device", "stream", "launch", "tag"),
        (
            Signal("tasks.count", "tasks", "an operator's tasks in one launch"),
            Signal("tasks.time", "ns", "the time in which any of them was past its first wait, and not over"),
            Signal("tasks.bytes", "bytes", "the bytes that they declare"),
            Signal("tasks.bandwidth", "bytes/s", "those bytes over that time"),
            Signal("tasks.idle_sms", "SMs", "SMs with no task, or with waiting ones only: the mean over that time"),
            Signal("tasks.wait", "ns", "the time for which a CTA's tasks waited in the region: the mean over CTAs"),
            Signal("tasks.critical", "ns", "the region's part of the critical path"),
            Signal("tasks.critical_share", "fraction", "that, over the whole path"),
            Signal("tasks.handovers", "handovers", "how often the path passes from one SM to another"),
        ),
        "no",
    ),
    Group(
        "waits",
        "a trace with probes around each wait",
        _PROBE_SCOPES,
        (
            Signal("wait.cycles", "cycles", "cycles that warps waited in the region, summed as `time.cycles` is"),
            Signal("wait.issue_cycles", "cycles", "its other cycles: issuing, and queueing to issue"),
            Signal("wait.share", "fraction", "the waits, over all the region's cycles"),
            Signal("wait.kind.<KIND>", "fraction", "that by kind: scoreboard, wgmma, copy, mbarrier or barrier"),
            Signal("wait.for.<REGION>", "fraction", "that by the region whose work it is; `a|b` if either's"),
            Signal("wait.under_wgmma", "fraction", "that while the warp's own `wgmma` may still be running"),
            Signal("wait.blame", "fraction", "its issue cycles and the waits that it causes, over warps' lives"),
        ),
        "where it can be had",
    ),
    Group(
        "completion",
        "a variant that waits for the region's asynchronous work at once",
        _PROBE_SCOPES,
        (
            Signal("completion.batches", "batches", "batches of loads, copies or `wgmma` that warps issued"),
            Signal("completion.latency", "cycles", "from the start of a batch's issue to its finish: the mean"),
            Signal("completion.p5", "cycles", "the 5th percentile over those batches"),
            Signal("completion.median", "cycles", "the median"),
            Signal("completion.p95", "cycles", "the 95th percentile"),
            Signal("completion.outstanding", "cycles", "the part of the mean that follows the issue"),
            Signal("completion.exposed", "cycles", "what the kernel itself waits for a batch, on average"),
            Signal("completion.hidden", "fraction", "the part of `outstanding` that it doesn't wait for"),
        ),
        "no",
    ),
)
