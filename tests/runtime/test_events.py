import gc
import statistics
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asczoo
from asczoo.errors import ModelError
from asczoo.events import Event
from asczoo.runtime import Decoding, Runner, Scores, Spec
from asczoo.runtime.timeline import event_frames
from asczoo.spec.event_rules import ClassRule, EventDecoder
from tests.detectors import RATE, tone_detector, tone_tagger, tones


def filtered(values, size, reduce):
    mirrored, start = (values + values[::-1]) * 16, 16 * len(values) - size // 2
    return [reduce(mirrored[start + i : start + i + size]) for i in range(len(values))]


def frame_by_frame(values, rule):
    """The rules as `ClassRule` states them, written without the decoder's code."""
    scores = filtered(filtered(values, rule.median_frames, statistics.median), rule.mean_frames, statistics.mean)
    active, groups = False, []
    for frame, score in enumerate(scores):
        active = score >= (rule.end_threshold if active else rule.threshold)
        if active and groups and frame - groups[-1][-1] - 1 < rule.gap_frames:
            groups[-1].append(frame)
        elif active:
            groups.append([frame])
    long_enough = [group for group in groups if group[-1] + 1 - group[0] >= rule.min_frames]
    return [(group[0], group[-1] + 1, statistics.mean(scores[i] for i in group)) for group in long_enough]


odd, few = st.sampled_from([1, 3, 7]), st.integers(1, 3)
rules = st.builds(ClassRule, odd, odd, st.just(0.51), st.sampled_from([0.26, 0.51]), few, few)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([0, 0.375, 1]), min_size=1, max_size=40), rules, rules, st.lists(st.integers(0, 40)))
def test_the_rules_hold_however_the_frames_arrive(values, first, second, cuts):
    decoder, scores = EventDecoder("ab", [first, second], 1.0), np.float32([values, values[::-1]]).T
    events, announced = [], set()
    for start, stop in pairwise([0, *sorted(cuts), 40]):
        events += decoder.push(scores[start:stop])
        announced |= {(event.label, event.onset) for event in decoder.active}
    events += decoder.push(scores[:0], len(values))
    assert announced <= {(event.label, event.onset) for event in events} and not decoder.active
    for label, rule, column in (("a", first, values), ("b", second, values[::-1])):
        found = [(event.onset, event.offset, event.confidence) for event in events if event.label == label]
        assert found == [pytest.approx(row) for row in frame_by_frame(column, rule)]


TRUTH = [Event("low", 0, 1.5), Event("high", 3.1, 3.7), Event("low", 6, 9), Event("high", 11, 12.33)]


@pytest.mark.parametrize("make", [tone_detector, tone_tagger, lambda: tone_tagger(False)])
def test_files_streams_and_whole_frames_agree_and_find_the_tones(make):
    model, audio = make(), tones(TRUTH, 12.33)
    model.decoding = {"thresholds": {"low": 0.8, "high": 0.8}}
    events = asczoo.detect(model, audio, RATE)
    assert [event.label for event in events] == [event.label for event in TRUTH]
    times = [(event.onset, event.offset) for event in events]
    assert times == [pytest.approx((event.onset, event.offset), abs=0.65) for event in TRUTH]
    assert (events[0].onset, events[-1].offset) == (0, 12.33)

    stream = asczoo.Predictor(model, lazy=True).event_stream(RATE)
    streamed = [event for start in range(0, len(audio), 777) for event in stream.push(audio[start : start + 777])]
    assert len(streamed) >= 2
    spec = model.spec.for_events()
    frames = event_frames(spec, asczoo.predict(model, audio, RATE, hop=spec.hop_samples / RATE))
    for others in (streamed + stream.finish(), spec.decoding.events(frames)):
        assert [(event.onset, event.offset) for event in others] == times
        assert [event.confidence for event in others] == pytest.approx([event.confidence for event in events])
    assert set(np.ravel(times)) <= set(frames.edges) and stream.finish() == []


def test_a_short_sound_is_found_wherever_it_falls_and_is_announced_within_a_second():
    runner = asczoo.Predictor(tone_tagger(), lazy=True)
    for onset in (2.0, 2.1, 2.45, 2.9):
        audio, stream = tones([Event("low", onset, onset + 0.25)], 5), runner.event_stream(RATE)
        for chunk in np.split(audio, 100):
            if stream.push(chunk) or stream.active:
                break
        assert onset < stream.seconds < onset + 1 and [event.label for event in stream.active] == ["low"]


def test_least_duration_and_gap():
    model = tone_detector()
    audio = tones([Event("low", 1, 1.5), Event("low", 2, 2.5), Event("low", 4, 4.5), Event("high", 4, 4.5)], 6)
    model.decoding = Decoding(min_seconds={"low": 1}, gap_seconds={"low": 0.6}).as_dict()
    found = [(event.label, event.onset, event.offset) for event in asczoo.detect(model, audio, RATE)]
    assert found == [("low", 1, 2.5), ("high", 4, 4.5)]


def loudness_runner(task="classification", unknown_over=np.inf):
    """It is sure of the first class, whatever it hears."""

    def score(windows):
        return Scores(np.tile(np.float32([1, 0]), (len(windows), 1)), None, windows.max(1)[:, None] > unknown_over)

    return Runner(Spec(("a", "b"), task, RATE, RATE), score)


def test_silent_and_unknown_windows_give_no_event():
    runner, tone = loudness_runner(unknown_over=0.6), tones([Event("low", 0, 3)], 3)
    assert runner.detect([0 * tone, 2 * tone, tone], RATE) == [[], [], [Event("a", 0, 3)]]


def test_a_stream_does_not_grow():
    stream, audio, sizes = loudness_runner().event_stream(RATE), tones([Event("low", 0, 1)], 5), []
    tracemalloc.start()
    for _ in range(3):
        assert sum(len(stream.push(audio)) for _ in range(100)) == 100
        gc.collect()
        # NumPy's window views leave attribute names in Python's method cache, which fills up slowly but is bounded.
        kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(False, "*stride_tricks*")])
        sizes.append(sum(trace.size for trace in kept.traces))
        del kept
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 4_000


def test_hops():
    spec = Spec(("a",), "tagging", 16_000, 16_000, frontend=asczoo.LogMel(16_000, hop_size=300, mels=32).settings)
    assert (spec.hop_samples, spec.event_hop_samples) == (8_000, 3_900)
    saved = replace(spec, decoding=Decoding({"a": 0.9}, gap_seconds={"a": 2}, hop_seconds=0.1))
    assert Spec.from_json(saved.to_json(), "text") == saved and saved.for_events().hop_samples == 1_600
    found = asczoo.predict(tone_tagger(), tones([], 2), RATE, hop=0.5)
    assert found.window_times.tolist() == [[0, 1], [0.5, 1.5], [1, 2]]
    for hop in (0, -1, 1.5, float("nan"), "1"):
        with pytest.raises(ModelError, match="the hop is"):
            spec.with_hop(hop)
