"""Finding Nsight Compute and the Python module that reads its reports."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import Any

from argus.model.errors import ArgusError
from argus.toolchain.tools import Tool, find_all

OLDEST_SUPPORTED = (2024, 1)
PERMISSION_REMEDY = (
    "Run as root (in a container, with --cap-add=SYS_ADMIN), or have the driver loaded with "
    "NVreg_RestrictProfilingToAdminUsers=0: see https://developer.nvidia.com/ERR_NVGPUCTRPERM."
)


def ncu() -> Tool:
    tool = next(find_all("ncu"), None)
    if tool is None:
        raise ArgusError("Nsight Compute (`ncu`) was not found. Install it with the CUDA toolkit, and put it on PATH.")
    if tool.release < OLDEST_SUPPORTED:
        needed = ".".join(map(str, OLDEST_SUPPORTED))
        raise ArgusError(f"found Nsight Compute {tool.version} at {tool.path}, and Argus needs {needed} or newer.")
    return tool


def roots(tool: Tool) -> list[Path]:
    """Where it may be installed: `ncu` may be a link to its folder, or a script beside it or in another prefix."""
    here, release = tool.path.resolve().parent, ".".join(tool.version.split(".")[:3])
    return [here, here.parent / f"nsight-compute-{release}", Path("/opt/nvidia/nsight-compute", release)]


def report_reader(tool: Tool | None = None) -> Any:
    """`ncu_report`: the copy beside this `ncu` if there is one, since it reads that release's files."""
    places = [root / "extras/python" for root in roots(tool)] if tool else []
    folders = [folder for folder in places if (folder / "ncu_report.py").is_file()]
    sys.path[:0] = added = [str(folder) for folder in folders[:1]]
    try:
        return importlib.import_module("ncu_report")
    except ImportError as error:
        raise ArgusError(f"Nsight Compute's reports can't be read ({error}). Run `pip install ncu-report`.") from error
    finally:
        for folder in added:
            sys.path.remove(folder)
