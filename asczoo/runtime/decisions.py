"""The rules that turn a network's outputs into an answer: silence, unknown sounds, pauses and pooling.

Export runs these same functions on symbolic arrays to write them into an ONNX file. So no result depends on a branch,
and they use only the NumPy operations that `deployment/symbolic.py` lists.
"""

from typing import Any, NamedTuple

import numpy as np

from asczoo.spec import Spec

#: A silent window also has no peak over this many times `Spec.silence`. An idle GSM codec reaches 8 times that.
SILENT_PEAK = 11
# A window below −66 dBFS is the microphone's noise floor if another window of the recording is 12 dB louder.
_FLOOR, _FLOOR_RATIO = 5e-4, 0.25
# A window that is 30 dB below the loud part of its recording is a pause.
PAUSE_RATIO = 0.03
# A probability counts as at least this, so that one window cannot veto a class.
_LEAST_SCORE = 1e-7


class Scores(NamedTuple):
    """A model's answers for a batch of windows.

    Attributes:
        clip: Probabilities, (windows, classes).
        frames: A detector's probabilities for each frame, (windows, frames, classes).
        unknown: Whether the model's rule rejects each window, (windows, 1), if it has a rule.
        embeddings: (windows, features), if they were computed.
        known: For a classifier with a rule, how likely each window is to hold one of the classes, (windows, 1). It is
            under 0.5 where the window is unknown.
    """

    clip: Any
    frames: Any = None
    unknown: Any = None
    embeddings: Any = None
    known: Any = None


def scores_from_logits(spec: Spec, logits: Any, embeddings: Any = None, frame_logits: Any = None) -> Scores:
    """Convert logits (windows, classes) and frame logits (windows, frames, classes) to `Scores`."""
    is_classifier, rule, unknown, known = spec.task == "classification", spec.unknown, None, None
    if rule:
        margin = rule.familiarity(logits, embeddings) - rule.threshold
        unknown, known = margin < 0, _sigmoid(rule.steepness * margin) if is_classifier else None
    clip = _softmax(logits) if is_classifier else _sigmoid(logits)
    return Scores(clip, None if frame_logits is None else _sigmoid(frame_logits), unknown, embeddings, known)


def exported_scores(outputs: dict[str, np.ndarray]) -> Scores:
    """Convert the outputs of an exported file, for a batch of single windows, to `Scores`."""
    unknown, known = (outputs[name][:, None] if name in outputs else None for name in ("unknown", "known"))
    return Scores(outputs["scores"], outputs.get("frame_scores"), None if unknown is None else unknown > 0, known=known)


def sound_levels(windows: Any, silence: float) -> Any:
    """Return each window's standard deviation, or zero if it is silent: (windows, samples) -> (windows, 1)."""
    centred = windows - windows.mean(axis=-1, keepdims=True)
    deviations = np.sqrt((centred * centred).mean(axis=-1, keepdims=True))
    audible = deviations >= silence
    if isinstance(audible, np.ndarray) and audible.all():  # the usual case needs no peaks
        return deviations
    return deviations * (audible | (np.abs(centred).max(axis=-1, keepdims=True) >= SILENT_PEAK * silence))


def without_silence(spec: Spec, scores: Scores, levels: Any) -> Scores:
    """Replace the scores of silent windows: a classifier's become equal, and all others zero."""
    sounding = levels > 0
    return Scores(
        np.where(sounding, scores.clip, 1 / len(spec.labels) if spec.task == "classification" else 0.0),
        None if scores.frames is None else scores.frames * sounding[..., None],
        None if scores.unknown is None else scores.unknown & sounding,
        known=None if scores.known is None else scores.known * sounding,
    )


def event_weights(scores: Scores, levels: np.ndarray) -> np.ndarray:
    """Return the factor (windows, 1) on each window's scores when events are decoded. It is 0 if silent or unknown.

    A softmax says only which class is nearest. Without `known`, a higher threshold would hardly remove false alarms.
    """
    counted = levels > 0 if scores.unknown is None else (levels > 0) & ~scores.unknown
    return counted.astype(np.float32) if scores.known is None else counted * scores.known


def pool(spec: Spec, scores: Any, levels: Any, unknown: Any, spans: Any) -> tuple[Any, Any]:
    """Pool windows into a recording's scores (..., 1, classes) and its unknown flag (..., 1, 1), or None for no rule.

    Args:
        scores: From `without_silence`, (..., windows, classes).
        levels: From `sound_levels`, (..., windows, 1).
        unknown: From `without_silence`, (..., windows, 1), or None.
        spans: The number of samples that each window is the first to cover, (windows, 1). A short tail counts little.
    """
    if spec.task == "detection":
        return scores.max(axis=-2, keepdims=True), None
    counted = counted_windows(levels, skip_pauses=spec.task == "classification")
    if unknown is not None:
        known = counted & ~unknown
        unknown = known.sum(axis=-2, keepdims=True) < 1
        # If every window is unknown, all of them vote, so that the scores still give the nearest class.
        counted = known | (counted & unknown)
    if spec.task == "tagging":  # a mean would hide a short sound
        return (scores * counted).max(axis=-2, keepdims=True), unknown
    # A geometric mean: the windows are evidence about one class, and a plain mean stays unsure however many agree.
    weights = spans * counted
    logs = (weights * np.log(np.maximum(scores, _LEAST_SCORE))).sum(axis=-2, keepdims=True)
    return _softmax(logs / weights.sum(axis=-2, keepdims=True)), unknown


def counted_windows(levels: Any, skip_pauses: bool) -> Any:
    """Return whether each window counts: it is not silence or a noise floor, nor a pause if `skip_pauses`."""
    counted = levels >= np.minimum(_FLOOR, _FLOOR_RATIO * levels.max(axis=-2, keepdims=True))
    return counted & (levels >= PAUSE_RATIO * _loud_level(levels, counted)) if skip_pauses else counted


def _loud_level(levels: Any, counted: Any) -> Any:
    """Return the sound level of the loud part of a recording, (..., 1, 1).

    The loudest windows are skipped, so that one bang cannot turn a long scene into a pause. Two windows or one in
    forty are skipped, whichever is more, but at most one in ten.
    """
    others = counted.sum(axis=-2, keepdims=True) - 1
    skipped = np.floor(np.minimum(others / 10, np.maximum(others / 40, 2)))
    return -np.take_along_axis(np.sort(-levels, axis=-2), skipped.astype(np.int64), axis=-2)


def _softmax(logits: Any) -> Any:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _sigmoid(logits: Any) -> Any:
    return 1 / (1 + np.exp(-np.maximum(logits, -80)))  # the limit keeps the exponential from overflowing
