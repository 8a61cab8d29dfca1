"""Records what `argus pgo` gathers for one setting over PCIe, into tests/recorded/overlap. Needs a GPU."""

import shutil
import subprocess
import sys

from record_fixtures import NEUTRAL, ROOT, neutral_environment


def main():
    environment, destination = neutral_environment(), ROOT / "tests/recorded/overlap"
    shutil.copytree(ROOT / "studies/overlap", NEUTRAL / "studies/overlap")
    study = ["python", "-m", "studies.overlap.run", "--setting", "all_to_all_experts"]
    command = [sys.executable, "-m", "argus", "pgo", "-o", "pgo", "--", *study]
    subprocess.run(command, cwd=NEUTRAL, env=environment, check=True)
    shutil.rmtree(destination, ignore_errors=True)
    shutil.copytree(NEUTRAL / "pgo", destination, ignore=shutil.ignore_patterns("after", "result.json"))


if __name__ == "__main__":
    main()
