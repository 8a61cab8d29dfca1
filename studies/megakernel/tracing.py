"""Runs `argus run --signals tasks` on a version, and keeps what it says."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]


def run(version: str, capture: Path, *options: str) -> dict[str, Any]:
    """The JSON report."""
    argus = [sys.executable, "-m", "argus", "run", "--wait-for-start", "--kernel", "decode", "--signals", "tasks"]
    program = [sys.executable, "-m", "studies.megakernel.profiled", version, *options]
    command = [*argus, "--format", "json", "--force", "-o", capture, "--", *program]
    return json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)


def summary(report: dict[str, Any]) -> dict[str, Any]:
    """`slowdown` is against the same build without probes. The logits are among the `outputs`."""
    (traced,) = (each for each in report["runs"] if each["collector"] == "trace")
    regions: dict[str, dict[str, float]] = {}
    for m in report["measurements"]:
        regions.setdefault(m["region"], {})[m["signal"].removeprefix("tasks.")] = round(m["value"], 3)
    return {
        **{key: traced["disturbance"][key] for key in ("slowdown", "slowdown_low", "slowdown_high", "outputs")},
        "records": traced["traces"][0]["records"],
        "regions": regions,
    }
