"""Every private part of torch that asczoo uses. If a new torch release breaks one of them, a test names it.

The one exception is `Module._apply`, which three classes override to keep their precision.
"""

import sys
import weakref
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map_only as tree_map_only

#: The base of torch's batch norms.
BatchNorm = nn.modules.batchnorm._BatchNorm


class DispatchMode(TorchDispatchMode):
    """Inside its `with` block, every operator goes through `__torch_dispatch__`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise the first operator imports the compiler, which takes seconds


def schema(operator: Any) -> Any:
    """The signature of a dispatched operator, with its `name`, its `arguments` and `is_mutable`."""
    return operator._schema


def is_plain_operator(operator: Any) -> bool:
    """Whether a dispatched operator takes tensors. A higher-order operator takes functions instead."""
    return isinstance(operator, torch._ops.OpOverload)


def is_composite(operator: Any) -> bool:
    """Whether torch defines an operator through others. The compiler's rewrites in Python do not count."""
    name, key = operator.name(), torch._C.DispatchKey.CompositeImplicitAutograd
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)


def decompose(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a composite operator's own kernel. `operator.decompose` would prefer the compiler's rewrites of it."""
    return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def below_autograd() -> AbstractContextManager[Any]:
    """Return a context in which autograd neither records nor decomposes operators."""
    return torch._C._AutoDispatchBelowAutograd()


def without_function_modes() -> AbstractContextManager[Any]:
    """Return a context that hides its calls from every `TorchFunctionMode`."""
    return torch._C.DisableTorchFunction()


def is_in_forward_differentiation() -> bool:
    """Whether forward-mode differentiation is on."""
    return torch.autograd.forward_ad._current_level >= 0


def compiler_is_loaded() -> bool:
    """Whether torch's compiler has been imported. If not, nothing has been compiled."""
    return "torch._dynamo" in sys.modules


def allow_recurrent_layers() -> None:
    """Let the `torch.compile(fullgraph=True)` call that is tracing this function trace a GRU, which it would refuse.

    Without `fullgraph` nothing changes. The GRU then runs outside the graph, which compiles much sooner.
    """
    from torch._dynamo import config, symbolic_convert

    tracer = symbolic_convert.InstructionTranslator.current_tx()
    if tracer.one_graph and not config.allow_rnn:
        config.allow_rnn = True
        tracer.output.add_cleanup_hook(lambda: setattr(config, "allow_rnn", False))


def call_as_one_node(module: nn.Module, x: Tensor) -> Any:
    """Under `torch.compile`, call a module whose Python code the compiler cannot read.

    The compiler's backend then records the operators while that code really runs, as `torch.export` does.
    """
    _prepare_call(module)
    return _call(id(module), {**dict(module.named_parameters()), **dict(module.named_buffers())}, x)


def _prepare_call(module: nn.Module) -> None:
    _called[id(module)] = module
    torch.compiler.allow_in_graph(_call)


def _call(key: int, tensors: dict[str, Tensor], x: Tensor) -> Any:
    return torch.func.functional_call(_called[key], dict(tensors), x)


# A node of a graph cannot take a module as an argument, so it takes a key in this table.
_called: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
# `torch.compiler.assume_constant_result` sets this mark too, but it imports the compiler, which takes seconds.
allow_recurrent_layers._dynamo_marked_constant = _prepare_call._dynamo_marked_constant = True  # type: ignore[attr-defined]


def uncompiled(module: Any) -> Any:
    """Return the module that `torch.compile` wrapped, or else the module itself."""
    return getattr(module, "_orig_mod", module)


def own_parameters(module: nn.Module) -> dict[str, Any]:
    """The table in which a module keeps its own parameters."""
    return module._parameters


def own_buffers(module: nn.Module) -> dict[str, Any]:
    """The table in which a module keeps its own buffers."""
    return module._buffers


def unsaved_buffers(module: nn.Module) -> set[str]:
    """The names of a module's own buffers that `state_dict` leaves out."""
    return module._non_persistent_buffers_set


def structure_tables(module: nn.Module) -> tuple[dict[Any, Any], ...]:
    """The tables in which a module keeps its children and its forward hooks."""
    return module._modules, module._forward_hooks, module._forward_pre_hooks


def swap_forward_hooks(module: nn.Module, change: Any) -> Any:
    """Replace a module's table of forward hooks by `change(table)`, and return the old table."""
    table = module._forward_hooks
    module._forward_hooks = change(table)
    return table


def has_hooks(module: nn.Module) -> bool:
    """Whether a hook runs before or after this module's own `forward`."""
    return bool(module._forward_hooks or module._forward_pre_hooks)


def has_gradient_hooks(module: nn.Module) -> bool:
    """Whether a hook runs in the backward pass of this module or of its own parameters."""
    weights = module.parameters(recurse=False)
    on_weights = any(weight._backward_hooks or weight._post_accumulate_grad_hooks for weight in weights)
    return bool(on_weights or module._backward_hooks or module._backward_pre_hooks)


def display_name(module: nn.Module) -> str:
    """The name under which a module prints itself."""
    return module.original_name if isinstance(module, torch.jit.RecursiveScriptModule) else module._get_name()


def script_object(module: Any) -> Any:
    """Return the object that holds a TorchScript module's attributes. It has `setattr` and a `qualified_name`."""
    return module._c


def script_attributes(module: Any) -> dict[str, Any]:
    """A TorchScript module's own parameters, buffers and other attributes."""
    slots = torch._C._jit_debug_module_iterators(module._c)  # type: ignore[attr-defined]
    children = dict(slots["named_children"])
    return {name: value for name, value in slots["named_attributes"] if name not in children}


def packed_kind(packed: Any) -> str:
    """The class name of one of the objects in which torch's quantized layers pack their weights."""
    return packed._type().name()


def unpack(packed: Any) -> list[Tensor]:
    """Return the weight and then the bias in one of torch's packed objects, or [] if its kind is unknown."""
    kind = packed_kind(packed)
    if kind == "CellParamsBase":
        return [tensor for linear in packed.__getstate__()[0][4] for tensor in unpack(linear)]
    if kind == "EmbeddingPackedParamsBase":
        return list(packed.__getstate__()[0][1])
    if kind.endswith("PackedParamsBase") and packed._has_method("unpack"):
        weight, bias = packed.unpack()
        weight = weight if weight.is_quantized else weight.half()  # the only other packing, which unpacks to fp32
        return [weight] if bias is None else [weight, bias]
    return []


def is_view(tensor: Tensor) -> bool:
    """Whether a tensor is a view of another."""
    return tensor._is_view()


def move_towards(tensors: list[Tensor], targets: list[Tensor], fraction: Tensor) -> None:
    """Move each tensor a fraction of the way to its target, in place, with three kernels for all of them."""
    changes = torch._foreach_sub(targets, tensors)
    torch._foreach_mul_(changes, fraction)
    torch._foreach_add_(tensors, changes)
