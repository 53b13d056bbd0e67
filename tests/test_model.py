import pytest
import torch
from torch import nn

import asczoo
from asczoo.errors import ModelError
from asczoo.model import evaluating
from tests.sounds import small_model


def test_the_model_is_its_network_on_its_front_end():
    model, waveform = small_model().eval(), torch.randn(2, 9_000)
    assert torch.equal(model(waveform), model.network(model.frontend(waveform)))
    assert torch.equal(model.embed(waveform), model.network[:-1](model.frontend(waveform)))


def test_a_clip_shorter_than_the_networks_reach_is_followed_by_silence():
    model, blip = small_model().eval(), torch.randn(1, 5)
    assert torch.equal(model(blip), model(torch.cat([blip, torch.zeros(1, 7_995)], dim=1)))


def test_a_plain_networks_head_is_found_and_replaced_with_its_norm():
    network = nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    model = asczoo.AudioModel(asczoo.LogMel(mels=8), network, labels=["a", "b"])
    body = network[0].weight.clone()
    model.reset_head(["z", "y", "x"])
    assert model.labels == ["z", "y", "x"]
    assert model(torch.randn(4, 32_000)).shape == (4, 3)
    assert model.embed(torch.randn(4, 32_000)).shape == (4, 2)
    assert torch.equal(network[0].weight, body)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_leaves_any_front_end_in_fp32(torchaudio, dtype):
    transforms = torchaudio.transforms
    frontend = nn.Sequential(transforms.MelSpectrogram(16_000, 2048, n_mels=16), transforms.AmplitudeToDB())
    model = asczoo.AudioModel(frontend, small_model().network, labels=["a", "b", "c"]).eval()
    tone = torch.sin(torch.arange(16_000) * 0.3)[None]
    expected = model(tone)
    assert model.sample_rate == 16_000
    torch.testing.assert_close(model.to(dtype)(tone).float(), expected, atol=0.1, rtol=0.05)


def test_evaluating_restores_each_modules_mode_even_after_an_error():
    model = small_model()
    model.network[1].eval()
    with pytest.raises(ZeroDivisionError), evaluating(model):
        assert not model.network[5].training
        raise ZeroDivisionError
    assert [layer.training for layer in model.network] == [True, False, True, True, True, True, True]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": "abc"}, "list of class names"),
        ({"labels": ["a", "b", "a"]}, "'a' is there more than once"),
        ({"labels": ["a", "b"]}, r"must give \(1, 2\), not \(1, 3\)"),
        ({"sample_rate": 8_000}, "made for 16000 Hz"),
        ({"clip_seconds": 0.01}, "cannot take this front end's 0.01 s clip"),
    ],
)
def test_parts_that_do_not_fit_are_refused_at_once(changes, message):
    model = small_model()
    with pytest.raises(ModelError, match=message):
        asczoo.AudioModel(model.frontend, model.network, **{"labels": model.labels, **changes})


@pytest.mark.parametrize("waveform", [torch.zeros(8_000), torch.zeros(1, 2, 8_000), torch.zeros(1, 8_000).short()])
def test_the_input_is_a_float_batch(waveform):
    with pytest.raises(ModelError, match=r"float tensor \(batch, samples\)"):
        small_model()(waveform)
