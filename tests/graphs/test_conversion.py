import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import asczoo
from asczoo.graphs import open_session
from asczoo.graphs.graph import Graph
from asczoo.graphs.operators import Untraceable
from asczoo.graphs.spectrum import mel_energies
from asczoo.graphs.tracing import trace

CONSTANT = torch.linspace(-1, 1, 48).view(1, 1, 6, 8)


def overwrite_a_view(x):
    y = x + 1
    y[:, 0].relu_()
    return y


def fill_a_constant(x):
    y = torch.zeros(len(x), 4, 6, 8)
    y += x
    return y


TRACEABLE = {
    "arithmetic": lambda x: (2 - x) / (x.abs() + 1) * 3 - x**2 + torch.maximum(x, -x).sqrt() + 1 / (x.exp() + 1),
    "activations": lambda x: sum(
        f(3 * x) for f in (functional.gelu, functional.mish, functional.hardsigmoid, functional.relu6, torch.tanh)
    ),
    "reductions": lambda x: x.amin((1, -1)) + x.sum((1, 3)) + x.logsumexp(1).mean(-1),
    "indexing": lambda x: torch.stack([x[:, 1, ::2, -3:], x[:, -1, 1:4, :3], x.unbind(1)[2][:, :3, 2:5]], -1),
    "padding": lambda x: functional.pad(functional.pad(x, (1, 2, 0, 3), "reflect"), (2, 0), value=0.5),
    "an even kernel": lambda x: functional.conv2d(x, CONSTANT.view(3, 4, 2, 2), padding="same"),
    "pools": lambda x: functional.max_pool2d(x, 3, 2, 1) + functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "batch folded into rows": lambda x: (x.reshape(len(x) * 4, 48) @ CONSTANT.view(48, 1)).view(len(x), 2, 2),
    "a constant for each clip": lambda x: torch.cat([CONSTANT.expand(len(x), -1, -1, -1), x], 1),
    "a broadcast": lambda x: x[:, :1].expand(-1, 3, -1, -1).flatten(2),
    "in place": lambda x: (x * 2).add_(1).clamp_(min=0),
}
UNTRACEABLE = {
    "an unknown operator": lambda x: x.cumsum(1),
    "a branch on values": lambda x: x if x.sum(1).amax((0, 1, 2)) > 0 else -x,
    "a branch on the batch": lambda x: x.relu() if len(x) == 1 else x.tanh(),
    "a number from the batch": lambda x: x / len(x),
    "a detour through numpy": lambda x: x + torch.from_numpy(np.sin(x.numpy())),
    "an overwritten view": overwrite_a_view,
    "a filled constant": fill_a_constant,
}


@pytest.mark.filterwarnings("ignore:Using padding=")
@pytest.mark.parametrize("name", TRACEABLE)
def test_a_traced_function_holds_for_other_values_and_batches(name):
    graph = trace(TRACEABLE[name], torch.randn(2, 4, 6, 8))
    session = open_session(graph.to_onnx({"input": ["batch", 4, 6, 8]}, {"output0": None}).SerializeToString())
    x = torch.randn(5, 4, 6, 8)
    np.testing.assert_allclose(session.run(None, {"input": x.numpy()})[0], TRACEABLE[name](x), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", UNTRACEABLE)
def test_the_tracer_gives_up_rather_than_guess(name):
    with pytest.raises(Untraceable):
        trace(UNTRACEABLE[name], torch.randn(2, 4, 6, 8))


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_recurrent_layers_give_their_states(kind, bidirectional):
    layer = kind(4, 3, 2, batch_first=True, bidirectional=bidirectional)

    def states(x):
        sequence, last = layer(x)
        return sequence, last if kind is nn.GRU else last[1]

    onnx_model = trace(states, torch.randn(2, 7, 4)).to_onnx({"input": ["b", 7, 4]}, {"output0": None, "output1": None})
    x = torch.randn(3, 7, 4)
    found = open_session(onnx_model.SerializeToString()).run(None, {"input": x.numpy()})
    for array, tensor in zip(found, states(x), strict=True):
        np.testing.assert_allclose(array, tensor.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "samples"),
    [
        ({"fft_size": 4096, "hop_size": 500, "mels": 256}, 16_000),
        ({"fft_size": 400, "window_size": 400, "hop_size": 160, "mels": 40, "power": 1}, 4_001),
        ({"fft_size": 251, "window_size": 100, "hop_size": 300, "mels": 20, "window": "hamming"}, 3_000),
        ({"fft_size": 441, "window_size": 333, "hop_size": 7, "mels": 17, "max_frames": 30}, 900),
        ({"fft_size": 64, "hop_size": 32, "mels": 128, "preemphasis": 0.97}, 640),
        ({"fft_size": 1024, "hop_size": 128, "mels": 8, "min_frequency": 300, "max_frequency": 3_000}, 200),
    ],
)
def test_the_mel_graph_equals_the_front_end(settings, samples):
    frontend, graph, waveform = asczoo.LogMel(16_000, **settings), Graph(), torch.randn(3, samples)
    expected = frontend.mel(waveform).numpy()
    graph.name_result(mel_energies(graph, frontend, "waveform", samples), "mel")
    onnx_model = graph.to_onnx({"waveform": ["batch", samples]}, {"mel": ["batch", *expected.shape[1:]]})
    onnx.checker.check_model(onnx_model, full_check=True)
    (found,) = open_session(onnx_model.SerializeToString()).run(None, {"waveform": waveform.numpy()})
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6 * expected.max())
    assert onnx_model.ByteSize() < 80_000
