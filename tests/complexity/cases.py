"""Small networks whose cost is known from formulas. The tests hold `audit` to them; a benchmark scores the peers."""

from collections import namedtuple
from dataclasses import dataclass, field

import torch
from torch import nn, randn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune, rnn

CASES = {}


@dataclass
class Case:
    network: nn.Module
    args: tuple
    macs: int
    params: int
    bytes: int | None = None  # four for each parameter, unless given
    kwargs: dict = field(default_factory=dict)


class Net(nn.Module):
    """A forward function with its parts. Plain tensors become buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            (self.register_buffer if type(part) is torch.Tensor else self.__setattr__)(name, part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def weight(*shape):
    return nn.Parameter(randn(shape))


def case(kind):
    """Register a function that builds a Case."""

    def register(build):
        CASES[kind, build.__name__] = build
        return build

    return register


def add(kind, **builders):
    CASES.update({(kind, name): build for name, build in builders.items()})


def operation(function, *shapes, macs):
    return lambda: Case(Net(lambda _, *inputs: function(*inputs)), tuple(map(randn, shapes)), macs, 0)


def layer(build, *shapes, macs, params):
    return lambda: Case(build(), tuple(map(randn, shapes)), macs, params)


def small_cnn():
    return nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 6 * 6, 5))


CNN_INPUT, CNN_MACS, CNN_PARAMS = (1, 2, 8, 8), 4 * 36 * 18 + 144 * 5, 72 + 4 + 720 + 5

add(
    "Convolutions",
    conv1d=layer(lambda: nn.Conv1d(3, 5, 4, stride=2), (2, 3, 20), macs=2 * 5 * 9 * 3 * 4, params=65),
    conv2d_padded=layer(lambda: nn.Conv2d(2, 4, 3, padding=1), (1, 2, 8, 6), macs=4 * 48 * 18, params=76),
    conv3d=layer(lambda: nn.Conv3d(2, 3, (1, 2, 3)), (1, 2, 4, 5, 6), macs=3 * 64 * 12, params=39),
    grouped=layer(lambda: nn.Conv2d(6, 9, 3, groups=3, bias=False), (1, 6, 5, 5), macs=9 * 9 * 18, params=162),
    dilated=layer(lambda: nn.Conv1d(2, 2, 3, dilation=4), (1, 2, 20), macs=2 * 12 * 6, params=14),
    same_even=layer(lambda: nn.Conv1d(2, 3, 4, padding="same"), (1, 2, 10), macs=3 * 10 * 8, params=27),
    circular=layer(lambda: nn.Conv1d(2, 3, 3, 1, 1, padding_mode="circular"), (1, 2, 10), macs=180, params=21),
    unbatched=layer(lambda: nn.Conv2d(2, 4, 3), (2, 8, 8), macs=4 * 36 * 18, params=76),
    transposed1d=layer(lambda: nn.ConvTranspose1d(3, 5, 4, 2), (2, 3, 7), macs=2 * 7 * 3 * 5 * 4, params=65),
    transposed_grouped=layer(
        lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), (1, 4, 5, 5), macs=25 * 4 * 3 * 9, params=114
    ),
    transposed3d=layer(lambda: nn.ConvTranspose3d(2, 3, 2, 2), (2, 3, 3, 3), macs=27 * 2 * 3 * 8, params=51),
    time_batch_channel=operation(torch.conv_tbc, (10, 2, 3), (4, 3, 5), (5,), macs=7 * 2 * 5 * 12),
    unfolded=operation(lambda x, w: w @ F.unfold(x, 3), (1, 2, 8, 8), (4, 18), macs=4 * 36 * 18),
)
add(
    "Linear layers and products",
    linear_vector=layer(lambda: nn.Linear(6, 4), (6,), macs=24, params=28),
    linear_batch=layer(lambda: nn.Linear(6, 4, bias=False), (3, 6), macs=72, params=24),
    linear_rank_five=layer(lambda: nn.Linear(6, 4), (2, 3, 2, 5, 6), macs=60 * 24, params=28),
    bilinear=layer(lambda: nn.Bilinear(3, 4, 5), (2, 7, 3), (2, 7, 4), macs=14 * 5 * (12 + 4), params=65),
    matmul_broadcast=operation(torch.matmul, (2, 1, 3, 4), (5, 4, 6), macs=10 * 72),
    bmm=operation(torch.bmm, (2, 3, 4), (2, 4, 5), macs=120),
    baddbmm=operation(torch.baddbmm, (1, 1, 5), (2, 3, 4), (2, 4, 5), macs=120),
    addbmm=operation(torch.addbmm, (3, 5), (2, 3, 4), (2, 4, 5), macs=120),
    addmm_in_place=operation(torch.Tensor.addmm_, (3, 5), (3, 4), (4, 5), macs=60),
    mm_into=operation(lambda a, b: torch.mm(a, b, out=torch.empty(0)), (3, 4), (4, 5), macs=60),
    matrix_vector=operation(torch.mv, (3, 4), (4,), macs=12),
    added_matrix_vector=operation(torch.addmv, (3,), (3, 4), (4,), macs=12),
    vector_matrix=operation(torch.matmul, (4,), (2, 4, 5), macs=40),
    dot=operation(torch.dot, (7,), (7,), macs=7),
    vecdot=operation(torch.linalg.vecdot, (3, 1, 7), (2, 7), macs=42),
    outer=operation(torch.outer, (3,), (7,), macs=21),
    inner=operation(torch.inner, (2, 3, 7), (4, 7), macs=24 * 7),
    tensordot=operation(torch.tensordot, (2, 3, 4), (3, 4, 5), macs=120),
    multi_dot=operation(lambda *m: torch.linalg.multi_dot(m), (2, 9), (9, 8), (8, 7), macs=2 * 9 * 8 + 2 * 8 * 7),
    einsum=operation(lambda a, b: torch.einsum("bhqd,bhkd->bhqk", a, b), (2, 3, 4, 5), (2, 3, 6, 5), macs=720),
    einsum_ellipsis=operation(lambda a, b: torch.einsum("...i,ij", a, b), (2, 3, 4), (4, 5), macs=120),
    einsum_of_one=operation(lambda a, b: torch.einsum("bik,bkj->bij", a, b), (2, 3, 1), (2, 1, 5), macs=30),
    einsum_element_wise=operation(lambda a, b: torch.einsum("bct,c->bct", a, b), (2, 3, 4), (3,), macs=0),
    weighted_bags=operation(
        lambda table, weights: F.embedding_bag(
            torch.ones_like(weights).long(), table, mode="sum", per_sample_weights=weights
        ),
        (9, 5),
        (2, 3),
        macs=6 * 5,
    ),
    vmapped=operation(torch.vmap(torch.mv), (5, 3, 4), (5, 4), macs=60),
    norms_only=layer(
        lambda: nn.Sequential(nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.PReLU(), nn.Upsample(None, 2, "bilinear")),
        (1, 4, 3, 3),
        macs=0,
        params=17,
    ),
)


@case("Functional calls")
def computed_kernel():
    network = Net(lambda m, x: F.conv1d(x, torch.sin(m.rates * torch.arange(9.0))), rates=weight(4, 1, 1))
    return Case(network, (randn(1, 1, 20),), 4 * 12 * 9, 4)


@case("Functional calls")
def kernel_from_the_input():
    def forward(m, x):
        return F.conv2d(x, (m.gate(x.mean((0, 2, 3))).softmax(0) @ m.bank.flatten(1)).view(4, 2, 3, 3))

    network = Net(forward, gate=nn.Linear(2, 3), bank=weight(3, 4, 2, 3, 3))
    return Case(network, (randn(1, 2, 8, 8),), 6 + 3 * 72 + 4 * 36 * 18, 9 + 216)


@case("Functional calls")
def buffer_as_kernel():
    network = Net(lambda m, x: F.conv1d(x + m.offset, 2 * m.kernel), kernel=randn(4, 2, 3), offset=randn(2, 10))
    return Case(network, (randn(1, 2, 10),), 4 * 8 * 6, 0, bytes=24 * 4)


@case("Functional calls")
def low_rank_update():
    network = Net(lambda m, x: F.linear(x, m.w + m.b @ m.a), w=weight(6, 8), a=weight(2, 8), b=weight(6, 2))
    return Case(network, (randn(3, 8),), 6 * 2 * 8 + 3 * 48, 48 + 16 + 12)


# Two clips of five tokens, eight wide, with a feed-forward layer of 16.
ATTENTION_MACS, ATTENTION_PARAMS = 2 * (4 * 5 * 64 + 2 * 25 * 8), 4 * 72
ENCODER_MACS, ENCODER_PARAMS = ATTENTION_MACS + 2 * 5 * 2 * 128, ATTENTION_PARAMS + 256 + 24 + 32


def padding():
    return torch.arange(5) >= torch.tensor([[2], [4]])  # no clip is as long as the batch


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()


def self_attention(**options):
    network = Net(lambda m, x: m.attend(x, x, x, **options), attend=nn.MultiheadAttention(8, 2, batch_first=True))
    return Case(network.eval(), (randn(2, 5, 8),), ATTENTION_MACS, ATTENTION_PARAMS)


attend = F.scaled_dot_product_attention
add(
    "Attention",
    self_attention=self_attention,
    without_weights=lambda: self_attention(need_weights=False),
    with_padding=lambda: self_attention(key_padding_mask=padding()),
    cross_attention=layer(
        lambda: nn.MultiheadAttention(8, 2, kdim=4, vdim=6),
        *[(5, 1, 8), (7, 1, 4), (7, 1, 6)],
        macs=2 * 5 * 64 + 7 * 8 * (4 + 6) + 2 * 35 * 8,
        params=2 * 64 + 80 + 32,
    ),
    encoder_layer=layer(lambda: encoder().layers[0], (2, 5, 8), macs=ENCODER_MACS, params=ENCODER_PARAMS),
    encoder_with_padding=lambda: Case(
        encoder(), (randn(2, 5, 8),), 2 * ENCODER_MACS, 2 * ENCODER_PARAMS, kwargs={"src_key_padding_mask": padding()}
    ),
    dot_product=operation(attend, (2, 3, 5, 4), (2, 3, 7, 4), (2, 3, 7, 6), macs=6 * 35 * (4 + 6)),
    causal=operation(lambda x: attend(x, x, x, is_causal=True), (1, 2, 6, 4), macs=2 * 36 * 8),
    grouped_queries=operation(lambda q, k: attend(q, k, k, enable_gqa=True), (1, 4, 5, 8), (1, 2, 7, 8), macs=2240),
)


def recurrent(build, shape, matrices, biases):
    """Each of the matrices' values is used once a step."""
    steps = torch.Size(shape[:-1]).numel()
    return layer(build, shape, macs=steps * matrices, params=matrices + biases)


