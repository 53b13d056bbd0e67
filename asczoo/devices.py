"""Where a model computes."""

import os

import torch

from asczoo.errors import ModelError


def choose_device(name: str = "auto") -> torch.device:
    """Resolve "auto", and give each process of torchrun its own GPU."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, present in available.items() if present)
    if not available.get(name.partition(":")[0]):
        raise ModelError(f"there is no device {name!r} here; choose from {', '.join(filter(available.get, available))}")
    return torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
