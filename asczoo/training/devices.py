"""Where a run computes: its device, its place among several processes, and CUDA graph replay."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed

from asczoo.errors import TrainingError

# The optimizer's state and the libraries' workspaces must exist before a step is recorded.
_EAGER_STEPS = 3


def choose_device(name: str = "auto") -> torch.device:
    """Resolve "auto", and give each process of torchrun its own GPU."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, present in available.items() if present)
    if not available.get(name.partition(":")[0]):
        raise TrainingError(
            f"there is no device {name!r} here; choose from {', '.join(filter(available.get, available))}"
        )
    return torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)


def is_main_process() -> bool:
    """Whether this process is the one that writes files: the only one, or the first under torchrun."""
    return distributed.get_rank() == 0 if distributed.is_initialized() else os.environ.get("RANK", "0") == "0"


def join_processes(device: torch.device) -> tuple[int, int]:
    """This process's rank and the number of processes, joining torchrun's group if there is one."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(lambda: distributed.destroy_process_group() if distributed.is_initialized() else None)
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def seed_torch(device: torch.device, seed: int) -> None:
    """Seed the CPU's generator and the device's."""
    # Not torch.manual_seed, which also records a stack trace for every back end that is not in use.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Draw from `seed` on the CPU and on `device`, and afterwards put the caller's random state back."""
    device = device or torch.device("cpu")
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        seed_torch(device, seed)
        yield


class Replay:
    """Calls `work` on host tensors of fixed shapes as one CUDA graph, which saves a launch for each kernel."""

    def __init__(self, work: Callable[..., None], device: torch.device) -> None:
        self.work, self.device = work, device
        self.stream = torch.cuda.Stream(device)
        self.graph = torch.cuda.CUDAGraph()
        self.inputs: list[Tensor] = []
        self.calls = 0

    def __call__(self, *tensors: Tensor) -> None:
        self.inputs = self.inputs or [torch.empty_like(tensor, device=self.device) for tensor in tensors]
        for fixed, tensor in zip(self.inputs, tensors, strict=True):
            fixed.copy_(tensor.pin_memory(), non_blocking=True)
        if self.calls < _EAGER_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.work(*self.inputs)
            torch.cuda.current_stream().wait_stream(self.stream)
        else:
            if self.calls == _EAGER_STEPS:
                with torch.cuda.graph(self.graph, stream=self.stream):
                    self.work(*self.inputs)
            self.graph.replay()
        self.calls += 1