add(
    "Recurrent layers",
    rnn=recurrent(lambda: nn.RNN(3, 4, nonlinearity="relu"), (7, 2, 3), 4 * 7, 8),
    gru=recurrent(lambda: nn.GRU(3, 4, batch_first=True), (2, 7, 3), 12 * 7, 24),
    lstm_unbatched=recurrent(lambda: nn.LSTM(3, 4, bias=False), (7, 3), 16 * 7, 0),
    stacked_bigru=recurrent(lambda: nn.GRU(3, 4, 2, bidirectional=True), (7, 2, 3), 24 * (7 + 12), 96),
    stacked_bilstm=recurrent(lambda: nn.LSTM(3, 4, 2, bidirectional=True), (7, 2, 3), 32 * (7 + 12), 128),
    projected=recurrent(lambda: nn.LSTM(3, 6, 2, proj_size=2), (7, 2, 3), 24 * (5 + 4) + 2 * 12, 96),
    rnn_cell=recurrent(lambda: nn.RNNCell(3, 4), (2, 3), 4 * 7, 8),
    gru_cell=recurrent(lambda: nn.GRUCell(3, 4), (3,), 12 * 7, 24),
    lstm_cell=recurrent(lambda: nn.LSTMCell(3, 4), (2, 3), 16 * 7, 32),
)


