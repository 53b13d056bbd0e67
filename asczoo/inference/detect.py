"""`detect`: find the events in a recording with any kind of model."""

from typing import overload

from asczoo.audio import AudioSource
from asczoo.events import Event
from asczoo.inference.predictor import as_runner
from asczoo.model import AudioModel
from asczoo.runtime import Runner


@overload
def detect(
    model: AudioModel | Runner,
    audio: AudioSource,
    sample_rate: int | None = None,
    channel: int | None = None,
    hop: float | None = None,
) -> list[Event]: ...
@overload
def detect(
    model: AudioModel | Runner,
    audio: list | tuple,
    sample_rate: int | None = None,
    channel: int | None = None,
    hop: float | None = None,
) -> list[list[Event]]: ...
def detect(
    model: AudioModel | Runner,
    audio: AudioSource | list | tuple,
    sample_rate: int | None = None,
    channel: int | None = None,
    hop: float | None = None,
) -> list[Event] | list[list[Event]]:
    """Find the events in a recording of any length, sorted by onset. A list of recordings gives a list for each.

    The thresholds come from `model.decoding`. `tune_decoding` can set them for a number of false alarms per hour.

    Args:
        model: A classifier, a tagger or a detector. It can also be a `Predictor`, or come from `asczoo.runtime.load`.
        audio: A local file or an array, or a list of them.
        sample_rate: The sample rate of arrays, in Hz.
        channel: The one channel to use, counted from 0. If `None`, the channels are mixed.
        hop: The distance between two windows in seconds. If `None`, it is the one that the thresholds were set for.

    Example:
        >>> import asczoo
        >>> events = asczoo.detect(asczoo.create("fused_mobile.general"), "recording.wav")
        >>> rows = [(event.onset, event.offset, event.label) for event in events]
    """
    return as_runner(model, "detect").detect(audio, sample_rate, channel, hop)
