from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

from asczoo import blocks
from asczoo.graphs import open_session
from asczoo.graphs.rewrites import rewrite
from asczoo.graphs.tracing import trace


def rewritten(function, shape):
    """The operators of the rewritten graph, after checking it against torch at another batch size than it traced."""
    torch.manual_seed(0)
    if isinstance(function, nn.Module):
        function(3 * torch.randn(4, *shape) + 1)  # so that no batch norm is the identity
        function.eval().requires_grad_(False)
    x = torch.randn(3, *shape) + 0.5
    graph = rewrite(trace(function, x[:2]))
    session = open_session(graph.to_onnx({"input": ["batch", *shape]}, {"output0": None}).SerializeToString())
    expected = function(x).numpy()
    np.testing.assert_allclose(session.run(None, {"input": x.numpy()})[0], expected, atol=2e-5 * abs(expected).max())
    return Counter(node.kind for node in graph.nodes)


class Applied(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def strips(x):
    return x + x.mean(2, keepdim=True).square() + x.mean(3, keepdim=True).exp() + x.mean(1, keepdim=True)


@pytest.mark.parametrize(("channels", "kinds"), [(16, {"AveragePool", "Resize"}), (6, {"Tile", "ReduceMean"})])
def test_strips(channels, kinds):
    assert set(rewritten(strips, (channels, 7, 5))) & {"AveragePool", "Resize", "Tile", "ReduceMean"} == kinds


@pytest.mark.parametrize(("shape", "layer_norms"), [((40, 64, 17), 0), ((8, 6, 5), 1)])
def test_the_norm_of_each_bin(shape, layer_norms):
    assert rewritten(blocks.ResidualNorm(), shape)["LayerNormalization"] == layer_norms


def test_a_layer_norm_with_weights_stays():
    norm = nn.LayerNorm((17, 40))
    nn.init.normal_(norm.weight)
    layer = Applied(lambda x, norm: norm(x.movedim(1, 3)).movedim(3, 1), norm)
    assert rewritten(layer, (40, 64, 17))["LayerNormalization"] == 1


@pytest.mark.parametrize(
    ("function", "outputs", "convolutions"),
    [
        (lambda x, first, second: second(first(x)), 6, 1),
        (lambda x, first, second: second(first(x)), 24, 2),
        (lambda x, first, second: second(first(x).relu()), 6, 2),
        (lambda x, first, second: second(y := first(x)) + y, 12, 2),
    ],
)
def test_convolutions_merge_only_if_that_is_cheaper_and_nothing_is_between(function, outputs, convolutions):
    layers = blocks.ConvolutionUnit(2, 12, 5, 2, activation=None), blocks.ConvolutionUnit(12, outputs, bias=True)
    kinds = rewritten(Applied(function, *layers), (2, 9, 8))
    assert (kinds["Conv"], kinds["BatchNormalization"]) == (convolutions, 0)


@pytest.mark.parametrize(("inputs", "outputs", "convolutions", "pads"), [(8, 24, 3, 0), (6, 6, 1, 1), (6, 12, 2, 2)])
def test_depthwise_convolutions(inputs, outputs, convolutions, pads):
    kinds = rewritten(nn.Conv2d(inputs, outputs, 3, 2, 1, groups=inputs), (inputs, 9, 8))
    assert (kinds["Conv"], kinds["Pad"]) == (convolutions, pads)


@pytest.mark.parametrize("size", [(24, 24), (25, 27), (4, 150), (50, 70), (6, 1001)])
def test_winograd_on_maps_of_any_size(size):
    assert rewritten(nn.Conv2d(56, 64, 3, padding=1), (56, *size))["Conv"] == 0


@pytest.mark.parametrize("change", [{"stride": 2}, {"dilation": 2}, {"padding": 0}, {"groups": 2}])
def test_other_wide_convolutions_stay(change):
    assert rewritten(nn.Conv2d(128, 64, 3, **{"padding": 1, **change}), (128, 52, 52))["Conv"] == 1


@pytest.mark.parametrize("gate", [blocks.SqueezeExcitation, blocks.CoordinateAttention, blocks.ContextGating])
def test_gates_between_wide_convolutions(gate):
    units = [blocks.ConvolutionUnit(64, 64, 3) for _ in range(2)]
    assert rewritten(nn.Sequential(units[0], gate(64), units[1], nn.AvgPool2d(2)), (64, 25, 27))["Gather"] == 4


@pytest.mark.parametrize(
    "between",
    [
        blocks.SqueezeExcitation(56),
        blocks.CoordinateAttention(56),
        nn.AvgPool2d(2),
        nn.AvgPool2d((3, 2)),
        nn.AvgPool2d(2, 1),
        nn.AvgPool2d(2, padding=1),
        Applied(strips),
        Applied(lambda x: x.mean(2, keepdim=True) * x + x.exp()),
        Applied(lambda x, other: x + other(x), nn.Conv2d(56, 56, 3, padding=1)),
    ],
)
@pytest.mark.parametrize("bins", [16, 15])
def test_a_map_in_several_bands(between, bins):
    first, second = (blocks.ConvolutionUnit(56, 56, 3) for _ in range(2))
    assert rewritten(nn.Sequential(first, between, second), (56, bins, 401))["Gather"] >= 6  # two for each band


def test_kernels_that_are_chosen_by_bin_are_blended():
    kinds = rewritten(blocks.FrequencyDynamicConv(5, 6, temperature=0.2), (5, 7, 9))
    assert (kinds["Conv"], kinds["Mul"]) == (2, 0)  # those that choose


def test_a_sum_of_only_some_kernels_is_not_blended():
    def some(x, convolution):
        first, second, _ = convolution(x).chunk(3, 1)
        return first * x[:, :1, :, :1] + second * x[:, :1, :, 1:2]

    assert rewritten(Applied(some, nn.Conv2d(2, 6, 3, padding=1, bias=False)), (2, 7, 9))["Mul"] == 2


@pytest.mark.parametrize(
    ("middle", "swaps"),
    [
        (blocks.CPMobileBlock(8, 8, 16, (1, 2), squeeze_reduction=2), 1),
        (blocks.AsymmetricMultiScale(8, 8), 1),
        (nn.MaxPool2d((3, 2), (2, 1), (1, 0)), 1),
        (blocks.SubSpectralNorm(8), 0),
        (Applied(lambda x: x * torch.arange(24.0)[:, None]), 0),
        (Applied(lambda x: x + x[..., :1]), 0),
    ],
)
def test_tall_maps_are_turned_only_if_nothing_tells_their_axes_apart(middle, swaps):
    network = nn.Sequential(nn.Conv2d(1, 8, (3, 5), (1, 2), (1, 2)), middle, blocks.ConvolutionHead(8, 3))
    assert rewritten(network, (1, 24, 11))["Transpose"] == swaps