@case("Recurrent layers")
def packed():
    network = Net(lambda m, x: m.lstm(rnn.pack_padded_sequence(x, [3, 7], enforce_sorted=False)), lstm=nn.LSTM(3, 4))
    return Case(network, (randn(7, 2, 3),), (3 + 7) * 112, 112 + 32)


@case("Recurrent layers")
def buffer_as_first_state():
    network = Net(lambda m, x: m.gru(x, m.state), gru=nn.GRU(3, 4), state=randn(1, 2, 4))
    return Case(network, (randn(7, 2, 3),), 14 * 84, 84 + 24)


def linear_in(function, calls=1, extra=0, **parts):
    """A network around one Linear(6, 6) called `a`."""
    return Case(Net(function, a=nn.Linear(6, 6), **parts), (randn(2, 6),), calls * 72, 42 + extra)


def tied(share):
    result = linear_in(lambda m, x: m.b(m.a(x)), calls=2, extra=6, b=nn.Linear(6, 6))
    result.network.b.weight = share(result.network.a.weight)
    return result


def wrapped(change, extra=0):
    return lambda: Case(change(nn.Conv1d(2, 4, 3)), (randn(1, 2, 10),), 4 * 8 * 6, 28 + extra)


class Causal(nn.Conv1d):
    def forward(self, x):
        return super().forward(F.pad(x, (2, 0)))[..., :1]


