"""Which Triton is installed."""

from __future__ import annotations

from argus.model.errors import ArgusError

OLDEST_SUPPORTED = (3, 6)


def version() -> str:
    import triton

    return str(triton.__version__)


def require_supported() -> None:
    if tuple(int(part) for part in version().split(".")[:2]) < OLDEST_SUPPORTED:
        needed = ".".join(map(str, OLDEST_SUPPORTED))
        raise ArgusError(f"found Triton {version()}, and Argus needs {needed} or newer.")
