import numpy as np
import pytest
import torch

from asczoo import AsczooError, LogMel

ROUNDING = {"atol": 1e-4, "rtol": 0}


def noise(*shape):
    return 0.1 * torch.randn(*shape)


@pytest.mark.parametrize("shape", [(1, 32_000), (5, 32_001), (2, 200_000), (40, 2_100)])
def test_the_default_is_torchaudios_mel_spectrogram_and_a_log(torchaudio, shape):
    waveform = noise(*shape)
    reference = torchaudio.transforms.MelSpectrogram(32_000, 4096, 3072, 500, n_mels=256)
    torch.testing.assert_close(LogMel()(waveform), (reference(waveform) + 1e-5).log()[:, None], **ROUNDING)


def test_hamming_window_unit_area_standardising_and_deltas(torchaudio):
    def standard(x):
        return (x - x.mean((1, 2), keepdim=True)) / x.std((1, 2), keepdim=True, correction=0)

    waveform = noise(2, 44_100)
    mel = torchaudio.transforms.MelSpectrogram(
        44_100, 4096, 4096, 682, n_mels=256, window_fn=torch.hamming_window, norm="slaney"
    )
    static = standard((mel(waveform) + 1e-10).log10())
    expected = torch.stack([static, standard(torchaudio.functional.compute_deltas(static))], dim=1)
    frontend = LogMel(
        44_100,
        window_size=4096,
        hop_size=682,
        window="hamming",
        mel_norm=True,
        log="log10",
        offset=1e-10,
        normalize="standard",
        deltas=True,
    )
    assert expected.shape == (2, 2, 256, 65)
    torch.testing.assert_close(frontend(waveform), expected, **ROUNDING)


def test_slaney_mels_of_the_magnitude_in_decibels(torchaudio):
    waveform = noise(1, 88_200)
    mel = torchaudio.transforms.MelSpectrogram(
        44_100, 2048, 1764, 882, 10.0, n_mels=64, power=1, norm="slaney", mel_scale="slaney"
    )
    frontend = LogMel(
        44_100,
        fft_size=2048,
        window_size=1764,
        hop_size=882,
        mels=64,
        min_frequency=10,
        power=1,
        mel_scale="slaney",
        mel_norm=True,
        log="power_db",
        offset=0,
        floor=1e-10,
        max_frames=100,
    )
    torch.testing.assert_close(frontend(waveform)[:, 0], 10 * mel(waveform).log10()[..., :100], **ROUNDING)


def test_limited_decibels_scaled_to_plus_and_minus_one(torchaudio):
    waveform = torch.cat([noise(1, 16_000), torch.zeros(1, 16_000)], dim=1)
    mel = torchaudio.transforms.MelSpectrogram(
        16_000, 2048, 2048, 256, n_mels=128, power=1, window_fn=torch.hamming_window, wkwargs={"periodic": False}
    )
    decibels = (20 * mel(waveform).clamp(min=1e-5).log10()).clamp(-50, 80)
    frontend = LogMel(
        16_000,
        fft_size=2048,
        window_size=2048,
        hop_size=256,
        mels=128,
        window="hamming",
        periodic=False,
        power=1,
        log="amplitude_db",
        offset=0,
        floor=1e-5,
        limits=(-50, 80),
        normalize="min_max",
    )
    torch.testing.assert_close(frontend(waveform)[:, 0], 2 * (decibels + 50) / (decibels.max() + 50) - 1, **ROUNDING)


def test_preemphasis_and_kaldi_filters_against_numpy():
    waveform = noise(1, 2_000)
    emphasised = (waveform[0, 1:] - 0.97 * waveform[0, :-1]).double().numpy()
    padded = np.pad(emphasised, 128, mode="reflect")
    frames = np.stack([padded[start : start + 256] for start in range(0, 2_000, 100)])
    power = np.abs(np.fft.rfft(frames * np.hanning(257)[:-1])) ** 2
    bins = 1127 * np.log1p(np.arange(129) * 8_000 / 256 / 700)
    corners = np.linspace(0, bins[-1], 22)
    filters = np.stack([np.interp(bins, corners[i : i + 3], [0, 1, 0]) for i in range(20)])
    frontend = LogMel(
        8_000,
        fft_size=256,
        window_size=256,
        hop_size=100,
        mels=20,
        mel_scale="kaldi",
        preemphasis=0.97,
        shift=4.5,
        scale=0.2,
    )
    np.testing.assert_allclose(frontend(waveform)[0, 0], (np.log(filters @ power.T + 1e-5) + 4.5) / 5, atol=1e-4)


def test_it_gives_the_baselines_own_log_mels(shared_data):
    reference = np.load(shared_data / "baseline_reference" / "expected.npz")
    found = LogMel()(torch.from_numpy(reference["waveform"]))
    np.testing.assert_allclose(found, reference["log_mel"], atol=1e-4)


def test_relative_mels_ignore_the_level():
    frontend, waveform = LogMel(relative=True, offset=1e-8), noise(2, 8_000)
    torch.testing.assert_close(frontend(waveform * 0.001), frontend(waveform), **ROUNDING)
    assert frontend(waveform).amax((1, 2, 3)).tolist() == pytest.approx([0, 0], abs=1e-6)


def test_a_loud_tone_stays_fp32_in_half_precision():
    tone = torch.sin(torch.arange(32_000) * 0.3)[None]
    expected = LogMel()(tone)
    assert expected.max().exp() > torch.finfo(torch.float16).max
    with torch.autocast("cpu", torch.float16):
        assert torch.equal(LogMel()(tone), expected)
    assert torch.equal(LogMel().half()(tone), expected)


@pytest.mark.parametrize(
    "settings",
    [{}, {"normalize": "standard", "deltas": True}, {"normalize": "min_max", "power": 1}, {"relative": True}],
)
@pytest.mark.parametrize("samples", [1, 2_048, 5_000])
def test_silence_of_any_length_has_finite_values_and_gradients(settings, samples):
    silence = torch.zeros(1, samples, requires_grad=True)
    features = LogMel(**settings)(silence)
    features.sum().backward()
    assert features.isfinite().all() and silence.grad.isfinite().all()


def test_settings_rebuild_it_and_nothing_is_stored():
    frontend, waveform = LogMel(16_000, fft_size=400, mels=40, deltas=True), noise(1, 4_000)
    assert torch.equal(LogMel(**frontend.settings)(waveform), frontend(waveform))
    assert not frontend.state_dict()


@pytest.mark.parametrize(
    "settings",
    [
        {"window": "box"},
        {"window_size": 5000},
        {"mels": 10**9},
        {"max_frequency": 20_000},
        {"offset": 0},
        {"sample_rate": 16},
    ],
)
def test_impossible_settings_are_named(settings):
    with pytest.raises(AsczooError, match=next(iter(settings)).replace("_", ".")):
        LogMel(**settings)
