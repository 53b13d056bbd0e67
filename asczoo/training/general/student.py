"""What a student learns from a bank of mixtures, through heads that are dropped after the training."""

import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from asczoo.augment import Batch
from asczoo.blocks import Head
from asczoo.model import AudioModel
from asczoo.training.general.bank import Bank
from asczoo.training.losses import LossTerm, Step, masked_mean

_TEMPERATURE = 2.0
_CONTRAST_FEATURES = 96
_CONTRAST_SCALE = 14.0
_PARTS, _COEFFICIENTS = 4, 12
# The heads read the embedding through this much noise, in standard deviations, so that no fact rests on one channel.
_NOISE = 0.25
# This part of the similarity of two sounds is that of their spectral shapes, since to the teacher all words are alike.
_SHAPE_SHARE = 0.15


class Lessons:
    """A bank as `Examples`. `labels` has the number of each recording's label, or -1.

    A row of the targets holds the teacher's logits, its embedding, the number of the recording and that of its label.
    """

    def __init__(self, bank: Bank, labels: Sequence[int]) -> None:
        self.bank, self.labels = bank, np.array(labels)
        # YAMNet's embedding is sparse, with a few large values. Its square root is much better for few-shot learning.
        self._centre = np.sqrt(bank.shards[0]["embedding"].astype(np.float32)).mean(axis=0)

    def __len__(self) -> int:
        return len(self.bank)

    def checksum(self) -> int:
        return zlib.crc32(self._centre.tobytes(), len(self))

    def draw(self, indices: np.ndarray, random: np.random.Generator) -> list[Tensor]:
        rows = self.bank.rows(indices)
        log_mel, logits, embedding = (
            torch.from_numpy(rows[name].copy()).float() for name in ("log_mel", "logits", "embedding")
        )
        numbers = np.stack([rows["source"], np.where(rows["labelled"], self.labels[rows["source"]], -1)], axis=1)
        embedding = embedding.sqrt() - torch.from_numpy(self._centre)
        return [log_mel, torch.cat([logits, embedding, torch.from_numpy(numbers).float()], dim=1)]

    def batch(self, log_mel: Tensor, targets: Tensor) -> Batch:
        return Batch(log_mel, targets, mel=log_mel)


class TrainingHeads(Head):
    """Takes the place of a network's `head`: features -> the outputs that the losses compare, side by side."""

    def __init__(self, head: Head, features: int, bank: Bank, labels: int, recordings: int) -> None:
        super().__init__()
        first = bank.shards[0][0]
        self.sizes = [len(first["logits"]), len(first["embedding"]), max(labels, 1), _CONTRAST_FEATURES]
        self.original = head.requires_grad_(False)
        self.linear = nn.Linear(features, sum(self.sizes))
        self.shape: nn.Linear | None = None  # `RefiningLoss` adds it
        self.recordings = nn.Parameter(torch.randn(recordings, _CONTRAST_FEATURES))
        with torch.no_grad():
            self.linear.bias[: self.sizes[0]] = torch.tensor(bank.shards[0]["logits"].astype(np.float32).mean(axis=0))

    def embed(self, features: Tensor) -> Tensor:
        return self.original.embed(features)

    def forward(self, features: Tensor) -> Tensor:
        embedding = self.embed(features).float()
        with torch.autocast(features.device.type, enabled=False):  # bf16 is too coarse for logits of around −12
            if self.shape is None or not self.training:
                return self.linear(embedding)
            noisy = embedding + _NOISE * embedding.std(dim=0) * torch.randn_like(embedding)
            return torch.cat([self.linear(noisy), embedding, self.shape(noisy)], dim=1)


def training_heads(student: AudioModel) -> TrainingHeads:
    """The head of a student that is being trained."""
    assert isinstance(student.head, TrainingHeads)
    return student.head


class LessonLoss(LossTerm):
    """The weighted sum of four losses.

    Args:
        scores: The weight of the teacher's logits: the divergence of their softmax, and their binary cross-entropy.
        embedding: The weight of the cosine distance to the teacher's embedding.
        labels: The weight of the cross-entropy for the recordings' own labels, such as spoken words.
        contrast: The weight of the contrastive term: each mixture must pick out its own recording among all others.
            That keeps details which the teacher ignores, such as voices, pitch and material.
    """

    def __init__(self, scores: float, embedding: float, labels: float, contrast: float) -> None:
        super().__init__()
        self.scores, self.embedding, self.labels, self.contrast = scores, embedding, labels, contrast

    def forward(self, step: Step) -> Tensor:
        heads = training_heads(step.model)
        logits, embedding, label_logits, projection = step.output[:, : sum(heads.sizes)].split(heads.sizes, dim=1)
        taught, taught_embedding, source, label = step.batch.targets.split([*heads.sizes[:2], 1, 1], dim=1)
        soft, taught_soft = ((values / _TEMPERATURE).log_softmax(dim=1) for values in (logits, taught))
        divergence = functional.kl_div(soft, taught_soft, reduction="batchmean", log_target=True)
        binary = functional.binary_cross_entropy_with_logits(logits, taught.sigmoid(), reduction="none").sum(1).mean()
        distance = 1 - functional.cosine_similarity(embedding, taught_embedding).mean()
        cosines = functional.normalize(projection) @ functional.normalize(heads.recordings).T
        return (
            self.scores * (_TEMPERATURE * divergence + 0.1 * binary)
            + self.embedding * distance
            + self.labels * _cross_entropy(label_logits, label)
            + self.contrast * _cross_entropy(_CONTRAST_SCALE * cosines, source)
        )


