import pytest
import torch
from torch import nn, randn
from torch.nn.attention import SDPBackend, sdpa_kernel

from asczoo.complexity import audit
from asczoo.complexity.recorder import Recorder
from tests.complexity.cases import CASES, CNN_INPUT, CNN_MACS, Net, attend, small_cnn

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("ignore")]

PORTABLE = {
    name: build
    for (kind, name), build in CASES.items()
    if kind in ("Convolutions", "Linear layers and products", "Attention", "Recurrent layers")
    and name not in ("mm_into", "with_padding", "encoder_with_padding", "time_batch_channel")  # these hold CPU tensors
}


def kernel_level(run):
    """(MACs, the operators that cost them) as seen with autograd on, where the back end's own operator arrives."""
    recording = Recorder()
    with torch.no_grad():
        recording.record(nn.Identity(), run, (), autograd=True)
    assert not recording.uncounted
    return sum(step.macs for step in recording.steps), " ".join(step.operator for step in recording.steps if step.macs)


@pytest.mark.parametrize("name", PORTABLE)
def test_counts_are_those_of_the_cpu(name):
    case = PORTABLE[name]()
    report = audit(case.network.cuda(), *(tensor.cuda() for tensor in case.args))
    assert (report.macs, report.params, report.uncounted) == (case.macs, case.params, ())
    assert report.param_bytes == 4 * case.params


@pytest.mark.parametrize(
    ("backend", "operator"),
    [
        (SDPBackend.MATH, "bmm"),
        (SDPBackend.FLASH_ATTENTION, "flash"),
        (SDPBackend.EFFICIENT_ATTENTION, "efficient"),
        (SDPBackend.CUDNN_ATTENTION, "cudnn"),
    ],
)
def test_attention_back_ends(backend, operator):
    query, key = (randn(2, 4, tokens, 64, device="cuda", dtype=torch.float16) for tokens in (128, 256))
    expected = 2 * 4 * 128 * 256 * (64 + 64)
    with sdpa_kernel(backend):
        report = audit(Net(lambda m, q, k: attend(q, k, k)), query, key)
        macs, operators = kernel_level(lambda: attend(query, key, key))
    assert (report.macs, report.uncounted, macs) == (expected, (), expected) and operator in operators


@pytest.mark.parametrize("name", ["rnn", "gru", "stacked_bigru", "stacked_bilstm", "projected", "packed"])
def test_cudnn_recurrent_operator(name):
    case = PORTABLE[name]()
    network, x = case.network.cuda().eval(), case.args[0].cuda()
    assert kernel_level(lambda: network(x)) == (case.macs, "aten::_cudnn_rnn")


def test_autocast():
    with torch.autocast("cuda"):
        assert audit(small_cnn().cuda(), input_shape=CNN_INPUT).macs == CNN_MACS


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_device_and_random_state_are_untouched(device):
    network = Net(lambda m, x: m.gru(x + randn(1, device="cuda").item()), gru=nn.GRU(3, 4)).to(device)
    addresses = [parameter.data_ptr() for parameter in network.parameters()]
    before = torch.cuda.get_rng_state()
    assert audit(network, input_shape=(7, 2, 3)).macs == 14 * 84
    assert torch.equal(torch.cuda.get_rng_state(), before)
    assert [parameter.data_ptr() for parameter in network.parameters()] == addresses
