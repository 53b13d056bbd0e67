import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asczoo.event_tables import read_events
from asczoo.events import Event
from asczoo.metrics import Counts, event_f1, intersection_f1, segment_f1


@pytest.fixture
def desed(lists):
    folder = lists / "psds" / "desed"
    return read_events(folder / "student" / "predictions0.5.csv"), read_events(folder / "validation.tsv"), folder


def assert_matches_report(result, report):
    text = report.read_text()
    assert re.findall(r"F-measure \(F1\) +: ([\d.]+)", text) == [
        f"{result.micro * 100:.2f}",
        f"{result.macro * 100:.2f}",
    ]
    rows = re.findall(r"(\w+)\.* +\| (\d+) +(\d+) +\| ([\d.]+)% +([\d.]+)% +([\d.]+)%", text)
    assert len(rows) == len(result.classes)
    for start, *printed in rows:
        (counts,) = (counts for label, counts in result.classes.items() if label.startswith(start))
        ratios = [f"{100 * ratio:.1f}" for ratio in (counts.f1, counts.precision, counts.recall)]
        assert [str(counts.hits + counts.misses), str(counts.hits + counts.false_alarms), *ratios] == printed


def test_intersection_f1_matches_psds_eval(desed):
    assert intersection_f1(*desed[:2]).macro == pytest.approx(0.637417, abs=1e-6)


def test_segment_f1_matches_the_published_report(desed):
    assert_matches_report(segment_f1(*desed[:2]), desed[2] / "student" / "segment_f1.txt")


def test_event_f1_matches_sed_eval(desed):
    detected, truth, folder = desed
    result = event_f1(detected, truth)
    assert (result.total.hits, result.macro) == (1543, pytest.approx(0.398728162))  # sed_eval 0.2.1 on these files
    # The published report has one hit fewer: an onset exactly one collar away, where the last bit decides.
    on_the_collar = (truth.recording == truth.recordings.index("Y1eaWEhXlpS0_110.000_120.000.wav")) & (truth.onset > 0)
    truth.onset[on_the_collar] = np.nextafter(7.688, 8)
    assert_matches_report(event_f1(detected, truth), folder / "student" / "event_f1.txt")


def test_collars():
    truth = {"a": [Event("dog", 1, 2), Event("dog", 10, 20), Event("dog", 30, 31), Event("dog", 40, 41)]}
    detected = {"a": [Event("dog", 1.15, 2.15), Event("dog", 10, 21.9), Event("dog", 30.3, 31), Event("dog", 40, 41.3)]}
    assert event_f1(detected, truth).classes == {"dog": Counts(2, 2, 2)}


def test_segments_and_averages():
    truth = {"a": [Event("dog", 0.5, 2.5)], "b": [Event("cat", 0, 1)], "c": []}
    detected = {"a": [Event("dog", 2.2, 4.0)], "b": [Event("cat", 0, 0.1)], "c": [Event("owl", 0, 2)]}
    result = segment_f1(detected, truth)
    assert result.classes == {"cat": Counts(1, 0, 0), "dog": Counts(1, 1, 2), "owl": Counts(0, 2, 0)}
    assert (result.macro, result.micro) == pytest.approx(((1 + 0.4) / 2, 4 / 9))


def test_intersection_accepts_an_event_found_in_pieces():
    truth = {"a": [Event("dog", 0, 10), Event("dog", 20, 30)]}
    detected = {"a": [Event("dog", 0, 3), Event("dog", 5, 8), Event("dog", 20, 24), Event("dog", 28, 40)]}
    assert intersection_f1(detected, truth).classes == {"dog": Counts(1, 1, 1)}


crowds = st.lists(st.tuples(st.integers(0, 5), st.integers(8, 13)), min_size=1, max_size=5)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(crowds, crowds)
def test_event_matching_is_the_best_possible(truth, detected):
    def fits(a, b):
        return b is not None and abs(a[0] - b[0]) <= 1 and abs(a[1] - b[1]) <= 1

    best = max(sum(map(fits, truth, order)) for order in itertools.permutations([*detected, *[None] * 5][:5]))
    tables = [{"a": [Event("dog", *times) for times in events]} for events in (detected, truth)]
    assert event_f1(*tables, collar=1, offset_share=0).total.hits == best
