"""Compiles the kernel for one shape, version and GPU. Needs nvcc, and no GPU."""

import hashlib
import math
import os
import shutil
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from argus.cli.include_dir import FOLDER as MARKERS

from .shapes import MOST_WIDTH, Refused, Shape
from .versions import Version

SOURCES = Path(__file__).with_name("kernel")
_SHARED_BYTES = 227 << 10
_SLOT_BYTES = 4 * MOST_WIDTH
# About two seconds.
_PATIENCE_CYCLES = 4 * 10**9


def constants(shape: Shape, version: Version, sms: int) -> dict[str, object]:
    """Every CTA needs a pair of rows of every matrix, and each head a CTA."""
    heights = shape.hidden, 2 * shape.inner, (shape.heads + 2 * shape.kv_heads) * shape.head_dim
    ctas = min(sms * version.ctas_per_sm, min(*heights, shape.vocabulary) // 2)
    warps, most_pairs = version.threads // 32, math.ceil(max(*heights, shape.vocabulary) / 2 / ctas)
    scratch_bytes = max(8 * most_pairs * warps, 4 * warps * (shape.head_dim + 2), 8 * version.threads) + 512
    slots = (_SHARED_BYTES - scratch_bytes) // _SLOT_BYTES
    if shape.heads > ctas or max(heights) > 2 * ctas * version.threads or slots < 2:
        raise Refused(f"the kernel can't spread this model over {ctas} CTAs of {version.threads} threads.")
    return {
        **{name.upper(): value for name, value in vars(shape).items()},
        "EPSILON": f"{shape.epsilon:e}f",
        "SCORE_SCALE": f"{math.log2(math.e) / math.sqrt(shape.head_dim):.9e}f",
        **{name.upper(): int(value) for name, value in vars(version).items() if name != "prefetch"},
        "SPLITS": min(version.splits, ctas // shape.heads),
        "IN_FLIGHT": min(version.in_flight, slots),
        "SLOTS": slots * version.prefetch,
        "SLOT_BYTES": _SLOT_BYTES,
        "CTAS": ctas,
        "PATIENCE_CYCLES": _PATIENCE_CYCLES,
    }


def nvcc(*, tags: bool = False) -> list[str]:
    if not shutil.which("nvcc"):
        raise Refused("the kernel is compiled for each model, and nvcc is not on PATH.")
    flags = "-std=c++17 -O3 -lineinfo -arch=sm_90 -shared -Xcompiler -fPIC"
    return ["nvcc", *flags.split(), f"-I{SOURCES}", *["-DARGUS_TAGS"] * tags]


def build(compiler: Sequence[str], defined: dict[str, object]) -> Path:
    """A shared library, which is kept for the next time."""
    command = [*compiler, f"-I{MARKERS}", *(f"-D{name}={value}" for name, value in defined.items())]
    headers = (path for flag in command if flag.startswith("-I") for path in sorted(Path(flag[2:]).glob("*.cu*")))
    # Argus trusts a source only while it has the date that it was compiled with.
    key = repr((command, [(path, path.stat().st_mtime_ns, path.read_bytes()) for path in headers]))
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "argus", "megakernel")
    library = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = library.with_suffix(f".{threading.get_native_id()}")
        done = subprocess.run([*command, SOURCES / "decode.cu", "-o", unfinished], capture_output=True, text=True)
        if done.returncode:
            raise Refused(f"{command[0]} failed:\n{done.stderr}")
        unfinished.replace(library)
    return library
