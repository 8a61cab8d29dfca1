"""Writes a benchmark's figures to benchmarks/results."""

import json
import platform
from importlib import metadata
from pathlib import Path

import argus
from argus.toolchain import cuda

RESULTS = Path(__file__).parent / "results"


def installed(package):
    """None for a tool that came without pip, or a package that the run did without: its figures still count."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def write_result(name, result, packages=("triton", "torch"), *, on_gpu=True):
    gpu = cuda.gpus()[0] if on_gpu else None
    versions = {"argus": argus.__version__, "python": platform.python_version()}
    versions |= {package: installed(package) for package in packages} | ({"cuda_driver": gpu.driver} if gpu else {})
    text = json.dumps({**result, "gpu": gpu and gpu.name, "versions": versions}, indent=2) + "\n"
    (RESULTS / f"{name}.json").write_text(text)
    print(text)
