"""Whose a source file is."""

from __future__ import annotations

import os
import re
import sys

_PACKAGED = re.compile(r"/(site|dist)-packages/|(^|/)lib(cu|nv|nccl|npp|torch)[^/]*\.so")
_OF_THE_SYSTEM = re.compile(r"/usr/(?!(local/)?src/)")
_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")


def is_installed(path: str) -> bool:
    """What lies below the current folder is the user's, though a container may have that under /usr."""
    if _PACKAGED.search(path) or path.startswith(_STANDARD_LIBRARY):
        return True
    here = os.path.join(os.environ.get("PWD", "/"), "")
    if path.startswith(here) and not any(each.startswith(here) for each in ("/usr/local/", f"{sys.prefix}/")):
        return False
    return bool(_OF_THE_SYSTEM.match(path)) or path.startswith(f"{sys.prefix}/")


def is_generated(path: str) -> bool:
    """Whether torch.compile wrote it. It sets the variable itself once it has chosen its folder."""
    folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    return bool(folder and path.startswith(os.path.join(os.path.abspath(folder), "")))
