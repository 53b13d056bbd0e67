import itertools

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from asczoo.errors import DataError
from asczoo.events import Event, FrameScores
from asczoo.metrics import Scenario, psds, psds_from_scores

HOUR = {"a": 3600.0}


@pytest.mark.parametrize(("scenario", "expected"), [(1, 0.334469), (2, 0.528100)])
def test_desed_operating_points_match_psds_eval(lists, scenario, expected):
    folder = lists / "psds" / "desed"
    points = folder / "student" / "predictions_operating_points"
    score = psds(points, folder / "validation.tsv", folder / "validation_durations.tsv", scenario)
    assert score == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("test_1", 0.914286), ("test_2", 0.290476), ("test_3", 0.623810), ("test_4", 0.5), ("Y23R6", 0.608929)],
)
def test_small_cases_match_psds_eval(lists, name, expected):
    folder = lists / "psds" / "small"
    (truth,), detections = folder.glob(f"{name}*.gt"), list(folder.glob(f"{name}*.det"))
    assert psds(detections, truth, folder / "test.metadata", Scenario()) == pytest.approx(expected, abs=1e-6)


def test_area_of_a_curve_worked_by_hand():
    truth = {"a": [Event("dog", 0, 10), Event("dog", 20, 30)]}
    strict = {"a": [Event("dog", 0, 10)]}
    loose = {"a": [*truth["a"], *(Event("dog", 100 + 2 * i, 101 + 2 * i) for i in range(40))]}
    assert psds([strict, loose], truth, HOUR) == pytest.approx(0.4 * 0.5 + 0.6 * 1.0)


def test_a_cross_trigger_costs_by_the_length_of_the_other_class():
    truth = {"a": [Event("dog", 0, 10), Event("cat", 100, 460)]}
    detected = {"a": [*truth["a"], Event("dog", 200, 210)]}
    # One false positive an hour, plus half of one cross-trigger in 0.1 hours: "dog" is only found from 6 an hour on.
    assert psds([detected], truth, HOUR, 2) == pytest.approx(0.94)
    assert psds([detected], truth, HOUR, 1) == pytest.approx(0.99)


def test_overlapping_events_of_a_class_count_as_one():
    truth = {"a": [Event("dog", 0, 6), Event("dog", 4, 10)]}
    assert psds([{"a": [Event("dog", 0, 7.5)]}], truth, HOUR) == 1
    assert psds([{"a": [Event("dog", 0, 6), Event("dog", 1, 6)]}], truth, HOUR) == 0


def test_a_file_that_changed_is_read_again(tmp_path):
    for offset, expected in [(9, 1), (2, 0)]:
        (tmp_path / "point.tsv").write_text(f"filename\tonset\toffset\tevent_label\na\t0\t{offset}\tdog\n")
        assert psds(tmp_path, {"a": [Event("dog", 0, 10)]}, HOUR) == expected


def test_no_detection_scores_zero():
    assert psds([{}, []], {"a": [Event("dog", 0, 1)]}, HOUR, 2) == 0


@pytest.mark.parametrize(
    ("detections", "truth", "message"),
    [
        ([{"b": [Event("dog", 0, 1)]}], {"a": [Event("dog", 0, 1)]}, "'b', which is not in the durations"),
        ([{"a": [Event("Dog", 0, 1)]}], {"a": [Event("dog", 0, 1)]}, "spell a class 'Dog'"),
        ([{"a": []}], {"a": []}, "has no event"),
        ([], {"a": [Event("dog", 0, 1)]}, "no operating point"),
        ({"a": [Event("dog", 0, 1)]}, {"a": [Event("dog", 0, 1)]}, "one table of detections per operating point"),
    ],
)
def test_mismatched_inputs_are_refused(detections, truth, message):
    with pytest.raises(DataError, match=message):
        psds(detections, truth, HOUR)


def test_bad_scenarios_and_scores_are_refused():
    truth = {"a": [Event("dog", 0, 1)]}
    with pytest.raises(DataError, match="1, 2 or a Scenario"):
        psds([truth], truth, HOUR, 3)
    with pytest.raises(DataError, match="0 to 1"):
        Scenario(dtc=70)
    with pytest.raises(DataError, match="NaN"):
        psds_from_scores({"a": FrameScores(("dog",), np.full((2, 1), np.nan), 1, 2)}, truth)
    with pytest.raises(DataError, match="without scores: dog"):
        psds_from_scores({"a": FrameScores(("cat",), np.zeros((2, 1)), 1, 2)}, truth)


