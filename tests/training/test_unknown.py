import copy
import math

import numpy as np
import pytest
import torch

import asczoo
from asczoo.augment import Batch
from asczoo.errors import DataError, ModelError
from asczoo.spec import UnknownRule
from asczoo.training import Step, Supervised, fit, fit_unknown_rule
from tests.detectors import small_detector
from tests.sounds import clips, small_model, tones


def unknown_fraction(model, data):
    return np.mean([found.unknown for found in asczoo.predict(model, [clip.audio for clip in data], 16_000)])


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    model = small_model()
    data = clips(8) + tones(np.linspace(600, 1200, 8), tags=())
    fit(model, data, [Supervised(negatives=True)], steps=120, batch_size=16, learning_rate=0.02)
    return model


def test_the_loss_with_negatives_has_one_more_logit_of_zero():
    logits = torch.tensor([[2.0, 1.0, 3.0]]).log().expand(3, 3)  # with the extra one: 2/7, 1/7, 3/7 and 1/7
    targets = torch.tensor([[1.0, 0, 0], [0, 0, 0], [0, 0, 0.25]])
    step = Step(small_model(), Batch(torch.zeros(3, 1), targets), logits)
    expected = math.log(7 / 2) + math.log(7) + 0.25 * math.log(7 / 3) + 0.75 * math.log(7)
    assert Supervised(negatives=True)(step) == pytest.approx(expected / 3)
    assert Supervised()(step) == pytest.approx((math.log(3) + 0.25 * math.log(2)) / 2)


def test_negatives_get_logits_under_zero(trained):
    def largest(data):
        return trained(torch.from_numpy(np.stack([clip.audio for clip in data]))).amax(dim=1)

    assert largest(tones([700, 950])).max() < 0 < largest(clips(3, seed=50)).min()


@pytest.mark.parametrize("background", [None, tones([650, 850, 1100])])
@pytest.mark.parametrize("held_out", [None, clips(14, seed=20)])
def test_the_rule_keeps_new_recordings_of_the_classes_and_rejects_others(trained, background, held_out):
    model = copy.deepcopy(trained)
    rule = fit_unknown_rule(model, clips(8), background, held_out=held_out)
    assert rule is model.unknown and len(rule.prototypes) == 3 and (rule.logit_weight == 0) == (background is None)
    assert all(value == round(value, 4) for row in (rule.centre, *rule.prototypes) for value in row)
    assert unknown_fraction(model, clips(10, seed=50)) <= 0.1
    assert unknown_fraction(model, tones([750, 900, 1000])) == 1


def test_the_familiarity_adds_its_three_terms():
    rule = UnknownRule(0, (1, 1), prototypes=[(1, 0), (0, -1)], rivals=[(0, 0.5), (-0.5, 0)], logit_weight=0.1)
    # From the centre, the embedding has the direction (3/5, 4/5).
    assert rule.familiarity(np.array([[2.0, -7.0]]), np.array([[4.0, 5.0]])).item() == pytest.approx(0.6 - 0.4 + 0.2)


def test_a_large_background_gives_a_rival_for_each_of_its_kinds(trained):
    model, kinds = copy.deepcopy(trained), (500, 1000, 5000)
    rule = fit_unknown_rule(model, clips(8), tones(np.repeat(kinds, 20)))
    with torch.no_grad():
        embeddings = model.embed(torch.from_numpy(np.stack([clip.audio for clip in tones(kinds)]))).numpy()
    assert len(set(((embeddings - rule.centre) @ np.array(rule.rivals).T).argmax(axis=1))) == len(kinds)
    assert (unknown_fraction(model, tones(kinds)), unknown_fraction(model, clips(10, seed=50))) == (1, 0)


def test_silent_clips_and_detectors_are_refused():
    model = small_model()
    with pytest.raises(DataError, match="silent"):
        fit_unknown_rule(model, [asczoo.Clip(np.zeros(8000, np.float32), "hum", sample_rate=16_000)])
    with pytest.raises(ModelError, match="detector"):
        fit_unknown_rule(small_detector(), clips())


def test_training_drops_the_rule_and_the_thresholds_but_quantizing_keeps_them(trained):
    model = copy.deepcopy(trained)
    model.unknown, model.decoding = UnknownRule(1.5), {"thresholds": {"hum": 0.9}}
    small = asczoo.quantize(model, clips(2), epochs=1)
    assert (small.unknown, small.spec.decoding.thresholds) == (UnknownRule(1.5), {"hum": 0.9})
    fit(model, clips(2), steps=1)
    assert (model.unknown, model.decoding) == (None, None)
