"""The one type that every data set becomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from asczoo.audio import AudioSource
from asczoo.events import Event


@dataclass(frozen=True, eq=False)
class Clip:
    """A recording and what is known about it. `None` means "not annotated"; an empty tuple means "no event".

    Attributes:
        audio: A path, or an array of samples (which needs `sample_rate`).
        label: Its class, for classification.
        tags: The classes heard somewhere in it (weak labels), for detection.
        events: The sounds in it with their times (strong labels), for detection.
        group: Clips of one group (a place, a session, a source recording) stay on one side of a split.
        device: The recording device, for scores by device.
        sample_rate: The rate of an array, in Hz.
    """

    audio: AudioSource
    label: str | None = None
    tags: tuple[str, ...] | None = None
    events: tuple[Event, ...] | None = None
    group: str | None = None
    device: str | None = None
    sample_rate: int | None = None

    @property
    def path(self) -> Path | None:
        """The file, or None for a clip in memory."""
        return Path(self.audio) if isinstance(self.audio, str | Path) else None


def clip_names(clips: Sequence[Clip]) -> list[str]:
    """Each clip's file name, with as many of its folders as it takes to tell the files apart."""
    paths = [clip.path or Path(f"clip {number}") for number, clip in enumerate(clips)]
    depth, distinct = 1, len(set(paths))
    while len({path.parts[-depth:] for path in paths}) < distinct:
        depth += 1
    return [Path(*path.parts[-depth:]).as_posix() for path in paths]


def clip_tags(clip: Clip) -> set[str] | None:
    """The classes heard in a clip, from its tags and its events. None if it is unlabelled."""
    if clip.tags is None and clip.events is None:
        return None
    return {*(clip.tags or ()), *(event.label for event in clip.events or ())}