add(
    "Shared and rewritten weights",
    called_twice=lambda: linear_in(lambda m, x: m.a(m.a(x)), calls=2),
    through_forward=lambda: linear_in(lambda m, x: m.a.forward(x)),
    unused=lambda: linear_in(lambda m, x: m.a(x), extra=14, spare=nn.Linear(6, 2)),
    tied=lambda: tied(lambda shared: shared),
    tied_by_memory=lambda: tied(lambda shared: nn.Parameter(shared.T)),
    in_a_plain_list=lambda: linear_in(lambda m, x: m.rest[0](m.a(x)), 2, 84, rest=[nn.Linear(6, 6), nn.Linear(6, 6)]),
    subclass=layer(lambda: Causal(2, 4, 3), (1, 2, 10), macs=4 * 10 * 6, params=28),
    weight_norm=wrapped(parametrizations.weight_norm, extra=4),
    hooked_weight_norm=wrapped(nn.utils.weight_norm, extra=4),
    pruned=wrapped(lambda conv: prune.l1_unstructured(conv, "weight", 0.5)),
)


@dataclass
class Scores:
    logits: torch.Tensor
    label: str


Pair = namedtuple("Pair", "first second")


def branching(sign, macs):
    network = Net(lambda m, x: m.a(x) if x.sum() > 0 else m.b(x), a=nn.Linear(6, 6), b=nn.Linear(6, 2))
    return Case(network, (sign * torch.ones(1, 6),), macs, 56)


def two_inputs(function, args, kwargs=None):
    return Case(Net(function, a=nn.Linear(6, 6)), args, 5 * 36, 42, kwargs=kwargs or {})


add(
    "Control flow, inputs and outputs",
    branch_taken=lambda: branching(1, 36),
    branch_not_taken=lambda: branching(-1, 12),
    several_inputs=lambda: two_inputs(lambda m, x, y, flag: (m.a(x), m.a(y)), (randn(2, 6), randn(3, 6), True)),
    keyword_inputs=lambda: two_inputs(lambda m, x, *, y: (m.a(x), m.a(y)), (randn(2, 6),), {"y": randn(3, 6)}),
    dict_input=lambda: two_inputs(lambda m, d: (m.a(d["x"]), m.a(d["y"])), ({"x": randn(2, 6), "y": randn(3, 6)},)),
    tuple_input=lambda: two_inputs(lambda m, pair: [m.a(x) for x in pair], ((randn(2, 6), randn(3, 6)),)),
    dataclass_output=lambda: linear_in(lambda m, x: Scores(m.a(x), "park")),
    nested_output=lambda: linear_in(lambda m, x: {"pair": Pair(m.a(x), None)}),
    number_output=lambda: linear_in(lambda m, x: m.a(x).argmax().item()),
    token_input=lambda: Case(nn.Sequential(nn.Embedding(9, 6), nn.Linear(6, 2)), (torch.tensor([[1, 8]]),), 24, 68),
    inference_mode=lambda: linear_in(torch.inference_mode()(lambda m, x: m.a(x))),
    lazy=layer(
        lambda: nn.Sequential(nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(5)),
        CNN_INPUT,
        macs=CNN_MACS,
        params=CNN_PARAMS + 8,
    ),
)


def narrow(dtype):
    return lambda: Case(small_cnn().to(dtype), (randn(CNN_INPUT).to(dtype),), CNN_MACS, CNN_PARAMS, 2 * CNN_PARAMS)


