import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import asczoo
from asczoo.errors import DataError, ModelError
from asczoo.training import Settings, curriculum_scores, pretrain, pseudo_label, spectrum_modulation, teacher_logits
from tests.sounds import LABELS, clips, small_model, sound, write_audio


@pytest.fixture
def biased():
    """A model that answers 0.2, 0.7 and 0.1 to everything."""
    model = small_model()
    model.head.weight.data.zero_()
    model.head.bias.data = torch.tensor([0.2, 0.7, 0.1]).log()
    return model


def test_curriculum_scores(biased):
    assert curriculum_scores(biased, clips(1)) == pytest.approx([0.2, 0.7, 0.1], abs=1e-6)


def test_pseudo_labels_fill_only_the_gaps(biased):
    known, _, other = clips(1)
    data = [replace(other, label=None, group="g"), known]
    assert [(clip.label, clip.group) for clip in pseudo_label(biased, data)] == [("hiss", None), ("hum", "g")]
    assert pseudo_label(biased, data, threshold=0.8) == pseudo_label(biased, [known]) == [known]


def test_any_module_can_teach_at_its_own_rate(biased):
    class Counter(nn.Module):
        def forward(self, waveform):
            return torch.full((len(waveform), 3), float(waveform.shape[1]))

    logits = teacher_logits([Counter(), biased], clips(1, seconds=1.3), sample_rate=8000, clip_seconds=0.001)
    torch.testing.assert_close(logits, (8 + torch.tensor([[0.2, 0.7, 0.1]] * 3).log()) / 2)
    with pytest.raises(ModelError, match="sample_rate"):
        teacher_logits([Counter()], clips(1))
    with pytest.raises(ModelError, match="same order"):
        teacher_logits([biased, small_model(LABELS[::-1])], clips(1))


def test_spectrum_modulation_measures_the_other_device(tmp_path):
    takes = [("one", "a", 1), ("one", "s1", 2), ("two", "b", 1)]  # s1 has four times the power; "two" has no pair
    data = [
        asczoo.Clip(write_audio(tmp_path / f"{name}-{device}.wav", gain * sound("hiss")), device=device)
        for name, device, gain in takes
    ]
    modulation = spectrum_modulation(small_model(), data)
    np.testing.assert_allclose(modulation.differences, np.full((1, 16), math.log(4)), atol=0.01)
    assert modulation.eligible.flatten().tolist() == [1, 0, 0]
    assert spectrum_modulation(small_model(), data[1:]) is None


def test_pretraining_swaps_the_head_and_checks_every_stage_first():
    model, settings = small_model(["x", "y"]), Settings(steps=2, batch_size=4)
    before = model.network[0].weight.clone()
    with pytest.raises(DataError, match=r"gone\.wav"):
        pretrain(model, [clips(), [asczoo.Clip("gone.wav", "z")]], settings)
    assert torch.equal(model.network[0].weight, before)
    assert [history.steps for history in pretrain(model, [clips(), clips()[4:]], settings)] == [2, 2]
    assert model.labels == ["hum", "whistle"]
    assert not torch.equal(model.network[0].weight, before)
