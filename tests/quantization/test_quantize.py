import copy
import gc
import json
import pickle
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn

import asczoo
from asczoo.blocks import ConvolutionUnit
from asczoo.errors import CheckpointError, DataError, ModelError, TrainingError
from asczoo.graphs import compile_model, float_layers
from asczoo.quantization import freeze, layers, migration
from asczoo.quantization.arithmetic import decode, encode, round_value
from asczoo.quantization.calibration import value_ranges
from asczoo.quantization.stages import plan_values
from asczoo.training import calibrate, fit_unknown_rule
from tests.deploying import ZOO, Residual, Sequences, Unusual, around, noise_clips, trained, waveforms, zoo_model
from tests.detectors import scenes, small_detector
from tests.sounds import LABELS, clips, small_model, sound, write_classes


def logits(model, waveform):
    with torch.no_grad():
        output = model(waveform)
    return getattr(output, "clip_logits", output)


def stored_bytes(model):
    return sum(tensor.nbytes for tensor in set(model.network.state_dict(keep_vars=True).values()))


@pytest.mark.parametrize("name", ZOO)
def test_every_zoo_model_is_stored_as_audit_predicts_and_loads_exactly(name, tmp_path):
    model = zoo_model(name)
    small = asczoo.quantize(model, noise_clips(model, 2))
    assert not [module for module in small.modules() if isinstance(module, nn.BatchNorm2d)]
    assert all(weight.dtype == torch.int8 for weight in small.parameters() if weight.ndim in (2, 4))
    predicted, actual = asczoo.audit(model, precision="int8"), asczoo.audit(small)
    assert actual.is_int8 and actual.macs == predicted.macs and actual.dcase_macs <= predicted.dcase_macs

    folder = asczoo.save(small, tmp_path / "small")
    on_disk = sum(array.nbytes for array in safetensors.numpy.load_file(folder / "model.safetensors").values())
    assert predicted.param_bytes == actual.param_bytes == on_disk
    waveform = waveforms(model, 1)
    assert torch.equal(logits(asczoo.load(folder), waveform), logits(small, waveform))


@pytest.mark.parametrize(
    ("name", "classes", "byte_biases"),
    [
        ("bc_pacn_64", 10, True),
        ("bc_pacn_64", 15, True),
        ("fused_mobile", 72, False),
        ("tf_sepnet_64", 10, True),
        ("cp_mobile", 10, False),
    ],
)
def test_the_challenge_models_fit_its_budget(name, classes, byte_biases):
    model = asczoo.create(name, labels=[f"class {number}" for number in range(classes)])
    small = asczoo.quantize(model, noise_clips(model, 1))
    assert stored_bytes(small) <= 128_000
    assert small.quantization["byte_biases"] == byte_biases
    assert asczoo.audit(small, budget=asczoo.DCASE2024).fits


def test_the_bytes_of_a_network_counted_by_hand():
    convolution = 16 * 48 + 16 + 4 + 2 * 16  # weights, channel scales, their scale, biases
    linear = 3 * 16 + 3 + 4 + 2 * 3
    ranges = 4 * 3  # of the input, the ReLU, the pool and the logits
    assert asczoo.audit(asczoo.quantize(small_model(), clips(1))).param_bytes == convolution + linear + ranges


@pytest.mark.parametrize("network", [Sequences, Residual, Unusual])
def test_a_users_network_stays_close_and_is_counted(network):
    model = around(network())
    before = copy.deepcopy(model.state_dict())
    small = asczoo.quantize(model, noise_clips(model, 32))
    waveform = waveforms(model, 16)
    exact, rounded = logits(model, waveform), logits(small, waveform)
    assert 0 < (exact - rounded).std() < 0.1 * exact.std()
    assert all(weight.dtype == torch.int8 for weight in small.parameters() if weight.squeeze().ndim > 1)
    assert asczoo.audit(model, precision="int8").param_bytes == asczoo.audit(small).param_bytes == stored_bytes(small)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    for same in (copy.deepcopy(small), pickle.loads(pickle.dumps(small)), copy.deepcopy(small).half().train().eval()):
        assert torch.equal(logits(same, waveform), rounded)


