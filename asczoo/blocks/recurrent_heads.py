"""The heads of the event detectors: a recurrent layer, frame scores, and attention pooling to clip scores."""

import math

from torch import Tensor, nn
from torch.nn import functional

from asczoo.blocks.attention import SelfAttention
from asczoo.blocks.heads import Detection, Head

_LOG_ATTENTION_FLOOR = math.log(1e-7)


class CRNNHead(Head):
    """A bidirectional GRU, frame scores p = σ(linear), and the clip score Σₜ p·a / Σₜ a, both returned as logits.

    a is the softmax over the classes of a second linear layer, floored at 1e-7.
    (batch, features, frames), or (batch, channels, bins, frames) with channels·bins = features -> `Detection`.
    """

    def __init__(self, features: int, classes: int, hidden: int = 128, layers: int = 2, dropout: float = 0.5) -> None:
        super().__init__()
        self.recurrent = nn.GRU(features, hidden, layers, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(dropout)
        self.reset(classes)

    def reset(self, classes: int) -> None:
        self.scores = nn.Linear(2 * self.recurrent.hidden_size, classes)
        # Most classes are absent most of the time. Starting from that, a network learns far sooner.
        nn.init.constant_(self.scores.bias, -2.0)
        self.pooling = nn.Linear(2 * self.recurrent.hidden_size, classes)

    def encode(self, sequence: Tensor) -> Tensor:
        """The states that the scores are read from, (batch, frames, features) -> (batch, frames, 2·hidden)."""
        return self.recurrent(sequence.to(self.scores.weight.dtype))[0]

    def embed(self, features: Tensor) -> Tensor:
        """The time mean of the GRU's states, (batch, 2·hidden)."""
        return self.encode(features.flatten(1, -2).mT).mean(1)

    def forward(self, features: Tensor) -> Detection:
        states = self.dropout(self.encode(features.flatten(1, -2).mT))
        frame_logits = self.scores(states).float()
        log_weights = self.pooling(states).float().log_softmax(2).clamp(min=_LOG_ATTENTION_FLOOR)
        # The clip logit is log Σ p·a − log Σ (1 − p)·a. In logs it stays finite when the scores saturate.
        present = (log_weights - functional.softplus(-frame_logits)).logsumexp(1)
        absent = (log_weights - functional.softplus(frame_logits)).logsumexp(1)
        return Detection(frame_logits, present - absent)


class MHACRNNHead(CRNNHead):
    """`CRNNHead` applied to LN(x + multi-head self-attention(x)), with attention over the frames.

    (batch, features, frames), or (batch, channels, bins, frames) with channels·bins = features -> `Detection`.
    """

    def __init__(
        self, features: int, classes: int, hidden: int = 256, layers: int = 2, dropout: float = 0.5, heads: int = 8
    ) -> None:
        super().__init__(features, classes, hidden, layers, dropout)
        self.attention = SelfAttention(features, heads)
        self.norm = nn.LayerNorm(features)

    def encode(self, sequence: Tensor) -> Tensor:
        return super().encode(self.norm(sequence + self.attention(sequence)))
