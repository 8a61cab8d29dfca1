"""The analysis of timelines: what the host and the GPU did, by region."""

from argus.evidence.kind import Kind
from argus.model.signals import Group, Signal

# The name of the group, and of its collector.
TIMELINE = "timeline"
OPERATORS = "operators"

_GROUPS = (
    Group(
        TIMELINE,
        "CUPTI",
        ("kernel", "rank", "device", "stream", "thread", "launch"),
        (
            Signal("gpu.kernels", "kernels", "The region launched this many kernels."),
            Signal("gpu.kernel_time", "ns", "The durations of the region's kernels add up to this."),
            Signal("gpu.copies.<DIRECTION>", "copies", "The region issued this many copies."),
            Signal("gpu.copy_time.<DIRECTION>", "ns", "The durations of the region's copies add up to this."),
            Signal("gpu.copy_bytes.<DIRECTION>", "bytes", "The region's copies moved this many bytes."),
            Signal("gpu.memsets", "memsets", "The region issued this many memsets."),
            Signal("gpu.memset_time", "ns", "The durations of the region's memsets add up to this."),
            Signal("gpu.memset_bytes", "bytes", "The region's memsets set this many bytes."),
            Signal(
                "gpu.graphs", "replays", "An imported trace has this many CUDA graph replays without their kernels."
            ),
            Signal("gpu.graph_time", "ns", "The graph replays that lack their kernels took this long."),
            Signal(
                "gpu.busy_time", "ns", "The GPU ran the region's work for this long. Concurrent work shares the time."
            ),
            Signal("gpu.overlap_time", "ns", "For this much of the region's work, the GPU ran other work too."),
            Signal(
                "gpu.launch_latency", "ns", "Kernels took this long to start, after their launch or the work ahead."
            ),
            Signal("gpu.queue_time", "ns", "Launched kernels waited this long for the work ahead of them."),
            Signal(
                "gpu.latency_unknown",
                "kernels",
                "This many kernels have no known latency: they lack a call or a time, or lie near a pause.",
            ),
            Signal("gpu.idle_time", "ns", "The GPU ran nothing for this long, held up by the region."),
            Signal(
                "gpu.idle.<CAUSE>",
                "ns",
                "The GPU was idle this long for one cause: host, sync, memory, compile, launch, stream or another.",
            ),
            Signal("host.entries", "entries", "Host threads entered the region this many times."),
            Signal("host.time", "ns", "Host threads spent this long in the region, not counting those within it."),
            Signal(
                "host.calls.<KIND>",
                "calls",
                "The region made this many calls of a kind: launch, graph, copy, sync, collective or another.",
            ),
            Signal("host.call_time.<KIND>", "ns", "The region spent this long in calls of a kind."),
            Signal(
                "comm.collectives", "kernels", "This many kernels of NCCL or its like ran, sends and receives included."
            ),
            Signal("comm.time", "ns", "The durations of the communication kernels add up to this."),
            Signal("comm.exposed_time", "ns", "Communication ran for this long while no other kernel did."),
            Signal("comm.hidden_time", "ns", "Communication ran for this long beside another kernel."),
            Signal("comm.wait_time", "ns", "The rank spent this long in collectives before the last rank arrived."),
            Signal(
                "comm.late_time", "ns", "The rank reached collectives this much later than the other ranks' median."
            ),
            Signal(
                "critical.time",
                "ns",
                "The region has this much of the chain of work that decides when the process's GPU work ends.",
            ),
        ),
        "where it can be had",
    ),
    Group(
        OPERATORS,
        "CUPTI and Python's stack",
        ("rank",),
        (
            Signal("operator.kernels", "kernels", "In a steady step, the operator launches this many kernels."),
            Signal("operator.kernel_time", "ns", "In a steady step, the operator's kernels take this long."),
            Signal("operator.idle_time", "ns", "In a steady step, the GPU waits this long for the operator's work."),
        ),
        "where it can be had",
    ),
)

KIND = Kind(_GROUPS, {TIMELINE: f"{__name__}.collector:Timeline"}, level="program", has_own_views=True)
