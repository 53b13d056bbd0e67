import numpy as np
import pytest
import torch

from asczoo.exporting import open_session
from asczoo.exporting.layout import tune_layout
from asczoo.exporting.tracing import trace


def strips(x):
    return x + x.mean(2, keepdim=True).square() + x.mean(3, keepdim=True).exp() + x.mean(1, keepdim=True)


@pytest.mark.parametrize(("channels", "kinds"), [(16, {"AveragePool", "Resize"}), (6, {"Tile"})])
def test_the_rewritten_graph_gives_the_same_values(channels, kinds):
    x = torch.randn(3, channels, 7, 5)
    graph = tune_layout(trace(strips, x[:2]))
    assert {node.kind for node in graph.nodes} & {"AveragePool", "Resize", "Tile"} == kinds
    session = open_session(graph.to_onnx({"input": ["batch", *x.shape[1:]]}, {"output0": None}).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"input": x.numpy()})[0], strips(x), atol=1e-5)
