"""Cubins, disassembly, control flow, and the region that owns each instruction."""
