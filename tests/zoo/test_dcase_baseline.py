import argparse
from collections import OrderedDict
from fractions import Fraction

import numpy as np
import pytest
import soundfile
import torch
from torch import nn

import asczoo
from asczoo.errors import CheckpointError


def unit(inputs, outputs, kernel=1, stride=1, groups=1, relu=True):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs, momentum=None), *([nn.ReLU()] if relu else []))


class Block(nn.Module):
    def __init__(self, inputs, expanded, outputs, stride):
        super().__init__()
        depthwise = unit(expanded, expanded, 3, stride, expanded)
        self.block = nn.Sequential(unit(inputs, expanded), depthwise, unit(expanded, outputs, relu=False))
        self.keeps = inputs == outputs
        self.pool = nn.Identity() if stride == 1 else nn.AvgPool2d(3, stride, 1)

    def forward(self, x):
        return (self.block(x) + (self.pool(x) if self.keeps else 0)).relu()


def named(**layers):
    return nn.Sequential(OrderedDict(layers))


def baseline(widths=(32, 56, 104), expanded=(64, 120), classes=10):
    """The network under the baseline's names, with batch statistics from noise."""
    (first, second, third), (narrow, wide) = widths, expanded
    stages = named(
        s1=named(
            b1=Block(first, narrow, first, 1), b2=Block(first, narrow, first, 1), b3=Block(first, narrow, first, (1, 2))
        ),
        s2=named(b4=Block(first, narrow, second, (2, 1)), b5=Block(second, wide, second, 1)),
        s3=named(b6=Block(second, wide, third, 1)),
    )
    stem = nn.Sequential(unit(1, first // 4, 3, 2), unit(first // 4, first, 3, 2))
    network = named(in_c=stem, stages=stages, feed_forward=unit(third, classes, relu=False))
    network(asczoo.LogMel()(0.1 * torch.randn(1, 32_000)))
    return network.eval()


def prefixed(prefix, network):
    return {prefix + name: tensor for name, tensor in network.state_dict().items()}


def assert_computes(model, network):
    waveform = 0.05 * torch.randn(1, 32_000)
    torch.testing.assert_close(model(waveform), network(asczoo.LogMel()(waveform)).mean((2, 3)), rtol=0, atol=1e-4)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        torch.save(content, tmp_path / "baseline.pt")
        return tmp_path / "baseline.pt"

    return save


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_bare_state_dict_imports_and_saves(saved, tmp_path, dtype, assert_same):
    network = baseline().to(dtype)
    model = asczoo.import_dcase_baseline(saved(network.state_dict()))
    assert_computes(model, network.float())
    assert (model.origin.name, model.resampler, model.labels[3]) == ("cp_mobile", "sinc", "metro_station")
    assert_same(model, asczoo.load(asczoo.save(model, tmp_path / "model")))


def test_a_lightning_checkpoint(saved):
    network = baseline()
    state = {**prefixed("model.", network), "mel.1.spectrogram.window": torch.hann_window(3072)}
    content = {"epoch": 149, "state_dict": state, "hyper_parameters": {"config": argparse.Namespace(lr=0.005)}}
    assert_computes(asczoo.import_dcase_baseline(saved(content)), network)


def test_the_general_model_and_a_device_copy(saved):
    general, copy = baseline(), baseline()
    state = prefixed("multi_device_model.device_models.s1.", copy) | prefixed("multi_device_model.base_model.", general)
    path = saved({"state_dict": state})
    assert_computes(asczoo.import_dcase_baseline(path), general)
    assert_computes(asczoo.import_dcase_baseline(path, device="s1"), copy)
    with pytest.raises(CheckpointError, match="no copy for device 'b'; device can be 's1', None"):
        asczoo.import_dcase_baseline(path, device="b")


def test_other_widths_and_classes(saved):
    network = baseline((16, 40, 88), (48, 120), classes=3)
    path = saved(network.state_dict())
    assert_computes(asczoo.import_dcase_baseline(path, labels=["a", "b", "c"]), network)
    with pytest.raises(CheckpointError, match="has 3 classes"):
        asczoo.import_dcase_baseline(path)


def test_stored_mel_filters_must_be_the_assumed_ones(saved, torchaudio):
    transform = torchaudio.transforms.MelSpectrogram(32_000, 4096, 3072, 500, n_mels=128)
    path = saved({"state_dict": prefixed("model.", baseline()) | prefixed("mel.1.", transform)})
    with pytest.raises(CheckpointError, match="another front end"):
        asczoo.import_dcase_baseline(path)
    assert asczoo.import_dcase_baseline(path, frontend={"mels": 128}).frontend.mels == 128


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda state: {name: state[name] for name in state if ".b2." not in name},
            r"lacks the tensor 'stages\.s1\.b2",
        ),
        (lambda state: {name: state[name] for name in state if ".b6." not in name}, "lacks the convolution"),
        (lambda state: {**state, "stages.s1.b1.grn.gamma": torch.zeros(1)}, "unexpected tensor"),
        (lambda state: {f"{role}.{name}": state[name] for role in ("student", "teacher") for name in state}, "several"),
        (lambda state: nn.Linear(2, 2).state_dict(), "not a DCASE Task 1 baseline"),
        (lambda state: torch.zeros(3), "not a DCASE Task 1 baseline"),
        (lambda state: {**state, "other": Fraction(1, 3)}, "never unpickled"),
    ],
)
def test_other_contents_are_refused(saved, change, cause):
    with pytest.raises(CheckpointError, match=cause):
        asczoo.import_dcase_baseline(saved(change(baseline().state_dict())))


def test_missing_and_damaged_files(saved, tmp_path):
    path = saved(baseline().state_dict())
    path.write_bytes(path.read_bytes()[:10_000])
    with pytest.raises(CheckpointError, match="damaged"):
        asczoo.import_dcase_baseline(path)
    with pytest.raises(CheckpointError, match="not a file"):
        asczoo.import_dcase_baseline(tmp_path / "absent.pt")


def test_the_reference_logits(shared_data):
    model = asczoo.import_dcase_baseline(shared_data / "baseline_reference" / "model_state_dict.pt")
    expected = np.load(shared_data / "baseline_reference" / "expected.npz")
    np.testing.assert_allclose(model(torch.from_numpy(expected["waveform"])).detach(), expected["logits"], atol=1e-4)


def test_files_at_44_kilohertz_score_as_in_the_baselines_pipeline(shared_data, saved, torchaudio):
    files = sorted((shared_data / "tau_clips").glob("*.wav"))
    waveforms = torch.from_numpy(np.stack([soundfile.read(file, dtype="float32")[0] for file in files]))
    mel = torchaudio.transforms.MelSpectrogram(32_000, 4096, 3072, 500, n_mels=256)
    features = (mel(torchaudio.transforms.Resample(44_100, 32_000)(waveforms))[:, None] + 1e-5).log()
    # Sharpened, because random weights give nearly even probabilities whatever the resampler does.
    network = baseline()
    torch.optim.swa_utils.update_bn([features], network)
    network.feed_forward[1].weight.data.fill_(10)
    expected = network(features).mean((2, 3)).softmax(1).detach()

    def error(model):
        scores = [[found.scores[label] for label in model.labels] for found in asczoo.predict(model, files)]
        return (torch.tensor(scores) - expected).abs().max()

    model = asczoo.import_dcase_baseline(saved(network.state_dict()))
    assert error(model) < 1e-3
    model.resampler = "soxr"
    assert error(model) > 0.01
