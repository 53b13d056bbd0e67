"""Make a pruned model answer as its original does, whatever the task. None of this needs labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asczoo.blocks.heads import Detection
from asczoo.model import AudioModel, Task, evaluating
from asczoo.spec import UnknownRule
from asczoo.training.losses import LossTerm, Step

_TEMPERATURE = 2.0
_RIDGE = 1e-3
_DECIMALS = 4


class Imitation(LossTerm):
    """Distillation from a model with the student's front end, whose network takes the student's own spectrogram."""

    def __init__(self, original: AudioModel) -> None:
        super().__init__()
        self.teacher = original.network

    def train(self, mode: bool = True) -> "Imitation":
        return super().train(False)

    def forward(self, step: Step) -> Tensor:
        with torch.no_grad(), step.autocast():
            taught = _distributions(self.teacher(step.batch.signal), step.model.task)
        return divergence(step.output, [logits.softmax(-1) for logits in taught], step.model.task)


def divergence(output: Tensor | Detection, targets: Sequence[Tensor], task: Task) -> Tensor:
    """The KL divergence of a network's output from probabilities that have the shapes of `_distributions`."""
    terms = [
        functional.kl_div(logits.log_softmax(-1), target, reduction="none").sum(-1).mean()
        for logits, target in zip(_distributions(output, task), targets, strict=True)
    ]
    return torch.stack(terms).sum() * _TEMPERATURE**2


def sample_answers(output: Tensor | Detection, task: Task) -> list[Tensor]:
    """Targets for `divergence`, drawn from a network's own probabilities."""
    return [torch.distributions.OneHotCategorical(logits=x.detach()).sample() for x in _distributions(output, task)]


def _distributions(output: Tensor | Detection, task: Task) -> list[Tensor]:
    """A network's output as softened logits whose last axis is one choice.

    Each choice gets one more logit, fixed at 0. That makes a softmax of a sigmoid. For a classifier it keeps the level
    of the logits, which a rule for unknown sounds may read.
    """
    parts = output if isinstance(output, Detection) else [output]
    choices = (part if task == "classification" else part.unsqueeze(-1) for part in parts)
    return [functional.pad(logits.float() / _TEMPERATURE, (0, 1)) for logits in choices]


def transfer_rule(rule: UnknownRule, original: AudioModel, small: AudioModel, windows: Tensor) -> UnknownRule:
    """The original's rule for unknown sounds, fitted to the pruned model on `windows` (count, samples).

    A linear map between the two embeddings carries the prototypes over, also those of classes that the windows lack.
    The threshold stays as many standard deviations from the mean familiarity as it was.
    """
    (old_logits, old), (new_logits, new) = _hear(original, windows), _hear(small, windows)
    moved = rule
    if rule.prototypes:
        centre = new.mean(0) + (rule.centre - old.mean(0)) @ _linear_map(old - old.mean(0), new)
        # The new vectors give each window about the same products as the old ones did.
        mapping = _linear_map(new - centre, old - rule.centre).T
        prototypes, rivals = (np.reshape(rows, (-1, len(mapping))) @ mapping for rows in (rule.prototypes, rule.rivals))
        length = np.linalg.norm(new - centre, axis=1).mean() / np.linalg.norm(old - rule.centre, axis=1).mean()
        values = {"centre": centre, "prototypes": length * prototypes, "rivals": length * rivals}
        moved = replace(rule, **{name: each.round(_DECIMALS).tolist() for name, each in values.items()})
    before, after = rule.familiarity(old_logits, old), moved.familiarity(new_logits, new)
    threshold = after.mean() + (rule.threshold - before.mean()) * after.std() / max(before.std(), 1e-12)
    return replace(moved, threshold=round(float(threshold), _DECIMALS))


def _linear_map(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The matrix that best maps the rows of `inputs` to those of `targets`, by ridge regression."""
    product = inputs.T @ inputs
    ridge = (_RIDGE * product.diagonal().mean() + 1e-12) * np.eye(len(product))
    return np.linalg.solve(product + ridge, inputs.T @ targets)


def _hear(model: AudioModel, windows: Tensor) -> list[np.ndarray]:
    """The logits and the embeddings of the windows."""
    with evaluating(model):
        outputs = [model.forward_and_embed(batch.to(model.device)) for batch in windows.split(32)]
    return [torch.cat(parts).cpu().double().numpy() for parts in zip(*outputs, strict=True)]
