import random
from collections import Counter

import numpy as np
import pytest

from asczoo.data import Clip, related_clips, split_clips
from asczoo.errors import DataError


def clip(number, label, group=None):
    return Clip(np.full(50, number / 1e4), label, group=group, sample_rate=16_000)


def test_each_class_gives_its_share_and_keeps_a_clip():
    sizes = {"large": 100, "small": 5, "pair": 2, "single": 1, None: 9}
    clips = [clip(number, label) for number, label in enumerate(Counter(sizes).elements())]
    training, held = split_clips(clips)
    assert Counter(clip.label for clip in held) == {"large": 20, "small": 1, "pair": 1}
    assert len(training) == 95
    assert held == split_clips(clips)[1] != split_clips(clips, seed=1)[1]
    assert split_clips(clips, 0) == (clips, [])
    with pytest.raises(DataError):
        split_clips(clips, 20)


@pytest.mark.parametrize("seed", range(20))
def test_groups_never_straddle(seed):
    generator = random.Random(seed)
    groups = generator.randint(2, 30)
    clips = [clip(n, generator.choice(["a", "b", "c", None]), str(generator.randrange(groups))) for n in range(90)]
    training, held = split_clips(clips, seed=seed)
    assert not {clip.group for clip in training} & {clip.group for clip in held}
    assert Counter(training + held) == Counter(clips)
    assert {clip.label for clip in training} >= {"a", "b", "c"} <= {clip.label for clip in held}


def test_copies_and_conversions_are_related(tmp_path):
    contents = {"a.wav": b"1", "a copy.wav": b"1", "b.wav": b"2", "b.mp3": b"3", "c.wav": b"4"}
    for name, first in contents.items():
        (tmp_path / name).write_bytes(first + bytes(20_000))  # alike in size and in the middle
    clips = [Clip(tmp_path / name) for name in contents] + [clip(1, "x"), clip(1, "x", "g"), clip(2, "x", "g")]
    assert related_clips(clips) == [[0, 1], [2, 3], [4], [5, 6, 7]]