def quantize_statically(network, example, per_channel=False, fuse=None):
    from torch.ao import quantization

    network = quantization.QuantWrapper(quantization.fuse_modules(network.eval(), fuse) if fuse else network).eval()
    network.qconfig = quantization.default_per_channel_qconfig if per_channel else quantization.default_qconfig
    quantization.prepare(network, inplace=True)(example)
    return quantization.convert(network)


def static_cnn(per_channel=False, fuse=None):
    network = quantize_statically(small_cnn(), randn(CNN_INPUT), per_channel, fuse)
    # A scale and a zero point, 8 bytes, for each weight and each layer's output; the input's are fp32 and int64.
    scales = 8 * ((4 + 5 if per_channel else 2) + 2) + 12
    return Case(network, (randn(CNN_INPUT),), CNN_MACS, CNN_PARAMS, 792 + 4 * 9 + scales)


def static_layer(module, shape, macs, weights, biases):
    network = quantize_statically(module, randn(shape))
    return Case(network, (randn(shape),), macs, weights + biases, weights + 4 * biases + 28)


def dynamic(module, shape, weights, biases, matrices, dtype=torch.qint8):
    network = Net(lambda m, x: m.a(x), a=module)
    network = torch.ao.quantization.quantize_dynamic(network, dtype=dtype)
    size = 4 * biases + (weights + 8 * matrices if dtype is torch.qint8 else 2 * weights)
    return Case(network, (randn(shape),), torch.Size(shape[:-1]).numel() * weights, weights + biases, size)


add(
    "Half precision and quantized",
    fp16=narrow(torch.float16),
    bf16=narrow(torch.bfloat16),
    static=static_cnn,
    static_per_channel_fused=lambda: static_cnn(True, [["0", "1"]]),
    static_conv1d=lambda: static_layer(nn.Conv1d(4, 6, 3, groups=2), (1, 4, 10), 6 * 8 * 6, 36, 6),
    static_conv3d=lambda: static_layer(nn.Conv3d(2, 3, 2), (1, 2, 3, 3, 3), 3 * 8 * 16, 48, 3),
    static_transposed=lambda: static_layer(nn.ConvTranspose2d(4, 6, 3, 2, groups=2), (1, 4, 5, 5), 2700, 108, 6),
    dynamic_linear=lambda: dynamic(nn.Linear(6, 4), (2, 3, 6), 24, 4, 1),
    dynamic_fp16=lambda: dynamic(nn.Linear(6, 4), (2, 3, 6), 24, 4, 1, torch.float16),
    dynamic_bilstm=lambda: dynamic(nn.LSTM(3, 4, 2, bidirectional=True), (7, 2, 3), 32 * 19, 128, 8),
    dynamic_gru=lambda: dynamic(nn.GRU(3, 4), (7, 2, 3), 84, 24, 2),
    dynamic_cell=lambda: dynamic(nn.LSTMCell(3, 4), (2, 3), 112, 32, 2),
)


def converted(kind, name, convert):
    def build():
        result = CASES[kind, name]()
        result.network = convert(result.network.eval(), result.args)
        return result

    return build


class Outer(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def trace_unchecked(network, args):
    with torch.no_grad():
        return torch.jit.trace(network, args, check_trace=False)


def script(network, _):
    return torch.jit.script(network)


CASES["Convolutions", "cnn"] = layer(small_cnn, CNN_INPUT, macs=CNN_MACS, params=CNN_PARAMS)
add(
    "Scripted, traced and compiled",
    scripted=converted("Convolutions", "cnn", script),
    traced=converted("Convolutions", "cnn", torch.jit.trace),
    compiled=converted("Convolutions", "cnn", lambda network, _: torch.compile(network, backend="eager")),
    scripted_part=converted("Convolutions", "cnn", lambda network, _: nn.Sequential(torch.jit.script(network))),
    scripted_lstm=converted("Recurrent layers", "stacked_bilstm", lambda lstm, _: torch.jit.script(Outer(lstm))),
    traced_gru=converted("Recurrent layers", "gru", torch.jit.trace),
    scripted_encoder=converted("Attention", "encoder_with_padding", script),
    traced_attention=converted("Attention", "self_attention", trace_unchecked),
    scripted_static=converted("Half precision and quantized", "static", script),
    traced_dynamic=converted("Half precision and quantized", "dynamic_bilstm", torch.jit.trace),
)
