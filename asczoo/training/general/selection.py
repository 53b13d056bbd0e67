"""Give a student its final head: fit the scores, and keep the classes that it is measured to know."""

import math
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from asczoo.data.soundscapes import steady_noise
from asczoo.errors import TrainingError
from asczoo.metrics.tagging import average_precision
from asczoo.model import AudioModel, evaluating
from asczoo.training.general.bank import Bank
from asczoo.training.general.student import training_heads

# A class is present where the teacher gives it this probability.
_PRESENT = 0.3
_PRESENT_LOGIT = math.log(_PRESENT / (1 - _PRESENT))
# A class can be measured only if it is present in mixtures of this many different recordings.
_FEWEST_RECORDINGS = 3
# The refitting draws from this many windows of steady noise, for this fraction of each batch.
_REFIT_NOISES, _NOISE_SHARE = 2_000, 1 / 8
_REFIT_MIXTURES, _REFIT_STEPS, _REFIT_BATCH, _REFIT_RATE = 200_000, 3_000, 1024, 0.006


class Measured(NamedTuple):
    """How well the student finds a class of the teacher in mixtures of held-out recordings."""

    label: str
    average_precision: float
    recordings: int


def refit_scores(student: AudioModel, bank: Bank) -> None:
    """Train the layer that gives the scores anew, on the finished embedding. `student` has `TrainingHeads`.

    So far it has read the embedding through noise, and has spent most of its effort on ranking absent classes. From now
    on, a score is the probability that the teacher finds the class present. Steady noise is added as a sound of no
    class: the teacher hears every mixture at one level, and so takes the noise floor of a microphone for water.
    """
    linear = training_heads(student).linear
    indices = np.arange(0, len(bank), math.ceil(len(bank) / _REFIT_MIXTURES))
    embeddings, taught = _embeddings_and_logits(student, bank, indices)
    classes = taught.shape[1]
    present = (2 * (taught.to(student.device) - _PRESENT_LOGIT)).sigmoid()  # near the limit, it is partly present
    mean, deviation = embeddings.mean(dim=0), embeddings.std(dim=0) + 1e-3
    standard, noises = ((each - mean) / deviation for each in (embeddings, _noise_embeddings(student, len(indices))))
    # A short run from zero keeps the weights small. At the exact optimum, a rare class is fitted to its few recordings.
    weight = nn.Parameter(torch.zeros_like(linear.weight[:classes]))
    bias = nn.Parameter(present.mean(dim=0).logit(1e-6))
    optimizer = torch.optim.Adam([weight, bias], _REFIT_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _REFIT_STEPS)
    for batch in torch.randint(len(indices), (_REFIT_STEPS, min(_REFIT_BATCH, len(indices)))):
        optimizer.zero_grad()
        added = noises[torch.randint(len(noises), (int(_NOISE_SHARE * len(batch)),))]
        logits = functional.linear(torch.cat([standard[batch], added]), weight, bias)
        targets = functional.pad(present[batch], (0, 0, 0, len(added)))
        functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum").backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        linear.weight[:classes] = weight / deviation
        linear.bias[:classes] = bias - linear.weight[:classes] @ mean


def _embeddings_and_logits(student: AudioModel, bank: Bank, indices: np.ndarray) -> tuple[Tensor, Tensor]:
    """The student's embeddings of some mixtures, (indices, features), and the teacher's logits, (indices, classes)."""
    linear, found, taught = training_heads(student).linear, [], []
    with evaluating(student), linear.register_forward_pre_hook(lambda _, inputs: found.append(inputs[0])):
        for rows in map(bank.rows, np.array_split(indices, len(indices) // 64 + 1)):
            log_mel = torch.from_numpy(rows["log_mel"].astype(np.float32)).to(student.device)
            student.network(student.frontend.finish(log_mel))  # type: ignore[operator]
            taught.append(torch.from_numpy(rows["logits"].astype(np.float32)))
    return torch.cat(found), torch.cat(taught)


def _noise_embeddings(student: AudioModel, most: int) -> Tensor:
    """The student's embeddings of windows of steady noise, (windows, features)."""
    random = np.random.default_rng(1)
    noises = [steady_noise(random, student.clip_samples, student.sample_rate) for _ in range(min(most, _REFIT_NOISES))]
    with evaluating(student):
        return torch.cat(
            [student.embed(batch.to(student.device)) for batch in torch.tensor(np.array(noises)).split(64)]
        )


def measure_classes(student: AudioModel, bank: Bank, teacher_labels: Sequence[str]) -> list[Measured]:
    """The teacher's everyday classes that can be measured on a bank, best first. `student` has `TrainingHeads`."""
    wanted = set(files(__package__).joinpath("classes.txt").read_text("utf-8").splitlines())
    embeddings, taught = _embeddings_and_logits(student, bank, np.arange(len(bank)))
    logits = training_heads(student).linear(embeddings).detach().cpu().numpy()
    sources = np.concatenate([shard["source"] for shard in bank.shards])
    measured = []
    for column, label in enumerate(teacher_labels):
        present = taught[:, column].numpy() >= _PRESENT_LOGIT
        recordings = len(set(sources[present]))
        # A teacher with other labels than AudioSet's offers all of its classes.
        if recordings >= _FEWEST_RECORDINGS and (label in wanted or wanted.isdisjoint(teacher_labels)):
            measured.append(Measured(label, average_precision(logits[:, column], present), recordings))
    if not measured:
        raise TrainingError("no class is heard in enough held-out recordings to be measured; give more varied audio")
    return sorted(measured, key=lambda each: -each.average_precision)


@torch.no_grad()
def keep_classes(student: AudioModel, teacher_labels: Sequence[str], kept: set[str]) -> None:
    """Replace the `TrainingHeads` with the network's own kind of head, for the `kept` classes."""
    heads = training_heads(student)
    rows = [row for row, label in enumerate(teacher_labels) if label in kept]
    student.network.head = heads.original.requires_grad_(True)
    student.reset_head([teacher_labels[row] for row in rows], tagger=True)
    layers = list(student.head.modules())
    linear = next(layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d))
    linear.weight.copy_(heads.linear.weight[rows].view_as(linear.weight))
    # A new batch norm after the layer changes nothing but for its bias.
    bias = next(layer.bias for layer in layers if getattr(layer, "bias", None) is not None)
    bias.copy_(heads.linear.bias[rows])  # type: ignore[operator]
