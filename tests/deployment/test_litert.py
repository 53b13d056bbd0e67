"""LiteRT files, in LiteRT, in TensorFlow Lite Micro and in Arm's Vela."""

import copy
import functools
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import asczoo
from asczoo import runtime
from asczoo.deployment.checking import probe_signals
from asczoo.deployment.formats import Job
from asczoo.deployment.litert import operators
from asczoo.deployment.litert.checking import check_tensors
from asczoo.deployment.litert.file import build
from asczoo.errors import ExportError, ModelError
from asczoo.graphs import compile_model, interpreter
from asczoo.litert_package import open_interpreter, read_model, schema
from asczoo.spec import UnknownRule
from tests.deploying import Sequences, around, noise_clips, settled, trained, waveforms
from tests.sounds import LABELS, clips, sound, write_audio, write_classes


class Varied(nn.Module):
    """Operators and paddings that the zoo does not have, and a layer whose ReLU is always zero."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(1, 4, (3, 2), (1, 2), (2, 1), (2, 1)),
            nn.BatchNorm2d(4),
            nn.LeakyReLU(0.1),
            nn.MaxPool2d(3, (2, 1), 1),
            nn.Conv2d(4, 8, 3, padding=1, groups=4),
            nn.Mish(),
            nn.ZeroPad2d((1, 0, 0, 2)),
            nn.Conv2d(8, 8, 1, groups=2),
            nn.Hardswish(),
            nn.AvgPool2d(2),
            nn.BatchNorm2d(8),
            nn.ReLU6(),
        )
        self.dead, self.rows, self.head = nn.Conv2d(8, 8, 1), nn.Conv1d(8, 8, 3, padding=1), nn.Linear(8, 3)
        self.norm = nn.LayerNorm(8)
        nn.init.uniform_(self.dead.weight, -10, 10)
        nn.init.constant_(self.dead.bias, -1000)

    def forward(self, x):
        x = self.body(x)
        x = torch.cat([x.tanh() - self.dead(x).relu(), x * functional.hardsigmoid(x)], 2)[:, :, 1::2].amax(2)
        return self.head(self.norm(self.rows(x).transpose(1, 2)).sum(1))


def int8(model):
    return asczoo.quantize(model, noise_clips(model), progress=False)


@functools.cache
def flagship():
    model = asczoo.create("fused_mobile.esc50_int8")
    return model, compile_model(model)


def scores(predictions):
    return np.array([list(found.scores.values()) for found in predictions])


def in_micro(content, x):
    """TensorFlow Lite Micro after one pass, with every tensor kept."""
    micro = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    keep = micro.InterpreterConfig.kPreserveAllTensors
    device = micro.Interpreter.from_bytes(content, arena_size=30_000_000, intrepreter_config=keep)
    device.set_input(x, 0)
    device.invoke()
    return device


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("network_only", [False, True])
def test_a_file_predicts_as_its_model_does(tmp_path, precision, network_only):
    model = trained()
    if precision != "fp32":
        model = asczoo.quantize(model, clips() if precision == "int8" else None, precision=precision, progress=False)
    done = asczoo.export(model, tmp_path / "m.tflite", clips(seed=50), network_only=network_only, progress=False)
    assert done.evaluation.accuracy == 1
    runner = runtime.load(done.path, threads=3)
    recordings = [sound(label, 12) for label in LABELS] + [sound("hum", 0.3), np.zeros(9_000, np.float32)]
    found = runner(recordings, 16_000)
    assert [each.label for each in found] == [*LABELS, "hum", None] and runner.backend == "litert"
    expected = scores(asczoo.predict(model, recordings, 16_000))
    np.testing.assert_allclose(scores(found), expected, atol=0.03 if precision == "int8" else 1e-4)
    assert runner.spec == model.spec
    assert json.loads((tmp_path / "m.tflite.spec.json").read_text())["labels"] == LABELS


@pytest.mark.parametrize("rule", ["logits", "prototypes", "tagger"])
def test_a_phone_gets_the_rules_from_the_file_alone(tmp_path, rule):
    model = copy.deepcopy(trained())
    windows = np.stack([sound(label, 0.5) for label in LABELS] + [np.full(8_000, 0.01, np.float32)])
    with torch.no_grad():
        logits, embeddings = model(torch.from_numpy(windows))[:3], model.embed(torch.from_numpy(windows))[:3]
    if rule == "tagger":
        model = asczoo.AudioModel(model.frontend, model.network, LABELS, clip_seconds=0.5, tagger=True)
        expected, unknown = [*logits.sigmoid().tolist(), [0] * 3], None
    elif rule == "logits":
        tops = logits.amax(1)
        model.unknown = UnknownRule(tops.sort().values[:2].mean())
        expected, unknown = [*logits.softmax(1).tolist(), [1 / 3] * 3], [*(tops == tops.min()).tolist(), False]
    else:
        centre = embeddings.mean(0)
        model.unknown = UnknownRule(0.99, centre, functional.normalize(embeddings - centre)[:2])
        expected, unknown = [*logits.softmax(1).tolist(), [1 / 3] * 3], [False, False, True, False]
    run = open_interpreter(asczoo.export(model, tmp_path / "m.tflite").path.read_bytes()).get_signature_runner()
    found = [run(waveform=window[None]) for window in windows]
    np.testing.assert_allclose([each["scores"][0] for each in found], expected, atol=1e-4)
    if unknown:
        assert [each["unknown"].item() for each in found] == unknown
        assert [each["known"].item() < 0.5 for each in found] == [*unknown[:3], True]  # the last window is silent
        alone = runtime.load(asczoo.export(model, tmp_path / "n.tflite", network_only=True))
        assert [each.unknown for each in alone(list(windows), 16_000)] == unknown


@pytest.mark.parametrize(
    "settings",
    [
        {"remove_dc": True, "preemphasis": 0.97, "window": "hamming", "periodic": False, "window_size": 201},
        {"fft_size": 400, "hop_size": 160, "power": 1, "mel_scale": "slaney", "mel_norm": True, "log": "log10"},
        {
            "relative": True,
            "log": "power_db",
            "offset": 0,
            "floor": 1e-8,
            "limits": (-60, -3),
            "shift": 4,
            "scale": 0.1,
        },
        {"normalize": "standard", "deltas": True, "max_frames": 20, "mel_scale": "kaldi", "min_frequency": 50},
        {"normalize": "min_max", "fft_size": 4096, "hop_size": 500, "max_frequency": 7_000, "log": "amplitude_db"},
    ],
    ids=lambda settings: next(iter(settings)),
)
@pytest.mark.parametrize("network_only", [False, True])
def test_every_setting_of_the_front_end(tmp_path, settings, network_only):
    frontend = asczoo.LogMel(16_000, **{"fft_size": 256, "hop_size": 256, "mels": 16} | settings)
    layers = nn.Conv2d(frontend.channels, 8, (16, 3)), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    model = around(nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 3)), frontend)
    windows = waveforms(model, 3) + 0.05
    runner = runtime.load(asczoo.export(model, tmp_path / "m.tflite", network_only=network_only))
    expected = model(windows).softmax(1).detach().numpy()
    assert np.ptp(expected, axis=0).max() > 0.01
    np.testing.assert_allclose(scores(runner(list(windows.numpy()), 16_000)), expected, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["fused_mobile", "cp_mobile_se", "bc_resnet_mod", "mar_cnn", "pacn", "tf_sepnet", "own", "own in float"]
)
def test_tensorflow_lite_micro_equals_the_interpreter_bit_for_bit(tmp_path, name):
    model = around(Varied()) if "own" in name else asczoo.create(name, pretrained=True)
    model = model if "float" in name else int8(model)
    done = asczoo.export(model, tmp_path / "m.tflite", network_only=True)
    built, vectors = build(compile_model(model), True), np.load(tmp_path / "m.tflite.vectors.npz")
    device, graph = in_micro(done.path.read_bytes(), vectors["input"][1:2]), built.network
    found = {value: device.GetTensor(number, 0)["tensor_data"] for value, number in built.tensors.items()}
    for node in graph.nodes:
        expected = interpreter.apply(node, graph.values, found)
        tolerance = 0 if expected.dtype == np.int8 else 1e-4
        np.testing.assert_allclose(found[node.outputs[0]], expected, tolerance, tolerance, err_msg=node.name)
    if not done.float_layers:
        np.testing.assert_allclose(device.get_output(0)[0], vectors["output"][1], atol=1e-4)
    assert np.ptp(vectors["output"].astype(float), axis=0).max() > 0.1
    assert asczoo.audit(done.path).macs == asczoo.audit(model).macs


def test_vela_places_the_whole_flagship_on_an_ethos_u55(tmp_path):
    (tmp_path / "m.tflite").write_bytes(build(flagship()[1], network_only=True).content)
    options = ["--accelerator-config", "ethos-u55-128", "--output-dir", "."]
    subprocess.run([sys.executable, "-m", "ethosu.vela", "m.tflite", *options], cwd=tmp_path, check=True)
    placed = read_model((tmp_path / "m_vela.tflite").read_bytes(), "Vela's file")
    assert [placed.operatorCodes[x.opcodeIndex].customCode for x in placed.subgraphs[0].operators] == [b"ethos-u"]
    assert asczoo.audit(tmp_path / "m_vela.tflite").uncounted == ("the operator CUSTOM ethos-u",)


def test_the_check_fails_on_any_one_wrong_tensor_of_the_flagship():
    model, compiled = flagship()
    job, built, windows = Job(model, compiled, False), build(compiled, False), probe_signals(model)[:1]
    spectrograms = model.spectrogram(torch.from_numpy(windows)).numpy()
    check_tensors(job, built, windows, spectrograms)
    content = bytearray(built.content)
    parsed = schema().ModelT.InitFromPackedBuf(content)  # its arrays are views of the bytes
    graph, arrays = parsed.subgraphs[0], []
    for tensor in graph.tensors:
        data, ranges = parsed.buffers[tensor.buffer].data, tensor.quantization
        if data is not None and (ranges or tensor.type == schema().TensorType.FLOAT32):
            arrays.append(data)
        if ranges and tensor.type == schema().TensorType.INT8:
            arrays.append(ranges.scale.view(np.uint8))
    assert len(arrays) > 150
    for array in arrays:
        array[0] ^= 1  # the lowest bit of one number
        with pytest.raises((ExportError, RuntimeError)):  # LiteRT itself refuses some scales
            check_tensors(job, built._replace(content=bytes(content)), windows, spectrograms)
        array[0] ^= 1


def test_a_wrong_operator_is_caught_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setitem(operators._REDUCTIONS, "ReduceMean", "SUM")
    monkeypatch.setattr("asczoo.deployment.litert.checking.check_scores", lambda *_, **__: (0, 0))
    with pytest.raises(ExportError, match="disagrees with the model in the ReduceMean"):
        asczoo.export(flagship()[0], tmp_path / "m.tflite")
    assert not list(tmp_path.iterdir())


def test_other_operators_are_refused_by_name(tmp_path):
    pool = nn.Sequential(nn.MaxPool2d(2, dilation=2), nn.Flatten(), nn.Linear(7 * 15, 3))
    detector = asczoo.create("crnn", width=8, clip_seconds=0.25)
    for model, words in [(around(Sequences()), "LSTM"), (around(pool), "MaxPool with a dil"), (detector, "detector")]:
        with pytest.raises(ExportError, match=words):
            asczoo.export(model, tmp_path / "m.tflite")
    assert not list(tmp_path.iterdir())


def test_a_users_own_front_end(tmp_path):
    class Frames(nn.Module):
        def forward(self, x):
            return (x.reshape(-1, 1, 500, 16).transpose(2, 3).abs() + 0.01).log()

    model = settled(asczoo.AudioModel(Frames(), copy.deepcopy(trained().network), LABELS, 16_000, 0.5))
    windows = waveforms(model, 2)
    found = runtime.load(asczoo.export(model, tmp_path / "m.tflite"))(list(windows.numpy()), 16_000)
    np.testing.assert_allclose(scores(found), model(windows).softmax(1).detach(), atol=1e-4)
    with pytest.raises(ModelError, match="not a LogMel"):
        runtime.load(asczoo.export(model, tmp_path / "n.tflite", network_only=True))


def test_the_commands_take_the_file(tmp_path, run_command):
    path, recordings = tmp_path / "M.TFLITE", write_classes(tmp_path / "recordings", 2, 0.5)
    asczoo.export(trained(), path.with_suffix(".onnx"), network_only=True)
    asczoo.export(trained(), path, network_only=True)
    status, output, _ = run_command("evaluate", path, recordings, "--json")
    assert status == 0 and json.loads(output)["accuracy"] == 1
    script = "import sys; sys.modules['torch'] = sys.modules['onnx'] = None; from asczoo.cli.app import main; main()"
    arguments = ["predict", write_audio(tmp_path / "a.wav", sound("whistle")), "-m", path, "--json"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    assert '"label": "whistle"' in done.stdout


def test_files_that_cannot_be_scored(tmp_path):
    compiled = compile_model(trained())
    content, path = build(compiled, False).content, tmp_path / "m.tflite"
    foreign = content.replace(b"\x04\0\0\0spec", b"\x04\0\0\0note")
    for bad, words in [(b"", "not a LiteRT"), (content[:5_000], "damaged"), (foreign, "not written by asczoo")]:
        path.write_bytes(bad)
        with pytest.raises(ModelError, match=words):
            runtime.load(path)


def test_a_missing_extra_is_named(tmp_path, monkeypatch, run_command):
    path = asczoo.export(trained(), tmp_path / "m.tflite").path
    for name in ("schema_py_generated", "interpreter"):
        monkeypatch.setitem(sys.modules, f"ai_edge_litert.{name}", None)
    audio = write_audio(tmp_path / "a.wav", sound("hum"))
    for arguments in [
        ("audit", path),
        ("predict", audio, "-m", path),
        ("export", "mar_cnn", "-o", tmp_path / "n.tflite"),
    ]:
        status, _, errors = run_command(*arguments)
        assert status and "asczoo[litert]" in errors
