"""Assembles PTX."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from argus.model.errors import ArgusError

LIMIT_S = 300
# ptxas reports serialised `wgmma` and an ignored `setmaxnreg` as information, with a number.
_WARNING = re.compile(
    r"^ptxas (?:.*?warning\s*:|info\s*:\s*(?=\(C\d+\)|Potential))\s*(?:\(C\d+\)\s*)?(.*)", re.MULTILINE
)
_PLACE = re.compile(r" (?:in around|around|at|in) line \d+")


@dataclass(frozen=True)
class Assembled:
    """`warnings` are without their line numbers, so that those of two programs can be compared."""

    image: bytes
    warnings: tuple[str, ...]


def assemble(ptx: str, assembler: Sequence[str]) -> Assembled:
    """`assembler` is ptxas and its flags. It runs in an empty folder, so that no path gets into its output."""
    with tempfile.TemporaryDirectory(prefix="argus-") as folder:
        Path(folder, "kernel.ptx").write_text(ptx, encoding="utf-8")
        command = [*assembler, "kernel.ptx", "-o", "kernel.cubin"]
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=LIMIT_S)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ArgusError(f"{assembler[0]} could not be run: {error}") from error
        log = (done.stdout + done.stderr).decode(errors="replace")
        if done.returncode:
            errors = [" ".join(line.split()) for line in log.splitlines() if re.search("error|fatal", line)]
            raise ArgusError(f"ptxas failed: {errors[0] if errors else f'exit status {done.returncode}'}")
        warnings = dict.fromkeys(_PLACE.sub("", warning).strip() for warning in _WARNING.findall(log))
        return Assembled(Path(folder, "kernel.cubin").read_bytes(), tuple(warnings))
