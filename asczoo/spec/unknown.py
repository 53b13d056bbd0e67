"""How a classifier tells that a sound is none of its classes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

#: A difference of one in a cosine similarity is as much evidence as this difference in a logit.
LOGITS_PER_COSINE = 10.0


@dataclass(frozen=True)
class UnknownRule:
    """A window is unknown if its `familiarity` is under `threshold`.

    Without `prototypes`, the familiarity is the largest logit. That suits a model that was trained with other sounds as
    negatives. With them, it is the largest cosine similarity between a prototype and the embedding minus `centre`.
    `rivals` and `logit_weight` add two more terms to that.

    Attributes:
        threshold: The minimum familiarity of a known window.
        centre: The point that embeddings are measured from, (features,).
        prototypes: One vector for each class, with a length of about 1, (classes, features).
        rivals: One vector for each kind of background sound, (kinds, features), whose length is its weight. The largest
            weighted cosine similarity with one of them is subtracted.
        logit_weight: The largest logit is added with this weight.
    """

    threshold: float
    centre: tuple[float, ...] = ()
    prototypes: tuple[tuple[float, ...], ...] = ()
    rivals: tuple[tuple[float, ...], ...] = ()
    logit_weight: float = 0.0

    def __post_init__(self) -> None:
        for name in ("threshold", "logit_weight"):
            object.__setattr__(self, name, float(getattr(self, name)))
        object.__setattr__(self, "centre", tuple(map(float, self.centre)))
        for name in ("prototypes", "rivals"):
            object.__setattr__(self, name, tuple(tuple(map(float, row)) for row in getattr(self, name)))

    def familiarity(self, logits: Any, embeddings: Any, prototypes: np.ndarray | None = None) -> Any:
        """Logits (windows, classes) and embeddings (windows, features) -> (windows, 1).

        `prototypes` replaces the rule's own.
        """
        if not self.prototypes:
            return logits.max(axis=-1, keepdims=True)
        centre, own, rivals = self._arrays
        centred, prototypes = embeddings - centre, own if prototypes is None else prototypes
        nearest = (centred @ prototypes.T).max(axis=-1, keepdims=True)
        if self.rivals:
            nearest = nearest - (centred @ rivals.T).max(axis=-1, keepdims=True)
        cosine = nearest / np.sqrt((centred * centred).sum(axis=-1, keepdims=True) + 1e-12)
        return cosine + self.logit_weight * logits.max(axis=-1, keepdims=True) if self.logit_weight else cosine

    @property
    def steepness(self) -> float:
        """The factor that turns familiarity above the threshold into the log-odds that a window is known."""
        return LOGITS_PER_COSINE if self.prototypes else 1.0

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        return [np.array(values, np.float32) for values in (self.centre, self.prototypes, self.rivals)]
