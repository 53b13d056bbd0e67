"""Fit the rule by which a classifier tells that a sound is none of its classes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple, cast

import numpy as np
import torch

from asczoo.audio import Samples, load_audio
from asczoo.audio.windows import adjacent_windows
from asczoo.data import Clip, ClipSource, decode_clips, load_clips
from asczoo.data.clip import is_background
from asczoo.data.relations import named_groups
from asczoo.data.sources import labelled, load_background
from asczoo.errors import DataError, ModelError, TrainingError
from asczoo.inference.predict import check_model
from asczoo.metrics.classification import label_indices
from asczoo.model import AudioModel, evaluating
from asczoo.runtime.decisions import PAUSE_RATIO, sound_levels
from asczoo.spec import SILENCE, UnknownRule
from asczoo.spec.unknown import LOGITS_PER_COSINE

# A long recording is judged in pieces. As a whole it is known if any one window is, which would set the bar too high.
_PIECE_SECONDS = 5.0
_MOST_PIECES = 1000
# To stand in for another recording, a training clip is played faster or slower by this many octaves.
_OCTAVES = (0.2, 0.5)
_FLOOR_DECIBELS = (25, 50)
_FEWEST_ALTERED = 50
# Held-out recordings set the threshold alone if at least this many of them are to fall under it.
_ENOUGH_REJECTED = 2
# The covariance of the background is used from this many pieces on, with this much of its mean variance added.
_FEWEST_NEGATIVES, _SHRINKAGE = 20, 0.6
# The background is clustered into at most this many rivals, with at least ten windows for each.
_MOST_RIVALS, _RIVAL_WEIGHT, _CLUSTERING_ROUNDS = 32, 0.6, 20
# The threshold lies midway between the classes and this quantile of the background.
_BACKGROUND_QUANTILE = 0.9
_DECIMALS = 4


class _Piece(NamedTuple):
    """A model's outputs for the windows of a few seconds of sound, without pauses. Each array has a row a window."""

    clip: Clip
    logits: np.ndarray
    embeddings: np.ndarray
    levels: np.ndarray


def fit_unknown_rule(
    model: AudioModel,
    clips: ClipSource,
    background: ClipSource | None = None,
    *,
    held_out: ClipSource | None = None,
    rejected: float = 0.05,
    seed: int = 0,
    progress: bool = True,
) -> UnknownRule:
    """Give a trained classifier a rule for unknown sounds: set `model.unknown`, and return it.

    The rule compares an embedding with the mean of each class. With a `background`, it also compares it with the
    kinds of sound in that, and takes the largest logit into account.

    Args:
        model: A classifier, or a tagger that was trained on one label a clip. Its weights are not changed.
        clips: The labelled recordings that it was trained on. Those with `tags=()` count as background.
        background: Recordings of none of the classes.
        held_out: Labelled recordings that it was not trained on, which set the threshold. Without enough of them,
            it is the lower of two estimates from the training clips: with each left out of its class's mean, and with
            each played at another speed.
        rejected: The fraction of new recordings of its own classes that the threshold aims to call unknown.
        seed: Fixes every random draw.
        progress: Whether to show progress bars in a terminal.
    """
    check_model(model, "fit_unknown_rule")
    if model.task == "detection":
        raise ModelError("a detector takes no rule for unknown sounds; it gives them no events")
    if not 0 < rejected < 0.5:
        raise TrainingError(f"rejected is {rejected!r}; it must be a fraction over 0 and under 0.5")
    found = load_clips(clips)
    known, unseen = labelled(found), [] if held_out is None else labelled(load_clips(held_out, "validation"))
    label_indices([str(clip.label) for clip in known + unseen], model.labels)
    others = [clip for clip in found if is_background(clip)] + (load_background(background) if background else [])
    set_rule(model, known, others, unseen, rejected, seed, progress)
    return cast(UnknownRule, model.unknown)


