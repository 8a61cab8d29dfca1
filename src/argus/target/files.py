"""Whose a source file is."""

from __future__ import annotations

import os
import re
import sys

_INSTALLED = re.compile(r"/(site|dist)-packages/|^/usr/(?!local/src)|(^|/)lib(cu|nv|nccl|npp|torch)[^/]*\.so")


def is_installed(path: str) -> bool:
    return bool(_INSTALLED.search(path)) or path.startswith((f"{sys.prefix}/", f"{sys.base_prefix}/lib/"))


def is_generated(path: str) -> bool:
    """Whether torch.compile wrote it. It sets the variable itself once it has chosen its folder."""
    folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    return bool(folder and path.startswith(os.path.join(os.path.abspath(folder), "")))
