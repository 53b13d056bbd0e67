"""A training step as one CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

# The optimizer's state and the libraries' workspaces must exist before a step is recorded.
_EAGER_STEPS = 3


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
