"""Seed torch's random numbers without disturbing the caller's."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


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
