import math
from collections import Counter
from dataclasses import replace

import pytest
import torch

from asczoo import Clip
from asczoo.augment import Augmentation, Batch, FilterAugment, TimeMask, augmented_features
from asczoo.blocks import Detection
from asczoo.errors import TrainingError
from asczoo.training import MeanTeacher, MixedBatches, Step
from tests.detectors import small_detector


def test_the_loss_follows_its_ramp():
    model = small_detector()
    for tensor in model.network[1].scores.parameters():
        tensor.data.zero_()  # the teacher says 0.5 everywhere
    term = MeanTeacher(model)
    batch = Batch(torch.randn(3, 1, 16, 41), torch.zeros(3, 2))
    output = Detection(torch.full((3, 41, 2), 0.9).logit(), torch.full((3, 2), 0.2).logit())
    for number, risen in [(49, 0.2), (249, 1), (900, 1)]:
        expected = 2 * math.exp(-5 * (1 - risen) ** 2) * (0.4**2 + 0.3**2)
        assert term(Step(model, batch, output, torch.tensor(float(number)), 1000)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("number", "total", "kept"), [(0, 10**5, 0), (3, 10**5, 0.75), (5000, 10**5, 0.999), (99, 200, 0.9)]
)
def test_the_teacher_is_a_moving_average(number, total, kept):
    model = small_detector()
    term = MeanTeacher(model).train()
    norm = model.network[0]
    norm.weight.data.fill_(3)
    norm.running_mean.fill_(1)
    term.after_step(Step(model, Batch(torch.zeros(1), torch.zeros(1)), None, number, total))
    assert term.teacher[0].weight.item() == pytest.approx(kept + (1 - kept) * 3)
    assert term.teacher[0].running_mean.item() == pytest.approx(1 - kept, abs=1e-6)
    assert not term.teacher.training and not any(weight.requires_grad for weight in term.parameters())


def test_the_teacher_is_filtered_once_more_than_the_student():
    class Double(Augmentation):
        stage = "mel"

        def change(self, signal):
            return 2 * signal

    model, waveform, heard = small_detector(), torch.randn(2, 32_000), []
    term = MeanTeacher(model, noise=Double())
    term.teacher.register_forward_pre_hook(lambda _, inputs: heard.append(inputs[0]))
    batch = augmented_features(model, Batch(waveform, torch.zeros(2, 2)), [Double()])
    term(Step(model, batch, model.network(batch.signal)))
    plain = model.frontend(waveform)
    assert torch.allclose(batch.signal, plain + math.log(2), atol=1e-3)
    assert torch.allclose(heard[0], plain + math.log(4), atol=1e-3)


CLIPS = [Clip("a", events=())] * 120 + [Clip("b", tags=())] * 24 + [Clip("c")] * 480


def kinds(positions):
    return Counter(CLIPS[position].audio for position in positions)


def test_mixed_batches():
    sampler = MixedBatches(CLIPS)
    batches = [sampler.batch(step, 48, seed=0) for step in range(10)]
    assert all(kinds(batch) == {"a": 12, "b": 12, "c": 24} for batch in batches)
    assert sorted(position for batch in batches for position in batch[:12]) == list(range(120))
    assert (len(sampler), len(MixedBatches(CLIPS, short_epochs=True))) == (10 * 48, 2 * 48)
    assert kinds(sampler.batch(0, 3, 0)) == {"a": 1, "b": 1, "c": 1}
    assert kinds(MixedBatches(CLIPS, (2, 1, 0)).batch(0, 36, 0)) == {"a": 24, "b": 12}


def test_a_long_recording_counts_for_its_length():
    assert Counter(MixedBatches(CLIPS[:2], repeats=[9, 1]).batch(0, 10, 0).tolist()) == {0: 9, 1: 1}


def test_batches_without_labels_are_refused():
    with pytest.raises(TrainingError, match="no labelled clip"):
        MixedBatches(CLIPS, (0, 0, 1))


def test_a_step_never_reads_a_value_on_the_host():
    """A CUDA graph could not replay it. Meta tensors have no values, so any read fails."""
    model = small_detector()
    term = MeanTeacher(model, noise=FilterAugment("linear")).to("meta")
    with torch.device("meta"):
        batch = Batch(torch.empty(4, 1, 16, 41), torch.empty(4, 2), frame_targets=torch.empty(4, 41, 2))
        number = torch.empty(())
    batch = FilterAugment().on_batch(TimeMask().on_batch(batch))
    step = Step(model.to("meta"), replace(batch, mel=batch.signal), model.network(batch.signal), number, 100)
    assert term(step).is_meta
    term.after_step(step)