@pytest.mark.parametrize("name", ["bc_pacn_48", "cp_mobile_se", "se_trans"])
def test_folding_alone_changes_nothing(name, monkeypatch):
    model = zoo_model(name)
    small = calibrate(model, noise_clips(model, 1))
    monkeypatch.setattr(layers, "round_value", lambda x, *_: x)
    monkeypatch.setattr(layers, "straight_through", lambda exact, _: exact)
    waveform = waveforms(model, 2)
    torch.testing.assert_close(logits(small, waveform), logits(model, waveform), atol=1e-3, rtol=0)


def test_a_norm_with_code_of_its_own_is_not_folded():
    class NormWithActivation(nn.BatchNorm2d):
        def forward(self, x):
            return super().forward(x).abs()

    model = around(nn.Sequential(nn.Conv2d(1, 3, 3), NormWithActivation(3), nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    waveform = waveforms(model, 4)
    small = asczoo.quantize(model, noise_clips(model, 16))
    torch.testing.assert_close(logits(small, waveform), logits(model, waveform), atol=0.03, rtol=0)


def test_each_channel_keeps_its_precision_when_they_differ_a_hundredfold():
    weight = torch.randn(5, 1, 3, 3) * torch.tensor([1, 0.3, 0.05, 0.01, 0]).view(-1, 1, 1, 1)
    error = (decode(encode(weight, "channels")) - weight).abs().amax((1, 2, 3))
    assert (error <= weight.abs().amax((1, 2, 3)) / 127).all()
    assert not decode(encode(torch.zeros(2, 3), "channels")).any()


def test_inputs_round_to_the_nearest_level_and_clipped_ones_get_no_gradient():
    x = torch.tensor([-9.0, -0.74, 0.0, 0.25, 0.76, 200.0], requires_grad=True)
    rounded = round_value(x, torch.tensor(0.5), torch.tensor(10, dtype=torch.uint8), "x")
    rounded.sum().backward()
    assert rounded.tolist() == [-5.0, -0.5, 0.0, 0.0, 1.0, 122.5]
    assert x.grad.tolist() == [0, 1, 1, 1, 1, 0]


def test_the_range_covers_the_bulk_and_not_one_stray_value():
    model = asczoo.AudioModel(nn.Identity(), nn.Linear(8_000, 3), LABELS, 8_000)
    windows = np.random.default_rng(0).uniform(-1, 3, (64, 8_000)).astype(np.float32)
    assert value_ranges(model, plan_values(model), [windows])[0] == pytest.approx((-1, 3), rel=0.07)
    windows = np.random.default_rng(0).laplace(size=(256, 8_000)).astype(np.float32)
    windows[0, 0] = 30
    assert 8 < value_ranges(model, plan_values(model), [windows])[0][1] < 25


def test_a_trained_model_keeps_its_answers_also_on_short_clips(tmp_path):
    model = trained()
    small = asczoo.quantize(model, write_classes(tmp_path))
    assert asczoo.evaluate(small, clips(seed=50)).accuracy == asczoo.evaluate(model, clips(seed=50)).accuracy == 1
    for label in LABELS:
        exact, rounded = (asczoo.predict(each, sound(label, 0.2), 16_000).scores for each in (model, small))
        assert rounded == pytest.approx(exact, abs=0.03)


def test_fp16_halves_the_bytes_and_needs_no_data(tmp_path):
    model = zoo_model("bc_resnet")
    half = asczoo.load(asczoo.save(asczoo.quantize(model, precision="fp16"), tmp_path / "half"))
    assert {weight.dtype for weight in half.parameters()} == {torch.float16}
    count = sum(weight.numel() for weight in model.parameters())
    assert asczoo.audit(half).param_bytes == asczoo.audit(model, precision="fp16").param_bytes == 2 * count
    waveform = waveforms(model, 3)
    torch.testing.assert_close(logits(half, waveform), logits(model, waveform), atol=0.02, rtol=0)


def test_training_reaches_every_weight_and_freezing_keeps_the_result():
    model = around(Sequences())
    small, waveform = calibrate(model, clips(2)), waveforms(model, 4)
    small(waveform).square().sum().backward()
    assert all(weight.grad.any() for weight in small.parameters())
    before = logits(small, waveform)
    assert torch.equal(logits(freeze(small), waveform), before)


def test_a_model_learns_through_the_rounding():
    small = calibrate(around(small_model().network), clips())
    asczoo.fit(small, clips(), epochs=40, batch_size=12, learning_rate=0.02, device="cpu")
    assert asczoo.evaluate(freeze(small), clips(seed=50)).accuracy == 1


@pytest.mark.parametrize("task", ["classification", "detection"])
def test_epochs_train_before_storing(task):
    model, data = (trained(), clips()) if task == "classification" else (small_detector(), scenes(3))
    plain, tuned = (asczoo.quantize(model, data, epochs=epochs).state_dict() for epochs in (0, 8))
    assert {name: tensor.dtype for name, tensor in tuned.items()} == {name: t.dtype for name, t in plain.items()}
    assert any(not torch.equal(tuned[name], plain[name]) for name in plain)


def test_simulation_never_reads_a_value_on_the_host():
    network = nn.Sequential(ConvolutionUnit(1, 3, 3), nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    without_values = calibrate(around(network), clips(1)).network.to("meta").train()
    without_values(torch.empty(2, 1, 16, 32, device="meta")).sum().backward()
    assert all(weight.grad is not None for weight in without_values.parameters())


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["bc_pacn_48", "crnn"])
def test_on_a_gpu(name):
    model = asczoo.create(name, labels=LABELS, clip_seconds=0.5).cuda()
    small = asczoo.quantize(model, clips(), epochs=6)  # enough steps to replay a CUDA graph
    waveform = waveforms(model, 2)
    assert small.device.type == "cuda"
    torch.testing.assert_close(logits(small, waveform.cuda()).cpu(), logits(small.cpu(), waveform), atol=0.1, rtol=0)


# The released version gave these logits in fp16. In INT8, its own were up to 0.13 away from them.
RELEASED = [[2.5312, -2.2840, -1.9864], [-2.3962, 3.9354, -1.8845], [-3.2090, -1.8311, 3.6357]]


@pytest.mark.parametrize(("precision", "tolerance"), [("int8", 0.2), ("fp16", 1e-3)])
def test_a_checkpoint_of_format_1_keeps_its_weights_and_its_logits(precision, tolerance, tmp_path):
    folder = Path(__file__).parent / f"format_1_{precision}"
    model, waveform = asczoo.load(folder), torch.from_numpy(np.stack([sound(label, 0.5) for label in LABELS]))
    np.testing.assert_allclose(logits(model, waveform), RELEASED, atol=tolerance)
    stored, loaded = safetensors.numpy.load_file(folder / "model.safetensors"), model.state_dict()
    assert all(np.array_equal(array, loaded[name]) for name, array in stored.items() if ".input_" not in name)
    assert torch.equal(logits(asczoo.load(asczoo.save(model, tmp_path / "again")), waveform), logits(model, waveform))
    assert precision == "fp16" or not float_layers(compile_model(model).network)


def test_a_checkpoint_of_format_1_that_just_met_the_budget_still_does(monkeypatch, tmp_path):
    folder = Path(__file__).parent / "format_1_int8"
    limit = sum(array.nbytes for array in safetensors.numpy.load_file(folder / "model.safetensors").values())
    wide = asczoo.load(folder)
    monkeypatch.setattr(migration, "DCASE2024", asczoo.Budget(max_bytes=limit))
    narrow = asczoo.load(asczoo.save(asczoo.load(folder), tmp_path / "again"))
    assert stored_bytes(narrow) <= limit < stored_bytes(wide)
    waveform = torch.from_numpy(sound("hum", 0.5)[None])
    torch.testing.assert_close(logits(narrow, waveform), logits(wide, waveform), atol=0.2, rtol=0)


def test_a_functional_sum_is_rounded_and_so_is_one_in_place():
    class Sums(nn.Linear):
        def forward(self, x):
            self.seen = [x + x.mT.mT, x * x]
            self.seen[1].add_(x)
            return super().forward((self.seen[0] * self.seen[1]).mean((1, 3)))

    model = around(Sums(16, 3))
    small, waveform = asczoo.quantize(model, noise_clips(model)), waveforms(model, 8)
    for each, is_rounded in ((model, False), (small, True)):
        logits(each, waveform)
        assert [len(value.unique()) <= 256 for value in each.network.seen] == [is_rounded] * 2


def test_the_rule_for_unknown_sounds_survives():
    model = copy.deepcopy(trained())
    rule = fit_unknown_rule(model, clips(8))
    blends = [
        share * sound("hum", 0.5) + (1 - share) ** 4 * sound("hiss", 0.5) for share in np.linspace(0, 1, 20).tolist()
    ]
    with torch.no_grad():
        familiarity = rule.familiarity(
            *(x.numpy() for x in model.eval().forward_and_embed(torch.tensor(np.stack(blends))))
        )
    model.unknown = replace(rule, threshold=np.median(familiarity))
    small = asczoo.quantize(model, clips(), epochs=1)
    exact, rounded = (np.array([x.unknown for x in asczoo.predict(each, blends, 16_000)]) for each in (model, small))
    assert small.unknown == model.unknown and exact.sum() == 10 and (exact != rounded).sum() <= 2


def test_the_card_does_not_pass_off_float_scores():
    model = small_model()
    model.card.scores = {"accuracy": 0.9}
    assert asczoo.quantize(model, clips(1)).card.scores == {"accuracy (before quantization)": 0.9}
    assert model.card.scores == {"accuracy": 0.9}


def test_what_cannot_work_is_refused(tmp_path):
    model, broken = small_model(), small_model()
    small = asczoo.quantize(model, clips(1))
    broken.network[0].bias.data[0] = torch.nan
    silence = [asczoo.Clip(np.zeros(9_000, np.float32), sample_rate=16_000)]
    for error, cause, call in [
        (DataError, "calibrate on", lambda: asczoo.quantize(model)),
        (DataError, "digital silence", lambda: asczoo.quantize(model, silence)),
        (DataError, "does not exist", lambda: asczoo.quantize(model, tmp_path / "missing")),
        (ModelError, "already quantized", lambda: asczoo.quantize(small, clips(1))),
        (ModelError, "takes an AudioModel", lambda: asczoo.quantize(model.network, clips(1))),
        (ModelError, "'int8' or 'fp16'", lambda: asczoo.quantize(model, clips(1), precision="int4")),
        (ModelError, "NaN", lambda: asczoo.quantize(broken, clips(1))),
        (ModelError, "NaN", lambda: asczoo.quantize(broken, precision="fp16")),
        (TrainingError, "epochs", lambda: asczoo.quantize(model, clips(1), epochs=-1)),
        (TrainingError, "float model", lambda: asczoo.fit(small, clips(1))),
    ]:
        with pytest.raises(error, match=cause):
            call()


@pytest.mark.parametrize("change", [{"precision": "int4"}, {"folds": {"nowhere": "nothing"}}, {"byte_biases": True}])
def test_a_checkpoint_with_another_scheme_is_refused(change, tmp_path):
    model = asczoo.create("bc_resnet")
    path = asczoo.save(asczoo.quantize(model, clips(1)), tmp_path / "small") / "config.json"
    config = json.loads(path.read_text())
    config["quantization"] |= change
    path.write_text(json.dumps(config))
    with pytest.raises(CheckpointError):
        asczoo.load(path.parent)


def test_activations_are_freed_without_a_garbage_collection():
    model, seen = asczoo.create("fused_mobile.esc50_int8"), []
    model.network.stem.register_forward_hook(lambda *arguments: seen.append(weakref.ref(arguments[-1])))
    gc.disable()
    try:
        with torch.no_grad():
            model(torch.randn(1, 16_000))
        assert [reference() for reference in seen] == [None]
    finally:
        gc.enable()
