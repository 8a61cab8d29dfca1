"""What moves a chunk: collectives between ranks, or PCIe between one GPU and pinned host memory.

Each mover takes the destination and then the source, and works on the current stream.
"""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist

from studies.overlap import kernels
from studies.overlap.machines import Cpu, Gpu

Mover = Callable[[torch.Tensor, torch.Tensor], object]
_SPARED_SMS = (0, 4, 8, 16)


@dataclass(frozen=True)
class Movers:
    all_gather: Mover
    reduce_scatter: Mover
    all_to_all: Mover
    all_reduce: Mover | None = None


class Pcie:
    """One rank, whose shards and results live on the host. Each direction has a stream."""

    rank, ranks, lanes = 0, 1, 2

    def __init__(self) -> None:
        self.machine = Gpu()
        self.space = {
            "engine": ["copy", "sm"],
            "transfer_sms": _SPARED_SMS,
            "compute_sms": [self.machine.sms - spared for spared in _SPARED_SMS],
            "priority": ["high", "normal"],
        }

    def valid(self, engine, transfer_sms, compute_sms, priority, **_) -> bool:
        """Waiting tiles keep their SMs, so copies need their own. A copy engine has no priority."""
        if engine == "copy":
            return transfer_sms == 0 and priority == "high"
        return 0 < transfer_sms <= self.machine.sms - compute_sms

    def far(self, *shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=self.machine.dtype, pin_memory=True)

    def movers(self, directions: int, engine, transfer_sms, **_) -> Movers:
        def by_engine(to, source):
            to.copy_(source, non_blocking=True)

        def by_sms(to, source):
            to, source = to.view(torch.int32), source.view(torch.int32)
            kernels.copy_words[(transfer_sms // directions,)](to, source, to.numel(), **kernels.COPY_OPTIONS)

        move = by_engine if engine == "copy" else by_sms
        return Movers(move, move, move)

    def close(self) -> None:
        torch.cuda.synchronize()


class Ranks:
    """The ranks that `torchrun` started: NCCL on GPUs, or else Gloo. One stream carries all collectives."""

    lanes = 1

    def __init__(self) -> None:
        if torch.cuda.is_available():
            local = int(os.environ["LOCAL_RANK"])
            if torch.cuda.device_count() < int(os.environ["LOCAL_WORLD_SIZE"]):  # hosts may share a GPU, ranks not
                os.environ.update(NCCL_HOSTID=f"rank{local}", NCCL_SOCKET_IFNAME="lo")
            torch.cuda.set_device(local % torch.cuda.device_count())
        self.machine = Gpu() if torch.cuda.is_available() else Cpu()
        dist.init_process_group("nccl" if self.machine.sms else "gloo")
        self.rank, self.ranks, self.space = dist.get_rank(), dist.get_world_size(), {}
        self._group = functools.cache(_nccl_group)
        if self.machine.sms:
            sms = [self.machine.sms - spared for spared in (16, 4, 8, 32)]
            self.space = {"nccl_ctas": [16, 4, 8, 32], "compute_sms": sms, "priority": ["high", "normal"]}

    def valid(self, nccl_ctas=0, compute_sms=0, **_) -> bool:
        return nccl_ctas + compute_sms <= self.machine.sms

    def far(self, *shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=self.machine.dtype, device=self.machine.device)

    def movers(self, directions: int, nccl_ctas=None, **_) -> Movers:
        group = nccl_ctas and self._group(nccl_ctas)

        def all_to_all(to, source):
            if group:
                dist.all_to_all(list(to), list(source), group)
            else:  # Gloo takes whole tensors only
                dist.all_to_all_single(staged := torch.empty(to.shape), source.contiguous())
                to.copy_(staged)

        return Movers(
            functools.partial(getattr(dist, "all_gather_single", dist.all_gather_into_tensor), group=group),
            functools.partial(getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor), group=group),
            all_to_all,
            lambda to, _: dist.all_reduce(to, group=group),
        )

    def close(self) -> None:
        dist.barrier()
        dist.destroy_process_group()


def _nccl_group(ctas: int):
    options = dist.ProcessGroupNCCL.Options()
    # A cluster needs its SMs in one GPC, and those that the GEMM spares lie anywhere.
    options.config.min_ctas, options.config.max_ctas, options.config.cga_cluster_size = 1, ctas, 0
    return dist.new_group(backend="nccl", pg_options=options)
