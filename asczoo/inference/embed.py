"""`embed`: turn recordings into vectors of features."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, overload

import numpy as np

from asczoo.audio import AudioSource
from asczoo.audio.searching import audio_files
from asczoo.errors import AudioError
from asczoo.inference.predictor import as_runner
from asczoo.model import AudioModel
from asczoo.runtime import Runner


@overload
def embed(
    model: AudioModel | Runner,
    audio: AudioSource | Iterable[AudioSource],
    sample_rate: int | None = None,
    channel: int | None = None,
    hop: float | None = None,
    per_window: Literal[False] = False,
) -> np.ndarray: ...
@overload
def embed(
    model: AudioModel | Runner,
    audio: AudioSource | Iterable[AudioSource],
    sample_rate: int | None = None,
    channel: int | None = None,
    hop: float | None = None,
    *,
    per_window: Literal[True],
) -> list[np.ndarray]: ...
def embed(
    model: AudioModel | Runner,
    audio: AudioSource | Iterable[AudioSource],
    sample_rate: int | None = None,
    channel: int | None = None,
    hop: float | None = None,
    per_window: bool = False,
) -> np.ndarray | list[np.ndarray]:
    """Compute one embedding for each recording, as a float32 array (recordings, features).

    The embedding of a recording is the mean over its windows, without silence and pauses.

    Args:
        model: A classifier, a tagger or a detector. It can also be a `Predictor`, or come from `asczoo.runtime.load`.
        audio: A file, a folder or an array, or a list of them. A folder stands for `asczoo.data.audio_files(folder)`.
        sample_rate: The sample rate of arrays, in Hz.
        channel: The one channel to use, counted from 0. If `None`, the channels are mixed.
        hop: The distance between two windows in seconds. If `None`, it is the same as in `predict`.
        per_window: Whether to return a list instead, with an array (windows, features) for each recording.

    Example:
        >>> import asczoo
        >>> asczoo.embed(asczoo.create("fused_mobile.esc50"), "recording.wav").shape
        (1, 192)
    """
    runner = as_runner(model, "embed")
    is_one = isinstance(audio, str | os.PathLike) or hasattr(audio, "shape") or not isinstance(audio, Iterable)
    sources = [each for source in ([audio] if is_one else audio) for each in _recordings(source)]  # type: ignore
    if not sources:
        raise AudioError("there are no recordings to embed; the list is empty")
    if not per_window:
        return np.stack([found.vector for found in runner.embed(sources, sample_rate, channel, hop)])
    parts: list[list[np.ndarray]] = [[] for _ in sources]
    runner.embed(sources, sample_rate, channel, hop, lambda number, _, vectors: parts[number].append(vectors))
    return [np.concatenate(each) for each in parts]


def _recordings(source: AudioSource) -> list[AudioSource]:
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(folder := Path(source).expanduser()):  # noqa: PTH112
        return [source]
    if not (files := audio_files(folder)):
        raise AudioError(f"{source}: there is no audio file in this folder or under it")
    return [*files]
