"""Recordings of other sounds than a model's classes, picked from an unlabelled collection."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from asczoo import zoo
from asczoo.data import Clip, audio_files, decode_clips, load_clips
from asczoo.errors import DataError, TrainingError
from asczoo.evaluation import score_clips
from asczoo.text import suggestion
from asczoo.training.general.mixtures import Mixer
from asczoo.training.general.teacher import SAMPLE_RATE

_TAGGER = "fused_mobile.general"
# A wanted sound must be clear. An unwanted one, which would be a wrong label, need only be possible.
_CLEAR, _LIKELY, _POSSIBLE = 0.8, 0.5, 0.25


def other_sounds(folder: str, lacking: Sequence[str], progress: bool) -> list[Clip]:
    """The recordings in a folder in which the general tagger hears none of the classes `lacking`."""
    clips = _recordings(folder)
    scores = _scores(clips, lacking, progress)
    if kept := [clip for clip, row in zip(clips, scores, strict=True) if (row < _POSSIBLE).all()]:
        return kept
    raise DataError(f"{folder} holds no recording without {', '.join(lacking)}.")


def negative_mixtures(folder: str, having: Sequence[str], count: int, seed: int, progress: bool) -> list[Clip]:
    """Up to `count` one-second clips of no class, at 16 kHz, of the general tagger's classes `having` in equal parts.

    Each is a mixture around a recording of that class from the folder, in which the tagger still hears the class.
    A class that is listed twice gets twice as many.
    """
    clips = _recordings(folder)
    scores, audio = _scores(clips, having, progress), decode_clips(clips, SAMPLE_RATE, progress=progress)
    negatives: list[Clip] = []
    for place, (label, column) in enumerate(zip(having, scores.T, strict=True)):
        if not (wanted := column >= _CLEAR).any():
            raise DataError(f"{folder} holds no recording of {label}.")
        mixer = Mixer(audio, np.zeros_like(wanted), [], synthetic=0, foreground=wanted)
        first = (seed << 40) + (place << 32)
        windows = (mixer(number, number).window for number in range(first, first + count // len(having)))
        made = [Clip(window, tags=(), sample_rate=SAMPLE_RATE) for window in windows]
        # The others were changed so much that they could pass for one of the model's classes.
        negatives += itertools.compress(made, _scores(made, [label], progress)[:, 0] >= _LIKELY)
    return negatives


def _recordings(folder: str) -> list[Clip]:
    return load_clips(audio_files(Path(folder).expanduser()))


def _scores(clips: Sequence[Clip], labels: Sequence[str], progress: bool) -> np.ndarray:
    """The general tagger's scores (clips, labels). A label is a class's name up to its comma."""
    if not labels:
        return np.zeros((len(clips), 0))
    tagger = zoo.create(_TAGGER)
    names = [label.partition(",")[0] for label in tagger.labels]
    for label in sorted(set(labels) - set(names)):
        raise TrainingError(f"{_TAGGER} has no class {label!r}{suggestion(label, names)}")
    return score_clips(tagger, clips, progress)[:, [names.index(label) for label in labels]]
