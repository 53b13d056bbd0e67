"""Batches with fixed shares of strongly labelled, weakly labelled and unlabelled clips."""

from collections.abc import Sequence

import numpy as np

from asczoo.data import Clip
from asczoo.errors import TrainingError
from asczoo.training.samplers import Shuffled


class MixedBatches:
    """Fills each batch from the clips with events, those with only tags and those with neither, by `shares`.

    The default makes a batch of 48 from 12, 12 and 24. A kind that has no clips, or a share of 0, is left out.

    Args:
        clips: The training clips.
        shares: Of strongly labelled, weakly labelled and unlabelled clips.
        repeats: How often each clip is drawn in a pass, so that a long recording can count for its length.
        short_epochs: End an epoch when the first kind has been seen once, as the DCASE baseline does. By default it
            ends when all labelled clips have been.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        shares: Sequence[float] = (1, 1, 2),
        repeats: Sequence[int] | None = None,
        short_epochs: bool = False,
    ) -> None:
        if len(shares) != 3:
            raise TrainingError(f"shares is three numbers, for strong, weak and no labels, not {shares}")
        kinds = np.array([0 if c.events is not None else 2 if c.tags is None is c.label else 1 for c in clips])
        drawn = np.repeat(np.arange(len(clips)), 1 if repeats is None else repeats)
        present = [kind for kind in range(3) if shares[kind] > 0 and kind in kinds]
        if not set(present) - {2}:
            raise TrainingError(f"with the shares {shares}, no labelled clip would be drawn")
        self.members = [drawn[kinds[drawn] == kind] for kind in present]
        self.shares = np.array([shares[kind] for kind in present]) / sum(shares[kind] for kind in present)
        passes = [len(members) / share for members, share in zip(self.members, self.shares, strict=True)]
        self.count = round(min(passes) if short_epochs else max(passes[: len(set(present) - {2})]))

    def __len__(self) -> int:
        return self.count

    def batch(self, step: int, size: int, seed: int) -> np.ndarray:
        if size < len(self.members):
            raise TrainingError(f"a batch of {size} cannot hold {len(self.members)} kinds of clip")
        sizes = np.maximum(1, np.floor(self.shares * size + 1e-9).astype(int))
        sizes[sizes.argmax()] += size - sizes.sum()
        parts = zip(self.members, sizes.tolist(), strict=True)
        return np.concatenate([members[Shuffled(len(members)).batch(step, count, seed)] for members, count in parts])