def runs(active):
    """(start, stop) of each run of true values."""
    groups = [list(group) for on, group in itertools.groupby(range(len(active)), active.__getitem__) if on]
    return [(group[0], group[-1] + 1) for group in groups]


def brute_force(points, truth, durations, scenario):
    """PSDS straight from its definition, in loops. Times are multiples of 1/4, so sums of them are exact."""

    def shared(name, event, table, label):
        others = [other for other in table[name] if other.label == label]
        return sum(max(0, min(event.offset, other.offset) - max(event.onset, other.onset)) for other in others)

    def lies_in(name, event, table, label, share):
        return shared(name, event, table, label) / (event.offset - event.onset) >= share

    def of_class(table, label):
        return [(name, event) for name, events in table.items() for event in events if event.label == label]

    labels = sorted({event.label for events in truth.values() for event in events})
    curves = {label: [(0, 0)] for label in labels}
    for point, label in itertools.product(points, labels):
        accepted = {n: [e for e in point[n] if lies_in(n, e, truth, label, scenario.dtc)] for n in point}
        false = [(name, event) for name, event in of_class(point, label) if event not in accepted[name]]
        found = [lies_in(name, event, accepted, label, scenario.gtc) for name, event in of_class(truth, label)]
        rate = len(false) * 3600 / sum(durations.values())
        for other in set(labels) - {label}:
            crossed = sum(lies_in(name, event, truth, other, scenario.cttc) for name, event in false)
            seconds = sum(event.offset - event.onset for _, event in of_class(truth, other))
            rate += scenario.alpha_ct * crossed * 3600 / seconds / (len(labels) - 1)
        curves[label].append((rate, np.mean(found)))
    axis = sorted(
        {min(rate, scenario.max_efpr) for curve in curves.values() for rate, _ in curve} | {scenario.max_efpr}
    )
    area = 0
    for left, right in itertools.pairwise(axis):
        ratios = [max(ratio for rate, ratio in curve if rate <= left) for curve in curves.values()]
        area += (right - left) * max(np.mean(ratios) - scenario.alpha_st * np.std(ratios), 0)
    return area / scenario.max_efpr


shares = st.sampled_from([0.1, 0.3, 0.5, 0.7, 1.0])
scenarios = st.builds(
    Scenario, shares, shares, shares, st.sampled_from([0, 0.5]), st.sampled_from([0, 1]), st.sampled_from([300, 5000])
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 3), st.sampled_from([2, 5, 30]), scenarios)
@example(88899403, 2, 2, Scenario(0.5, 0.1, 0.1, 0, 0, 300))  # six events fill exactly half of one detection
def test_both_forms_match_brute_force(seed, classes, levels, scenario):
    random = np.random.default_rng(seed)
    labels = ("x", "y", "z")[:classes]
    scores, truth = {}, {}
    for name in "abc"[: random.integers(1, 4)]:
        frames = random.integers(1, 34)
        active = np.repeat(random.random((frames, classes)) < 0.4, 3, axis=0)[: 2 * frames]  # quarter seconds
        active[0] |= not truth
        values = np.round((random.random((frames, classes)) + 0.6 * active[::2]) * levels)
        scores[name] = FrameScores(labels, values, 0.5, frames / 2 - random.choice([0, 0.25]))
        truth[name] = [Event(k, a / 4, b / 4) for i, k in enumerate(labels) for a, b in runs(active[:, i])]
    points = [
        {
            name: [
                Event(label, start / 2, min(stop / 2, frames.duration))
                for index, label in enumerate(labels)
                for start, stop in runs(frames.scores[:, index] >= threshold)
            ]
            for name, frames in scores.items()
        }
        for threshold in np.unique(np.concatenate([frames.scores for frames in scores.values()]))
    ]
    durations = {name: frames.duration for name, frames in scores.items()}
    expected = brute_force(points, truth, durations, scenario)
    assert psds_from_scores(scores, truth, scenario) == pytest.approx(expected, abs=1e-9)
    assert psds(points, truth, durations, scenario) == pytest.approx(expected, abs=1e-9)