def set_rule(
    model: AudioModel,
    clips: Sequence[Clip],
    background: Sequence[Clip],
    held_out: Sequence[Clip] | np.ndarray,
    rejected: float,
    seed: int,
    progress: bool,
) -> np.ndarray:
    """Do the work of `fit_unknown_rule` on clips that are already checked.

    Return the familiarities of the held-out recordings. They can be the `held_out` of a model that was trained alike.
    """
    random = np.random.default_rng(seed)
    clips = [replace(clip, group=group) for clip, group in zip(clips, named_groups(clips), strict=True)]
    training, negatives = (_pieces(model, part, random, progress) for part in (clips, background))
    if not training:
        raise DataError("A rule for unknown sounds needs recordings with sound, and these are all silent.")
    rule, whitening = _prototype_rule(training, negatives, random)
    if not isinstance(held_out, np.ndarray):
        held_out = _familiarities(rule, _pieces(model, held_out, random, progress))
    estimates = []  # pairs of familiarities and a factor on the fraction that may fall under the threshold
    if len(held_out) * rejected < _ENOUGH_REJECTED:
        altered = _pieces(model, clips * math.ceil(_FEWEST_ALTERED / len(clips)), random, progress, alter=True)
        # A prototype of few recordings gets worse without one of them, so that estimate is too cautious.
        factor = 1 + 2 * len(rule.prototypes) / len(training)
        estimates = [(_familiarities(rule, altered), 1.0), (_left_out_familiarities(rule, whitening, training), factor)]

    def bound(fraction: float) -> float:
        # Even a few held-out recordings can show that an estimate from the training clips is far too high.
        measured = _lower_bound(held_out, max(fraction, 1.5 / (len(held_out) + 1)))
        return min([measured, *(_lower_bound(values, min(factor * fraction, 0.5)) for values, factor in estimates)])

    threshold = bound(rejected)
    if negatives:  # A few recordings give a noisy bound, so the background steadies it, within a limit.
        middle = (threshold + float(np.quantile(_familiarities(rule, negatives), _BACKGROUND_QUANTILE))) / 2
        threshold = min(middle, bound(min(2 * rejected, 0.5)))
    model.unknown = replace(rule, threshold=math.floor(threshold * 10**_DECIMALS) / 10**_DECIMALS)
    return held_out


