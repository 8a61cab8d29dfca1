"""Signals from the timeline of a whole program."""

from __future__ import annotations

from argus.model.catalogue.base import Group, Signal

GROUPS = (
    Group(
        "timeline",
        "CUPTI",
        ("kernel", "rank", "device", "stream", "thread", "launch"),
        (
            Signal("gpu.kernels", "kernels", "kernels that the region launched"),
            Signal("gpu.kernel_time", "ns", "their durations, summed"),
        ),
        "where it can be had",
    ),
)
