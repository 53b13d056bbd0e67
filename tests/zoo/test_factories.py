"""The factories against the published counts, and the settings that they take and refuse."""

import runpy
from pathlib import Path

import pytest
import torch
import torchinfo

import asczoo
from asczoo.errors import AsczooError
from asczoo.zoo.registry import REGISTRY

DOCS = Path(__file__).parents[2] / "docs"
ZOO = [name for name in asczoo.list_models() if REGISTRY[name].factory.__module__.startswith("asczoo.")]


def parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("name", "width", "shape", "ours", "published"),
    [
        ("bc_pacn_48", 48, (2, 256, 65), (69_782, 9_955_186), (69_780, 10.06e6)),
        ("bc_5_pacn_48", 48, (2, 256, 65), (122_294, 11_375_506), (122_290, 11.21e6)),
        ("bc_pacn_64", 64, (2, 256, 65), (117_870, 16_506_346), (117_870, 16.59e6)),
        ("pacn", 16, (2, 256, 65), (5_214, 1_438_954), (5_210, 1.44e6)),
        ("mar_cnn", 16, (1, 256, 65), (31_290, 29_671_818), (31_290, 29_675_722)),
        ("cp_mobile", 32, (1, 256, 65), (61_148, 29_419_156), (61_148, 29.42e6)),
        ("cp_mobile_se", 32, (1, 256, 65), (63_884, 29_421_892), (63_900, 29.42e6)),
        ("tf_sepnet", 40, (1, 256, 64), (53_370, 7_029_240), (53_370, 7_029_240)),
        ("tf_sepnet", 80, (1, 256, 64), (196_730, 24_178_640), (196_730, 24_178_640)),
        ("tf_sepnet_64", 64, (1, 512, 64), (126_858, 29_419_648), (126_858, 29_419_648)),
    ],
)
def test_torchinfo_counts(name, width, shape, ours, published):
    model = asczoo.create(name, width=width)
    spectrogram = model.frontend(torch.zeros(1, model.sample_rate))
    assert spectrogram.shape[1:] == shape
    counts = torchinfo.summary(model.network, input_data=spectrogram, verbose=0)
    assert (parameters(model), counts.total_mult_adds) == ours
    assert counts.total_params == pytest.approx(published[0], rel=0.005)
    assert counts.total_mult_adds == pytest.approx(published[1], rel=0.02)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("bc_resnet", {8: 9_232, 12: 17_154, 16: 27_284, 24: 54_168, 48: 187_812, 64: 321_068}),
        ("bc_resnet_mod", {10: 8_015, 40: 85_730, 80: 314_650}),
        ("se_trans", {64: 340_842}),
        ("ca_branchformer", {64: 473_130}),
        ("crnn", {16: 1_112_420}),
        ("flcam_crnn", {32: 3_793_778}),
        ("mha_crnn", {32: 4_691_636}),
    ],
)
def test_parameter_counts(name, counts):
    assert {width: parameters(asczoo.create(name, width=width, clip_seconds=0.2)) for width in counts} == counts


def test_the_model_table_and_the_catalog_are_current():
    for path, text in runpy.run_path(str(DOCS / "update_models.py"))["generate"]().items():
        assert path.read_text("utf-8") == text, "run python docs/update_models.py"


@pytest.mark.parametrize("name", ZOO)
def test_each_model_is_on_its_family_page(name):
    family = REGISTRY[name].factory.__module__.rpartition(".")[2]
    assert f"`{name}`" in (DOCS / "models" / f"{family}.md").read_text("utf-8")


@pytest.mark.parametrize("name", ZOO)
def test_each_model_takes_a_16_kilohertz_front_end(name):
    frontend = {"sample_rate": 16_000, "fft_size": 512, "window_size": 512, "hop_size": 250, "mels": 128}
    model = asczoo.create(name, labels=[str(index) for index in range(50)], width=8, frontend=frontend, clip_seconds=1)
    assert frontend.items() <= model.frontend.settings.items()
    assert model.sample_rate == 16_000


def test_a_detector_has_156_frames_in_ten_seconds_and_any_number_of_mels():
    for mels in (40, 128, 256):
        model = asczoo.create("flcam_crnn", width=2, dropout=0.1, frontend={"mels": mels})
        assert model(torch.zeros(1, 160_000)).frame_logits.shape == (1, 156, 10)
    assert {layer.p for layer in model.modules() if isinstance(layer, torch.nn.Dropout)} == {0.1}


def test_another_rate_keeps_the_window_and_hop_in_seconds():
    settings = asczoo.create("cp_mobile", sample_rate=16_000).frontend.settings
    assert [settings[name] for name in ("fft_size", "window_size", "hop_size")] == [2048, 1536, 250]  # 96 ms, 15.6 ms
    assert settings["max_frequency"] == 8000
    assert asczoo.create("cp_mobile", frontend={"sample_rate": 16_000}).frontend.settings == settings


def test_the_window_and_the_fft_follow_each_other():
    assert asczoo.create("cp_mobile", frontend={"fft_size": 1024}).frontend.settings["window_size"] == 1024
    assert asczoo.create("cp_mobile", frontend={"window_size": 800}).frontend.settings["fft_size"] == 1024


def test_the_network_follows_the_channels_of_the_front_end():
    assert parameters(asczoo.create("cp_mobile", frontend={"deltas": True})) == 61_148 + 8 * 3 * 3


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("bc_pacn_64", {"width": 30}, "multiple of 4"),
        ("cp_mobile", {"width": 0.5}, "counts channels"),
        ("mar_cnn", {"width": 10**6}, "to 512"),
        ("bc_pacn_64", {"frontend": {"mels": 80}}, "multiple of 64 mels"),
        ("bc_5_pacn_48", {"frontend": {"mels": 64}}, "multiple of 128 mels"),
        ("bc_resnet", {"frontend": {"mels": 32}}, "at least 40 mels"),
        ("bc_pacn_64", {"clip_seconds": 0.1}, "at least 0.232 s"),
        ("cp_mobile", {"clip_seconds": 600}, "at most 60"),
        ("cp_mobile", {"frontend": {"hop_size": 1}}, "32,001 frames"),
        ("cp_mobile", {"frontend": {"n_mels": 64}}, "did you mean 'mels'"),
        ("cp_mobile", {"frontend": {"fft_size": "512"}}, "whole number"),
        ("cp_mobile", {"frontend": asczoo.LogMel()}, "mapping"),
        ("cp_mobile", {"sample_rate": 8000, "frontend": {"sample_rate": 16_000}}, "8000"),
        ("cp_mobile", {"sample_rate": 16}, "rate"),
        ("cp_mobile", {"growth": 100}, "growth"),
        ("cp_mobile", {"widht": 8}, "it takes labels, width"),
        ("cp_mobile", {"labels": 10}, "class names"),
        ("cp_mobile_se", {"reduction": 0}, "reduction"),
        ("crnn", {"dropout": 1.0}, "dropout"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_at_creation(name, settings, cause):
    with pytest.raises(AsczooError, match=cause):
        asczoo.create(name, **settings)