def _cross_entropy(logits: Tensor, numbers: Tensor) -> Tensor:
    """The mean over the rows whose number, (batch, 1), is not -1."""
    numbers = numbers.flatten().long()
    return masked_mean(functional.cross_entropy(logits, numbers, ignore_index=-1, reduction="none"), numbers >= 0)


class RefiningLoss(LossTerm):
    """The weighted sum of three losses that make the embedding suit a classifier with few examples.

    Args:
        model: The student, with `TrainingHeads`.
        bank: The mixtures.
        shape: The weight of the squared error of a linear map from the embedding to the `spectral_shapes` of a mixture.
            The teacher says what a sound is, but little about how its spectrum moves, which is what tells words apart.
        similarity: The weight of the squared difference between the student's and the teacher's cosine similarities of
            the mixtures in a batch. A linear head can undo any distortion of the embedding, but five examples cannot.
        kurtosis: The weight of the log kurtosis of the embedding's channels. A channel that is seldom active has no
            variance in a few examples, and standardising them then turns it into loud noise.
    """

    def __init__(self, model: AudioModel, bank: Bank, shape: float, similarity: float, kurtosis: float) -> None:
        super().__init__()
        heads, self.shape, self.similarity, self.kurtosis = training_heads(model), shape, similarity, kurtosis
        heads.shape = nn.Linear(heads.linear.in_features, _PARTS * _COEFFICIENTS)
        nn.init.zeros_(heads.shape.weight)
        log_mels = torch.from_numpy(bank.shards[0]["log_mel"].astype(np.float32))
        deviation, mean = torch.std_mean(spectral_shapes(log_mels), dim=0)
        self.register_buffer("deviation", deviation + 1e-6)
        self.register_buffer("mean", mean)

    def forward(self, step: Step) -> Tensor:
        shapes = (spectral_shapes(step.batch.mel) - self.mean) / self.deviation  # type: ignore[arg-type, operator]
        heads = training_heads(step.model)
        _, embedding, predicted = step.output.tensor_split([sum(heads.sizes), -shapes.shape[1]], dim=1)
        standard = (embedding - embedding.mean(dim=0)) / (embedding.std(dim=0) + 1e-3)
        _, taught, _ = step.batch.targets.split([*heads.sizes[:2], 2], dim=1)
        wanted = _similarities(taught).lerp(_similarities(shapes), _SHAPE_SHARE)
        return (
            self.shape * functional.mse_loss(predicted, shapes)
            + self.similarity * functional.mse_loss(_similarities(standard), wanted)
            # No distribution has a kurtosis under 1. The limit keeps a constant channel from being rewarded.
            + self.kurtosis * standard.pow(4).mean(dim=0).clamp(min=1).log().mean()
        )


def _similarities(vectors: Tensor) -> Tensor:
    """The cosine of each pair: (batch, features) -> (batch, batch)."""
    directions = functional.normalize(vectors)
    return directions @ directions.T


def spectral_shapes(log_mels: Tensor) -> Tensor:
    """The mean cepstrum of each of four consecutive parts of a sound: (batch, 1, mels, frames) -> (batch, 48).

    The parts hold equal amounts of loudness, so they do not depend on where in the window the sound is. A value of the
    log-mel spectrogram is a quarter of a natural log, and 0 is 39 dB under the peak.
    """
    log_mels, device = log_mels[:, 0], log_mels.device
    loudness = (1.2 * log_mels).exp().sum(dim=1)
    loudness = loudness - loudness.amin(dim=1, keepdim=True) + 1e-6
    progress = (loudness.cumsum(dim=1) - loudness / 2) / loudness.sum(dim=1, keepdim=True)
    distances = _PARTS * progress[:, None] - torch.arange(0.5, _PARTS, device=device)[:, None]
    weights = functional.normalize((-(1.5 * distances).square()).exp() * loudness[:, None], p=1, dim=2)
    mels = torch.arange(0.5, log_mels.shape[1], device=device) / log_mels.shape[1]
    cosines = torch.cos(torch.pi * torch.arange(_COEFFICIENTS, device=device)[:, None] * mels)
    return (cosines @ log_mels.clamp(min=0) @ weights.mT).flatten(1)
