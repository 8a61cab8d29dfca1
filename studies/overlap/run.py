"""Runs the settings with their profile's choices, and checks them against plain PyTorch.

Under `torchrun` the link is NCCL's or Gloo's. Alone, it is PCIe.
"""

import argparse
import itertools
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


def one_for_each_value(setting, choices: dict) -> list[dict]:
    """The valid combinations nearest to `choices` in which each value of each choice occurs."""
    names, space = list(setting.space), setting.space
    points = (dict(zip(names, values, strict=True)) for values in itertools.product(*space.values()))
    valid = sorted((p for p in points if setting.link.valid(**p)), key=lambda p: len(p.items() - choices.items()))
    found = (next(point for point in valid if point[name] == value) for name in names for value in space[name])
    return list({tuple(point.values()): point for point in found}.values())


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
    parser.add_argument("--every-value", action="store_true", help="also check each other value, and no overlap")
    parser.add_argument("--profile", default="argus-profile.json")
    arguments, link = parser.parse_args(), link_here()
    for name in arguments.setting or SETTINGS:
        setting = SETTINGS[name](link, small=arguments.small)
        step = setting.declared(name, arguments.profile)
        check(setting, step)
        if arguments.every_value:
            for choices in [*one_for_each_value(setting, step.choices), step.choices | {"serial": True}]:
                check(setting, setting.build(**choices))
        print(f"rank {link.rank}: {name} is right with {step.choices}\n", end="", flush=True)
    link.close()


if __name__ == "__main__":
    main()
