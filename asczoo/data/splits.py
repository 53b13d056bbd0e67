"""Hold out part of a data set without letting a recording, a copy of it or its group appear on both sides."""

import hashlib
import os
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from asczoo.audio.arrays import as_frames
from asczoo.data.clip import Clip, clip_tags
from asczoo.errors import DataError

_GLIMPSE_BYTES = 4096


def split_clips(clips: Sequence[Clip], fraction: float = 0.2, seed: int = 0) -> tuple[list[Clip], list[Clip]]:
    """Divide clips into (training, held out), holding out about `fraction` of each class.

    `related_clips` stay together. Every class keeps a training clip, and has a held-out one if its groups allow it.
    Unlabelled clips are for training, unless they are related to a held-out clip.
    """
    if not 0 <= fraction < 1:
        raise DataError(f"The share to hold out must be at least 0 and under 1, not {fraction}.")
    if fraction == 0:
        return list(clips), []
    families = related_clips(clips)
    random.Random(seed).shuffle(families)
    counts = [Counter(name for index in family for name in _classes(clips[index])) for family in families]
    totals = Counter(name for clip in clips for name in _classes(clip))
    targets = {name: max(1, round(fraction * total)) for name, total in totals.items()}
    held: Counter[str] = Counter()
    chosen: set[int] = set()

    def cost(count: Counter[str]) -> float:
        """How much further from their targets the classes would be with this family held out too."""
        if any(held[name] + size >= totals[name] for name, size in count.items()):
            return float("inf")
        gaps = [(held[name] - targets[name], size, targets[name]) for name, size in count.items()]
        return sum((abs(gap + size) - abs(gap)) / target for gap, size, target in gaps)

    for number, count in enumerate(counts):
        if cost(count) < 0:
            chosen.add(number)
            held.update(count)
    for name in sorted(totals):  # a class whose groups are all too large gives up the one that fits best
        if not held[name]:
            excess, number = min((cost(count), number) for number, count in enumerate(counts) if name in count)
            if excess < float("inf"):
                chosen.add(number)
                held.update(counts[number])
    out = {index for number in chosen for index in families[number]}
    return [clip for index, clip in enumerate(clips) if index not in out], [clips[index] for index in sorted(out)]


def related_clips(clips: Sequence[Clip]) -> list[list[int]]:
    """Partition the positions of `clips` into families that must not be separated.

    Clips are related if they share a group, have identical bytes, or are files that differ only in their extension.
    """
    parents = list(range(len(clips)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    everything = range(len(clips))
    # "Park" and "park" are more likely a slip than two places, and joining two groups can do no harm.
    groups = [None if clip.group is None else str(clip.group).casefold().strip(" .") for clip in clips]
    links = _alike(everything, groups) + _alike(everything, map(_stem, clips))
    # Most files differ within a few kilobytes, so only those that do not are read in full.
    for similar in _alike(everything, (_digest(clip, whole=False) for clip in clips)):
        links += _alike(similar, (_digest(clips[index], whole=True) for index in similar))
    for first, *others in links:
        for other in others:
            parents[root(other)] = root(first)
    families = defaultdict(list)
    for index in everything:
        families[root(index)].append(index)
    return list(families.values())


def unrelated_clips(held: Sequence[Clip], training: Sequence[Clip], notes: list[str]) -> list[Clip]:
    """The validation clips that share no recording or group with training. Adds to `notes` if others do."""
    families = related_clips([*held, *training])
    kept = sorted(index for family in families if max(family) < len(held) for index in family)
    if not kept:
        raise DataError("Every validation recording is also among the training ones, or in a group with one of them.")
    if len(kept) < len(held):
        notes.append(f"{len(held) - len(kept)} validation recordings share audio or a group with training; not scored.")
    return [held[index] for index in kept]


def _classes(clip: Clip) -> list[str]:
    if clip.label is not None:
        return [clip.label]
    tags = clip_tags(clip)
    return [] if tags is None else sorted(tags) or [""]


def _alike(indices: Iterable[int], keys: Iterable[Hashable | None]) -> list[list[int]]:
    """The sets of two or more indices that share a key other than None."""
    members = defaultdict(list)
    for index, key in zip(indices, keys, strict=True):
        if key is not None:
            members[key].append(index)
    return [indices for indices in members.values() if len(indices) > 1]


def _stem(clip: Clip) -> str | None:
    return os.fspath(clip.audio).rpartition(".")[0] or None if isinstance(clip.audio, str | os.PathLike) else None


def _digest(clip: Clip, whole: bool) -> Hashable | None:
    """A fingerprint of all of a clip's bytes, or of its size and its middle. None if it cannot be read."""
    if not isinstance(clip.audio, str | os.PathLike):
        frames = as_frames(clip.audio, "clip")
        return len(frames), hashlib.sha256((frames if whole else frames[len(frames) // 2 :][:256]).tobytes()).digest()
    try:
        with open(clip.audio, "rb", buffering=0) as file:  # noqa: PTH123 (speed)
            size = file.seek(0, os.SEEK_END)
            file.seek(0 if whole else size // 2)
            return size, hashlib.sha256(file.read(size if whole else _GLIMPSE_BYTES)).digest()
    except OSError:
        return None  # decoding reports it, together with every other bad file
