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
from asczoo.training.general.mixtures import Mixer, Mixture
from asczoo.training.general.teacher import SAMPLE_RATE

_TAGGER = "fused_mobile.general"
# A wanted sound must be clear. An unwanted one, which would be a wrong label, need only be possible.
_CLEAR, _POSSIBLE = 0.8, 0.25


def other_sounds(folder: str, lacking: Sequence[str], progress: bool) -> list[Clip]:
    """The recordings in a folder in which the general tagger hears none of the classes `lacking`."""
    clips, scores = _tagged(folder, lacking, progress)
    if kept := [clip for clip, row in zip(clips, scores, strict=True) if (row < _POSSIBLE).all()]:
        return kept
    raise DataError(f"{folder} holds no recording without {', '.join(lacking)}.")


def negative_mixtures(folder: str, having: Sequence[str], count: int, seed: int, progress: bool) -> list[Clip]:
    """`count` one-second clips of no class, at 16 kHz, with as many for each of the general tagger's classes `having`.

    Each is a recording of that class from the folder, at another speed, often over other recordings of the folder.
    A class that is listed twice gets twice as many.
    """
    clips, scores = _tagged(folder, having, progress)
    audio = decode_clips(clips, SAMPLE_RATE, progress=progress)
    mixtures: list[Mixture] = []
    for place, (label, column) in enumerate(zip(having, scores.T, strict=True)):
        if not (wanted := column >= _CLEAR).any():
            raise DataError(f"{folder} holds no recording of {label}.")
        mixer = Mixer(audio, wanted, [], synthetic=0, foreground=wanted)
        made = (mixer(number, number) for number in itertools.count((seed << 40) + (place << 32)))
        # A mixture that is not `labelled` was changed so much that it could pass for another sound.
        mixtures += itertools.islice((mixture for mixture in made if mixture.labelled), count // len(having))
    return [Clip(mixture.window, tags=(), sample_rate=SAMPLE_RATE) for mixture in mixtures]


def _tagged(folder: str, labels: Sequence[str], progress: bool) -> tuple[list[Clip], np.ndarray]:
    """The recordings in a folder, and their scores (recordings, labels). A label is a class's name up to its comma."""
    clips = load_clips(audio_files(Path(folder).expanduser()))
    if not labels:
        return clips, np.zeros((len(clips), 0))
    tagger = zoo.create(_TAGGER)
    names = [label.partition(",")[0] for label in tagger.labels]
    for label in sorted(set(labels) - set(names)):
        raise TrainingError(f"{_TAGGER} has no class {label!r}{suggestion(label, names)}")
    return clips, score_clips(tagger, clips, progress)[:, [names.index(label) for label in labels]]
