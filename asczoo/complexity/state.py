"""Run a network for measurement and put everything back afterwards."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from asczoo.complexity.tensors import is_plain


@contextmanager
def inspecting(network: nn.Module) -> Iterator[None]:
    """Eval mode without gradients or compilation; on leaving, the network and all random state are as before."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
        stack.enter_context(torch.random.fork_rng(gpus, device_type="cuda"))
        for module in network.modules():
            _remember(module, stack)
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.jit.optimized_execution(False))  # fused kernels would bypass the dispatcher
        if "torch._dynamo" in sys.modules:  # if not, nothing has been compiled
            # The compiler would give up on code that it first met under a dispatch mode, and never try again.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        with suppress(NotImplementedError):  # an exported program has its mode built in
            network.eval()
        yield


def attributes(module: nn.Module) -> dict[str, Any]:
    """A module's own parameters, buffers and other attributes, also where TorchScript holds them."""
    if isinstance(module, torch.jit.ScriptModule):
        slots = torch._C._jit_debug_module_iterators(module._c)  # type: ignore[attr-defined]
        children = dict(slots["named_children"])
        return {name: value for name, value in slots["named_attributes"] if name not in children}
    return {**module._parameters, **module._buffers, **vars(module)}


def _remember(module: nn.Module, stack: ExitStack) -> None:
    """Arrange to undo what a forward pass can do to a module: caches, counters, hooks, lazy initialisation."""
    values = attributes(module)
    containers = [(value, value.copy()) for value in [vars(module), *values.values()] if _is_container(value)]
    stack.callback(_restore_module, module, type(module), values, containers)
    for value in values.values():
        if isinstance(value, Tensor):
            has_data = is_plain(value) and not (nn.parameter.is_lazy(value) or value.is_meta)
            contents = value.detach().clone() if has_data else None
            stack.callback(_restore_tensor, value, type(value), value.data, contents)
        elif isinstance(value, torch.Generator):
            stack.callback(value.set_state, value.get_state())


def _is_container(value: Any) -> bool:
    return isinstance(value, dict | list | set)


def _restore_module(module: nn.Module, kind: type, values: dict[str, Any], containers: list[tuple[Any, Any]]) -> None:
    if type(module) is not kind:
        module.__class__ = kind
    for container, contents in containers:
        container.clear()
        (container.extend if isinstance(container, list) else container.update)(contents)
    if isinstance(module, torch.jit.ScriptModule):
        for name, value in values.items():
            if isinstance(value, Tensor | bool | int | float | list | dict):
                module._c.setattr(name, value)


def _restore_tensor(tensor: Tensor, kind: type, data: Tensor, contents: Tensor | None) -> None:
    if type(tensor) is not kind:  # it was lazy
        tensor.data, tensor.__class__ = data, kind
    if contents is None:
        return
    if tensor.untyped_storage() is not data.untyped_storage() or tensor.shape != data.shape:
        tensor.data = data
    if not torch.equal(data, contents):
        with torch.inference_mode():  # the only mode in which any tensor may be written
            data.copy_(contents)
