"""Finding CUPTI, and building the library that Argus injects."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from argus.model.errors import ArgusError
from argus.toolchain.tools import TOOL_LIMIT_S, package_folders

_MAJORS = (13, 12)
_FLAGS = ("-O2", "-std=gnu11", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wl,-z,nodelete")


def _folders() -> Iterator[Path]:
    for folder in package_folders("nvidia"):
        yield from sorted(folder.glob("*/lib"))
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    yield from (home / "extras/CUPTI/lib64", home / "lib64")
    for folder in package_folders("triton"):
        yield from sorted(folder.glob("backends/nvidia/lib/cupti*"))


def library(driver_major: int) -> Path:
    """The newest that the driver can serve: an older one doesn't know the newer calls. Triton ships one."""
    names = [f"libcupti.so.{major}" for major in _MAJORS if major <= driver_major]
    if found := next((folder / name for name in names for folder in _folders() if (folder / name).is_file()), None):
        return found
    raise ArgusError(f"found no CUPTI for a CUDA {driver_major} driver. Run `pip install nvidia-cuda-cupti`.")


def headers() -> Path:
    for folder in package_folders("triton"):
        if (folder / "backends/nvidia/include/cupti.h").is_file():
            return folder / "backends/nvidia/include"
    raise ArgusError("CUPTI's headers were not found. Triton ships them: `pip install triton`.")


def _cache() -> Path:
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "argus")
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except (OSError, RuntimeError):
        pass
    return Path(tempfile.mkdtemp(prefix="argus-"))


def build(sources: Path) -> Path:
    """Compiles a folder of C against CUPTI's headers, once for each content."""
    files, included = sorted(sources.glob("*.[ch]")), headers()
    content = b"".join(file.read_bytes() for file in [*files, included / "cupti_version.h"])
    host = (*os.uname()[4:], os.confstr("CS_GNU_LIBC_VERSION"), _FLAGS)
    path = _cache() / f"libargus-{hashlib.sha256(content + repr(host).encode()).hexdigest()[:16]}.so"
    if path.is_file():
        return path
    compiler = next(filter(None, map(shutil.which, (os.environ.get("CC", "cc"), "gcc", "clang"))), None)
    if compiler is None:
        raise ArgusError("no C compiler was found, and Argus builds a small library with one. Install gcc, or set CC.")
    partial = path.with_suffix(f".{os.getpid()}.partial")
    command = [compiler, *_FLAGS, f"-I{included}", *map(str, sorted(sources.glob("*.c"))), "-ldl", "-o", str(partial)]
    try:
        done = subprocess.run(command, capture_output=True, timeout=TOOL_LIMIT_S)
        if done.returncode:
            raise ArgusError(f"{compiler} can't build Argus's library: {done.stderr.decode(errors='replace')[:400]}")
        partial.replace(path)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ArgusError(f"Argus's library can't be built in {path.parent}: {error}") from error
    return path
