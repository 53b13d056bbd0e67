"""A model's answers for a data set, from cached audio."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from asczoo.data import Clip, decode_clips
from asczoo.inference.engine import SECONDS_WORTH_CONVERTING, USEFUL_THREADS, Engine
from asczoo.inference.prediction import Prediction
from asczoo.inference.scoring import Scorer, module_scorer, score_streams
from asczoo.model import AudioModel, evaluating
from asczoo.progress import progress_bar

_CHUNK_SAMPLES = 1 << 20


def predict_clips(
    model: AudioModel, clips: Sequence[Clip], progress: bool = True, scorer: Scorer | None = None
) -> Iterator[Prediction]:
    """What `predict` gives for each clip, from cached audio."""
    recordings = decode_clips(clips, model.sample_rate, model.resampler, progress)
    streams = (
        (samples[start : start + _CHUNK_SAMPLES] for start in range(0, len(samples), _CHUNK_SAMPLES))
        for samples in recordings
    )
    with evaluating(model), progress_bar("Scoring", len(clips), progress) as advance:
        score, threads = scorer or module_scorer(model), 1
        if not scorer and sum(map(len, recordings)) >= SECONDS_WORTH_CONVERTING * model.sample_rate:
            engine = Engine(model, threads, lazy=False)
            if engine.converted:
                score, threads = engine, min(torch.get_num_threads(), USEFUL_THREADS)
        for prediction in score_streams(model, score, streams, threads):
            yield prediction
            advance()


def score_clips(
    model: AudioModel, clips: Sequence[Clip], progress: bool = True, scorer: Scorer | None = None
) -> np.ndarray:
    """The probabilities of `predict_clips`, (clips, classes)."""
    rows = [list(prediction.scores.values()) for prediction in predict_clips(model, clips, progress, scorer)]
    return np.reshape(rows, (len(clips), len(model.labels)))
