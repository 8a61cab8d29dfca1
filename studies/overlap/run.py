"""Runs the settings with their profile's choices, and checks them against plain PyTorch.

Under `torchrun` the link is NCCL's or Gloo's. Alone, it is PCIe.
"""

import argparse
import os
import sys

import torch

from studies.overlap.links import Pcie, Ranks
from studies.overlap.settings import SETTINGS


def check(setting, step) -> None:
    """On fresh inputs, so that nothing right is left from an earlier step."""
    for seed in 1, 2:
        setting.vary(seed)
        found = step()
        if setting.machine.sms:
            torch.cuda.synchronize()
        expected, tolerance = setting.expected(), 0.04 * setting.link.ranks if setting.machine.sms else 1e-3
        torch.testing.assert_close(found.to(expected), expected, rtol=tolerance, atol=2 * tolerance)


def link_here():
    if "RANK" in os.environ:
        return Ranks()
    if not torch.cuda.is_available():
        sys.exit("PCIe needs a GPU. Without one, use Gloo: torchrun --nproc-per-node 2 -m studies.overlap.run --small")
    return Pcie()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--setting", action="append", choices=list(SETTINGS), help="by default all five")
    parser.add_argument("--small", action="store_true", help="sizes for tests")
    parser.add_argument("--profile", default="argus-profile.json")
    arguments, link = parser.parse_args(), link_here()
    for name in arguments.setting or SETTINGS:
        setting = SETTINGS[name](link, small=arguments.small)
        step = setting.declared(name, arguments.profile)
        check(setting, step)
        print(f"rank {link.rank}: {name} is right with {step.choices}\n", end="", flush=True)
    link.close()


if __name__ == "__main__":
    main()
