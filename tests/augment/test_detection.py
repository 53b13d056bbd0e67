import pytest
import torch

from asczoo.augment import Batch, FilterAugment, TimeMask
from asczoo.errors import ModelError


def gains(kind, mels=128):
    decibels = 20 * FilterAugment(kind)(torch.ones(300, 1, mels, 3)).log10()
    assert torch.equal(decibels[..., 0], decibels[..., 2])
    return decibels[:, 0, :, 0]


def test_step_filters():
    decibels = gains("step")
    widths = [row.unique_consecutive(return_counts=True)[1] for row in decibels]
    assert {len(bands) for bands in widths} == {2, 3, 4} and min(bands.min() for bands in widths) == 4
    assert (decibels.min(), decibels.max()) == pytest.approx((-4.5, 6), abs=0.1)


def test_linear_filters():
    decibels = gains("linear")
    corners = (decibels.diff(2).abs() > 1e-4).sum(dim=1)
    assert set(corners.tolist()) - {1} == {2, 3, 4}  # two lines may happen to be parallel
    assert decibels.abs().max() <= 6.001 and decibels.diff().abs().max() <= 12 / 6


@pytest.mark.parametrize("kind", ["step", "linear"])
@pytest.mark.parametrize("mels", [1, 3, 16])
def test_filters_with_few_bins(kind, mels):
    assert gains(kind, mels).abs().max() <= 6.001


def test_a_time_mask_clears_mels_and_targets_together():
    mel, frames = torch.rand(200, 1, 4, 400) + 1, torch.zeros(200, 100, 2)
    frames[..., 0] = frames[:, 50, 1] = 1
    timed = (torch.arange(200) < 150).float()
    masked = TimeMask().on_batch(Batch(mel, torch.ones(200, 2), frame_targets=frames, timed=timed))
    cleared = (masked.signal == mel.amin(dim=(2, 3), keepdim=True)).all(dim=2)[:, 0].float()
    shares = cleared[:150].mean(dim=1)
    assert (shares.min(), shares.max()) == pytest.approx((0.05, 0.2), abs=0.01)
    covered, kept = cleared.reshape(200, 100, 4).mean(dim=2), masked.frame_targets[..., 0]
    assert not kept[covered == 1].any() and kept[covered == 0].all()
    assert torch.equal(masked.targets[:, 1], kept[:, 50]) and not masked.targets.all()
    assert torch.equal(masked.signal[150:], mel[150:])


def test_misuse_is_refused():
    with pytest.raises(ModelError, match="frame targets"):
        TimeMask().on_batch(Batch(torch.ones(2, 1, 4, 9), torch.ones(2, 2)))
    with pytest.raises(ModelError, match="'step' or 'linear'"):
        FilterAugment("steps")
