import copy
import gc
import random
import subprocess
import sys
import weakref
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torchinfo
from torch import nn, randn

from asczoo.complexity import audit
from asczoo.errors import ModelError
from tests.complexity.cases import CNN_INPUT, CNN_MACS, Net, small_cnn

pytestmark = pytest.mark.filterwarnings("ignore")


def restless(m, x, fail):
    """Changes everything that it can reach."""
    m.calls += 1
    m.history.append(x)
    m.cache = x
    m.register_buffer("late", x)
    m.steps += 1
    m.norm.train()(m.a(x.mul_(2)))
    m.a.weight.data.clamp_(-0.01, 0.01)
    m.a.requires_grad_(False)
    m.a.bias.data = torch.zeros(3)
    m.a.register_forward_hook(lambda *_: None)
    torch.rand(1), torch.rand(1, generator=m.generator), random.random(), np.random.rand()
    if fail:
        raise RuntimeError("out of tea")
    return x


def random_states(network):
    states = torch.get_rng_state(), network.generator.get_state(), np.random.get_state()[1]
    return [state.tolist() for state in states], np.random.get_state()[2], random.getstate()


@pytest.mark.parametrize("fail", [False, True])
def test_everything_is_as_before(fail):
    parts = {"a": nn.Linear(3, 3), "norm": nn.BatchNorm1d(3), "idle": nn.Dropout().eval(), "steps": torch.zeros(1)}
    network = Net(restless, calls=0, history=[], generator=torch.Generator(), **parts)
    own_hook = network.a.register_forward_pre_hook(lambda *_: None)
    x = torch.ones(4, 3)
    weights, states, address = copy.deepcopy(network.state_dict()), random_states(network), network.a.bias.data_ptr()

    with pytest.raises(ModelError, match="4x3: RuntimeError: out of tea") if fail else nullcontext():
        audit(network, x, fail, compare=True)

    torch.testing.assert_close(network.state_dict(), weights, rtol=0, atol=0)
    assert random_states(network) == states and network.a.bias.data_ptr() == address
    assert [module.training for module in network.modules()] == [True, True, True, False]
    assert (network.calls, network.history, hasattr(network, "cache")) == (0, [], False)
    hooks = [key for module in network.modules() for key in (*module._forward_pre_hooks, *module._forward_hooks)]
    assert hooks == [own_hook.id]
    assert x.eq(1).all() and torch.is_grad_enabled() and torch.backends.mha.get_fastpath_enabled()
    assert network.a(x).requires_grad


def test_counts_in_eval_mode():
    network = Net(lambda m, x: m.a(m.a(x)) if m.training else m.a(x), a=nn.Linear(3, 3))
    assert audit(network, randn(1, 3)).macs == 9 and network.training


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        self.calls += 1
        return self.norm(x)


def test_scripted_state_is_as_before():
    network = torch.jit.script(Counting())
    audit(network, randn(4, 3))
    assert (network.calls, network.training, network.norm.training) == (0, True, True)


def test_lazy_modules_stay_lazy_and_initialise_as_they_would_have():
    audited, untouched = (nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d()) for _ in range(2))
    audit(audited, randn(2, 9))
    assert type(audited[0]) is nn.LazyLinear and audited[1].has_uninitialized_params()
    for network in (audited, untouched):
        torch.manual_seed(1)
        network(randn(2, 3))
    torch.testing.assert_close(audited.state_dict(), untouched.state_dict())


@pytest.mark.parametrize("change", [nn.utils.weight_norm, lambda layer: nn.utils.prune.identity(layer, "weight")])
def test_recomputed_weights_keep_their_gradient(change):
    layer = change(nn.Linear(3, 3))
    audit(layer, randn(1, 3))
    assert layer.weight.requires_grad


def test_a_pending_backward_pass_still_runs():
    network = small_cnn()
    loss = network(randn(CNN_INPUT)).sum()
    audit(network, input_shape=CNN_INPUT)
    loss.backward()
    assert network[0].weight.grad.any()


def test_training_under_autocast_goes_on():
    network = small_cnn()
    with torch.autocast("cpu"):
        assert audit(network, input_shape=CNN_INPUT).param_bytes == 4 * 801
        network(randn(CNN_INPUT)).sum().backward()
    assert network[0].weight.grad.any()


def test_later_compilation_happens():
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    network = nn.Sequential(torch.compile(small_cnn(), backend=backend, fullgraph=True))
    assert audit(network, input_shape=CNN_INPUT).macs == CNN_MACS and not graphs
    network(randn(CNN_INPUT))
    assert len(graphs) == 1
    assert audit(network, input_shape=CNN_INPUT).macs == CNN_MACS
    network(randn(CNN_INPUT))
    assert len(graphs) == 1


def test_the_network_is_not_kept_alive_or_filed_in_torchinfos_cache():
    torchinfo.torchinfo.clear_cached_forward_pass()
    network = small_cnn()
    reference, report = weakref.ref(network), audit(network, input_shape=CNN_INPUT)
    del network
    gc.collect()
    assert reference() is None and report.macs == CNN_MACS and not torchinfo.torchinfo._cached_forward_pass


def test_the_compiler_is_loaded_only_by_a_network_that_uses_it():
    program = """
import sys, torch, asczoo
asczoo.audit(torch.nn.Linear(2, 2), torch.ones(1, 2))
assert "torch._dynamo" not in sys.modules

class Branching(torch.nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x @ x, lambda x: x + 1, (x,))

assert asczoo.audit(Branching(), torch.ones(3, 3)).macs == 27
"""
    subprocess.run([sys.executable, "-c", program], check=True)
