"""One check for each private part of torch, so that a failure names the part that a new torch changed."""

import inspect
import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

import asczoo
from asczoo import torch_internals as internals

ATEN = torch.ops.aten
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning")


def inside(context, probe):
    with context:
        return probe()


def dispatched():
    class Listing(internals.DispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    seen = []
    inside(Listing(), torch.ones(1).neg)
    return seen


def function_mode_is_bypassed():
    with torch.device("meta"):  # a function mode
        return inside(internals.without_function_modes(), lambda: torch.ones(1)).is_cpu and torch.ones(1).is_meta


def hooked(register):
    module = nn.Linear(1, 1)
    register(module)(lambda *_: None)
    return module


def with_buffers():
    module = nn.Identity()
    module.register_buffer("saved", torch.ones(1))
    module.register_buffer("unsaved", torch.ones(1), persistent=False)
    return module


def packed():
    return torch.ops.quantized.linear_prepack(torch.quantize_per_tensor(torch.eye(2), 0.5, 0, torch.qint8), None)


def moved():
    tensors = [torch.zeros(1)]
    internals.move_towards(tensors, [torch.full((1,), 8.0)], torch.tensor(0.25))
    return tensors[0].item()


def compiles_a_gru(allow):
    layer, x = nn.GRU(1, 1), torch.ones(2, 1)

    def run(x):
        allow()
        return layer(x)[0]

    same = torch.allclose(torch.compile(run, fullgraph=True, backend="eager")(x), layer(x)[0])
    return same and not torch._dynamo.config.allow_rnn


class Unreadable(nn.Linear):
    def forward(self, x):
        return super().forward(x) * len(inspect.currentframe().f_code.co_name)


def compiles_unreadable_code(call):
    layer, x = Unreadable(1, 1), torch.ones(2, 1)
    return torch.allclose(torch.compile(lambda x: call(layer, x), fullgraph=True, backend="aot_eager")(x), layer(x))


def swaps_hooks(swap):
    module = nn.ReLU()
    return not swap(module, lambda _: {0: lambda *_: "replaced"}) and module(torch.ones(1)) == "replaced"


def finds_hooks(finder, *registers):
    return not finder(nn.Linear(1, 1)) and all(finder(hooked(register)) for register in registers)


FORWARD_HOOKS = (lambda module: module.register_forward_hook, lambda module: module.register_forward_pre_hook)
GRADIENT_HOOKS = (
    lambda module: module.register_full_backward_hook,
    lambda module: module.register_full_backward_pre_hook,
    lambda module: module.weight.register_hook,
    lambda module: module.weight.register_post_accumulate_grad_hook,
)
CHECKS = {
    "DispatchMode": lambda _: dispatched() == [ATEN.neg.default],
    "schema": lambda f: (f(ATEN.relu_.default).name, f(ATEN.relu_.default).is_mutable) == ("aten::relu_", True),
    "is_plain_operator": lambda f: f(ATEN.relu.default) and not f(torch.relu),
    "is_composite": lambda f: f(ATEN.linear.default) and not f(ATEN.relu.default),
    "decompose": lambda f: f(ATEN.square.default, (torch.tensor(3.0),), {}) == 9,
    "below_autograd": lambda f: not inside(f(), torch.ones(1, requires_grad=True).exp).requires_grad,
    "without_function_modes": lambda _: function_mode_is_bypassed(),
    "is_in_forward_differentiation": lambda f: inside(forward_ad.dual_level(), f) and not f(),
    "compiler_is_loaded": lambda f: torch.compile(nn.ReLU(), backend="eager") is not None and f(),
    "allow_recurrent_layers": compiles_a_gru,
    "call_as_one_node": compiles_unreadable_code,
    "swap_forward_hooks": swaps_hooks,
    "uncompiled": lambda f: type(f(torch.compile(nn.ReLU(), backend="eager"))) is nn.ReLU,
    "BatchNorm": lambda f: issubclass(nn.BatchNorm2d, f) and not issubclass(nn.InstanceNorm2d, f),
    "own_parameters": lambda f: list(f(nn.Linear(1, 1))) == ["weight", "bias"],
    "own_buffers": lambda f: list(f(with_buffers())) == ["saved", "unsaved"],
    "unsaved_buffers": lambda f: f(with_buffers()) == {"unsaved"},
    "structure_tables": lambda f: any(f(nn.Sequential(nn.ReLU()))) and finds_hooks(lambda x: any(f(x)), *FORWARD_HOOKS),
    "has_hooks": lambda f: finds_hooks(f, *FORWARD_HOOKS),
    "has_gradient_hooks": lambda f: finds_hooks(f, *GRADIENT_HOOKS),
    "display_name": lambda f: f(nn.ReLU()) == f(torch.jit.script(nn.ReLU())) == "ReLU",
    "script_object": lambda f: f(torch.jit.script(nn.ReLU())).qualified_name.endswith("ReLU"),
    "script_attributes": lambda f: {"weight", "bias"} <= f(torch.jit.script(nn.Linear(1, 1))).keys(),
    "packed_kind": lambda f: f(packed()) == "LinearPackedParamsBase",
    "unpack": lambda f: torch.equal(f(packed())[0].dequantize(), torch.eye(2)),
    "is_view": lambda f: f(torch.ones(2)[:1]) and not f(torch.ones(2)),
    "move_towards": lambda _: moved() == 2,
    "tree_leaves": lambda f: f({"a": (1, [2])}) == [1, 2],
    "tree_map_only": lambda f: f(int, str, (1, {"a": 2.0})) == ("1", {"a": 2.0}),
}
OWN = [name for name, item in vars(internals).items() if callable(item) and inspect.getmodule(item) is internals]


@pytest.mark.parametrize("name", dict.fromkeys([*(name for name in OWN if name[0] != "_"), *CHECKS]))
def test_this_torch_still_supports(name):
    assert CHECKS[name](getattr(internals, name))


def test_no_other_module_reaches_into_torch():
    attributes = [name for name in [*vars(nn.Module()), "_orig_mod", "_schema", "_c"] if name.startswith("_")]
    private = re.compile(rf"\btorch(\.\w+)*\._[a-zA-Z]|(?<!self)[.\"]({'|'.join(attributes)})\b")
    files = [path for path in Path(asczoo.__file__).parent.rglob("*.py") if path != Path(internals.__file__)]
    assert not [(path.name, found[0]) for path in files if (found := private.search(path.read_text("utf-8")))]
