"""The device to train on, and the other processes when torchrun has started several."""

import atexit
import os
from collections.abc import Sequence

import torch
from torch import Tensor, distributed


class Ranks:
    """This process's `rank` among the `count` that train together, and its `device`: a GPU if there is one."""

    def __init__(self) -> None:
        self.rank = int(os.environ.get("RANK", 0))
        self.count = int(os.environ.get("WORLD_SIZE", 1))
        self.device = torch.device("cpu")
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if gpus:
            self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % gpus)
            torch.cuda.set_device(self.device)
        if self.count > 1 and not distributed.is_initialized():
            # NCCL refuses two processes on one GPU.
            has_gpu_each = gpus >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            distributed.init_process_group("nccl" if has_gpu_each and distributed.is_nccl_available() else "gloo")
            atexit.register(distributed.destroy_process_group)

    def mean(self, tensors: list[Tensor]) -> list[Tensor]:
        """Return each tensor's mean over the processes."""
        if self.count == 1:
            return tensors
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        distributed.all_reduce(flat)
        pieces = (flat / self.count).split([tensor.numel() for tensor in tensors])
        return [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]

    def agree(self, values: Sequence[float]) -> list[float]:
        """Return the first process's values, so that all keep one schedule although their clocks differ."""
        if self.count == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64, device=self.device)
        distributed.broadcast(shared, 0)
        return shared.tolist()