def _prototype_rule(
    training: Sequence[_Piece], negatives: Sequence[_Piece], random: np.random.Generator
) -> tuple[UnknownRule, np.ndarray]:
    """Return a rule with a prototype for each of the sorted labels, and a whitening matrix (features, features).

    A prototype is the direction from the centre to the mean embedding of its class, times that matrix. With a
    background the matrix is its inverse covariance, as in linear discriminant analysis: directions in which other
    sounds vary count little. Each cluster of the background then gives a rival in the same way.
    """
    labels = sorted({str(piece.clip.label) for piece in training})
    means = np.array([_mean([piece for piece in training if piece.clip.label == label]) for label in labels])
    # Seen from the mean of the classes, one or two of them would have no direction that tells them from other sounds.
    centre, whitening, rivals = means.mean(axis=0) / 2, np.eye(means.shape[1]), means[:0]
    if len(negatives) >= _FEWEST_NEGATIVES:
        others = np.concatenate([piece.embeddings for piece in negatives])
        centre, covariance = others.mean(axis=0), np.atleast_2d(np.cov(others.T))
        whitening = np.linalg.inv(covariance + (_SHRINKAGE * covariance.diagonal().mean() + 1e-12) * whitening)
        root = np.linalg.cholesky(whitening)
        clusters = _cluster(_unit((others - centre) @ root), min(_MOST_RIVALS, len(others) // 10), random)
        rivals = _RIVAL_WEIGHT * _unit(clusters @ root.T)
    values = (
        each.astype(float).round(_DECIMALS).tolist() for each in (centre, _unit((means - centre) @ whitening), rivals)
    )
    return UnknownRule(0, *values, logit_weight=bool(negatives) / LOGITS_PER_COSINE), whitening  # type: ignore[misc]


def _cluster(directions: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Spherical k-means: unit vectors (vectors, features) -> the directions of up to `count` clusters."""
    clusters = random.choice(directions, count, replace=False)
    for _ in range(_CLUSTERING_ROUNDS):
        nearest = (directions @ clusters.T).argmax(axis=1)
        clusters = _unit((np.unique(nearest)[:, None] == nearest) @ directions)
    return clusters


def _left_out_familiarities(rule: UnknownRule, whitening: np.ndarray, training: Sequence[_Piece]) -> np.ndarray:
    """The familiarity of each piece when the prototype of its class is made without its group, or without its clip."""
    familiarities: list[float] = []
    for number, label in enumerate(sorted({str(piece.clip.label) for piece in training})):
        members = [piece for piece in training if piece.clip.label == label]
        has_groups = len({piece.clip.group for piece in members}) > 1
        keys = np.array([hash(piece.clip.group if has_groups else piece.clip) for piece in members])
        means, prototypes = np.array([_mean([piece]) for piece in members]), np.array(rule.prototypes)
        for key, piece in zip(keys, members, strict=True):
            if (keys != key).any():
                prototypes[number] = _unit((means[keys != key].mean(axis=0) - rule.centre) @ whitening)
                familiarities.append(rule.familiarity(piece.logits, piece.embeddings, prototypes).max())
    return np.array(familiarities)


def _lower_bound(values: np.ndarray, fraction: float) -> float:
    """The value under which that fraction of further values is expected to fall. Infinite with under two values."""
    count = len(values)
    if count < 2:
        return math.inf
    if fraction * (count + 1) >= 1:
        return float(np.quantile(values, fraction, method="weibull"))
    # It lies under all of the values, so take them as normal. The second factor turns the quantile into Student's.
    normal = NormalDist().inv_cdf(1 - fraction)
    reach = normal * (1 + (normal**2 + 1) / (4 * count - 4)) * math.sqrt(1 + 1 / count)
    return float(min(values.min(), values.mean() - reach * values.std(ddof=1)))


def _mean(pieces: Sequence[_Piece]) -> np.ndarray:
    return np.mean([np.average(piece.embeddings, axis=0, weights=piece.levels) for piece in pieces], axis=0)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _familiarities(rule: UnknownRule, pieces: Sequence[_Piece]) -> np.ndarray:
    """The familiarity of each piece's most familiar window, (pieces,)."""
    return np.array([rule.familiarity(piece.logits, piece.embeddings).max() for piece in pieces])


def _pieces(
    model: AudioModel, clips: Sequence[Clip], random: np.random.Generator, progress: bool, alter: bool = False
) -> list[_Piece]:
    """Run the model on up to `_MOST_PIECES` pieces of the clips, with about as many of each class."""
    rate, length = model.sample_rate, max(model.clip_samples, round(_PIECE_SECONDS * model.sample_rate))
    by_label: dict[str | None, list[tuple[Clip, Samples]]] = {}
    for clip, samples in zip(clips, decode_clips(clips, rate, model.resampler, progress), strict=True):
        parts = np.array_split(samples, max(1, len(samples) // length))
        if clip.label is not None and len(parts) > 1:  # a pause in a long recording is not a sound of its class
            levels = np.array([part.std() for part in parts])
            parts = [parts[index] for index in np.flatnonzero(levels >= 0.1 * np.quantile(levels, 0.9))]
        by_label.setdefault(clip.label, []).extend((clip, part) for part in parts)
    pieces = []
    for members in by_label.values():
        for index in random.permutation(len(members))[: -(-_MOST_PIECES // len(by_label))]:
            clip, samples = members[index]
            pieces.append(_hear(model, clip, _altered(samples, rate, random) if alter else samples))
    return [piece for piece in pieces if piece is not None]


def _altered(samples: Samples, rate: int, random: np.random.Generator) -> Samples:
    """A stand-in for another recording of the same class: the samples at another speed, over a noise floor."""
    speed = 2 ** (random.choice([-1, 1]) * random.uniform(*_OCTAVES))
    played = load_audio(samples, rate, round(rate * speed))
    floor = samples.std() * 10 ** (-random.uniform(*_FLOOR_DECIBELS) / 20)
    return played + floor * random.standard_normal(len(played), np.float32)


def _hear(model: AudioModel, clip: Clip, samples: Samples) -> _Piece | None:
    """The piece for some samples of a clip, or None if they are silent."""
    windows = adjacent_windows(samples, model.clip_samples)[:, : len(samples)]
    levels = sound_levels(windows, SILENCE)[:, 0]
    if not levels.any():
        return None
    counted = levels >= PAUSE_RATIO * levels.max()
    with evaluating(model):
        outputs = model.forward_and_embed(torch.from_numpy(windows[counted]).to(model.device))
    logits, embeddings = (output.float().cpu().numpy() for output in outputs)
    return _Piece(clip, logits, embeddings, levels[counted])
