"""Installs a wheel, and the repository's git URL, into empty environments of each Python, and takes the tour there.

Needs `uv`. A Python that isn't on PATH as python3.N is taken from conda-forge, by `micromamba`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTHONS = "3.11", "3.12", "3.13"
UV = [sys.executable, "-m", "uv", "--quiet"]


def run(*command, cwd) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    environment |= {"CUDA_VISIBLE_DEVICES": "", "TRITON_CACHE_DIR": str(Path(cwd, "triton-cache"))}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def python_for(release: str, scratch: Path) -> Path:
    found = shutil.which(f"python{release}")
    if found and not subprocess.run([found, "-V"], capture_output=True).returncode:
        return Path(found)
    if not shutil.which("micromamba"):
        sys.exit(f"python{release} is not on PATH, and neither is micromamba.")
    run(
        "micromamba",
        "create",
        "-y",
        "-q",
        "-p",
        scratch / release,
        "-c",
        "conda-forge",
        f"python={release}",
        cwd=scratch,
    )
    return scratch / release / "bin/python"


def check(python: Path, source: str, folder: Path) -> str:
    """The release of Triton that it got."""
    folder.mkdir()
    run(*UV, "venv", "--python", python, "env", cwd=folder)
    run(*UV, "pip", "install", "--python", "env/bin/python", source, cwd=folder)
    argus = folder / "env/bin/argus"
    tour = run(argus, "demo", cwd=folder)
    assert "compiled here just now" in tour and "softmax" in tour.partition("not measured now")[2], tour
    package = Path(run(argus, "include-dir", cwd=folder).strip()).parent.parent
    assert package.is_relative_to(folder) and (package / "markers/include/argus.cuh").is_file()
    assert next(package.parent.glob("argus_gpu-*.dist-info/licenses/LICENSE"), None)
    assert "<script" in run(argus, "report", package / "cli/tour/capture", "--format", "html", cwd=folder)
    assert "complete" in run(argus, "completion", "bash", cwd=folder)
    run(argus, "vendor", cwd=folder)
    program = "import _argus\nwith _argus.region('step'): pass"
    assert "step" in run(argus, "run", "--signals", "timeline", "--", "env/bin/python", "-c", program, cwd=folder)
    return run("env/bin/python", "-c", "import triton; print(triton.__version__)", cwd=folder).strip()


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        run(*UV, "build", "--wheel", "--python", sys.executable, "-o", scratch, ROOT, cwd=scratch)
        commit = run("git", "-C", ROOT, "rev-parse", "HEAD", cwd=scratch).strip()
        sources = {"wheel": str(next(scratch.glob("*.whl"))), "git": f"git+{ROOT.as_uri()}@{commit}"}
        for release in PYTHONS:
            python = python_for(release, scratch)
            for kind, source in sources.items():
                triton = check(python, source, folder := scratch / f"{kind}-{release}")
                print(f"ok: from {kind} on Python {release}, with Triton {triton}", flush=True)
                shutil.rmtree(folder)


if __name__ == "__main__":
    main()
