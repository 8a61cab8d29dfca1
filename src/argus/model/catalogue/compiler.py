"""Signals from the binary and its IR."""

from __future__ import annotations

from argus.model.catalogue.base import INSTRUCTIONS, Group, Signal

GROUPS = (
    Group(
        "compiler",
        "the cubin and its PTX",
        ("kernel", "role"),
        (
            Signal("sass.instructions", INSTRUCTIONS, "machine instructions in the binary"),
            Signal("sass.opcode.<MNEMONIC>", INSTRUCTIONS, "those with one mnemonic"),
            Signal("sass.line.<FILE:LINE>", INSTRUCTIONS, "those from one source line"),
            Signal("sass.access.<SPACE>.<BITS>", INSTRUCTIONS, "global or shared accesses of one width"),
            Signal("sass.live_registers", "registers", "the most that hold a value still needed, at any of them"),
            Signal("sass.spills", INSTRUCTIONS, "local-memory loads and stores: spills, and stack arrays"),
            Signal("sass.barriers", INSTRUCTIONS, "CTA and cluster barriers, and mbarrier operations"),
        ),
    ),
)
